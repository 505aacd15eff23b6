"""A multinomial logit for one child, with its penalty tuned as it is fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import Term
from keyless.core.rows import Floats, Rows
from keyless.kernels.odds import crossed, scatter
from keyless.learn.cells import BLOCK_ROWS, Cells, Group, bundled, odds_of
from keyless.learn.conditionals.effects import Effects
from keyless.learn.conditionals.prior import GaussianPrior, Posterior
from keyless.learn.conditionals.table import UNSEEN

_MOST_STEPS = 40


@dataclass(frozen=True)
class Logit:
    """A fitted logit.

    Attributes:
        score: Its log-likelihood less its effective parameters, which estimates the held-out one.
        features: Where each effect's coefficients lie in the posterior.
    """

    terms: tuple[Term, ...]
    score: float
    intercept: Floats
    coefficients: Mapping[Group, Floats]
    penalty: GaussianPrior
    posterior: Posterior
    features: Mapping[Group, slice]

    def log_bayes_factor(self, column: int) -> float:
        """The log Bayes factor for a column's main effect."""
        contrasts = np.diff(np.eye(len(self.coefficients[column,])), axis=1)
        return self.posterior.log_bayes_factor(self.features[column,], contrasts)


class _Design:
    """The features of some rows. Passes over the rows go through a few bundled tables."""

    def __init__(self, rows: Rows, sizes: Sequence[int], child: int, effects: Effects) -> None:
        homes = bundled(effects.bases, sizes, int(np.clip(len(rows) / 50, 100, 4000)))
        bundles = list(dict.fromkeys(homes.values()))
        self.cells = Cells(rows, sizes, bundles)
        self.mass = rows.mass
        self.bases: list[tuple[slice, Floats]] = []
        self.features: dict[Group, slice] = {}
        self.width = 0
        for bundle, shape in zip(bundles, self.cells.shapes, strict=True):
            first, parts = self.width, []
            for group in (group for group, home in homes.items() if home == bundle):
                basis = Term(group, effects.bases[group]).spread(bundle)
                parts.append(np.broadcast_to(basis, (*shape, basis.shape[-1])))
                self.features[group] = slice(self.width, self.width + basis.shape[-1])
                self.width += basis.shape[-1]
            joined = np.concatenate(parts, axis=-1).reshape(-1, self.width - first)
            self.bases.append((slice(first, self.width), joined))
        levels = sizes[child]
        flat = (cells * np.intp(levels) + rows[child] for cells in self.cells.codes.T)
        sums = [np.bincount(places, self.mass, self.cells.starts[-1] * levels) for places in flat]
        self.observed: Floats = np.sum(sums, axis=0).reshape(-1, levels)
        self.counts = next(self.cells.split(self.observed)).sum(axis=0)
        self.seen = np.resize(np.arange(BLOCK_ROWS) * levels, len(rows)) + rows[child]
        self.held = self.observed.sum(axis=1, keepdims=True)
        self.means = self.project(self.held)[:, 0] / rows.effective_size
        self.saturated = float(self.mass @ np.log(self.mass))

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

    def odds(self, intercept: Floats, coefficients: Floats) -> Floats:
        logits = [basis @ coefficients[features] for features, basis in self.bases]
        logits[0] += intercept
        odds = odds_of(np.concatenate(logits))
        odds[: len(logits[0]), self.counts == 0] = UNSEEN
        return odds

    def evaluate(self, intercept: Floats, coefficients: Floats) -> "_Point":
        fitted, likelihood = np.zeros_like(self.observed), -self.saturated
        for part, expected in self.cells.blocks(self.odds(intercept, coefficients), self.mass):
            scatter(self.cells.codes[part], expected, fitted)
            likelihood += float(self.mass[part] @ np.log(expected.take(self.seen[part])))
            if not part.start:
                first = expected
        excess = self.observed - fitted
        total = next(self.cells.split(excess)).sum(axis=0)
        slope = self.project(excess) - np.outer(self.means, total)
        return _Point(intercept, coefficients, likelihood, total, slope, first)

    def curvature(self, point: "_Point") -> Floats:
        """The mean covariance of the child's levels at a point."""
        expected, mass = point.expected, self.mass[:BLOCK_ROWS]
        shares = (self.counts + 1e-3) / self.mass.sum()
        curvature = (np.diag(expected.sum(axis=0)) - (expected.T / mass) @ expected) / mass.sum()
        # A little of the margin's covariance keeps steps finite where a child is determined.
        mixed: Floats = 0.98 * curvature + 0.02 * (np.diag(shares) - np.outer(shares, shares))
        return mixed


@dataclass(frozen=True)
class _Point:
    """The fit at some coefficients. `expected` holds the first block of rows."""

    intercept: Floats
    coefficients: Floats
    likelihood: float
    intercept_slope: Floats
    slope: Floats
    expected: Floats


def fit_logit(
    rows: Rows,
    sizes: Sequence[int],
    child: int,
    effects: Effects,
    rounds: Sequence[int],
    start: Logit | None = None,
) -> Logit:
    """Fit on distinct rows. Each round retunes the penalty that many times, then refits."""
    design = _Design(rows, sizes, child, effects)
    penalty = GaussianPrior(effects, design.features, design.gram, start.penalty if start else None)
    coefficients = np.zeros((design.width, sizes[child]))
    for group, features in design.features.items():
        known = start.coefficients.get(group) if start else None
        if known is not None and known.shape == coefficients[features].shape:
            coefficients[features] = known
    intercept = start.intercept if start else np.log(design.counts + 0.1)
    point = design.evaluate(intercept, coefficients)
    for steps in rounds:
        curvature = design.curvature(point)
        slope = point.slope + design.gram @ point.coefficients @ curvature
        posterior = penalty.tune(curvature, slope, steps)
        point = _refit(design, posterior, curvature, point)
    return Logit(
        design.cells.terms(design.odds(point.intercept, point.coefficients)),
        point.likelihood - posterior.freedom - (sizes[child] - 1),
        point.intercept,
        {group: point.coefficients[features] for group, features in design.features.items()},
        penalty,
        posterior,
        design.features,
    )


def _refit(design: _Design, posterior: Posterior, curvature: Floats, point: _Point) -> _Point:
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
            at = design.evaluate(centre + shift @ x[0] - design.means @ coefficients, coefficients)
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
