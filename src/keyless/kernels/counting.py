"""Counting the cells of a family against the levels of other columns.

A table has a line for each cell that holds rows: their mass, then that of each level. Rows at a
column's commonest level are not visited, since they are what the others leave of a known table
without that column (Moore and Lee, JAIR 8, 1998).

Unweighted rows are added as a few words, with a bit for the row and one for each level that it has.
A column's bits lie in one word. Its last level has none, and gets the rows that are left.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from keyless.kernels.arrays import Codes2, Floats1, Indices1, Words2, record
from keyless.kernels.jit import inner, kernel

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Table = tuple[int, Indices, Floats, Indices]
"""How many candidates it has, each cell's line, the lines, and the places in a line of the mass
and of each level of those candidates. Line 0 is zeros."""

WORD = 64
BLOCK = 2048
MOST_VALUES = 1 << 22
# A byte holds no larger count.
_FULL = 255

# The places in a line of its first and last level, its commonest level, and about how many rows
# have another.
COLUMN = record("levels first last commonest others key")
Columns = Annotated[Any, COLUMN, 1]


class Counter(NamedTuple):
    """Rows, and the tables that are known of them. Sums of `mass` must be exact.

    Attributes:
        codes: Those of a whole table, of which the rows here begin at `first`.
        bits: (rows, words), with no words if the rows are weighted.
        others: For each column, a bit for each row that lacks its commonest level; then for all.
        narrow: The columns that known tables hold, which have up to WORD levels.
        known: Tables end to end, first that of no columns. Each has its numbers of columns and of
            lines, its columns from the last, and each line after its cell.
        directory: A hash table of keys and places in `known`; then a line's width and the end.
            While the end is 0, all rows are counted against all that are `narrow`.
    """

    codes: Codes2
    mass: Floats1
    bits: Words2
    others: Words2
    columns: Columns
    narrow: Indices1
    known: Floats1
    directory: Indices1
    first: int


def _emit_tally(typing_context: Any, counts: Any, start: Any, word: Any) -> Any:
    """Add each bit of a word to its own byte of `counts`, from `start` on, in vector steps."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        lanes = ir.VectorType(ir.IntType(8), WORD)
        place = builder.bitcast(builder.gep(data, [arguments[1]]), lanes.as_pointer())
        bits = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), WORD))
        added = builder.add(builder.load(place, align=1), builder.zext(bits, lanes))
        builder.store(added, place, align=1)

    return types.void(counts, types.uint64, types.uint64), emit


_tally: Any = intrinsic(_emit_tally)
_lowest: Any = trailing_zeros
# Unsigned indices spare a test for negative ones.
_u: Any = np.uint64


@kernel
def pack(
    codes: Codes2, rows: Indices1, columns: Columns, narrow: Indices1, is_even: bool
) -> tuple[NDArray[np.uint64], int]:
    """Lay out a line for the `narrow` columns. Return some rows' bits, and its width."""
    end = 1
    for column in narrow:
        own = columns[column]
        own.first = max(end, (end + own.levels - 2) // WORD * WORD * is_even)
        end = own.first + own.levels - is_even
    words = (end + WORD - 1) // WORD * is_even
    for column in narrow:
        own = columns[column]
        own.last, end = end if is_even else own.first + own.levels - 1, end + is_even
    bits, block = np.empty((rows[1] - rows[0], words), np.uint64), np.empty(BLOCK, np.uint64)
    for start in range(0, len(bits), BLOCK):
        base, length, place = _u(rows[0] + start), _u(min(BLOCK, len(bits) - start)), 0
        for word in range(words):
            for i in range(length):
                block[i] = word == 0
            while place < len(narrow) and columns[narrow[place]].first < (word + 1) * WORD:
                column, place = narrow[place], place + 1
                lowest = _u(1) << _u(columns[column].first % WORD)
                mask = (lowest << _u(columns[column].levels - 1)) - lowest
                for i in range(length):
                    block[i] |= lowest << _u(codes[column, base + i] & 63) & mask
            for i in range(length):
                bits[_u(start) + i, word] = block[i]
    return bits, end


@inner
def _flush(small: NDArray[np.uint8], line: int, width: int, unit: float, lines: Floats) -> None:
    """Move a line's counts out of their bytes."""
    for bit in range(_u(min(width, lines.shape[1]))):
        lines[_u(line), bit] += unit * small[_u(line * width) + bit]
        small[_u(line * width) + bit] = 0


@inner
def _add_rows(
    counter: Counter,
    family: Indices,
    free: Indices,
    is_each: bool,
    counted: Indices,
    by_bits: bool,
    slots: Indices,
    lines: Floats,
) -> int:
    """Add the rows that are `others` of each, or of any, `free` column. Return the lines used."""
    codes, mass, bits, others, columns = counter[:5]
    words, first = bits.shape[1] * by_bits, _u(counter.first)
    width, used = words * WORD, 1
    small = np.empty(len(lines) * width, np.uint8)
    rows, cells = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int64)
    for start in range(0, others.shape[1] if len(free) else 0, BLOCK // WORD):
        count = _u(0)
        for word in range(start, min(start + BLOCK // WORD, others.shape[1])):
            held = others[_u(free[0]), _u(word)]
            for at in range(1, len(free)):
                more = others[_u(free[at]), _u(word)]
                held = held & more if is_each else held | more
            while held:
                rows[count], cells[count] = word * WORD + np.int64(_lowest(held)), 0
                count, held = count + _u(1), held & (held - _u(1))
        for column in family:
            size = columns[column].levels
            for i in range(count):
                cells[i] = cells[i] * size + codes[_u(column), first + _u(rows[i])]
        for i in range(count):
            line = slots[_u(cells[i])]
            if not line:
                line = slots[cells[i]] = used
                used += 1
                for place in range(lines.shape[1]):
                    lines[line, place] = 0
                for bit in range(_u(width)):
                    small[_u(line * width) + bit] = 0
            if by_bits:
                for word in range(words):
                    _tally(small, _u(line * width + word * WORD), bits[_u(rows[i]), _u(word)])
                if small[_u(line * width)] == _FULL:
                    _flush(small, line, width, mass[0], lines)
            else:
                cells[i] = line
                lines[_u(line), 0] += mass[_u(rows[i])]
        place = 1
        for column in counted[: 0 if by_bits else len(counted)]:
            for i in range(count):
                row = _u(rows[i])
                lines[_u(cells[i]), _u(place + codes[_u(column), first + row])] += mass[row]
            place += columns[column].levels
    for line in range(1, used if by_bits else 0):
        _flush(small, line, width, mass[0], lines)
        for column in counted:
            left, own = lines[line, 0], columns[_u(column)]
            for place in range(own.first, own.first + own.levels - 1):
                left -= lines[_u(line), _u(place)]
            lines[_u(line), _u(own.last)] = left
    return used


@kernel
def count(counter: Counter, family: Indices1, candidates: Indices1, keeps: bool) -> Table:
    """Count a family against as many of some candidates, from the first, as go in one table.

    Only one thread may use a counter while it `keeps` tables.
    """
    columns, known, directory = counter.columns, counter.known, counter.directory
    rows, entries = len(counter.mass), len(directory) // 2 - 1
    strides = np.empty(len(columns), np.int64)
    cells, commonest, key, share = 1, 0, 0, 1.0
    for axis in range(len(family) - 1, -1, -1):
        column = family[axis]
        own = columns[column]
        strides[column], commonest = cells, commonest + cells * own.commonest
        cells, key, share = cells * own.levels, key ^ own.key, share * (1 - own.others / rows)
    # Each known table that lacks one column spares the rows at that column's commonest level.
    # With none, the table of no columns spares the rows that have every commonest level.
    visited, bases = np.empty(len(family) + 1, np.int64), np.empty(len(family) + 1, np.int64)
    steps, visits = 0, rows * (1 - share)
    for column in family:
        less = key ^ columns[column].key
        if less and directory[less % entries * 2] == less:
            visited[steps], bases[steps] = column, directory[less % entries * 2 + 1]
            steps, visits = steps + 1, min(visits, columns[column].others)
    is_each, free = steps > 0, visited[:steps] if steps else family
    if directory[key % entries * 2] == key:
        is_each, free, steps, visits = False, family[:0], 1, 0
        bases[0] = directory[key % entries * 2 + 1] if key else 0
    elif not steps:
        steps, bases[0] = 1, 0

    most, words, width = min(cells, rows), counter.bits.shape[1], directory[-2]
    taken, levels = 0, 1
    for column in candidates:
        size = columns[column].levels
        if taken and most * (levels + size) > MOST_VALUES:
            break
        if taken and size > WORD >= columns[candidates[0]].levels:
            break
        taken, levels = taken + 1, levels + size
    work = visits * (4 + (2 * words or len(counter.narrow))) + most * width
    is_whole = work < rows * (4 + taken) + most * levels and most * width <= MOST_VALUES
    is_whole &= taken == 0 or columns[candidates[0]].levels <= WORD
    is_whole |= directory[-1] == 0
    places, place = np.empty(levels, np.int64), 1
    places[0] = 0
    for column in candidates[:taken]:
        own = columns[column]
        for level in range(own.levels):
            at = own.first + level if level < own.levels - 1 else own.last
            places[place] = at if is_whole else place
            place += 1

    slots = np.empty(cells, np.int64)
    for cell in range(cells):
        slots[cell] = 0
    if not is_whole or not directory[-1]:
        free, steps, visited[0] = visited[:1], 0, len(columns)
    lines = np.empty((min(cells, (1 + steps) * rows) + 1, width if is_whole else levels))
    for place in range(lines.shape[1]):
        lines[0, place] = 0
    by_bits = is_whole and words > 0
    counted = counter.narrow if is_whole and (keeps or not by_bits) else candidates[:taken]
    used = _add_rows(counter, family, free, is_each, counted, by_bits, slots, lines)
    for step in range(steps):
        base, before = bases[step], used
        start = base + 2 + int(known[base])
        for _ in range(int(known[base + 1])):
            cell, rest, is_due = commonest, _u(known[start]), True
            for axis in range(int(known[base])):
                column = int(known[base + 2 + axis])
                own, size = columns[column], _u(columns[column].levels)
                shift = np.int64(rest % size) - own.commonest
                cell, rest = cell + shift * strides[column], rest // size
                for later in range(step + 1, steps):
                    is_due &= shift != 0 or column != free[later]
            if is_due:
                slots[cell] = used
                for place in range(_u(width)):
                    lines[used, place] = known[_u(start + 1) + place]
                used += 1
            start += 1 + width
        for cell in range(cells):
            if 0 < slots[cell] < before:
                usual = cell
                for at in range(step, step + 1 if is_each else len(free)):
                    own, stride = columns[free[at]], strides[free[at]]
                    usual += (own.commonest - cell // stride % own.levels) * stride
                line, whole = _u(slots[cell]), _u(slots[usual])
                for place in range(_u(width)):
                    lines[whole, place] -= lines[line, place]

    needed = 2 + len(family) + (used - 1) * (1 + width)
    if keeps and is_whole and (directory[-1] == 0 or (len(free) and needed < len(known) // 16)):
        if directory[-1] + needed > len(known):
            for entry in range(2 * entries):
                directory[entry] = 0
            directory[-1] = 3 + width
        start = directory[key % entries * 2 + 1] = directory[-1]
        directory[key % entries * 2], known[start], known[start + 1] = key, len(family), 0
        end = start + 2
        for axis in range(len(family)):
            known[end], end = family[len(family) - 1 - axis], end + 1
        for cell in range(cells):
            if lines[slots[cell], 0] > 0:
                known[end], line = cell, _u(slots[cell])
                for place in range(_u(width)):
                    known[_u(end + 1) + place] = lines[line, place]
                known[start + 1] += 1
                end += 1 + width
        directory[-1] = end
    return taken, slots, lines[:used], places
