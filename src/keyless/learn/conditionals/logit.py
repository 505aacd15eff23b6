"""The joint fit of a response's small effects, with their prior tuned as they are fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import Term
from keyless.core.rows import Floats, Rows
from keyless.kernels.odds import crossed
from keyless.learn.cells import BLOCK_ROWS, Cells, Group, bundled
from keyless.learn.conditionals.effects import Effects
from keyless.learn.conditionals.prior import GaussianPrior, Posterior
from keyless.learn.conditionals.responses import Response

_MOST_STEPS = 40


@dataclass(frozen=True)
class Logit:
    """A fitted multinomial logit, or for a Gaussian response a linear model.

    Attributes:
        logits: All its effects, as (cells, outputs) for a few groups of columns.
        response: The response with those effects added.
        features: Where each effect's coefficients lie in the posterior.
    """

    logits: list[tuple[Group, Floats]]
    response: Response
    intercept: Floats
    coefficients: Mapping[Group, Floats]
    penalty: GaussianPrior
    posterior: Posterior
    features: Mapping[Group, slice]

    def log_bayes_factor(self, group: Group, is_curved: bool) -> float:
        """The log Bayes factor for a main effect: for its curve, or for its levels' differences."""
        contrasts = np.eye(len(self.coefficients[group]))
        return self.posterior.log_bayes_factor(
            self.features[group], contrasts if is_curved else np.diff(contrasts, axis=1)
        )


@dataclass(frozen=True)
class _Point:
    """The fit at some coefficients."""

    intercept: Floats
    coefficients: Floats
    response: Response
    likelihood: float
    intercept_slope: Floats
    slope: Floats


class _Design:
    """The features of some rows. Passes over the rows go through a few bundled tables."""

    def __init__(self, rows: Rows, sizes: Sequence[int], mass: Floats, effects: Effects) -> None:
        labelled = [group for group in effects.bases if group not in effects.curved]
        homes = bundled(labelled, sizes, int(np.clip(len(rows) / 50, 100, 4000)))
        homes |= {group: group for group in effects.bases if group in effects.curved}
        bundles = list(dict.fromkeys(homes.values()))
        self.cells = Cells(rows, sizes, bundles)
        self.mass = mass
        self.bases: list[tuple[slice, Floats]] = []
        self.features: dict[Group, slice] = {}
        self.width = 0
        for bundle, shape in zip(bundles, self.cells.shapes, strict=True):
            first = self.width
            groups = [group for group, home in homes.items() if home == bundle]
            joined = np.empty((*shape, sum(effects.bases[group].shape[-1] for group in groups)))
            for group in groups:
                basis, place = Term(group, effects.bases[group]).spread(bundle), self.width - first
                joined[..., place : place + basis.shape[-1]] = basis
                self.features[group] = slice(self.width, self.width + basis.shape[-1])
                self.width += basis.shape[-1]
            self.bases.append((slice(first, self.width), joined.reshape(-1, self.width - first)))
        self.held = self.cells.total(mass[:, None])
        self.means = self.project(self.held)[:, 0] / mass.sum()

    def project(self, totals: Floats) -> Floats:
        """Turn sums by cell into sums by feature."""
        parts = zip(self.bases, self.cells.split(totals), strict=True)
        return np.concatenate([basis.T @ part for (_, basis), part in parts])

    @cached
    def gram(self) -> Floats:
        """The centred cross-products of the features; on many rows, from the first of them."""
        codes, mass = self.cells.codes[:BLOCK_ROWS], self.mass[:BLOCK_ROWS]
        mass = mass * (self.mass.sum() / mass.sum())
        centred = [basis - self.means[features] for features, basis in self.bases]
        gram = np.empty((self.width, self.width))
        for term, (own, _) in enumerate(self.bases):
            sums = np.zeros((self.cells.starts[term + 1], own.stop - own.start))
            crossed(codes, term, centred[term], mass, sums)
            for earlier, part in zip(range(term + 1), self.cells.split(sums), strict=False):
                other = self.bases[earlier][0]
                gram[other, own] = centred[earlier].T @ part
                gram[own, other] = gram[other, own].T
        if len(codes) < len(self.mass):
            parts = zip(self.bases, self.cells.split(self.held), strict=True)
            squares = np.concatenate([part[:, 0] @ basis**2 for (_, basis), part in parts])
            # A rare level that those rows lack would otherwise look free to move.
            exact = squares - self.means**2 * self.mass.sum()
            gram += np.diag(np.maximum(exact - 2 * gram.diagonal(), 0))
        return gram

    def logits(self, intercept: Floats, coefficients: Floats) -> Floats:
        logits = [basis @ coefficients[features] for features, basis in self.bases]
        logits[0] += intercept
        return np.concatenate(logits)

    def point(self, intercept: Floats, coefficients: Floats, response: Response) -> _Point:
        """Measure a response that has these effects already."""
        excess = self.cells.total(response.slopes())
        total = excess[: self.cells.starts[1]].sum(axis=0)
        slope = self.project(excess) - np.outer(self.means, total)
        return _Point(intercept, coefficients, response, response.likelihood(), total, slope)

    def evaluate(self, intercept: Floats, coefficients: Floats, base: Response) -> _Point:
        response = base.after(self.cells, self.logits(intercept, coefficients))
        return self.point(intercept, coefficients, response)


def fit_logit(
    rows: Rows,
    sizes: Sequence[int],
    base: Response,
    effects: Effects,
    rounds: Sequence[int],
    start: Logit | None = None,
    loosening: float = 1,
) -> Logit:
    """Add effects to a fit. Each round retunes the prior that many times, then refits.

    The refit is under `loosening` times the tuned variance.
    """
    design = _Design(rows, sizes, base.mass, effects)
    penalty = GaussianPrior(effects, design.features, design.gram, start.penalty if start else None)
    coefficients = np.zeros((design.width, base.seen.shape[1]))
    if start:
        for group in design.features.keys() & start.coefficients.keys():
            coefficients[design.features[group]] = start.coefficients[group]
        point = design.evaluate(start.intercept, coefficients, base)
    else:
        point = design.point(np.zeros(base.seen.shape[1]), coefficients, base)
    freedom = start.posterior.freedom if start else 0.0
    for steps in rounds:
        if (response := point.response.dispersed(freedom)) is not point.response:
            point = design.point(point.intercept, point.coefficients, response)
            base = base.as_noisy_as(response)
        curvature = response.curvature()
        slope = point.slope + design.gram @ point.coefficients @ curvature
        posterior = penalty.tune(curvature, slope, steps).loosened(loosening)
        point, freedom = _refit(design, base, posterior, curvature, point), posterior.freedom
    logits = design.cells.split(design.logits(point.intercept, point.coefficients))
    return Logit(
        list(zip(design.cells.groups, logits, strict=True)),
        point.response.dispersed(freedom),
        point.intercept,
        {group: point.coefficients[features] for group, features in design.features.items()},
        penalty,
        posterior,
        design.features,
    )


def _refit(
    design: _Design, base: Response, posterior: Posterior, curvature: Floats, point: _Point
) -> _Point:
    """Maximise the penalised likelihood, in coordinates where its Hessian is nearly identity."""
    scale = 1 / np.sqrt(posterior.precision)
    values, vectors = np.linalg.eigh(curvature * design.mass.sum())
    shift = vectors / np.sqrt(np.maximum(values, 0) + 0.5)
    centre = point.intercept + design.means @ point.coefficients
    z = np.linalg.solve(posterior.right, np.linalg.solve(posterior.left, point.coefficients).T).T

    def objective(x: Floats) -> tuple[float, Floats, _Point]:
        at, moved = point, z + x[1:] * scale
        if x.any():
            coefficients = posterior.coefficients(moved)
            at = design.evaluate(
                centre + shift @ x[0] - design.means @ coefficients, coefficients, base
            )
        slope = (posterior.left.T @ at.slope @ posterior.right - moved) * scale
        value = at.likelihood - float((moved**2).sum()) / 2
        return value, np.vstack([at.intercept_slope @ shift, slope]), at

    # Sampling noise is about half the effective parameters; going far below it buys nothing.
    tolerance = 0.005 * (posterior.freedom + 1)
    return _ascend(objective, np.zeros((len(z) + 1, z.shape[1])), tolerance)


def _ascend(
    objective: Callable[[Floats], tuple[float, Floats, _Point]], x: Floats, tolerance: float
) -> _Point:
    """L-BFGS. SciPy's would cost a fit more to import than to run."""
    value, slope, point = objective(x)
    history: list[tuple[Floats, Floats, float]] = []
    length = 1.0
    for _ in range(_MOST_STEPS):
        direction, weights = slope.copy(), []
        for step, change, product in reversed(history):
            weights.append(np.vdot(step, direction) / product)
            direction -= weights[-1] * change
        for (step, change, product), weight in zip(history, reversed(weights), strict=True):
            direction += step * (weight - np.vdot(change, direction) / product)
        promised = float(np.vdot(slope, direction))
        if promised < 2 * tolerance:
            break
        step = length * direction
        new_value, new_slope, new_point = objective(x + step)
        if not new_value > value + 0.05 * length * promised:
            length /= 3
            continue
        if (product := float(np.vdot(step, slope - new_slope))) > 0:
            history.append((step, slope - new_slope, product))
        x, value, slope, point, length = x + step, new_value, new_slope, new_point, 1.0
    return point
