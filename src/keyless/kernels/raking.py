"""Raking the levels within rows, in sweeps that Anderson's method speeds up.

Constraints that nearly repeat one another, or rows that all but determine their levels, would take
hundreds of plain sweeps. So after each, the logs of the factors move on to where the last few
sweeps point (Walker and Ni, SIAM Journal on Numerical Analysis 49, 2011).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.arrays import Floats1, Floats2, Floats3, Indices1, Indices2, Places2
from keyless.kernels.jit import inner, kernel
from keyless.kernels.lanes import LANES, add, every, load, plus, store, times, total

Floats = NDArray[np.float64]
Cells = NDArray[np.uint32]

MOST_SWEEPS = 500
STALLED = 0.99
"""Constraints that conflict leave a residual which stops falling."""
_DEPTH, _LONGEST_STEP = 3, 1.0
# Sweeps without gain. Among several constraints, these are likely to mean a conflict.
_PATIENCE, _PATIENCE_WITH_ONE = 4, 8

# The lines of `work`. MOVED is what a sweep added to the logs, and ERROR is that weighted, less
# what a cell's levels share. Then come pairs: a unit change of the error, and what in the logs
# goes with it.
FACTORS, _RATIOS, _HELD, _SAFE, _STEP, _MOVED, _ERROR, _LAST_ERROR, _PAIRS = range(9)
LINES = _PAIRS + 2 * _DEPTH
# Those of a constraint: its bundle, where the bundle's joint cells start and end, where its own
# cell for each of those is listed, and where its own cells start and end.
_BUNDLE, _FIRST_JOINT, _END_JOINT, _LISTED, _FIRST, _END = range(6)


@inner
def _pass(
    source: Floats,
    mass: Floats,
    cells: Cells,
    own: Cells,
    odds: Floats,
    fitted: Floats,
    held: Floats,
) -> None:
    """Multiply rows by the odds of their `cells`, and add them at their mass to their `own`."""
    width = source.shape[1]
    stride = width * (len(fitted) > 1)
    for row in range(len(mass)):
        sums, at, first = every(0.0), row * stride, cells[0, row] * width
        for level in range(0, width, LANES):
            lanes = times(load(source, row * width + level), load(odds, first + level))
            for other in range(1, len(cells)):
                lanes = times(lanes, load(odds, cells[other, row] * width + level))
            store(fitted, at + level, lanes)
            sums = plus(sums, lanes)
        scale, place = mass[row] / (total(sums) + 1e-300), own[row] * width
        for level in range(0, width, LANES):
            add(held, place + level, times(load(fitted, at + level), scale))


@inner
def _extrapolate(work: Floats, pairs: int) -> int:
    """Take the step that the last changes of the error would best cancel it with."""
    pairs %= _DEPTH
    size, new, squares = work.shape[1], _PAIRS + 2 * pairs, 0.0
    for j in range(size):
        work[new, j] = work[_ERROR, j] - work[_LAST_ERROR, j]
        work[new + 1, j], work[_STEP, j] = work[_STEP, j] + work[_MOVED, j], 0
        squares += work[_ERROR, j] ** 2 + work[_LAST_ERROR, j] ** 2
    for line in range(_PAIRS, new + 1, 2):
        along = towards = 0.0
        for j in range(size):
            along += work[line, j] * work[new, j]
            towards += work[line, j] * work[_ERROR, j]
        if line == new:
            # What is left of the newest change may be rounding alone, and then all start afresh.
            if along <= 1e-8 * squares:
                pairs = -1
                break
            towards, along = towards / along, 1 - 1 / math.sqrt(along)
        for j in range(size):
            work[_STEP, j] -= towards * work[line + 1, j]
            work[new, j] -= along * work[line, j]
            work[new + 1, j] -= along * work[line + 1, j]
    longest = _LONGEST_STEP
    for j in range(size):
        longest = max(longest, abs(work[_STEP, j]))
    for j in range(size):
        work[_STEP, j] *= _LONGEST_STEP / longest
        work[FACTORS, j] *= math.exp(work[_STEP, j])
    return pairs + 1


@kernel
def rake(
    start: Floats2, mass: Floats1, joint: Places2, cells: Indices1, constraints: Indices2,
    targets: Floats2, slacks: Floats1, tolerance: float, fitted: Floats2, tables: Floats3,
    work: Floats2,
) -> float:  # fmt: skip
    """Find the factors that give (cells, levels) their targets, and return the residual.

    `start` is (rows, levels in whole lanes), and each row keeps its sum, which goes to `mass`.
    Constraints come in bundles. One pass over the rows sums a bundle's `joint` cells, which then
    stand for the rows while each of its constraints is met. `fitted` is scratch space like `start`,
    though one row will do for one bundle. `tables` is (3, joint cells, the width of `start`), and
    `work` is zeros of (LINES, cells times that width).
    """
    width, levels, size = start.shape[1], targets.shape[1], work.shape[1]
    odds, held, sizes, whole = tables[0], tables[1], tables[2], 1e-300
    for row in range(len(mass)):
        sums = every(0.0)
        for level in range(0, width, LANES):
            sums = plus(sums, load(start, row * width + level))
        mass[row] = total(sums)
        whole += mass[row]
    for j in range(size):
        work[FACTORS, j] = 1
    best = before = np.inf
    pairs: Any = np.int64(0)
    idle = known = 0
    patience = _PATIENCE if len(constraints) > 1 else _PATIENCE_WITH_ONE
    for sweep in range(MOST_SWEEPS):
        residual = 0.0
        for j in range(len(odds)):
            for level in range(width):
                odds[j, level] = 1
        for own in range(len(constraints)):
            first, listed = constraints[own, _FIRST_JOINT], constraints[own, _LISTED]
            for j in range(first, constraints[own, _END_JOINT]):
                for level in range(levels):
                    odds[j, level] *= work[FACTORS, cells[listed + j - first] * width + level]
        bundle = -1
        for own in range(len(constraints)):
            first, end = constraints[own, _FIRST_JOINT], constraints[own, _END_JOINT]
            listed, is_new = constraints[own, _LISTED] - first, constraints[own, _BUNDLE] > bundle
            if is_new:
                bundle += 1
                for j in range(first, end):
                    for level in range(width):
                        held[j, level] = 0
                # The first pass applies every factor, and each later one the last bundle's ratios.
                applied = joint[bundle - 1 : bundle] if bundle else joint[0:]
                _pass(fitted if bundle else start, mass, applied, joint[bundle], odds, fitted, held)
            for j in range(first, end):
                scale = 1e-300
                for level in range(levels):
                    odds[j, level] = 1 if is_new else odds[j, level]
                    scale += held[j, level] * odds[j, level]
                sizes[j, 0] = scale if is_new else sizes[j, 0]
                scale, place = sizes[j, 0] / scale, cells[listed + j] * width
                for level in range(levels):
                    work[_HELD, place + level] += held[j, level] * odds[j, level] * scale
            moved, slack = 0.0, slacks[own]
            for cell in range(constraints[own, _FIRST], constraints[own, _END]):
                excess, reached, shared, weight = 0.0, 1e-300, 0.0, 1e-300
                for level in range(levels):
                    j, wanted = cell * width + level, targets[cell, level] + slack
                    now = work[_HELD, j] + slack * work[FACTORS, j]
                    ratio = work[_RATIOS, j] = wanted / now if now > 1e-200 else 1.0
                    work[_MOVED, j] = math.log(ratio) if ratio > 0 else 0.0
                    excess, reached = excess + wanted - now, reached + work[_HELD, j]
                    shared, weight = shared + wanted * work[_MOVED, j], weight + wanted
                # What a cell's levels share is undone when each row is rescaled.
                for level in range(levels):
                    j, wanted = cell * width + level, targets[cell, level] + slack
                    now = work[_HELD, j] + slack * work[FACTORS, j]
                    moved += abs(wanted - now - work[_HELD, j] / reached * excess)
                    work[_LAST_ERROR, j], work[_HELD, j] = work[_ERROR, j], 0
                    work[_ERROR, j] = (work[_MOVED, j] - shared / weight) * math.sqrt(wanted)
                    work[FACTORS, j] *= work[_RATIOS, j]
            for j in range(first, end):
                for level in range(levels):
                    odds[j, level] *= work[_RATIOS, cells[listed + j] * width + level]
            residual = max(residual, moved / whole)
        idle, best = 0 if residual < STALLED * best else idle + 1, min(best, residual)
        # A step that did harm is tried again, shorter.
        is_undone = known > 1 and residual > 2 * before
        if not is_undone:
            before, known = residual, known + 1
        is_last = before <= tolerance or idle >= patience or sweep == MOST_SWEEPS - 1
        for j in range(size):
            if is_undone:
                work[_STEP, j], work[_ERROR, j] = work[_STEP, j] / 4, work[_LAST_ERROR, j]
                work[FACTORS, j] = work[_SAFE, j] * math.exp(0 if is_last else work[_STEP, j])
            else:
                work[_SAFE, j] = work[FACTORS, j]
        if is_last:
            break
        pairs = _extrapolate(work, pairs) if known > 1 and not is_undone else 0
    return before
