"""The two likelihoods that terms are fitted to. Each holds its rows' fit so far.

The moments of cells are as `kernels.tables` takes them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np

from keyless._util.threads import cached
from keyless.core.ipf import level_factors
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, no_evidence
from keyless.kernels.lanes import LANES, blank, padded
from keyless.kernels.odds import gather
from keyless.kernels.tables import add_moments, refit_moments
from keyless.learn.cells import Cells, odds_of
from keyless.learn.conditionals.table import UNSEEN


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The mass that was seen in each row and level, and that which is fitted.

    Both are `padded`, with zeros after the `outputs` levels.
    """

    outputs: int
    mass: Floats
    seen: Floats
    fitted: Floats
    totals: Floats
    _seen_by_cell: dict[Cells, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, seen: Floats, base: Floats) -> Self:
        levels, ones = seen.shape[1], np.ones(seen.shape[1])
        mass, totals = seen @ ones, np.ones(len(seen)) @ seen + UNSEEN
        fitted = padded(base * (mass / (base @ ones))[:, None])
        return cls(levels, mass, padded(seen), fitted, totals)

    @property
    def free(self) -> float:
        """The share of a row's slopes that are free."""
        return 1 - 1 / self.outputs

    def refitted(self, fitted: Floats) -> Self:
        known = self.outputs, self.mass, self.seen
        return type(self)(*known, fitted, self.totals, self._seen_by_cell)

    def after(self, cells: Cells, logits: Floats) -> Self:
        """Add effects, (cells, levels), to the fit."""
        return self.refitted(cells.rescaled(self.fitted, odds_of(logits), self.mass))

    def intercept(self, tolerance: float = 1e-5) -> Floats:
        """Return the further intercept that would give each level its own total."""
        return np.log(level_factors(self.fitted[:, : self.outputs], self.totals, tolerance))[None]

    def centred(self, tolerance: float = 1e-5) -> tuple[Self, Floats]:
        """Add that intercept, and return it too."""
        shift = self.intercept(tolerance)
        return self.after(Cells(no_evidence(len(self.mass)), (), [()]), shift), shift

    def dispersed(self, freedom: float) -> Self:
        return self

    def as_noisy_as(self, other: "Response") -> Self:
        return self

    @property
    def weights(self) -> Floats:
        """What each row counts for in the likelihood."""
        return self.mass

    def slopes(self) -> Floats:
        return self.seen - self.fitted

    def seen_in(self, cells: Cells) -> Floats:
        """Sum what was seen in each cell, once for all the fits that follow from this one."""
        if cells not in self._seen_by_cell:
            self._seen_by_cell[cells] = cells.total(self.seen)
        return self._seen_by_cell[cells]

    @cached
    def _held(self) -> Floats:
        return (np.ones(len(self.mass)) @ self.fitted)[: self.outputs]

    @cached
    def curvature(self) -> Floats:
        """The mean covariance of the levels."""
        size, levels = self.mass.sum(), self.outputs
        shares = (self._held + 1e-3) / size
        products = (self.fitted.T * (1 / self.mass)) @ self.fitted
        # A little of the margin's covariance keeps steps finite where a child is determined.
        mixed: Floats = -products[:levels, :levels] / size - shares[:, None] * shares / 50
        mixed.flat[:: levels + 1] += self._held / size + shares / 50
        return mixed

    def moments(self, cells: Cells) -> Floats:
        sums = blank(cells.count, 2 * self.seen.shape[1])
        add_moments(cells.codes, self.seen, self.fitted, self.mass, sums)
        return sums

    def moments_after(self, table: Cells, logits: Floats, freedom: float) -> tuple[Floats, Floats]:
        """Return a table's moments with its effects and a step of the intercept, and that step."""

        def moments(effects: Floats) -> Floats:
            sums = blank(len(effects), 2 * self.seen.shape[1])
            refit_moments(table.codes, padded(odds_of(effects)), self.fitted, self.mass, sums)
            return sums

        held = -moments(logits)[:, : self.outputs].sum(axis=0)
        shift = np.log(np.divide(self.totals, held, np.ones(len(held)), where=held > 1e-200))
        sums = moments(logits + shift)
        sums[:, : self.seen.shape[1]] += self.seen_in(table)
        return sums, shift

    def effects_for(self, slopes: Floats) -> Floats:
        """Return the effects that some mean slopes call for in an average row."""
        shares = self._held / self.mass.sum()
        return np.asarray(np.log(np.maximum(1 + slopes / (shares + UNSEEN), 0.01)))


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A (rows, 1) response and its fitted mean. `counts` are the rows' observations."""

    mass: Floats
    seen: Floats
    counts: Floats
    fitted: Floats
    variance: float = 1.0
    outputs, free = 1, 1.0

    def refitted(self, fitted: Floats) -> Self:
        return type(self)(self.mass, self.seen, self.counts, fitted, self.variance)

    def after(self, cells: Cells, logits: Floats) -> Self:
        fitted = self.fitted.copy()
        gather(cells.codes, np.ascontiguousarray(logits[:, 0]), fitted.reshape(-1))
        return self.refitted(fitted)

    def intercept(self) -> Floats:
        return np.asarray(self.mass @ self._residuals / self.mass.sum()).reshape(1, 1)

    def centred(self, tolerance: float = 0) -> tuple[Self, Floats]:
        shift = self.intercept()
        return self.refitted(self.fitted + shift).dispersed(1), shift

    def dispersed(self, freedom: float) -> Self:
        """Estimate the residual variance anew, given the fit's effective parameters."""
        return replace(self, variance=self._variance(self._squares, freedom))

    def _variance(self, squares: float, freedom: float) -> float:
        return squares / max(float(self.mass.sum()) - freedom, 1) + 1e-6

    @cached
    def _residuals(self) -> Floats:
        return (self.seen - self.fitted)[:, 0]

    @cached
    def _squares(self) -> float:
        return float(self.mass @ self._residuals**2)

    def as_noisy_as(self, other: "Response") -> Self:
        return replace(self, variance=1 / float(other.curvature[0, 0]))

    @property
    def weights(self) -> Floats:
        return self.mass / self.variance

    def slopes(self) -> Floats:
        return (self._residuals * self.weights)[:, None]

    def seen_in(self, cells: Cells) -> Floats:
        """The kernels that take these sums need none for a Gaussian."""
        return np.zeros((cells.count, LANES))

    @property
    def curvature(self) -> Floats:
        return np.array([[1 / self.variance]])

    @cached
    def _sums_in(self) -> Callable[[Cells], Floats]:
        """Sums the residuals, the observations and the mass in each cell."""
        values = np.zeros((len(self.mass), LANES))
        values[:, 0], values[:, 1], values[:, 2] = (
            self.mass * self._residuals,
            self.counts,
            self.mass,
        )
        return lru_cache(1)(lambda cells: cells.total(values))

    def moments(self, cells: Cells) -> Floats:
        return _informative(self._sums_in(cells), self.variance)

    def moments_after(self, table: Cells, logits: Floats, freedom: float) -> tuple[Floats, Floats]:
        sums = self._sums_in(table).copy()
        residuals, mass = sums[:, 0], sums[:, 2]
        shift = (residuals.sum() - mass @ logits) / mass.sum()
        means = logits[:, 0] + shift
        squares = self._squares - float((2 * residuals - mass * means) @ means)
        residuals -= mass * means
        return _informative(sums, self._variance(squares, freedom)), shift

    def effects_for(self, slopes: Floats) -> Floats:
        return slopes * self.variance


def _informative(sums: Floats, variance: float) -> Floats:
    """Return the moments of a Gaussian's cells. One of too few observations tells nothing."""
    return sums * ((sums[:, 1:2] > FEWEST - 5e-7) / variance)


Response = Multinomial | Gaussian
