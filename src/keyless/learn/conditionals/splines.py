"""How a binned parent enters by its exact number: a fine grid of knots, and a smooth basis."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from keyless._util.threads import cached
from keyless.core.cases import places_among
from keyless.core.network import Curve
from keyless.core.numbers import FEWEST
from keyless.core.partition import Partition
from keyless.core.rows import Codes, Floats, Indices, Rows

_KNOTS = 96
WAVES = 9
_MOST_APART = 24


@dataclass(frozen=True, eq=False)
class Spline:
    """The cells of a number: one at each knot, then one for each level's rows that lack a number.

    Attributes:
        grid: The position that the column of these cells takes, after the codebook's own columns.
        levels: The level of each cell.
        parts: By kind of prior component, (cells, features). A cell without a number has the mean
            of its level.
    """

    parent: int
    grid: int
    knots: Floats
    levels: Indices
    parts: dict[str, Floats]

    @classmethod
    def of(cls, rows: Rows, parent: int, scale: Partition, grid: int) -> "Spline":
        knots, unit = _knots(scale)
        own = scale.lows[1:].searchsorted(knots, "right")
        spline = cls(parent, grid, knots, np.append(own, scale.levels), {})
        mass = np.bincount(spline.locate(rows), rows.mass, len(spline.levels))[: len(knots)]
        mass = (mass + 1e-9) / (mass + 1e-9).sum()

        def standard(values: Floats) -> Floats:
            values = values - mass @ values
            return np.asarray(values / np.sqrt(mass @ values**2 + 1e-12))

        # Waves run along the ranks, stretched in the tails as far as enough rows lie beyond.
        tail = min(2 * FEWEST / rows.effective_size, 0.25)
        ranks = (mass.cumsum() - mass / 2).clip(tail, 1 - tail)
        place = (ranks + (1 + np.log(ranks / (1 - ranks)) / np.log(1 / tail - 1)) / 2) / 2
        lines = [standard(np.arcsinh(knots / unit)), standard(place) / 2]
        within = (own == scale.levels[:, None]) * mass
        within /= within.sum(axis=1, keepdims=True) + 1e-300
        for kind, basis in {"trend": np.column_stack(lines), "smooth": waves(place, WAVES)}.items():
            spline.parts[kind] = np.vstack([basis, within @ basis])
        # A word, or a level that is one value such as zero, need not lie on the curve.
        # A long run of single values, such as years of age, is the curve itself.
        is_apart, is_single = np.ones(len(scale), bool), np.equal(*scale.extents)
        is_apart[: len(scale.lows)] = is_single & (is_single.sum() <= _MOST_APART)
        spline.parts["free"] = np.eye(len(scale))[spline.levels][:, is_apart]
        return spline

    @cached
    def basis(self) -> Floats:
        return np.hstack(list(self.parts.values()))

    @property
    def by_level(self) -> Floats:
        """The mean features of each level."""
        return self.basis[len(self.knots) :]

    def locate(self, rows: Rows) -> Codes:
        """Return each row's cell."""
        places = places_among(rows.values[self.parent], self.knots)
        cells = np.where(places < 0, rows[self.parent] + len(self.knots), places + 0.5)
        return cells.astype(np.int16)

    def split(self, logits: Floats) -> tuple[Floats, Curve]:
        """Restate (cells, outputs) effects as those of the levels, and a curve about them."""
        count = len(self.knots)
        about = logits[:count] - logits[count:][self.levels[:count]]
        return logits[count:], Curve(self.parent, self.knots, np.exp(about.clip(-40, 40)))


def gridded(rows: Rows, splines: Iterable[Spline]) -> Rows:
    """Add to some rows a column for the grid of each spline."""
    cells = {spline.grid: spline.locate(rows) for spline in splines}
    codes = np.vstack([rows.codes, *(cells[grid] for grid in sorted(cells))])
    return replace(rows, columns=(*rows.columns, *sorted(cells)), codes=codes)


def waves(places: Floats, count: int) -> Floats:
    """Return (places, waves) on [0, 1], whose random sum has variance 1 and changes gradually."""
    number = np.arange(1, count + 1)
    basis = np.cos(np.pi * np.outer(places, number)) / number
    scaled: Floats = basis / np.sqrt((1 / number**2).sum() / 2)
    return scaled


def _knots(scale: Partition) -> tuple[Floats, float]:
    """Return knots, and the size of number above which effects are expected to follow its log.

    Knots come from the column's stored quantiles, so they say nothing more about any row. Some are
    even on the log scale, for the tails, and each edge has two, as a curve may step there.
    """
    numbers = scale.numbers
    assert numbers
    quantiles = numbers.at(np.linspace(0, numbers.size, _KNOTS))
    unit = float(np.quantile(np.abs(quantiles[quantiles != 0]), 0.05)) if quantiles.any() else 1.0
    first, last = np.arcsinh(quantiles[[0, -1]] / unit)
    even = unit * np.sinh(np.linspace(first, last, _KNOTS // 2)[1:-1])
    edges = scale.lows[1:]
    below = edges - 1e-12 * np.maximum(np.abs(edges), unit)
    return np.unique([*quantiles, *numbers.ceiling(even), *edges, *below]), unit
