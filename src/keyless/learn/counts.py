"""Count tables of complete rows."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import parallel_map, thread_count
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import LimitError
from keyless.kernels.bitsets import WORDS, intersect, spread
from keyless.kernels.histogram import BLOCK, histogram

MOST_TABLE_CELLS = 1 << 26
MOST_BITSET_LEVELS = 16
WORK_WORTH_THREADS = 1_500_000
"""Work is in steps of about the time that one row takes to be counted in one table."""

_LARGE_JOB = 8_000_000
_LANES = 8
_LEVELS = np.arange(MOST_BITSET_LEVELS, dtype=np.int16)[:, None]
_NO_CANDIDATES = np.empty(0, np.int64)


def count(rows: Rows, sizes: Sequence[int], columns: Sequence[int]) -> Floats:
    """Sum `rows.mass` in each cell of some columns; the axes are in the order given."""
    return RowCounter(rows, sizes).table(columns)


def table_cells(shape: Sequence[int]) -> int:
    """Return the number of cells in a table, refusing one that is too large to hold."""
    cells = prod(shape)
    if cells > MOST_TABLE_CELLS:
        raise LimitError(
            f"A column and its parents, with {' x '.join(map(str, shape))} levels, need a table of "
            f"{cells:,} cells; the limit is {MOST_TABLE_CELLS:,}. Give it fewer parents in `edges` "
            "or `require`, or merge levels with `recode` or `bins`."
        )
    return cells


class RowCounter:
    """Counts families on one table. Here a column is its place in `rows.columns`."""

    def __init__(self, rows: Rows, sizes: Sequence[int]) -> None:
        self.sizes = np.array([sizes[column] for column in rows.columns], np.int64)
        self._codes = np.require(rows.codes, np.int16, ["C", "W"])
        self._mass = np.empty(0) if rows.weights is None else rows.mass
        self._source = rows, sizes
        self._bits: BitCounter | None = None
        self._lock = Lock()

    def bitsets(self) -> "BitCounter | None":
        """Pack the rows on first use, unless they are weighted or too few to repay compiling."""
        columns, rows = self._codes.shape
        with self._lock:
            if not self._bits and not len(self._mass) and rows * columns**2 > _LARGE_JOB:
                self._bits = BitCounter(*self._source)
        return self._bits

    def table(self, columns: Sequence[int]) -> Floats:
        """Count the cells of some columns, given by their positions in the codebook."""
        rows, sizes = self._source
        shape = [sizes[column] for column in columns]
        family = np.array([rows.columns.index(column) for column in columns], np.int64)
        counts = np.zeros(table_cells(shape))
        self.by_rows(family, _NO_CANDIDATES, len(counts), counts)
        return counts.reshape(shape)

    def work(self, candidates: int) -> float:
        return float(self._codes.shape[1] * (candidates + 2))

    def fill(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count into zeros: the family's cells, then those within each level of each candidate."""
        narrow = self.sizes[[*family, *candidates]].max() <= MOST_BITSET_LEVELS
        bits = self.bitsets() if narrow else None
        faster = (
            bits.fill if bits and bits.work(cells) < self.work(len(candidates)) else self.by_rows
        )
        faster(family, candidates, cells, out)

    def by_rows(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        lanes = _LANES if cells <= 64 and len(out) * _LANES * 8 < self._codes.shape[1] else 1
        sums = out if lanes == 1 else np.zeros(len(out) * lanes)
        scratch = np.empty(BLOCK, np.uint32)
        histogram(self._codes, self._mass, self.sizes, family, candidates, lanes, scratch, sums)
        if lanes > 1:
            sums.reshape(-1, lanes, cells).sum(axis=1, out=out.reshape(-1, cells))


class BitCounter:
    """Counts the same from bitsets, for unweighted rows and columns of few levels."""

    def __init__(self, rows: Rows, sizes: Sequence[int]) -> None:
        self._sizes = np.array([sizes[column] for column in rows.columns], np.int64)
        levels = np.where(self._sizes <= MOST_BITSET_LEVELS, self._sizes, 0)
        self._first = np.cumsum([1, *levels])
        self._words = -(-len(rows) // 64)
        self._bits = np.zeros((self._first[-1], self._words), np.uint64)
        used = self._bits.view(np.uint8)[:, : -(-len(rows) // 8)]
        used[0] = np.packbits(np.ones(len(rows), bool))
        lines = [0]
        for codes, start, size in zip(rows.codes, self._first, levels.tolist(), strict=False):
            lines += range(start, start + size - 1)
            used[start : start + size] = np.packbits(codes == _LEVELS[:size], axis=1)
        self._first_across = np.cumsum([1, *np.maximum(levels - 1, 0)])
        self._across = _aligned(self._words + 1, len(lines))
        for start in range(0, self._words, 1024):
            block = self._bits[lines, start : start + 1024].T
            self._across[start : start + len(block), : len(lines)] = block

    def work(self, cells: int) -> float:
        """Estimate the work for a family; no word of 64 rows lies in more than 64 cells."""
        return self._words * (min(cells, 40) * int(self._across.shape[1]) / 16 + cells)

    def fill(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        slots = sum(accumulate(self._sizes[family].tolist(), mul)) + 2

        def between(words: tuple[int, int]) -> Indices:
            sums = np.zeros((cells, self._across.shape[1]), np.int64)
            scratch = np.empty((slots, WORDS + 4), np.uint64), np.empty(slots, np.uint64)
            bits = self._bits, self._across, self._first
            intersect(*bits, self._sizes, family, *words, *scratch, sums)
            return sums

        if self.work(cells) < WORK_WORTH_THREADS:
            sums = between((0, self._words))
        else:
            ends = np.linspace(0, self._words, thread_count() + 1, dtype=int).tolist()
            sums = np.sum(parallel_map(between, pairwise(ends)), axis=0)
        spread(sums, self._first_across, self._sizes, candidates, out)


def _aligned(height: int, width: int) -> NDArray[np.uint64]:
    """Return zeros, widened so that each line is whole 64-byte vectors."""
    width += -width % 8
    space = np.zeros(height * width + 8, np.uint64)
    return space[-space.ctypes.data % 64 // 8 :][: height * width].reshape(height, width)
