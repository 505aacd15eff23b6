"""Fitting a sparse additive model: slopes by forward selection, and level effects by backfitting.

Rows without mass are only predicted.
"""

import numpy as np

from keyless.kernels.arrays import Codes2, Floats1, Floats2, Indices1
from keyless.kernels.jit import kernel
from keyless.kernels.lanes import LANES, add, load, minus, store, times


@kernel
def select_slopes(
    gram: Floats2, products: Floats1, squares: float, size: float, bar: float, out: Floats1
) -> None:
    """Select slopes forward by least squares, sweeping each out of the normal equations.

    A slope must pass chance by `bar` standard deviations, alone or with all those after it.
    """
    width = len(gram)
    swept, turn = np.zeros((width, width + 1)), np.zeros(width, np.int64)
    path, left = np.zeros((width + 1, width)), np.zeros(width + 1)
    for a in range(width):
        for b in range(width):
            swept[a, b] = gram[a, b]
        swept[a, width] = products[a]
    left[0], steps = squares, 0
    while True:
        best, gain = -1, 0.0
        for a in range(width):
            is_open = not turn[a] and swept[a, a] > 1e-6 * gram[a, a] + 1e-9
            if is_open and swept[a, width] ** 2 / swept[a, a] > gain:
                best, gain = a, swept[a, width] ** 2 / swept[a, a]
        if best < 0:
            break
        steps += 1
        turn[best], left[steps], pivot = steps, left[steps - 1] - gain, swept[best, best]
        for b in range(width + 1):
            swept[best, b] /= pivot
        for a in range(width):
            factor = swept[a, best] * (a != best)
            for b in range(width + 1):
                swept[a, b] -= factor * swept[best, b]
            path[steps, a] = swept[a, width] * (turn[a] > 0)
    taken = 0
    while taken < steps:
        alone = (left[taken] - left[taken + 1]) * (size - taken - 2) / max(left[taken + 1], 1e-9)
        if bar and alone <= 1 + bar * 2**0.5:
            together = (left[taken] - left[steps]) * (size - steps - 1) / max(left[steps], 1e-9)
            if together <= steps - taken + bar * np.sqrt(2 * (steps - taken)):
                break
            bar = 0.0
        if alone <= 1:
            break
        taken += 1
    for a in range(width):
        out[a] = path[taken, a]


@kernel
def backfit(
    cells: Codes2, starts: Indices1, mass: Floats1, held: Floats1, squares: Floats1,
    residuals: Floats2, effects: Floats2, bar: float,
) -> None:  # fmt: skip
    """Refit each term's stacked level effects once, in place. `mass` is that of the last rows.

    Effects are shrunk as random effects, and are zero unless they pass chance by `bar` standard
    deviations of a chi-square. `held` is each level's mass. `residuals` and `effects` have lanes
    for the responses, and `squares` are the sums of squares of those residuals.
    """
    first, width, total = len(residuals) - len(mass), residuals.shape[1], 0.0
    for level in range(starts[1]):
        total += held[level]
    # Rows take turns with two sums for each level, so that none waits for the row before it.
    sums = np.zeros(2 * len(effects) * width)
    for term in range(len(cells)):
        start, end, is_moved = starts[term], starts[term + 1], False
        for at in range(0, width, LANES):
            for row in range(len(mass)):
                level = start + cells[term, np.uint64(first + row)]
                lanes = times(load(residuals, (first + row) * width + at), mass[row])
                add(sums, (2 * level + (row & 1)) * width + at, lanes)
        for response in range(len(squares)):
            freedom, between, within = -1, 0.0, squares[response]
            for level in range(start, end):
                at = 2 * level * width + response
                sums[at] += sums[at + width]
                if held[level] > 0:
                    freedom += 1
                    within -= sums[at] ** 2 / held[level]
                    own = sums[at] + held[level] * effects[level, response]
                    between += own * own / held[level]
            excess = between * (total - freedom - 1) / max(within, 1e-9) - freedom
            is_real = freedom > 0 and excess > bar * np.sqrt(2 * freedom)
            for level in range(start, end):
                at, before = 2 * level * width + response, effects[level, response]
                own = sums[at] + held[level] * before
                step = (own / (held[level] + total / excess) if is_real else 0.0) - before
                squares[response] += step * (step * held[level] - 2 * sums[at])
                effects[level, response], sums[at] = before + step, step
                is_moved |= step != 0
        for at in range(0, width * is_moved, LANES):
            for row in range(len(residuals)):
                steps = load(sums, 2 * (start + cells[term, row]) * width + at)
                store(residuals, row * width + at, minus(load(residuals, row * width + at), steps))


@kernel
def masses(cells: Codes2, starts: Indices1, mass: Floats1, out: Floats1) -> None:
    """Add the mass of the last rows to each term's stacked levels."""
    first = np.uint64(cells.shape[1] - len(mass))
    for term in range(len(cells)):
        for row in range(np.uint64(len(mass))):
            out[np.uint64(starts[term] + cells[term, first + row])] += mass[row]
