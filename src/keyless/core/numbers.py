"""Where a column's numbers lie inside each of its levels.

A position is a level plus a quantile within it: 2.5 is the median of level 2.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Floats, Indices

Unit = Literal["number", "date", "datetime"]

# No stored figure rests on fewer observations, the usual threshold of disclosure control.
FEWEST = 5


class _Segments(NamedTuple):
    """Pieces in the order of their values, with ranges cut at the heaps inside them.

    Attributes:
        starts: The position at which each starts, and then the end of the last.
        before, shares: The share of its piece that lies before it, and in it.
    """

    pieces: Indices
    lows: Floats
    starts: Floats
    before: Floats
    shares: Floats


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

    @property
    def least(self) -> float:
        return float(self.pieces[0, 1])

    @property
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
        segments, (start, width, power) = self._segments, self._curves
        segment = segments.starts[1:-1].searchsorted(positions, "right")
        piece = segments.pieces[segment]
        values: Floats = segments.lows[segment]
        if self.is_binned:
            size = np.diff(segments.starts).clip(1e-300)[segment]
            within = ((positions - segments.starts[segment]) / size).clip(0, 1 - 1e-12)
            within = segments.before[segment] + segments.shares[segment] * within
            found = self._value(piece, start[piece] + width[piece] * within ** power[piece])
            values = found.clip(values, self.pieces[piece, 2])
        return values

    def below(self, limits: Floats) -> Floats:
        """Return the position under which values are less than each limit."""
        segments = self._segments
        segment = segments.lows[1:].searchsorted(limits)
        part = self._share_below(segments.pieces[segment], limits) - segments.before[segment]
        part = (part / segments.shares.clip(1e-300)[segment]).clip(0, 1)
        positions = segments.starts[segment] + np.diff(segments.starts)[segment] * part
        return np.where(limits > self.most, self.size, positions)

    def stretch(self, values: Floats) -> Floats:
        """Return (2, values): the positions at which each value starts and ends."""
        # Searches run several times as fast on ascending values, of which many are often equal.
        distinct, index = np.unique(values, return_inverse=True)
        return self.below(np.array([distinct, np.nextafter(distinct, np.inf)]))[:, index]

    def middle(self, values: Floats) -> Floats:
        """Return the position in the middle of each value's stretch."""
        return np.asarray(self.stretch(values).mean(axis=0))

    @cached
    def _segments(self) -> _Segments:
        level, low, high, _, share = self.pieces.T
        heaps, ranges = low[low == high], np.flatnonzero(low < high)
        around = np.append(0, ranges)[low[ranges].searchsorted(heaps)]
        is_inside = (low[around] < heaps) & (heaps <= high[around])
        piece = np.append(np.arange(len(low)), around[is_inside])
        lows = np.append(low, heaps[is_inside])
        order = np.lexsort(((low < high)[piece], lows, level[piece]))
        piece, lows = piece[order], lows[order]
        is_range = (low < high)[piece]
        is_cut = is_range & np.append(~is_range[1:], False)
        before = self._share_below(piece, lows)
        shares = np.where(is_cut, self._share_below(piece, np.roll(lows, -1)), 1) - before
        own, size = level[piece].astype(np.intp), share[piece] * shares
        reached = size.cumsum() - size
        within = (reached - reached[own.searchsorted(own)]) / np.bincount(own, size)[own]
        starts = np.maximum.accumulate(np.append(own + within.clip(0, 1), self.size))
        return _Segments(piece, lows, starts, before, shares)

    def _share_below(self, piece: Indices, limits: Floats) -> Floats:
        start, width, power = self._curves
        low, high = self.pieces[piece, 1], self.pieces[piece, 2]
        part = (self._ruler(piece, limits.clip(low, high)) - start[piece]) / width[piece]
        return np.where(limits > high, 1, part.clip(0, 1) ** (1 / power[piece]))

    @cached
    def _curves(self) -> tuple[Floats, Floats, Floats]:
        """Each piece as start + width * uniform ** power, along the ruler."""
        _, low, high, mean, _ = self.pieces.T
        if self.decimals is None:
            start, width, lean = low, (high - low).clip(1e-300), mean - (low + high) / 2
            span = width
        else:
            grains, weights = self._grains
            first, last = (np.round(end * 10.0**self.decimals)[:, None] for end in (low, high))
            firsts, lasts = np.ceil(first / grains), np.floor(last / grains)
            held = weights * (lasts - firsts + 1)
            start, width = (weights * firsts).sum(axis=1), held.sum(axis=1).clip(1e-300)
            even = (held * (firsts + lasts) * grains).sum(axis=1) / (2 * width)
            lean, span = mean * 10.0**self.decimals - even, (last - first + 1)[:, 0]
        return start, width, 1 / (0.5 + lean.clip(-span, span) / span).clip(1e-6, 1 - 1e-6) - 1

    @cached
    def _grains(self) -> tuple[Floats, Floats]:
        """The grains, and (pieces, grains): the room that each gives to each of its multiples."""
        if self.grains is None or self.grain_shares is None:
            return np.ones(1), np.ones((len(self.pieces), 1))
        return self.grains, (self.grain_shares * self.grains)[self.pieces[:, 0].astype(np.intp)]

    def _ruler(self, piece: Indices, values: Floats) -> Floats:
        """Return where each value starts on a ruler that gives round values more room."""
        if self.decimals is None:
            return values
        steps, (grains, weights) = (
            np.round(self.ceiling(values) * 10.0**self.decimals),
            self._grains,
        )
        return np.asarray(sum(w[piece] * np.ceil(steps / g) for g, w in zip(grains, weights.T)))  # noqa: B905

    def _value(self, piece: Indices, marks: Floats) -> Floats:
        """Return the value at each mark of the ruler, found from the coarsest grain down."""
        if self.decimals is None:
            return marks
        grains, weights = self._grains
        periods, steps = (weights / grains).cumsum(axis=1) * grains, np.zeros(marks.shape)
        for place in reversed(range(len(grains))):
            period = periods[:, place].clip(1e-300)[piece]
            whole = np.floor(marks / period)
            steps += whole * grains[place]
            marks = np.maximum(marks - whole * period - weights[piece, place], 0)
        return np.asarray(steps / 10.0**self.decimals)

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
