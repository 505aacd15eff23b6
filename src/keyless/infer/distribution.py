"""One column's conditional on rows that hold its parents, exact numbers included."""

from collections.abc import Collection
from copy import copy
from typing import Self

import numpy as np

from keyless.core.network import Network
from keyless.core.odds import Places, evaluate, normalised, quantile_levels, row_sums
from keyless.core.partition import Partition
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.infer.limits import open_levels, open_range
from keyless.infer.regression import BaseMeasure, RegressionMeasure

# What is left to a part that a regression does not reach, or to a cell that breaks a relation.
_FAINT = 1e-9
_NARROW = 0.01


class Distribution:
    """That of a column whose levels are all there is to draw."""

    def __init__(self, network: Network, child: int, rows: Rows) -> None:
        self.network, self.child, self.node = network, child, network.conditionals[child]
        self.levels = network.partition(child)
        places: Places = {}
        self.odds = evaluate(self.node, rows, places)
        self._prepare(rows, places)
        if self.node.bounded_by or any(child in form.columns for form in network.relations):
            self._limit(rows, self.node.bounded_by)

    def _prepare(self, rows: Rows, places: Places) -> None:
        pass

    def _limit(self, rows: Rows, known: Collection[int]) -> None:
        self.odds = self.odds * np.where(
            open_levels(self.network, self.child, rows, known), 1, 1e-30
        )

    def knowing(self, rows: Rows) -> Self:
        """Keep also to what the relations leave, given later columns that the rows hold."""
        narrowed = copy(self)
        narrowed._limit(rows, rows.columns)
        return narrowed

    def chance(self, narrowed: Self) -> Floats:
        """Return each row's probability of what `knowing` left open."""
        return row_sums(narrowed.odds) / (row_sums(self.odds) + 1e-300)

    def shares(self, partition: Partition | None = None) -> Floats:
        """Return (rows, parts): the probability of each part, by default of each level."""
        shares = normalised(self.odds)
        if partition is None or not partition.is_cut:
            return shares
        return shares[:, partition.levels] * partition.shares

    def likelihood(self, codes: Codes, values: Floats | None) -> Floats:
        return self.shares()[np.arange(len(codes)), codes]

    def typical(self, partition: Partition) -> Floats:
        """Return (rows, parts): about the mean number of each part."""
        return np.broadcast_to(partition.moments[1], (len(self.odds), len(partition)))

    def draw(self, uniforms: Floats) -> tuple[Codes, Floats | None]:
        """Return the level, and any exact number, at each row's quantile."""
        return self.within(self.levels, *quantile_levels(self.shares(), uniforms))

    def within(
        self, partition: Partition, parts: Indices, uniforms: Floats
    ) -> tuple[Codes, Floats | None]:
        """Return the same at a quantile of each row's part."""
        return partition.levels[parts].astype(np.int16), None


class NumberDistribution(Distribution):
    """That of a binned number, cut to the range that its relations leave in each row."""

    _range: tuple[Floats, Floats] | None = None

    def _prepare(self, rows: Rows, places: Places) -> None:
        assert self.levels.numbers
        self.numbers, regression = self.levels.numbers, self.node.regression
        self.measure = (
            RegressionMeasure(self.numbers, regression, rows, places)
            if regression
            else BaseMeasure(self.numbers)
        )

    def _limit(self, rows: Rows, known: Collection[int]) -> None:
        low, high = open_range(self.network, self.child, rows, known)
        self._range = low, np.nextafter(high, np.inf)
        limits = np.column_stack(self._range)
        self._positions = self.numbers.below(limits)
        self._ends = self.measure.below(limits, self._positions)
        # A sum of others is computed, and so is a number that its relations push off its scale.
        is_computed = (high - low <= 1e-12 * np.abs(low)) & np.isfinite(low)
        is_computed |= (high < self.numbers.least) | (low > self.numbers.most)
        nearest = np.where(high < self.numbers.least, high, low)
        self._computed = np.where(is_computed, nearest, np.nan)

    @property
    def is_computed(self) -> bool:
        """Whether relations leave no row a choice."""
        return self._range is not None and bool(np.isfinite(self._computed).all())

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """Each row's least value, and the first float past its greatest."""
        return self._range or (np.full(len(self.odds), -np.inf), np.full(len(self.odds), np.inf))

    def base(self, partition: Partition | None = None, is_cut: bool = True) -> Floats:
        """Return (rows, parts): the base measure, which is 1 for a word."""
        partition = partition or self.levels
        lows, highs, count = partition.lows, partition.highs, len(partition.lows)
        edges = np.append(lows, np.inf)[None]
        reached = self.measure.below(edges, self.numbers.below(edges))
        mass = np.ones((len(self.odds), len(partition)))
        np.subtract(reached[:, 1:], reached[:, :-1], out=mass[:, :count])
        mass[:, :count] += _FAINT * partition.shares[:count]
        if len(narrow := np.flatnonzero((partition.shares > 0) & (partition.shares < _NARROW))):
            span = lows[None, narrow], highs[None, narrow]
            mass[:, narrow] = self.measure.around(partition.levels[None, narrow], *span)
        if self._range is not None and is_cut:
            low, high = (end[:, None] for end in self._range)
            inside = np.diff(reached.clip(self._ends[:, :1], self._ends[:, 1:]))
            inside += _FAINT * partition.shares[:count]
            is_whole, is_met = (low <= lows) & (highs <= high), (low < highs) & (lows < high)
            mass[:, :count] = np.where(is_whole, mass[:, :count], inside * is_met)
            (rows,) = np.isfinite(self._computed).nonzero()
            mass[rows, :count] = 0
            mass[rows, lows[1:].searchsorted(self._computed[rows], "right")] = 1
        return mass

    def _tilted(self, partition: Partition, is_cut: bool = True) -> Floats:
        odds = self.odds[:, partition.levels] if partition.is_cut else self.odds
        if self._range is not None and is_cut:
            # A relation outranks a rule that would leave no number at all.
            odds = odds + 1e-200
        return self.base(partition, is_cut) * odds

    def shares(self, partition: Partition | None = None) -> Floats:
        partition = partition or self.levels
        mass, count = self._tilted(partition), len(partition.lows)
        if self._range is not None and count < len(partition):
            # Relations say where a number lies, and not whether there is one.
            numbered = row_sums(self._tilted(partition, is_cut=False)[:, :count])
            mass[:, :count] = normalised(mass[:, :count]) * numbered[:, None]
        return normalised(mass)

    def chance(self, narrowed: Self) -> Floats:
        kept, whole = (row_sums(each._tilted(self.levels)) for each in (narrowed, self))
        is_computed = np.isfinite(narrowed._computed)
        if not is_computed.any():
            return kept / whole
        values = np.nan_to_num(narrowed._computed)
        return np.where(is_computed, self.likelihood(self._level_of(values), values), kept / whole)

    def likelihood(self, codes: Codes, values: Floats | None) -> Floats:
        assert values is not None
        rows, count = np.arange(len(codes)), len(self.levels.lows)
        levels, lows = np.minimum(codes, count - 1), np.nan_to_num(values)
        span = levels[:, None], lows[:, None], np.nextafter(lows, np.inf)[:, None]
        within = self.measure.around(*span)[:, 0] / (self.base()[rows, levels] + 1e-300)
        found = self.shares()[rows, codes] * np.where(codes < count, within, 1)
        if self._range is not None:
            slack = 1e-9 * np.abs(lows)
            is_kept = (self._range[0] - slack <= lows) & (lows <= self._range[1] + slack)
            found = np.where(np.isfinite(self._computed) & (codes < count), 1, found)
            found = np.where(is_kept | (codes >= count), found + 1e-100, _FAINT**3)
        return found

    def within(
        self, partition: Partition, parts: Indices, uniforms: Floats
    ) -> tuple[Codes, Floats | None]:
        own = np.minimum(parts, len(partition.lows) - 1)
        lows, highs = partition.lows[own], partition.highs[own]
        ends = self.numbers.below(np.column_stack([partition.lows, partition.highs]))[own]
        if self._range is not None:
            lows, highs = np.maximum(lows, self._range[0]), np.minimum(highs, self._range[1])
            ends[:, 0] = np.maximum(ends[:, 0], self._positions[:, 0])
            ends[:, 1] = np.minimum(ends[:, 1], self._positions[:, 1])
        spans = np.column_stack([lows, highs])
        drawn = self.measure.draw(partition.levels[own], spans, ends, uniforms)
        is_outside = (drawn < lows) | (drawn >= highs)
        drawn[is_outside] = self.numbers.clipped(*(a[is_outside] for a in (drawn, lows, highs)))
        if self._range is not None:
            drawn = np.where(np.isfinite(self._computed), self._computed, drawn)
        return partition.levels[parts].astype(np.int16), np.where(own == parts, drawn, np.nan)

    def typical(self, partition: Partition) -> Floats:
        means = super().typical(partition)
        if self._range is None:
            return means
        return np.asarray(means.clip(*(end[:, None] for end in self._range)) * partition.moments[0])

    def _level_of(self, values: Floats) -> Codes:
        return self.levels.lows[1:].searchsorted(values, "right").astype(np.int16)


def distribution(network: Network, child: int, rows: Rows) -> Distribution:
    return (NumberDistribution if child in network.scales else Distribution)(network, child, rows)


def base_measure(network: Network, child: int, rows: Rows) -> Floats:
    """Return (rows, levels): what a child's terms and curves multiply, relations included."""
    found = distribution(network, child, rows)
    if isinstance(found, NumberDistribution):
        return found.base()
    return open_levels(network, child, rows, found.node.bounded_by).astype(float)
