"""Coding new rows through a stored codebook."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keyless.codebook import Codebook, TableRecord
from keyless.codebook.labels import label_text
from keyless.codebook.spans import value_text
from keyless.core.rows import MISSING, Rows
from keyless.errors import KeylessError, listed, suggest
from keyless.harmonise.coding import Coder
from keyless.harmonise.reading import Reading
from keyless.harmonise.selection import Names, select
from keyless.sources.cells import NumberCells, cells_of
from keyless.sources.files import FileTable, type_text
from keyless.sources.frames import file_fields, kind_of, load, schema_fields
from keyless.sources.memory import map_columns
from keyless.sources.source import UNKNOWN, Field
from keyless.spec.table import Table, as_table

_UNKNOWN_CHOICES = ("refuse", "missing")


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns batches of raw rows into `Rows`. It keeps no state, and can be sent to workers.

    Attributes:
        names: For each of the model's columns that the rows hold, by position, its name in them.
    """

    codebook: Codebook
    names: Mapping[int, str]
    readings: Mapping[int, tuple[Reading, ...]]
    unknown: str

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(self.names)

    def without(self, columns: Iterable[int]) -> "Encoder":
        """Return an encoder that ignores some columns, such as those to be predicted."""
        ignored = set(columns)
        names = {position: name for position, name in self.names.items() if position not in ignored}
        return Encoder(self.codebook, names, self.readings, self.unknown)

    def __call__(self, batch: pl.DataFrame) -> Rows:
        codes = np.empty((len(self.names), batch.height), np.int16)
        columns = self.columns
        coders = map_columns(
            lambda i: self._code(columns[i], batch.get_column(self.names[columns[i]]), codes[i]),
            range(len(columns)),
            batch.height,
        )
        bands = {p: c.bands for p, c in zip(columns, coders, strict=True) if c.bands is not None}
        return Rows(columns, codes, bands=bands)

    def _code(self, position: int, series: pl.Series, out: np.ndarray) -> Coder:
        column = self.codebook.columns[position]
        coder = Coder(column, *self.readings[position])
        if column.numeric and column.binned and series.dtype == pl.String:
            series = _typed(series, coder)
        cells, kind = cells_of(series), kind_of(series.dtype)
        if kind != "text" and column.spans and (kind == "date") != (column.unit != "number"):
            raise KeylessError(
                f"Column {series.name!r} holds {kind}s, and the model's holds {column.unit}s. "
                "Convert it, or drop it from the rows."
            )
        seen = () if column.binned and kind != "text" else cells.distinct()
        cells.code(coder.coding(series.name, kind, seen), out)
        if out.min(initial=0) == UNKNOWN:
            strays = out == UNKNOWN
            if self.unknown == "refuse":
                raise self._refusal(position, series.filter(strays))
            out[strays] = MISSING
        return coder

    def _refusal(self, position: int, strays: pl.Series) -> KeylessError:
        column, values = self.codebook.columns[position], strays.to_list()
        if kind_of(strays.dtype) == "date":
            values = [value_text(value, "datetime") for value in NumberCells(strays).values]
        counts = Counter(map(label_text, values)).most_common()
        found = ", ".join(f"{text!r} in {n:,} row{'s' * (n > 1)}" for text, n in counts[:5])
        return KeylessError(
            f"Column {strays.name!r} has values that the model never saw: {found}"
            f"{' and others' * (len(counts) > 5)}. {suggest(counts[0][0], column.labels)} "
            "Recode them, or treat them as missing with unknown='missing' (--unknown missing)."
        )


def _typed(series: pl.Series, coder: Coder) -> pl.Series:
    """Read numbers and dates that come as text, once the words declared missing are gone."""
    words = [code.lower() for reading in coder.readings for code in reading.missing]
    blanked = series.set(
        series.str.strip_chars().str.to_lowercase().is_in(words).fill_null(False), None
    )
    typed = type_text(blanked.to_frame()).frame.collect().to_series()
    return series if typed.dtype == pl.String else typed


def encoder(codebook: Codebook, source: Any, unknown: str = "refuse") -> Encoder:
    """Return the encoder for some rows.

    Rows that look like one of the model's tables are renamed and recoded as that table was.

    Args:
        source: A polars schema, a `FileTable`, a frame, a path or a `Table`; or a pair of a
            `Table`, for its options, and one of the others.
        unknown: What to do with a value that the model never saw: "refuse", or "missing".
    """
    if unknown not in _UNKNOWN_CHOICES:
        raise KeylessError(
            f"unknown cannot be {unknown!r}. Choose from {listed(_UNKNOWN_CHOICES)}."
        )
    table, described = source if isinstance(source, tuple) else (as_table(source), source)
    fields = _fields(described)
    own = select(table, fields)
    held = Names(own.names[name] for name in own.used)
    by_new = {own.names[name]: name for name in own.used}
    alike = _alike(codebook, held)
    names: dict[int, str] = {}
    stored: dict[int, list[dict[str, Any]]] = {}
    for record in [*alike, *(r for r in codebook.tables if r not in alike)]:
        for old, new in record.columns.items():
            position, found = codebook.position(new), held.find(old) or held.find(new)
            taken = record not in alike and (position in names or found in names.values())
            if found is not None and not taken and names.setdefault(position, found) == found:
                stored.setdefault(position, []).append(record.readings.get(old, {}))
    for position, name in enumerate(codebook.names):
        if (found := held.find(name)) is not None and found not in names.values():
            names.setdefault(position, found)
    in_file = {position: by_new[names[position]] for position in sorted(names)}
    readings = {p: _readings(own.readings[n], stored.get(p, [])) for p, n in in_file.items()}
    return Encoder(codebook, in_file, readings, unknown)


def _fields(source: Any) -> dict[str, Field]:
    if isinstance(source, FileTable):
        return file_fields(source)
    return schema_fields(source) if isinstance(source, Mapping) else load(as_table(source))[1]


def _alike(codebook: Codebook, held: Names) -> list[TableRecord]:
    """Return the tables whose columns the rows have, unless they have more of another's."""
    found = [
        {name for old in [*record.columns, *record.left_out] if (name := held.find(old))}
        for record in codebook.tables
    ]
    return [
        record
        for record, names in zip(codebook.tables, found, strict=True)
        if names and not any(names < other for other in found)
    ]


def _readings(own: Reading, stored: list[dict[str, Any]]) -> tuple[Reading, ...]:
    """Join the rules that came with the rows to each set of stored ones."""
    if own.recode or not stored:
        return (own,)
    distinct = [rules for place, rules in enumerate(stored) if rules not in stored[:place]]
    return tuple(
        Reading(
            **rules
            | {"labels": own.labels or rules.get("labels", {})}
            | {"missing": (*rules.get("missing", ()), *own.missing)}
        )
        for rules in distinct
    )
