"""Plain probability tables, smoothed as far as the data ask."""

import numpy as np

from keyless.core.rows import Floats

# A level that a table lacks stays possible, so that other tables can still speak about it.
UNSEEN = 1e-12
_STRENGTHS = np.array([1, 2, 4, 10, 30, 100, 1000])[:, None, None]
_FLATTENINGS = np.array([1, 0.5, 0])[:, None]
_TIE_ROWS = 10
_TIED = 1e-6


def smoothed(counts: Floats) -> tuple[Floats, float]:
    """Return conditional shares of (..., levels) counts, and their leave-one-out log-likelihood.

    Shares are pulled toward the child's margin, or a flatter one. The pull is the one that best
    predicts each observation from the others.
    """
    table = counts.reshape(-1, counts.shape[-1])
    totals, margin = table.sum(axis=1), table.sum(axis=0)
    centres = np.where(margin > 0, (margin / totals.sum()) ** _FLATTENINGS, UNSEEN)
    centres /= centres.sum(axis=1, keepdims=True)
    cell, level = np.nonzero(table)
    seen = table[cell, level]
    # A child that its parents fix in every row is a tie to keep, not a gap to smooth over.
    is_tied = len(seen) == np.count_nonzero(totals) and seen.sum() >= _TIE_ROWS * len(seen)
    left_out = np.minimum(seen, 1)
    others = seen - left_out + _STRENGTHS * centres[:, level]
    scores = np.log(others / (totals[cell] - left_out + _STRENGTHS)) @ seen
    strength, centre = np.unravel_index(np.argmax(scores.round(9)), scores.shape)
    pull, toward, score = _STRENGTHS[strength, 0, 0], centres[centre], float(scores.max())
    if is_tied or len(table) == 1:
        pull, toward, score = _TIED, centres[0], 0.0 if is_tied else score
    return ((table + pull * toward) / (totals[:, None] + pull)).reshape(counts.shape), score
