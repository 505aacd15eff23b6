"""Textbook statistics of weighted values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyless.core.rows import Floats

Z95 = 1.959964
"""How many standard errors a 95% interval reaches."""


def midranks(weights: NDArray[Any]) -> Floats:
    """Return the mean rank of each of some ordered groups, from 0 to 1: their ridits."""
    return np.asarray((weights.cumsum() - weights / 2) / weights.sum())


def weighted_quantile(ascending: Floats, weights: Floats, q: ArrayLike) -> Floats:
    """Return the least value at which the weight reaches each share `q`."""
    reached = weights.cumsum()
    return np.asarray(ascending[reached.searchsorted(reached[-1] * np.asarray(q))])


def total_variation(first: Floats, second: Floats) -> float:
    """Return the share of people who would have to change cell to turn one table into another."""
    return float(np.abs(first - second).sum() / 2)
