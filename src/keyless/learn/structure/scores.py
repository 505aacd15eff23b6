"""Scoring a family, and every family one parent away from it, on one set of rows."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import log
from typing import NamedTuple

import numpy as np

from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import OptionError, suggest
from keyless.kernels import families
from keyless.kernels.families import BDEU, K2, LIKELIHOOD
from keyless.learn.counts import RowCounter, set_keys, table_cells

SCORES = {"k2": K2, "bic": LIKELIHOOD, "aic": LIKELIHOOD, "bdeu": BDEU}
MOST_CELLS = 1 << 20
"""No table of a family is larger."""

_KNOWN_COUNTS = 1 << 14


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
        record: Where its scorer's store has it.
    """

    score: float
    gains: Sequence[float]
    better: list[int]
    record: int = 0


def ranked(gains: Floats, tolerance: float) -> Family:
    """Return a family of which only the gains are known."""
    better = np.empty(len(gains), np.int64)
    return Family(0.0, gains.data, better[: families.rank(gains, tolerance, better)].tolist())


class Scorer:
    """Scores in nats on one set of rows.

    Args:
        movable: For each child, the columns that may be added or dropped as its parents.

    Attributes:
        places: Each column's place among the rows', by which the kernels know it.
    """

    def __init__(
        self, rows: Rows, sizes: Sequence[int], score: str, movable: Mapping[int, int]
    ) -> None:
        if score not in SCORES:
            raise OptionError(f"There is no score {score!r}. {suggest(score, SCORES)}")
        self.size = rows.effective_size
        self.tolerance = 1e-9 * max(self.size, 1.0)
        self.counter = counter = RowCounter(rows, sizes)
        self.places = {column: place for place, column in enumerate(rows.columns)}
        self._width = len(sizes)
        length = len(sizes) // 8 + 1
        held = b"".join(movable.get(c, 0).to_bytes(length, "little") for c in rows.columns)
        bits = np.frombuffer(held, np.uint8).reshape(-1, length)
        self.movable = np.unpackbits(bits, axis=1, bitorder="little").take(counter.columns, 1) > 0
        self.keys = set_keys(len(self.places))
        self._penalty = {"bic": log(max(self.size, 1.0)) / 2, "aic": 1.0}.get(score, 0.0)
        terms = _cell_terms(SCORES[score], counter), SCORES[score], self._penalty, self.tolerance
        self._rule = self.keys, counter.sizes, self.movable, *terms
        self._levels: list[int] = counter.sizes.tolist()
        self._barred = np.full(len(self.places), -np.inf)
        self._forget()

    def _forget(self) -> None:
        self.store = np.zeros(families.FIRST, np.int64)
        self.store[families.END] = families.FIRST
        self._families: dict[tuple[int, int], Family] = {}
        self._candidates: dict[int, tuple[Indices, list[int]]] = {}

    @property
    def scored(self) -> int:
        """The families computed so far: a measure of effort that is the same on every machine."""
        return int(self.store[families.SCORED])

    def family(self, child: int, parents: int) -> Family:
        found = self._families.get((child, parents))
        if found is None:
            found = self._families[child, parents] = self._compute(child, parents)
        return found

    def record(self, family: Indices) -> tuple[int, Floats]:
        """Score some places, the child last. Return their record, and the gains by place."""
        if self.store.item(families.END) + families.HEAD + 3 * len(self._levels) > len(self.store):
            self.store = np.append(
                self.store, np.zeros(len(self.store) + 3 * len(self._levels), int)
            )
        gains, candidates = self._barred.copy(), self._hopeful(family.tolist())
        while True:
            table = self.counter.table(family, candidates, True)
            if at := families.score(self.store, *self._rule, family, candidates, gains, *table):
                return at, gains
            candidates = candidates[table[0] :]

    def narrow(self, graph: Mapping[int, int], most: int) -> None:
        """Leave each child the `most` candidates that gain most, and those for which it is one.

        This is the sparse candidate method (Friedman, Nachman and Pe'er, 1999).
        """
        close = np.zeros_like(self.movable)
        for child, parents in graph.items():
            _, gains = self.record(self._placed(child, parents))
            steps = np.rint(gains / -self.tolerance)
            (best,) = (steps <= np.sort(steps)[:most].max()).nonzero()
            best = best[steps[best].argsort(kind="stable")[:most]]
            close[self.places[child], best] = True
        self.movable &= close | close.T
        self._forget()

    def _placed(self, child: int, parents: int) -> Indices:
        return np.array([self.places[column] for column in (*members(parents), child)])

    def _compute(self, child: int, parents: int) -> Family:
        at, gains = self.record(self._placed(child, parents))
        score, better = families.read(self.store, at)
        if len(gains) < self._width:
            local, gains = gains, np.full(self._width, -np.inf)
            gains[self.counter.columns], better = local, self.counter.columns[better]
        return Family(score, gains.data, better.tolist(), at)

    def _hopeful(self, family: list[int]) -> Indices:
        """Return a child's possible parents, less those whose table cannot repay its penalty."""
        child, levels = family[-1], self._levels
        if child not in self._candidates:
            places = self.counter.by_size[self.movable[child].take(self.counter.by_size)]
            self._candidates[child] = places, self.counter.sizes[places].tolist()
        (places, sizes), cells = self._candidates[child], table_cells([levels[c] for c in family])
        end, charge = len(sizes), self._penalty * (cells - cells // levels[child])
        while end and (
            cells * (size := sizes[end - 1]) > MOST_CELLS
            or charge * (size - 1) > self.size * log(min(size, levels[child]))
        ):
            end = bisect_left(sizes, size)
        return places[:end]


def _cell_terms(kind: int, counter: RowCounter) -> Floats:
    """Tabulate what a cell adds to the score for small whole counts, to spare the logarithms."""
    if counter.unit != 1 or kind == BDEU:
        return np.empty(0)
    counts = np.arange(min(counter.rows.effective_size + 1, _KNOWN_COUNTS))
    logs = np.log(np.maximum(counts, 1))
    terms: Floats = counts * logs if kind == LIKELIHOOD else np.cumsum(logs)
    return terms
