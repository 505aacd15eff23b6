"""Where a column's numbers lie inside each of its levels.

A position is a level plus a quantile within it: 2.5 is the median of level 2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Floats

Unit = Literal["number", "date", "datetime"]

# No stored figure rests on fewer observations, the usual threshold of disclosure control.
FEWEST = 5


class _Segments(NamedTuple):
    """Segments in the order of their values, and their (segments, grains), coarsest first."""

    records: NDArray[Any]
    grains: NDArray[Any]
    scale: float


@dataclass(frozen=True, eq=False)
class Numbers:
    """A mixture of pieces for each level, each a heap at one value or a range with its mean.

    Attributes:
        means: The weighted mean of each level. NaN for a level of words, such as "missing".
        variances: The weighted variance of each level, likewise.
        pieces: (pieces, 5), ascending: level, lowest value, highest value, mean, share of level.
            A heap may lie inside a range.
        decimals: The decimal places that every value keeps to, if there are few.
        grains: What ranges favour the multiples of, in units of the last decimal place. The first
            is 1, and each divides the next.
        grain_shares: (levels with numbers, grains): the share that is rounded to each grain.
    """

    means: Floats
    variances: Floats
    pieces: Floats
    decimals: int | None = 0
    unit: Unit = "number"
    grains: Floats | None = None
    grain_shares: Floats | None = None

    @cached
    def size(self) -> int:
        """How many levels hold numbers. They come first."""
        return int(self.pieces[-1, 0]) + 1

    @cached
    def least(self) -> float:
        return float(self.pieces[0, 1])

    @cached
    def most(self) -> float:
        return float(self.extents[1][-1])

    @cached
    def extents(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value of each level that holds numbers."""
        first = self.pieces[:, 0].searchsorted(np.arange(self.size))
        return self.pieces[first, 1], np.maximum.reduceat(self.pieces[:, 2], first)

    @cached
    def is_binned(self) -> bool:
        """Whether some level stands for more than one value."""
        return bool((self.extents[0] < self.extents[1]).any())

    def at(self, positions: Floats) -> Floats:
        """Return the value at each position: the column's quantile function."""
        from keyless.kernels.numbers import values_at

        return self._mapped(values_at, self._cuts[0], positions)

    def below(self, limits: Floats) -> Floats:
        """Return the position under which values are less than each limit."""
        from keyless.kernels.numbers import positions_below

        positions = self._mapped(positions_below, self._cuts[1], limits)
        positions[limits > self.most] = self.size
        return positions

    def _mapped(self, function: Callable[..., None], cuts: Floats, points: Floats) -> Floats:
        from keyless.kernels.numbers import rank

        found, places = np.array(points, float, order="C"), np.empty(np.size(points), np.uint32)
        rank(cuts, found.reshape(-1), places)
        function(*self._segments, places, found.reshape(-1))
        return found

    def stretch(self, values: Floats) -> Floats:
        """Return (2, values): the positions at which each value starts and ends."""
        return self.below(np.array([values, np.nextafter(values, np.inf)]))

    def middle(self, values: Floats) -> Floats:
        """Return the position in the middle of each value's stretch."""
        start, end = self.stretch(values)
        return np.asarray((start + end) / 2)

    @cached
    def _cuts(self) -> tuple[Floats, Floats]:
        """The least position, and the least limit, that falls in each segment after the first."""
        later = self._segments.records[1:]
        return later["start"].copy(), np.nextafter(later["first"], np.inf)

    @cached
    def _segments(self) -> _Segments:
        from keyless.kernels.numbers import positions_below

        level, low, high, _, share = self.pieces.T
        heaps, ranges = low[low == high], np.flatnonzero(low < high)
        around = np.append(0, ranges)[low[ranges].searchsorted(heaps)]
        is_inside = (low[around] < heaps) & (heaps <= high[around])
        piece = np.append(np.arange(len(low)), around[is_inside])
        firsts = np.append(low, heaps[is_inside])
        order = np.lexsort(((low < high)[piece], firsts, level[piece]))
        piece, firsts = piece[order].astype(np.uint32), firsts[order]
        is_range, whole = (low < high)[piece], self._whole_pieces()
        is_cut = is_range & np.append(~is_range[1:], False)
        before, after = firsts.copy(), np.append(firsts[1:], np.inf)
        for limits in before, after:
            positions_below(*whole, piece, limits)
        shares = np.where(is_cut, after, 1) - before
        own, size = level[piece].astype(np.intp), share[piece] * shares
        reached = size.cumsum() - size
        within = (reached - reached[own.searchsorted(own)]) / np.bincount(own, size)[own]
        starts = np.maximum.accumulate(np.append(own + within.clip(0, 1), self.size))
        records = whole.records[piece]
        records["start"], records["size"] = starts[:-1], np.maximum(np.diff(starts), 1e-300)
        records["first"], records["before"] = firsts, before
        records["share"] = np.maximum(shares, 1e-300)
        return _Segments(records, whole.grains[piece], whole.scale)

    def _whole_pieces(self) -> _Segments:
        """Return each piece as a segment that takes the positions from 0 to 1."""
        from keyless.kernels.numbers import GRAIN, SEGMENT

        level, low, high, mean, _ = self.pieces.T
        if self.decimals is None:
            scale, grains = 0.0, np.empty((len(low), 0), GRAIN)
            mark, width, lean = low, np.maximum(high - low, 1e-300), mean - (low + high) / 2
            span = width
        else:
            scale, sizes, rooms = 10.0**self.decimals, np.ones(1), np.ones((len(low), 1))
            if self.grains is not None and self.grain_shares is not None:
                sizes, rooms = self.grains, (self.grain_shares * self.grains)[level.astype(np.intp)]
            grains = np.empty(rooms.shape, GRAIN)
            rising, periods = grains[:, ::-1], (rooms / sizes).cumsum(axis=1) * sizes
            rising["size"], rising["room"] = sizes, rooms
            rising["period"] = np.maximum(periods, 1e-300)
            first, last = (np.rint(end * scale)[:, None] for end in (low, high))
            firsts, lasts = np.ceil(first / sizes), np.floor(last / sizes)
            held = rooms * (lasts - firsts + 1)
            mark, width = (rooms * firsts).sum(axis=1), np.maximum(held.sum(axis=1), 1e-300)
            even = (held * (firsts + lasts) * sizes).sum(axis=1) / (2 * width)
            lean, span = mean * scale - even, (last - first + 1)[:, 0]
        power = 1 / (0.5 + lean.clip(-span, span) / span).clip(1e-6, 1 - 1e-6) - 1
        records = np.zeros(len(low), SEGMENT)
        records["size"] = records["share"] = 1
        records["first"] = records["low"] = low
        records["high"], records["mark"], records["width"] = high, mark, width
        records["power"] = np.where(low == high, 0, power)
        return _Segments(records, grains, scale)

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


def roundest(lows: Floats, highs: Floats) -> Floats:
    """Return the roundest number above each low, up to its high, which it is if they are equal."""
    widths = np.maximum(highs - lows, np.maximum(np.abs(highs) * 1e-15, 1e-290))
    powers = np.floor(np.log10(widths))[:, None] + [2, 1, 1, 0, 0, -1]
    factors = np.array([1, 5, 1, 5, 1, 5])
    # Dividing by a power of ten gives the float that a decimal is written as.
    up, down = 10.0 ** np.maximum(powers, 0) * factors, 10.0 ** np.maximum(-powers, 0)
    found = np.floor(highs[:, None] * down / up) * up / down
    fits = (lows[:, None] < found) & (found <= highs[:, None])
    return np.where(fits.any(axis=1), found[np.arange(len(lows)), fits.argmax(axis=1)], highs) + 0.0
