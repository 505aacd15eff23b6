"""Plain probability tables, pulled toward the child's margin as far as the data ask."""

import numpy as np

from keyless.core.rows import Floats

# A level that a table lacks stays possible, so that other tables can still speak about it.
UNSEEN = 1e-12
_STRENGTHS = np.array([0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])[:, None]
_TIE_ROWS = 5
_TIED = 1e-6


def smoothed(counts: Floats) -> tuple[Floats, float]:
    """Return conditional shares of (..., levels) counts, and their leave-one-out log-likelihood.

    The pull is the one that best predicts each observation from the others.
    """
    table = counts.reshape(-1, counts.shape[-1])
    totals = table.sum(axis=1)
    margin = table.sum(axis=0) / totals.sum() + UNSEEN
    margin /= margin.sum()
    cell, level = np.nonzero(table)
    seen = table[cell, level]
    left_out = np.minimum(seen, 1)
    others = (seen - left_out + _STRENGTHS * margin[level]) / (totals[cell] - left_out + _STRENGTHS)
    scores = np.log(others) @ seen
    best = int(np.argmax(scores.round(9)))
    # A child that its parents fix in every row is a tie to keep, not a gap to smooth over.
    is_tied = len(seen) == np.count_nonzero(totals) and seen.sum() >= _TIE_ROWS * len(seen)
    strength = _TIED if is_tied or len(table) == 1 else _STRENGTHS[best, 0]
    shares = (table + strength * margin) / (totals[:, None] + strength)
    return shares.reshape(counts.shape), float(scores[best])
