"""Ridge-penalised tables over several columns, added where a conditional still misfits.

With enough rows the table over all the shared columns is added, so that the estimate converges
to the one from exact cells. Columns with too many levels for the logit come in here too.
"""

from collections.abc import Sequence
from itertools import chain, combinations
from math import prod

import numpy as np

from keyless.core.network import Term
from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.odds import scatter
from keyless.learn.cells import Cells, Group, folded, odds_of, stacked
from keyless.learn.collapse import grouped

# The log Bayes factor that the best of the tables needs, beyond the luck of being the best.
_LOG_BAYES_FACTOR = 3
# A group is over-sampled because it is expected to differ.
_BOOST_EVIDENCE = 0.25
_MOST_VALUES = 2_000_000
_MOST_WORK = 20_000_000
_MOST_ADDED = 6
_MOST_WITHIN = 16
_RIDGE_STEPS, _TUNED_STEPS = 9, 5
# A link multiplies two tables' effects, so what is best for each alone shrinks it twice over.
_LOOSENING = 5


def refined(
    rows: Rows,
    sizes: Sequence[int],
    child: int,
    terms: tuple[Term, ...],
    columns: Sequence[int],
    grouping: tuple[Indices, Indices],
    small_gain: float = 0.01,
) -> tuple[Term, ...]:
    """Return the terms with any tables over `columns`, strongest first, that earn a place.

    `grouping` is that of the rows by those columns, or by more. A pass that gains no more than
    `small_gain` of log-likelihood a row is the last.
    """
    groups = _candidates(columns, sizes, sizes[child], len(grouping[0]), rows.effective_size)
    return _with_tables(rows, sizes, child, terms, groups, grouping, small_gain, _LOG_BAYES_FACTOR)


def refined_within(
    rows: Rows,
    sizes: Sequence[int],
    child: int,
    terms: tuple[Term, ...],
    marker: int,
    others: Sequence[int],
) -> tuple[Term, ...]:
    """Refine on the rows of an over-sampled group: its own effect, then those of others in it.

    Every table holds the column that marks the group, so that no other rows are changed.
    """
    passes = [([marker], _BOOST_EVIDENCE)]
    if others:
        passes.append(([marker, *others][:_MOST_WITHIN], _LOG_BAYES_FACTOR))
    for columns, least in passes:
        groups = [tuple(sorted({marker, column})) for column in columns]
        most = _MOST_VALUES // _MOST_WITHIN
        groups = [g for g in groups if prod(sizes[c] for c in (*g, child)) <= most]
        terms = _with_tables(rows, sizes, child, terms, groups, grouped(rows, columns), 0, least)
    return terms


def _with_tables(
    rows: Rows,
    sizes: Sequence[int],
    child: int,
    terms: tuple[Term, ...],
    groups: Sequence[Group],
    grouping: tuple[Indices, Indices],
    small_gain: float,
    least: float,
) -> tuple[Term, ...]:
    first, group = grouping
    strata, levels = rows.take(first), sizes[child]
    if not groups or len(rows) * levels > 10 * _MOST_WORK:
        return terms
    cells = Cells(strata, sizes, groups)
    flat = np.bincount(group * levels + rows[child], rows.mass, len(strata) * levels)
    seen = np.asarray(flat, float).reshape(-1, levels)
    stratum = group.astype(np.uint32)[:, None]
    for _ in range(3):
        fitted = np.zeros(seen.shape)
        placed = Cells(rows, sizes, [term.parents for term in terms])
        for part, expected in placed.blocks(stacked(terms), rows.mass):
            scatter(stratum[part], expected, fitted)
        added, gain = _additions(strata, sizes, cells, seen, fitted, least)
        terms = folded([*terms, *added])
        # Other parents vary within a stratum, so a large correction falls short the first time.
        if gain <= small_gain * rows.effective_size:
            break
    return terms


def _candidates(
    columns: Sequence[int],
    sizes: Sequence[int],
    levels: int,
    strata: int,
    size: float,
) -> list[Group]:
    widest = (tuple(columns[:count]) for count in range(len(columns), 3, -1))
    groups = chain(
        combinations(columns, 1), widest, combinations(columns, 2), combinations(columns[:12], 3)
    )
    chosen, work = [], 0
    for group in groups:
        cells = prod(sizes[column] for column in group)
        fits = cells * levels <= _MOST_VALUES and (len(group) == 1 or cells <= size)
        if fits and work < _MOST_WORK:
            chosen.append(tuple(sorted(group)))
            work += (strata + 10 * cells) * levels
    return chosen


def _additions(
    strata: Rows, sizes: Sequence[int], cells: Cells, seen: Floats, fitted: Floats, least: float
) -> tuple[list[Term], float]:
    """Add the table with the most evidence, again and again; return them and their evidence."""
    mass, levels = seen.sum(axis=1), seen.shape[1]
    added, gain = list[Term](), 0.0
    taken = np.zeros(len(cells.groups), bool)

    def by_group(values: Floats) -> Floats:
        return np.add.reduceat(values.ravel(), cells.starts[:-1] * levels)

    for _ in range(_MOST_ADDED):
        excess = cells.total(seen - fitted)
        variance = cells.total(fitted * (1 - fitted / mass[:, None]))

        prior = by_group(excess**2 - variance) / (by_group(variance**2) + 1e-12)
        prior = np.clip(prior, 0, 2)
        spread = np.repeat(prior, np.diff(cells.starts))[:, None]
        precision = 1 + variance * spread
        log_bayes_factor = by_group(excess**2 * spread / precision - np.log(precision))
        log_bayes_factor *= np.where(taken, 0, (1 - 1 / levels) / 2)
        best = int(np.argmax(log_bayes_factor.round(6)))
        if log_bayes_factor[best] < least + np.log(len(cells.groups)):
            break
        table = Cells(strata, sizes, [cells.groups[best]])
        odds, fitted = _ridge(table, seen, fitted, prior[best])
        added += table.terms(odds)
        taken[best] = True
        gain += log_bayes_factor[best]
    return added, gain


def _ridge(table: Cells, seen: Floats, fitted: Floats, prior: float) -> tuple[Floats, Floats]:
    """Fit one table on top of fitted counts, retuning its prior variance on the way."""
    mass, levels = seen.sum(axis=1, keepdims=True), seen.shape[1]
    target = table.total(seen)
    logits, moved = np.zeros_like(target), fitted
    for turn in range(_RIDGE_STEPS):
        reached = table.total(moved)
        precision = reached + 1 / prior
        # Newton's step under the cell's mean shares, whose Hessian is diagonal less rank one.
        shares = reached / (reached.sum(axis=1, keepdims=True) + 1e-300)
        step = (target - reached - logits / prior) / precision
        common = (reached * step).sum(axis=1) / ((shares / precision).sum(axis=1) / prior + 1e-300)
        step += shares / precision * common[:, None]
        logits += step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
        moved = fitted * odds_of(logits)[table.codes[:, 0]]
        moved *= mass / moved.sum(axis=1, keepdims=True)
        information = reached * (1 - shares) * prior
        determined = (information / (information + 1 - 1 / levels)).sum() * (1 - 1 / levels)
        if turn < _TUNED_STEPS:
            prior = float(np.clip((logits**2).sum() / determined, 1e-8, 25))
        elif turn == _TUNED_STEPS:
            prior *= _LOOSENING
    return odds_of(logits), moved
