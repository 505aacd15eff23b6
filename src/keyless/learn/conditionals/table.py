"""Plain probability tables, smoothed as far as the data ask."""

import numpy as np

from keyless.core.ipf import level_factors
from keyless.core.rows import Floats
from keyless.learn.conditionals.zeros import lone_zeros, zeros_between_parts

# What a table lacks stays possible, so that new rows and other tables can still speak about it.
UNSEEN = 1e-12
_NEXT_TO_NOBODY = 0.01
_STRENGTHS = np.array([1.0, 2, 4, 10, 30, 100, 1000])[:, None, None]
_FLATTENINGS = np.array([1, 0.5, 0])[:, None]


def best_pull(table: Floats) -> tuple[Floats, float]:
    """Return the best counts to add to each line of a table, and their leave-one-out fit."""
    totals, margin = table.sum(axis=1), table.sum(axis=0)
    centres = np.where(margin > 0, (margin / totals.sum()) ** _FLATTENINGS, UNSEEN)
    centres /= centres.sum(axis=1, keepdims=True)
    cell, level = table.nonzero()
    seen = table[cell, level]
    left_out = np.minimum(seen, 1)
    others = seen - left_out + _STRENGTHS * centres.take(level, axis=1)
    scores = np.log(others / (totals[cell] - left_out + _STRENGTHS)) @ seen
    strength, centre = divmod(int(scores.round(9).argmax()), len(centres))
    return _STRENGTHS.item(strength) * centres[centre], scores.item(strength, centre)


def smoothed(counts: Floats, scales: Floats | None = None) -> Floats:
    """Return conditional shares of (..., levels) counts.

    Shares are pulled toward the child's margin, or a flatter one, by the pull that best predicts
    each observation from the others. They keep the structural zeros and the margin of the counts.
    `scales` takes each cell of the parents to its effective size.
    """
    flat = counts.reshape(-1, counts.shape[-1])
    table = flat if scales is None else flat * scales[:, None]
    odds = table + best_pull(table)[0]
    if not table.all() and (left := _zeros(table.reshape(counts.shape))).min() < 1:
        shares = table.sum(axis=0) / table.sum()
        odds = np.where(left < 1, left * (odds.sum(axis=1)[:, None] * shares), odds)
    held = flat.sum(axis=1, keepdims=True)
    start = odds * (held / odds.sum(axis=1, keepdims=True))
    odds *= level_factors(start, flat.sum(axis=0) + UNSEEN, 1e-6)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True)).reshape(counts.shape)


def zero_odds(counts: Floats, is_pair: bool = True) -> Floats:
    """Return what the structural zeros of a two-way table leave of each level's overall share.

    A lone empty cell may yet be a rare slip, so its share is that of a hundredth of a row.
    """
    odds = np.ones(counts.shape)
    if is_pair and (is_lone := lone_zeros(counts)).any():
        np.divide(_NEXT_TO_NOBODY, np.maximum(counts.sum(axis=0), 1), out=odds, where=is_lone)
    odds[zeros_between_parts(counts)] = UNSEEN
    return odds


def _zeros(counts: Floats) -> Floats:
    """Return (cells, levels) odds for the structural zeros of a family and of each parent alone."""
    flat, parents = counts.reshape(-1, counts.shape[-1]), set(range(counts.ndim - 1))
    odds = zero_odds(flat, len(parents) == 1).reshape(counts.shape)
    for parent in parents if len(parents) > 1 else ():
        pair = counts.sum(axis=tuple(parents - {parent}), keepdims=True)
        if not pair.all():
            odds = np.minimum(odds, zero_odds(pair.reshape(-1, flat.shape[1])).reshape(pair.shape))
    return odds.reshape(flat.shape)
