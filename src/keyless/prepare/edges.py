"""Where to cut a column of numbers into bins."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keyless.codebook.spans import just_above
from keyless.core.numbers import FEWEST
from keyless.prepare.shapes import observed, well_filled
from keyless.prepare.summaries import ColumnSummary, NumberGroups

_LEAST_ROWS = 20
_HEAP_ROWS = 50
_END_ROWS = 400
_CALENDAR = [
    ("Y", 10),
    ("Y", 5),
    ("Y", 1),
    ("M", 6),
    ("M", 3),
    ("M", 1),
    ("D", 1),
    ("h", 1),
    ("m", 1),
    ("s", 1),
]


def choose_edges(
    summaries: Sequence[ColumnSummary], fixed: Sequence[float], wanted: int | None
) -> list[float]:
    """Return round edges that give bins of about equal weight, and a bin to each spike.

    Args:
        summaries: Every table's view of the column, those with only bands included.
        fixed: Edges that there will be anyway, and that are used where they are near enough.
        wanted: The number of bins, if the user chose it.
    """
    shared, dated = len(summaries) > 1, any(summary.dated for summary in summaries)
    # The second largest table limits the detail that a link can carry.
    size = sorted(summary.size for summary in summaries)[-2:][0]
    tables = [observed(h).weighing(min(h.size, size)) for h in summaries if h.numbers.size]
    groups = NumberGroups.joined(tables).weighing(1)
    usual = min(1.15 * size ** (1 / 3), 20) if shared else min(size**0.25, 9)
    bins = wanted or round(max(usual, 4))
    spiked = _spikes(groups, wanted)
    spikes = [end for value in groups.lows[spiked].tolist() for end in (value, just_above(value))]
    edges, ceiling = [*spikes], math.inf
    if shared and not wanted:
        limits, ceiling = _limits(tables, groups)
        edges += limits
    rest = groups.take(~spiked)
    if not rest.size:
        return edges
    bins = max(bins - int(spiked.sum()), 1)
    if spiked.any() and not wanted and not any(summary.counted for summary in summaries):
        bins = min(bins, max(int(rest.rows.sum()) // _LEAST_ROWS, 1))
    cutter = _Cutter(rest, [*fixed, *edges], dated)
    slack = (0.3 if wanted else 0.75) / bins
    for step in range(1, bins):
        edges.append(cutter.cut(step / bins, slack, edges))
    if bins > 2 and not wanted:
        top = cutter.tail(max(edges), 1 / bins)
        # Other columns change fastest at a number's ends, which a large table can show.
        outer = [1 / bins / part for part in (3, 9) if size / bins / part >= _END_ROWS]
        ends = [*outer, *(1 - share for share in outer[len(top) :])]
        edges += top + [cutter.cut(end, min(end, 1 - end) / 2, edges) for end in ends]
    for summary in () if wanted else (h for h in summaries if not h.counted and h.numbers.size):
        edges += _oversampled(summary.numbers, [*fixed, *edges], 0.5 / bins, dated)
    kept = _well_filled(edges, [*fixed, *spikes], groups)
    return [edge for edge in edges if edge <= ceiling and edge in kept]


def _well_filled(edges: Sequence[float], firm: Sequence[float], groups: NumberGroups) -> set[float]:
    """Return the firm edges, and those between them that leave no bin with a handful of rows."""
    cuts, ends = (
        np.array(sorted({*edges} - {*firm})),
        np.array([-math.inf, *sorted(firm), math.inf]),
    )
    reached, means = np.append(0, groups.rows.cumsum()), np.sort(groups.means)
    stretch, bounds = ends.searchsorted(cuts), reached[means.searchsorted(ends)]
    kept = well_filled(reached[means.searchsorted(cuts)], bounds[stretch - 1], bounds[stretch])
    return {*firm, *cuts[kept].tolist()}


def _oversampled(
    groups: NumberGroups, edges: Sequence[float], share: float, dated: bool
) -> list[float]:
    """Halve the bins that hold over `share` of the rows but little weight, as large firms do."""
    rows, weight = groups.rows.sum(), groups.weights.sum()
    places = np.searchsorted(sorted(edges), groups.lows, "right")

    def is_oversampled(held: Any, weights: Any) -> Any:
        is_light = held / rows > 3 * (weights / weight).round(9)
        return is_light & (held > max(share * rows, 4 * _LEAST_ROWS))

    marked = is_oversampled(np.bincount(places, groups.rows), np.bincount(places, groups.weights))
    waiting, found = [groups.take(places == place) for place in marked.nonzero()[0]], []
    while waiting:
        part = waiting.pop()
        if is_oversampled(part.rows.sum(), part.weights.sum()):
            edge = _Cutter(part._replace(weights=part.rows), (), dated).cut(0.5, 0.15)
            if (below := part.lows < edge).any() and not below.all():
                found.append(edge)
                waiting += [part.take(below), part.take(~below)]
    return found


def _spikes(groups: NumberGroups, wanted: int | None) -> np.ndarray:
    """Mark the values that hold a large share alone. Zero needs less, since it means none."""
    shares = groups.weights.round(9)
    single = (groups.lows == groups.highs) & (groups.rows >= FEWEST)
    neighbour = np.append(shares[1:], 0)
    is_heap = ((shares >= 0.02) | (groups.rows >= _HEAP_ROWS)) & (shares >= 3 * neighbour)
    zero = (groups.lows == 0) & (is_heap | ((shares >= 0.02) & (groups.lows[0] == 0)))
    spiked: np.ndarray = single & (shares > 1 / wanted if wanted else zero | (shares >= 0.1))
    return spiked


def _limits(tables: Sequence[NumberGroups], pooled: NumberGroups) -> tuple[list[float], float]:
    """Return edges where one table stops and others go on, and the last edge worth having.

    A table of adults should fill its first bin. A heap at a table's top value means "or more",
    so no bin above it could be told apart.
    """
    edges, ceiling = [], math.inf
    for table in tables:
        first, last = float(table.lows[0]), float(table.highs[-1])
        if not table.integral or table.size < 6 or table.rows.sum() < 10 * (last - first):
            continue
        if table.rows[0] >= FEWEST and pooled.weights[pooled.highs < first].sum() > 0.01:
            edges.append(first)
        above = pooled.weights[pooled.lows > last].sum() * (table.rows[-1] >= FEWEST)
        if above > 0 and table.weights[-1] > 2.5 * table.weights[-4:-1].mean():
            edges.append(last)
            ceiling = min(ceiling, last if above < 0.05 else math.inf)
        elif above > 0.01:
            edges.append(last + 1)
    return edges, ceiling


class _Cutter:
    """Finds round numbers near the quantiles of some groups."""

    def __init__(self, groups: NumberGroups, fixed: Sequence[float], dated: bool) -> None:
        self.groups, self.fixed, self.dated = groups, sorted(fixed), dated
        # Rounded, so that the order in which weights were summed cannot move an edge.
        self.reached = (groups.weights.cumsum() / groups.weights.sum()).round(9).tolist()

    def quantile(self, share: float) -> float:
        place = bisect_right(self.reached, round(share, 9), hi=len(self.reached) - 1)
        return float(self.groups.lows[place])

    def cut(self, share: float, slack: float, taken: Sequence[float] = ()) -> float:
        """Return the roundest edge near a quantile. If 30 is taken then 35 will do, but not 33."""
        low, target, high = (self.quantile(share + way * slack) for way in (-1, 0, 1))
        if low == high:
            # An edge between two values gives away neither.
            low = float(self.groups.highs[self.groups.highs < high].max(initial=-math.inf))
            low = high if math.isinf(low) else low

        def near(edges: Sequence[float]) -> list[float]:
            inside = [edge for edge in edges if low < edge <= high]
            return inside and sorted(inside, key=lambda edge: abs(edge - target))

        if fixed := [edge for edge in near(self.fixed) if edge not in taken]:
            return fixed[0]
        for edges, halves in self._round_edges(target, max(-low, high)) if low < high else ():
            if found := near(edges):
                return next((edge for edge in found + near(halves) if edge not in taken), found[0])
        return target

    def tail(self, edge: float, share: float) -> list[float]:
        """Cut the top bin again while its values reach far beyond it."""
        edges = []
        for reach in (0.25, 0.6):
            top = self.groups.take(self.groups.lows >= edge)
            if top.rows.sum() < 4 * _LEAST_ROWS:
                break
            excess = (top.means * top.weights).sum() / top.weights.sum() - edge
            if excess < reach * (edge - self.quantile(0.5)):
                break
            share /= 4
            edge = max(edge, self.cut(1 - share, share / 2))
            edges.append(edge)
        return edges

    def _round_edges(
        self, target: float, reach: float
    ) -> Iterator[tuple[list[float], list[float]]]:
        """Yield the edges on either side of a target, roundest first, each with their halves."""
        if self.dated:
            moment = np.datetime64(round(target * 86400), "s")
            for unit, step in _CALENDAR:
                start = moment.astype(f"M8[{unit}]").astype(np.int64) // step * step
                ends = np.array([start, start + step]).astype(f"M8[{unit}]").astype("M8[s]")
                yield (ends.astype(np.int64) / 86400).tolist(), []
            return
        top = math.ceil(math.log10(reach))
        for power in range(top, top - 12, -1):
            halves = _multiples(target, 5, power - 1)
            yield _multiples(target, 1, power), halves
            yield halves, []


def _multiples(target: float, digit: int, power: int) -> list[float]:
    """Whole numbers are divided, which gives the float that a decimal is written as."""
    up, down = (digit * 10**power, 1) if power >= 0 else (digit, 10**-power)
    start = math.floor(target / (up / down))
    return [start * up / down, (start + 1) * up / down]
