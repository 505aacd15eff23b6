"""The compiled passes over particles, against plain NumPy."""

from itertools import combinations

import numpy as np
import pytest

from keyless.core.cases import Cases, Cells, Factors
from keyless.core.network import Curve, Product, Term
from keyless.core.odds import quantile_levels
from keyless.infer.designs import OrthogonalArrays

SIZES = [2, 5, 3, 40, 4]


def random_product(random, width):
    scopes = [(), (0,), (3,), (1, 2), (2, 3, 4), (1,)]
    terms = (Term(s, random.uniform(0.1, 2, [*(SIZES[p] for p in s), width])) for s in scopes)
    knots = [(1, np.linspace(-1, 1, 9)), (4, np.sort(random.normal(size=2)))]
    curves = (Curve(p, own, random.uniform(0.1, 2, (len(own), width))) for p, own in knots)
    return Product(tuple(terms), tuple(curves))


def plainly(product, rows):
    found = np.ones((len(rows), product.width))
    for term in product.terms:
        found *= term.values[tuple(rows[parent] for parent in term.parents)]
    for curve in product.curves:
        numbers = rows.values[curve.parent]
        odds = [np.interp(numbers, curve.knots, line) for line in curve.values.T]
        found *= np.nan_to_num(odds, nan=1).T
    return found


@pytest.mark.parametrize(
    ("draws", "branches"), [(1, 1), (7, 1), (1, 3), (4, 5), (300, 2), (1, 300)]
)
@pytest.mark.parametrize("seed", range(5))
def test_products_are_the_same_however_cells_vary(seed, draws, branches):
    random, count = np.random.default_rng(seed), 30
    products = [random_product(random, width) for width in (3, 1, 11 if seed % 2 else 50)]
    factors, columns = Factors.of(products), range(len(SIZES))
    cells = Cells.room(columns, [1, 4], factors.axes, (count, branches, draws))
    for column, size in enumerate(SIZES):
        varies = random.choice([0, 0, 0, 1, 2, 3], count) & ((draws > 1) + 2 * (branches > 1))
        own = Cases(cells, np.arange(count), varies.astype(np.uint8))
        numbers = np.where(random.random(len(own)) < 0.1, np.nan, random.normal(size=len(own)))
        own.put(column, (codes := random.integers(0, size, len(own), np.int16), numbers))
        assert (own.rows([column])[column] == codes).all()
    some = np.flatnonzero(random.random(count) < (0.7 if seed else 1))
    cases = Cases(cells, some, np.zeros(len(some), np.uint8)).as_varied_as(columns)
    rows = cases.rows(range(len(SIZES)))
    expected = np.hstack([plainly(product, rows) for product in products])
    np.testing.assert_allclose(cases.evaluate(factors).T, expected, rtol=1e-12)


def test_a_level_is_drawn_at_its_quantile_and_never_without_odds():
    random = np.random.default_rng(0)
    odds = random.random((500, 7)) * (random.random((500, 7)) < 0.6)
    odds[:, 3] += 0.01
    uniforms = np.append(random.random(496), [0, 0, 1, 1])
    levels, rest = quantile_levels(odds, uniforms)
    own = odds[np.arange(500), levels]
    reached = odds.cumsum(axis=1)[np.arange(500), levels] - own * (1 - rest)
    assert own.min() > 0
    assert reached / odds.sum(axis=1) == pytest.approx(uniforms)


def test_every_two_columns_of_an_orthogonal_array_fill_their_grid():
    design = OrthogonalArrays.of(range(20), 140)
    points = np.array([design(column, np.array([3])) for column in range(20)])
    assert design.steps == 11
    assert (np.sort((points * 121).astype(int)) == np.arange(121)).all()
    for one, other in combinations((points[:11] * 11).astype(int), 2):
        assert len(set(one * 11 + other)) == 121
    assert len(set((points[0] * 11).astype(int) * 11 + (points[11] * 11).astype(int))) > 60
