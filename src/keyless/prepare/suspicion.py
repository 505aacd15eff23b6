"""A reason to think that a table does not mean what it seems to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keyless.core.notes import Note
from keyless.errors import TableError
from keyless.options import Table, remedy

_MOST_SHOWN = 8


class Suspicion(NamedTuple):
    """What `init` writes down and `fit` acts on. A table's `as_is` lifts any of them.

    Attributes:
        columns: The columns concerned, by their names in the file.
        evidence: What was seen, as a sentence without its full stop.
        options: The table's options that mend it.
        stops: Whether the fit stops, or only notes it.
    """

    kind: str
    table: str
    columns: tuple[str, ...]
    evidence: str
    options: Mapping[str, Any]
    stops: bool = True

    def note(self, table: Table) -> Note:
        text = f"Table {self.table!r}: {self.evidence}. If so, set:{_remedies([self], table)}"
        return Note(text, self.kind, self.table, self.columns[0])


def _options(suspicions: Sequence[Suspicion]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in (item for found in suspicions for item in found.options.items()):
        options[name] = options[name] | value if name in options else value
    return options


def mended(table: Table, suspicions: Sequence[Suspicion]) -> Table:
    """Return a table with the remedies of some suspicions added to its options."""
    options = _options(suspicions)
    held = {name: getattr(table, name) for name in options}
    return table.replace(**{n: held[n] | v if held[n] else v for n, v in options.items()})


def _remedies(suspicions: Sequence[Suspicion], table: Table) -> str:
    name, options = suspicions[0].table, _options(suspicions).items()
    return "".join(str(remedy(o, value, name, getattr(table, o))) for o, value in options)


def refusal(suspicions: Sequence[Suspicion], tables: Mapping[str, Table]) -> TableError:
    """Word all the suspicions at once, so that one edit mends them."""
    parts = []
    for name, table in tables.items():
        if own := [found for found in suspicions if found.table == name]:
            said = ". ".join(found.evidence for found in own[:_MOST_SHOWN])
            said += f". There are {len(own) - _MOST_SHOWN} more" * (len(own) > _MOST_SHOWN)
            earlier = () if isinstance(table.as_is, bool) else table.as_is
            meant = list(dict.fromkeys([*earlier, *(c for found in own for c in found.columns)]))
            parts.append(
                f"Table {name!r}: {said}. If so, set:{_remedies(own, table)}\n"
                f"If the table means what it says, set:{remedy('as_is', meant, name)}"
            )
    first = suspicions[0]
    return TableError(
        "\n".join(parts),
        table=first.table,
        column=first.columns[0],
        option=next(iter(first.options)),
    )
