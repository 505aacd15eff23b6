"""Choosing main effects one at a time, by Bayes factors on a quadratic log-likelihood.

After one pass over the rows, each step only sweeps the features' cross-products.
"""

from collections.abc import Mapping

import numpy as np

from keyless.core.rows import Floats
from keyless.kernels.lanes import in_lanes
from keyless.kernels.stepwise import select_effects
from keyless.learn.cells import Group
from keyless.learn.conditionals.features import DesignMatrix
from keyless.learn.conditionals.prior import whiten
from keyless.learn.conditionals.responses import Response

_POWERS = np.linspace(0.2, 0.8, 3)[:, None]


def forward_selection(
    matrix: DesignMatrix,
    levels: Floats,
    response: Response,
    bars: Mapping[Group, float],
) -> dict[Group, float]:
    """Return the log Bayes factor of each effect that passes its bar, given those before it."""
    size, groups = matrix.share * float(response.mass.sum()), list(matrix.effects)
    outputs, weights = whiten(levels, response.curvature)
    is_free = weights > 1e-9 * weights[-1]
    # From here on each output has a variance of 1.
    slopes = matrix.project(response.slopes())[:, : response.outputs]
    slopes = slopes @ (outputs[:, is_free] * (matrix.share / np.sqrt(weights[is_free])))
    # Effects may be of any size, from barely detectable to about that of the noise.
    priors = size**-_POWERS * (weights[is_free] / weights[-1])
    loadings, starts, gram = matrix.directions
    widest = int((starts[1:] - starts[:-1]).max())
    swept = np.zeros((len(gram) + 1, gram.shape[1] + in_lanes(slopes.shape[1] + widest)))
    trial, needed = (
        np.zeros((widest, in_lanes(widest + 1))),
        np.array([bars[g] for g in groups], float),
    )
    chosen, evidence = np.empty(len(groups), np.int64), np.empty(len(groups))
    count = select_effects(
        gram, loadings @ slopes, starts, priors, size, needed, swept, trial, chosen, evidence
    )
    return {groups[place]: float(evidence[place]) for place in chosen[:count].tolist()}
