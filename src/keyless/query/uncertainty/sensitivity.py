"""How far dependence that the shared columns do not carry is likely to move an answer.

Two columns of different tables are taken to be about as correlated, given the shared columns,
as each is with the other columns of its own table. The constants are calibrated on real tables
whose truth is known; docs/ranges.md gives the figures.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.uncertainty.cells import MatchingCells, Side
from keyless.query.uncertainty.moments import Moments, answer_of, group_share, mean_variance

# For a column alone in its table: about the 90th percentile across real tables.
_USUAL = 0.08
_SCALE = 0.915
_TABLE_POWER = 0.7
# Shared columns are rough measures of what ties the two, so the rest mostly points the same way.
_LEAN = 0.4
_CLEAR_LINK = 0.02
_LINK_SHARE = 0.2


@dataclass(frozen=True)
class Sensitivity:
    """For one pair of sides, by cell.

    Attributes:
        reach: How far a correlation of 1 between them would move the answer.
        down, up: The moves that are unlikely to be passed.
        unbridged: The answer if the shared columns carried everything.
    """

    columns: tuple[tuple[int, ...], tuple[int, ...]]
    reach: Floats
    down: Floats
    up: Floats
    unbridged: Floats


def sensitivities(
    provenance: Provenance, strata: MatchingCells, sides: Sequence[Side], estimate: Floats
) -> Iterator[Sensitivity]:
    """Yield the doubt about each pair of sides."""
    targets = set(strata.question.targets)
    sides = sorted(sides, key=lambda side: targets.isdisjoint(side.columns))
    moments = [Moments.of(strata.question, side) for side in sides]
    for i, j in combinations(range(len(sides)), 2):
        if not (sides[i].columns and sides[j].columns):
            continue
        a, b = moments[i], moments[j]
        rest = Moments.joined(m for place, m in enumerate(moments) if place not in (i, j))
        reach = _reach(strata, a, b, rest, estimate, not targets.isdisjoint(sides[j].columns))
        apart = Moments.joined([a.averaged(strata), b, rest])
        linked = answer_of(strata, Moments.joined(moments))
        link = linked - answer_of(strata, apart)
        move = reach * _correlation(provenance, strata, (sides[i], sides[j]))
        lean = _LEAN * np.tanh(link / (_CLEAR_LINK * reach + 1e-300))
        down = move * (1 - lean) + _LINK_SHARE * np.maximum(-link, 0)
        up = move * (1 + lean) + _LINK_SHARE * np.maximum(link, 0)
        yield Sensitivity((sides[i].columns, sides[j].columns), reach, down, up, linked)


def _reach(
    strata: MatchingCells,
    a: Moments,
    b: Moments,
    rest: Moments,
    estimate: Floats,
    both_targets: bool,
) -> Floats:
    """The product of the two sides' standard deviations within the strata, as a share."""
    values = (a.square - a.value**2) * rest.value**2
    mets = a.met * (1 - a.met) * rest.met**2
    other = group_share(strata, b.met * (1 - b.met))
    if both_targets:
        squared = strata.total(values) * strata.total(b.square - b.value**2)
        squared = squared + estimate**2 * group_share(strata, mets) * other
    else:
        both = a.value * (1 - a.met) * rest.value * rest.met
        squared = mean_variance(strata, estimate, values, both, mets) * other
    return np.sqrt(np.maximum(squared, 0)) / group_share(strata, a.met * b.met * rest.met)


def _correlation(provenance: Provenance, strata: MatchingCells, sides: Sequence[Side]) -> Floats:
    """Combine the cells' own correlations with that of the less tightly knit table."""
    cells, tables = np.ones(1), []
    for side in sides:
        origins = [provenance.origin_of[column] for column in side.columns]
        found = (_of_column(o, strata, side, c) for o, c in zip(origins, side.columns, strict=True))
        cells = cells * np.sqrt(sum(part**2 for part in found) / len(origins)) / _USUAL
        tables.append(max(map(_of_table, origins)) / _USUAL)
    return np.asarray(_SCALE * _USUAL * cells**0.25 * min(tables) ** _TABLE_POWER)


def _of_column(origin: Origin, strata: MatchingCells, side: Side, column: int) -> Floats:
    question = strata.question
    if column not in origin.hidden:
        return np.full(1, _USUAL)
    levels, trend = origin.hidden[column][:-1], origin.hidden[column][-1]
    if question.values and column in question.targets:
        return np.full(1, max(trend, levels.mean()))
    if column in question.axes:
        return np.asarray(levels[side.codes[column]].sum(axis=side.further))
    met = question.evidence[column] / question.evidence[column].max()
    typical = met @ levels / met.sum()
    return np.full(1, max(typical, trend) if met.sum() > 1.5 else typical)


def _of_table(origin: Origin) -> float:
    """A table's typical correlation, pulled toward the usual one when it has few columns."""
    squares = [float(np.mean(found[:-1] ** 2)) for found in origin.hidden.values()]
    pairs = len(squares) * (len(squares) - 1) / 2
    return float(np.sqrt((pairs * np.mean(squares or [0]) + _USUAL**2 / 2) / (pairs + 1 / 2)))
