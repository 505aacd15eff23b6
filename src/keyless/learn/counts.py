"""Count tables of complete rows."""

from collections.abc import Sequence
from math import prod

import numpy as np

from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.histogram import BLOCK, histogram

_NONE = np.empty(0, np.int64)


def count(rows: Rows, sizes: Sequence[int], columns: Sequence[int]) -> Floats:
    """Sum `rows.mass` in each cell of some columns; the axes are in the order given."""
    shape = [sizes[column] for column in columns]
    family = np.array([rows.columns.index(column) for column in columns], np.int64)
    counts = np.zeros(prod(shape))
    Counter(rows, sizes).fill(family, _NONE, prod(shape), counts)
    return counts.reshape(shape)


class Counter:
    """Counts families on one table. Here a column is its place in `rows.columns`."""

    def __init__(self, rows: Rows, sizes: Sequence[int]) -> None:
        self.sizes = np.array([sizes[column] for column in rows.columns], np.int64)
        self._codes = np.ascontiguousarray(rows.codes)
        self._mass = np.empty(0) if rows.weights is None else rows.mass

    def fill(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count into zeros: the family's cells, then those within each level of each candidate."""
        scratch = np.empty(BLOCK, np.uint32)
        histogram(self._codes, self._mass, self.sizes, family, candidates, scratch, out)
