"""A small sample of a table's numbers, in which to search for relations."""

from collections.abc import Collection, Mapping, Sequence
from math import log10

import numpy as np

from keyless._util.threads import cached
from keyless.codebook import Codebook
from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.relations.slips import BLUR, SAMPLE_ROWS, SLIPS, numbers_in

# Minus the logarithm of the chance of a false find in a table.
SURPRISE = 7.0
# Rows beyond those that any coefficients, or any cut, would fit.
SPARE_ROWS = 10
# Where not all columns can be tried together, each is tried with so many.
NEIGHBOURS = 24


class Sample:
    """Some observations of one table's distinct rows. Its numeric columns go by place.

    Attributes:
        columns: The position of each.
        values: (columns, observations).
        drawn: The same observations, with all their columns.
        is_first: Marks one observation of each distinct row.
    """

    def __init__(self, rows: Rows, codebook: Codebook, skipped: Collection[int]) -> None:
        assert rows.counts is not None
        self.rows, self.codebook = rows, codebook
        reached = rows.counts.cumsum()
        size = int(np.clip(reached[-1], 1, SAMPLE_ROWS))
        # The rows are in hash order, so a fixed seed gives one sample from any engine.
        turns = np.random.default_rng(0).permutation(size) + 0.5
        index = reached.searchsorted(turns * (reached[-1] / size))
        numeric = [c for c in rows.columns if codebook.columns[c].numeric and c not in skipped]
        if reached[-1] > size:
            # A part that is rarely above zero must show, or its rows would pass for slips.
            tops = {c: codebook.columns[c].require_numbers().size - 1 for c in numeric}
            unseen = (c for c, top in tops.items() if not (rows[c].take(index) == top).any())
            index = np.append(index, np.unique([(rows[c] == tops[c]).argmax() for c in unseen]))
        self.drawn = rows.take(index.astype(np.int64))
        self.is_first = np.zeros(len(index), bool)
        self.is_first[np.unique(index, return_index=True)[1]] = True
        found = {column: numbers_in(self.drawn, codebook, column) for column in numeric}
        self.columns = [c for c, v in found.items() if np.fmin.reduce(v) < np.fmax.reduce(v)]
        self.values = np.array([found[column] for column in self.columns]).reshape(-1, len(index))
        self.is_held = ~np.isnan(self.values)
        self.least, self.most = np.fmin.reduce(self.values, 1), np.fmax.reduce(self.values, 1)
        self.is_binned = np.array([c in codebook.scales for c in self.columns], bool)
        self.is_date = np.array([codebook.columns[c].unit != "number" for c in self.columns], bool)

    def by_position(self, weights: Mapping[int, float]) -> dict[int, float]:
        return {self.columns[place]: float(weight) for place, weight in weights.items()}

    @cached
    def ordered(self) -> list[Floats]:
        """Each column's numbers, ascending."""
        counts = self.is_held.sum(axis=1)
        return [held[:count] for held, count in zip(np.sort(self.values), counts, strict=True)]

    @cached
    def steps(self) -> Floats:
        """The unit that each column is rounded to, or 0."""
        return np.array(
            [_step(held[np.append(True, held[1:] > held[:-1])]) for held in self.ordered]
        )

    @cached
    def is_flag(self) -> np.ndarray:
        return np.asarray(self.most - self.least <= self.steps)

    @cached
    def medians(self) -> Floats:
        return np.array([held[len(held) // 2] for held in self.ordered])

    @cached
    def is_unusual(self) -> np.ndarray:
        """(columns, observations): whether a number is other than its column's median."""
        return np.asarray((self.values != self.medians[:, None]) & self.is_held)

    @cached
    def unusual_counts(self) -> Indices:
        return np.asarray(np.count_nonzero(self.is_unusual, axis=1))

    def correlations(self, places: Sequence[int] | Indices) -> Floats:
        """Return those of some columns' normal scores, which slips hardly move."""
        from scipy.special import ndtri

        scores = np.zeros((len(places), len(self.drawn)), np.float32)
        for own, place in zip(scores, places, strict=True):
            held = self.ordered[place]
            starts = np.flatnonzero(np.append(True, held[1:] > held[:-1]))
            counts = np.diff(starts, append=len(held))
            found = ndtri((starts + counts / 2) / len(held)).repeat(counts)
            own[self.values[place].argsort()[: len(held)]] = found - found.mean()
        is_held = self.is_held[places]
        squares = (scores**2).sum(axis=1, keepdims=True) if is_held.all() else scores**2 @ is_held.T
        products: Floats = (scores @ scores.T).astype(float)
        return np.asarray(products / np.sqrt(squares.astype(float) * squares.T + 1e-300))

    def control(self, places: Indices) -> dict[int, Floats]:
        """Return rows with some columns' margins and rank correlations, but no constraint.

        They come from a Gaussian copula.
        """
        spectrum, axes = np.linalg.eigh(self.correlations(places))
        size = min(SAMPLE_ROWS, 8 * len(self.drawn))
        noise = np.random.default_rng(0).standard_normal((len(places), size))
        latent = (axes * np.sqrt(spectrum.clip(0))) @ axes.T @ noise
        shares = (np.arange(size) + 0.5) / size
        for own, place in zip(latent, places, strict=True):
            held = self.ordered[place]
            own[own.argsort()] = held[(shares * len(held)).astype(np.int64)]
        return dict(zip(places.tolist(), latent, strict=True))

    @cached
    def neighbours(self) -> Indices:
        """For each column, itself and then those of the greatest partial correlation with it."""
        from scipy.linalg.lapack import spotrf, spotri

        scores = np.zeros(self.values.shape, np.float32)
        for own, values, is_held, held in zip(
            scores, self.values, self.is_held, self.ordered, strict=True
        ):
            # Clipping takes the sting out of slips, but leaves a sum all but linear.
            ends = held[[cut := int(SLIPS * len(held)), -1 - cut]]
            values = values.clip(*ends) if ends[0] < ends[1] else values
            values = np.where(is_held, values - values.mean(where=is_held), 0)
            own[:] = values / np.linalg.norm(values)
        ridge = 0.01 * np.eye(len(scores), dtype=np.float32)
        precision = spotri(spotrf(scores @ scores.T + ridge)[0])[0]
        precision += np.triu(precision, 1).T
        closeness = np.abs(precision) / np.sqrt(precision.diagonal())
        return np.asarray((-closeness).argsort(axis=1)[:, :NEIGHBOURS])


def distinct_columns(values: Floats) -> Floats:
    """Return the distinct observations among (columns, observations) values."""
    ordered = values.take(np.lexsort(values), axis=1)
    return ordered.compress(np.diff(ordered, prepend=np.nan).any(axis=0), axis=1)


def _step(values: Floats) -> float:
    for decimals in range(1 - round(log10(BLUR))):
        scaled = values * 10.0**decimals
        error = np.abs(scaled - scaled.round())
        if (error <= np.minimum(BLUR * np.abs(scaled), 0.25)).all() and abs(scaled).max() < 2**53:
            return float(np.gcd.reduce(scaled.round().astype(np.int64)) / 10.0**decimals)
    return 0.0
