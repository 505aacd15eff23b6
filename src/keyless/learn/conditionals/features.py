"""The features of a response's small effects, on the rows that it is fitted to."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate

import numpy as np

from keyless._util.threads import cached
from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.lanes import LANES, blank, in_lanes, padded
from keyless.kernels.logits import apply
from keyless.kernels.stepwise import sum_features
from keyless.learn.cells import BLOCK_ROWS, Cells, Group, bundled
from keyless.learn.conditionals.effects import Effects


def systematic_sample(mass: Floats, size: int) -> tuple[Indices, Floats]:
    """Pick about `size` rows systematically by mass, with factors that make them stand for all."""
    if len(mass) <= size:
        kept = np.flatnonzero(mass > 0)
        return kept, np.ones(len(kept))
    chances = np.minimum(mass * (size / mass.sum()), 1)
    kept = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 1e-6), prepend=0))
    return kept, 1 / chances[kept]


class Bases:
    """The (cells, features) of several terms, as one block-diagonal matrix.

    Attributes:
        values, blocks: The matrix as `kernels.logits` takes it, with some lanes to spare.
    """

    def __init__(self, parts: Sequence[Floats]) -> None:
        self.values = np.concatenate([*[part.ravel() for part in parts], np.zeros(LANES)])
        ends = [0, 0, 0]
        for part in parts:
            ends += ends[-3] + len(part), ends[-2] + part.shape[1], ends[-1] + part.size
        self.parts, self.blocks = parts, np.array(ends).reshape(-1, 3)

    def project(self, totals: Floats) -> Floats:
        """Turn sums by cell into sums by feature."""
        return self._times(totals, 1)

    def expand(self, coefficients: Floats) -> Floats:
        """Turn coefficients into effects by cell."""
        return self._times(coefficients, 0)

    def _times(self, values: Floats, side: int) -> Floats:
        out = np.empty((self.blocks[-1, side], in_lanes(values.shape[1])))
        apply(self.values, self.blocks, side, padded(values).ravel(), out.ravel())
        return out[:, : values.shape[1]]


_is_lower = lru_cache(maxsize=256)(partial(np.tri, dtype=bool))


class DesignMatrix:
    """The centred features of a sample of the rows.

    Attributes:
        places: Where each effect's features lie.
        share: The share of the rows' information that the sample holds.
        gram: The features' cross-products, as if over all the rows.
    """

    def __init__(self, rows: Rows, sizes: Sequence[int], mass: Floats, effects: Effects) -> None:
        self._index, self._factors = systematic_sample(mass, BLOCK_ROWS)
        weights = mass[self._index] * self._factors
        self.share = min(BLOCK_ROWS / mass.sum(), 1) if len(mass) > BLOCK_ROWS else 1
        rows = rows if len(weights) == len(rows) else rows.take(self._index)
        # An effect's cells collect the features after it, so wide effects cost least at the start.
        order = sorted(effects, key=lambda group: -effects[group].basis.shape[-1])
        parts = [effects[g].basis.reshape(-1, effects[g].basis.shape[-1]) for g in order]
        self.effects, self._cells, self._bases = effects, Cells(rows, sizes, order), Bases(parts)
        ends = self._bases.blocks[:, 1].tolist()
        self.places = dict(zip(order, map(slice, ends, ends[1:]), strict=False))
        width = ends[-1]
        lengths = [in_lanes(width + 1 - start) for start in ends[:-1]]
        starts = [0, *accumulate(len(part) * n for part, n in zip(parts, lengths, strict=True))]
        sums, upper = blank(1, starts[-1])[0], np.zeros((width, width + LANES))
        bases, layout = self._bases, np.array([starts[:-1], lengths])
        sum_features(self._cells.codes, weights, bases.values, bases.blocks, layout, sums)
        for part, first, start, end in zip(parts, ends, starts, starts[1:], strict=False):
            table = sums[start:end].reshape(len(part), -1)
            upper[first : first + part.shape[1], first : first + table.shape[1]] = part.T @ table
        self._means = upper[:, width, None] / weights.sum()
        upper = upper[:, :width] - self._means * upper[:, width]
        self.gram: Floats = np.where(_is_lower(width), upper.T, upper)

    def project(self, values: Floats) -> Floats:
        """Turn (rows, outputs) values into sums by feature."""
        if len(values) > len(self._index):
            values = values.take(self._index, axis=0) * self._factors[:, None]
        totals = self._cells.total(values)
        whole = totals[: self._cells.starts[1]].sum(axis=0)
        return np.asarray(self._bases.project(totals) - self._means * whole)

    @cached
    def directions(self) -> tuple[Floats, Indices, Floats]:
        """The loadings of the effects' own priors, where each starts, and their cross-products.

        An effect's components have unit variance together. The cross-products are `padded`, and
        hold only the sample's information.
        """
        starts = [0, *accumulate(effect.loadings.shape[1] for effect in self.effects.values())]
        loadings = np.zeros((len(self.gram), in_lanes(starts[-1])))
        for (group, own), start, end in zip(self.effects.items(), starts, starts[1:], strict=False):
            loadings[self.places[group], start:end] = own.loadings * len(own.components) ** -0.5
        across = loadings.T[: starts[-1]]
        return across, np.array(starts), across @ (self.gram * self.share) @ loadings

    def among(self, groups: Sequence[Group]) -> Floats:
        """Return the cross-products of some effects' features."""
        index = [i for g in groups for i in range(self.places[g].start, self.places[g].stop)]
        return self.gram.take(index, 0).take(index, 1)


class Features:
    """Effects on all the rows. Passes over the rows go through a few bundled tables.

    Attributes:
        bases: Those of the tables. A constant comes before the features.
        places: Where each effect's coefficients lie, after that constant's.
    """

    def __init__(
        self, rows: Rows, sizes: Sequence[int], mass: Floats, effects: Effects, known: DesignMatrix
    ) -> None:
        labelled = [group for group, effect in effects.items() if not effect.is_curved]
        homes = bundled(labelled, sizes, min(max(len(rows) // 50, 100), 4000))
        homes |= {group: group for group, effect in effects.items() if effect.is_curved}
        members: dict[Group, list[Group]] = {}
        for group, home in homes.items():
            members.setdefault(home, []).append(group)
        self.effects, self.size, self._known = effects, float(mass.sum()), known
        self.cells = Cells(rows, sizes, list(members))
        ends = [0, *accumulate(effects[g].basis.shape[-1] for own in members.values() for g in own)]
        order = (group for own in members.values() for group in own)
        self.places = dict(zip(order, map(slice, ends, ends[1:]), strict=True))
        self.width, parts = ends[-1], list[Floats]()
        for (bundle, own), shape in zip(members.items(), self.cells.shapes, strict=True):
            first = self.places[own[0]].start if parts else -1
            joined = np.ones((*shape, self.places[own[-1]].stop - first))
            for group in own:
                place, axes = self.places[group], [sizes[c] if c in group else 1 for c in bundle]
                basis = effects[group].basis.reshape(*axes, -1)
                joined[..., place.start - first : place.stop - first] = basis
            parts.append(joined.reshape(-1, joined.shape[-1]))
        self.bases, self._held = Bases(parts), self.cells.total(mass[:, None])
        self.means = self.bases.project(self._held)[1:, 0] / self.size

    def project(self, values: Floats) -> Floats:
        """Turn (rows, outputs) values into sums by centred feature."""
        sums = self.bases.project(self.cells.total(values))
        return np.asarray(sums[1:] - self.means[:, None] * sums[0])

    @cached
    def gram(self) -> Floats:
        """The centred cross-products of the features; on many rows, from a sample of them."""
        gram = self._known.among(list(self.places))
        if self._known.share < 1:
            squares = Bases([part**2 for part in self.bases.parts]).project(self._held)[1:, 0]
            # A rare level that the sample lacks would otherwise look free to move.
            exact = squares - self.means**2 * self.size
            gram += np.diag(np.maximum(exact - 2 * gram.diagonal(), 0))
        return gram
