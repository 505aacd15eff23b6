"""Means and covariances, within strata, of the two things whose ratio an answer is.

An answer is E[met * value] / E[met]. `met` is 1 for a member of the group who meets the
evidence, and `value` is 1 in the target cell, or the number whose mean is asked for.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from keyless.core.rows import Floats
from keyless.query.question import Question
from keyless.query.uncertainty.cells import MatchingCells, Side


def over_targets(question: Question, array: Floats, columns: tuple[int, ...]) -> Floats:
    """Sum over the axes of those targets that are among some columns."""
    axes = tuple(1 + question.axes.index(c) for c in question.targets if c in columns)
    return array.sum(axis=axes, keepdims=True) if axes else array


def valued(question: Question, array: Floats, columns: tuple[int, ...], power: int) -> Floats:
    """For a mean whose target is among the columns, sum its levels times a power of the value."""
    if question.values is None or question.targets[0] not in columns:
        return array
    means, variances, _, _ = question.values
    values = means if power == 1 else means**2 + variances
    return np.asarray((array * values).sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Moments:
    """One side's means of met, met * value and met * value squared, in each stratum."""

    met: Floats
    value: Floats
    square: Floats

    @classmethod
    def of(cls, question: Question, side: Side, weights: Floats | float = 1.0) -> "Moments":
        cells = (side.shares * (side.factor(question.evidence) * weights)).sum(axis=side.further)
        return cls(
            over_targets(question, cells, side.columns),
            valued(question, cells, side.columns, 1),
            valued(question, cells, side.columns, 2),
        )

    @classmethod
    def joined(cls, sides: Iterable["Moments"]) -> "Moments":
        """The moments of independent sides together."""
        met = value = square = np.ones(1)
        for side in sides:
            met, value, square = met * side.met, value * side.value, square * side.square
        return cls(met, value, square)

    def averaged(self, strata: MatchingCells) -> "Moments":
        """The moments that the side would have if the strata told nothing about it."""
        weight = strata.total(1.0) + 1e-300
        return Moments(*(strata.total(m) / weight for m in (self.met, self.value, self.square)))


def answer_of(strata: MatchingCells, moments: Moments) -> Floats:
    """The answer that some moments of all the question's columns imply."""
    total = valued(strata.question, strata.total(moments.value), strata.columns, 1)
    return total / group_share(strata, moments.met)


def mean_variance(
    strata: MatchingCells, estimate: Floats, values: Floats, both: Floats, mets: Floats
) -> Floats:
    """Average, over the strata, a variance of met * (value - estimate) given by its three parts.

    The parts are the variance of met * value, its covariance with met, and the variance of met.
    """
    question, columns = strata.question, strata.columns
    variance = (
        valued(question, strata.total(values), columns, 2)
        - 2 * estimate * valued(question, strata.total(both), columns, 1)
        + estimate**2 * over_targets(question, strata.total(mets), columns)
    )
    return np.asarray(np.maximum(variance, 0))


def group_share(strata: MatchingCells, met: Floats) -> Floats:
    """The share of the population that is in each group and meets the evidence."""
    return np.maximum(over_targets(strata.question, strata.total(met), strata.columns), 1e-150)
