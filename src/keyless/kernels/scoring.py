"""Tests of count tables, which come as the lines of a `counting.Table`."""

import numpy as np

from keyless.kernels.arrays import Floats2, Indices1
from keyless.kernels.jit import kernel


@kernel
def mantel_haenszel(
    slots: Indices1, lines: Floats2, places: Indices1, sizes: Indices1, levels: int, out: Floats2
) -> None:
    """Test candidates within the cells of the parents, as Cochran, Mantel and Haenszel do.

    Each candidate's statistic and degrees of freedom go to `out`, which is (candidates, 2) zeros.
    """
    width = len(places)
    held, spreads = np.empty(width), np.empty(width)
    excess, variance = np.empty((levels, width)), np.empty((levels, width))
    for level in range(levels):
        for j in range(width):
            excess[level, j] = variance[level, j] = 0
    for first in range(0, len(slots), levels):
        total = 0.0
        for level in range(levels):
            total += lines[slots[first + level], 0]
        if total <= 0:
            continue
        for j in range(width):
            held[j] = 0
        for level in range(levels):
            line = slots[first + level]
            for j in range(width if line else 0):
                count = lines[line, np.uint64(places[j])]
                held[j] += count
                excess[level, j] += count
        for j in range(width):
            spreads[j] = held[j] * (total - held[j]) / max(total - 1, 1.0)
        for level in range(levels):
            share = lines[slots[first + level], 0] / total
            for j in range(width if share else 0):
                excess[level, j] -= held[j] * share
                variance[level, j] += spreads[j] * share * (1 - share)
    first = 1
    for place in range(len(sizes)):
        free = (1 - 1 / sizes[place]) * (1 - 1 / levels)
        for j in range(first, first + sizes[place]):
            for level in range(levels):
                # Adding to the variance stops one row in an unlikely cell passing as an effect.
                out[place, 0] += free * excess[level, j] ** 2 / (variance[level, j] + 1)
                out[place, 1] += free * variance[level, j] / (variance[level, j] + 1)
        first += sizes[place]
