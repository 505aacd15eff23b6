"""The distribution function of a regression's residual, and its inverse.

`quantiles` has the same number of steps in each class. `ends` is (rows, classes + 1): the share
below each class, and then that of all.
"""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

Floats = NDArray[np.float64]


@kernel
def below(scores: Floats, moments: Floats, quantiles: Floats, ends: Floats, out: Floats) -> None:
    """Find each row's share under each of its scores, of which all rows may share one line."""
    classes = ends.shape[1] - 1
    per_class = classes / (len(quantiles) - 1)
    for row in range(out.shape[0]):
        line, inverse = row if len(scores) > 1 else 0, 1 / moments[row, 1]
        for place in range(out.shape[1]):
            residual = (scores[line, place] - moments[row, 0]) * inverse
            low, span = 0, len(quantiles) - 1
            while span > 1:
                half = span >> 1
                low += half * (quantiles[low + half] <= residual)
                span -= half
            along = (residual - quantiles[low]) / (quantiles[low + 1] - quantiles[low])
            point = (low + min(max(along, 0.0), 1.0)) * per_class
            own = min(int(point), classes - 1)
            out[row, place] = ends[row, own] + (point - own) * (ends[row, own + 1] - ends[row, own])


@kernel
def invert(shares: Floats, moments: Floats, quantiles: Floats, ends: Floats, out: Floats) -> None:
    """Find the score that has each row's share under it."""
    classes = ends.shape[1] - 1
    steps = (len(quantiles) - 1) // classes
    for row in range(len(shares)):
        own = 0
        while own < classes - 1 and ends[row, own + 1] <= shares[row]:
            own += 1
        along = (shares[row] - ends[row, own]) / (ends[row, own + 1] - ends[row, own] + 1e-300)
        point = (own + min(max(along, 0.0), 1.0)) * steps
        low = min(int(point), len(quantiles) - 2)
        residual = quantiles[low] + (point - low) * (quantiles[low + 1] - quantiles[low])
        out[row] = moments[row, 0] + moments[row, 1] * residual
