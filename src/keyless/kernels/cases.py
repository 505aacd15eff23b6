"""Passes over cases, which keyless.core.cases describes. Figures are (outputs, cases).

Inner loops run along the cases, on unsigned indices, so that they vectorise.
"""

from typing import Any

import numpy as np
from numpy import uint64

from keyless.kernels.jit import inner, kernel

BY_DRAW, BY_BRANCH = 1, 2
# The draws of one row that are multiplied out at once, which then stay in the fastest cache.
_BATCH = 256


@inner
def _steps(varies: int, draws: int) -> tuple[int, int]:
    """Return how far apart a row's cells lie, from draw to draw and from branch to branch."""
    return varies & BY_DRAW, (varies >> 1) * (draws if varies & BY_DRAW else 1)


@kernel
def multiply_out(
    factors: Any, axes: Any, values: Any, lines: Any, codes: Any, numbers: Any, varies: Any,
    counts: Any, offsets: Any, rows: Any, extents: Any, out: Any,
) -> None:  # fmt: skip
    """Multiply factors into `out`, for some rows whose cases vary as `extents` say.

    Cases go in runs of draws, or else of branches, and a factor that is the same throughout a run
    is looked up once. Numbers are sought among knots a step at a time, so that no search waits for
    its own last step. NaN has a cell of its own.
    """
    fixed, moving = np.empty(len(out)), np.empty(len(factors), np.uint8)
    cells, along = np.empty(_BATCH, np.uint32), np.empty(_BATCH)
    first, draws = 0, counts[BY_DRAW]
    for place in range(len(rows)):
        row, extent = uint64(rows[place]), extents[place]
        way = BY_DRAW if extent & BY_DRAW else extent
        length, done = counts[way], 0
        while done < counts[extent]:
            run, begin = (done // length, done % length) if done else (0, 0)
            count = min(_BATCH, length - begin)
            for output in range(len(out)):
                fixed[output] = 1.0
            for f in range(len(factors)):
                ways = 0
                for a in range(factors[f].first_axis, factors[f].end_axis):
                    ways |= varies[uint64(lines[0, uint64(axes[uint64(a), 0])]), row]
                moving[f] = (ways & way) > 0
            for turn in range(2):
                size = count if turn else 1
                for output in range(len(out) if turn else 0):
                    odds = fixed[output]
                    for j in range(size):
                        out[output, uint64(first + j)] = odds
                for f in range(len(factors)):
                    factor = factors[f]
                    if moving[f] != turn:
                        continue
                    for j in range(0 if factor.repeats else size):
                        cells[j] = 0
                    for a in range(factor.first_axis, 0 if factor.repeats else factor.end_axis):
                        parent, stride = uint64(axes[uint64(a), 0]), axes[uint64(a), 1]
                        line = uint64(lines[0, parent])
                        own = varies[line, row]
                        step, leap = _steps(own, draws)
                        step = (step if way == BY_DRAW else leap) * turn
                        at = offsets[own] + rows[place] * counts[own] + run * leap + begin * step
                        if not factor.knots:
                            for j in range(size):
                                cells[j] += stride * codes[line, uint64(at + j * step)]
                            continue
                        line, knots = uint64(lines[1, parent]), uint64(factor.start - factor.knots)
                        span = factor.knots - 1
                        while span > 1:
                            half = uint64(span >> 1)
                            for j in range(size):
                                knot = values[knots + half + cells[j]]
                                cells[j] += half * uint64(knot <= numbers[line, uint64(at + j)])
                            span -= span >> 1
                        for j in range(size):
                            low, number = knots + cells[j], numbers[line, uint64(at + j)]
                            part = (number - values[low]) / (values[low + uint64(1)] - values[low])
                            cells[j] = cells[j] if number == number else uint64(factor.knots)
                            along[j] = min(part, 1.0) if part > 0 else 0.0
                    for level in range(factor.width):
                        source = uint64(factor.start + level * factor.cells)
                        own_output = uint64(factor.output + level)
                        if not turn:
                            odds = values[source + cells[0]]
                            if factor.knots:
                                following = values[source + cells[0] + uint64(1)]
                                odds = odds * (1 - along[0]) + following * along[0]
                            fixed[own_output] *= odds
                        elif factor.knots:
                            for j in range(size):
                                low, part = source + cells[j], along[j]
                                odds = values[low] * (1 - part) + values[low + uint64(1)] * part
                                out[own_output, uint64(first + j)] *= odds
                        else:
                            for j in range(size):
                                out[own_output, uint64(first + j)] *= values[source + cells[j]]
            done += count
            first += count


@kernel
def spread(starts: Any, varies: Any, extents: Any, counts: Any, out: Any) -> None:
    """Find each case's place among cells that vary in no further way than the cases do."""
    first = 0
    for row in range(len(extents)):
        step, leap = _steps(varies[row], counts[BY_DRAW])
        own_draws = counts[extents[row] & BY_DRAW]
        for branch in range(counts[extents[row] & BY_BRANCH]):
            at = starts[row] + branch * leap
            for j in range(own_draws):
                out[uint64(first + j)] = at + j * step
            first += own_draws


@kernel
def weigh(likelihoods: Any, rows: Any, extents: Any, weights: Any, logs: Any) -> None:
    """Multiply some rows of (rows, branches, draws) weights, and move tiny scales into `logs`."""
    _, branches, draws = weights.shape
    first = 0
    for place in range(len(rows)):
        row, (step, leap) = uint64(rows[place]), _steps(extents[place], draws)
        for branch in range(branches):
            at = first + branch * leap
            for j in range(draws):
                weights[row, branch, j] *= likelihoods[uint64(at + j * step)]
        first += (branches - 1) * leap + (draws - 1) * step + 1
        if weights[row, 0, 0] < 1e-50:
            top = 1e-300
            for branch in range(branches):
                for j in range(draws):
                    top = max(top, weights[row, branch, j])
            for branch in range(branches):
                for j in range(draws):
                    weights[row, branch, j] /= top
            logs[row] += np.log(top)


@kernel
def share_of(odds: Any, levels: Any, counts: Any, out: Any) -> None:
    """Find each case's share of the level of its row, which has `counts` cases."""
    for level in range(len(odds)):
        for j in range(len(out)):
            out[j] += odds[level, j]
    first = 0
    for row in range(len(levels)):
        own = uint64(levels[row])
        for j in range(first, first + counts[row]):
            out[uint64(j)] = odds[own, uint64(j)] / (out[uint64(j)] + 1e-300)
        first += counts[row]


@kernel
def choose(odds: Any, cases: Any, uniforms: Any, levels: Any, rest: Any) -> None:
    """Find the level at a quantile of each of some cases, and how far through it that lies.

    It is quick if the cases ascend.
    """
    count = len(odds)
    below, lows = np.empty((count + 1, _BATCH)), np.empty(_BATCH, np.uint32)
    points, start, end = np.empty(_BATCH), 0, 0
    while start < len(cases):
        # The next draws, as far as their cases lie within one batch.
        first, width = cases[start], 0
        while end < min(start + _BATCH, len(cases)) and 0 <= cases[end] - first < _BATCH:
            width, end = max(width, cases[end] - first + 1), end + 1
        for j in range(width):
            below[0, j] = 0.0
        for level in range(count):
            for j in range(width):
                below[level + 1, j] = below[level, j] + odds[level, uint64(first + j)]
        for j in range(end - start):
            whole = below[count, uint64(cases[uint64(start + j)] - first)]
            points[j], lows[j] = min(uniforms[uint64(start + j)], 1 - 1e-15) * whole, 0
        span = count
        while span > 1:
            half = uint64(span >> 1)
            for j in range(end - start):
                reached = below[lows[j] + half, uint64(cases[uint64(start + j)] - first)]
                lows[j] += half * uint64(reached <= points[j])
            span -= span >> 1
        for j in range(end - start):
            draw, low = uint64(start + j), uint64(lows[j])
            own, before = odds[low, uint64(cases[draw])], below[low, uint64(cases[draw] - first)]
            levels[draw] = low if own > 0 else uint64(0)
            rest[draw] = min((points[j] - before) / own, 1.0) if own > 0 else 0.5
        start = end


@kernel
def tally(cells: Any, weights: Any, first: Any, second: Any, out: Any) -> None:
    """Add to each particle's cell its weight, times each pair of its two (particles, parts)."""
    for j in range(len(cells)):
        cell = uint64(cells[j])
        for one in range(first.shape[1] if weights[j] else 0):
            weight = weights[j] * first[j, one]
            for other in range(second.shape[1]):
                out[cell, one, other] += weight * second[j, other]
