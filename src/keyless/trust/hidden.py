"""How far dependence that the shared columns do not carry is likely to move an answer.

Two columns of different tables are taken to be about as correlated, given the shared columns,
as each is with the other columns of its own table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.trust.moments import Moments, group_share, scatter
from keyless.trust.strata import Side, Strata

# For a column alone in its table: about the 90th percentile across real tables.
_USUAL_CORRELATION = 0.08
_OWN_WEIGHT = 0.7
_SCALE = 1.0


@dataclass(frozen=True)
class Doubt:
    """For one pair of sides, by cell.

    Attributes:
        reach: How far a correlation of 1 between them would move the answer.
        correlation: The correlation that is unlikely to be passed.
    """

    columns: tuple[tuple[int, ...], tuple[int, ...]]
    reach: Floats
    correlation: Floats


def doubts(
    provenance: Provenance, strata: Strata, sides: Sequence[Side], estimate: Floats
) -> Iterator[Doubt]:
    """Yield the doubt about each pair of sides."""
    question = strata.question
    moments = [Moments.of(question, side) for side in sides]
    share = group_share(strata, Moments.joined(moments).met)
    zero = np.zeros(1)
    for first, second in combinations(range(len(sides)), 2):
        if not set(question.targets).isdisjoint(sides[second].columns):
            first, second = second, first
        a, b = moments[first], moments[second]
        rest = Moments.joined(m for i, m in enumerate(moments) if i not in (first, second))
        values = (a.square - a.value**2) * rest.value**2
        both = a.value * (1 - a.met) * rest.value * rest.met
        mets = a.met * (1 - a.met) * rest.met**2
        other = _mean(strata, b.met * (1 - b.met), whole=True)
        if set(question.targets).isdisjoint(sides[second].columns):
            squared = scatter(strata, estimate, values, both, mets) * other
        else:
            squared = _mean(strata, values) * _mean(strata, b.square - b.value**2)
            squared = squared + scatter(strata, estimate, zero, zero, mets) * other
        pair = sides[first], sides[second]
        both_sides = _correlation(provenance, strata, pair[0]) * _correlation(
            provenance, strata, pair[1]
        )
        reach = np.sqrt(np.maximum(squared, 0)) / share
        yield Doubt((pair[0].columns, pair[1].columns), reach, _SCALE * np.sqrt(both_sides))


def _mean(strata: Strata, part: Floats, whole: bool = False) -> Floats:
    if whole:
        return group_share(strata, part)
    return np.asarray((strata.weights * part).sum(axis=0, keepdims=True))


def _correlation(provenance: Provenance, strata: Strata, side: Side) -> Floats:
    """The root mean square, over a side's columns, of their correlation with their own table."""
    question, squares = strata.question, np.zeros(1)
    for column in side.columns:
        size = strata.network.sizes[column]
        found = provenance.origin_of[column].hidden.get(
            column, np.full(size + 1, _USUAL_CORRELATION)
        )
        levels, trend = found[:-1], found[-1]
        if question.values and column in question.targets:
            levels = np.full(1, max(trend, levels.mean()))
        elif column in question.axes:
            levels = levels[side.codes[column]].sum(axis=side.further)
        else:
            met = question.evidence[column] / question.evidence[column].max()
            typical = met @ levels / met.sum()
            levels = np.full(1, max(typical, trend) if met.sum() > 1.5 else typical)
        squares = squares + (levels**_OWN_WEIGHT * _USUAL_CORRELATION ** (1 - _OWN_WEIGHT)) ** 2
    return np.sqrt(squares / max(len(side.columns), 1))
