"""Counts and totals, which grow with the population's size. That size is taken as known."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.numbers import Unit
from keyless.core.rows import Floats
from keyless.query.estimand import Amount, Estimand, Influence, Interval, Sums, wilson
from keyless.query.estimation import Chance
from keyless.query.question import Total
from keyless.query.uncertainty.frechet import HIGH, LOW, Frechet, together


@dataclass(frozen=True, eq=False)
class _Scaled(Estimand):
    """A total over the `size` people of the population, of whom `chance` meet the evidence."""

    size: float
    chance: Chance

    @property
    def unit(self) -> Unit:
        return "number"

    @property
    @abstractmethod
    def term(self) -> Total: ...

    def value(self, sums: Sums) -> Floats:
        return self.size * self.chance.share * sums(self.term)

    def influence(self, sums: Sums) -> Influence:
        return Influence([self.term], [np.full(1, self.size * self.chance.share)])

    def _with_chance(self, estimate: Floats, variance: Floats) -> Floats:
        return variance + estimate**2 * self.chance.relative_variance

    def _people(self, frechet: Frechet, event: Total) -> Interval:
        """Fréchet's bounds on the number who are in an event and meet the evidence."""
        spans = [margin.up_from(margin.known(event), event) for margin in frechet.margins]
        ends = (together([span[end] for span in spans], end) for end in (LOW, HIGH))
        return Interval(*(frechet.cells.total(event, end) for end in ends)).times(self.size)


class Count(_Scaled):
    """The number of people in each group."""

    name = "Count"

    def subject(self, names: Sequence[str]) -> str:
        return self.name

    @property
    def term(self) -> Total:
        return self.question.group

    def bounds(self, frechet: Frechet) -> Interval:
        return self._people(frechet, self.term)

    def limits(self, possible: Sums) -> Interval:
        return Interval(np.zeros(1), np.where(possible(self.term) > 0, self.size, 0))

    def interval(self, estimate: Floats, variance: Floats, rows: Floats) -> Interval:
        variance = self._with_chance(estimate, variance) / self.size**2
        everyone = np.full(1, np.inf)
        return wilson(estimate / self.size, variance, everyone, self.z).times(self.size)


class Sum(_Scaled):
    """The sum of the one amount over each group."""

    name = "Total"

    @cached
    def amount(self) -> Amount:
        return Amount(self.question, self.question.amounts[0])

    @property
    def term(self) -> Total:
        return self.amount.total

    def bounds(self, frechet: Frechet) -> Interval:
        """A total is each step away from 0 times the people who reach it: gains, less losses."""

        def part(values: Floats, end: int) -> Floats:
            steps = np.unique(values[values > 0])
            if not len(steps):
                return np.zeros(1)
            reaching = self._people(frechet, self.amount.event(values[:, None] >= steps))[end]
            return np.asarray(reaching @ np.diff(steps, prepend=0)[:, None])

        least, most = self.amount.partition.extents
        return Interval(part(least, 0) - part(-least, 1), part(most, 1) - part(-most, 0))

    def limits(self, possible: Sums) -> Interval:
        return self.amount.limits(possible).around(np.zeros(1)).times(self.size)

    def interval(self, estimate: Floats, variance: Floats, rows: Floats) -> Interval:
        return super().interval(estimate, self._with_chance(estimate, variance), rows)
