"""A table's own cells, read by the rules that it was fitted with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keyless._util.threads import cached
from keyless.codebook import Codebook
from keyless.codebook.labels import as_number, label_text
from keyless.core.rows import Floats, Indices
from keyless.errors import OptionError, suggest
from keyless.io.cells import numbers_of
from keyless.io.extras import is_spark
from keyless.io.frames import Batch, Frame, PandasRows, open_rows, schema_fields
from keyless.io.memory import FrameSource, reading_rows
from keyless.io.opening import open_source
from keyless.io.source import UNKNOWN, Coding, Field, Scope, Value
from keyless.options import Table
from keyless.prepare.coding import Coder
from keyless.prepare.encode import Encoder, tables_like
from keyless.prepare.recode import RecodeRules
from keyless.prepare.selection import Names, Selection


@dataclass(frozen=True, eq=False)
class Reader:
    """Finds a table's columns under any of their names, and gives their cells a model's terms."""

    side: str
    selection: Selection
    encoder: Encoder

    @property
    def names(self) -> dict[str, str]:
        """What each column is called in a result, by its name in the table."""
        known = self.encoder.codebook.names
        return self.selection.names | {name: known[p] for p, name in self._modelled.items()}

    @cached
    def _modelled(self) -> dict[int, str]:
        """A cell of several ticks is handed on whole, so it is none of its options' columns."""
        names, readings = self.encoder.names, self.encoder.readings
        return {p: name for p, name in names.items() if not any(r.tick for r in readings[p])}

    def find(self, name: str, option: str) -> str:
        """Return a column's name in the table."""
        old = {new: name for name, new in self.names.items()}
        if (found := Names(old).find(name)) is not None:
            return old[found]
        if (found := Names(self.selection.names).find(name)) is not None:
            return found
        raise OptionError(
            f"{option} names {name!r}, but the {self.side} have no such column. "
            f"{suggest(name, old)}",
            option=option,
            column=name,
        )

    def position(self, name: str) -> int | None:
        return next((p for p, held in self._modelled.items() if held == name), None)

    def cells(self, batch: Batch, name: str) -> pl.Series:
        """Return a column with its labels and recodes applied, and its missing codes blank."""
        series, position = batch.get_column(name), self.position(name)
        readings = [self.selection.readings[name]]
        if position is not None:
            readings = [replace(rules, top=None) for rules in self.encoder.readings[position]]
        if blank := next((rules.blank for rules in readings if rules.blank), None):
            if not series.dtype.is_numeric() and series.dtype != pl.Boolean:
                series = series.cast(pl.String)
            series = series.fill_null(
                blank if series.dtype == pl.String else pl.lit(0, series.dtype)
            )
        if all(rules.is_plain for rules in readings) or series.dtype.is_nested():
            return series
        is_number = series.dtype.is_numeric() or series.dtype.is_temporal()
        keys = pl.Series(numbers_of(series), nan_to_null=True) if is_number else series.cast(str)
        seen: list[Value] = keys.drop_nulls().unique().to_list()
        if position is not None:
            column = self.encoder.codebook.columns[position]
            readings.sort(key=lambda r: list(map(Coder(column, r).code, seen)).count(UNKNOWN))
        return _read(series, keys, seen, readings[0])


def _read(series: pl.Series, keys: pl.Series, seen: list[Value], rules: RecodeRules) -> pl.Series:
    read = [rules.read(value) for value in seen]
    answers = [(old, new) for old, new in zip(seen, read, strict=True) if new is not None]
    # An amount with a label on its top code is still an amount.
    is_amount = not rules.recode and any(isinstance(new, float) for _, new in answers)
    if is_amount or all(old == new for old, new in answers):
        is_answer = keys.is_in([old for old, _ in answers])
        return pl.select(pl.when(is_answer).then(series)).to_series().alias(series.name)
    labels = [None if new is None else label_text(new) for new in read]
    texts = keys.replace_strict(seen, labels, return_dtype=pl.String).alias(series.name)
    if rules.digits or any(label and as_number(label) is None for label in labels):
        return texts
    numbers = texts.cast(pl.Float64, strict=False)
    return numbers.cast(pl.Int64) if (numbers % 1 == 0).all() else numbers


def whole_table(table: Table) -> tuple[pl.DataFrame, dict[str, Field]]:
    """Read any source into memory."""
    if table.table is not None or is_spark(table.source):
        from keyless.io.sql.records import records

        source: Any = open_source(table)
        frame = records(source.engine)
        return frame, schema_fields(frame.schema)
    rows, fields, _ = open_rows(table)
    return collected(rows, list(fields)), fields


def collected(rows: Frame | PandasRows, names: list[str]) -> pl.DataFrame:
    if isinstance(rows, PandasRows):
        return pl.DataFrame([rows.get_column(name).alias(name) for name in names])
    with reading_rows():
        return rows.lazy().select(pl.selectors.by_name(names)).collect()


def as_fitted(codebook: Codebook, table: Table, fields: Mapping[str, Field]) -> Table:
    """Give a table that names no weights those of the fitted table that it looks like."""
    held = Names(fields)
    for record in tables_like(codebook, held) if not (table.weight or table.count) else ():
        weight, count = (name and held.find(name) for name in (record.weight, record.count))
        if weight or count:
            return table.replace(weight=weight, count=count)
    return table


def in_scope(frame: pl.DataFrame, scope: Scope) -> tuple[Indices, Floats]:
    """Return the rows that pass the filters with a weight above zero, and those weights."""
    place = "#" * (1 + max(map(len, frame.columns)))
    numbered = frame.with_row_index(place)
    source = FrameSource(numbered, schema_fields(numbered.schema))
    scope = Scope(scope.filters, scope.weight, scope.count)
    rows = source.rows(replace(scope, exact=(place,)), [Coding(place, codes=(0,))])
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return rows.values[0].astype(np.int64), weights
