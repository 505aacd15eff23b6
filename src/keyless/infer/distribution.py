"""One column's conditional in cases that hold its parents, exact numbers included."""

from collections.abc import Collection
from copy import copy
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from keyless.core.cases import Cases, Factors, by_case
from keyless.core.network import Conditional, Network
from keyless.core.odds import quantile_levels
from keyless.core.partition import Partition
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.infer.limits import open_levels, open_range
from keyless.infer.mixture import FAINT, cut_to
from keyless.infer.regression import RegressionMeasure
from keyless.kernels.arrays import plain
from keyless.kernels.cases import share_of
from keyless.kernels.spreads import FIXED, LIMITS, POSITIONS

_FACTORS: WeakKeyDictionary[Conditional, Factors] = WeakKeyDictionary()


def factors_of(node: Conditional) -> Factors:
    if (found := _FACTORS.get(node)) is None:
        found = _FACTORS[node] = Factors.of(node.products)
    return found


class Distribution:
    """That of a column whose levels are all there is to draw.

    Where there are more draws than cases, `cases` says of which each draw is.
    """

    def __init__(self, network: Network, child: int, rows: Rows | Cases) -> None:
        self.network, self.child, self.node = network, child, network.conditionals[child]
        self.levels, factors = network.partition(child), factors_of(self.node)
        cases = Cases.of(rows, self.node.parents, factors.axes)
        outputs = cases.evaluate(factors)
        self._odds = outputs[: self.node.width]
        self._prepare(cases, outputs[self.node.width :])
        if self.node.bounded_by or any(child in form.columns for form in network.relations):
            self._limit(cases, self.node.bounded_by)

    def __len__(self) -> int:
        return int(self._odds.shape[1])

    def _prepare(self, cases: Cases, outputs: Floats) -> None:
        pass

    def _limit(self, cases: Cases, known: Collection[int]) -> None:
        rows, lines = cases.distinct(known)
        is_open = open_levels(self.network, self.child, rows, known)
        self._odds = self._odds * by_case(np.where(is_open.T, 1, 1e-30), lines)

    def knowing(self, rows: Rows) -> Self:
        """Keep also to what the relations leave, given later columns that the rows hold."""
        narrowed = copy(self)
        narrowed._limit(Cases.of(rows, rows.columns), rows.columns)
        return narrowed

    def chance(self, narrowed: Self) -> Floats:
        """Return each case's probability of what `knowing` left open."""
        return np.asarray(narrowed._odds.sum(axis=0) / (self._odds.sum(axis=0) + 1e-300))

    def odds(self, partition: Partition) -> Floats:
        """Return (parts, cases): the probability of each part, up to a factor for each case."""
        if not partition.is_cut:
            return self._odds
        return self._odds[partition.levels] * partition.shares[:, None]

    def by_part(self, partition: Partition) -> Floats:
        """Return (parts, cases): the probability of each part."""
        return _normalised(self.odds(partition))

    def shares(self, partition: Partition | None = None) -> Floats:
        """Return (cases, parts): the probability of each part, by default of each level."""
        return np.ascontiguousarray(self.by_part(partition or self.levels).T)

    def likelihood(self, codes: Codes, values: Floats | None, counts: Indices) -> Floats:
        """Return each case's likelihood of its row's cell, given the number of cases in each."""
        return _share_of(self._odds, codes, counts)

    def typical(self, partition: Partition) -> Floats:
        """Return (cases, parts): about the mean number of each part."""
        return np.broadcast_to(partition.moments[1], (len(self), len(partition)))

    def draw(self, uniforms: Floats, cases: Indices | None = None) -> tuple[Codes, Floats | None]:
        """Return the level, and any exact number, at each quantile."""
        levels, rest = quantile_levels(self.odds(self.levels).T, uniforms, cases)
        return self.within(self.levels, levels, rest, cases)

    def within(
        self, partition: Partition, parts: Indices, uniforms: Floats, cases: Indices | None = None
    ) -> tuple[Codes, Floats | None]:
        """Return the same at a quantile of each of some parts."""
        return (partition.levels[parts] if partition.is_cut else parts).astype(np.int16), None


class NumberDistribution(Distribution):
    """That of a binned number, cut to the range that its relations leave in each case."""

    _range: Floats | None = None

    def _prepare(self, cases: Cases, outputs: Floats) -> None:
        assert self.levels.numbers
        self.numbers = self.levels.numbers
        self.measure = RegressionMeasure(self.numbers, self.node.regression, cases, outputs)

    def _limit(self, cases: Cases, known: Collection[int]) -> None:
        rows, lines = cases.distinct(known)
        low, high = open_range(self.network, self.child, rows, known)
        limits = np.array([low, np.nextafter(high, np.inf)])
        self._ends, self._lines = self.measure.mixture.ends(self.numbers, limits), lines
        self._range = by_case(limits, lines)
        # A sum of others is computed, and so is a number that its relations push off its scale.
        is_computed = (high - low <= 1e-12 * np.abs(low)) & np.isfinite(low)
        is_computed |= (high < self.numbers.least) | (low > self.numbers.most)
        nearest = np.where(high < self.numbers.least, high, low)
        self._computed = by_case(np.where(is_computed, nearest, np.nan), lines)

    @property
    def is_computed(self) -> bool:
        """Whether relations leave no case a choice."""
        return self._range is not None and bool(np.isfinite(self._computed).all())

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """Each case's least value, and the first float past its greatest."""
        if self._range is None:
            return np.full(len(self), -np.inf), np.full(len(self), np.inf)
        return self._range[0], self._range[1]

    def base(self) -> Floats:
        """Return (cases, levels): the base measure, which is 1 for a word."""
        return np.ascontiguousarray(self._bases(self.levels)[0].T)

    def _bases(self, partition: Partition) -> tuple[Floats, Floats]:
        """Return (parts, cases): the base measure within the range, and without it."""
        layout = self.measure.mixture.layout(partition)
        whole = self.measure.of(layout.weighed)
        if self._range is None:
            return whole, whole
        (low, high), count, mass = self._ends[LIMITS:POSITIONS], len(partition.lows), whole.copy()
        is_within = (low <= partition.lows[:, None]) & (partition.highs[:, None] <= high)
        mass[:count] *= by_case(is_within, self._lines)
        # Only the parts in which the range ends may be cut.
        starts = partition.lows[1:]
        for parts in (starts.searchsorted(low, "right"), starts.searchsorted(high)):
            lows, highs = partition.lows[parts], partition.highs[parts]
            is_cut = (low < highs) & (lows < high) & ((lows < low) | (high < highs))
            if len(cases := np.flatnonzero(by_case(is_cut, self._lines))):
                spans = cut_to(layout.drawn.take(parts, axis=1), self._ends)
                spans[FIXED] += FAINT * partition.shares[parts]
                (cut,) = self.measure.of(spans[:, None], self._lines)
                mass[by_case(parts, self._lines)[cases], cases] = cut[cases]
        (cases,) = np.isfinite(self._computed).nonzero()
        mass[:count, cases] = 0
        mass[starts.searchsorted(self._computed[cases], "right"), cases] = 1
        return mass, whole

    def _tilted(self, partition: Partition, base: Floats) -> Floats:
        odds = self._odds[partition.levels] if partition.is_cut else self._odds
        # A relation outranks a rule that would leave no number at all.
        return base * (odds if self._range is None else odds + 1e-200)

    def odds(self, partition: Partition, bases: tuple[Floats, Floats] | None = None) -> Floats:
        (base, whole), count = bases or self._bases(partition), len(partition.lows)
        mass = self._tilted(partition, base)
        if self._range is not None and count < len(partition):
            # Relations say where a number lies, and not whether there is one.
            odds = whole * self._odds[partition.levels]
            mass[:count] = _normalised(mass[:count]) * odds[:count].sum(axis=0)
        return mass

    def chance(self, narrowed: Self) -> Floats:
        kept, whole = (
            each._tilted(self.levels, each._bases(self.levels)[0]).sum(axis=0)
            for each in (narrowed, self)
        )
        is_computed = np.isfinite(narrowed._computed)
        if not is_computed.any():
            return np.asarray(kept / whole)
        values, each = np.nan_to_num(narrowed._computed), np.ones(len(self), np.int64)
        codes = self.levels.lows[1:].searchsorted(values, "right").astype(np.int16)
        return np.where(is_computed, self.likelihood(codes, values, each), kept / whole)

    def likelihood(self, codes: Codes, values: Floats | None, counts: Indices) -> Floats:
        assert values is not None
        bases, count = self._bases(self.levels), len(self.levels.lows)
        lines = None if len(codes) == len(self) else np.arange(len(codes)).repeat(counts)
        levels, lows = (
            np.minimum(codes, count - 1, dtype=np.int64),
            np.where(codes < count, values, 0),
        )
        limits = np.array([[lows], [np.nextafter(lows, np.inf)]])
        span = self.measure.mixture.narrow(self.numbers, levels[None], limits)
        in_level = bases[0].take(by_case(levels * len(self), lines) + np.arange(len(self)))
        within = self.measure.of(span, lines)[0] / (in_level + 1e-300)
        is_word = by_case(codes >= count, lines)
        within[is_word] = 1
        found = _share_of(self.odds(self.levels, bases), codes, counts) * within
        if self._range is not None:
            lows = by_case(lows, lines)
            slack = 1e-9 * np.abs(lows)
            is_kept = (self._range[0] - slack <= lows) & (lows <= self._range[1] + slack)
            found = np.where(np.isfinite(self._computed) & ~is_word, 1, found)
            found = np.where(is_kept | is_word, found + 1e-100, FAINT**3)
        return np.asarray(found)

    def within(
        self, partition: Partition, parts: Indices, uniforms: Floats, cases: Indices | None = None
    ) -> tuple[Codes, Floats | None]:
        spans, count = self.measure.mixture.layout(partition).drawn, len(partition.lows)
        lines = np.minimum(parts, count - 1, dtype=np.int64)
        if self._range is not None:
            own = cases if self._lines is None else by_case(self._lines, cases)
            spans = cut_to(spans.take(lines, axis=1), by_case(self._ends, own))
            lines = np.arange(len(parts))
        each = np.arange(len(parts)) if cases is None else cases
        drawn = self.measure.draw(spans, lines, each, plain(uniforms))
        if partition.is_cut or self._range is not None:
            lows, highs = spans[LIMITS:POSITIONS].take(lines, axis=1)
            if (is_out := (drawn < lows) | (drawn >= highs)).any():
                drawn[is_out] = self.numbers.clipped(*(a[is_out] for a in (drawn, lows, highs)))
        if self._range is not None:
            computed = by_case(self._computed, cases)
            drawn = np.where(np.isfinite(computed), computed, drawn)
        if count < len(partition):
            drawn[parts >= count] = np.nan
        return super().within(partition, parts, uniforms)[0], drawn

    def typical(self, partition: Partition) -> Floats:
        means = super().typical(partition)
        if self._range is None:
            return means
        return np.asarray(means.clip(*self._range[:, :, None]) * partition.moments[0])


def _normalised(odds: Floats) -> Floats:
    return np.asarray(odds * (1 / (odds.sum(axis=0) + 1e-300)))


def _share_of(odds: Floats, codes: Codes, counts: Indices) -> Floats:
    found = np.zeros(odds.shape[1])
    share_of(np.ascontiguousarray(odds), codes, counts, found)
    return found


def distribution(network: Network, child: int, rows: Rows | Cases) -> Distribution:
    return (NumberDistribution if child in network.scales else Distribution)(network, child, rows)


def base_measure(network: Network, child: int, rows: Rows) -> Floats:
    """Return (rows, levels): what a child's terms and curves multiply, relations included."""
    found = distribution(network, child, rows)
    if isinstance(found, NumberDistribution):
        return found.base()
    return open_levels(network, child, rows, found.node.bounded_by).astype(float)
