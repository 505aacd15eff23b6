"""Counting unweighted rows 64 at a time, from one bitset for each level."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

WORDS = 64
"""Words of each bitset taken at once, so that they stay in the nearest cache."""


def _emit_popcount(typing_context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


_popcount: Any = intrinsic(_emit_popcount)


@kernel
def intersect(
    bits: NDArray[np.uint64],
    across: NDArray[np.uint64],
    first: NDArray[np.int64],
    sizes: NDArray[np.int64],
    family: NDArray[np.int64],
    begin: int,
    end: int,
    masks: NDArray[np.uint64],
    numbers: NDArray[np.uint64],
    sums: NDArray[np.int64],
) -> None:
    """Add to `sums`, (cells, lines), the rows that each cell shares with each line of `across`.

    Only the words from `begin` to `end` are read. `bits[first[column] + level]` marks the rows
    with that level, and `bits[0]` all rows. `across` is (words + 1, lines), so that one word of a
    cell meets all lines in a few vector steps and its empty words cost nothing.

    `masks` (slots, WORDS + 4) and `numbers` (slots,) are scratch space, with a slot for each cell
    of each leading part of the family, and two more.
    """
    lines = np.uint64(across.shape[1])
    for start in range(begin, end, WORDS):
        base = np.uint64(start)
        words = np.uint64(min(WORDS, end - start))
        for w in range(words):
            masks[1, w] = bits[0, base + w]
        numbers[1] = 0
        low, high = np.int64(1), np.int64(2)
        for column in family:
            free = high
            for slot in range(low, high):
                for level in range(sizes[column]):
                    line = first[column] + level
                    some = np.uint64(0)
                    for w in range(words):
                        both = masks[slot, w] & bits[line, base + w]
                        masks[free, w] = both
                        some |= both
                    if some:
                        numbers[free] = np.int64(numbers[slot]) * sizes[column] + level
                        free += 1
            low, high = high, free
        for slot in range(low, high):
            # Slot 0 lists the words that are not empty, padded with one that is.
            busy = np.uint64(0)
            for w in range(words):
                masks[0, busy] = w
                busy += np.uint64(masks[slot, w] != 0)
            masks[slot, words] = 0
            for k in range(np.int64(busy), np.int64(busy) + 4):
                masks[0, k] = words
            cell = numbers[slot]
            for k in range(0, np.int64(busy), 4):
                a, b, c, d = masks[0, k], masks[0, k + 1], masks[0, k + 2], masks[0, k + 3]
                in_a, in_b = masks[slot, a], masks[slot, b]
                in_c, in_d = masks[slot, c], masks[slot, d]
                for other in range(lines):
                    sums[cell, other] += (
                        _popcount(in_a & across[base + a, other])
                        + _popcount(in_b & across[base + b, other])
                        + _popcount(in_c & across[base + c, other])
                        + _popcount(in_d & across[base + d, other])
                    )


@kernel
def spread(
    sums: NDArray[np.int64],
    first: NDArray[np.int64],
    sizes: NDArray[np.int64],
    candidates: NDArray[np.int64],
    out: NDArray[np.float64],
) -> None:
    """Lay out the sums as `histogram` does.

    Line 0 is all rows, and a column's lines begin at `first[column]`. Its last level has no line:
    it gets the rows that are left.
    """
    cells = sums.shape[0]
    for cell in range(cells):
        out[cell] = sums[cell, 0]
        place = cell + cells
        for column in candidates:
            left = sums[cell, 0]
            for line in range(first[column], first[column] + sizes[column] - 1):
                out[place] = sums[cell, line]
                left -= sums[cell, line]
                place += cells
            out[place] = left
            place += cells
