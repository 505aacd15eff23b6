"""Coding new rows through a stored codebook."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keyless._util.progress import counting
from keyless.codebook import Codebook, Column, TableRecord
from keyless.codebook.labels import label_text
from keyless.core.rows import MISSING, Codes, Rows
from keyless.errors import OptionError, TableError, counted, listed, suggest
from keyless.io.cells import cells_of
from keyless.io.files import type_text
from keyless.io.frames import Batch, Categories, PandasRows, kind_of
from keyless.io.memory import map_columns
from keyless.io.source import UNKNOWN, Field, Kind
from keyless.options import Table
from keyless.prepare.coding import Coder
from keyless.prepare.recode import RecodeRules
from keyless.prepare.selection import Names, select_columns
from keyless.prepare.skips import mark_skips

Rules = dict[str, Any]

_UNKNOWN_CHOICES = ("refuse", "missing")
# Categories take about a tenth of the time of text or numbers.
_CODED_SPEEDUP = 10


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns batches of raw rows into `Rows`. It keeps no state, and can be sent to workers.

    Attributes:
        names: For each of the model's columns that the rows hold, by position, its name in them.
        allowed: Some columns, and which of their levels go together. In any other combination,
            the last column's cell is taken to be a slip, and is missing.
    """

    codebook: Codebook
    names: Mapping[int, str]
    readings: Mapping[int, tuple[RecodeRules, ...]]
    unknown: str
    allowed: tuple[tuple[tuple[int, ...], np.ndarray], ...] = ()

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(self.names)

    def without(self, columns: Iterable[int]) -> "Encoder":
        """Return an encoder that ignores some columns, such as those to be predicted."""
        ignored = set(columns)
        names = {position: name for position, name in self.names.items() if position not in ignored}
        return replace(self, names=names)

    def __call__(self, batch: Batch) -> Rows:
        # The share of the columns that are coded says nothing of how far the job is.
        with counting(None):
            rows = self._rows(batch)
        if rows.codes.min(initial=0) == UNKNOWN:
            self.check([batch])
            rows.codes[rows.codes == UNKNOWN] = MISSING
        for columns, allowed in self.allowed:
            if self.names.keys() >= set(columns):
                _blank_slips(rows, columns, allowed)
        return rows

    def check(self, batches: Iterable[Batch]) -> None:
        """Refuse the first column with unknown values, counting them over all the batches."""
        strays: dict[int, Counter[str]] = defaultdict(Counter)
        for batch in batches if self.unknown == "refuse" else ():
            for position, codes in zip(self.names, self._rows(batch).codes, strict=True):
                values = batch.get_column(self.names[position]).filter(codes == UNKNOWN)
                for value, rows in values.rename("value").value_counts().iter_rows():
                    strays[position][label_text(value)] += rows
        if strays:
            raise self._refusal(min(strays), strays[min(strays)])

    def numbers(self, batch: Batch, position: int) -> pl.Series:
        """Return a numeric column's own cells, typed if they came as text."""
        series = batch.get_column(self.names[position])
        if kind_of(series.dtype) != "text":
            return series
        return _typed(series.cast(pl.String), self.readings[position])

    def _rows(self, batch: Batch) -> Rows:
        columns, aside = self.columns, batch.categories if isinstance(batch, PandasRows) else {}
        held = [aside[n] if n in aside else batch.get_column(n) for n in self.names.values()]
        codes = np.empty((len(columns), batch.height), np.int16)
        is_coded = all(isinstance(h, Categories) or isinstance(h.dtype, pl.Enum) for h in held)
        found = map_columns(
            lambda i: self._code(columns[i], held[i], codes[i]),
            range(len(columns)),
            batch.height // (_CODED_SPEEDUP if is_coded else 1),
        )
        bands, values = (
            {p: parts[i] for p, parts in zip(columns, found, strict=True) if parts[i] is not None}
            for i in (0, 1)
        )
        return mark_skips(self.codebook.columns, Rows(columns, codes, bands=bands, values=values))

    def _code(self, position: int, series: pl.Series | Categories, out: Codes) -> tuple[Any, Any]:
        """Code one column, and return any bands that its codes refer to, and exact numbers."""
        column = self.codebook.columns[position]
        coder = Coder(column, *self.readings[position])
        kind: Kind = "text"
        if isinstance(series, pl.Series):
            if column.numeric and column.binned and series.dtype == pl.String:
                series = _typed(series, coder.readings)
            kind = kind_of(series.dtype)
            _check_kind(column, series, kind)
        cells = cells_of(series)
        seen = () if column.binned and kind != "text" else cells.distinct()
        cells.code(coder.coding(self.names[position], kind, seen), out)
        if position not in self.codebook.scales:
            return coder.bands, None
        return coder.bands, coder.numbers(out, cells.values)

    def _refusal(self, position: int, strays: Counter[str]) -> TableError:
        counts = sorted(strays.items(), key=lambda item: (-item[1], item[0]))
        found = ", ".join(f"{text!r} in {counted(n, 'row')}" for text, n in counts[:5])
        return TableError(
            f"Column {self.names[position]!r} has values that the model never saw: {found}"
            f"{' and others' * (len(counts) > 5)}. "
            f"{suggest(counts[0][0], self.codebook.columns[position].labels)} Recode them, or "
            "treat them as missing with unknown='missing' (--unknown missing)."
        )


def _blank_slips(rows: Rows, columns: tuple[int, ...], allowed: np.ndarray) -> None:
    held = zip(columns, allowed.shape, strict=True)
    known = np.flatnonzero(np.all([rows[c].view(np.uint16) < size for c, size in held], axis=0))
    slipped = known[~allowed[tuple(rows[column][known] for column in columns)]]
    rows[columns[-1]][slipped] = MISSING
    if len(slipped) and columns[-1] in rows.values:
        rows.values[columns[-1]][slipped] = np.nan


def _check_kind(column: Column, series: pl.Series, kind: Kind) -> None:
    mistaken = kind != "text" and column.spans and (kind == "date") != (column.unit != "number")
    if mistaken and series.null_count() < len(series):
        raise TableError(
            f"Column {series.name!r} holds {kind}s, and the model's holds {column.unit}s. "
            "Convert it, or drop it from the rows."
        )


def _typed(series: pl.Series, readings: Iterable[RecodeRules]) -> pl.Series:
    """Read numbers and dates that come as text, once the words declared missing are gone."""
    words = [code.lower() for recoding in readings for code in recoding.missing]
    blanked = series.set(
        series.str.strip_chars().str.to_lowercase().is_in(words).fill_null(False), None
    )
    typed = type_text(blanked.to_frame()).frame.collect().to_series()
    return series if typed.dtype == pl.String else typed


def encoder(codebook: Codebook, table: Table, fields: Mapping[str, Field], unknown: str) -> Encoder:
    """Return the encoder for some rows.

    Rows that look like one of the model's tables are renamed and recoded as that table was.
    `unknown` says what to do with a value that the model never saw: "refuse", or "missing".
    """
    if unknown not in _UNKNOWN_CHOICES:
        raise OptionError(f"unknown cannot be {unknown!r}. Choose from {listed(_UNKNOWN_CHOICES)}.")
    own = select_columns(table, fields)
    by_new = {own.names[name]: name for name in own.used}
    names, readings = {}, {}
    for position, (found, stored) in sorted(_match(codebook, Names(by_new)).items()):
        name = names[position] = by_new[found]
        if fields[name].refusal:
            raise TableError(fields[name].refusal)
        readings[position] = _readings(own.readings[name], stored)
    return Encoder(codebook, names, readings, unknown)


def _match(codebook: Codebook, held: Names) -> dict[int, tuple[str, list[Rules]]]:
    """Return the name in the rows of each column that they have, and the rules that may apply."""
    alike, matched = tables_like(codebook, held), dict[int, tuple[str, list[Rules]]]()
    for record in alike:
        for old, new in record.columns.items():
            if (found := held.find(old) or held.find(new)) is not None:
                name, stored = matched.setdefault(codebook.position(new), (found, []))
                stored += [_own_rules(record, old)] * (name == found)
    taken = {name for name, _ in matched.values()}
    # Any other column may be in the model's terms, or in those of any table that had it.
    known: dict[str, dict[str, list[Rules]]] = {name: {name: []} for name in codebook.names}
    for record in codebook.tables:
        for old, new in record.columns.items():
            known[new].setdefault(old, []).append(_own_rules(record, old))
    for position, aliases in enumerate(known.values()):
        found = next((n for n in map(held.find, aliases) if n is not None and n not in taken), None)
        if found is not None and position not in matched:
            matched[position] = (found, [{}, *(r for rules in aliases.values() for r in rules)])
            taken.add(found)
    for record in codebook.tables:
        for old, rules in record.readings.items():
            if "tick" in rules and (found := held.find(rules["tick"][0])) is not None:
                matched.setdefault(codebook.position(record.columns[old]), (found, [rules]))
    return matched


def _own_rules(record: TableRecord, column: str) -> Rules:
    """One option of several ticks has none, where rows hold it as a column of its own."""
    rules = record.readings.get(column, {})
    return {} if "tick" in rules else rules


def tables_like(codebook: Codebook, held: Names) -> list[TableRecord]:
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


def _readings(own: RecodeRules, stored: list[Rules]) -> tuple[RecodeRules, ...]:
    """Join the rules that came with the rows to each set of stored ones."""
    if own.recode:
        return (own,)
    distinct = [RecodeRules(**rules) for i, rules in enumerate(stored) if rules not in stored[:i]]
    return tuple(
        replace(rules, labels=own.labels or rules.labels, missing=(*rules.missing, *own.missing))
        for rules in distinct
    )
