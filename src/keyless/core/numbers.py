"""Where a column's numbers lie inside each of its levels.

A position is a level plus a quantile within it: 2.5 is the median of level 2.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Floats

Unit = Literal["number", "date", "datetime"]


@dataclass(frozen=True, eq=False)
class Numbers:
    """A few pieces for each level, each a single value or a curve between two with its mean.

    Attributes:
        means: The weighted mean of each level. NaN for a level of words, such as "missing".
        variances: The weighted variance of each level, likewise.
        pieces: (pieces, 5), ascending: level, lowest value, highest value, mean, share of level.
        decimals: The decimal places that every value keeps to, if there are few.
    """

    means: Floats
    variances: Floats
    pieces: Floats
    decimals: int | None = 0
    unit: Unit = "number"

    @cached
    def size(self) -> int:
        """How many levels hold numbers. They come first."""
        return int(self.pieces[-1, 0]) + 1

    @property
    def least(self) -> float:
        return float(self.pieces[0, 1])

    @property
    def most(self) -> float:
        return float(self.pieces[-1, 2])

    @cached
    def extents(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value of each level that holds numbers."""
        first = self.pieces[:, 0].searchsorted(np.arange(self.size))
        return self.pieces[first, 1], np.maximum.reduceat(self.pieces[:, 2], first)

    @cached
    def is_binned(self) -> bool:
        """Whether some level stands for more than one value."""
        return bool((self.extents[0] < self.extents[1]).any())

    @cached
    def starts(self) -> Floats:
        """The position at which each piece starts, and then the end of the last."""
        level, share = self.pieces[:, 0].astype(np.intp), self.pieces[:, 4]
        before = share.cumsum() - share
        within = (before - before[level.searchsorted(level)]) / np.bincount(level, share)[level]
        return np.append(level + within, self.size)

    @cached
    def _curves(self) -> tuple[Floats, Floats, Floats]:
        """Each piece as start + width * uniform ** power, before rounding."""
        _, low, high, mean, _ = self.pieces.T
        step = 0 if self.decimals is None else 10.0**-self.decimals
        single = low == high
        start = np.where(single, low, low - step / 2)
        width = np.where(single, 0, high - low + step)
        centre = np.divide(mean - start, width, out=np.full(len(low), 0.5), where=~single)
        return start, width, 1 / centre.clip(1e-6, 1 - 1e-6) - 1

    def at(self, positions: Floats) -> Floats:
        """Return the value at each position: the column's quantile function."""
        starts, (start, width, power) = self.starts, self._curves
        piece = starts[1:-1].searchsorted(positions, "right")
        values: Floats = start[piece]
        if self.is_binned:
            within = (positions - starts[piece]) / np.diff(starts).clip(1e-300)[piece]
            values += width[piece] * within.clip(0, 1) ** power[piece]
            if self.decimals is not None:
                values = values.round(self.decimals)
            values = values.clip(self.pieces[piece, 1], self.pieces[piece, 2])
        return values

    def below(self, limits: Floats) -> Floats:
        """Return the position under which values are less than each limit."""
        starts, (start, width, power) = self.starts, self._curves
        piece = np.maximum.accumulate(self.pieces[:-1, 2]).searchsorted(limits)
        edges = limits
        if self.decimals is not None:
            edges = self.ceiling(limits) - 10.0**-self.decimals / 2
        part = ((edges - start[piece]) / width.clip(1e-150)[piece]).clip(0, 1)
        part = np.where(limits <= self.pieces[piece, 1], 0, part ** (1 / power[piece]))
        positions = starts[piece] + np.diff(starts)[piece] * part
        return np.where(limits > self.most, self.size, positions)

    def ceiling(self, limits: Floats) -> Floats:
        """Return the least value, to the column's decimal places, that is not under each limit."""
        if self.decimals is None:
            return limits
        nearest = np.round(limits, self.decimals)
        return np.where(nearest < limits, nearest + 10.0**-self.decimals, nearest).round(
            self.decimals
        )

    def clipped(self, values: Floats, lows: Floats, highs: Floats) -> Floats:
        """Move values into spans, which hold their low end but not their high one."""
        first, last = self.ceiling(lows), np.nextafter(highs, -np.inf)
        if self.decimals is not None:
            last = (self.ceiling(highs) - 10.0**-self.decimals).round(self.decimals)
        return np.where(first < highs, np.minimum(np.maximum(values, first), last), lows)

    def draw(self, codes: NDArray[Any], uniforms: Floats) -> Floats:
        """Return the value at a quantile of each code's level; NaN where it holds no number."""
        values = self.at(codes + np.minimum(uniforms, 1 - 1e-11))
        values[(codes < 0) | (codes >= self.size)] = np.nan
        return values
