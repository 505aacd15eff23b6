"""What an answer estimates: a smooth function of a few population totals.

Its influence function is then a signed sum of those totals' terms (Deville, Survey Methodology
25(2), 1999), from which every variance is taken last.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keyless._util.threads import cached
from keyless.core.numbers import Unit
from keyless.core.rows import Floats
from keyless.query.question import Question, Total

if TYPE_CHECKING:
    from keyless.query.uncertainty.frechet import Frechet

Z95 = 1.959964
_CERTAIN = 1e-9

Sums = Callable[[Total], Floats]
"""Gives each total, among those who meet the evidence."""


class Interval(NamedTuple):
    low: Floats
    high: Floats

    def around(self, estimate: Floats) -> "Interval":
        """Widen it, where need be, to hold an estimate."""
        return Interval(np.minimum(self.low, estimate), np.maximum(self.high, estimate))


@dataclass(frozen=True, eq=False)
class Influence:
    """One person's influence on an answer: each total's term times its coefficient, summed."""

    totals: Sequence[Total]
    coefficients: Sequence[Floats]

    @cached
    def pairs(self) -> list[tuple[Floats, Total, Total, Total]]:
        """The terms of its square: a coefficient, two totals and their product."""

        def terms() -> Iterator[tuple[Floats, Total, Total, Total]]:
            both = enumerate(zip(self.coefficients, self.totals, strict=True))
            for (i, (a, first)), (j, (b, second)) in combinations_with_replacement(both, 2):
                yield a * b * (1 if i == j else 2), first, second, first * second

        return list(terms())

    def mean(self, sums: Sums) -> Floats:
        terms = zip(self.coefficients, self.totals, strict=True)
        return np.asarray(sum(coefficient * sums(total) for coefficient, total in terms))

    def square(self, moment: Callable[[Total, Total, Total], Floats]) -> Floats:
        """Add up its square, from a second moment of each two totals and their product."""
        squares = sum(coefficient * moment(*totals) for coefficient, *totals in self.pairs)
        return np.asarray(np.maximum(squares, 0))


@dataclass(frozen=True, eq=False)
class Estimand(ABC):
    """A kind of figure. A new kind says what it is made of here, and gets all three ranges."""

    question: Question
    level: float = field(default=0.95, kw_only=True)

    @property
    def z(self) -> float:
        """How many standard errors an interval reaches, at its level of confidence."""
        return NormalDist().inv_cdf((1 + self.level) / 2)

    @property
    @abstractmethod
    def name(self) -> str:
        """What a title calls it."""

    @property
    @abstractmethod
    def unit(self) -> Unit | None:
        """What its figures are in; None for shares."""

    @abstractmethod
    def value(self, sums: Sums) -> Floats: ...

    @abstractmethod
    def influence(self, sums: Sums) -> Influence: ...

    @abstractmethod
    def bounds(self, frechet: "Frechet") -> Interval:
        """Return the least and the most that it can be, given bounds on shares."""

    @abstractmethod
    def limits(self, possible: Sums) -> Interval:
        """Return its range if nothing were known, given totals that are 0 where ruled out."""

    def interval(self, estimate: Floats, variance: Floats, rows: Callable[[], Floats]) -> Interval:
        """Return the confidence interval. `rows` gives the effective number in each group."""
        margin = self.z * np.sqrt(variance)
        return Interval(estimate - margin, estimate + margin)

    def dispersion(self, estimate: Floats) -> Floats:
        """How its variance changes with its value, up to a factor."""
        return np.ones(1)


class _GroupMean(Estimand):
    """A total over the size of each group."""

    @property
    @abstractmethod
    def numerator(self) -> Total: ...

    def value(self, sums: Sums) -> Floats:
        return sums(self.numerator) / np.maximum(sums(self.question.group), 1e-300)

    def influence(self, sums: Sums) -> Influence:
        inverse = 1 / np.maximum(sums(self.question.group), 1e-100)
        totals = self.numerator, self.question.group
        return Influence(totals, (inverse, -self.value(sums) * inverse))


class Shares(_GroupMean):
    """The share of each group that is in each cell of the targets."""

    name = "Shares"
    unit = None

    @cached
    def numerator(self) -> Total:
        return Total(frozenset(self.question.axes))

    def bounds(self, frechet: "Frechet") -> Interval:
        return frechet.shares(self.numerator)

    def limits(self, possible: Sums) -> Interval:
        inside = possible(self.numerator)
        is_open = (inside > 0).astype(float)
        return Interval(is_open * (inside == possible(self.question.group)), is_open)

    def interval(self, estimate: Floats, variance: Floats, rows: Callable[[], Floats]) -> Interval:
        """Wilson's interval, at the size that the variance implies."""
        spread = estimate * (1 - estimate)
        inverse = variance / np.maximum(spread, _CERTAIN)
        if (spread <= _CERTAIN).any():
            # A share of 0 or 1 has no variance of its own, so it takes the size of its group.
            inverse = np.where(spread > _CERTAIN, inverse, 1 / np.maximum(rows(), 1e-150))
        pull = np.minimum(self.z**2 * inverse, 1e12)
        centre = (estimate + pull / 2) / (1 + pull)
        half: Floats = np.sqrt(pull * np.maximum(spread, 0) + pull**2 / 4) / (1 + pull)
        return Interval(centre - half, centre + half).around(estimate)

    def dispersion(self, estimate: Floats) -> Floats:
        return np.abs(estimate * (1 - estimate)) + 1e-3


class Mean(_GroupMean):
    """The mean of the one amount in each group."""

    name = "Mean"

    @property
    def unit(self) -> Unit:
        numbers = self.question.partitions[self.question.amounts[0]].numbers
        assert numbers
        return numbers.unit

    @cached
    def numerator(self) -> Total:
        return self.question.group * Total(powers={self.question.amounts[0]: 1})

    def bounds(self, frechet: "Frechet") -> Interval:
        """A mean is the least value, plus each further step times the share that reaches it."""
        ends = []
        for end, by_part in enumerate(self._extents):
            steps = np.unique(by_part)
            reaching = frechet.shares(self._event(by_part[:, None] >= steps))[end]
            ends.append(steps[0] + reaching[..., 1:] @ np.diff(steps)[:, None])
        return Interval(*ends)

    def limits(self, possible: Sums) -> Interval:
        least, most = self._extents
        is_possible = possible(self._event(np.eye(len(least), dtype=bool))) > 0
        low = np.where(is_possible, least, most.max()).min(axis=-1, keepdims=True)
        return Interval(low, np.where(is_possible, most, least.min()).max(axis=-1, keepdims=True))

    @property
    def _extents(self) -> tuple[Floats, Floats]:
        return self.question.partitions[self.question.amounts[0]].extents

    def _event(self, holds: np.ndarray) -> Total:
        """Return the total of some events, given as (parts with numbers, events)."""
        (column,) = self.question.amounts
        words = len(self.question.partitions[column]) - len(holds)
        return self.question.group * Total(
            factors={column: np.pad(1.0 * holds, [(0, words), (0, 0)])}
        )
