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

LOW, HIGH = range(2)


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
        return Interval(self.share(event, LOW), self.share(event, HIGH))

    def share(self, event: Total, end: int) -> Floats:
        """Bound hits / (hits + misses), where hits are the members of a group in an event.

        One end has the hits at that end of their range, and the misses at the other.
        """
        total, question, other = self.cells.total, self.cells.question, HIGH - end
        group = question.group
        mets = [margin.span(group)[other] for margin in self.margins]
        hits, ways = [], []
        for i, margin in enumerate(self.margins):
            hits.append(margin.up_from(hit := margin.known(event), event)[end])
            if not margin.side.dimensions.keys().isdisjoint(question.measured):
                # A miss on any side is a miss.
                miss = margin.up_from(margin.known(group) - hit, group)[other]
                ways.append(together([miss, *mets[:i], *mets[i + 1 :]], other))
        hit, met = together(hits, end), together(mets, other)
        # What is met but is not a hit is a miss too.
        if other == LOW:
            misses = reduce(np.maximum, ways, met - hit)
        else:
            misses = np.minimum(reduce(np.add, ways or [ZERO]), met - hit)
        # So are the cells outside an event on the matching variables.
        elsewhere = np.maximum(total(group, met) - total(event, met), 0)
        return _ratio(total(event, hit), np.maximum(total(event, misses), 0) + elsewhere, end)


def together(shares: Sequence[Floats], end: int) -> Floats:
    """Return one of Fréchet's bounds on the share in which several events all hold."""
    found = shares[0]
    for share in shares[1:]:
        if end == LOW:
            found = np.maximum(found, short := 1 - share) - short
        else:
            found = np.minimum(found, share)
    return found


def _ratio(hits: Floats, misses: Floats, otherwise: float) -> Floats:
    total = hits + misses
    return np.where(total > 0, hits / np.maximum(total, 1e-300), otherwise)
