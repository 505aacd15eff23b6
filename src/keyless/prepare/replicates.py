"""Replicate weights in one form, however a survey publishes them."""

from dataclasses import replace

import numpy as np

from keyless.core.rows import Floats, Rows


def _weight_of_one(rows: Rows) -> tuple[Floats, Floats]:
    """Return each row's number of observations, and their mean weight."""
    assert rows.weights is not None
    counts = np.ones(len(rows)) if rows.counts is None else rows.counts
    return counts, rows.weights / counts


def are_multipliers(rows: Rows) -> bool:
    """Whether a row's replicates average about 1, and not about its weight."""
    assert rows.replicates is not None
    counts, weights = _weight_of_one(rows)
    means = rows.replicates.mean(axis=0) / counts
    return bool(counts @ np.abs(means - 1) < counts @ (np.abs(means - weights) / weights) / 2)


def as_weights(rows: Rows, is_jackknife: bool) -> Rows:
    """Return rows whose replicates are whole weights, all under the one `replicate_scale`.

    Rows may have been merged only if their replicates were equal.
    """
    assert rows.replicates is not None and rows.weights is not None
    replicates = rows.replicates * (_weight_of_one(rows)[1] if are_multipliers(rows) else 1)
    if is_jackknife:
        scales = [_jackknife_scale(own, rows.weights) or rows.replicate_scale for own in replicates]
        stretch = np.sqrt(np.array(scales) / rows.replicate_scale)[:, None]
        replicates = replicates + (replicates - rows.weights) * (stretch - 1)
    return replace(rows, replicates=replicates, clusters=None)


def _jackknife_scale(replicate: Floats, weights: Floats) -> float | None:
    """Dropping one of a stratum's n clusters raises the others by n / (n - 1). Return the inverse.

    The median is weighted by the squared rise, so that calibration elsewhere does not move it.
    """
    rises = replicate / weights - 1
    (raised,) = (rises > 1e-9).nonzero()
    if not len(raised) or (replicate < 0).any():
        return None
    order = raised[np.argsort(rises[raised])]
    reached = (weights[order] * rises[order] ** 2).cumsum()
    return float(1 / (1 + rises[order][reached.searchsorted(reached[-1] / 2)]))
