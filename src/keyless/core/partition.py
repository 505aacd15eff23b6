"""A column's levels, cut further wherever one question needs them cut."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.numbers import Numbers
from keyless.core.rows import Floats, Indices

_POINTS = 200
_RARE = 1e-9
_TAIL = np.array([0.25, 0.1, 0.03, 0.01, 0.003])


@dataclass(frozen=True, eq=False)
class Partition:
    """The parts of a column, in order. Each lies inside one level.

    Attributes:
        levels: The level of each part.
        shares: The share of its level that each part holds, over the whole population.
        lows, highs: The span of each part that has one. Parts that are words come after these.
    """

    levels: Indices
    shares: Floats
    lows: Floats
    highs: Floats
    numbers: Numbers | None = None

    @staticmethod
    @lru_cache(maxsize=256)
    def of_labels(size: int) -> "Partition":
        return Partition(np.arange(size), np.ones(size), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.levels)

    @cached
    def is_cut(self) -> bool:
        """Whether some level has several parts."""
        return len(self) > int(self.levels[-1]) + 1

    def cut(self, cuts: Iterable[float]) -> "Partition":
        """Cut whole levels further. A share is NaN if it cuts an open band."""
        points = np.unique([*cuts])
        levels = self.lows.searchsorted(points) - 1
        is_inside = (levels >= 0) & (points < np.append(self.highs, -np.inf)[levels])
        if not is_inside.any():
            return self
        points, levels = points[is_inside], np.sort([*self.levels, *levels[is_inside]])
        lows, highs = np.sort([*self.lows, *points]), np.sort([*self.highs, *points])
        own, shares = levels[: len(lows)], np.ones(len(levels))
        shares[: len(lows)] = self._share_below(own, highs) - self._share_below(own, lows)
        if self.numbers:
            # A value that the tables happen to lack is rare, not impossible.
            is_within = (self.numbers.least < highs) & (lows <= self.numbers.most)
            shares[: len(lows)] = np.maximum(shares[: len(lows)], _RARE * is_within)
        return Partition(levels, shares, lows, highs, self.numbers)

    def _share_below(self, levels: Indices, limits: Floats) -> Floats:
        if self.numbers:
            return np.asarray((self.numbers.below(limits) - levels).clip(0, 1))
        # Bands say nothing finer than whole numbers, taken to be evenly spread.
        ends = np.array([self.lows[levels], self.highs[levels], limits])
        start, end, cut = np.where(ends[1] - ends[0] > 1.5, np.ceil(ends), ends)
        with np.errstate(invalid="ignore"):
            inside = np.where(np.isinf(end - start), np.nan, (cut - start) / (end - start))
        return np.where((start < cut) & (cut < end), inside, cut >= end)

    @cached
    def fine_cuts(self) -> list[float]:
        """Where to cut binned numbers so that those in a part differ little, in the tails too."""
        if not (self.numbers and self.numbers.is_binned):
            return []
        size = self.numbers.size
        positions = [*np.arange(size) + 0.5, *_TAIL[:2], *(size - _TAIL)]
        return list(map(float, self.numbers.at(np.array(positions))))

    @cached
    def fine(self) -> "Partition":
        return self.cut(self.fine_cuts)

    def of_bands(self, bands: Floats) -> tuple["Partition", Floats]:
        """Restate (bands, levels) shares as (bands, parts), cut where a band ends in a bin."""
        if not (self.numbers and self.numbers.is_binned) or np.isin(bands, (0, 1)).all():
            return self, bands
        # A band covers the top of its first bin and the bottom of its last.
        first = (bands > 0).argmax(axis=1)
        start = first + 1 - bands[np.arange(len(bands)), first]
        lows, highs = self.numbers.at(np.array([start, start + bands.sum(axis=1)]) + 1e-7)
        partition = self.cut([*lows, *highs])
        shares, places = bands[:, partition.levels], slice(len(partition.lows))
        is_inside = (lows[:, None] <= partition.lows) & (partition.lows < highs[:, None])
        shares[:, places] = np.where(shares[:, places] % 1, is_inside, shares[:, places])
        return partition, shares

    def by_level(self, weights: Floats) -> Floats:
        """Average, within each level, (..., parts) weights."""
        if not self.is_cut:
            return weights
        first = self.levels.searchsorted(np.arange(self.levels[-1] + 1))
        return np.add.reduceat(weights * self.shares, first, axis=-1)

    def locate(self, codes: NDArray[Any], values: Floats) -> NDArray[Any]:
        """Return the part of each row, from its level and its number."""
        if not self.is_cut:
            return codes
        words = codes + (len(self) - 1 - self.levels[-1])
        return np.where(np.isnan(values), words, self.lows[1:].searchsorted(values, "right"))

    def pick(
        self, codes: NDArray[Any], weights: Floats, uniforms: Floats
    ) -> tuple[Indices, Floats]:
        """Draw a part of each code's level, among those with weight. Return fresh uniforms too."""
        mass = weights * self.shares
        mass = mass / (np.bincount(self.levels, mass)[self.levels] + 1e-300)
        (held,) = mass.nonzero()
        ends = mass[held].cumsum()
        first, after = (self.levels[held].searchsorted(codes, side) for side in ("left", "right"))
        points = np.append(0, ends)[first] + uniforms
        place = np.minimum(np.maximum(ends.searchsorted(points, "right"), first), after - 1)
        return held[place], (1 - (ends[place] - points) / mass[held][place]).clip(0, 1)

    def draw(self, parts: NDArray[Any], uniforms: Floats) -> Floats:
        """Return the value at a quantile of each row's part; NaN for a word."""
        assert self.numbers
        own = np.minimum(parts, len(self.lows) - 1)
        starts = self.numbers.below(self.lows) - self.levels[: len(self.lows)]
        values = self.numbers.draw(self.levels[own], starts[own] + uniforms * self.shares[own])
        values = self.numbers.clipped(values, self.lows[own], self.highs[own])
        return np.where(own == parts, values, np.nan)

    @cached
    def moments(self) -> Floats:
        """(3, parts): the mean of each part's numbers to the powers 0, 1 and 2; 0 for words."""
        assert self.numbers
        means, variances = self.numbers.means[self.levels], self.numbers.variances[self.levels]
        if len(cut := np.flatnonzero(self.shares < 1)):
            points = np.tile((np.arange(_POINTS) + 0.5) / _POINTS, len(cut))
            values = self.draw(cut.repeat(_POINTS), points).reshape(len(cut), -1)
            whole = means.copy()
            means[cut], variances[cut] = values.mean(axis=1), values.var(axis=1)
            # Keep each level's own mean, by moving those of its parts that have room.
            room = np.sqrt(variances)
            gaps = whole - self.by_level(means)[self.levels]
            means += gaps * room / (self.by_level(room)[self.levels] + 1e-300)
        return np.nan_to_num([~np.isnan(means), means, means**2 + variances])

    @cached
    def extents(self) -> tuple[Floats, Floats]:
        """The least and the greatest number in each part that has numbers."""
        assert self.numbers
        least, most = (ends[self.levels[: len(self.lows)]] for ends in self.numbers.extents)
        low, high = (self.numbers.clipped(ends, self.lows, self.highs) for ends in (least, most))
        return low, high
