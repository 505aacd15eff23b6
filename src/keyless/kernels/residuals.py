"""Places among knots, and the distribution function of a regression's residual with its inverse.

`quantiles` has the same number of steps in each class. `ends` is (rows, classes + 1): the share
below each class, and then that of all.
"""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from keyless.kernels.jit import inner, kernel

Floats = NDArray[np.float64]

_BATCH = 256


@inner
def _locate(points: Floats, count: int, knots: Floats, lows: Any) -> None:
    """Search for many points a step at a time, so that no search waits for its own last step."""
    for point in range(count):
        lows[point] = 0
    span = len(knots) - 1
    while span > 1:
        half = uint64(span >> 1)
        for point in range(count):
            lows[point] += half * uint64(knots[lows[point] + half] <= points[point])
        span -= span >> 1
    for point in range(count):
        start, end = knots[lows[point]], knots[lows[point] + uint64(1)]
        points[point] = lows[point] + min(max((points[point] - start) / (end - start), 0.0), 1.0)


@kernel
def locate(numbers: Floats, knots: Floats, out: Floats) -> None:
    """Find each number's place among rising knots: 2.5 is midway from the third to the fourth.

    NaN gets -1.
    """
    points, lows = np.empty(_BATCH), np.empty(_BATCH, np.uint64)
    for start in range(0, len(numbers), _BATCH):
        count = min(_BATCH, len(numbers) - start)
        for point in range(count):
            points[point] = numbers[uint64(start + point)]
        _locate(points, count, knots, lows)
        for point in range(count):
            row = uint64(start + point)
            out[row] = points[point] if numbers[row] == numbers[row] else -1.0


@kernel
def below(scores: Floats, moments: Floats, quantiles: Floats, ends: Floats, out: Floats) -> None:
    """Add each row's share under each of its scores, of which all rows may share one line."""
    classes, width = ends.shape[1] - 1, out.shape[1]
    per_class, batch = classes / (len(quantiles) - 1), _BATCH // width + 1
    points, lows = np.empty(batch * width), np.empty(batch * width, np.uint64)
    for start in range(0, len(out), batch):
        count = min(batch, len(out) - start)
        for step in range(count):
            row = uint64(start + step)
            line, inverse = row if len(scores) > 1 else uint64(0), 1 / moments[row, 1]
            for place in range(width):
                residual = (scores[line, place] - moments[row, 0]) * inverse
                points[uint64(step * width + place)] = residual
        _locate(points, count * width, quantiles, lows)
        for step in range(count):
            row = uint64(start + step)
            for place in range(width):
                point = points[uint64(step * width + place)] * per_class
                own = max(min(int(point), classes - 1), 0)
                low, high = ends[row, uint64(own)], ends[row, uint64(own + 1)]
                out[row, place] += low + (point - own) * (high - low)


@kernel
def invert(shares: Floats, moments: Floats, quantiles: Floats, ends: Floats, out: Floats) -> None:
    """Find the score that has each row's share under it."""
    classes = ends.shape[1] - 1
    steps = (len(quantiles) - 1) // classes
    for row in range(len(shares)):
        own = 0
        while own < classes - 1 and ends[row, own + 1] <= shares[row]:
            own += 1
        along = (shares[row] - ends[row, own]) / (ends[row, own + 1] - ends[row, own] + 1e-300)
        point = (own + min(max(along, 0.0), 1.0)) * steps
        low = min(int(point), len(quantiles) - 2)
        residual = quantiles[low] + (point - low) * (quantiles[low + 1] - quantiles[low])
        out[row] = moments[row, 0] + moments[row, 1] * residual
