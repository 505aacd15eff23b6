"""Choosing and fitting the terms of one response: what every kind of conditional is built from.

A `TermLearner` knows a child, its rows, and the columns that may be its parents. Each method
chooses among those columns, shrinks their effects by a tuned prior, and returns a `Product` of
terms and curves, which `core.odds.evaluate` turns into a vector for each row:

    rows = learner.rows                               # distinct; `rows.mass` weighs them
    held = rows.take(has_number)                      # any subset, or reweighting, will do
    location = learner.gaussian(held, score)          # one output: exp(the score's mean)
    residual = score - np.log(evaluate(location, held)[:, 0])
    classes = learner.classes(held, codes, 5, among=location.columns)
    tilt = learner.levels(offset)                     # odds that multiply (rows, levels) offsets

`among` narrows the candidates, which saves time. A response with nothing to explain it gets one
term without parents, so `product.columns` is then empty.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keyless.core.ipf import ipf
from keyless.core.network import Conditional, Product, Term
from keyless.core.rows import Floats, Rows
from keyless.learn.calibrate import constraint_on
from keyless.learn.cells import Cells
from keyless.learn.settings import Settings


@dataclass(frozen=True, eq=False)
class TermLearner:
    """Fits responses that belong to one child.

    Attributes:
        rows: The distinct, complete rows of the child's block, with their exact numbers.
        earlier: Every column that may be a parent, those with most evidence first.
        shared: The columns that several tables hold.
    """

    child: int
    rows: Rows
    sizes: Sequence[int]
    settings: Settings
    earlier: Sequence[int]
    shared: Collection[int]
    _by_level: Callable[[], Conditional]

    def levels(self, offset: Floats | None = None) -> Product:
        """Fit the child's own levels on `self.rows`, as odds that multiply a base measure."""
        if offset is None:
            return self._by_level()
        return self.classes(self.rows, self.rows[self.child], self.sizes[self.child], offset)

    def classes(
        self,
        rows: Rows,
        codes: NDArray[np.integer],
        count: int,
        offset: Floats | None = None,
        among: Collection[int] | None = None,
    ) -> Product:
        """Fit the odds of `count` classes, as they multiply a (rows, count) base measure."""
        cells = Cells(rows, self.sizes, [(), *((c,) for c in self._candidates(among))])
        seen = cells.split(cells.total(np.eye(count)[codes] * rows.mass[:, None]))
        start = np.ones((len(rows), count)) if offset is None else offset + 1e-12
        constraints = [
            constraint_on(rows, self.sizes, group, totals, 30 if group else 1e-9)
            for group, totals in zip(cells.groups, seen, strict=True)
        ]
        start = start * (rows.mass / start.sum(axis=1))[:, None]
        return Product(cells.terms(np.concatenate(ipf(start, constraints, 1e-3).factors)))

    def gaussian(
        self, rows: Rows, response: Floats, among: Collection[int] | None = None
    ) -> Product:
        """Fit the mean of a response of about unit size. The one output is exp(mean)."""
        mean = rows.mass @ response / rows.effective_size
        left = response - mean
        effects = {c: np.zeros(self.sizes[c]) for c in self._candidates(among)}
        for column in list(effects) * 4:
            left = left + effects[column][rows[column]]
            sums, mass = (
                np.bincount(rows[column], by, self.sizes[column])
                for by in (rows.mass * left, rows.mass)
            )
            effects[column] = sums / (mass + 10) * (mass >= 5)
            left = left - effects[column][rows[column]]
        terms = (Term((c,), np.exp(effect)[:, None], "logit") for c, effect in effects.items())
        return Product((Term((), np.exp([mean]), "logit"), *terms))

    def _candidates(self, among: Collection[int] | None) -> list[int]:
        return [column for column in self.earlier if among is None or column in among][:12]
