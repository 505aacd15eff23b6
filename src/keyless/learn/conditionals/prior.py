"""A Gaussian prior on logit coefficients whose variances are learned from the data.

Coefficients are (features, child levels), with covariance `features ⊗ levels`. The first is a
sum of components, each with its own variance. The second is free, so a child whose levels move
along one or two directions, as ordered levels do, has its other directions shrunk hard.
Both are tuned by MacKay's fixed point for the evidence (Neural Computation 4(3), 1992).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.rows import Floats
from keyless.learn.cells import Group
from keyless.learn.conditionals.effects import START, Effects

LOOSENING = 5
"""What is best for one effect alone shrinks a link, which multiplies several, many times over."""

NEGLIGIBLE = 0.005
"""The log-likelihood, for each effective parameter, that is not worth a step. Noise is a half."""

_LEVELS_PRIOR_WEIGHT = 2.0


@dataclass(frozen=True)
class Posterior:
    """Coordinates z, with coefficients `left @ z @ right.T`, whose prior is standard normal.

    `precision` is their posterior precision, and `mean` their posterior mean.
    """

    left: Floats
    right: Floats
    precision: Floats
    mean: Floats

    def coefficients(self, z: Floats) -> Floats:
        return self.left @ z @ self.right.T

    def loosened(self, factor: float) -> "Posterior":
        """Return what a prior with `factor` times the variance would have given."""
        root, precision = np.sqrt(factor), 1 + factor * (self.precision - 1)
        mean = root * self.mean * self.precision / precision
        return Posterior(root * self.left, self.right, precision, mean)

    @property
    def freedom(self) -> float:
        """The effective number of parameters."""
        return float((1 - 1 / self.precision).sum())


class GaussianPrior:
    """The variances of the components of some effects, and the covariance among the levels.

    Args:
        levels: The covariance among the child's levels that is assumed before fitting.
        features: Where each effect's coefficients lie.
        gram: The centred cross-products of the features.
        start: A penalty for the same child whose tuning carries over.
    """

    def __init__(
        self,
        effects: Effects,
        levels: Floats,
        features: Mapping[Group, slice],
        gram: Floats,
        start: "GaussianPrior | None" = None,
    ) -> None:
        counts = {(k, g): n for g, effect in effects.items() for k, n in effect.components.items()}
        starts = [effects[group].variance for _, group in counts]
        indices = {g: effect.common for g, effect in effects.items() if effect.common is not None}
        for index in indices.values():
            counts["index", ()] = index.shape[1]
        self._loadings, end = np.zeros((len(gram), sum(counts.values()))), 0
        for group, effect in effects.items():
            first, end = end, end + effect.loadings.shape[1]
            self._loadings[features[group], first:end] = effect.loadings
        for group, index in indices.items():
            self._loadings[features[group], end:] = index
        kinds: dict[str, int] = {}
        self._kind = np.array([kinds.setdefault(kind, len(kinds)) for kind, _ in counts])
        self._component = np.arange(len(counts)).repeat(list(counts.values()))
        self._names, self._level_prior, self._gram = list(counts), levels, gram
        known = dict(zip(start._names, start.variances, strict=True)) if start else {}
        self.variances: Floats = np.array([*map(known.get, counts, [*starts, START])])
        self.levels: Floats = start.levels if start else levels

    def tune(self, curvature: Floats, slope: Floats, steps: int) -> Posterior:
        """Retune on a quadratic log-likelihood, and return the posterior that results.

        Its Hessian is `gram ⊗ curvature`, and `slope` is its gradient at zero.
        """
        for step in range(steps + 1):
            scaled, left, feature_information = self._whitened
            right, level_information = whiten(self.levels, curvature)
            precision = 1 + np.outer(feature_information, level_information)
            posterior = Posterior(left, right, precision, left.T @ slope @ right / precision)
            if step < steps:
                self._update_variances(posterior, np.asarray(np.linalg.solve(left, scaled).T))
                self._update_levels(posterior)
                del self._whitened
        return posterior

    @cached
    def _whitened(self) -> tuple[Floats, Floats, Floats]:
        """The scaled loadings, and what `whiten` makes of their covariance."""
        scaled = self._loadings * np.sqrt(self.variances[self._component])
        covariance = scaled @ scaled.T
        diagonal = covariance.reshape(-1)[:: len(covariance) + 1]
        diagonal += 1e-9 * diagonal.max()
        return scaled, *whiten(covariance, self._gram)

    def _update_variances(self, posterior: Posterior, directions: Floats) -> None:
        determined = (1 - 1 / posterior.precision).sum(axis=1)
        squares = ((directions @ posterior.mean) ** 2).sum(axis=1)
        size = np.bincount(self._component, squares) * self.variances
        freedom = np.bincount(self._component, directions**2 @ determined)
        typical = np.bincount(self._kind, size) / (np.bincount(self._kind, freedom) + 1e-12)
        self.variances = ((size + typical[self._kind]) / (freedom + 1)).clip(1e-7, 1e3)

    def _update_levels(self, posterior: Posterior) -> None:
        if len(self.levels) < 3:
            return
        determined = (1 - 1 / posterior.precision).sum(axis=0)
        inverse = np.linalg.inv(posterior.right)
        prior = inverse @ self._level_prior @ inverse.T
        scatter = posterior.mean.T @ posterior.mean
        prior *= (scatter.trace() + 1e-3) / (determined @ prior.diagonal() + 1e-3)
        weight = np.sqrt(determined + _LEVELS_PRIOR_WEIGHT)
        whitened = (scatter + _LEVELS_PRIOR_WEIGHT * prior) / np.outer(weight, weight)
        levels = posterior.right @ whitened @ posterior.right.T
        # The scale belongs to the components' variances.
        self.levels = levels * (self.levels.trace() / levels.trace()) + 1e-6 * np.eye(len(levels))


def whiten(covariance: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Return a root of the covariance in which the information is diagonal, and that diagonal."""
    if len(covariance) == 1:
        return np.sqrt(covariance), (covariance * information)[0]
    root = np.linalg.cholesky(covariance)
    values, vectors = np.linalg.eigh(root.T @ information @ root)
    return root @ vectors, np.maximum(values, 0)
