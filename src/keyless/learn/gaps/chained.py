"""Chained equations (van Buuren, 2007), in which each gap takes the value of a real donor.

Donors are matched on predicted means (Little, 1988) in a tree, which also splits on any predictor
that still tells (Burgette and Reiter, 2010).
"""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices
from keyless.kernels.donors import grow
from keyless.learn.gaps.additive import predictions, responses
from keyless.learn.gaps.predictors import exclusions, predictors
from keyless.learn.gaps.table import Table

_MOST_SWEEPS = 4
# A column is settled at once if no more of its recipients than this lack any one predictor.
_SMALL_OVERLAP = 0.15
# The donors' sampling error counts only by the share that is missing, so a few for each will do.
_ENOUGH_CELLS, _DONORS_FOR_EACH = 500_000, 3
# Predictions in a leaf may vary by these shares of what they explain, and of what they leave.
_OF_EXPLAINED, _OF_LEFT = 0.02, 0.05
# The bar for an effect rises from the first of these to the second with the share that is missing.
_BARS = 1.5, 7.0
_TRIES = 32

Exclusions = Sequence[tuple[int, NDArray[np.bool_]]]


def fill(table: Table, shared: Collection[int]) -> None:
    """Fill the fullest columns first, and sweep again unless that was all there is to know."""
    gaps, shares = table.gaps, table.missing
    order = [int(c) for c in np.argsort(shares, kind="stable") if gaps[c].any()]
    for column in (column for column in order if gaps[column].all()):
        table.codes[column] = table.random.integers(table.sizes[column], size=gaps.shape[1])
    order = [column for column in order if not gaps[column].all()]
    given = predictors(table, order, shared)
    ruled = {column: list(exclusions(table, column, given[column])) for column in order}
    for column in order:
        # A column that most recipients still lack would hide what the others tell.
        known = (table.codes[np.ix_(given[column], gaps[column])] >= 0).mean(axis=1) > 0.5
        _redraw(table, column, given[column][known], ruled[column])
    if not any((gaps[a] & ~gaps[b]).any() for a, b in pairwise(order)):
        return
    # A sweep leaves the start's error times about the share of cells that are missing.
    sweeps = np.ceil(np.log(0.02) / np.log(np.clip(shares[order[-2]], 0.02, 0.9))) - 1
    overlap = {c: gaps[np.ix_(given[c], gaps[c])].mean(axis=1).max(initial=0) for c in order}
    unsettled = [column for column in order if ruled[column] or overlap[column] > _SMALL_OVERLAP]
    for _ in range(int(np.clip(sweeps, 1, _MOST_SWEEPS))):
        for column in unsettled:
            _redraw(table, column, given[column], ruled[column])


def _redraw(table: Table, column: int, given: Indices, ruled: Exclusions) -> None:
    """Draw a column's gaps from the rows that answered it."""
    recipients = np.flatnonzero(table.gaps[column])
    count = len(recipients)
    enough = max(_ENOUGH_CELLS // len(table.sizes), _DONORS_FOR_EACH * count)
    donors, mass = table.sample(~table.gaps[column], enough)
    rows, padded = np.concatenate([recipients, donors]), np.concatenate([np.zeros(count), mass])
    order, spans = np.arange(len(rows)), np.array([[0], [len(rows)]]).repeat(count, axis=1)
    order[count:] = count + table.scores[column, donors].argsort(kind="stable")
    if len(given):
        codes = table.codes[given].take(rows, axis=1)
        scores = table.scores[given].take(rows, axis=1).astype(np.float64)
        scores = np.vstack([scores, scores[np.isin(given, list(table.words))] ** 2])
        bar = float(np.interp(table.missing[column], (0, 1), _BARS))
        seen = responses(table, column, donors, mass)
        fitted = predictions(codes, table.sizes[given], scores, seen, mass, bar)
        explained, left = (
            (part**2 @ mass).sum() / mass.sum()
            for part in (fitted[:, count:], seen - fitted[:, count:])
        )
        tolerance = float(min(_OF_EXPLAINED * explained, _OF_LEFT * left)) + 1e-9
        known = *table.classes(column, rows), padded, table.counts[rows]
        grow(codes, *known, fitted, tolerance, table.scratch, order, spans)
    reached = np.concatenate([[0], padded[order].cumsum()])
    is_donor = order >= count
    pool = rows[order[is_donor]], reached[1:][is_donor]
    table.give(column, recipients, _donors(table, column, recipients, pool, reached[spans], ruled))


def _donors(
    table: Table,
    column: int,
    recipients: Indices,
    pool: tuple[Indices, Floats],
    spans: Floats,
    ruled: Exclusions,
) -> Indices:
    """Draw each recipient's donor by weight, from its span of the pool's running mass.

    One whose level the recipient's other cells rule out is drawn again from ever wider spans.
    """
    (donors, reached), (low, high) = pool, spans
    best, faults = np.zeros(len(low), np.int64), np.full(len(low), np.inf)
    waiting, uniforms = np.arange(len(low)), _stratified(low + high, table.random)
    for _ in range(_TRIES):
        drawn = donors[reached[:-1].searchsorted(low + uniforms * (high - low), "right")]
        rows, levels, found = recipients[waiting], table.codes[column, drawn], np.zeros(len(low))
        for other, is_zero in ruled:
            # A filled cell can still give way, so it counts for less than an answer.
            weight = np.where(table.gaps[other, rows], 1, len(ruled) + 1)
            found += is_zero[table.codes[other, rows], levels] * weight
        is_better = found < faults[waiting]
        best[waiting[is_better]], faults[waiting[is_better]] = drawn[is_better], found[is_better]
        if not (is_left := faults[waiting] > 0).any():
            break
        waiting, low, high = waiting[is_left], low[is_left], high[is_left]
        step = (high - low) / 4
        low, high = np.maximum(low - step, 0), np.minimum(high + step, reached[-1])
        uniforms = table.random.random(len(waiting))
    return best


def _stratified(leaves: Floats, random: np.random.Generator) -> Floats:
    """Return uniforms that spread evenly within each leaf, so that drawing adds little noise."""
    shuffled = random.permutation(len(leaves))
    order = shuffled[leaves[shuffled].argsort(kind="stable")]
    start, end = (leaves[order].searchsorted(leaves[order], side) for side in ("left", "right"))
    uniforms = np.empty(len(leaves))
    uniforms[order] = (np.arange(len(leaves)) - start + random.random(len(leaves))) / (end - start)
    return uniforms
