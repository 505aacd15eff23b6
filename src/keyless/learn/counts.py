"""Count tables of complete rows."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import KeylessError
from keyless.kernels.bitsets import WORDS, intersect
from keyless.kernels.histogram import BLOCK, histogram

MOST_TABLE_CELLS = 1 << 26
MOST_BITSET_LEVELS = 32
_LANES = 8
_NO_CANDIDATES = np.empty(0, np.int64)


def count(rows: Rows, sizes: Sequence[int], columns: Sequence[int]) -> Floats:
    """Sum `rows.mass` in each cell of some columns; the axes are in the order given."""
    shape = [sizes[column] for column in columns]
    family = np.array([rows.columns.index(column) for column in columns], np.int64)
    counts = np.zeros(table_cells(shape))
    Counter(rows, sizes).by_rows(family, _NO_CANDIDATES, len(counts), counts)
    return counts.reshape(shape)


def table_cells(shape: Sequence[int]) -> int:
    """Return the number of cells in a table, refusing one that is too large to hold."""
    cells = prod(shape)
    if cells > MOST_TABLE_CELLS:
        raise KeylessError(
            f"A column and its parents, with {' x '.join(map(str, shape))} levels, need a table of "
            f"{cells:,} cells; the limit is {MOST_TABLE_CELLS:,}. Give it fewer parents in `edges` "
            "or `require`, or merge levels with `recode` or `bins`."
        )
    return cells


class Counter:
    """Counts families on one table. Here a column is its place in `rows.columns`.

    Both methods fill zeros, flat (1 + the candidates' levels, the family's cells): the family
    alone, then within each level of each candidate.
    """

    def __init__(self, rows: Rows, sizes: Sequence[int], *, bitsets: bool = False) -> None:
        self.sizes = np.array([sizes[column] for column in rows.columns], np.int64)
        self._codes = np.require(rows.codes, np.int16, ["C", "W"])
        self._mass = np.empty(0) if rows.weights is None else rows.mass
        if bitsets:
            self._bitsets = self._pack()

    def by_rows(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count in a time that grows with rows times candidates."""
        lanes = _LANES if cells <= 64 and len(out) * _LANES * 8 < self._codes.shape[1] else 1
        sums = out if lanes == 1 else np.zeros(len(out) * lanes)
        scratch = np.empty(BLOCK, np.uint32)
        histogram(self._codes, self._mass, self.sizes, family, candidates, lanes, scratch, sums)
        if lanes > 1:
            sums.reshape(-1, lanes, cells).sum(axis=1, out=out.reshape(-1, cells))

    def by_bits(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count from the bitsets, in a time that grows with the cells as well."""
        lines = sum(accumulate(self.sizes[family].tolist(), mul)) + 4
        masks, live = np.empty((lines, WORDS), np.uint64), np.empty(lines, np.int64)
        intersect(*self._bitsets, self.sizes, family, candidates, masks, live, out)

    def _pack(self) -> tuple[NDArray[np.uint64], Indices]:
        """Return a bitset of all rows, then one for each level; and where each column's begin."""
        rows = self._codes.shape[1]
        levels = np.where(self.sizes <= MOST_BITSET_LEVELS, self.sizes, 0)
        first = np.cumsum([1, *levels])
        # Whole 256-byte steps keep the compiled loops out of their slow remainders.
        bits = np.zeros((first[-1], -(-rows // 2048) * 256), np.uint8)
        used = bits[:, : -(-rows // 8)]
        used[0] = np.packbits(np.ones(rows, bool))
        for codes, start, size in zip(self._codes, first, levels, strict=False):
            for level in range(size):
                used[start + level] = np.packbits(codes == level)
        return bits.view(np.uint64), first
