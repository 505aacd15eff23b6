"""Passes over rows for finding the donors of a missing cell.

`codes` is (columns, rows), and negative where a cell has no level yet.
"""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import inner, kernel

Floats = NDArray[np.float64]
Codes = NDArray[np.int16]
Indices = NDArray[np.int64]
Scratch = tuple[Floats, Floats, Floats, Indices, Indices]

# The log Bayes factor that a column needs to split a node, and the rows that it is tried on.
_SPLIT_EVIDENCE, _FEWEST_TESTED = 7.0, 24
_FEWEST_SPLIT = 6


@inner
def _evidence(
    levels: Codes, rows: Indices, classes: Codes, mass: Floats, count: int, scratch: Scratch
) -> float:
    """Return the log Bayes factor, from Pearson's chi-square, that classes go with levels.

    `classes` and `mass` run along `rows`. Only the cells that occur are visited, and cleared.
    """
    table, lines, totals, seen_lines, seen_classes = scratch
    cells = 0
    for place in range(len(rows)):
        line = levels[rows[place]]
        if line >= 0:
            cell = np.uint64(line * count + classes[place])
            if table[cell] == 0:
                seen_lines[cells], seen_classes[cells] = line, classes[place]
                cells += 1
            table[cell] += mass[place]
    height, width, total, ratios = 0, 0, 0.0, 0.0
    for place in range(cells):
        line, kind = seen_lines[place], seen_classes[place]
        held = table[line * count + kind]
        height += lines[line] == 0
        width += totals[kind] == 0
        lines[line] += held
        totals[kind] += held
        total += held
    for place in range(cells):
        line, kind = seen_lines[place], seen_classes[place]
        ratios += table[line * count + kind] ** 2 / (lines[line] * totals[kind])
        table[line * count + kind] = 0
    for place in range(cells):
        lines[seen_lines[place]] = totals[seen_classes[place]] = 0
    freedom = (height - 1) * (width - 1)
    if freedom < 1 or total * (ratios - 1) <= freedom:
        return 0.0
    ratio = total * (ratios - 1) / freedom
    return float(freedom * (ratio - 1 - np.log(ratio)) / 2)


@kernel
def associate(
    codes: Codes,
    rows: Indices,
    classes: Codes,
    mass: Floats,
    count: int,
    scratch: Scratch,
    out: Floats,
) -> None:
    """Give each column its evidence of going with the classes of some rows."""
    for column in range(len(codes)):
        out[column] = _evidence(codes[column], rows, classes, mass, count, scratch)


@kernel
def backfit(
    codes: Codes,
    starts: Indices,
    mass: Floats,
    held: Floats,
    residual: Floats,
    effects: Floats,
    bar: float,
) -> None:
    """Refit each column's stacked level effects once, in place. `held` is each level's mass.

    Effects are shrunk as random effects, and are zero unless they pass chance by `bar` standard
    deviations of a chi-square.
    """
    total, squares, sums = 0.0, 0.0, np.zeros(len(effects))
    for row in range(len(mass)):
        total += mass[row]
        squares += mass[row] * residual[row] ** 2
    for column in range(len(codes)):
        start, end, levels = starts[column], starts[column + 1], codes[column]
        for row in range(len(mass)):
            sums[np.uint64(start + levels[row])] += mass[row] * residual[row]
        freedom, between, within, is_moved = -1, 0.0, squares, False
        for level in range(start, end):
            if held[level] > 0:
                freedom += 1
                within -= sums[level] ** 2 / held[level]
                between += (sums[level] + held[level] * effects[level]) ** 2 / held[level]
        excess = between * (total - freedom - 1) / max(within, 1e-9) - freedom
        is_real = freedom > 0 and excess > bar * np.sqrt(2 * freedom)
        for level in range(start, end):
            own = sums[level] + held[level] * effects[level]
            step = (own / (held[level] + total / excess) if is_real else 0.0) - effects[level]
            squares += step * (step * held[level] - 2 * sums[level])
            effects[level] += step
            sums[level] = step
            is_moved |= step != 0
        if is_moved:
            for row in range(len(mass)):
                residual[row] -= sums[np.uint64(start + levels[row])]


@inner
def _widest(
    fitted: Floats, rows: Indices, mass: Floats, counts: Floats
) -> tuple[int, float, float]:
    """Return the prediction that varies most, its mean, and the variance of them all."""
    total, observations = 0.0, 0.0
    for place in range(len(rows)):
        total += mass[place]
        observations += counts[rows[place]]
    widest, middle, most, spread = 0, 0.0, 0.0, 0.0
    for axis in range(len(fitted) if observations >= _FEWEST_SPLIT else 0):
        first, second = 0.0, 0.0
        for place in range(len(rows)):
            value = fitted[axis, rows[place]]
            first += mass[place] * value
            second += mass[place] * value * value
        variance = second / total - (first / total) ** 2
        spread += variance
        if variance > most:
            widest, middle, most = axis, first / total, variance
    return widest, middle, spread


@kernel
def grow(
    codes: Codes,
    classes: Codes,
    count: int,
    mass: Floats,
    counts: Floats,
    fitted: Floats,
    tolerance: float,
    scratch: Scratch,
    order: Indices,
    spans: Indices,
) -> None:
    """Sort `order` into the leaves of a tree, and give each recipient its leaf's span of it.

    Recipients have no mass and come first, and each node keeps its rows' order. A node is halved
    along its predictions until they vary by under `tolerance`, unless a column tells far more.
    """
    size = len(order)
    halves, kinds, weights = np.zeros(size, np.int16), np.zeros(size, np.int16), np.zeros(size)
    moved, places = np.zeros(size, np.int64), np.zeros(len(scratch[1]) + 2, np.int64)
    lows, highs, waiting = np.zeros(size, np.int64), np.zeros(size, np.int64), 1
    highs[0] = size
    while waiting:
        waiting -= 1
        low, high = lows[waiting], highs[waiting]
        first = low
        while mass[order[first]] == 0:
            spans[0, order[first]], spans[1, order[first]] = low, high
            first += 1
        donors, total = order[first:high], 0.0
        for place in range(len(donors)):
            kinds[place], weights[place] = classes[donors[place]], mass[donors[place]]
            total += weights[place]
        axis, middle, spread = _widest(fitted, donors, weights, counts)
        best, chosen = _SPLIT_EVIDENCE, -1
        if spread > tolerance:
            for place in range(low, high):
                halves[order[place]] = fitted[axis, order[place]] > middle
            best = max(best, 2 * _evidence(halves, donors, kinds, weights, count, scratch))
        for column in range(len(codes) if total >= _FEWEST_TESTED else 0):
            found = _evidence(codes[column], donors, kinds, weights, count, scratch)
            if found > best:
                best, chosen = found, column
        if chosen < 0 and spread <= tolerance:
            continue
        levels, top = halves if chosen < 0 else codes[chosen], 0
        for place in range(low, high):
            places[levels[order[place]] + 2] += 1
            top = max(top, levels[order[place]] + 2)
        for level in range(top):
            places[level + 1] += places[level]
        for place in range(low, high):
            level = levels[order[place]] + 1
            moved[low + places[level]] = order[place]
            places[level] += 1
        for place in range(low, high):
            order[place] = moved[place]
        start = low
        for level in range(top):
            end, places[level] = low + places[level], 0
            # Recipients without donors of their own keep this node's.
            if 0 < end - start < high - low and mass[order[start]] == 0 < mass[order[end - 1]]:
                lows[waiting], highs[waiting] = start, end
                waiting += 1
            start = end
        places[top] = 0
