"""Matching a table's options to its columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from keyless.codebook.column import items_of
from keyless.codebook.labels import matches, name_key, natural_order
from keyless.errors import OptionError, suggest
from keyless.io.source import Field, Scope
from keyless.options import Table
from keyless.prepare import reasons
from keyless.prepare.reasons import Reason
from keyless.prepare.recode import RecodeRules


class Names:
    """Finds a name among some, forgiving case and spacing where that leaves one choice."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)
        self._by_key = defaultdict(list)
        for name in self.names:
            self._by_key[name_key(name)].append(name)

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        near = self._by_key[name_key(name)]
        return near[0] if len(near) == 1 else None

    def require(self, name: str, option: str) -> str:
        found = self.find(name)
        if found is None:
            raise OptionError(
                f"{option} names {name!r}, but there is no such column. "
                f"{suggest(name, self.names)}",
                option=option,
                column=name,
            )
        return found

    def expand(self, entry: str, option: str) -> list[str]:
        """Return the name written, or those that fit it as a pattern."""
        is_pattern = self.find(entry) is None and re.search(r"[*?[]", entry)
        found = [name for name in self.names if is_pattern and matches(entry, name)]
        return (
            found
            if found or (is_pattern and option == "replicates")
            else [self.require(entry, option)]
        )


_STRATUM = re.compile("stra(t(?!eg)|$)|^v02[23]$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Selection:
    """A table's options, keyed by the names in its file.

    Attributes:
        names: Each column's name after renaming.
        used: The columns that may enter the model, in order of name.
        left_out: Why each of the others may not, those of the design aside.
    """

    scope: Scope
    names: dict[str, str]
    used: list[str]
    left_out: dict[str, Reason]
    readings: dict[str, RecodeRules]
    levels: dict[str, Any]
    where: dict[str, Any]
    missing: dict[str, Any]
    meant: Collection[str]


def select_columns(table: Table, fields: Mapping[str, Field]) -> Selection:
    in_file = Names(fields)
    scope = Scope(
        weight=table.weight and in_file.require(table.weight, "weight"),
        count=table.count_column and in_file.require(table.count_column, "count"),
        strata=tuple(dict.fromkeys(in_file.require(name, "strata") for name in table.strata)),
        cluster=tuple(in_file.require(name, "cluster") for name in table.cluster),
        group=tuple(in_file.require(name, "group") for name in table.group),
    )
    if not (scope.weight or scope.count):
        # SPSS's WEIGHT BY holds unless the user asks for that column as an ordinary one.
        chosen = set(map(in_file.find, table.columns or ()))
        declared = (name for name, held in fields.items() if held.is_weight and name not in chosen)
        scope = replace(scope, weight=next(declared, None))
    scope = replace(scope, replicates=_replicates(table, in_file, scope.weight))
    if scope.weight and scope.weight == scope.count:
        raise OptionError(f"{scope.weight!r} is given as both weight and count. Choose one.")
    names = {name: name for name in fields}
    names |= {in_file.require(old, "rename"): new for old, new in table.rename.items()}
    left_out = dict.fromkeys(scope.cluster, reasons.CLUSTER)
    left_out |= dict.fromkeys(scope.group, reasons.GROUP)
    # A region is still worth asking about, but two surveys' stratum numbers have nothing in common.
    left_out |= {name: reasons.STRATUM for name in scope.strata if _STRATUM.search(names[name])}
    if table.columns is not None:
        listed = {name for entry in table.columns for name in in_file.expand(entry, "columns")}
        listed |= {*table.count} if isinstance(table.count, dict) else set()
        left_out = {name: reasons.NOT_CHOSEN for name in fields if name not in listed}
    left_out |= dict.fromkeys(scope.replicates, reasons.REPLICATE)
    left_out |= {scope.weight: reasons.WEIGHT} if scope.weight else {}
    left_out |= {scope.count: reasons.COUNT} if scope.count else {}
    left_out |= {in_file.require(name, "sums"): reasons.SUM for name in table.sums}
    for name, held in fields.items():
        if held.kind == "other":
            left_out.setdefault(name, reasons.OTHER_TYPE)
    used = sorted(name for name in fields if name not in left_out)
    _check_renames(names, used)
    # A column in use wins over one that is left out under the same name.
    by_new = {names[name]: name for name in [*left_out, *used]}
    recode, missing, levels, where = (
        _by_file_name(getattr(table, option), option, by_new, names)
        for option in ("recode", "missing", "levels", "where")
    )
    kept, meant = (
        fields
        if chosen is True
        else _by_file_name(dict.fromkeys(chosen or ()), option, by_new, names)
        for option, chosen in (("keep_missing", table.keep_missing), ("as_is", table.as_is))
    )
    readings = {
        name: RecodeRules.of(held, recode.get(name, {}), missing.get(name, ()), name in kept)
        for name, held in fields.items()
    }
    left_out = dict(sorted(left_out.items()))
    return Selection(scope, names, used, left_out, readings, levels, where, missing, meant)


def _replicates(table: Table, in_file: Names, weight: str | None) -> tuple[str, ...]:
    found = {name for entry in table.replicates for name in in_file.expand(entry, "replicates")}
    found -= {weight or ""}
    if table.replicates and len(found) < 2:
        raise OptionError(
            f"replicates matches {len(found)} columns, and at least two are needed. "
            "List them, or give a pattern such as 'repwt*'."
        )
    return tuple(sorted(found, key=natural_order))


def _check_renames(names: Mapping[str, str], used: list[str]) -> None:
    uses = Counter(name_key(names[name]) for name in used)
    for name in used:
        key = name_key(names[name])
        if uses[key] > 1 and name_key(name) != key:
            other = next(o for o in used if o != name and name_key(names[o]) == key)
            raise OptionError(
                f"rename gives both {name!r} and {other!r} the name {names[name]!r}. "
                "Rename the other too, or leave it out with columns."
            )


def _by_file_name(
    entries: Mapping[str, Any], option: str, by_new: Mapping[str, str], names: Mapping[str, str]
) -> dict[str, Any]:
    if not entries:
        return {}
    renamed, found = Names(by_new), dict[str, Any]()
    # What is said of one column wins over a pattern, but missing codes add up.
    for name in sorted(entries, key=lambda name: name in names or bool(renamed.find(name))):
        # A name from before the rename can mean only one thing.
        if renamed.find(name) is None and name in names:
            columns = [name]
        elif option in ("where", "recode"):
            columns = [by_new[renamed.require(name, option)]]
        else:
            columns = [by_new[new] for new in renamed.expand(name, option)]
        for column in columns:
            adds = option == "missing" and column in found
            entry = entries[name]
            found[column] = [*items_of(found[column]), *items_of(entry)] if adds else entry
    return found
