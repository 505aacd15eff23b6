"""Conditional Fréchet bounds: the least and most that a share can be, whatever is hidden.

See D'Orazio, Di Zio and Scanu, Statistical Matching: Theory and Practice (2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from keyless.core.provenance import NonCoverage
from keyless.core.rows import Floats
from keyless.query.estimand import Interval
from keyless.query.question import Total, product
from keyless.query.uncertainty.cells import MatchingCells


class FixedMargin:
    """What one table fixes in each cell, setting aside the part that it does not cover."""

    def __init__(
        self, cells: MatchingCells, columns: frozenset[int], gaps: Sequence[NonCoverage]
    ) -> None:
        self.side = side = cells.side(columns.union(*(gap.columns for gap in gaps)))
        levels = (tuple(cells.levels(column, side) for column in gap.columns) for gap in gaps)
        self._covered = product(gap.known[at] for gap, at in zip(gaps, levels, strict=True))
        self._free = {c for gap in gaps for c in gap.children if c in columns} or set(columns)
        self._has_gaps = bool(gaps)

    def known(self, total: Total) -> Floats:
        """The share that is known to count in a total."""
        return self.side.weighted(total, self._covered) if self._has_gaps else self.side(total)

    def lost(self, total: Total) -> Floats:
        """The share that might, since some of its columns are unknown."""
        if not self._has_gaps:
            return np.zeros(1)
        return self.side.weighted(total, 1 - self._covered, self._free)

    def span(self, total: Total) -> Interval:
        asked = total.columns.union(self.side.question.evidence)
        if self._free.isdisjoint(asked.intersection(self.side.columns)):
            return Interval(self.side(total), self.side(total))
        known = self.known(total)
        return Interval(known, known + self.lost(total))


@dataclass(frozen=True, eq=False)
class Frechet:
    """The tables of a question, each fixing a margin within the same cells."""

    cells: MatchingCells
    margins: Sequence[FixedMargin]

    def uncovered(self) -> list[Floats]:
        """For each margin, the share of each group that its table does not cover."""
        group = self.cells.question.group
        lost = [margin.lost(group) for margin in self.margins]
        met = [margin.known(group) + part for margin, part in zip(self.margins, lost, strict=True)]
        size = np.maximum(self.cells.total(product(met), group), 1e-150)
        return [
            self.cells.total(product([part, *met[:i], *met[i + 1 :]]), group) / size
            for i, part in enumerate(lost)
        ]

    def shares(self, event: Total) -> Interval:
        """Bound hits / (hits + misses), where hits are the members of a group in an event."""
        total, group = self.cells.total, self.cells.question.group
        mets = [margin.span(group) for margin in self.margins]
        hits, ways = [], []
        for i, margin in enumerate(self.margins):
            hit = margin.known(event)
            hits.append(Interval(hit, hit + margin.lost(event)))
            if not set(self.cells.question.measured).isdisjoint(margin.side.columns):
                # A miss on any side is a miss.
                miss = margin.known(group) - hit
                own = Interval(miss, miss + margin.lost(group))
                ways.append(_together([own, *mets[:i], *mets[i + 1 :]]))
        hit_span, met_span = _together(hits), _together(mets)
        # What is met but is not a hit is a miss too.
        least = reduce(np.maximum, [way.low for way in ways], met_span.low - hit_span.high)
        most = np.minimum(sum(way.high for way in ways), met_span.high - hit_span.low)

        def all_misses(inside: Floats, met: Floats) -> Floats:
            """Cells outside an event on the matching variables are misses too."""
            elsewhere = total(met, group) - total(met, event)
            return np.asarray(total(inside, event).clip(0) + elsewhere.clip(0))

        return Interval(
            _ratio(total(hit_span.low, event), all_misses(most, met_span.high), 0),
            _ratio(total(hit_span.high, event), all_misses(least, met_span.low), 1),
        )


def _together(spans: Sequence[Interval]) -> Interval:
    """Fréchet's bounds on the share in which several events all hold."""
    low = np.maximum(sum(span.low for span in spans) - (len(spans) - 1), 0)
    return Interval(np.asarray(low), reduce(np.minimum, (span.high for span in spans)))


def _ratio(hits: Floats, misses: Floats, otherwise: float) -> Floats:
    total = hits + misses
    return np.where(total > 0, hits / np.where(total > 0, total, 1), otherwise)
