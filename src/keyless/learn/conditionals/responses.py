"""The two likelihoods that terms are fitted to. Each holds its rows' fit so far."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from keyless._util.threads import cached
from keyless.core.ipf import level_factors
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, no_evidence
from keyless.kernels.lanes import padded
from keyless.kernels.odds import gather
from keyless.kernels.tables import add_moments
from keyless.learn.cells import Cells, odds_of
from keyless.learn.conditionals.table import UNSEEN


class Moments(NamedTuple):
    """Each cell's slopes and their variances, and the share of them that is free.

    `sums` has the slopes at the start of a line, and the variances from its middle.
    """

    sums: Floats
    outputs: int
    free: float

    @property
    def slopes(self) -> Floats:
        return self.sums[:, : self.outputs]

    @property
    def variances(self) -> Floats:
        return self.sums[:, self.sums.shape[1] // 2 :][:, : self.outputs]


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
    def counts(self) -> Floats:
        """The (rows, levels) mass that is fitted."""
        return self.fitted[:, : self.outputs]

    def refitted(self, fitted: Floats) -> Self:
        known = self.outputs, self.mass, self.seen
        return type(self)(*known, fitted, self.totals, self._seen_by_cell)

    def after(self, cells: Cells, logits: Floats) -> Self:
        """Add effects, (cells, levels), to the fit."""
        return self.refitted(cells.rescaled(self.fitted, padded(odds_of(logits)), self.mass))

    def intercept(self, tolerance: float = 1e-5) -> Floats:
        """Return the further intercept that would give each level its own total."""
        return np.log(level_factors(self.counts, self.totals, tolerance))[None]

    def nudge(self) -> Floats:
        """Return the first step towards that intercept."""
        held = self._held
        return np.log(np.divide(self.totals, held, np.ones(len(held)), where=held > 1e-200))[None]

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

    def moments(self, cells: Cells) -> Moments:
        sums = np.zeros((cells.starts[-1], 2 * self.seen.shape[1]))
        add_moments(cells.codes, self.seen, self.fitted, self.mass, sums)
        return Moments(sums, self.outputs, 1 - 1 / self.outputs)

    def step(self, cells: Cells, moments: Moments, logits: Floats, prior: Floats) -> Floats:
        """Return a Newton step for one table's effects."""
        slopes, variances = moments.slopes, moments.variances
        reached = np.maximum(self.seen_in(cells)[:, : self.outputs] - slopes, 0)
        shares = reached / (reached.sum(axis=1, keepdims=True) + 1e-300)
        # The Hessian is taken as diagonal less rank one, with the cell's own variances.
        diagonal = variances / np.maximum(1 - shares, 1e-9)
        precision = diagonal + 1 / prior
        step = (slopes - logits / prior) / precision
        weights = diagonal / (diagonal.sum(axis=1, keepdims=True) + 1e-300) / precision
        common = (diagonal * step).sum(axis=1) / ((weights / prior).sum(axis=1) + 1e-300)
        step += weights * common[:, None]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
        return np.asarray(step)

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
    outputs = 1

    def refitted(self, fitted: Floats) -> Self:
        return type(self)(self.mass, self.seen, self.counts, fitted, self.variance)

    def after(self, cells: Cells, logits: Floats) -> Self:
        fitted = self.fitted.copy()
        gather(cells.codes, np.ascontiguousarray(logits[:, 0]), fitted.reshape(-1))
        return self.refitted(fitted)

    def intercept(self) -> Floats:
        return np.asarray(self.mass @ (self.seen - self.fitted) / self.mass.sum())[None]

    nudge = intercept

    def centred(self, tolerance: float = 0) -> tuple[Self, Floats]:
        shift = self.intercept()
        return self.refitted(self.fitted + shift).dispersed(1), shift

    def dispersed(self, freedom: float) -> Self:
        """Estimate the residual variance anew, given the fit's effective parameters."""
        squares = float(self.mass @ (self.seen - self.fitted)[:, 0] ** 2)
        return replace(self, variance=squares / max(self.mass.sum() - freedom, 1) + 1e-6)

    def as_noisy_as(self, other: "Response") -> Self:
        return replace(self, variance=1 / float(other.curvature[0, 0]))

    @property
    def weights(self) -> Floats:
        return self.mass / self.variance

    def slopes(self) -> Floats:
        return (self.seen - self.fitted) * self.weights[:, None]

    def seen_in(self, cells: Cells) -> Floats:
        return padded(cells.total(self.seen))

    @property
    def curvature(self) -> Floats:
        return np.array([[1 / self.variance]])

    def moments(self, cells: Cells) -> Moments:
        values = np.zeros((len(self.mass), 4))
        values[:, :1], values[:, 1], values[:, 2] = self.slopes(), self.counts, self.weights
        sums = cells.total(values)
        sums[sums[:, 1] < FEWEST - 5e-7] = 0
        return Moments(sums, 1, 1.0)

    def step(self, cells: Cells, moments: Moments, logits: Floats, prior: Floats) -> Floats:
        return (moments.slopes - logits / prior) / (moments.variances + 1 / prior)

    def effects_for(self, slopes: Floats) -> Floats:
        return slopes * self.variance


Response = Multinomial | Gaussian
