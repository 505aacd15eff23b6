"""Terms with an effect for every cell: the moments of the cells, and the evidence in them.

A line of `moments` has a cell's slopes in its first half and their variances in the second.
"""

from math import log

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import kernel
from keyless.kernels.lanes import LANES, add, load, minus, times

Floats = NDArray[np.float64]


@kernel
def add_moments(
    cells: NDArray[np.uint32], seen: Floats, fitted: Floats, mass: Floats, moments: Floats
) -> None:
    """Add each row's multinomial slopes and variances to each of its cells."""
    width = fitted.shape[1]
    for row in range(cells.shape[0]):
        # Rounding must not make a variance negative.
        inverse = (1 - 1e-15) / mass[row]
        for level in range(0, width, LANES):
            own = load(fitted, row * width + level)
            slopes = minus(load(seen, row * width + level), own)
            variances = times(own, minus(1.0, times(own, inverse)))
            for term in range(cells.shape[1]):
                place = cells[row, term] * 2 * width + level
                add(moments, place, slopes)
                add(moments, place + width, variances)


@kernel
def weigh(
    moments: Floats,
    starts: NDArray[np.int64],
    free: float,
    evidence: Floats,
    priors: Floats,
    is_usual: NDArray[np.bool_],
) -> None:
    """Find each table's log Bayes factor, and the prior variance that its usual effects share.

    An effect is unusual if, under a variance of 1, it stands out among so many alone. `free` is
    the share of a cell's slopes that are free.
    """
    levels, half = is_usual.shape[1], moments.shape[1] // 2
    for table in range(len(evidence)):
        first, end = starts[table], starts[table + 1]
        chance = 2 * log(float((end - first) * levels)) / free
        twice = excess = weight = 0.0
        for cell in range(np.uint64(first), np.uint64(end)):
            for level in range(levels):
                square, variance = moments[cell, level] ** 2, moments[cell, np.uint64(half + level)]
                alone = 0.0
                if square > chance * (1 + variance):
                    alone = square / (1 + variance) - log(1 + variance) - chance
                is_usual[cell, level] = alone <= 1e-6
                if alone <= 1e-6:
                    excess += square - variance
                    weight += variance * variance
                else:
                    twice += alone
        prior, determinant = min(max(excess / (weight + 1e-12), 1e-8), 1.0), 1.0
        for cell in range(np.uint64(first), np.uint64(end)):
            for level in range(levels):
                if is_usual[cell, level]:
                    precision = 1 + moments[cell, np.uint64(half + level)] * prior
                    twice += moments[cell, level] ** 2 * prior / precision
                    determinant *= precision
                    if determinant > 1e200:
                        twice, determinant = twice - log(determinant), 1.0
        evidence[table], priors[table] = (twice - log(determinant)) / 2 * free, prior
