"""A column's quantile function and its inverse, on the segments of keyless.core.numbers.

Each turns its points into their results, in place. A `scale` is ten to the power of the column's
decimal places, or 0 if it keeps to none.
"""

from typing import Annotated, Any

import numpy as np
from numpy import uint64

from keyless.kernels.arrays import Floats1, Places1, record
from keyless.kernels.jit import kernel

# A segment is a piece, or the part of a range on one side of a heap that lies inside it. It takes
# `size` positions from `start`, and values from `first`. It has a `share` of its piece, after that
# which lies `before` it. The piece is mark + width * uniform ** power along a ruler that gives
# round values more room; a heap's power is 0.
SEGMENT = record(reals="start size first before share low high mark width power")
# A grain gives some `room` to each of its multiples, which are a `period` apart on the ruler.
GRAIN = record(reals="size room period")
Segments = Annotated[Any, SEGMENT, 1]
Grains = Annotated[Any, GRAIN, 2]


@kernel
def rank(cuts: Floats1, points: Floats1, out: Places1) -> None:
    """Count the rising cuts at or below each point.

    Many are searched a step at a time, so that no search waits for its own last step.
    """
    for first in range(0, len(points), 256):
        start, end, span = uint64(first), uint64(min(first + 256, len(points))), len(cuts) + 1
        for j in range(start, end):
            out[j] = 0
        while span > 1:
            half = uint64(span >> 1)
            for j in range(start, end):
                out[j] += half * uint64(cuts[out[j] + half - uint64(1)] <= points[j])
            span -= span >> 1


@kernel
def values_at(
    segments: Segments, grains: Grains, scale: float, places: Places1, points: Floats1
) -> None:
    """Turn positions into values, which are found on the ruler from the coarsest grain down."""
    for j in range(len(points)):
        own = segments[places[j]]
        within = min(max((points[j] - own.start) / own.size, 0.0), 1 - 1e-12)
        points[j] = own.before + own.share * within
    for j in range(len(points)):
        own = segments[places[j]]
        points[j] = own.mark + own.width * points[j] ** own.power if own.power else own.mark
    for j in range(len(points)):
        place, mark, steps = places[j], points[j], 0.0
        for g in range(grains.shape[1]):
            grain = grains[place, uint64(g)]
            whole = np.floor(mark / grain.period)
            steps += whole * grain.size
            mark = max(mark - whole * grain.period - grain.room, 0.0)
        value = steps / scale if scale else mark
        points[j] = min(max(value, segments[place].first), segments[place].high)


@kernel
def positions_below(
    segments: Segments, grains: Grains, scale: float, places: Places1, points: Floats1
) -> None:
    """Turn limits into the positions under which values are less than they are."""
    for j in range(len(points)):
        own = segments[places[j]]
        value = min(max(points[j], own.low), own.high)
        steps, mark = np.rint(value * scale), 0.0 if scale else value
        steps += steps / scale < value
        for g in range(grains.shape[1]):
            grain = grains[places[j], uint64(g)]
            mark += grain.room * np.ceil(steps / grain.size)
        part = min(max((mark - own.mark) / own.width, 0.0), 1.0)
        part = 1.0 if points[j] > own.high else part ** (1 / own.power) if part else 0.0
        points[j] = own.start + own.size * min(max((part - own.before) / own.share, 0.0), 1.0)
