"""How far dependence that the shared columns do not carry is likely to move an answer.

Two columns of different tables are taken to be about as correlated, given the shared columns,
as each is with the other columns of its own table. The constants are calibrated on real tables
whose truth is known; docs/ranges.md gives the figures.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.estimand import Estimand, Influence, Sums
from keyless.query.question import Question, Total, product
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.cells import MatchingCells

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
    provenance: Provenance,
    estimand: Estimand,
    influence: Influence,
    cells: MatchingCells,
    sides: Sequence[Tabulation],
) -> Iterator[Sensitivity]:
    """Yield the answer's sensitivity to each pair of sides."""
    measured = set(estimand.question.measured)
    sides = sorted((s for s in sides if s.columns), key=lambda s: measured.isdisjoint(s.columns))
    for a, b in combinations(sides, 2):
        rest = [side for side in sides if side is not a and side is not b]
        reach = _reach(cells, influence, a, b, rest)
        linked = estimand.value(cells.sums(sides))
        link = linked - estimand.value(cells.sums([_averaged(cells, a), b, *rest]))
        move = reach * _correlation(provenance, (a, b))
        if any(
            {one, other} & {*a.columns} and {one, other} & {*b.columns}
            for one, other in estimand.question.lookalikes
        ):  # Answers to one question may be tied as closely as the bounds allow.
            move = reach * 1e3
        lean = _LEAN * np.tanh(link / (_CLEAR_LINK * reach + 1e-300))
        down = move * (1 - lean) + _LINK_SHARE * np.maximum(-link, 0)
        up = move * (1 + lean) + _LINK_SHARE * np.maximum(link, 0)
        yield Sensitivity((tuple(a.columns), tuple(b.columns)), reach, down, up, linked)


def _averaged(cells: MatchingCells, side: Tabulation) -> Sums:
    return lambda total: cells.average(side(total))


def _reach(
    cells: MatchingCells, influence: Influence, a: Tabulation, b: Tabulation, rest: list[Tabulation]
) -> Floats:
    """The product of the two sides' standard deviations within the cells, as a move."""
    question = cells.question

    def interaction(first: Total, second: Total, both: Total) -> Floats:
        one, other = (side(both) - side(first) * side(second) for side in (a, b))
        whom = {c: f for c, f in both.factors.items() if c not in question.measured}
        one = one * product(side(first) * side(second) for side in rest)
        return cells.total(one, both) * cells.total(other, replace(question.group, factors=whom))

    return np.sqrt(influence.square(interaction)) / cells.chance([a, b, *rest])


def _correlation(provenance: Provenance, sides: Sequence[Tabulation]) -> Floats:
    """Combine the cells' own correlations with that of the less tightly knit table."""
    cells, tables = np.ones(1), []
    for side in sides:
        origins = {column: provenance.origin_of[column] for column in side.columns}
        found = (_of_column(origin, side.question, c) for c, origin in origins.items())
        cells = cells * np.sqrt(sum(part**2 for part in found) / len(origins)) / _USUAL
        tables.append(max(map(_of_table, origins.values())) / _USUAL)
    return np.asarray(_SCALE * _USUAL * cells**0.25 * min(tables) ** _TABLE_POWER)


def _of_column(origin: Origin, question: Question, column: int) -> Floats:
    if column not in origin.hidden:
        return np.full(1, _USUAL)
    levels, trend = origin.hidden[column][:-1], origin.hidden[column][-1]
    partition = question.partitions[column]
    if column in question.amounts:
        return np.full(1, max(trend, levels.mean()))
    if column in question.axes:
        found, members = levels[partition.levels], question.axes[column].members
        found = found if members is None else found @ members / members.sum(axis=0)
        return found.reshape(-1, *[1] * (question.rank - 1 - question.dimension(column)))
    met = partition.by_level(question.evidence.get(column, np.ones(len(partition))))
    typical = met @ levels / met.sum()
    return np.full(1, max(typical, trend) if met.sum() > 1.5 * met.max() else typical)


def _of_table(origin: Origin) -> float:
    """A table's typical correlation, pulled toward the usual one when it has few columns."""
    squares = [float(np.mean(found[:-1] ** 2)) for found in origin.hidden.values()]
    pairs = len(squares) * (len(squares) - 1) / 2
    return float(np.sqrt((pairs * np.mean(squares or [0]) + _USUAL**2 / 2) / (pairs + 1 / 2)))
