"""What a number's base measure is in every case, laid out for keyless.kernels.spreads."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Regression
from keyless.core.numbers import Numbers
from keyless.core.partition import Partition
from keyless.core.rows import Floats, Indices
from keyless.kernels.spreads import BEYOND, FACTOR, FIXED, LIMITS, POSITIONS, SCORES, SPREAD, STEP

FAINT = 1e-9
"""What is left to a part that a regression does not reach, or to a cell that breaks a relation."""

# A density is taken over at least this part of a level, on either side.
_WINDOW = 0.01
_SLOTS = 2048


class Layout(NamedTuple):
    """The spans of a number's parts: to weigh them, words included, and to draw within them."""

    weighed: Floats
    drawn: Floats


class Mixture:
    """With a regression, 1 in each level that is a single value and 1 in all among the others.

    Without one, it is 1 in each level, and is spread as in the population.

    Attributes:
        tables: The spreads, the first step to look at in each slot, and the steps.
        curve: Scores, and their positions.
    """

    def __init__(self, numbers: Numbers, regression: Regression | None) -> None:
        least, most = numbers.extents
        self._is_spike, self._spikes = least == most, least[least == most]
        self.curve = np.zeros((2, 0))
        if regression:
            self.curve = np.array([regression.scores, regression.positions], float)
        self.tables = _tables(regression.spreads if regression else [])
        self._layouts = WeakKeyDictionary[Partition, Layout]()

    def scores(self, positions: Floats) -> Floats:
        """Return the score of each position. The ends of the column take whatever lies beyond."""
        if not self.curve.size:
            return np.zeros(positions.shape)
        scores = np.interp(positions, self.curve[1], self.curve[0])
        scores[scores <= self.curve[0, 0]] = -BEYOND
        scores[scores >= self.curve[0, -1]] = BEYOND
        return np.asarray(scores)

    def ends(self, numbers: Numbers, limits: Floats) -> Floats:
        """Return the scores, limits and positions at both ends of some ranges."""
        positions = numbers.below(limits)
        return np.concatenate([self.scores(positions), limits, positions])

    def narrow(self, numbers: Numbers, levels: Indices, limits: Floats) -> Floats:
        """Lay out narrow ranges, which take the density of a wider window. None is quite empty."""
        start, end = numbers.below(limits)
        windows = np.array(
            [np.maximum(start - _WINDOW, levels), np.minimum(end + _WINDOW, levels + 1)]
        )
        # A single value counts as a tiny span, of one length wherever it lies.
        tiny, (least, most) = 1e-12 * (numbers.most - numbers.least), numbers.at(windows)
        reach = windows[1] - windows[0]
        widths = np.maximum(end - start, reach / (most - least + 1e3 * tiny) * tiny)
        is_whole = self._is_spike[levels] | (not self.curve.size)
        found = np.empty((FIXED + 1, *levels.shape))
        found[SCORES:LIMITS], found[LIMITS:POSITIONS] = self.scores(windows), limits
        found[FACTOR] = widths / reach * ~is_whole
        found[FIXED] = widths * np.where(is_whole, 1, FAINT)
        return found

    def layout(self, partition: Partition) -> Layout:
        if (found := self._layouts.get(partition)) is not None:
            return found
        numbers, count = partition.numbers, len(partition.lows)
        assert numbers
        levels, shares = partition.levels[:count], partition.shares[:count]
        limits = np.array([partition.lows, partition.highs])
        drawn = np.ones((FIXED + 1, count))
        drawn[:FACTOR] = self.ends(numbers, limits)
        positions = drawn[POSITIONS:FACTOR]
        start, end = self._spikes.searchsorted(limits) if self.curve.size else positions
        drawn[FIXED] = end - start
        positions.clip(levels, levels + (1 - 1e-11), positions)
        weighed = np.zeros((FIXED + 1, len(partition), 1))
        weighed[:, :count, 0] = drawn
        weighed[FIXED, :count, 0] += FAINT * shares
        weighed[SCORES:LIMITS, count:], weighed[FIXED, count:] = BEYOND, 1
        if len(narrow := np.flatnonzero((shares > 0) & (shares < _WINDOW))):
            weighed[:, narrow, 0] = self.narrow(numbers, levels[narrow], limits[:, narrow])
        return self._layouts.setdefault(partition, Layout(weighed, drawn))


def cut_to(spans: Floats, ends: Floats) -> Floats:
    """Cut (fields, ..., lines) spans, in place, to the ranges that have some `Mixture.ends`."""
    start, end = (positions := spans[POSITIONS:FACTOR]).copy()
    for field in range(0, FACTOR, 2):
        np.maximum(spans[field], ends[field], out=spans[field])
        np.minimum(spans[field + 1], ends[field + 1], out=spans[field + 1])
    first, last = positions.clip(start, end, positions)
    spans[FIXED] *= (last - first) / (end - start + 1e-300)
    return spans


_MIXTURES = WeakKeyDictionary[Regression | Numbers, Mixture]()


def mixture_of(numbers: Numbers, regression: Regression | None) -> Mixture:
    if (found := _MIXTURES.get(regression or numbers)) is None:
        found = _MIXTURES[regression or numbers] = Mixture(numbers, regression)
    return found


def _tables(spreads: list[tuple[Floats, int]]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Tabulate the quantiles of each spread's residuals, given with their number of classes."""
    records, guide = np.empty(len(spreads), SPREAD), np.empty((len(spreads), _SLOTS), np.uint32)
    steps, first, own = np.empty(sum(len(found) - 1 for found, _ in spreads), STEP), 0, 0
    for place, (quantiles, classes) in enumerate(spreads):
        least, most, count = quantiles[0], quantiles[-1], len(quantiles) - 1
        density, each = (_SLOTS - 1) / (most - least + 1e-300), count // classes
        records[place] = place * _SLOTS, first, own, classes, each, least, most, density
        tops, mine = np.append(quantiles[1:-1], np.inf), steps[first : first + count]
        guide[place] = first + ((tops - least) * density).searchsorted(np.arange(_SLOTS))
        mine["bottom"], mine["top"], mine["rise"] = quantiles[:-1], tops, np.diff(quantiles)
        whole, part = np.divmod(np.arange(count), each)
        mine["own"], mine["part"] = own + whole, part / each
        mine["slope"] = 1 / (each * mine["rise"] + 1e-300)
        first, own = first + count, own + classes
    return records, guide.ravel(), steps
