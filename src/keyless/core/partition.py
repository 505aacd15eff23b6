"""A column's levels, cut further wherever one question needs them cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.numbers import Numbers
from keyless.core.rows import Floats, Indices

_POINTS = 200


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

    @classmethod
    def of_labels(cls, size: int) -> "Partition":
        return cls(np.arange(size), np.ones(size), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.levels)

    @cached
    def is_cut(self) -> bool:
        """Whether some level has several parts."""
        return len(self) > int(self.levels[-1]) + 1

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
            means[cut], variances[cut] = values.mean(axis=1), values.var(axis=1)
        return np.nan_to_num([~np.isnan(means), means, means**2 + variances])

    @cached
    def extents(self) -> tuple[Floats, Floats]:
        """The least and the greatest number in each part that has numbers."""
        assert self.numbers
        least, most = (ends[self.levels[: len(self.lows)]] for ends in self.numbers.extents)
        low, high = (self.numbers.clipped(ends, self.lows, self.highs) for ends in (least, most))
        return low, high
