"""Networks that the tables leave plausible, for other samples could have given them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless._util.threads import parallel_map
from keyless.core.network import Conditional, Network, Term
from keyless.core.odds import evaluate
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats, Rows
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
from keyless.learn.collapse import distinct
from keyless.learn.dependence.tying import stand_ins, tied_at_random

_ROWS = 20_000
# Estimates are shrunk, so a thinner cell varies no more than one with this many rows.
_FEW_ROWS = 4
_WELL_FILLED = 200
# A refit stops when it moves less than this many standard errors of a share.
_NOISE_LEFT = 0.5


def plausible(
    network: Network, provenance: Provenance, seed: int, wanted: Collection[int]
) -> Network:
    """Draw both the parameters and the hidden dependence. It serves the `wanted` columns alone."""
    untied = network.untied
    varied = parametric_bootstrap(untied, provenance, seed, wanted)
    random = np.random.default_rng([seed % 2**63, len(network.sizes)])
    return tied_at_random(varied, untied, provenance, wanted, random)


def parametric_bootstrap(
    network: Network, provenance: Provenance, seed: int, wanted: Collection[int]
) -> Network:
    """Draw parameters from about their sampling distribution, by a parametric bootstrap.

    Rows are simulated from the network and weighted to each table's effective size. Their
    expected counts get that size's noise, and the terms are refitted to them. Only the `wanted`
    columns and their ancestors vary.
    """
    children = sorted(network.ancestry(wanted) & provenance.origin_of.keys())
    drawn = stand_ins(network)

    def varied(child: int) -> Conditional:
        random = np.random.default_rng([seed % 2**63, child])
        return _varied(network, child, _as_sampled(network, child, drawn, provenance), random)

    nodes = dict(enumerate(network.conditionals))
    nodes |= zip(children, parallel_map(varied, children), strict=True)
    return replace(network, conditionals=tuple(nodes.values()))


def _as_sampled(network: Network, child: int, drawn: Rows, provenance: Provenance) -> Rows:
    """Weight rows of a child's parents to its table's size. `squares` holds their variance."""
    node, origin = network.conditionals[child], provenance.origin_of[child]
    # Rows that differ in exact numbers cannot be merged, so fewer are used.
    count = min(_ROWS // (1 if node.is_by_level else 4), 20_000_000 // node.width)
    mass, rows = np.full(count, origin.size_for(child) / count), drawn.take(np.arange(count))
    # Where the table is thin for the population, its counts are noisier than their size says.
    inflation = origin.answering([child]).inflation
    factors = (by[rows[column]] for column, by in inflation.items())
    rows = replace(rows, weights=mass, squares=prod(factors, start=mass)).select(node.parents)
    # A sum of gamma counts is one too, so rows with the same parents can be merged.
    return distinct(replace(rows, values={})) if node.is_by_level else rows


def _varied(network: Network, child: int, rows: Rows, random: np.random.Generator) -> Conditional:
    assert rows.weights is not None and rows.squares is not None
    node, sizes = network.conditionals[child], network.sizes
    unit = np.maximum(rows.squares / rows.weights, 1e-9)[:, None]
    rows = replace(rows, squares=rows.weights)
    fitted = fitted_counts(network, child, rows)
    # Gamma counts have a count's mean and variance, and are never negative.
    noisy, targets = random.gamma(fitted / unit, unit), {}
    free = [()] if node.regression else _free_groups(node, sizes, rows.effective_size)
    before, after, variance = (totals(rows, sizes, free, v) for v in (fitted, noisy, fitted * unit))
    for group, held in before.items():
        filled = held**2 / (_FEW_ROWS * variance[group] + 1e-300)
        target = held + (after[group] - held) * np.sqrt(np.minimum(filled, 1))
        targets[group] = target * (held.sum(axis=1) / (target.sum(axis=1) + 1e-300))[:, None]
    if node.regression:
        node = _moved(node, rows, sizes, unit[:, 0], random)
        fitted = fitted_counts(network.with_conditional(child, node), child, rows)
    tolerance = _NOISE_LEFT / np.sqrt(rows.effective_size)
    return calibrate(node, fitted, rows, sizes, targets, tolerance, 0.02)[0]


def _moved(
    node: Conditional, rows: Rows, sizes: Sequence[int], unit: Floats, random: np.random.Generator
) -> Conditional:
    """Move a regression's location in each level of each parent by the noise of its mean there."""
    regression = node.regression
    assert regression
    steps = (regression.residuals[1:] + regression.residuals[:-1]) / 2
    spread = evaluate(regression.moments, rows)[:, 1] * steps.std()
    errors = spread * random.normal(size=len(rows)) * np.sqrt(rows.mass * unit)
    shifts = []
    for parent in node.parents:
        total, held, squares = (
            np.bincount(rows[parent], by, sizes[parent])
            for by in (errors, rows.mass, rows.mass * unit)
        )
        moves = total / (held + _FEW_ROWS * squares / (held + 1e-300) + 1e-300)
        # What the levels share is the margin's noise, and what they do not the parent's.
        moves -= moves @ held / held.sum()
        shifts.append(
            Term((parent,), np.column_stack([np.exp(moves), np.ones(len(moves))]), "logit")
        )
    moments = replace(regression.moments, terms=(*regression.moments.terms, *shifts))
    return replace(node, regression=replace(regression, moments=moments))


def _free_groups(node: Conditional, sizes: Sequence[int], size: float) -> list[Group]:
    """Return the groups of parents whose effects the rows decided.

    A logit's terms bundle several parents for speed, and have far more cells than it has
    parameters. Unless those cells are well filled, only each parent's own effect varies.
    """
    groups: list[Group] = [(curve.parent,) for curve in node.curves]
    for term in node.terms:
        if len(node.terms) == 1 or prod(sizes[p] for p in term.parents) * _WELL_FILLED <= size:
            groups.append(term.parents)
        else:
            groups += [(parent,) for parent in term.parents]
    return groups
