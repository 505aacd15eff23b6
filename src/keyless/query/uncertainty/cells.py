"""A question broken down by the cells of some matching variables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices
from keyless.query.estimand import Sums
from keyless.query.inference import LevelEngine
from keyless.query.question import EVERYONE, ONE, Question, Total, product
from keyless.query.tabulation import Tabulation

_MOST_SIDE_CELLS = 500


class MatchingCells:
    """The cells of some columns, within which the question's other columns are tabulated.

    Attributes:
        pinned: Further columns of evidence that are held fixed with them, for being too many
            to tabulate.
    """

    def __init__(self, engine: LevelEngine, columns: Collection[int]) -> None:
        self.question, self._engine = engine.question, engine
        self.network = engine.network
        self.pinned = _overflow(self.question, columns)
        self.columns = tuple(sorted({*columns, *self.pinned}))
        self._strata = engine.strata(self.columns)
        self._weights = np.asfortranarray(self._strata.weights[..., None])
        self._sides: dict[tuple[int, ...], Tabulation] = {}
        self._chances: dict[frozenset[Tabulation], float] = {}
        self._axes = [column for column in self.question.axes if column in self.columns]

    def side(self, columns: Iterable[int]) -> Tabulation:
        """Tabulate some columns within the cells, leaving out any that the cells fix."""
        wanted = tuple(sorted(set(columns).difference(self.columns)))
        if wanted not in self._sides:
            if wanted:
                table, cells = self._engine.within(self._strata, wanted), self._weights.shape[:-1]
                self._sides[wanted] = Tabulation.of_moments(self.question, wanted, table, cells)
            else:
                self._sides[wanted] = Tabulation.of(self.question, (), np.ones(1))
        return self._sides[wanted]

    def total(
        self, total: Total, *values: Floats, apart: tuple[Indices, int] | None = None
    ) -> Floats:
        """Sum a product of values over the cells, by their weights and their factors of a total.

        The last value is never multiplied out. `apart` numbers each cell's class, among so many,
        which then have a sum each.
        """
        question, strata, found = self.question, self._strata, self._weights
        if exact := [column for column in total.powers if column in strata.numbers]:
            powers = dict(total.powers)
            for column in exact:
                found = found * strata.numbers[column][..., None] ** powers.pop(column)
            total = Total(total.axes, powers, total.factors)
        for column in self.columns:
            if column in total.powers or column in total.factors:
                factor = question.factor(total, column)
                assert factor is not None
                found = np.multiply(found, factor[strata.parts[column]], order="F")
        *others, last = [value for value in values if value is not ONE] or [ONE]
        for value in others:
            found = found * value
        if apart:
            found = _by_class(found * last, *apart)
        elif len(last) > 1:
            found = np.vecdot(found, last, axis=0)[None]  # type: ignore[call-overload]
        else:
            found = np.add.reduce(found, 0, keepdims=True) * last
        for column in self._axes:
            found = question.collapsed(found, total, column, question.dimension(column))
        return found

    def average(self, values: Floats) -> Floats:
        """Return what some values would be if the cells told nothing about them."""
        sums = ((self._weights * v).sum(axis=0, keepdims=True) for v in (values, 1))
        return np.asarray(next(sums) / (next(sums) + 1e-300))

    def chance(self, sides: Sequence[Tabulation]) -> float:
        """The probability of the evidence, given independent sides that hold all other columns."""
        if (key := frozenset(sides)) not in self._chances:
            found = self.total(EVERYONE, *(side(EVERYONE) for side in sides))
            self._chances[key] = max(found.item(), 1e-40)
        return self._chances[key]

    def sums(self, sides: Sequence[Tabulation]) -> Sums:
        """Return the totals that such sides imply, among those who meet the evidence."""
        chance = self.chance(sides)
        return lambda total: self.total(total, *(side(total) for side in sides)) / chance

    def levels(self, column: int, side: Tabulation | None = None) -> NDArray[Any]:
        """Return a column's level in each cell, to broadcast with figures or a side's shares."""
        return self._placed(column, self._engine.partition(column).levels, side)

    def factor(self, factors: Mapping[int, Floats], side: Tabulation | None = None) -> Floats:
        """Multiply together factors by level, over the cells' columns or else over a side's."""
        columns = sorted(factors.keys() & (side.columns if side else self.columns))
        by_part = {c: factors[c][self._engine.partition(c).levels] for c in columns}
        return product([self._placed(column, own, side) for column, own in by_part.items()])

    def _placed(self, column: int, by_part: NDArray[Any], side: Tabulation | None) -> NDArray[Any]:
        if side and column in side.columns:
            return side.along(column, by_part)
        found: NDArray[Any] = by_part[self._strata.parts[column]]
        rank = side.shares.ndim if side else self.question.rank
        return found.reshape(found.shape + (1,) * (rank - found.ndim))


def _by_class(values: Floats, classes: Indices, count: int) -> Floats:
    values, classes = np.broadcast_arrays(values, classes)
    width = values[0].size
    places = classes.reshape(-1, width) * width + np.arange(width)
    sums = np.bincount(places.ravel(), values.ravel(), count * width)
    return np.asarray(sums.reshape(count, *values.shape[1:]), float)


def _overflow(question: Question, columns: Collection[int]) -> list[int]:
    cells, pinned = 1, []
    for column in sorted(
        set(question.evidence).difference(columns, question.axes, question.amounts)
    ):
        size = len(question.partitions[column])
        if cells == 1 or cells * size <= _MOST_SIDE_CELLS:
            cells *= size
        else:
            pinned.append(column)
    return pinned
