"""The penalised maximum of a multinomial or Gaussian likelihood over the coefficients of effects.

A block-diagonal matrix is its blocks' values end to end, with a line of `blocks` for each: its
first line, its first column, and the start of its values. Lines with a number for each output are
filled up to whole lanes with zeros.
"""

from math import exp, log

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.arrays import Floats1, Floats2, Indices2, Places2
from keyless.kernels.jit import inner, kernel
from keyless.kernels.lanes import LANES, add, every, load, minus, plus, store, times, total

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Cells = NDArray[np.uint32]

_MOST_STEPS = 40


@inner
def _multinomial(
    cells: Cells, mass: Floats, base: Floats, odds: Floats, fitted: Floats, excess: Floats
) -> float:
    """Fit the rows, and take that from any `excess`. Return the logs of the rows' scales."""
    width, logs, product, weight = base.shape[1], 0.0, 1.0, 0.0
    for row in range(len(mass)):
        sums, start = every(0.0), row * width
        for level in range(0, width, LANES):
            lanes = load(base, start + level)
            for term in range(cells.shape[1]):
                lanes = times(lanes, load(odds, cells[row, term] * width + level))
            store(fitted, start + level, lanes)
            sums = plus(sums, lanes)
        scale = mass[row] / max(total(sums), 1e-290)
        for level in range(0, width, LANES):
            lanes = times(load(fitted, start + level), scale)
            store(fitted, start + level, lanes)
            lanes = minus(0.0, lanes)
            for term in range(cells.shape[1] if len(excess) else 0):
                add(excess, cells[row, term] * width + level, lanes)
        # A run of rows of equal mass needs only one logarithm.
        if mass[row] == weight and product * scale < 1e300:
            product *= scale
        else:
            logs, product, weight = logs + weight * log(product), scale, mass[row]
    return logs + weight * log(product)


@kernel
def multiply(cells: Places2, mass: Floats1, base: Floats2, odds: Floats1, fitted: Floats2) -> None:
    """Multiply each row of `base` by the odds of its cells, then scale it to the row's mass."""
    _multinomial(cells, mass, base, odds, fitted, odds[:0])


@inner
def _gaussian(
    cells: Cells, mass: Floats, seen: Floats, base: Floats, means: Floats, fitted: Floats,
    excess: Floats,
) -> float:  # fmt: skip
    """Fit rows whose precision is `mass`, add their slopes to their cells, and score the fit."""
    squares = 0.0
    for row in range(len(mass)):
        mean = base[row, 0]
        for term in range(cells.shape[1]):
            mean += means[cells[row, term] * LANES]
        fitted[row, 0], slope = mean, (seen[row, 0] - mean) * mass[row]
        squares += slope * (seen[row, 0] - mean)
        for term in range(cells.shape[1]):
            excess[cells[row, term] * LANES] += slope
    return -squares / 2


@inner
def _apply(matrix: Floats, blocks: Indices, side: int, values: Floats, out: Floats) -> None:
    """Multiply by a block-diagonal matrix, or if `side` is 1 by its transpose."""
    width = len(out) // blocks[-1, side]
    for block in range(len(blocks) - 1):
        first, start = blocks[block, side], blocks[block, 1 - side]
        lines, inputs = blocks[block + 1, side] - first, blocks[block + 1, 1 - side] - start
        down, along = (1, lines) if side else (inputs, 1)
        for line in range(lines):
            own = blocks[block, 2] + line * down
            for level in range(0, width, LANES):
                sums = every(0.0)
                for each in range(inputs):
                    lanes = load(values, (start + each) * width + level)
                    sums = plus(sums, times(lanes, matrix[np.uint64(own + each * along)]))
                store(out, (first + line) * width + level, sums)


@kernel
def apply(matrix: Floats1, blocks: Indices2, side: int, values: Floats1, out: Floats1) -> None:
    _apply(matrix, blocks, side, values, out)


@inner
def _dot(vectors: Floats, first: int, second: int) -> float:
    sums, size = every(0.0), vectors.shape[1]
    for at in range(0, size, LANES):
        sums = plus(
            sums, times(load(vectors, first * size + at), load(vectors, second * size + at))
        )
    return float(total(sums))


@inner
def _add(vectors: Floats, to: int, factor: float, line: int) -> None:
    for at in range(0, vectors.shape[1], LANES):
        lanes = times(load(vectors, line * vectors.shape[1] + at), factor)
        add(vectors, to * vectors.shape[1] + at, lanes)


@kernel
def ascend(
    rows: tuple[Places2, Floats1, Floats2, Floats2], seen_by_cell: Floats1, levels: int,
    bases: Floats1, blocks: Indices2, left: Floats1, whole: Indices2, rights: Floats1,
    sides: Indices2, centre: Floats1, scale: Floats1, z: Floats1, tolerance: float,
    coefficients: Floats1, fitted: Floats2,
) -> None:  # fmt: skip
    """Maximise by L-BFGS (Nocedal, 1980) over `z / scale`, and keep the coefficients and the fit.

    The coefficients are `left @ z @ right.T`, and z has a standard normal prior. Its first line,
    for the intercept, has none, has a `right` of its own, and is taken about `centre`.

    Args:
        rows: Their cells, their mass, what was seen, and the fit without these effects.
        seen_by_cell: Its sums for a multinomial, and zeros for a Gaussian.
        rights: The two matrices transposed, and then as they are. `sides` pairs them with z.
    """
    cells, mass, seen, base = rows
    size, width, ahead = len(z), len(centre), len(rights) // 2
    logits, excess = np.zeros(len(seen_by_cell)), np.zeros(len(seen_by_cell))
    moved, turned, slopes = np.zeros(size), np.zeros(size), np.zeros(size)
    # The slope, the direction, and then each remembered step with its change of slope.
    vectors, weights = np.empty((2 * _MOST_STEPS + 4, size)), np.zeros(2 * _MOST_STEPS + 4)
    slope, direction, end = size - size, size - size + 1, 2
    value, promised, length, forward = -np.inf, 0.0, 0.0, slope
    for at in range(size):
        vectors[slope, at] = vectors[direction, at] = 0.0
    for turn in range(_MOST_STEPS + 2):
        found = 0.0
        for at in range(size):
            vectors[end, at] = length * vectors[direction, at]
            moved[at] = z[at] + vectors[end, at] * scale[at]
            found -= (at >= width) * moved[at] ** 2 / 2
        _apply(moved, sides, forward, rights[:ahead], turned)
        for level in range(width):
            turned[level] += centre[level]
        _apply(left, whole, forward, turned, coefficients)
        _apply(bases, blocks, forward, coefficients, logits)
        for at in range(0, len(excess), LANES):
            store(excess, at, load(seen_by_cell, at))
        if base.shape[1] == 1:
            found += _gaussian(cells, mass, seen, base, logits, fitted, excess)
        else:
            for start in range(0, len(logits), width):
                greatest = -np.inf
                for at in range(np.uint64(start), np.uint64(start + levels)):
                    greatest = max(greatest, logits[at])
                for at in range(np.uint64(start), np.uint64(start + levels)):
                    logit = max(logits[at] - greatest, -40.0)
                    found += seen_by_cell[at] * logit
                    logits[at] = exp(logit)
            found += _multinomial(cells, mass, base, logits, fitted, excess)
        if turn and not found > value + 0.05 * length * promised:
            # The last turn takes no step, and so only fits the rows again.
            length = length / 3 if turn < _MOST_STEPS else 0.0
            continue
        _apply(bases, blocks, forward + 1, excess, slopes)
        _apply(left, whole, forward + 1, slopes, turned)
        _apply(turned, sides, forward, rights[ahead:], slopes)
        for at in range(size):
            new = (slopes[at] - (at >= width) * moved[at]) * scale[at]
            vectors[end + 1, at], z[at] = vectors[slope, at] - new, moved[at]
            vectors[slope, at] = vectors[direction, at] = new
        weights[end + 1], value, length = _dot(vectors, end, end + 1), found, 1.0
        end += 2 * (weights[end + 1] > 0)
        for step in range(end - 2, 1, -2):
            weights[step] = _dot(vectors, step, direction) / weights[step + 1]
            _add(vectors, direction, -weights[step], step + 1)
        if end > 2:
            factor = weights[end - 1] / _dot(vectors, end - 1, end - 1)
            for at in range(size):
                vectors[direction, at] *= factor
        for step in range(2, end, 2):
            factor = weights[step] - _dot(vectors, step + 1, direction) / weights[step + 1]
            _add(vectors, direction, factor, step)
        promised = _dot(vectors, slope, direction)
        if promised < 2 * tolerance or turn >= _MOST_STEPS:
            return
