"""Scoring a family, and every family one parent away from it, on one set of rows."""

from collections.abc import Iterator, Mapping, Sequence
from math import log, prod
from typing import NamedTuple

import numpy as np

from keyless.core.rows import Floats, Rows
from keyless.errors import KeylessError, suggest
from keyless.kernels.scoring import BDEU, K2, LIKELIHOOD, score_neighbours
from keyless.learn.counts import Counter

SCORES = {"k2": K2, "bic": LIKELIHOOD, "aic": LIKELIHOOD, "bdeu": BDEU}
MOST_CELLS = 1 << 20
"""The search adds no parent that would make a family's table larger."""


def members(mask: int) -> Iterator[int]:
    """Yield the columns in a set that is held as the bits of an integer, ascending."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Family(NamedTuple):
    """A child's score with some parents.

    Attributes:
        gains: By column, what adding it as a parent or dropping it gains; -inf if not allowed.
        better: The columns with a gain, best first.
    """

    score: float
    gains: list[float]
    better: list[int]


def ranked(score: float, gains: Floats, tolerance: float) -> Family:
    """Order the gains; those that differ only by rounding go by column."""
    steps = np.rint(gains / -tolerance)
    order = steps.argsort(kind="stable")[: np.count_nonzero(steps < 0)]
    return Family(score, gains.tolist(), order.tolist())


class Scorer:
    """Scores in nats on one set of rows, each family computed once.

    Args:
        movable: For each child, the columns that may be added or dropped as its parents.
    """

    def __init__(
        self, rows: Rows, sizes: Sequence[int], score: str, movable: Mapping[int, int]
    ) -> None:
        if score not in SCORES:
            raise KeylessError(f"There is no score {score!r}. {suggest(score, SCORES)}")
        self.size = rows.effective_size
        self.tolerance = 1e-9 * max(self.size, 1.0)
        self._kind = SCORES[score]
        self._penalty = {"bic": log(max(self.size, 1.0)) / 2, "aic": 1.0}.get(score, 0.0)
        self._known = np.empty(0)
        self._sizes = sizes
        self._columns = np.array(rows.columns)
        self._place = {column: place for place, column in enumerate(rows.columns)}
        self._counter = Counter(rows, sizes)
        self._movable = movable
        self._families: dict[tuple[int, int], Family] = {}

    def family(self, child: int, parents: int) -> Family:
        found = self._families.get((child, parents))
        if found is None:
            found = self._families[child, parents] = self._compute(child, parents)
        return found

    def _compute(self, child: int, parents: int) -> Family:
        columns = [*members(parents), child]
        cells = prod(self._sizes[column] for column in columns)
        family = np.array([self._place[column] for column in columns])
        movable = self._movable[child]
        added = [
            c
            for c in members(movable & ~parents)
            if c in self._place and cells * self._sizes[c] <= MOST_CELLS
        ]
        candidates = np.array([self._place[c] for c in added], np.int64)
        counts = np.zeros(cells * (2 + sum(self._sizes[c] for c in added)))
        self._counter.fill(family, candidates, cells, counts)
        local = np.full(len(self._columns), -np.inf)
        score = score_neighbours(
            counts,
            self._counter.sizes,
            family,
            candidates,
            self._kind,
            self._penalty,
            self._known,
            local,
        )
        gains = np.full(len(self._sizes), -np.inf)
        gains[self._columns] = local
        gains[list(members(parents & ~movable))] = -np.inf
        return ranked(score, gains, self.tolerance)
