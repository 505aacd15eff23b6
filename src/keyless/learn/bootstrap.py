"""Networks that other samples of the same size could have given."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless._util.threads import parallel_map
from keyless.core.network import Conditional, Network, Term
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows, no_evidence
from keyless.infer.draws import draw
from keyless.learn.calibrate import calibrate, totals
from keyless.learn.cells import Group, expected, folded
from keyless.learn.collapse import distinct

_ROWS = 20_000
# Estimates are shrunk, so a thinner cell varies no more than one with this many rows.
_FEW_ROWS = 4
_WELL_FILLED = 200
# A refit stops when it moves less than this many standard errors of a share.
_NOISE_LEFT = 0.5


def parametric_bootstrap(
    network: Network, provenance: Provenance, seed: int, wanted: Collection[int]
) -> Network:
    """Draw parameters from about their sampling distribution, by a parametric bootstrap.

    Rows are simulated from the network and weighted to each table's effective size. Their
    expected counts get that size's noise, and the terms are refitted to them. Only the `wanted`
    columns and their ancestors vary.
    """
    sizes = network.sizes
    columns = tuple(range(len(sizes)))
    codes = draw(network, columns, no_evidence(_ROWS), seed).codes
    nodes = dict(enumerate(network.conditionals))

    def varied(child: int) -> Conditional:
        terms, origin = nodes[child].terms, provenance.origin_of[child]
        count = min(_ROWS, 20_000_000 // sizes[child])
        mass = np.full(count, origin.size_for(child) / count)
        # Where the table is thin for the population, its counts are noisier than their size says.
        inflation = origin.answering([child]).inflation
        squares = prod((by[codes[c, :count]] for c, by in inflation.items()), start=mass)
        # A sum of gamma counts is one too, so rows with the same parents can be merged.
        rows = distinct(Rows(columns, codes[:, :count], mass, squares).select(nodes[child].parents))
        assert rows.weights is not None and rows.squares is not None
        unit = np.maximum(rows.squares / rows.weights, 1e-9)[:, None]
        rows = replace(rows, squares=rows.weights)
        # Gamma counts have a count's mean and variance, and are never negative.
        random = np.random.default_rng([seed % 2**63, child])
        fitted = expected(rows, sizes, terms, rows.mass)
        noisy = random.gamma(fitted / unit, unit)
        free, targets = _free_terms(terms, sizes[child], rows.effective_size), []
        sums = (totals(rows, sizes, free, values) for values in (fitted, noisy, fitted * unit))
        for before, after, variance in zip(*sums, strict=True):
            filled = before**2 / (_FEW_ROWS * variance + 1e-300)
            target = before + (after - before) * np.sqrt(np.minimum(filled, 1))
            target *= (before.sum(axis=1) / (target.sum(axis=1) + 1e-300))[:, None]
            targets.append(target)
        tolerance = _NOISE_LEFT / np.sqrt(rows.effective_size)
        shifts, _ = calibrate(rows, sizes, free, targets, tolerance, 0.02, terms)
        return Conditional(folded([*terms, *shifts]))

    children = sorted(network.ancestry(wanted) & provenance.origin_of.keys())
    nodes |= zip(children, parallel_map(varied, children), strict=True)
    return replace(network, conditionals=tuple(nodes.values()))


def _free_terms(terms: Sequence[Term], levels: int, size: float) -> list[Term]:
    """Return neutral terms for the effects that the rows decided.

    A logit's terms bundle several parents for speed, and have far more cells than it has
    parameters. Unless those cells are well filled, only each parent's own effect varies.
    """
    shapes: dict[Group, tuple[int, ...]] = {}
    for term in terms:
        shape = term.values.shape[:-1]
        if len(terms) == 1 or prod(shape) * _WELL_FILLED <= size:
            shapes[term.parents] = shape
        else:
            shapes |= {(parent,): (n,) for parent, n in zip(term.parents, shape, strict=True)}
    return [Term(group, np.ones((*shape, levels)), "logit") for group, shape in shapes.items()]
