"""Passes over rows for finding the donors of a missing cell.

`codes` is (columns, rows), and negative where a cell has no level yet.
"""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.arrays import Codes1, Codes2, Flags2, Floats1, Floats2, Indices1, Indices2
from keyless.kernels.jit import inner, kernel

Floats = NDArray[np.float64]
Codes = NDArray[np.int16]
Indices = NDArray[np.int64]
Scratch = tuple[Floats, Floats, Floats, Indices, Indices]

# The log Bayes factor that a column needs to split a node, and the rows that it is tried on.
_SPLIT_EVIDENCE, _FEWEST_TESTED = 7.0, 24
_FEWEST_SPLIT = 6
_TRIES = 32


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
    codes: Codes2, classes: Codes1, count: int, mass: Floats1, counts: Floats1, fitted: Floats2,
    tolerance: float, scratch: tuple[Floats1, Floats1, Floats1, Indices1, Indices1],
    order: Indices1, spans: Indices2,
) -> None:  # fmt: skip
    """Sort `order` into the leaves of a tree, and give each recipient its leaf's span of it.

    Recipients have no mass and come first, and each node keeps its rows' order. A node is halved
    along its predictions until they vary by under `tolerance`, unless a column tells far more.
    Once halving has won, the columns are not tried again until it is done. `spans` also gets the
    number of each recipient's leaf.
    """
    size = len(order)
    halves, kinds, weights = np.zeros(size, np.int16), np.zeros(size, np.int16), np.zeros(size)
    moved, places = np.zeros(size, np.int64), np.zeros(len(scratch[1]) + 2, np.int64)
    lows, highs, waiting = np.zeros(size, np.int64), np.zeros(size, np.int64), 1
    is_halved, node = np.zeros(size, np.int16), 0
    highs[0] = size
    while waiting:
        waiting -= 1
        node += 1
        low, high = lows[waiting], highs[waiting]
        first = low
        while mass[order[first]] == 0:
            row = order[first]
            spans[0, row], spans[1, row], spans[2, row] = low, high, node
            first += 1
        donors, total = order[first:high], 0.0
        for place in range(len(donors)):
            kinds[place], weights[place] = classes[donors[place]], mass[donors[place]]
            total += weights[place]
        axis, middle, spread = _widest(fitted, donors, weights, counts)
        best, chosen = _SPLIT_EVIDENCE, -1
        is_tested = total >= _FEWEST_TESTED and not (is_halved[waiting] and spread > tolerance)
        if spread > tolerance:
            for place in range(low, high):
                halves[order[place]] = fitted[axis, order[place]] > middle
            if is_tested:
                best = max(best, 2 * _evidence(halves, donors, kinds, weights, count, scratch))
        for column in range(len(codes) if is_tested else 0):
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
                lows[waiting], highs[waiting], is_halved[waiting] = start, end, chosen < 0
                waiting += 1
            start = end
        places[top] = 0


@kernel
def draw(
    order: Indices1, mass: Floats1, spans: Indices2, uniforms: Floats1, levels: Codes1,
    lines: Indices2, costs: Indices2, is_zero: Flags2, out: Indices1,
) -> None:  # fmt: skip
    """Draw each recipient's donor by weight from its span of `order`, evenly within each leaf.

    A recipient has some `lines` of `is_zero`, each with a cost if it rules out the donor's level.
    Such a donor is drawn again from ever wider spans, and the cheapest is kept.
    """
    donors, reached = np.zeros(len(order), np.int64), np.zeros(len(order) + 1)
    before, count = np.zeros(len(order) + 1, np.int64), 0
    for place in range(len(order)):
        if mass[order[place]] > 0:
            donors[count], reached[count + 1] = order[place], reached[count] + mass[order[place]]
            count += 1
        before[place + 1] = count
    held, taken = np.zeros(2 * len(order), np.int64), np.zeros(2 * len(order), np.int64)
    for row in range(len(out)):
        held[spans[2, row]] += 1
    for row in range(len(out)):
        first, last, leaf = before[spans[0, row]], before[spans[1, row]], spans[2, row]
        share, least = (taken[leaf] + uniforms[row]) / held[leaf], np.inf
        taken[leaf] += 1
        for _ in range(_TRIES):
            wanted = reached[first] + share * (reached[last] - reached[first])
            low, high = first, last - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if reached[middle + 1] <= wanted else (low, middle)
            cost = 0
            for other in range(len(lines)):
                cost += costs[other, row] * is_zero[lines[other, row], levels[donors[low]]]
            if cost < least:
                out[row], least = donors[low], cost
            if not cost:
                break
            step = (last - first + 3) // 4
            first, last = max(first - step, 0), min(last + step, count)
            share = (share + 0.618034) % 1  # Steps of the golden ratio spread most evenly.
