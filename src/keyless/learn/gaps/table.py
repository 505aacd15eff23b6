"""A table while its gaps are being filled."""

from collections.abc import Collection, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.kernels.donors import Scratch

# A column of more levels is folded onto so many when it is tested against another.
MOST_CLASSES = 256
_RANKS = np.linspace(0, 1, 2002)[1:-1]
_NORMAL = np.array([NormalDist().inv_cdf(rank) for rank in _RANKS.tolist()])


class Table:
    """Rows whose codes and numbers are filled in place. Here a column is its place among theirs.

    Attributes:
        gaps: (columns, rows): the cells that were missing.
        missing: The share of each column that they are.
        scores: (columns, rows): the normal score of each number, or else level; 0 for a word.
        words: By column, its first level that is a word, if it holds exact numbers.
    """

    def __init__(
        self, rows: Rows, sizes: Sequence[int], exact: Collection[int], random: np.random.Generator
    ) -> None:
        assert rows.counts is not None
        self.codes, self.gaps, self.counts = rows.codes, rows.codes < 0, rows.counts
        self.sizes = np.array([sizes[column] for column in rows.columns])
        self.values = {rows.columns.index(column): held for column, held in rows.values.items()}
        # Rounded, so that the order in which weights were summed leaves no trace.
        self.mass = rows.mass.astype(np.float32).clip(1e-30).astype(np.float64)
        self.missing = np.array([self.mass @ gap for gap in self.gaps]) / self.mass.sum()
        self.random, self._lots = random, random.random(len(rows))
        self.scores = np.zeros(rows.codes.shape, np.float32)
        self.words: dict[int, int] = {}
        self._answered: dict[int, NDArray[np.int32]] = {}
        for place, column in enumerate(rows.columns):
            held = np.flatnonzero(~self.gaps[place])
            keys: NDArray[Any] = self.codes[place]
            if column in exact and (is_number := ~np.isnan(self.values[place])).any():
                self.words[place] = keys[is_number].max() + 1
                keys = np.where(is_number, self.values[place], 0)
            # The order of equal answers matters only among donors, and costs only among numbers.
            is_free = len(held) == len(rows) and place in self.words
            held = held[keys[held].argsort(kind=None if is_free else "stable")]
            scored = held[is_number[held]] if place in self.words else held
            self.scores[place, scored] = _normal_scores(keys[scored], self.mass[scored])
            if len(held) < len(rows):
                self._answered[place] = held.astype(np.int32)
        lines, length = max(self.sizes.max(), 2), len(rows)
        tables = (np.zeros(size) for size in (lines * MOST_CLASSES, lines, MOST_CLASSES))
        self.scratch: Scratch = (*tables, *np.zeros((2, length), np.int64))  # type: ignore[assignment]

    def classes(self, column: int, rows: Indices) -> tuple[Codes, int]:
        """Return the classes that some rows' levels are tested by, and how many there are."""
        return self.codes[column, rows] % MOST_CLASSES, min(int(self.sizes[column]), MOST_CLASSES)

    def donors(self, column: int, size: int) -> tuple[Indices, Floats]:
        """Sample about `size` rows that answered, heavy ones for certain; return their mass too.

        They are in order of their answers, so that even draws from them add little noise.
        """
        rows = self._answered[column].astype(np.int64)
        mass = self.mass[rows]
        if len(rows) <= size or mass.sum() <= size:
            return rows, mass
        mass *= size / mass.sum()
        is_kept = self._lots[rows] < mass
        return rows[is_kept], np.maximum(mass[is_kept], 1)

    def give(self, column: int, recipients: Indices, donors: Indices) -> None:
        held = [self.values[column]] if column in self.values else []
        for cells in (self.codes[column], self.scores[column], *held):
            cells[recipients] = cells[donors]


def _normal_scores(keys: Floats, mass: Floats) -> Floats:
    """Return the scores of keys that are in order."""
    group = np.concatenate([[0], (keys[1:] != keys[:-1]).cumsum()])[: len(keys)]
    held = np.bincount(group, mass)
    return np.asarray(np.interp((held.cumsum() - held / 2) / held.sum(), _RANKS, _NORMAL)[group])
