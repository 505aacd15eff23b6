"""The ratio of two amounts' totals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from keyless._util.threads import cached
from keyless.core.numbers import Unit
from keyless.core.rows import Floats
from keyless.query.estimand import UNBOUNDED, Amount, Estimand, Influence, Interval, Sums

if TYPE_CHECKING:
    from keyless.query.uncertainty.frechet import Frechet


class Ratio(Estimand):
    """The total of the first amount over that of the second, in each group."""

    name = "Ratio"

    @property
    def unit(self) -> Unit:
        return "number"

    def subject(self, names: Sequence[str]) -> str:
        return f"{self.name} of {' to '.join(names[c] for c in self.question.amounts)}"

    @cached
    def amounts(self) -> list[Amount]:
        return [Amount(self.question, column) for column in self.question.amounts]

    def value(self, sums: Sums) -> Floats:
        above, below = (sums(amount.total) for amount in self.amounts)
        return np.where(below == 0, UNBOUNDED, above * _inverse(below))

    def influence(self, sums: Sums) -> Influence:
        inverse = _inverse(sums(self.amounts[1].total))
        totals = [amount.total for amount in self.amounts]
        return Influence(totals, (inverse, -self.value(sums) * inverse))

    def bounds(self, frechet: "Frechet") -> Interval:
        return _quotient(*(amount.mean_bounds(frechet) for amount in self.amounts))

    def limits(self, possible: Sums) -> Interval:
        return _quotient(*(amount.limits(possible) for amount in self.amounts))


def _inverse(values: Floats) -> Floats:
    return np.asarray((values != 0) / np.where(values == 0, 1, values))


def _quotient(above: Interval, below: Interval) -> Interval:
    """Divide one range by another. An end is open where the divisor can come near 0."""
    corners = np.broadcast_arrays(*(a * _inverse(b) for a in above for b in below))
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    holds_zero = (below.low <= 0) & (below.high >= 0)
    is_positive = (above.low >= 0) & (below.low >= 0)
    lowest = np.where(is_positive, above.low * _inverse(below.high), -UNBOUNDED)
    return Interval(np.where(holds_zero, lowest, low), np.where(holds_zero, UNBOUNDED, high))
