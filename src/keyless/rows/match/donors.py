"""The donors: who may give, with what weight, and which of their columns come along."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from keyless.codebook import Codebook
from keyless.codebook.column import items_of
from keyless.codebook.labels import name_key
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import QuestionError, TableError, listed
from keyless.io.memory import FrameSource
from keyless.options.table import as_table
from keyless.prepare import reasons
from keyless.prepare.encode import encoder
from keyless.prepare.selection import select_columns
from keyless.prepare.table import OpenTable, naming
from keyless.prepare.unfit import reason_to_leave
from keyless.rows.match.records import Reader, as_fitted, in_scope, whole_table

# A column that is out of the model for any other reason may identify a person.
_HARMLESS = {"empty", "other_type", "not_chosen", "another_count", "words_among_numbers"}
_DESIGN = {reason.kind for reason in (reasons.WEIGHT, reasons.COUNT, reasons.REPLICATE)}


@dataclass(frozen=True, eq=False)
class Donors:
    """Those that meet their table's `where`, and have a weight above zero.

    Attributes:
        places: Each one's row in the table.
        withheld: Why each column that comes only when it is named does so.
    """

    frame: pl.DataFrame
    reader: Reader
    places: Indices
    weights: Floats
    rows: Rows
    withheld: dict[str, reasons.Reason]

    def __len__(self) -> int:
        return len(self.places)

    def chosen(self, columns: str | Iterable[str] | None, held: Iterable[str]) -> list[str]:
        """Return the columns named, or all that are neither withheld nor `held` by recipients."""
        if columns is not None:
            names = [self.reader.find(str(name), "columns") for name in items_of(columns)]
        else:
            taken = set(map(name_key, held))
            names = [old for old, new in self.reader.names.items() if name_key(new) not in taken]
            names = [name for name in names if name not in self.withheld]
        if not names:
            cause = "columns is empty" if columns is not None else "The rows have all there are"
            raise QuestionError(f"{cause}. Name the donors' columns that should come along.")
        return list(dict.fromkeys(names))

    @property
    def private(self) -> list[str]:
        kept = {*_DESIGN, reasons.NOT_CHOSEN.kind}
        return [name for name, reason in self.withheld.items() if reason.kind not in kept]


def open_donors(codebook: Codebook, source: Any, unknown: str) -> Donors:
    with naming("donors"):
        frame, fields = whole_table(table := as_table(source))
        table = as_fitted(codebook, table, fields)
        selection, found = select_columns(table, fields), encoder(codebook, table, fields, unknown)
        if not found.columns:
            raise TableError(
                f"It has none of the model's columns. It has {listed(fields)}, and the model has "
                f"{listed(codebook.names)}. Rename them."
            )
    # The fit may never have seen some columns, so those that the model lacks are judged afresh.
    others = [name for name in selection.used if name not in found.names.values()]
    source, left_out = FrameSource(frame, fields), dict(selection.left_out)
    opened = OpenTable("donors", table, source, replace(selection, used=others), selection.scope)
    opened.survey()
    withheld = {name: why for name, why in left_out.items() if why != reasons.OTHER_TYPE}
    judged = {name: reason_to_leave(name, [held]) for name, held in opened.summaries.items()}
    for name, why in [*_as_recorded(codebook, others), *(opened.left_out | judged).items()]:
        if why and why.kind not in _HARMLESS:
            withheld[name] = why
    with naming("donors"):
        places, weights = in_scope(frame, opened.scope)
        frame = frame if len(places) == len(frame) else frame[places]
        rows = found(frame)
    return Donors(frame, Reader("donors", selection, found), places, weights, rows, withheld)


def _as_recorded(codebook: Codebook, names: list[str]) -> list[tuple[str, reasons.Reason]]:
    """Return why the fit left out any of some columns."""
    by_key = {name_key(name): name for name in names}
    return [
        (by_key[name_key(name)], reasons.Reason(getattr(why, "kind", "other"), why))
        for record in codebook.tables
        for name, why in record.left_out.items()
        if name_key(name) in by_key
    ]
