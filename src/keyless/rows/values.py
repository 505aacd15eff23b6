"""Turning drawn levels into labels, numbers and dates."""

import numpy as np
import polars as pl

from keyless.codebook import Column
from keyless.codebook.condition import Condition
from keyless.core.rows import Codes, Floats, Indices
from keyless.infer.rng import uniforms
from keyless.io.cells import NumberCells
from keyless.io.frames import kind_of


def quantiles(column: Column, position: int, streams: Indices) -> Floats:
    """Return where in its bin each row's number falls. Labels need no such draw."""
    return uniforms(position, streams) if column.numeric else np.empty(0)


def values_of(column: Column, codes: Codes, points: Floats) -> pl.Series:
    """Return a label for each code, or the number or date at a quantile of its bin."""
    return column.series(codes, column.numbers.draw(codes, points) if column.numbers else None)


def values_within(condition: Condition, codes: Codes, points: Floats) -> pl.Series:
    """Return values that meet a condition, even in a bin that the condition cuts."""
    column, partition = condition.column, condition.partition
    if not column.numbers:
        return column.series(codes, None)
    parts, points = partition.pick(codes, condition.mask(partition), points)
    return column.series(codes, partition.draw(parts, points))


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
