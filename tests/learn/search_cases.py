"""Rows drawn from known networks, and slow plain twins of the counts and scores."""

from math import log

import numpy as np
from scipy.special import gammaln, xlogy

from keyless.core.rows import Rows

STUDENT = {
    "D": ("", [0.6, 0.4]),
    "I": ("", [0.7, 0.3]),
    "G": ("ID", [[[0.3, 0.4, 0.3], [0.05, 0.25, 0.7]], [[0.9, 0.08, 0.02], [0.5, 0.3, 0.2]]]),
    "S": ("I", [[0.95, 0.05], [0.2, 0.8]]),
    "L": ("G", [[0.1, 0.9], [0.4, 0.6], [0.99, 0.01]]),
}


def drawn(network, names, n, seed=0):
    """Draw from {child: (parents, table)}, listed parents first; columns follow `names`."""
    rng, values = np.random.default_rng(seed), {}
    for child, (parents, table) in network.items():
        below = np.cumsum(table, axis=-1)[tuple(values[p] for p in parents)]
        values[child] = (rng.random((n, 1)) > below[..., :-1]).sum(axis=1)
    rows = Rows(tuple(range(len(names))), np.array([values[c] for c in names], np.int16))
    return rows, [np.shape(network[c][1])[-1] for c in names]


def random_rows(sizes, n, seed, weighted=False):
    """Draw from a random network with up to two parents a column."""
    rng, network = np.random.default_rng(seed), {}
    for child in rng.permutation(len(sizes)).tolist():
        parents = rng.permutation(list(network))[: rng.integers(1, 3)].astype(int).tolist()
        table = rng.dirichlet(np.full(sizes[child], 0.6), [sizes[p] for p in parents])
        network[child] = parents, table
    rows, _ = drawn(network, range(len(sizes)), n, seed)
    return weigh(rows, rng.gamma(2, size=n)) if weighted else rows


def weigh(rows, weights):
    return Rows(rows.columns, rows.codes, weights, weights**2)


def plain_count(rows, sizes, columns):
    counts = np.zeros([sizes[c] for c in columns])
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    np.add.at(
        counts, tuple(rows[c] for c in columns), weights * weights.sum() / (weights @ weights)
    )
    return counts


def plain_score(rows, sizes, child, parents, score):
    counts = plain_count(rows, sizes, [*parents, child]).reshape(-1, sizes[child])
    totals = counts.sum(axis=1)
    if score in ("bic", "aic"):
        price = log(totals.sum()) / 2 if score == "bic" else 1
        fit = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
        return fit - price * (counts.size - len(counts))
    cell = 1 if score == "k2" else 1 / counts.size
    line = cell * sizes[child]
    cells = (gammaln(counts + cell) - gammaln(cell)).sum()
    return cells - (gammaln(totals + line) - gammaln(line)).sum()


def edges(graph):
    return {(parent, child) for child, parents in graph.items() for parent in parents}


def pattern(pairs):
    """Return the skeleton and the colliders, which equivalent graphs share."""
    skeleton = {frozenset(pair) for pair in pairs}
    colliders = {
        (a, child, b)
        for a, child in pairs
        for b, other in pairs
        if other == child and a < b and frozenset((a, b)) not in skeleton
    }
    return skeleton, colliders
