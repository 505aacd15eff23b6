"""Scoring a family, and every family one parent away from it, on one set of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import log
from typing import NamedTuple

import numpy as np

from keyless._util.threads import parallel_map, thread_count
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import OptionError, suggest
from keyless.kernels.scoring import BDEU, K2, LIKELIHOOD, score_neighbours
from keyless.learn.counts import (
    MOST_BITSET_LEVELS,
    WORK_WORTH_THREADS,
    RowCounter,
    table_cells,
)

SCORES = {"k2": K2, "bic": LIKELIHOOD, "aic": LIKELIHOOD, "bdeu": BDEU}
MOST_CELLS = 1 << 20
"""The search adds no parent that would make a family's table larger."""

_CELLS_AT_ONCE = 1 << 21
_KNOWN_COUNTS = 1 << 14
_WORK_OF_A_CALL = 50_000


@lru_cache(maxsize=4096)
def members(mask: int) -> tuple[int, ...]:
    """Return the columns in a set that is held as the bits of an integer, ascending."""
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return tuple(found)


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


class _Group(NamedTuple):
    """Candidate parents that are counted in one pass."""

    places: Indices
    levels: int
    largest: int


class Scorer:
    """Scores in nats on one set of rows, each family computed once.

    Args:
        movable: For each child, the columns that may be added or dropped as its parents.
        counter: One on the same rows that other work also uses.

    Attributes:
        work: A measure of the time spent so far that is the same on every machine.
    """

    def __init__(
        self,
        rows: Rows,
        sizes: Sequence[int],
        score: str,
        movable: Mapping[int, int],
        counter: RowCounter | None = None,
    ) -> None:
        if score not in SCORES:
            raise OptionError(f"There is no score {score!r}. {suggest(score, SCORES)}")
        if rows.weights is not None and np.allclose(rows.mass, 1, rtol=0, atol=1e-12):
            rows, counter = replace(rows, weights=None, squares=None), None
        self.size = rows.effective_size
        self.tolerance = 1e-9 * max(self.size, 1.0)
        self.work = 0.0
        self._penalty = {"bic": log(max(self.size, 1.0)) / 2, "aic": 1.0}.get(score, 0.0)
        self._terms = SCORES[score], self._penalty, _cell_terms(SCORES[score], rows)
        self._sizes = sizes
        self._columns = np.array(rows.columns, np.int64)
        self._place = {column: place for place, column in enumerate(rows.columns)}
        self._barred = np.full(len(sizes), -np.inf)
        self._counter = counter or RowCounter(rows, sizes)
        self._bits = self._counter.bitsets()
        self._all_levels = int(self._counter.sizes.sum())
        self._cheap_cells = min(max(len(rows), 30_000), MOST_CELLS)
        self._movable = movable
        self._groups: dict[int, list[_Group]] = {}
        self._families: dict[tuple[int, int], Family] = {}

    def family(self, child: int, parents: int) -> Family:
        found = self._families.get((child, parents))
        if found is None:
            found = self._families[child, parents] = self._compute(child, parents)
        return found

    def _compute(self, child: int, parents: int) -> Family:
        columns = [*members(parents), child]
        levels = [self._sizes[column] for column in columns]
        cells = table_cells(levels)
        family = np.array([self._place[column] for column in columns])
        local = self._barred[: len(self._columns)].copy()
        bits = self._bits if max(levels) <= MOST_BITSET_LEVELS else None

        def score(group: _Group, fill: Callable[..., None] = self._counter.by_rows) -> float:
            counts = np.zeros(cells * (group.levels + 2))
            fill(family, group.places, cells, counts)
            sizes = self._counter.sizes
            return score_neighbours(counts, sizes, family, group.places, *self._terms, local)

        groups = self._candidates(child)
        if cells * self._all_levels > self._cheap_cells:
            groups = self._affordable(groups, family, cells)
        for group in groups:
            work = self._counter.work(len(group.places))
            if bits and group.largest <= MOST_BITSET_LEVELS and (less := bits.work(cells)) < work:
                own, work = score(group, bits.fill), less
            elif work + cells * group.levels < WORK_WORTH_THREADS:
                own = score(group)
            else:
                shares = np.array_split(group.places, thread_count())
                own, *_ = parallel_map(score, map(self._group, shares))
            self.work += work + cells * group.levels + _WORK_OF_A_CALL
        gains = local
        if len(local) < len(self._barred):
            gains = self._barred.copy()
            gains[self._columns] = local
        for fixed in members(parents & ~self._movable[child]):
            gains[fixed] = -np.inf
        return ranked(own, gains, self.tolerance)

    def _candidates(self, child: int) -> list[_Group]:
        """Group a child's possible parents: those with bitsets, then any others."""
        if child not in self._groups:
            movable = self._movable[child]
            places = np.flatnonzero([movable >> column & 1 for column in self._place])
            wide = self._counter.sizes[places] > MOST_BITSET_LEVELS
            parts = [places[~wide], places[wide]] if self._bits and wide.any() else [places]
            self._groups[child] = [self._group(part) for part in parts]
        return self._groups[child]

    def _affordable(self, groups: list[_Group], family: Indices, cells: int) -> list[_Group]:
        """Leave out parents whose table is too large or cannot repay its penalty; bound memory."""
        sizes = self._counter.sizes
        levels = sizes[family[-1]]
        penalty = self._penalty * (cells - cells // levels) * (sizes - 1)
        hopeful = penalty <= self.size * np.log(np.minimum(sizes, levels))
        hopeful &= cells * sizes <= MOST_CELLS
        hopeful[family] = False
        kept = []
        for group in groups:
            places = group.places[hopeful[group.places]]
            batch = np.cumsum(sizes[places]) * cells // _CELLS_AT_ONCE
            kept += [self._group(p) for p in np.split(places, np.flatnonzero(np.diff(batch)) + 1)]
        return kept

    def _group(self, places: Indices) -> _Group:
        levels = self._counter.sizes[places].tolist()
        return _Group(places, sum(levels), max(levels, default=0))


def _cell_terms(kind: int, rows: Rows) -> Floats:
    """Tabulate what a cell adds to the score for small whole counts, to spare the logarithms."""
    if rows.weights is not None or kind == BDEU:
        return np.empty(0)
    counts = np.arange(min(len(rows) + 1.0, _KNOWN_COUNTS))
    logs = np.log(np.maximum(counts, 1))
    terms: Floats = counts * logs if kind == LIKELIHOOD else np.cumsum(logs)
    return terms
