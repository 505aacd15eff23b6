"""Each world rewards one kind of structure that real tables have. The fit must exploit it.

A cost is in parameters: see `World.cost`. Each limit lies between what a learner that exploits the
structure pays and what one that ignores it pays, with room on both sides.
"""

from itertools import combinations

import numpy as np
import pytest
from known_truth import World, standardised


def additive(effects):
    """Logits that add one effect, (levels) or (levels, child levels), for each shared column."""
    return lambda x: sum(effect[codes] for effect, codes in zip(effects, x, strict=True))


def faint_pair_interactions(rng):
    """Every pair of columns interacts, each too faintly to be picked out alone."""

    def child():
        main = additive([0.4 * standardised(rng.normal(size=2)) for _ in range(7)])
        pairs = {pair: rng.choice([-0.15, 0.15]) for pair in combinations(range(7), 2)}
        return lambda x: main(x) + sum(b * (-1) ** (x[i] + x[j]) for (i, j), b in pairs.items())

    return World([2] * 7, [child() for _ in range(4)]), 1000


def levels_alike_for_every_child(rng):
    """A column's unordered levels have one scale, on which each child has a slope of its own."""
    scales = [standardised(rng.normal(size=12)) for _ in range(6)]
    children = [additive([rng.choice([-0.45, 0.45]) * s for s in scales]) for _ in range(10)]
    return World([12] * 6, children), 1000


def one_index_for_every_child(rng):
    """All children follow the same weighted sum of many columns."""
    weights = [rng.uniform(0.2, 0.5) * rng.choice([-1, 1]) * np.array([-1, 1]) for _ in range(10)]
    return World([2] * 10, [additive(weights)] * 12), 1000


def smooth_effects(rng):
    """Effects are waves across ordered levels, and differ from child to child."""
    place = (np.arange(30) + 0.5) / 30

    def wave():
        return 0.7 * np.cos(np.pi * rng.uniform(2.5, 4) * place + rng.uniform(0, 6))

    return World([30] * 4, [additive([wave() for _ in range(4)]) for _ in range(2)]), 1500


def straight_trends(rng):
    """Effects are steep lines across ordered levels, of different columns for each child."""
    line = np.linspace(-1, 1, 12)
    slopes = rng.choice([-1, 1], size=(2, 10)) * np.tile(np.eye(2), 5)
    return World([12] * 10, [additive(2 * row[:, None] * line) for row in slopes]), 2000


def child_levels_on_one_scale(rng):
    """A child's twelve unordered levels move along a single direction."""

    def child():
        scale = standardised(rng.normal(size=12))
        return additive([0.3 * np.outer(standardised(rng.normal(size=4)), scale) for _ in range(8)])

    return World([4] * 8, [child(), child()]), 2000


def effects_of_very_different_sizes(rng):
    """A few columns matter greatly and the rest barely, so no fixed penalty suits them all."""

    def child(strong):
        spreads = np.where(np.isin(np.arange(8), strong), 1.2, 0.02)
        return additive([spread * standardised(rng.normal(size=20)) for spread in spreads])

    return World([20] * 8, [child([0, 1, 2]), child([3, 4, 5])]), 3000


def an_effect_for_every_cell(rng):
    """Nothing short of the exact cells of the shared columns is right."""

    def child():
        main = additive([0.15 * standardised(rng.normal(size=3)) for _ in range(5)])
        cells = rng.normal(0, 0.4, size=[3] * 5)
        return lambda x: main(x) + cells[tuple(x)]

    return World([3] * 5, [child(), child()]), 30_000


def a_column_of_many_levels(rng):
    """Two hundred areas matter, beside a few ordinary columns."""
    sizes = [200, 4, 4, 4]
    children = [additive([0.7 * standardised(rng.normal(size=s)) for s in sizes]) for _ in "ab"]
    return World(sizes, children), 8000


LIMITS = {
    faint_pair_interactions: 50,
    levels_alike_for_every_child: 36,
    one_index_for_every_child: 14,
    smooth_effects: 58,
    straight_trends: 44,
    child_levels_on_one_scale: 180,
    effects_of_very_different_sizes: 155,
    an_effect_for_every_cell: 380,
    a_column_of_many_levels: 330,
}


def cost(make, seed):
    rng = np.random.default_rng(seed)
    world, count = make(rng)
    return world.cost(count, rng)


@pytest.mark.parametrize("make", LIMITS, ids=lambda make: make.__name__)
def test_the_fit_exploits(make):
    assert np.mean([cost(make, seed) for seed in range(3)]) < LIMITS[make]
