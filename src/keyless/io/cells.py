"""Profiling and coding one column that is in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Codes, Floats
from keyless.io.frames import Categories, kind_of
from keyless.io.source import MOST_VALUES, WHOLE_LIMIT, Coding, ColumnProfile, Rounding

Index = NDArray[Any]

_GLANCE = 128
_MOST_PEELED = 32
# Up to so many values, a pass for each is quicker than a histogram.
_FEW = 12


class TextCells:
    """Text, as each row's place among the distinct values. Null takes the place after them."""

    def __init__(self, series: pl.Series | Categories) -> None:
        self.series = series

    @cached
    def _indexed(self) -> tuple[list[str], Index] | None:
        series = self.series
        if isinstance(series, Categories):
            codes, null = series.codes.view(np.uint8), len(series.labels)
            return series.labels, codes if codes.max(initial=0) < null else np.minimum(codes, null)
        if isinstance(series.dtype, pl.Enum):
            return _index_enum(series)
        if isinstance(series.dtype, pl.Categorical):
            return _index_categorical(series)
        if series.dtype == pl.Boolean:
            return ["false", "true"], _places(series.cast(pl.UInt8), 2)
        return _index_strings(series if series.dtype == pl.String else series.cast(pl.String))

    def profile(
        self, weights: Floats | None, rounding: Rounding | None = None
    ) -> ColumnProfile | None:
        if self._indexed is None:
            return None
        texts, index = self._indexed
        held, rows, totals = _tally(index, len(texts), weights)
        if len(held) > MOST_VALUES:
            return None
        return ColumnProfile(rows, totals, [texts[place] for place in held.tolist()])

    def distinct(self) -> Sequence[str]:
        if profile := self.profile(None):
            return profile.texts
        return self._whole().drop_nulls().unique().to_list()

    def code(self, coding: Coding, out: Codes) -> None:
        texts, index = self._indexed or _index_enum(self._whole().cast(pl.Enum(self.distinct())))
        _translate(index, coding.of_text([*texts, None]), out)

    @property
    def values(self) -> Floats:
        """The numbers that cells spell, with NaN for any other cell."""
        series = self.series.series("") if isinstance(self.series, Categories) else self.series
        return NumberCells(
            series.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
        ).values

    def _whole(self) -> pl.Series:
        """Return a column with too many values to index, which categories never have."""
        assert isinstance(self.series, pl.Series)
        return self.series


class NumberCells:
    """Numbers or dates. Small whole numbers are indexed as text is, which saves sorting them."""

    def __init__(self, series: pl.Series) -> None:
        self.series = series

    @cached
    def values(self) -> Floats:
        """The numbers, with NaN for null."""
        series = self.series
        if isinstance(series.dtype, pl.Datetime):
            # NumPy divides as SQL does, where polars multiplies by the inverse.
            ticks = series.dt.replace_time_zone(None).dt.epoch("us").to_numpy()
            series = pl.Series(ticks / 1e6 / 86400)
        elif isinstance(series.dtype, pl.Duration):
            series = series.dt.total_microseconds() / 1e6
        elif series.dtype == pl.Time:
            series = series.to_physical() / 3.6e12
        elif series.dtype == pl.Date:
            series = series.to_physical()
        elif series.dtype == pl.Float32:
            series = series.cast(pl.Float64).round_sig_figs(7)  # 0.1, not 0.10000000149
        values: Floats = series.cast(pl.Float64).to_numpy()
        return (
            np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values
        )

    @cached
    def _indexed(self) -> tuple[Floats, Index] | None:
        if not self.series.dtype.is_integer() or self.series.null_count() == len(self.series):
            return None
        low, high = (int(end) for end in (self.series.min(), self.series.max()))  # type: ignore[arg-type]
        if max(-low, high) >= WHOLE_LIMIT or high - low > len(self.series):
            return None
        shifted = self.series.cast(pl.Int32) - low if low else self.series
        kind = pl.UInt8 if high - low < 255 else pl.UInt32
        return np.arange(low, high + 1.0), _places(shifted.cast(kind), high - low + 1)

    def profile(
        self, weights: Floats | None, rounding: Rounding | None = None
    ) -> ColumnProfile | None:
        if self._indexed:
            values, index = self._indexed
            held, rows, totals = _tally(index, len(values), weights)
            values = values[held]
            return ColumnProfile(rows, totals, lows=values, highs=values, means=values)
        values = self.values
        if not (known := ~np.isnan(values)).all():
            values, weights = values[known], None if weights is None else weights[known]
        repeats = None
        if weights is None:  # Sorting takes less than rounding does, and most numbers repeat.
            values, repeats = np.unique(values, return_counts=True)
            weights = repeats.astype(float)
        if rounding:
            index, size = _renumber(rounding.groups(values))
        else:
            distinct, index = np.unique(values, return_inverse=True)
            if (size := len(distinct)) > MOST_VALUES:
                return None
        rows, totals = (np.bincount(index, by, size).astype(float) for by in (repeats, weights))
        return ColumnProfile(rows, totals).with_numbers(index, values, values, values * weights)

    def distinct(self) -> Sequence[float]:
        profile = self.profile(None) if self._indexed else None
        values = profile.lows if profile else np.unique(self.values)
        return list(values[~np.isnan(values)].tolist())

    def code(self, coding: Coding, out: Codes) -> None:
        if self._indexed:
            values, index = self._indexed
            _translate(index, coding.of_numbers(np.append(values, np.nan)), out)
        else:
            out[:] = coding.of_numbers(self.values)


Cells = TextCells | NumberCells


def cells_of(series: pl.Series | Categories) -> Cells:
    if isinstance(series, Categories):
        return TextCells(series)
    series = series.alias("")  # polars would read a name such as `^a$` as a pattern.
    return TextCells(series) if kind_of(series.dtype) == "text" else NumberCells(series)


def _places(places: pl.Series, null: int) -> Index:
    return (places.fill_null(null) if places.null_count() else places).to_numpy()


def _index_enum(series: pl.Series) -> tuple[list[str], Index]:
    assert isinstance(series.dtype, pl.Enum)
    texts = series.dtype.categories.to_list()
    return texts, _places(series.to_physical(), len(texts))


def _index_categorical(series: pl.Series) -> tuple[list[str], Index] | None:
    """Columns share one list of categories, of which this one uses a stretch."""
    physical = series.to_physical()
    if series.null_count() == len(series):
        return [], np.zeros(len(series), np.uint8)
    low, high = (int(end) for end in (physical.min(), physical.max()))  # type: ignore[arg-type]
    if high - low >= 255:
        used = physical.unique().drop_nulls().sort()
        index = np.full(high + 2, len(used), np.uint32)
        index[used.to_numpy()] = np.arange(len(used))
        return used.cat.to(series.dtype).to_list(), index[_places(physical, high + 1)]
    texts = pl.Series(range(low, high + 1), dtype=physical.dtype).cat.to(series.dtype).to_list()
    return texts, np.subtract(_places(physical, high + 1), low, dtype=np.uint8, casting="unsafe")


def _index_strings(series: pl.Series) -> tuple[list[str], Index] | None:
    if peeled := _peel(series):
        return peeled
    texts = series.unique().drop_nulls()
    return _index_enum(series.cast(pl.Enum(texts))) if len(texts) <= MOST_VALUES else None


def _peel(series: pl.Series) -> tuple[list[str], Index] | None:
    """Take off one value at a time by its 64-bit hash, which for few values beats a hash table."""
    hashes = series.hash().to_numpy()
    if len(set(hashes[:_GLANCE].tolist())) > _MOST_PEELED // 2:
        return None
    texts: list[str] = []
    nulls = series.is_null().to_numpy() if series.null_count() else None
    left = np.ones(len(series), bool) if nulls is None else ~nulls
    index = np.zeros(len(series), np.uint8)
    while len(left) and left[row := int(left.argmax())]:
        if len(texts) == _MOST_PEELED:
            return None
        texts.append(series[row])
        left &= hashes != hashes[row]
        index += left.view(np.uint8)
    if nulls is not None:
        index += nulls.view(np.uint8) * np.uint8(len(texts))
    return texts, index


def _renumber(groups: Index) -> tuple[Index, int]:
    """Number the groups that occur from 0, without sorting the rows."""
    occurs = np.zeros(groups.max(initial=0) + 1, bool)
    occurs[groups] = True
    used = np.flatnonzero(occurs)
    places = np.empty(len(occurs), np.intp)
    places[used] = np.arange(len(used))
    return places[groups], len(used)


def _tally(index: Index, size: int, weights: Floats | None) -> tuple[Index, Floats, Floats]:
    """Return the places below `size` that occur, with their rows and weights."""
    if size <= min(_FEW, len(index) / 2000) and index.itemsize == 1:
        rows = np.array([np.count_nonzero(index == place) for place in range(size)], float)
    else:
        rows = np.bincount(index, minlength=size)[:size].astype(float)
    held = rows.nonzero()[0]
    totals = rows if weights is None else np.bincount(index, weights, size)
    return held, rows[held], totals[held].astype(float, copy=False)


def _translate(index: Index, codes: Codes, out: Codes) -> None:
    last = int(index.max(initial=0))
    if codes[: last + 1].tolist() == list(range(last + 1)):
        out[:] = index
    else:
        codes.take(index, out=out, mode="clip")


def numbers_of(series: pl.Series | Categories) -> Floats:
    """Return a column's numbers, or its dates as days since 1970; NaN for any other cell."""
    return cells_of(series).values
