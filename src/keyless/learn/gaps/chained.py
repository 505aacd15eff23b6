"""Chained equations (van Buuren, 2007), in which each gap takes the value of a real donor.

Donors are matched on predicted means (Little, 1988) in a tree, which also splits on any predictor
that still tells (Burgette and Reiter, 2010).
"""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from keyless.core.rows import Indices
from keyless.kernels.donors import draw, grow
from keyless.learn.gaps.additive import predictions, responses
from keyless.learn.gaps.predictors import Exclusions, Predictors
from keyless.learn.gaps.table import Table

# A column is redrawn if more of its recipients than this lacked any one predictor.
_SMALL_OVERLAP = 0.15
# The donors' sampling error counts only by the share that is missing, so a few for each will do.
_ENOUGH_CELLS, _DONORS_FOR_EACH = 500_000, 3
# Predictions in a leaf may vary by this share of what they explain.
_TOLERANCE = 0.01
# The bar for an effect, in standard deviations, is this times the share that is missing.
_BAR = 7.5


def fill(table: Table, shared: Collection[int]) -> None:
    """Fill the fullest columns first, and sweep once more unless that was all there is to know."""
    gaps = table.gaps
    order = [int(c) for c in np.argsort(table.missing, kind="stable") if gaps[c].any()]
    chooser = Predictors(table, shared)
    for column in (column for column in order if gaps[column].all()):
        table.codes[column] = table.random.integers(table.sizes[column], size=gaps.shape[1])
    order = [column for column in order if not gaps[column].all()]
    given = {column: chooser.of(column) for column in order}
    ruled = {column: chooser.exclusions(column, given[column]) for column in order}
    for column in order:
        # A column that donors hold and recipients still lack would hide what the others tell.
        rows, is_held = np.flatnonzero(gaps[column]), table.codes[given[column]] >= 0
        wanting = is_held.take(rows, axis=1).sum(axis=1)
        giving = np.array([*map(np.count_nonzero, is_held)]) - wanting
        known = wanting / len(rows) > giving / (gaps.shape[1] - len(rows)) / 2
        _redraw(table, column, rows, given[column][known], ruled[column])
    if not any((gaps[a] & ~gaps[b]).any() for a, b in pairwise(order)):
        return
    for column in order:
        rows = np.flatnonzero(gaps[column])
        if gaps[given[column]].take(rows, axis=1).mean(axis=1).max(initial=0) <= _SMALL_OVERLAP:
            rows = rows[ruled[column].breaks(table, column, rows)]
        if len(rows):
            _redraw(table, column, rows, given[column], ruled[column])


def _redraw(
    table: Table, column: int, recipients: Indices, given: Indices, ruled: Exclusions
) -> None:
    """Draw some of a column's gaps from the rows that answered it."""
    count, recipients = len(recipients), table.random.permutation(recipients)
    enough = max(_ENOUGH_CELLS // len(table.sizes), _DONORS_FOR_EACH * count)
    donors, mass = table.donors(column, enough)
    rows, padded = np.concatenate([recipients, donors]), np.concatenate([np.zeros(count), mass])
    order, spans = np.arange(len(rows)), np.array([[0], [len(rows)], [0]]).repeat(count, axis=1)
    if len(given):
        codes = table.codes[given].take(rows, axis=1)
        numbers = [place for place, other in enumerate(given.tolist()) if other in table.words]
        scores = np.empty((len(given) + len(numbers), len(rows)))
        for line, other in zip(scores, given, strict=False):
            line[:] = table.scores[other].take(rows)
        for line, place in zip(scores[len(given) :], numbers, strict=True):
            np.square(scores[place], out=line)
        bar = _BAR * float(table.missing[column])
        seen = responses(table, column, donors, mass)
        fitted = predictions(codes, table.sizes[given], scores, seen, mass, bar)
        tolerance = _TOLERANCE * float((fitted[:, count:] ** 2 @ mass).sum() / mass.sum()) + 1e-9
        known = *table.classes(column, rows), padded, table.counts[rows]
        grow(codes, *known, fitted, tolerance, table.scratch, order, spans)
    drawn, uniforms = np.zeros(count, np.int64), table.random.random(count)
    rules = *ruled.lines(table, recipients), ruled.is_zero
    draw(order, padded, spans, uniforms, table.codes[column].take(rows), *rules, drawn)
    table.give(column, recipients, rows[drawn])
