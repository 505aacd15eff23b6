"""Terms with an effect for every cell, which are too large to be fitted jointly with the others.

Columns of many levels come in here, and sharp local effects of numbers. So does, with enough rows,
the table over all the shared columns, so that the estimate converges to the one from exact cells.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Rows
from keyless.kernels.tables import newton_step, tuned_variance, weigh
from keyless.learn.cells import Cells, Group
from keyless.learn.conditionals.prior import LOOSENING, NEGLIGIBLE
from keyless.learn.conditionals.responses import Response
from keyless.learn.conditionals.synthetic import LevelProfiles
from keyless.learn.structure.screen import STRONG_EVIDENCE

_MOST_STEPS = 10
# A prior variance that shrinks next to nothing, and still leaves every level possible.
_FLAT = 1000.0


def cellwise_terms(
    rows: Rows,
    sizes: Sequence[int],
    response: Response,
    groups: Sequence[Group],
    unshrunk: Mapping[Group, LevelProfiles],
) -> tuple[list[tuple[Group, Floats]], Response]:
    """Add the table with the most evidence, again and again. Return their effects and the fit.

    A table's effects share one prior variance, but for those that stand out among so many alone.
    """
    added, waiting = list[tuple[Group, Floats]](), list(groups)
    bar = STRONG_EVIDENCE / 2 + np.log(len(groups) or 1)
    while waiting:
        cells = Cells(rows, sizes, waiting)
        evidence, priors, is_usual = weighed(cells, response)
        if evidence[best := int(np.argmax(evidence.round(6)))] < bar:
            break
        group = waiting[best]
        least = (~is_usual[cells.starts[best] : cells.starts[best + 1]]).astype(float)
        table = Cells(rows, sizes, [group])
        logits, fit = _fit(table, response, priors[best], least, group in unshrunk)
        if group in unshrunk:
            held = table.total(response.mass[:, None])
            slopes = table.total(response.slopes())[:, : response.outputs]
            is_seen, means = held[:, 0] > 0, slopes / (held + 1e-300)
            synthetic = response.effects_for(unshrunk[group].predicted(means, is_seen))
            logits[~is_seen] = synthetic[~is_seen]
        added.append((group, logits))
        response = fit
        waiting = [g for g, own in zip(waiting, evidence, strict=True) if own > bar and g != group]
    return added, response


def weighed(cells: Cells, response: Response) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return each table's log Bayes factor and prior variance, and mark effects that share it."""
    evidence, priors = np.empty((2, len(cells.groups)))
    is_usual = np.empty((cells.count, response.outputs), bool)
    weigh(response.moments(cells), cells.starts, response.free, evidence, priors, is_usual)
    return evidence, priors, is_usual


def _fit(
    table: Cells, start: Response, prior: float, least: Floats, is_unshrunk: bool
) -> tuple[Floats, Response]:
    """Fit one table on top of a fit, tuning its prior variance by MacKay's fixed point.

    No effect's own variance falls below its `least`.
    """
    (logits, step), intercept = np.zeros((2, *least.shape)), np.zeros(start.outputs)
    moments, seen, free, freedom = start.moments(table), start.seen_in(table), start.free, 0.0
    for turn in range(_MOST_STEPS):
        for _ in range(2):
            prior = tuned_variance(moments, free, logits, least, prior)
            prior = min(max(prior, 1e-8), _FLAT / LOOSENING)
        priors = np.maximum(_FLAT if is_unshrunk else LOOSENING * prior, LOOSENING * least)
        gain, fitted = newton_step(moments, free, seen, logits, priors, step)
        # To stop early is to shrink a little.
        if turn and not is_unshrunk and gain < NEGLIGIBLE * (fitted + 1):
            break
        logits += step
        moments, shift = start.moments_after(table, logits + intercept, freedom := fitted)
        intercept += shift
    logits += intercept
    return logits, start.after(table, logits).dispersed(freedom)
