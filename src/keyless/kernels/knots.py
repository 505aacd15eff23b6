"""The places of numbers among knots."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from keyless.kernels.arrays import Floats1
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
def locate(numbers: Floats1, knots: Floats1, out: Floats1) -> None:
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
