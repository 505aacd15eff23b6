"""The stored shape of a regression's residuals."""

from typing import NamedTuple

import numpy as np

from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Indices

# The shares between whole standard deviations of a normal distribution.
_CUTS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
_STEPS = 8
# Two classes of two steps.
FEWEST_ROWS = 4 * FEWEST


class Residuals(NamedTuple):
    """Rising quantiles with the same number of steps in each class, and each row's class."""

    quantiles: Floats
    classes: int
    codes: Indices


def residuals_of(values: Floats, mass: Floats) -> Residuals:
    """Cut residuals into classes at those of the cuts that leave enough rows beyond them.

    Each quantile lies between the means of two steps, so it is never one row's residual.
    """
    count = mass.sum() ** 2 / (mass @ mass)
    ends = np.array([0, *_CUTS[np.minimum(_CUTS, 1 - _CUTS) * count >= 2 * FEWEST], 1])
    steps = int(np.clip(np.diff(ends).min() * count // FEWEST, 2, _STEPS))
    shares = np.interp(np.arange((len(ends) - 1) * steps + 1) / steps, np.arange(len(ends)), ends)
    order = values.argsort(kind="stable")
    weights = mass[order] / mass.sum()
    reached, sums = (np.append(0, by.cumsum()) for by in (weights, weights * values[order]))
    widths = np.diff(shares)
    means = np.diff(np.interp(shares, reached, sums)) / widths
    inner = np.interp(shares[1:-1], shares[:-1] + widths / 2, means)
    quantiles = np.array([2 * means[0] - inner[0], *inner, 2 * means[-1] - inner[-1]])
    quantiles = np.maximum.accumulate(quantiles) + 1e-9 * np.arange(len(quantiles))
    codes = np.empty(len(values), np.int64)
    codes[order] = ends[1:-1].searchsorted((reached[1:] - weights / 2).round(9))
    return Residuals(quantiles, len(ends) - 1, codes)
