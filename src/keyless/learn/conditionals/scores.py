"""The map from a column's positions to the scores on which its regression is fitted."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from keyless.core.cases import places_among
from keyless.core.network import Network, Regression
from keyless.core.numbers import Numbers
from keyless.core.odds import row_sums
from keyless.core.rows import Codes, Floats, Rows
from keyless.infer.distribution import NumberDistribution
from keyless.learn.conditionals.features import systematic_sample

# The normal scores that are knots, as are the ends of levels.
_GRID = np.linspace(-4.4, 4.4, 89)
_ROWS = 1000


class Scores:
    """Normal scores among the levels of several values, given the rows of each level.

    Attributes:
        map: Positions, and their scores.
    """

    def __init__(self, numbers: Numbers, counts: Floats) -> None:
        normal, is_bin = NormalDist(), np.not_equal(*numbers.extents)
        reached = np.append(0, ((counts + 1e-3) * is_bin + 1e-12).cumsum())
        reached /= reached[-1]
        edges = np.arange(len(reached), dtype=float)
        inner = np.interp([normal.cdf(score) for score in _GRID], reached, edges)
        positions = np.unique(np.append(inner, edges).round(9))
        shares = np.interp(positions, edges, reached).round(10).clip(1e-7, 1 - 1e-7)
        self.numbers, self._farthest = numbers, -normal.inv_cdf(0.5 / max(counts.sum(), 2))
        self.map = positions, np.array([normal.inv_cdf(s) for s in shares.tolist()]).round(9)

    def spread(self, stretch: Floats, uniforms: Floats) -> tuple[Floats, Floats]:
        """Return a score for each value's stretch of positions, and that stretch's width in scores.

        The rows of a heap are spread over its stretch (Dunn and Smyth, 1996).
        """
        start, end = stretch
        found = [self.at(each) for each in (start + uniforms * (end - start), start, end)]
        return found[0].clip(-self._farthest, self._farthest), (found[2] - found[1]).clip(1e-6)

    def middle(self, values: Floats) -> Floats:
        return self.at(self.numbers.middle(values))

    def at(self, positions: Floats) -> Floats:
        """Interpolate the map. NumPy's search is several times as slow on points in no order."""
        places, scores = places_among(positions, self.map[0]), self.map[1]
        lows = places.astype(np.intp)
        return np.asarray(scores[lows] + (places - lows) * np.diff(scores, append=0)[lows])


def recalibrated(network: Network, child: int, rows: Rows, fitted: Floats) -> Regression:
    """Move the scores inside each level, so that over some rows it has its column's own shape.

    `fitted` is (rows, levels): the child's expected counts.
    """
    # What lies inside a level depends on the row mostly through its expected level.
    order = expected_levels(fitted).argsort(kind="stable")
    mass = row_sums(fitted)[order]
    ranks = (mass.cumsum() - mass / 2) / mass.sum()
    kept, factors = systematic_sample(mass / np.sqrt(ranks * (1 - ranks) + 1e-12), _ROWS)
    found = NumberDistribution(network, child, rows.take(order[kept]))
    tilts = fitted[order[kept]] * factors[:, None] / (found.base() + 1e-300)
    numbers, measure, regression = found.numbers, found.measure, found.node.regression
    assert regression
    positions, scores = regression.positions, regression.scores.copy()
    levels, reached = positions[:-1].astype(int), measure.spread_below(positions[None])
    if np.isfinite(found.limits).any():
        ends = measure.spread_below(numbers.below(np.column_stack(found.limits)))
        reached = reached.clip(ends[:, :1], ends[:, 1:])
    fitted, atoms = np.einsum("rc,rc->c", np.diff(reached), tilts[:, levels]), np.zeros(len(levels))
    for values, share in measure.atoms:
        cells = positions[1:-1].searchsorted(numbers.middle(np.nan_to_num(values)), "right")
        atoms += np.bincount(cells, share * tilts[np.arange(len(cells)), levels[cells]], len(atoms))
    even = np.diff(positions) * np.bincount(levels, fitted + atoms)[levels]
    wanted = np.maximum(even - atoms, 0.01 * even)
    for level in np.flatnonzero(np.bincount(levels, fitted) > 1e-9):
        (cells,) = np.nonzero(levels == level)
        held, goal = (
            np.append(0, mass[cells].cumsum()) / mass[cells].sum()
            for mass in (fitted + 1e-6 * even, wanted)
        )
        own = slice(cells[0], cells[-1] + 2)
        scores[own] = np.interp(goal, held, regression.scores[own])
    return replace(regression, scores=scores)


def expected_levels(odds: Floats) -> Codes:
    """Score rows by their mean level, so coarsely that rounding errors change no order."""
    sums = odds @ np.linspace(0, 700 * np.pi, odds.shape[1])
    return (sums / (row_sums(odds) + 1e-300)).astype(np.int16)
