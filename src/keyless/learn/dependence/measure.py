"""What the tables' own columns suggest about the dependence between tables.

Two columns of different tables are taken to be about as correlated, given the shared columns, as
each is with the other columns of its own table, and most of all in the same directions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keyless.codebook import Column
from keyless.core.dependence import CALIBRATION, Calibration, Dependence, Directions
from keyless.core.rows import Floats
from keyless.learn.blocks import Block
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.profiles import IndicatorMoments, narrow, placed
from keyless.learn.dependence.factors import completions, unexplained
from keyless.learn.dependence.ranks import midranks, ranked

MOST_OWN_LEVELS, MOST_GIVEN_LEVELS = 1500, 500
# The least variance that a direction is taken to keep, given the shared columns.
_LEAST_LEFT = 0.02
# `Calibration.alone` counts as this many of a table's other columns.
_PRIOR_COLUMNS = 0.1


@dataclass(frozen=True, eq=False)
class Knit:
    """How closely each direction of a column is knit into its table.

    Attributes:
        own: Its mean squared partial correlation with the table's `others` own columns.
        shared: The share of its variance that the shared columns explain.
    """

    scores: Floats
    own: Floats
    others: int
    shared: Floats
    is_ranked: bool

    def spreads(self, by: Calibration) -> Floats:
        own = (self.others * self.own + _PRIOR_COLUMNS * by.alone) / (self.others + _PRIOR_COLUMNS)
        knit = own + by.shared * self.shared + by.floor
        knit[0] += by.trend * (self.is_ranked and len(knit) > 1)
        return np.asarray(np.sqrt(by.scale * knit**by.power * len(knit) ** by.growth))


def measured(blocks: Mapping[Block, RowForms], columns: Sequence[Column]) -> Dependence:
    """Return the dependence between some blocks, before any bridge or assumption."""
    found = {column: directions for column, directions, _ in described(blocks, columns)}
    return Dependence(found)


def described(
    blocks: Mapping[Block, RowForms], columns: Sequence[Column]
) -> Iterator[tuple[int, Directions, Knit]]:
    """Yield each column that some other was not learned together with."""
    order = list(blocks)
    apart = {
        column
        for tier, later in enumerate(order)
        for earlier in order[:tier]
        if (unseen := set(earlier.columns).difference(later.given))
        for column in (*unseen, *later.columns)
    }
    if not apart:
        return
    sizes = [column.size for column in columns]
    joined = _Joined(sizes, [narrow(block.columns, sizes, MOST_OWN_LEVELS) for block in order])
    knits: dict[int, Knit] = {}
    for (block, forms), own in zip(blocks.items(), joined.tiers, strict=True):
        given = narrow((c for c in block.given if c in joined.places), sizes, MOST_GIVEN_LEVELS)
        if own:
            size = forms.rows.effective_size
            moments = IndicatorMoments.of(forms.sample, sizes, [*given, *own])
            residual, explained = joined.add(moments, size, given, own)
            knits |= dict(_knits(joined, own, residual, explained, size, columns))
    if not apart.intersection(knits):
        return
    factors = list(completions(joined.covariance, joined.is_known))
    loadings = np.hstack(factors)
    for tier, (block, own) in enumerate(zip(order, joined.tiers, strict=True)):
        index = joined.index(narrow(joined.places.keys() & block.given, sizes, MOST_GIVEN_LEVELS))
        left = np.hstack([part @ unexplained(part, joined.covariance, index) for part in factors])
        for column in sorted(apart.intersection(own)):
            knit, place = knits[column], joined.places[column]
            turn = knit.scores.T * joined.shares[column] @ joined.bases[column]
            parts = knit.spreads(CALIBRATION), turn @ loadings[place], turn @ left[place]
            yield column, Directions(tier, block.given, knit.scores, *parts), knit


class _Joined:
    """The covariance of all columns' whitened levels, as the shared columns carry it."""

    def __init__(self, sizes: Sequence[int], tiers: list[list[int]]) -> None:
        self.tiers = tiers
        self.places = placed([c for tier in tiers for c in tier], [size - 1 for size in sizes])
        width = sum(sizes[column] - 1 for column in self.places)
        self.covariance = np.zeros((width, width))
        self.is_known: NDArray[np.bool_] = np.zeros((width, width), bool)
        self.shares: dict[int, Floats] = {}
        self.bases: dict[int, Floats] = {}

    def index(self, columns: Sequence[int]) -> list[int]:
        return [i for c in columns for i in range(self.places[c].start, self.places[c].stop)]

    def add(
        self, moments: IndicatorMoments, size: float, given: list[int], own: list[int]
    ) -> tuple[Floats, Floats]:
        """Join a block on, and return the covariance that `given` leaves and that it explains."""
        for column in own:
            shares = moments.means[moments.places[column]] + 0.5 / size
            self.shares[column] = shares = shares / shares.sum()
            contrasts = np.linalg.svd(np.sqrt(shares)[None])[2][1:].T
            self.bases[column] = contrasts / np.sqrt(shares)[:, None]
        seen = moments.covariance
        for _ in range(2):
            seen = np.vstack([self.bases[c].T @ seen[moments.places[c]] for c in given + own]).T
        x, y = self.index(given), self.index(own)
        count = len(x)
        gram = seen[:count, :count] + np.eye(count) * 2 / size
        slopes = np.linalg.solve(gram, seen[:count, count:])
        explained = seen[count:, :count] @ slopes
        residual = seen[count:, count:] - explained
        # Slopes carry over to the population, where a sample's own covariances need not.
        carried = slopes.T @ self.covariance[x]
        self.covariance[y], self.covariance[:, y] = carried, carried.T
        self.covariance[np.ix_(y, y)] = carried[:, x] @ slopes + residual
        self.is_known[np.ix_(y, x + y)] = self.is_known[np.ix_(x + y, y)] = True
        for column in own:
            self.is_known[self.places[column], self.places[column]] = False
        return residual, explained - np.eye(len(y)) * count / size


def _knits(
    joined: _Joined,
    own: list[int],
    residual: Floats,
    explained: Floats,
    size: float,
    columns: Sequence[Column],
) -> Iterator[tuple[int, Knit]]:
    places = placed(own, [column.size - 1 for column in columns])
    whitening, weights = {}, np.zeros(len(residual))
    for column, place in places.items():
        values, vectors = np.linalg.eigh(residual[place, place])
        whitening[column] = vectors / np.sqrt(np.maximum(values, _LEAST_LEFT))
        weights[place] = len(values) ** -0.5
    for _ in range(2):
        residual = np.vstack([whitening[c].T @ residual[place] for c, place in places.items()]).T
    for column, place in places.items():
        others = weights.copy()
        others[place] = 0
        company = residual[place] * others @ residual[:, place] / (others.sum() + 1e-300)
        shared = whitening[column].T @ explained[place, place] @ whitening[column]
        scores, leading = joined.bases[column] @ whitening[column], company + 0.02 * shared
        if (levels := ranked(columns[column])) is not None:
            ranks = np.zeros(len(scores))
            ranks[levels] = midranks(joined.shares[column][levels])
            trend = np.linalg.lstsq(scores, ranks, rcond=None)[0]
            trend /= np.linalg.norm(trend)
            aside = np.eye(len(trend)) - np.outer(trend, trend)
            leading = aside @ leading @ aside + (1 + np.trace(abs(leading))) * np.outer(
                trend, trend
            )
        turn = np.linalg.eigh(leading)[1][:, ::-1]
        if levels is not None:
            turn[:, 0] = trend
        knit, share = (np.einsum("ij,ik,kj->j", turn, part, turn) for part in (company, shared))
        knit, share = np.maximum(knit - 1 / size, 0), np.maximum(share, 0)
        is_ranked = levels is not None
        yield column, Knit(scores @ turn, knit, len(own) - 1, share / (1 + share), is_ranked)
