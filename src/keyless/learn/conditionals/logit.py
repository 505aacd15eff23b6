"""The joint fit of a response's small effects, with their prior tuned as they are fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keyless.core.rows import Floats
from keyless.kernels.lanes import in_lanes
from keyless.kernels.logits import ascend
from keyless.learn.cells import Group
from keyless.learn.conditionals.features import Features
from keyless.learn.conditionals.prior import NEGLIGIBLE, GaussianPrior, Posterior
from keyless.learn.conditionals.responses import Response


@dataclass(frozen=True)
class Logit:
    """A fitted multinomial logit, or for a Gaussian response a linear model.

    Attributes:
        response: The response with its effects added.
        coefficients: (features, outputs), with the intercept first.
    """

    features: Features
    response: Response
    coefficients: Floats
    penalty: GaussianPrior
    freedom: float

    def of(self, group: Group) -> Floats:
        """Return the coefficients of one effect."""
        return self.coefficients[1:][self.features.places[group]]

    @property
    def logits(self) -> list[tuple[Group, Floats]]:
        """All its effects, as (cells, outputs) for a few groups of columns."""
        parts = self.features.cells.split(self.features.bases.expand(self.coefficients))
        return list(zip(self.features.cells.groups, parts, strict=True))


def fit_logit(
    design: Features,
    levels: Floats,
    base: Response,
    rounds: Sequence[int],
    start: Logit | None = None,
    loosening: float = 1,
) -> Logit:
    """Add effects to a fit. Each round retunes the prior that many times, then refits.

    `levels` is the prior among the outputs. The refit has `loosening` times the tuned variance.
    """
    penalty = start.penalty if start else None
    if not (start and penalty and start.features is design):
        penalty = GaussianPrior(design.effects, levels, design.places, design.gram, penalty)
    coefficients, response = np.zeros((design.width + 1, base.outputs)), base
    if start:
        coefficients[0] = start.coefficients[0]
        for group in start.features.places:
            coefficients[1:][design.places[group]] = start.of(group)
        response = base.after(design.cells, design.bases.expand(coefficients))
    freedom = start.freedom if start else 0.0
    response = response.dispersed(freedom)
    for steps in rounds:
        base, curvature = base.as_noisy_as(response), response.curvature
        slope = design.gram @ coefficients[1:] @ curvature
        if steps:
            slope += design.project(response.slopes())[:, : base.outputs]
        posterior = penalty.tune(curvature, slope, steps).loosened(loosening)
        coefficients, response = _refit(design, base, posterior, curvature, coefficients)
        response = response.dispersed(freedom := posterior.freedom)
    return Logit(design, response, coefficients, penalty, freedom)


def _refit(
    design: Features, base: Response, posterior: Posterior, curvature: Floats, start: Floats
) -> tuple[Floats, Response]:
    """Maximise the penalised likelihood, in coordinates where its Hessian is nearly identity."""
    (lines, outputs), width = start.shape, in_lanes(base.outputs)
    values, vectors = np.linalg.eigh(curvature * design.size)
    rights = np.zeros((2, 2, width, width))
    rights[1, :, :outputs, :outputs] = vectors / np.sqrt(values.clip(0) + 0.5), posterior.right
    rights[0] = rights[1].swapaxes(1, 2)
    left = np.zeros((lines, lines))
    left[0, 0], left[0, 1:], left[1:, 1:] = 1, -design.means @ posterior.left, posterior.left
    centre, scale, z, found = np.zeros((4, lines, width))
    scale[0, :outputs], scale[1:, :outputs] = 1, 1 / np.sqrt(posterior.precision)
    if start.any():
        centre[0, :outputs] = start[0] + design.means @ start[1:]
        known = np.linalg.solve(posterior.left, start[1:])
        z[1:, :outputs] = np.linalg.solve(posterior.right, known.T).T
    whole = np.array([[0, 0, 0], [lines, lines, 0]])
    sides = np.array([[0, 0, 0], [1, width, width], [lines, 2 * width, 0]])
    cells, bases, fitted = design.cells, design.bases, np.empty(base.fitted.shape)
    ascend(
        (cells.codes, base.weights, base.seen, base.fitted), base.seen_in(cells).ravel(), outputs,
        bases.values, bases.blocks, left.ravel(), whole, rights.ravel(), sides, centre[0],
        scale.ravel(), z.ravel(), NEGLIGIBLE * (posterior.freedom + 1), found.ravel(), fitted,
    )  # fmt: skip
    return found[:, :outputs], base.refitted(fitted)
