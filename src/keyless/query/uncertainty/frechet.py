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
from keyless.query.question import ZERO, Total, product
from keyless.query.uncertainty.cells import MatchingCells


class FixedMargin:
    """What one table fixes in each cell, setting aside the part that it does not cover."""

    def __init__(
        self, cells: MatchingCells, columns: frozenset[int], gaps: Sequence[NonCoverage]
    ) -> None:
        self.side = side = cells.side(columns.union(*(gap.columns for gap in gaps)))
        levels = (tuple(cells.levels(column, side) for column in gap.columns) for gap in gaps)
        covered = product(gap.known[at] for gap, at in zip(gaps, levels, strict=True))
        self._free = {c for gap in gaps for c in gap.children if c in columns} or set(columns)
        self.known = side.weighted(covered)
        """Gives the share that is known to count in a total."""
        self._lost = side.weighted(1 - covered, self._free) if gaps else None

    def lost(self, total: Total) -> Floats:
        """The share that might, since some of its columns are unknown."""
        return self._lost(total) if self._lost else ZERO

    def up_from(self, known: Floats, total: Total) -> Interval:
        """Return the range from a known share, as far as what is lost of a total allows."""
        return Interval(known, known + self._lost(total) if self._lost else known)

    def span(self, total: Total) -> Interval:
        asked = total.columns.union(self.side.question.evidence)
        if self._free.isdisjoint(asked.intersection(self.side.columns)):
            return Interval(self.side(total), self.side(total))
        return self.up_from(self.known(total), total)


@dataclass(frozen=True, eq=False)
class Frechet:
    """The tables of a question, each fixing a margin within the same cells."""

    cells: MatchingCells
    margins: Sequence[FixedMargin]

    def uncovered(self) -> list[Floats]:
        """For each margin, the share of each group that its table does not cover."""
        group = self.cells.question.group
        lost = [margin.lost(group) for margin in self.margins]
        if all(part is ZERO for part in lost):
            return lost
        met = [margin.up_from(margin.known(group), group).high for margin in self.margins]
        size = np.maximum(self.cells.total(group, *met), 1e-150)
        return [
            self.cells.total(group, part, *met[:i], *met[i + 1 :]) / size
            for i, part in enumerate(lost)
        ]

    def shares(self, event: Total) -> Interval:
        """Bound hits / (hits + misses), where hits are the members of a group in an event."""
        total, group = self.cells.total, self.cells.question.group
        mets = [margin.span(group) for margin in self.margins]
        hits, ways = [], []
        for i, margin in enumerate(self.margins):
            hit = margin.known(event)
            hits.append(margin.up_from(hit, event))
            if not set(self.cells.question.measured).isdisjoint(margin.side.columns):
                # A miss on any side is a miss.
                own = margin.up_from(margin.known(group) - hit, group)
                ways.append(_together([own, *mets[:i], *mets[i + 1 :]]))
        hit_span, met_span = _together(hits), _together(mets)
        # What is met but is not a hit is a miss too.
        least = reduce(np.maximum, [way.low for way in ways], met_span.low - hit_span.high)
        most = np.minimum(
            reduce(np.add, [way.high for way in ways] or [ZERO]), met_span.high - hit_span.low
        )

        def all_misses(inside: Floats, met: Floats) -> Floats:
            """Cells outside an event on the matching variables are misses too."""
            elsewhere = total(group, met) - total(event, met)
            return np.asarray(np.maximum(total(event, inside), 0) + np.maximum(elsewhere, 0))

        return Interval(
            _ratio(total(event, hit_span.low), all_misses(most, met_span.high), 0),
            _ratio(total(event, hit_span.high), all_misses(least, met_span.low), 1),
        )


def _together(spans: Sequence[Interval]) -> Interval:
    """Fréchet's bounds on the share in which several events all hold."""
    low, high = spans[0]
    for span in spans[1:]:
        low, high = np.maximum(low, short := 1 - span.low) - short, np.minimum(high, span.high)
    return Interval(low, high)


def _ratio(hits: Floats, misses: Floats, otherwise: float) -> Floats:
    total = hits + misses
    return np.where(total > 0, hits / np.where(total > 0, total, 1), otherwise)
