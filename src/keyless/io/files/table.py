"""What reading a file gives."""

from dataclasses import dataclass, field

import polars as pl

from keyless.core.notes import Note
from keyless.errors import LimitError

Code = int | float | str

MOST_COLUMNS = 50_000


@dataclass(frozen=True)
class DeclaredMissing:
    """The codes, and closed ranges of numbers, that a file says are not answers."""

    codes: tuple[Code, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True, eq=False)
class FileTable:
    """The records of a file, and what the file says about them.

    Attributes:
        frame: Whole columns typed, text stripped, blanks null. Codes are as the file has them.
        verbatim: The same rows and names with each cell as it was saved: `1,50` stays `1,50`.
        own_types: Whether `verbatim` has the types that the file declares, or is all text.
        height: The number of rows, if reading counted them. Counting a CSV again maps it whole.
        value_labels: For a column, the label of each code, in the declared order.
        missing: For a column, the codes that the file declares missing.
        column_labels: For a column, its description.
        ambiguous: For a column that reads in two ways, the refusal to give if it is used.
            Such a column is left as text.
        notes: What was decided or skipped while reading.
    """

    frame: pl.LazyFrame
    verbatim: pl.LazyFrame
    own_types: bool = True
    height: int | None = None
    value_labels: dict[str, dict[Code, str]] = field(default_factory=dict)
    missing: dict[str, DeclaredMissing] = field(default_factory=dict)
    column_labels: dict[str, str] = field(default_factory=dict)
    ambiguous: dict[str, str] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise LimitError(
            f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Save a copy with only the columns that you need."
        )
