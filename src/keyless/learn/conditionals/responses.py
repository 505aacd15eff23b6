"""The two likelihoods that terms are fitted to. Each holds its rows' fit so far."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from keyless.core.ipf import Constraint, ipf
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Indices
from keyless.kernels.odds import gather
from keyless.learn.cells import Cells, odds_of
from keyless.learn.conditionals.table import UNSEEN


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The (rows, levels) mass that was seen, and that which is fitted.

    `places` are those of the flattened arrays at which something was seen.
    """

    mass: Floats
    seen: Floats
    places: Indices
    fitted: Floats

    @classmethod
    def of(cls, seen: Floats, base: Floats) -> Self:
        mass = seen @ np.ones(seen.shape[1])
        fitted = base * (mass / (base @ np.ones(seen.shape[1])))[:, None]
        return cls(mass, seen, np.flatnonzero(seen), fitted)

    def take(self, index: Indices, factors: Floats) -> Self:
        return self.of(self.seen[index] * factors[:, None], self.fitted[index])

    def after(self, cells: Cells, logits: Floats) -> Self:
        """Add effects, (cells, levels), to the fit."""
        fitted = self.fitted.copy()
        cells.rescale(fitted, odds_of(logits), self.mass)
        return type(self)(self.mass, self.seen, self.places, fitted)

    def centred(self, tolerance: float = 1e-5) -> tuple[Self, Floats]:
        """Add the intercept that gives each level its own total, and return it too."""
        totals = np.ones((1, len(self.mass))) @ self.seen + UNSEEN
        fit = ipf(self.fitted, [Constraint(np.zeros(len(self.mass), np.uint32), totals)], tolerance)
        return replace(self, fitted=fit.fitted), np.log(fit.factors[0])

    def dispersed(self, freedom: float) -> Self:
        return self

    def as_noisy_as(self, other: "Response") -> Self:
        return self

    def likelihood(self) -> float:
        return float(self.seen.take(self.places) @ np.log(self.fitted.take(self.places) + 1e-300))

    def slopes(self) -> Floats:
        return self.seen - self.fitted

    def curvature(self) -> Floats:
        """The mean covariance of the levels."""
        shares = (self.seen.sum(axis=0) + 1e-3) / self.mass.sum()
        within = np.diag(self.fitted.sum(axis=0)) - (self.fitted.T / self.mass) @ self.fitted
        # A little of the margin's covariance keeps steps finite where a child is determined.
        mixed: Floats = within / self.mass.sum() + (np.diag(shares) - np.outer(shares, shares)) / 50
        return mixed

    def moments(self, cells: Cells) -> tuple[Floats, Floats, float]:
        """Return each cell's slopes, their variances, and the share of them that is free."""
        spread = self.fitted * (1 - self.fitted / self.mass[:, None])
        slopes, variances = np.hsplit(cells.total(np.hstack([self.slopes(), spread])), 2)
        return slopes, variances, 1 - 1 / self.seen.shape[1]

    def step(self, cells: Cells, logits: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """Return a Newton step for one table's effects, and how far the rows determine each."""
        slopes, variances, free = self.moments(cells)
        reached = cells.total(self.fitted)
        shares = reached / (reached.sum(axis=1, keepdims=True) + 1e-300)
        # The Hessian is taken as diagonal less rank one, with the cell's own variances.
        diagonal = variances / np.maximum(1 - shares, 1e-9)
        precision = diagonal + 1 / prior
        step = (slopes - logits / prior) / precision
        weights = diagonal / (diagonal.sum(axis=1, keepdims=True) + 1e-300) / precision
        common = (diagonal * step).sum(axis=1) / ((weights / prior).sum(axis=1) + 1e-300)
        step += weights * common[:, None]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
        return step, variances / (variances + free / prior) * free

    def is_private(self, cells: Cells) -> np.ndarray:
        return np.zeros(cells.starts[-1], bool)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A (rows, 1) response and its fitted mean. `counts` are the rows' observations."""

    mass: Floats
    seen: Floats
    counts: Floats
    fitted: Floats
    variance: float = 1.0

    def take(self, index: Indices, factors: Floats) -> Self:
        kept = self.seen[index], self.counts[index], self.fitted[index]
        return type(self)(self.mass[index] * factors, *kept, self.variance)

    def after(self, cells: Cells, logits: Floats) -> Self:
        fitted = self.fitted.copy()
        gather(cells.codes, np.ascontiguousarray(logits[:, 0]), fitted.reshape(-1))
        return type(self)(self.mass, self.seen, self.counts, fitted, self.variance)

    def centred(self, tolerance: float = 1e-5) -> tuple[Self, Floats]:
        shift = (self.mass @ (self.seen - self.fitted) / self.mass.sum())[None]
        return replace(self, fitted=self.fitted + shift).dispersed(1), shift

    def dispersed(self, freedom: float) -> Self:
        """Estimate the residual variance anew, given the fit's effective parameters."""
        squares = float(self.mass @ (self.seen - self.fitted)[:, 0] ** 2)
        return replace(self, variance=squares / max(self.mass.sum() - freedom, 1) + 1e-6)

    def as_noisy_as(self, other: "Response") -> Self:
        return replace(self, variance=1 / float(other.curvature()[0, 0]))

    def likelihood(self) -> float:
        return float(self.mass @ (self.seen - self.fitted)[:, 0] ** 2) / (-2 * self.variance)

    def slopes(self) -> Floats:
        return (self.seen - self.fitted) * (self.mass / self.variance)[:, None]

    def curvature(self) -> Floats:
        return np.array([[1 / self.variance]])

    def moments(self, cells: Cells) -> tuple[Floats, Floats, float]:
        sums = cells.total(np.column_stack([self.slopes(), self.mass / self.variance, self.counts]))
        sums *= sums[:, 2:].round(6) >= FEWEST
        return sums[:, :1], sums[:, 1:2], 1.0

    def step(self, cells: Cells, logits: Floats, prior: Floats) -> tuple[Floats, Floats]:
        slopes, variances, _ = self.moments(cells)
        precision = variances + 1 / prior
        return (slopes - logits / prior) / precision, variances / precision

    def is_private(self, cells: Cells) -> np.ndarray:
        """Mark the cells that hold someone, but too few to have an effect of their own."""
        counts = cells.total(self.counts[:, None])[:, 0].round(6)
        return np.asarray((counts > 0) & (counts < FEWEST))


Response = Multinomial | Gaussian
