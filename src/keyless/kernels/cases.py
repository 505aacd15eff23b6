"""Passes over cases, which keyless.core.cases describes. Figures are (outputs, cases).

Inner loops run along the cases, on unsigned indices, so that they vectorise.
"""

from typing import Annotated, Any

import numpy as np
from numpy import uint64

from keyless.kernels.arrays import (
    Bytes1,
    Bytes2,
    Codes1,
    Codes2,
    Floats1,
    Floats2,
    Floats3,
    Indices1,
    Indices2,
    Singles2,
    record,
)
from keyless.kernels.jit import inner, kernel

BY_DRAW, BY_BRANCH = 1, 2
# A factor's values are (cells, width). A curve has an `axis`, and a term has -1. It `repeats` if
# its cells are found as those of the one before it are.
FACTOR = record("start output width first_parent end_parent axis repeats")
Factors = Annotated[Any, FACTOR, 1]
# The draws of one row that are multiplied out at once, which then stay in the fastest cache.
_BATCH = 256
_WIDE = 40


@inner
def _steps(varies: int, draws: int) -> tuple[int, int]:
    """Return how far apart a row's cells lie, from draw to draw and from branch to branch."""
    return varies & BY_DRAW, (varies >> 1) * (draws if varies & BY_DRAW else 1)


@kernel
def multiply_out(
    factors: Factors, strides: Indices2, values: Floats1, axes: Indices1, lines: Indices1,
    codes: Codes2, varies: Bytes2, counts: Indices1, offsets: Indices1, places: Floats2,
    rows: Indices1, extents: Bytes1, out: Floats2,
) -> None:  # fmt: skip
    """Multiply factors into `out`, for some rows whose cases vary as `extents` say.

    Cases go in runs of draws, or else of branches, and a factor that is the same throughout a run
    is looked up once. Loops go along the outputs where there are many, and else along the run.
    """
    outputs, first = len(out), 0
    batch = _BATCH if outputs < _WIDE else _BATCH // 16
    products, moving = np.empty((batch + 1, outputs)), np.empty(len(factors), np.uint8)
    cells, along = np.empty(_BATCH, np.uint32), np.empty(_BATCH)
    for place in range(len(rows)):
        row, extent = uint64(rows[place]), extents[place]
        way = BY_DRAW if extent & BY_DRAW else extent
        for f in range(len(factors)):
            ways = 0
            for p in range(factors[f].first_parent, factors[f].end_parent):
                ways |= varies[uint64(lines[uint64(strides[uint64(p), 0])]), row]
            moving[f] = (ways & way) > 0
        run, begin, last = 0, 0, first + counts[extent]
        while first < last:
            count = min(batch, counts[way] - begin)
            for output in range(0 if begin else outputs):
                products[0, output] = 1.0
            for turn in range(1 if begin else 0, 2):
                size, is_across = count if turn else 1, outputs >= _WIDE or not turn
                for j in range(size if turn and is_across else 0):
                    for output in range(outputs):
                        products[j + 1, output] = products[0, output]
                for output in range(0 if is_across else outputs):
                    odds = products[0, output]
                    for j in range(size):
                        out[output, uint64(first + j)] = odds
                for f in range(len(factors)):
                    factor, width = factors[f], uint64(factors[f].width)
                    if moving[f] != turn:
                        continue
                    for j in range(0 if factor.repeats else size):
                        cells[j] = 0
                    for p in range(factor.first_parent, 0 if factor.repeats else factor.end_parent):
                        line, stride = uint64(lines[uint64(strides[p, 0])]), strides[p, 1]
                        own = varies[line, row]
                        step, leap = _steps(own, counts[BY_DRAW])
                        step = step if way == BY_DRAW else leap
                        at = offsets[own] + rows[place] * counts[own] + run * leap + begin * step
                        if factor.axis >= 0:
                            line = uint64(axes[factor.axis])
                            for j in range(size):
                                point = places[line, uint64(at + j)] + 1
                                cells[j] = cell = np.int32(point)
                                along[j] = point - cell
                        else:
                            for j in range(size):
                                cells[j] += stride * codes[line, uint64(at + j * step)]
                    for j in range(size if is_across else 0):
                        low, part = uint64(factor.start) + cells[j] * width, along[j]
                        case, to = uint64(j + turn), uint64(factor.output)
                        if factor.axis >= 0:
                            for k in range(width):
                                odds = values[low + k] * (1 - part) + values[low + width + k] * part
                                products[case, to + k] *= odds
                        else:
                            for k in range(width):
                                products[case, to + k] *= values[low + k]
                    for level in range(0 if is_across else factor.width):
                        source, to = uint64(factor.start + level), uint64(factor.output + level)
                        if factor.axis >= 0:
                            for j in range(size):
                                low, part = source + cells[j] * width, along[j]
                                odds = values[low] * (1 - part) + values[low + width] * part
                                out[to, uint64(first + j)] *= odds
                        else:
                            for j in range(size):
                                out[to, uint64(first + j)] *= values[source + cells[j] * width]
            for output in range(outputs if outputs >= _WIDE else 0):
                for j in range(count):
                    out[output, uint64(first + j)] = products[j + 1, output]
            first, begin = first + count, begin + count
            if begin == counts[way]:
                run, begin = run + 1, 0


@kernel
def spread(
    starts: Indices1, varies: Bytes1, extents: Bytes1, counts: Indices1, out: Indices1
) -> None:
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
def weigh(
    likelihoods: Floats1, rows: Indices1, extents: Bytes1, weights: Floats3, logs: Floats1
) -> None:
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
def share_of(odds: Floats2, levels: Codes1, counts: Indices1, out: Floats1) -> None:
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
def choose(
    odds: Floats2, cases: Indices1, uniforms: Floats1, levels: Indices1, rest: Floats1
) -> None:
    """Find the level at a quantile of each of some cases, and how far through it that lies.

    It is quick if the cases ascend. If none is given, each draw has its own.
    """
    count, is_own, start = len(odds), len(cases) == 0, 0
    below, points = np.empty((count + 1, _BATCH)), np.empty(_BATCH)
    own, lows = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.uint64)
    while start < len(uniforms):
        # The next draws, as far as their cases lie within one batch.
        first = start if is_own else cases[start]
        most = min(_BATCH, len(uniforms) - start)
        draws = width = most if is_own else 0
        for j in range(draws):
            own[j] = j
        for j in range(draws, most):
            case = cases[uint64(start + j)] - first
            if case < 0 or case >= _BATCH:
                break
            own[j], width, draws = case, max(width, case + 1), j + 1
        for j in range(width):
            below[0, j] = 0.0
        for level in range(count):
            for j in range(width):
                below[level + 1, j] = below[level, j] + odds[level, uint64(first + j)]
        for j in range(draws):
            points[j] = min(uniforms[uint64(start + j)], 1 - 1e-15) * below[count, own[j]]
            lows[j] = 0
        for level in range(1, count if is_own else 0):
            for j in range(draws):
                lows[j] += uint64(below[level, j] <= points[j])
        span = 0 if is_own else count
        while span > 1:
            half = uint64(span >> 1)
            for j in range(draws):
                lows[j] += half * uint64(below[lows[j] + half, own[j]] <= points[j])
            span -= span >> 1
        for j in range(draws):
            draw, share = uint64(start + j), odds[lows[j], uint64(first) + own[j]]
            levels[draw] = lows[j] if share > 0 else uint64(0)
            rest[draw] = min((points[j] - below[lows[j], own[j]]) / share, 1.0) if share else 0.5
        start += draws


@kernel
def tally(
    cells: Indices1, weights: Floats1, first: Singles2, second: Singles2, out: Floats3
) -> None:
    """Add to each particle's cell its weight, times each pair of its two (particles, parts)."""
    for j in range(len(cells)):
        cell = uint64(cells[j])
        for one in range(first.shape[1] if weights[j] else 0):
            weight = weights[j] * first[j, one]
            for other in range(second.shape[1]):
                out[cell, one, other] += weight * second[j, other]
