"""A table's numbers: a small sample to search, and all the rows to check."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.codebook import Codebook
from keyless.core.rows import Codes, Floats, Rows
from keyless.learn.relations.relation import Linear, Relation
from keyless.prepare.recode import MISSING_LABEL

SAMPLE_ROWS = 4_000
# The relative error of a fraction that was once held in single precision, or in seven digits.
_BLUR = 1e-6
_MOST_DECIMALS = 6


def numbers_in(rows: Rows, codebook: Codebook, column: int) -> Floats:
    """Return a numeric column's value in each row; NaN for a gap, a word or a band."""
    if column in codebook.scales:
        return rows.values.get(column, np.full(len(rows), np.nan))
    means = np.append(codebook.columns[column].means, np.nan)
    return np.asarray(means[np.minimum(rows[column], len(means) - 1)])


def summed(rows: Rows, codebook: Codebook, weights: Mapping[int, float]) -> tuple[Floats, Floats]:
    """Return a weighted sum in each row, and the most that inexact fractions can have added."""
    total, error = np.zeros(len(rows)), np.zeros(len(rows))
    for column, weight in weights.items():
        part = weight * numbers_in(rows, codebook, column)
        total += part
        error += blur_of(codebook, column) * np.abs(part)
    return total, error


def blur_of(codebook: Codebook, column: int) -> float:
    numbers = codebook.columns[column].require_numbers()
    return 1e-13 if numbers.decimals == 0 or numbers.unit != "number" else _BLUR


def breaks(rows: Rows, codebook: Codebook, relation: Relation) -> NDArray[np.bool_]:
    """Mark the rows that are known to break a relation."""
    if not relation.columns <= set(rows.columns):
        return np.zeros(len(rows), bool)
    if isinstance(relation, Linear):
        total, error = summed(rows, codebook, relation.weights)
        return (total - error > relation.high) | (total + error < relation.low)
    values = numbers_in(rows, codebook, relation.number)
    codes = levels_in(rows, codebook, relation.label)
    return (codes >= 0) & ((values < relation.lows[codes]) | (values >= relation.highs[codes]))


def levels_in(rows: Rows, codebook: Codebook, label: int) -> Codes:
    """Return each row's level; -1 for a band, and for a gap even if gaps have a level."""
    column, codes = codebook.columns[label], rows[label]
    gap = column.level(MISSING_LABEL)
    return np.where((codes >= column.size) | (codes == (-1 if gap is None else gap)), -1, codes)


class Sample:
    """Some observations of one table's distinct rows. Its numeric columns go by place.

    Attributes:
        columns: The position of each.
        values: (columns, observations).
        drawn: The same observations, with all their columns.
    """

    def __init__(self, rows: Rows, codebook: Codebook, skipped: Collection[int]) -> None:
        assert rows.counts is not None
        self.rows, self.codebook = rows, codebook
        reached = rows.counts.cumsum()
        size = int(np.clip(reached[-1], 1, SAMPLE_ROWS))
        # The rows are in hash order, so a fixed seed gives one sample from any engine.
        turns = np.random.default_rng(0).permutation(size) + 0.5
        self.drawn = rows.take(reached.searchsorted(turns * (reached[-1] / size)))
        numeric = (c for c in rows.columns if codebook.columns[c].numeric and c not in skipped)
        found = {column: numbers_in(self.drawn, codebook, column) for column in numeric}
        self.columns = [c for c, v in found.items() if np.fmin.reduce(v) < np.fmax.reduce(v)]
        self.values = np.array([found[column] for column in self.columns]).reshape(-1, size)
        self.least, self.most = np.fmin.reduce(self.values, 1), np.fmax.reduce(self.values, 1)
        self.is_binned = np.array([c in codebook.scales for c in self.columns], bool)
        self.is_date = np.array([codebook.columns[c].unit != "number" for c in self.columns], bool)

    def by_position(self, weights: Mapping[int, float]) -> dict[int, float]:
        return {self.columns[place]: float(weight) for place, weight in weights.items()}

    @cached
    def steps(self) -> Floats:
        """The unit that each column is rounded to, or 0."""
        return np.array([_step(held[~np.isnan(held)]) for held in self.values])

    @cached
    def orders(self) -> np.ndarray:
        """For each column, the observations from its least value up, and then its gaps."""
        return self.values.argsort(axis=1)

    @cached
    def control(self) -> Floats:
        """Rows with the same margins and rank correlations but no constraint (Gaussian copula)."""
        from scipy.special import ndtri

        ordered = np.take_along_axis(self.values, self.orders, axis=1)
        is_held = ~np.isnan(self.values)
        counts, scores = is_held.sum(axis=1), np.zeros(self.values.shape)
        for own, held, order, count in zip(scores, ordered, self.orders, counts, strict=True):
            ranks = sum(held[:count].searchsorted(held[:count], side) for side in ("left", "right"))
            own[order[:count]] = (found := ndtri(ranks / (2 * count))) - found.mean()
        squares = scores**2 @ is_held.T
        spectrum, axes = np.linalg.eigh(scores @ scores.T / np.sqrt(squares * squares.T + 1e-300))
        size = min(SAMPLE_ROWS, 8 * scores.shape[1])
        noise = np.random.default_rng(0).standard_normal((len(scores), size))
        latent = (axes * np.sqrt(spectrum.clip(0))) @ axes.T @ noise
        places = ((np.arange(size) + 0.5) / size * counts[:, None]).astype(np.int64)
        control = np.empty(latent.shape)
        quantiles = np.take_along_axis(ordered, places, axis=1)
        np.put_along_axis(control, latent.argsort(axis=1), quantiles, axis=1)
        return control


def _step(values: Floats) -> float:
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        error = np.abs(scaled - scaled.round())
        if (error <= np.minimum(_BLUR * np.abs(scaled), 0.25)).all() and abs(scaled).max() < 2**53:
            return float(np.gcd.reduce(scaled.round().astype(np.int64)) / 10.0**decimals)
    return 0.0
