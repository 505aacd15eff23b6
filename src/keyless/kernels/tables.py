"""Terms with an effect for every cell: the cells' moments, their evidence, and Newton steps.

A line of `moments` has a cell's slopes in its first half and their variances in the second.
`free` is the share of a cell's slopes that are free.
"""

from math import log

import numpy as np

from keyless.kernels.arrays import Flags2, Floats1, Floats2, Indices1, Places2
from keyless.kernels.jit import kernel
from keyless.kernels.lanes import LANES, add, every, load, minus, plus, times, total


@kernel
def add_moments(
    cells: Places2, seen: Floats2, fitted: Floats2, mass: Floats1, moments: Floats2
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
def refit_moments(
    cells: Places2, odds: Floats2, base: Floats2, mass: Floats1, moments: Floats2
) -> None:
    """Take from one table's slopes, and add to its variances, the fit that its odds would give."""
    width = base.shape[1]
    for row in range(len(mass)):
        sums, start = every(0.0), cells[row, 0] * width
        for level in range(0, width, LANES):
            sums = plus(sums, times(load(base, row * width + level), load(odds, start + level)))
        scale = (1 - 1e-15) / max(total(sums), 1e-300)
        for level in range(0, width, LANES):
            shares = times(times(load(base, row * width + level), load(odds, start + level)), scale)
            lacking = times(shares, -mass[row])
            add(moments, 2 * start + level, lacking)
            add(moments, 2 * start + width + level, times(lacking, minus(shares, 1.0)))


@kernel
def weigh(
    moments: Floats2, starts: Indices1, free: float, evidence: Floats1, priors: Floats1,
    is_usual: Flags2,
) -> None:  # fmt: skip
    """Find each table's log Bayes factor, and the prior variance that its usual effects share.

    An effect is unusual if, under a variance of 1, it stands out among so many alone.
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


@kernel
def tuned_variance(
    moments: Floats2, free: float, logits: Floats2, least: Floats2, prior: float
) -> float:
    """Take a step of MacKay's fixed point, among the effects whose `least` allows that prior."""
    half, squares, freedom = moments.shape[1] // 2, 0.0, 0.0
    for cell in range(len(logits)):
        for level in range(logits.shape[1]):
            if least[cell, level] <= prior:
                variance = moments[cell, np.uint64(half + level)]
                inverse = 1 / (variance + free / prior)
                mean = (moments[cell, level] + variance * logits[cell, level]) * free * inverse
                squares, freedom = squares + mean * mean, freedom + variance * inverse
    return squares / (free * freedom + 1e-12)


@kernel
def newton_step(
    moments: Floats2, free: float, seen: Floats2, logits: Floats2, priors: Floats2, out: Floats2
) -> tuple[float, float]:
    """Find a step for one table's effects. Return its gain, and their effective number.

    With several levels, a cell's Hessian is taken as diagonal less rank one, with the cell's own
    variances, and no effect moves by more than 2.
    """
    levels, half, gain, freedom = logits.shape[1], moments.shape[1] // 2, 0.0, 0.0
    weights = np.zeros(levels)
    for cell in range(len(logits)):
        held, moved, spread, longest = 1e-300, 0.0, 1e-300, 2.0
        for level in range(levels):
            weights[level] = max(seen[cell, level] - moments[cell, level], 0.0) * (levels > 1)
            held += weights[level]
        for level in range(levels):
            variance, prior = moments[cell, np.uint64(half + level)], priors[cell, level]
            diagonal = variance / max(1 - weights[level] / held, 1e-9)
            inverse = 1 / (diagonal * prior + 1)
            out[cell, level] = (moments[cell, level] * prior - logits[cell, level]) * inverse
            weights[level] = diagonal * prior * inverse
            moved += diagonal * out[cell, level]
            spread += diagonal * inverse
            freedom += variance * prior / (variance * prior + free)
        for level in range(levels * (levels > 1)):
            out[cell, level] += weights[level] * moved / spread
            longest = max(longest, abs(out[cell, level]))
        for level in range(levels):
            out[cell, level] *= 2 / longest
            gain += out[cell, level] ** 2 * moments[cell, np.uint64(half + level)]
    return gain / 2, freedom * free
