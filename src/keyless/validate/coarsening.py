"""Merging a column's levels into a few classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices


def coarsen(shares: NDArray[Any], is_ordered: bool, most: int) -> Indices:
    """Return each level's class: runs of like share if there is an order, else the commonest."""
    if len(shares) <= most:
        return np.arange(len(shares))
    shares = (shares / shares.sum()).round(9)
    if is_ordered:
        classes = np.minimum((np.cumsum(shares) - shares / 2) * most, most - 1).astype(np.int64)
    else:
        classes = np.minimum(np.argsort(np.argsort(-shares, kind="stable")), most - 1)
    return np.unique(classes, return_inverse=True)[1]


def indicators(classes: Indices) -> Floats:
    """Return (levels, classes) zeros and ones."""
    return np.eye(classes.max() + 1)[classes]
