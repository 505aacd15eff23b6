"""Typing whole columns of text as numbers or dates.

A column's first values nominate spellings, and a pass over all rows tests the leading ones.
Only a column whose spelling changes far down costs another pass.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from keyless.io.files.spellings import (
    NO_VALUE,
    Spelling,
    could_be_outline,
    is_no_value,
    is_outline,
    spellings_of,
    stripped,
)
from keyless.io.files.table import FileTable

Cells = pl.DataFrame | pl.LazyFrame

_BATCH_CELLS = 2_000_000
_NOMINATORS = 8
_RIVALS = {
    "point": "comma",
    "comma": "point",
    "day first": "month first",
    "month first": "day first",
}


@dataclass
class _Column:
    """What is known so far of one column's spelling."""

    name: str
    examples: list[str] = field(default_factory=list)
    spellings: list[Spelling] = field(default_factory=list)
    refuted: list[Spelling] = field(default_factory=list)
    disputed: str | None = None
    retest: bool = False
    outline: set[str] | None = field(default_factory=set)

    @property
    def leaders(self) -> list[Spelling]:
        """The spelling to use, and the best one that could read a value differently."""
        if not self.spellings:
            return []
        first = self.spellings[0]
        rivals = (way for way in self.spellings if way.convention == _RIVALS.get(first.convention))
        return [first, *list(rivals)[:1]]

    def watch(self, text: pl.Series) -> None:
        """Gather the values that have a point, for as long as they could be codes such as 1.10."""
        if self.outline is None or not self.spellings or self.spellings[0].convention != "point":
            return
        if could_be_outline(text.head(100).drop_nulls()):
            self.outline.update(text.drop_nulls().unique())
            if could_be_outline(self.outline):
                return
        self.outline = None

    def nominate(self, values: Iterable[str]) -> None:
        self.examples.extend(values)
        self.spellings = [way for way in spellings_of(self.examples) if way not in self.refuted]


def type_text(frame: Cells, columns: Sequence[str] | None = None) -> FileTable:
    """Type the text columns (or those named) that hold only numbers or only dates.

    Other text is stripped, and columns that are not text are left alone.
    """
    readings, ambiguous = find_readings(frame, columns)
    return FileTable(frame.lazy().with_columns(**readings), frame.lazy(), ambiguous=ambiguous)


def find_readings(
    frame: Cells,
    columns: Sequence[str] | None = None,
    separator: str = "",
    batches: Iterator[pl.DataFrame] | None = None,
) -> tuple[dict[str, pl.Expr], dict[str, str]]:
    """Return the expression that reads each text column, and each ambiguous one's refusal.

    Args:
        frame: The rows.
        columns: The columns to type, if not all.
        separator: That of the file, which hints at its decimal mark.
        batches: The same rows, from a caller that is passing over them anyway.
    """
    schema = frame.collect_schema()
    names = schema.names() if columns is None else columns
    pending = texts = [_Column(name) for name in names if schema[name] == pl.String]
    while pending:
        wanted = [column.name for column in pending]
        _test_all_rows(pending, batches or batches_of(frame.select(wanted)))
        deque(batches or (), maxlen=0)  # The caller's pass must reach the end.
        pending, batches = [column for column in pending if column.retest], None

    for column in texts:
        if column.outline and is_outline(column.outline):
            column.spellings = []
    proven = {c.spellings[0].convention for c in texts if len(c.leaders) == 1}
    readings, ambiguous = {}, {}
    for column in texts:
        spelling = _choose(column, proven, separator)
        readings[column.name] = (spelling.read if spelling else stripped)(pl.col(column.name))
        if column.spellings and not spelling:
            ambiguous[column.name] = _refusal(column)
    return readings, ambiguous


def batches_of(frame: Cells) -> Iterator[pl.DataFrame]:
    if isinstance(frame, pl.DataFrame):
        return iter([frame])
    rows = max(1000, _BATCH_CELLS // len(frame.collect_schema()))
    return iter(frame.collect_batches(chunk_size=rows, engine="streaming"))


def _test_all_rows(columns: list[_Column], batches: Iterable[pl.DataFrame]) -> None:
    for column in columns:
        column.retest = False
    for batch in batches:
        fresh = {column.name for column in columns if not column.examples}
        for column in columns:
            if column.name in fresh and (values := _first_values(batch[column.name])):
                column.nominate(values)
        testing = columns
        while testing := _refute([column for column in testing if column.spellings], batch):
            for column in testing:
                column.retest = column.name not in fresh and bool(column.spellings)
        for column in columns:
            column.watch(batch[column.name])
        if all(column.examples and not column.spellings for column in columns):
            return


def _first_values(text: pl.Series) -> list[str]:
    values = [v for v in text.head(_NOMINATORS).to_list() if v and not is_no_value(v)]
    return values or text.to_frame("v").select(_values(pl.col("v")))["v"][:_NOMINATORS].to_list()


def _values(text: pl.Expr) -> pl.Expr:
    return text.filter(~text.str.strip_chars().str.to_lowercase().is_in(list(NO_VALUE)))


def _refute(columns: list[_Column], batch: pl.DataFrame) -> list[_Column]:
    """Test each column's leading spellings on a batch. Return the columns where one failed."""
    trials = [(column, way) for column in columns for way in column.leaders]
    read = batch.select(way.read(pl.col(c.name)).alias(str(i)) for i, (c, way) in enumerate(trials))
    failed: dict[str, _Column] = {}
    earlier: dict[str, pl.Series] = {}
    for (column, way), values in zip(trials, read.get_columns(), strict=True):
        text = batch[column.name]
        unread = values.null_count() > text.null_count()
        if unread and (misfits := _first_values(text.filter(values.is_null()).drop_nulls())):
            column.refuted.append(way)
            column.nominate(misfits)
            failed[column.name] = column
        elif column.name in earlier and column.disputed is None:
            differing = text.filter(values != earlier[column.name])
            column.disputed = differing[0].strip() if len(differing) else None
        else:
            earlier[column.name] = values
    return list(failed.values())


def _choose(column: _Column, proven: set[str], separator: str) -> Spelling | None:
    """Return the column's spelling, settling a dispute by the file's other columns and kind."""
    leaders = column.leaders
    if len(leaders) < 2 or column.disputed is None:
        return leaders[0] if leaders else None
    if "." in column.disputed:
        point_is_usual = separator != ";"
    else:
        point_is_usual = separator == "," and "comma" not in proven
    likely = proven | {"point"} if point_is_usual else proven
    backed = [way for way in leaders if way.convention in likely]
    return backed[0] if len(backed) == 1 else None


def _refusal(column: _Column) -> str:
    value = pl.lit(column.disputed)
    one, other = (pl.select(way.read(value)).item() for way in column.leaders)
    if isinstance(one, float):
        one, other = f"{one:g}", f"{other:g}"
        fix = "Save its numbers with no thousands separator, in a comma-separated file"
    else:
        fix = "Save its dates year first, as in 2024-01-31"
    return (
        f"Column {column.name!r} is ambiguous: {column.disputed!r} could be {one} or {other}, "
        f"and no other value settles it. {fix}, or leave the column out."
    )
