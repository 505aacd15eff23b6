"""Where a column's numbers lie inside each of its levels."""

from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.codebook.spans import Unit
from keyless.core.rows import Codes, Floats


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
    def _curves(self) -> tuple[Floats, Floats, Floats]:
        """Each piece as start + width * uniform ** power, before rounding."""
        _, low, high, mean, _ = self.pieces.T
        step = 0 if self.decimals is None else 10.0**-self.decimals
        single = low == high
        start = np.where(single, low, low - step / 2)
        width = np.where(single, 0, high - low + step)
        centre = np.divide(mean - start, width, out=np.full(len(low), 0.5), where=~single)
        return start, width, 1 / centre.clip(1e-6, 1 - 1e-6) - 1

    def share_below(self, limit: float) -> Floats:
        """Return the share of each level that is less than `limit`."""
        level, low, high, _, share = self.pieces.T
        start, width, power = self._curves
        edge = limit
        if self.decimals is not None and np.isfinite(limit):
            nearest, step = round(limit, self.decimals), 10.0**-self.decimals
            edge = nearest + (step if nearest < limit else -step) / 2
        inside = (low < limit) & (limit <= high)
        part = (high < limit).astype(float)
        part[inside] = ((edge - start[inside]) / width[inside]).clip(0, 1) ** (1 / power[inside])
        levels, size = level.astype(int), len(self.means)
        whole = np.bincount(levels, share, size)
        return np.bincount(levels, part * share, size) / np.where(whole > 0, whole, 1)

    def draw(self, codes: Codes, uniforms: Floats) -> Floats:
        """Return the value at a quantile of each code's level; NaN where it holds no number."""
        level, low, high, _, share = self.pieces.T
        start, width, power = self._curves
        ends = share.cumsum()
        first, after = (level.searchsorted(np.arange(len(self.means) + 1) + s) for s in (-0.5, 0.5))
        after[-1] = first[-1]
        place = np.append(0, ends)[first][codes] + uniforms
        piece = ends.searchsorted(place, "right").clip(first[codes], after[codes] - 1)
        values: Floats = start[piece]
        if width.any():
            within = (1 - (ends[piece] - place) / share[piece]).clip(0, 1)
            values += width[piece] * within ** power[piece]
            if self.decimals is not None:
                values = values.round(self.decimals)
            values = values.clip(low[piece], high[piece])
        values[(first == after)[codes]] = np.nan
        return values
