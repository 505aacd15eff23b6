"""How far dependence that the shared columns do not carry is likely to move an answer.

To first order, a hidden correlation between two directions moves a total by the product of their
covariances with its two sides, within the cells of the matching variables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import hypot, sqrt

import numpy as np

from keyless.core.dependence import CALIBRATION, Dependence
from keyless.core.rows import Floats
from keyless.core.statistics import Z95
from keyless.query.estimand import Estimand, Influence, Interval, Sums
from keyless.query.question import ONE, Question, Total
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.cells import MatchingCells

# A tie is made between levels. Inside them, as in the tail of an amount, it goes on the same way,
# by up to this multiple of its own move, times the share of the spread that lies inside levels.
_BEYOND_LEVELS = 1.7
# A guess counts only as far as the tables show such dependence among their own columns: the range
# leans by at most this many of its half-widths, and keeps this part of one on its other side.
_MOST_LEAN, _LEAST_SIDE = 2, 0.15


@dataclass(frozen=True)
class Exposure:
    """What one pair of sides leaves open, by cell of an answer.

    Attributes:
        reach: How far a correlation of 1 between them would move the answer.
        moves: How far down and up the answer is likely to lie.
        noise: The variance that bridges leave.
    """

    columns: tuple[tuple[int, ...], tuple[int, ...]]
    reach: Floats
    moves: Interval
    noise: Floats


def likely_moves(
    variance: Floats, guess: Floats, z: float, lean: float, doubt: float
) -> tuple[Floats, Floats]:
    """Return how far down and up an answer may lie from that with no hidden dependence."""
    most = _MOST_LEAN * Z95 * np.sqrt(variance) / lean
    guess = most * np.tanh(guess / (most + 1e-300))
    half, shift = np.sqrt(variance + (doubt * guess) ** 2), lean * guess / Z95
    down, up = (z * np.maximum(half + way * shift, _LEAST_SIDE * half) for way in (-1, 1))
    return down, up


def exposures(
    dependence: Dependence,
    estimand: Estimand,
    influence: Influence,
    cells: MatchingCells,
    sides: Sequence[Tabulation],
) -> Iterator[Exposure]:
    """Yield the answer's exposure to each pair of sides."""
    question = estimand.question
    measured = set(question.measured)
    sides = sorted((s for s in sides if s.columns), key=lambda s: measured.isdisjoint(s.columns))
    for a, b in combinations(sides, 2):
        joint = influence.varying_with(a.columns, question).varying_with(b.columns, question)
        pair = _Pair(dependence, cells, joint, a, b, [s for s in sides if s not in (a, b)])
        reach = pair.reach()
        guess, noise, variance, further = pair.moved(reach)
        if _look_alike(dependence, question, a, b):
            # Answers to one question may be tied as closely as the bounds allow.
            variance = (1e3 * reach) ** 2
        down, up = likely_moves(variance, guess, estimand.z, CALIBRATION.lean, CALIBRATION.doubt)
        taken = guess * (dependence.stance == "factors")
        moves = Interval(
            np.hypot(np.maximum(down + taken, 0), np.minimum(further, 0)),
            np.hypot(np.maximum(up - taken, 0), np.maximum(further, 0)),
        )
        columns = tuple(a.columns), tuple(b.columns)
        yield Exposure(columns, reach, moves, noise)


def _look_alike(dependence: Dependence, question: Question, a: Tabulation, b: Tabulation) -> bool:
    """Whether two sides seem to hold one question, on which no bridge or assumption speaks."""
    named = [p.columns for p in dependence.bridged] + [p.columns for p in dependence.assumptions]
    return dependence.stance != "independent" and any(
        pair & {*a.columns} and pair & {*b.columns} and pair not in map(set, named)
        for pair in map(set, question.lookalikes)
    )


@dataclass(frozen=True, eq=False)
class _Pair:
    dependence: Dependence
    cells: MatchingCells
    influence: Influence
    a: Tabulation
    b: Tabulation
    rest: list[Tabulation]

    def reach(self) -> Floats:
        """The product of the two sides' standard deviations within the cells, as a move."""

        def interaction(first: Total, second: Total, both: Total) -> Floats:
            one, other = (side(both) - side(first) * side(second) for side in (self.a, self.b))
            rest, total = (side(first) * side(second) for side in self.rest), self.cells.total
            return total(both, *rest, one) * total(self._whom(both), other)

        return np.sqrt(self.influence.square(interaction)) / self._chance()

    def moved(self, reach: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the factors' move, the bridges' noise, the hidden variance and a tie's rest."""
        dependence = self.dependence
        firsts, seconds = (
            [c for c in side.columns if c in dependence.directions] for side in (self.a, self.b)
        )
        beyond = 0.0 if dependence.stance == "independent" else self._least_spread() ** 2
        if not (firsts and seconds):
            return 0 * reach, 0 * reach, beyond * reach**2, 0 * reach
        tie, chance = dependence.between(firsts, seconds), self._chance()
        one, other = self._covariances(self.a, firsts), self._covariances(self.b, seconds)

        def form(left: Floats, middle: Floats, right: Floats) -> Floats:
            return np.asarray(np.vecdot(left @ middle, right))

        def spread(variances: Floats) -> Floats:
            def moment(first: Total, second: Total, _: Total) -> Floats:
                return form(one(first) * one(second), variances, other(first) * other(second))

            return self.influence.square(moment) / chance**2 if variances.any() else 0 * reach

        def move(correlations: Floats) -> Floats:
            return self.influence.mean(lambda t: form(one(t), correlations, other(t))) / chance

        guess, explained = move(tie.guess), spread(np.ones(tie.guess.shape))
        fit = reach**2 / np.maximum(explained, 1e-6 * reach**2 + 1e-300)
        if self._is_by_levels(self.a) and self._is_by_levels(self.b):
            noise, variance = spread(tie.noise) * fit, spread(tie.variances) * fit
            return guess * np.sqrt(fit), noise, variance, 0 * reach
        # Columns that go together would count twice, and Bessel's inequality says by how much.
        fit, left = np.minimum(fit, 1), np.maximum(1 - 1 / np.maximum(fit, 1), 0)
        variance = spread(tie.variances) * fit + beyond * left * reach**2
        further = _BEYOND_LEVELS * np.sqrt(left) * move(tie.known) * (beyond > 0)
        return guess * fit, spread(tie.noise) * fit, variance, further

    def _covariances(self, side: Tabulation, columns: list[int]) -> Sums:
        """Give (..., totals, directions): covariances of a side's part of a total, over cells.

        Those of the first side are summed, and those of the second averaged.
        """
        cells = self.cells
        partitions, directions = cells.question.partitions, self.dependence.directions
        scores = {c: directions[c].scores[partitions[c].levels] for c in columns}
        means = {column: side.scored(column, own) for column, own in scores.items()}

        def covariances(total: Total, column: int) -> Floats:
            width = max((factor.shape[1] for factor in total.factors.values()), default=1)
            own, mean, count = scores[column], means[column], scores[column].shape[1]
            if width > 1:
                own, mean = np.tile(own, width), np.asfortranarray(np.tile(mean, width))
                factors = {
                    c: factor.repeat(count, axis=1) if factor.shape[1] > 1 else factor
                    for c, factor in total.factors.items()
                }
                total = Total(total.axes, total.powers, factors)
            whom, rest, scale = total, [other(total) for other in self.rest], ONE
            if side is not self.a:
                whom, rest = self._whom(total), []
                scale = cells.total(whom) + 1e-300
            summed = cells.total(whom, *rest, side(total * Total(factors={column: own})))
            summed = (summed - cells.total(whom, *rest, side(total), mean)) / scale
            return np.asarray(summed).reshape(*summed.shape[:-1], width, count)

        return cache(lambda total: np.concatenate([covariances(total, c) for c in columns], -1))

    def _whom(self, total: Total) -> Total:
        question = self.cells.question
        factors = {c: f for c, f in total.factors.items() if c not in question.measured}
        return Total(question.group.axes, factors=factors)

    def _chance(self) -> float:
        return self.cells.chance([self.a, self.b, *self.rest])

    def _is_by_levels(self, side: Tabulation) -> bool:
        """Whether a side is one column's levels, so that its directions span all that it holds."""
        column, *others = side.columns
        parts = side.question.partitions[column]
        is_spread = column in side.question.amounts and parts.numbers and parts.numbers.is_binned
        return not (others or parts.is_cut or is_spread)

    def _least_spread(self) -> float:
        """The spread of what no direction holds, such as an interaction."""
        known, found = self.dependence.directions, 1.0
        for side in (self.a, self.b):
            least = [
                min(known[c].spreads) if c in known else CALIBRATION.usual for c in side.columns
            ]
            found *= hypot(*least) / sqrt(len(least))
        return found
