"""What an answer estimates: a smooth function of a few population totals.

Its influence function is then a signed sum of those totals' terms (Deville, Survey Methodology
25(2), 1999), from which every variance is taken last.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations_with_replacement
from math import erfc, sqrt
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.codebook import Column
from keyless.core.numbers import Unit
from keyless.core.partition import Partition
from keyless.core.rows import Floats
from keyless.query.question import ONE, ZERO, Question, Total

if TYPE_CHECKING:
    from keyless.query.uncertainty.frechet import Frechet

UNBOUNDED = 1e100
"""Stands for an end that cannot be had, and unlike infinity can be multiplied by 0."""
_CERTAIN = 1e-9

Sums = Callable[[Total], Floats]
"""Gives each total, among those who meet the evidence."""


class Interval(NamedTuple):
    low: Floats
    high: Floats

    def around(self, estimate: Floats) -> "Interval":
        """Widen it, where need be, to hold an estimate."""
        return Interval(np.minimum(self.low, estimate), np.maximum(self.high, estimate))

    def times(self, factor: Floats | float) -> "Interval":
        """Scale it by a factor that is not negative."""
        return Interval(self.low * factor, self.high * factor)


@dataclass(frozen=True, eq=False)
class Influence:
    """One person's influence on an answer: each total's term times its coefficient, summed."""

    totals: Sequence[Total]
    coefficients: Sequence[Floats]

    @cached
    def pairs(self) -> list[tuple[Floats, Total, Total, Total]]:
        """The terms of its square: a coefficient, two totals and their product."""

        both = enumerate(zip(self.coefficients, self.totals, strict=True))
        return [
            (a * a if i == j else 2 * a * b, first, second, first * second)
            for (i, (a, first)), (j, (b, second)) in combinations_with_replacement(both, 2)
        ]

    def varying_with(self, columns: Collection[int], question: Question) -> "Influence":
        """Leave out the totals that some columns do not enter, and so do not covary with."""
        if not question.evidence.keys().isdisjoint(columns):
            return self
        kept = [p for p, total in enumerate(self.totals) if not total.columns.isdisjoint(columns)]
        if len(kept) == len(self.totals):
            return self
        return Influence([self.totals[p] for p in kept], [self.coefficients[p] for p in kept])

    def mean(self, sums: Sums) -> Floats:
        terms = zip(self.coefficients, self.totals, strict=True)
        return _added([coefficient * sums(total) for coefficient, total in terms])

    def square(self, moment: Callable[[Total, Total, Total], Floats]) -> Floats:
        """Add up its square, from a second moment of each two totals and their product."""
        return np.maximum(_added([by * moment(a, b, both) for by, a, b, both in self.pairs]), 0)


def _added(terms: Sequence[Floats]) -> Floats:
    return reduce(np.add, terms or [ZERO])


@dataclass(frozen=True, eq=False)
class Estimand(ABC):
    """A kind of figure. A new kind says what it is made of here, and gets all three ranges."""

    question: Question
    level: float = field(default=0.95, kw_only=True)

    @cached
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

    def subject(self, names: Sequence[str]) -> str:
        """Say what is estimated, given the names of all columns."""
        return f"{self.name} of {' and '.join([names[c] for c in self.question.measured])}"

    @property
    def last_axis(self) -> Column | None:
        """What tells its figures apart, if a cell has several."""
        return None

    @property
    def groups(self) -> Sequence[Total]:
        """The people whom each of its figures is about. A comparison has two sets."""
        return [self.question.group]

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

    def interval(self, estimate: Floats, variance: Floats, rows: Floats) -> Interval:
        """Return the confidence interval. `rows` is the effective number in each group."""
        margin = self.z * np.sqrt(variance)
        return Interval(estimate - margin, estimate + margin)

    def dispersion(self, estimate: Floats) -> Floats:
        """How its variance changes with its value, up to a factor."""
        return ONE

    @property
    def pivot(self) -> "Estimand":
        """The figure whose ranges are computed, and then inverted to give this one's."""
        return self

    def inverted(self, span: Interval, sums: Sums, is_bound: bool) -> Interval:
        """Turn a range of the pivot into one of this figure."""
        return span


def wilson(shares: Floats, variance: Floats, rows: Floats, z: float) -> Interval:
    """Wilson's interval, at the size that the variance implies."""
    spread = shares * (1 - shares)
    inverse = variance / np.maximum(spread, _CERTAIN)
    if (spread <= _CERTAIN).any():
        # A share of 0 or 1 has no variance of its own, so it takes the size of its group.
        inverse = np.where(spread > _CERTAIN, inverse, 1 / np.maximum(rows, 1e-150))
    pull = np.minimum(z**2 * inverse, 1e12)
    centre = (shares + pull / 2) / (1 + pull)
    half: Floats = np.sqrt(pull * np.maximum(spread, 0) + pull**2 / 4) / (1 + pull)
    # A cell that expects so few rows may well have none (Brown, Cai and DasGupta, 2001).
    few = -np.log(erfc(z / sqrt(2))) * inverse
    low = np.where(shares < few, 0, centre - half)
    return Interval(low, np.where(1 - shares < few, 1, centre + half)).around(shares)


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

    def interval(self, estimate: Floats, variance: Floats, rows: Floats) -> Interval:
        return wilson(estimate, variance, rows, self.z)

    def dispersion(self, estimate: Floats) -> Floats:
        return np.abs(estimate * (1 - estimate)) + 1e-3


@dataclass(frozen=True, eq=False)
class Amount:
    """One of a question's amounts, within its groups."""

    question: Question
    column: int

    @cached
    def total(self) -> Total:
        return self.question.group * Total(powers={self.column: 1})

    @property
    def partition(self) -> Partition:
        return self.question.partitions[self.column]

    @property
    def unit(self) -> Unit:
        assert self.partition.numbers
        return self.partition.numbers.unit

    def event(self, holds: NDArray[np.bool_]) -> Total:
        """Return the total of some events, given as (parts with numbers, events)."""
        factor = np.zeros((len(self.partition), holds.shape[1]))
        factor[: len(holds)] = holds
        return self.question.group * Total(factors={self.column: factor})

    def mean_bounds(self, frechet: "Frechet") -> Interval:
        """A mean is the least value, plus each further step times the share that reaches it."""
        ends = []
        for end, by_part in enumerate(self.partition.extents):
            steps = np.unique(by_part)
            reaching = frechet.share(self.event(by_part[:, None] >= steps), end)
            ends.append(steps[0] + reaching[..., 1:] @ (steps[1:] - steps[:-1])[:, None])
        return Interval(*ends)

    def limits(self, possible: Sums) -> Interval:
        """The least and the greatest value that a member of each group can have."""
        least, most = self.partition.extents
        is_possible = possible(self.event(np.eye(len(least), dtype=bool))) > 0
        low = np.where(is_possible, least, most.max()).min(axis=-1, keepdims=True)
        return Interval(low, np.where(is_possible, most, least.min()).max(axis=-1, keepdims=True))


class OfAmount(Estimand):
    """A figure about the question's first amount, in its unit and within its limits."""

    @cached
    def amount(self) -> Amount:
        return Amount(self.question, self.question.amounts[0])

    @property
    def unit(self) -> Unit:
        return self.amount.unit

    def limits(self, possible: Sums) -> Interval:
        return self.amount.limits(possible)


class Mean(OfAmount, _GroupMean):
    """The mean of the one amount in each group."""

    name = "Mean"

    @property
    def numerator(self) -> Total:
        return self.amount.total

    def bounds(self, frechet: "Frechet") -> Interval:
        return self.amount.mean_bounds(frechet)
