"""Scoring families, and choosing among them under an order of the columns.

A store is an array of integers: two totals, a hash table, and from FIRST on a record for each
family. That holds its score as a float, its key, the next record in its chain, its numbers of
columns and of moves that gain, and then those columns with the child last, those moves with the
best first, and the record that each move leads to, once it is known.
"""

import math
from typing import Any

import numpy as np

from keyless.kernels.arrays import Flags2, Floats1, Floats2, Indices1, Indices2
from keyless.kernels.counting import Floats, Indices
from keyless.kernels.jit import inner, kernel

LIKELIHOOD, K2, BDEU = range(3)
SCORED, END, _CHAINS = range(3)
_ENTRIES = 2048
FIRST = _CHAINS + _ENTRIES
_KEY, _NEXT, _COLUMNS, _MOVES, HEAD = range(1, 6)
ROOTS, CHOSEN, WANTED, LINES = 0, 1, 2, 7


def read(store: Indices, record: int) -> tuple[float, Indices]:
    """Return a family's score, and the columns whose adding or dropping gains."""
    first = record + HEAD + store.item(record + _COLUMNS)
    return store.view(float).item(record), store[first : first + store.item(record + _MOVES)]


@inner
def _term(mass: float, prior: float) -> float:
    """Return what a cell adds to a score. With no prior, that is the likelihood."""
    if mass <= 0:
        return 0.0
    return math.lgamma(mass + prior) - math.lgamma(prior) if prior else mass * math.log(mass)


@inner
def _fit(
    slots: Indices, lines: Floats, places: Indices, levels: int, priors: Floats, terms: Floats
) -> Floats:
    """Return what the rows at each place add to the score of a table of (parents, child levels)."""
    limit, line_limit = len(terms), 0 if priors[0] else len(terms)
    fits, totals = np.empty(len(places)), np.empty(len(places))
    for j in range(len(places)):
        fits[j] = totals[j] = 0
    for first in range(0, len(slots), levels):
        for cell in range(first, first + levels):
            line = np.uint64(slots[cell])
            for j in range(len(places) if line else 0):
                mass = lines[line, np.uint64(places[j])]
                totals[j] += mass
                fits[j] += terms[np.uint32(mass)] if mass < limit else _term(mass, priors[j])
        for j in range(len(places) if totals[0] > 0 else 0):
            mass, totals[j] = totals[j], 0
            fits[j] -= (
                terms[np.uint32(mass)] if mass < line_limit else _term(mass, priors[j] * levels)
            )
    return fits


@inner
def _rank(gains: Floats, tolerance: float, out: Indices) -> int:
    """List the columns that gain, best first. Those that differ only by rounding go by column."""
    found, length = 0, len(gains)
    for column in range(length):
        if gains[column] > tolerance / 2:
            out[found], found = column - round(gains[column] / tolerance) * length, found + 1
    gap = found
    while gap > 1:  # Shell's sort, which is quick to compile.
        gap = gap // 3 + 1
        for start in range(gap, found):
            value, place = out[start], start
            while place >= gap and out[place - gap] > value:
                out[place], place = out[place - gap], place - gap
            out[place] = value
    for place in range(found):
        out[place] %= length
    return found


@kernel
def rank(gains: Floats1, tolerance: float, out: Indices1) -> int:
    return _rank(gains, tolerance, out)


@inner
def _find(store: Indices, keys: Indices, family: Indices, size: int) -> tuple[int, int]:
    """Return a family's record, or 0 if it has none, and its key."""
    key = family[size - 1]
    for axis in range(size):
        key ^= keys[family[axis]]
    record = store[_CHAINS + (key & _ENTRIES - 1)]
    while record and store[record + _KEY] != key:
        record = store[record + _NEXT]
    return record, key


@kernel
def score(
    store: Indices1, keys: Indices1, sizes: Indices1, movable: Flags2, terms: Floats1, kind: int,
    penalty: float, tolerance: float, family: Indices1, candidates: Indices1, gains: Floats1,
    taken: int, slots: Indices1, lines: Floats2, places: Indices1,
) -> int:  # fmt: skip
    """Write the gain of adding each candidate that a table has.

    After the last of them, write that of dropping each `movable` parent, and return the family's
    record. `penalty` is charged for each free parameter. `terms[n]` is what a cell adds for a whole
    count n; it is empty where counts are not whole.
    """
    cells, child = len(slots), family[len(family) - 1]
    levels = sizes[child]
    charge = penalty * (cells - cells / levels)
    # A cell's prior is 0 for the likelihood, 1 for K2, and for BDeu 1 over the number of cells.
    fixed, shared = 1.0 * (kind == K2), (kind == BDEU) / cells
    priors, place = np.empty(len(places)), 1
    priors[0] = fixed + shared
    for at in range(taken):
        size = sizes[candidates[at]]
        for _ in range(size):
            priors[place], place = fixed + shared / size, place + 1
    fits, place = _fit(slots, lines, places, levels, priors, terms), 1
    own = fits[0] - charge
    for at in range(taken):
        gain = -own
        for _ in range(sizes[candidates[at]]):
            gain, place = gain + fits[place] - charge, place + 1
        gains[candidates[at]] = gain
    if taken < len(candidates):
        return 0
    stride = np.uint64(cells)
    for axis in range(len(family) - 1):
        column, length = family[axis], np.uint64(sizes[family[axis]])
        stride, narrower = stride // length, np.uint64(cells) // length
        sums, each = np.empty((np.int64(narrower) + 1, 1)), np.empty(np.int64(narrower), np.int64)
        for cell in range(narrower):
            first, mass = cell // stride * stride * length + cell % stride, 0.0
            for level in range(length):
                mass += lines[slots[first + level * stride], 0]
            each[cell] = np.int64(cell) + 1
            sums[each[cell], 0] = mass
        priors[0] = fixed + shared * length
        if movable[child, column]:
            fit = _fit(each, sums, places[:1], levels, priors, terms)[0]
            gains[column] = fit - charge / length - own
    record, key = _find(store, keys, family, len(family))
    if not record:
        record, chain = store[END], _CHAINS + (key & _ENTRIES - 1)
        store[record], store[record + _KEY] = np.float64(own).view(np.int64), key
        store[record + _NEXT], store[chain] = store[chain], record
        store[record + _COLUMNS], moves = len(family), record + HEAD + len(family)
        for axis in range(len(family)):
            store[record + HEAD + axis] = family[axis]
        store[record + _MOVES] = _rank(gains, tolerance, store[moves:])
        store[END], store[SCORED] = moves + 2 * store[record + _MOVES], store[SCORED] + 1
    return record


@kernel
def turn_edges(
    store: Indices1, keys: Indices1, movable: Flags2, tolerance: float, limit: int, order: Indices1,
    state: Indices2, is_parent: Flags2, edges: Indices1, begin: int, reached: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Put each edge's child and its other ancestors before its parent, unless that loses score.

    Each child starts from its record in line ROOTS of `state`, and adds or drops the best of the
    columns before it until none gains. Edges are flat places in `is_parent`, or ~place to make the
    first choice for a place in the order. No edge is begun after `limit` families. Return the
    size of a family in line WANTED that must be scored first, or 0 at the end, and then the edge
    and the place in the order to go on from.
    """
    roots, chosen, family = state[ROOTS], state[CHOSEN], state[WANTED]
    ranks, trial, is_ahead, found = state[3], state[4], state[5], state[6]
    length = len(roots)
    for column in range(length):
        ranks[column] = -1
    for place in range(len(order)):
        ranks[order[place]] = place
    for done in range(begin, len(edges)):
        child, parent = divmod(edges[done], length)
        is_start = edges[done] < 0
        first, end = (~edges[done], -edges[done]) if is_start else (ranks[parent], ranks[child] + 1)
        is_spent = done > begin and store[SCORED] >= limit
        if not is_start and (first < 0 or is_spent or not is_parent[child, parent]):
            continue
        ahead, is_free = 0, True
        for place in range(first, end):
            is_ahead[place] = place == end - 1
        for place in range(end - 1, first - 1, -1):
            if is_ahead[place]:
                column, ahead = order[place], ahead + 1
                is_free &= is_start or movable[column, parent] or not is_parent[column, parent]
                record = chosen[column]
                for axis in range(store[record + _COLUMNS] - 1 if record else 0):
                    if ranks[store[record + HEAD + axis]] > first:
                        is_ahead[ranks[store[record + HEAD + axis]]] = 1
        if not is_free:
            continue
        front, back = first, first + ahead
        for place in range(first, end):
            at = front if is_ahead[place] else back
            front, back = front + is_ahead[place], back + 1 - is_ahead[place]
            trial[at], ranks[order[place]] = order[place], at
        for place in range(max(first, reached * (done == begin)), end):
            record, move = roots[trial[place]], 0
            while move < store[record + _MOVES]:
                at = record + HEAD + store[record + _COLUMNS] + move
                column, link, move = store[at], at + store[record + _MOVES], move + 1
                if ranks[column] >= place:
                    continue
                if not store[link]:
                    size: Any = np.int64(0)
                    is_new = True
                    for axis in range(store[record + _COLUMNS]):
                        held = store[record + HEAD + axis]
                        if is_new and (held >= column or held == trial[place]):
                            family[size], size, is_new = column, size + (held != column), False
                        family[size], size = held, size + (held != column)
                    store[link] = _find(store, keys, family, size)[0]
                    if not store[link]:
                        return size, done, place
                record, move = store[link], 0
            found[place] = record
        gain = 0.0
        for place in range(first, end):
            gain += np.int64(store[found[place]]).view(np.float64)
            gain -= np.int64(store[chosen[trial[place]]]).view(np.float64)
        for place in range(first, end):
            if is_start or gain >= -tolerance:
                column = order[place] = trial[place]
                for is_held in range(2):
                    record = found[place] if is_held else chosen[column]
                    for axis in range(store[record + _COLUMNS] - 1 if record else 0):
                        is_parent[column, store[record + HEAD + axis]] = is_held
                chosen[column] = found[place]
            ranks[order[place]] = place
    return 0, 0, 0
