"""Conditional Fréchet bounds: the least and most that an answer can be, whatever is hidden."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keyless.core.provenance import NonCoverage
from keyless.core.rows import Floats
from keyless.query.uncertainty.cells import MatchingCells, product
from keyless.query.uncertainty.moments import Moments, group_share, over_targets


class Interval(NamedTuple):
    low: Floats
    high: Floats


@dataclass(frozen=True)
class FixedMargin:
    """What one table fixes in each stratum.

    Attributes:
        known: The share of each cell that meets the evidence, outside any gap.
        lost: The share in gaps, which may belong to any level of the columns unknown there.
        met: The share that meets the evidence, if the gaps cannot change it.
    """

    columns: tuple[int, ...]
    known: Floats
    lost: Floats
    met: Floats | None


def margin(
    strata: MatchingCells, columns: frozenset[int], gaps: Sequence[NonCoverage]
) -> FixedMargin:
    """Tabulate one table's columns of a question, setting aside what falls in its gaps."""
    question = strata.question
    side = strata.side(columns.union(*(gap.columns for gap in gaps)))
    met = side.shares * side.factor(question.evidence)
    if not gaps:
        return FixedMargin(
            side.columns, met.sum(axis=side.further), np.zeros([1] * strata.rank), None
        )
    known = reduce(np.multiply, (g.known[tuple(side.codes[c] for c in g.columns)] for g in gaps))
    free = {child for gap in gaps for child in gap.children if child in columns} or set(columns)
    fixed = {c: side.codes[c] for c in side.columns if c not in free}
    lost = side.shares * (1 - known) * product(question.evidence, fixed)
    lost = lost.sum(axis=side.axes_of(free), keepdims=True).sum(axis=side.further)
    is_settled = free.isdisjoint({*question.by, *question.evidence}.intersection(side.columns))
    total = Moments.of(question, side).met if is_settled else None
    return FixedMargin(side.columns, (met * known).sum(axis=side.further), lost, total)


def unknown_share(strata: MatchingCells, margins: Sequence[FixedMargin]) -> list[Floats]:
    """For each margin, the share of each group that falls in its gaps."""
    question = strata.question
    lost = [over_targets(question, part.lost, part.columns) for part in margins]
    mets = [
        over_targets(question, m.known, m.columns) + part
        for m, part in zip(margins, lost, strict=True)
    ]
    whole = group_share(strata, reduce(np.multiply, mets))
    return [
        group_share(strata, reduce(np.multiply, [part, *mets[:i], *mets[i + 1 :]])) / whole
        for i, part in enumerate(lost)
    ]


def bounds(strata: MatchingCells, margins: Sequence[FixedMargin]) -> Interval:
    """Bound the shares, or the mean through the shares above each of its levels."""
    values = strata.question.values
    if values is None:
        return _share_bounds(strata, margins, None)
    ends = []
    for end, levels in enumerate((values.least, values.most)):
        steps = np.unique(levels)
        total = np.full(1, steps[0])
        for below, step in pairwise(steps):
            total = total + (step - below) * _share_bounds(strata, margins, levels >= step)[end]
        ends.append(total)
    return Interval(*ends)


def _share_bounds(
    strata: MatchingCells, margins: Sequence[FixedMargin], event: Floats | None
) -> Interval:
    """Bound hits / (hits + misses), where hits are in the target cell, or in an `event`."""
    question = strata.question

    def focused(array: Floats, columns: tuple[int, ...]) -> Floats:
        if event is None or question.targets[0] not in columns:
            return array
        return np.asarray((array * event).sum(axis=-1, keepdims=True))

    hits, misses, mets = [], [], []
    for part in margins:
        hit, met = (
            focused(part.known, part.columns),
            over_targets(question, part.known, part.columns),
        )
        lost = over_targets(question, part.lost, part.columns)
        hits.append(Interval(hit, hit + (part.lost if event is None else lost)))
        has_target = not set(question.targets).isdisjoint(part.columns)
        misses.append(Interval(met - hit, met - hit + lost) if has_target else None)
        mets.append(Interval(met, met + lost) if part.met is None else Interval(part.met, part.met))
    hit_span, met_span = _together(hits), _together(mets)
    # A miss on any side is a miss, and what is met but is not a hit is one too.
    ways = [_together([m, *mets[:i], *mets[i + 1 :]]) for i, m in enumerate(misses) if m]
    least = reduce(np.maximum, [way.low for way in ways], met_span.low - hit_span.high)
    most = np.minimum(sum(way.high for way in ways), met_span.high - hit_span.low)

    total = strata.total

    def all_misses(inside: Floats, met: Floats) -> Floats:
        """Strata of another level of a shared target are misses too."""
        elsewhere = over_targets(question, total(met), strata.columns) - focused(
            total(met), strata.columns
        )
        return np.asarray(focused(total(inside), strata.columns).clip(0) + elsewhere.clip(0))

    low, high = (focused(total(end), strata.columns) for end in hit_span)
    return Interval(
        _ratio(low, all_misses(most, met_span.high), 0),
        _ratio(high, all_misses(least, met_span.low), 1),
    )


def _together(spans: Sequence[Interval]) -> Interval:
    """Fréchet's bounds on the share in which several events all hold."""
    low = np.maximum(sum(span.low for span in spans) - (len(spans) - 1), 0)
    return Interval(np.asarray(low), reduce(np.minimum, (span.high for span in spans)))


def _ratio(hits: Floats, misses: Floats, otherwise: float) -> Floats:
    total = hits + misses
    return np.where(total > 0, hits / np.where(total > 0, total, 1), otherwise)
