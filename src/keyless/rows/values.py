"""Turning drawn levels into labels, numbers and dates."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from keyless.codebook import Column
from keyless.codebook.column import split_condition
from keyless.codebook.labels import label_text
from keyless.codebook.spans import Span, parse_condition
from keyless.core.rows import Codes, Floats, Indices
from keyless.infer.rng import uniforms
from keyless.io.cells import NumberCells
from keyless.io.frames import kind_of


def quantiles(column: Column, position: int, streams: Indices) -> Floats:
    """Return where in its bin each row's number falls. Labels need no such draw."""
    return uniforms(position, streams) if column.numeric else np.empty(0)


def values_within(column: Column, codes: Codes, points: Floats, condition: object) -> pl.Series:
    """Return values that meet a condition, even in a bin that the condition cuts."""
    numbers = column.numbers
    if numbers is None or not column.binned:
        return column.values(codes, points)
    shares, spans, points = column.likelihood(condition), _spans(column, condition), points.copy()
    for level in np.flatnonzero((shares > 0) & (shares < 1) & ~np.isnan(column.means)).tolist():
        starts, ends = np.array([[numbers.share_below(end)[level] for end in s] for s in spans]).T
        running, rows = np.cumsum(ends - starts), codes == level
        if running[-1] > 0:
            # Staying off the very ends keeps rounding from crossing them.
            along = points[rows].clip(1e-9, 1 - 1e-9) * running[-1]
            part = running.searchsorted(along)
            points[rows] = ends[part] - (running[part] - along)
        else:
            column = _pinned(column, level, next(s for s in spans if s[1] > column.spans[level][0]))
    return column.values(codes, points)


def within_bands(codes: Codes, points: Floats, held: Codes, bands: Floats) -> Floats:
    """Move each point into the part of its bin that lies in the band that its row holds."""
    (rows,) = (held >= bands.shape[1]).nonzero()
    band, points = held[rows] - bands.shape[1], points.copy()
    share = bands[band, codes[rows]]
    # A band covers the top of its first bin and the bottom of its last.
    first = codes[rows] == (bands > 0).argmax(axis=1)[band]
    points[rows] = np.where(first, 1 - share, 0) + share * points[rows].clip(1e-6, 1 - 1e-6)
    return points


def with_held_numbers(column: Column, drawn: pl.Series, codes: Codes, raw: pl.Series) -> pl.Series:
    """Put back the numbers that rows hold, in place of others from the same bin."""
    if kind_of(raw.dtype) != kind_of(drawn.dtype):
        return drawn
    numbers, spans = NumberCells(raw).values, np.array([*column.spans, (np.nan, np.nan)])
    low, high = spans[np.where((codes >= 0) & (codes < len(column.spans)), codes, -1)].T
    if drawn.dtype.is_temporal():
        on_the_clock = raw if raw.dtype == pl.Date else raw.dt.replace_time_zone(None)
        raw = on_the_clock.cast(drawn.dtype)
    elif not raw.dtype.is_numeric():
        raw = pl.Series(numbers)
    held = pl.Series((low <= numbers) & (numbers < high))
    return pl.select(pl.when(held).then(raw).otherwise(drawn)).to_series()


def _spans(column: Column, condition: object) -> list[Span]:
    """Return the disjoint ranges, ascending, in which a condition holds."""

    def span_of(item: object) -> Span | None:
        level = column.level(item)
        if level is None:
            return parse_condition(label_text(item), column.unit)
        return column.spans[level] if level < len(column.spans) else None

    wanted, barred = split_condition(column.name, condition)
    inside = [span for item in wanted if (span := span_of(item))] or [(-math.inf, math.inf)]
    outside = [span for item in barred if (span := span_of(item))]
    return [
        (low, high)
        for low, high in pairwise(sorted({end for span in inside + outside for end in span}))
        if any(a <= low < b for a, b in inside) and not any(a <= low < b for a, b in outside)
    ]


def _pinned(column: Column, level: int, span: Span) -> Column:
    """Make a level always give one value in a range where the tables had none."""
    assert column.numbers
    value, decimals = span[0], column.numbers.decimals
    if decimals is not None:
        rounded = math.ceil(value * 10**decimals) / 10**decimals
        value, decimals = (rounded, decimals) if rounded < span[1] else (value, None)
    pieces = column.numbers.pieces.copy()
    pieces[pieces[:, 0] == level, 1:4] = value
    return replace(column, numbers=replace(column.numbers, pieces=pieces, decimals=decimals))
