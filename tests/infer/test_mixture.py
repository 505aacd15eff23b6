"""The compiled mixture of a number, against its formula in plain NumPy."""

import numpy as np
import pytest

from keyless.core.linear import LinearForm
from keyless.core.network import Anchor, Conditional, Network, Product, Regression, Term, uniform
from keyless.core.numbers import Numbers
from keyless.core.partition import Partition
from keyless.core.rows import Rows
from keyless.infer.distribution import distribution

# Both columns lie evenly in four bins of width 1, so that a value is its own position.
EDGES = np.arange(5.0)
PIECES = np.column_stack([EDGES[:-1], EDGES[:-1], EDGES[1:] - 1e-12, EDGES[:-1] + 0.5, np.ones(4)])
NUMBERS = Numbers(PIECES[:, 3], np.full(4, 1 / 12), PIECES, None)
INNER = EDGES[1:-1]
SCALE = Partition(np.arange(4), np.ones(4), np.r_[-np.inf, INNER], np.r_[INNER, np.inf], NUMBERS)


def random_network(random, is_bounded):
    def by_parent(width):
        return (Term((0,), random.uniform(0.3, 2, (4, width))),)

    own, near = np.sort(random.normal(size=13)), np.sort(random.normal(0, 0.2, size=5))
    anchor, atom = Anchor(LinearForm({0: 1.0}), near, 2), LinearForm({0: 0.5})
    moments, classes = Product(by_parent(2)), Product(by_parent(6))
    regression = Regression(EDGES, EDGES - 2, moments, own, classes, (atom,), (anchor,))
    node = Conditional(by_parent(4), (), regression, (0,) * is_bounded)
    relations = (LinearForm({1: 1.0, 0: -1.0}, constant=-0.7),) * is_bounded
    return Network((uniform(4), node), relations, {0: SCALE, 1: SCALE})


def share_below(network, parent, limits):
    node, level = network.conditionals[1], int(parent)
    regression, tilts = node.regression, node.terms[0].values[level]
    (location, scale), odds = (p.terms[0].values[level] for p in node.products[1:])

    def base(values):
        scores = np.select([values <= 0, values >= 4], [-np.inf, np.inf], values - 2)
        found = odds[5] * (parent / 2 < values)
        for residuals, quantiles, shares in (
            ((scores - np.log(location)) / scale, regression.residuals, odds[:3]),
            (scores - (parent - 2), regression.anchors[0].residuals, odds[3:5]),
        ):
            ranks = np.interp(residuals, quantiles, np.linspace(0, len(shares), len(quantiles)))
            found = found + np.interp(ranks, range(len(shares) + 1), np.r_[0, shares.cumsum()])
        return found

    limits = np.minimum(np.r_[limits, 4], parent + 0.7 if network.relations else 4)
    found = np.diff(base(np.minimum(limits[:, None], EDGES)), axis=1) @ tilts
    return found[:-1] / found[-1]


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_parts_have_the_shares_of_the_formula_and_draws_follow_them(seed, is_bounded):
    random = np.random.default_rng(seed)
    network, parents = random_network(random, is_bounded), random.uniform(0, 4, 300)
    rows = Rows((0,), parents.astype(np.int16)[None], values={0: parents})
    found, parts = distribution(network, 1, rows), SCALE.cut([0.3, 1.5, 2.25, 3.9])
    expected = np.array([share_below(network, parent, parts.highs) for parent in parents])
    np.testing.assert_allclose(found.shares(parts).cumsum(axis=1), expected, atol=1e-6)

    points = (np.arange(4000) + 0.5) / 4000
    for case in (0, 299):
        _, values = found.draw(points, np.full(len(points), case))
        reached = (values[:, None] < parts.highs).mean(axis=0)
        np.testing.assert_allclose(reached, expected[case], atol=2e-3)
