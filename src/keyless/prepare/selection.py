"""Matching a table's options to its columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import Any

from keyless.codebook.labels import name_key, natural_order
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


def select_columns(table: Table, fields: Mapping[str, Field]) -> Selection:
    in_file = Names(fields)
    scope = Scope(
        weight=table.weight and in_file.require(table.weight, "weight"),
        count=table.count and in_file.require(table.count, "count"),
        cluster=tuple(in_file.require(name, "cluster") for name in table.cluster),
    )
    scope = replace(scope, replicates=_replicates(table, in_file, scope.weight))
    if scope.weight and scope.weight == scope.count:
        raise OptionError(f"{scope.weight!r} is given as both weight and count. Choose one.")
    names = {name: name for name in fields}
    names |= {in_file.require(old, "rename"): new for old, new in table.rename.items()}
    left_out = dict.fromkeys(scope.cluster, reasons.CLUSTER)
    if table.columns is not None:
        listed = {in_file.require(name, "columns") for name in table.columns}
        left_out = {name: reasons.NOT_CHOSEN for name in fields if name not in listed}
    left_out |= dict.fromkeys(scope.replicates, reasons.REPLICATE)
    left_out |= {scope.weight: reasons.WEIGHT} if scope.weight else {}
    left_out |= {scope.count: reasons.COUNT} if scope.count else {}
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
    kept: Collection[str] = fields if table.keep_missing is True else ()
    if not isinstance(table.keep_missing, bool):
        kept = _by_file_name(dict.fromkeys(table.keep_missing), "keep_missing", by_new, names)
    readings = {
        name: RecodeRules.of(held, recode.get(name, {}), missing.get(name, ()), name in kept)
        for name, held in fields.items()
    }
    return Selection(scope, names, used, dict(sorted(left_out.items())), readings, levels, where)


def _replicates(table: Table, in_file: Names, weight: str | None) -> tuple[str, ...]:
    found: set[str] = set()
    for entry in table.replicates:
        if in_file.find(entry) is None and re.search(r"[*?[]", entry):
            found |= {n for n in in_file.names if fnmatch(n.casefold(), entry.casefold())}
        else:
            found.add(in_file.require(entry, "replicates"))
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
    renamed, found = Names(by_new), {}
    for name, entry in entries.items():
        # A name from before the rename can mean only one thing.
        old = renamed.find(name) is None and name in names
        found[name if old else by_new[renamed.require(name, option)]] = entry
    return found
