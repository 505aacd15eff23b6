"""Terms with an effect for every cell, which are too large to be fitted jointly with the others.

Columns of many levels come in here, and sharp local effects of numbers. So does, with enough rows,
the table over all the shared columns, so that the estimate converges to the one from exact cells.
"""

from collections.abc import Collection, Sequence

import numpy as np

from keyless.core.rows import Floats, Rows
from keyless.learn.cells import Cells, Group
from keyless.learn.conditionals.prior import LOOSENING
from keyless.learn.conditionals.responses import Response
from keyless.learn.structure.screen import STRONG_EVIDENCE

_STEPS = 5
# A prior variance that shrinks next to nothing, and still leaves every level possible.
_FLAT = 1000.0


def cellwise_terms(
    rows: Rows,
    sizes: Sequence[int],
    response: Response,
    groups: Sequence[Group],
    unshrunk: Collection[Group],
) -> tuple[list[tuple[Group, Floats]], Response]:
    """Add the table with the most evidence, again and again. Return their effects and the fit.

    A table's effects share one prior variance, but for those that stand out among so many alone.
    """
    added, waiting = list[tuple[Group, Floats]](), np.ones(len(groups), bool)
    cells, width = Cells(rows, sizes, groups), response.seen.shape[1]
    counts = np.diff(cells.starts)
    chance = np.log(counts * width).repeat(counts)[:, None]

    def by_group(values: Floats) -> Floats:
        return np.add.reduceat(values.ravel(), cells.starts[:-1] * width)

    while waiting.any():
        slopes, variances, free = response.moments(cells)
        squares = slopes**2
        alone = _log_bayes_factors(squares, variances, 1.0) - chance / free
        is_usual = alone.round(6) <= 0
        excess, weight = (by_group(is_usual * v) for v in (squares - variances, variances**2))
        priors = (excess / (weight + 1e-12)).clip(1e-8, 1)
        usual = _log_bayes_factors(squares, variances, priors.repeat(counts)[:, None])
        evidence = by_group(np.where(is_usual, usual, alone)) * free * waiting
        best = int(np.argmax(evidence.round(6)))
        if evidence[best] < STRONG_EVIDENCE / 2 + np.log(len(groups)):
            break
        table = Cells(rows, sizes, [groups[best]])
        least = 1.0 * ~is_usual[cells.starts[best] : cells.starts[best + 1]]
        logits, response = _fit(table, response, priors[best], least, groups[best] in unshrunk)
        added.append((groups[best], logits))
        waiting[best] = False
    return added, response


def _log_bayes_factors(squares: Floats, variances: Floats, prior: Floats | float) -> Floats:
    """The evidence for each effect, from the squared slope of the log-likelihood at zero."""
    precision = 1 + variances * prior
    found: Floats = (squares * prior / precision - np.log(precision)) / 2
    return found


def _fit(
    table: Cells, start: Response, prior: float, least: Floats, is_unshrunk: bool
) -> tuple[Floats, Response]:
    """Fit one table on top of a fit, first tuning its prior variance by MacKay's fixed point.

    No effect's own variance falls below its `least`.
    """
    logits, response, scale = np.zeros(least.shape), start, 1
    intercept = np.zeros((1, least.shape[1]))
    for turn in range(2 * _STEPS):
        step, freedom = response.step(table, logits, scale * np.maximum(prior, least))
        logits += step
        response, shift = start.after(table, logits + intercept).centred(np.inf)
        response, intercept = response.dispersed(freedom.sum()), intercept + shift
        if turn < _STEPS:
            squares, determined = (np.sum(v, where=least <= prior) for v in (logits**2, freedom))
            prior = float(np.clip(squares / (determined + 1e-12), 1e-8, _FLAT / LOOSENING))
        if turn == _STEPS - 1:
            prior, scale = (_FLAT, 1) if is_unshrunk else (prior, LOOSENING)
    return logits + intercept, response
