"""Carrying ties, which are fitted between levels, on inside the bins of numbers.

A parent's effect is interpolated along its normal scores. A child's regression is moved and
narrowed as a Gaussian copula would have it. The levels' tables are then restored.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keyless._util.progress import counting
from keyless._util.threads import parallel_map
from keyless.core.network import Conditional, Curve, Network, Product, Regression, Term, uniform
from keyless.core.numbers import Numbers
from keyless.core.odds import evaluate, normalised
from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Cells
from keyless.learn.conditionals.scores import Scores
from keyless.learn.counts import pair_counts

# Even steps of a share, over which scores are averaged.
_STEPS = (np.arange(400) + 0.5) / 400


class _Scale(NamedTuple):
    """A number's normal scores: the mean and variance of each of its `bins`, and at knots."""

    bins: Indices
    means: Floats
    variances: Floats
    knots: Floats
    at_knots: Floats

    @classmethod
    def of(cls, numbers: Numbers, positions: Floats, scores: Floats) -> "_Scale":
        bins = np.flatnonzero(np.not_equal(*numbers.extents))
        inside = np.interp(bins[:, None] + _STEPS, positions, scores)
        knots = np.unique(numbers.at(positions))
        at_knots = np.interp(numbers.middle(knots), positions, scores)
        return cls(bins, inside.mean(axis=1), inside.var(axis=1), knots, at_knots)


def inside_bins(network: Network, rows: Rows, exact: Collection[int], tolerance: float) -> Network:
    """Extend a network's ties to the numbers of the `exact` columns, on rows drawn from it."""
    maps, scales = {}, {}
    for column in set(exact).intersection(rows.values):
        numbers, regression = (
            network.scales[column].numbers,
            network.conditionals[column].regression,
        )
        assert numbers
        counts = np.bincount(rows[column], minlength=network.sizes[column])[: numbers.size]
        if np.count_nonzero(np.not_equal(*numbers.extents) * counts) > 1:
            own = Scores(numbers, counts.astype(float)).map
            maps[column] = (regression.positions, regression.scores) if regression else own
            scales[column] = _Scale.of(numbers, *maps[column])

    def extended(child: int) -> Conditional:
        node = network.conditionals[child]
        groups = [term.parents for term in node.terms if term.kind == "tie"]
        parents = sorted({parent for group in groups for parent in group})
        if not groups or scales.keys().isdisjoint([child, *parents]):
            return node
        before, after = (fitted_counts(n, child, rows) for n in (network.untied, network))
        if child in scales:
            node = (
                node
                if node.regression
                else _with_regression(node, maps[child], before, scales[child])
            )
            node = _moved(node, scales[child], before, after, rows, parents, network.sizes, scales)
        else:
            changes = np.log((after + 1e-6) / (before + 1e-6))
            changes -= (changes * normalised(before)).sum(axis=1, keepdims=True)
            about = _effects(changes, rows.mass, rows, parents, network.sizes, scales, 0)
            node = replace(
                node, terms=(*node.terms, *about.terms), curves=(*node.curves, *about.curves)
            )
        start = fitted_counts(network.with_conditional(child, node), child, rows)
        ties = Conditional(tuple(term for term in node.terms if term.kind == "tie"))
        targets = totals(rows, network.sizes, groups, after)
        ties, _ = calibrate(ties, start, rows, network.sizes, targets, tolerance, 0.05, "tie")
        own_terms = (term for term in node.terms if term.kind != "tie")
        return replace(node, terms=(*own_terms, *ties.terms))

    with counting(None):
        nodes = parallel_map(extended, range(len(network.sizes)))
    return replace(network, conditionals=tuple(nodes))


def _with_regression(
    node: Conditional, scores: tuple[Floats, Floats], fitted: Floats, scale: _Scale
) -> Conditional:
    """Give a number that nothing else moves a regression, which changes nothing as yet."""
    from scipy.special import ndtri

    moments = Product((Term((), np.ones(2), "tie"),))
    residuals = ndtri(np.linspace(_STEPS[0] / 4, 1 - _STEPS[0] / 4, len(_STEPS)))
    odds, shares = np.ones(node.width), fitted.sum(axis=0)[scale.bins] + 1e-9
    odds[scale.bins] = shares.sum() / shares
    regression = Regression(*scores, moments, residuals, Product(uniform(1).terms))
    return replace(node, terms=(*node.terms, Term((), odds, "tie")), regression=regression)


def _moved(
    node: Conditional,
    own: _Scale,
    before: Floats,
    after: Floats,
    rows: Rows,
    parents: Sequence[int],
    sizes: Sequence[int],
    scales: Mapping[int, _Scale],
) -> Conditional:
    """Move a regression's location by what ties do to the mean score, and keep its variance."""
    assert node.regression
    mass = before[:, own.bins].sum(axis=1) + 1e-300
    old, new = (normalised(counts[:, own.bins]) for counts in (before, after))
    shift = _effects(((new - old) @ own.means)[:, None], mass, rows, parents, sizes, scales, 1)
    variance = mass @ (old @ (own.means**2 + own.variances) - (old @ own.means) ** 2)
    explained = mass @ np.log(evaluate(shift, rows)[:, 0]) ** 2
    narrowing = Term((), np.array([1, np.sqrt(max(1 - explained / variance, 0.01))]), "tie")
    moments = node.regression.moments
    # The second output is the scale, which these leave alone.
    terms = (replace(term, values=term.values ** [1, 0]) for term in shift.terms)
    curves = (replace(curve, values=curve.values ** [1, 0]) for curve in shift.curves)
    moments = Product((*moments.terms, narrowing, *terms), (*moments.curves, *curves))
    return replace(node, regression=replace(node.regression, moments=moments))


def _effects(
    changes: Floats,
    mass: Floats,
    rows: Rows,
    parents: Sequence[int],
    sizes: Sequence[int],
    scales: Mapping[int, _Scale],
    between: int,
) -> Product:
    """Fit (rows, outputs) changes by a sum over parents, and return its exponential.

    With `between` 0 it keeps only the part inside bins, and with 1 that between levels too.
    """
    weighted = Rows(rows.columns, rows.codes, mass, mass).select(parents)
    cells, gram = Cells(weighted, sizes, [(p,) for p in parents]), pair_counts(weighted, sizes)
    gram += gram.T + np.diag(cells.total(mass[:, None])[:, 0] + 0.01)
    effects = cells.split(np.linalg.solve(gram, cells.total(changes * mass[:, None])))
    terms, curves = [], []
    for parent, effect in zip(parents, effects, strict=True):
        logs = between * effect
        if parent in scales:
            curves.append(_curve(parent, scales[parent], effect))
            inside = np.log(evaluate(Product(uniform(effect.shape[1]).terms, (curves[-1],)), rows))
            (sums,) = totals(rows, sizes, [(parent,)], inside).values()
            logs = logs - sums / np.bincount(rows[parent], minlength=len(sums)).clip(1)[:, None]
        terms.append(Term((parent,), np.exp(logs), "tie"))
    return Product(tuple(terms), tuple(curves))


def _curve(parent: int, scale: _Scale, effects: Floats) -> Curve:
    """Run straight lines through the bins' effects, and on past the outermost."""
    means, effects = scale.means, effects[scale.bins]
    lower = means[1:-1].searchsorted(scale.at_knots)
    along = (scale.at_knots - means[lower]) / np.maximum(np.diff(means)[lower], 0.01)
    logs = effects[lower] + along[:, None] * np.diff(effects, axis=0)[lower]
    return Curve(parent, scale.knots, np.exp(logs.clip(-30, 30)), "tie")
