"""Counting unweighted rows 64 at a time, from one bitset for each level."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

WORDS = 256
"""Words of each bitset taken at once, so that the masks of all cells stay in cache."""


def _emit_popcount(typing_context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


_popcount: Any = intrinsic(_emit_popcount)


@kernel
def intersect(
    bits: NDArray[np.uint64],
    first: NDArray[np.int64],
    sizes: NDArray[np.int64],
    family: NDArray[np.int64],
    candidates: NDArray[np.int64],
    masks: NDArray[np.uint64],
    live: NDArray[np.int64],
    out: NDArray[np.float64],
) -> None:
    """Add to `out` what `histogram` would.

    `bits[first[column] + level]` marks the rows with that level, and `bits[0]` all rows.
    `masks` (lines, WORDS) and `live` (lines,) are scratch space for the rows of each cell that has
    any, and its number: a line for each cell of each leading part of the family, and four more.
    """
    cells = np.int64(1)
    for column in family:
        cells *= sizes[column]
    for start in range(0, bits.shape[1], WORDS):
        base = np.uint64(start)
        words = np.uint64(min(WORDS, bits.shape[1] - start))
        for w in range(words):
            masks[0, w] = bits[0, base + w]
        live[0] = 0
        low, high = np.int64(0), np.int64(1)
        for column in family:
            end = high
            for cell in range(low, high):
                for level in range(sizes[column]):
                    line = first[column] + level
                    total = 0
                    for w in range(words):
                        both = masks[cell, w] & bits[line, base + w]
                        masks[end, w] = both
                        total += _popcount(both)
                    if total > 0:
                        live[end] = live[cell] * sizes[column] + level
                        if column == family[len(family) - 1]:
                            out[live[end]] += total
                        end += 1
            low, high = high, end
        for cell in range(low, high, 4):
            offset = cells
            for column in candidates:
                for level in range(sizes[column] - 1):
                    line = first[column] + level
                    a = b = c = d = 0
                    for w in range(words):
                        word = bits[line, base + w]
                        a += _popcount(word & masks[cell, w])
                        b += _popcount(word & masks[cell + 1, w])
                        c += _popcount(word & masks[cell + 2, w])
                        d += _popcount(word & masks[cell + 3, w])
                    out[offset + live[cell]] += a
                    if cell + 1 < high:
                        out[offset + live[cell + 1]] += b
                    if cell + 2 < high:
                        out[offset + live[cell + 2]] += c
                    if cell + 3 < high:
                        out[offset + live[cell + 3]] += d
                    offset += cells
                offset += cells
    # Each candidate's last level has the rows that are left.
    offset = cells
    for column in candidates:
        last = offset + (sizes[column] - 1) * cells
        for cell in range(cells):
            left = out[cell]
            for level in range(sizes[column] - 1):
                left -= out[offset + level * cells + cell]
            out[last + cell] = left
        offset = last + cells
