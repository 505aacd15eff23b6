"""Other ways to estimate a table across two samples, on columns of level numbers.

A gap in a shared column is a level of its own. A gap in any other leaves the row out of that
column's estimate.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from real_tables import GAP

WEIGHT = "_weight"

Pairs = dict[tuple[str, str], np.ndarray]


@dataclass(frozen=True)
class Samples:
    """Two samples with no row in common, and the rest of the table that they came from."""

    left: pl.DataFrame
    right: pl.DataFrame
    unused: pl.DataFrame
    shared: list[str]
    sizes: dict[str, int]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(product(self.own(self.left), self.own(self.right)))

    def own(self, sample: pl.DataFrame) -> list[str]:
        return sample.drop(*self.shared, WEIGHT).columns

    def indicators(self, rows: pl.DataFrame, name: str) -> np.ndarray:
        return (rows[name].to_numpy()[:, None] == np.arange(self.sizes[name])).astype(float)

    def weighted(self, rows: pl.DataFrame, name: str) -> np.ndarray:
        return self.indicators(rows, name) * rows[[WEIGHT]].to_numpy()

    def crossed(self, left: pl.DataFrame, right: pl.DataFrame) -> Pairs:
        """Tabulate each pair over rows that lie side by side, with the left ones' weights."""
        return {
            (y, z): normalised(self.weighted(left, y).T @ self.indicators(right, z))
            for y, z in self.pairs
        }

    def linked(self, shares) -> Pairs:
        """Multiply each column's shares, given by `shares(sample, name, rows)`, row by row."""
        rows = pl.concat([sample[[*self.shared, WEIGHT]] for sample in (self.left, self.right)])
        found = {
            name: shares(sample, name, rows[self.shared])
            for sample in (self.left, self.right)
            for name in self.own(sample)
        }
        weights = normalised(rows[WEIGHT].to_numpy())
        return {(y, z): found[y].T * weights @ found[z] for y, z in self.pairs}


def normalised(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum()


def nearest_donors(
    rows: pl.DataFrame, donors: pl.DataFrame, shared: list[str], seed: int
) -> np.ndarray:
    """Return each row's nearest donor by Gower's distance, with ties broken at random."""
    distance = np.random.default_rng(seed).random((len(rows), len(donors))) * 1e-9
    for name in shared:
        both = pl.concat([rows[name], donors[name]])
        numeric = both.dtype.is_numeric()
        values = (both if numeric else both.rank("dense")).cast(pl.Float64).to_numpy()
        gaps = np.abs(values[: len(rows), None] - values[len(rows) :])
        distance += gaps / np.ptp(values) if numeric else gaps > 0
    return distance.argmin(axis=1)


def independence(samples: Samples) -> Pairs:
    def margin(sample, name, rows):
        return np.tile(normalised(samples.weighted(sample, name).sum(axis=0)), (len(rows), 1))

    return samples.linked(margin)


def hot_deck(samples: Samples) -> Pairs:
    words = [rows[samples.shared].cast(pl.String) for rows in (samples.left, samples.right)]
    donors = samples.right[nearest_donors(*words, samples.shared, 0)]
    return samples.crossed(samples.left, donors)


def exact_cells(samples: Samples) -> Pairs:
    """Shares within each cell of the shared columns; an empty cell takes the margin."""

    def in_cell(sample, name, rows):
        both = pl.concat([sample[samples.shared], rows])
        cells = both.to_struct().rank("dense").to_numpy()
        indicators = samples.weighted(sample, name)
        counts = np.tile(1e-9 * indicators.mean(axis=0), (cells.max() + 1, 1))
        np.add.at(counts, cells[: len(sample)], indicators)
        return (counts / counts.sum(axis=1, keepdims=True))[cells[len(sample) :]]

    return samples.linked(in_cell)


def lightgbm(samples: Samples) -> Pairs:
    """One boosted model a column, stopped early on a fifth of its sample."""
    import lightgbm

    def boosted(sample, name, rows):
        sample = sample.filter(pl.col(name) != GAP)
        weights = sample[WEIGHT].to_numpy()
        features, labels = sample[samples.shared].to_numpy(), sample[name].to_numpy()
        held = len(sample) // 5
        training = lightgbm.Dataset(
            features[held:],
            labels[held:],
            weight=weights[held:],
            categorical_feature=list(range(features.shape[1])),
        )
        options = {"objective": "multiclass", "num_class": max(samples.sizes[name], 2)}
        options |= {"num_leaves": 8, "learning_rate": 0.1, "verbose": -1, "num_threads": 1}
        model = lightgbm.train(
            options,
            training,
            300,
            valid_sets=[training.create_valid(features[:held], labels[:held], weights[:held])],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        return model.predict(rows.to_numpy())[:, : samples.sizes[name]]

    return samples.linked(boosted)


def carried(samples: Samples) -> Pairs:
    """What the shared columns really carry, measured on the unused rows without a model.

    Each row is paired with the other rows of its cell. A row alone in its cell gives up the
    least telling shared column, and so on until it has company.
    """
    rows = samples.unused
    own = sorted({name for pair in samples.pairs for name in pair})
    indicators = {name: samples.indicators(rows, name) for name in samples.shared}
    weighted = {name: samples.weighted(rows, name) for name in own}

    def telling(name: str) -> float:
        return sum(np.abs(association(indicators[name].T @ weighted[c])).sum() for c in own)

    ranked = sorted(samples.shared, key=telling, reverse=True)
    partners = {name: np.full_like(weighted[name], np.nan) for _, name in samples.pairs}
    for depth in range(len(ranked), -1, -1):
        keys = rows.select(pl.lit(0), *ranked[:depth]) if depth else rows.select(rows[:, 0] * 0)
        cells = keys.to_struct().rank("dense").to_numpy()
        for name, found in partners.items():
            totals = np.array([np.bincount(cells, level) for level in weighted[name].T]).T
            others = totals[cells] - weighted[name]
            company = others.sum(axis=1, keepdims=True)
            others /= np.where(company > 1e-9, company, np.nan)
            np.copyto(found, others, where=np.isnan(found))
    return {(y, z): normalised(weighted[y].T @ partners[z]) for y, z in samples.pairs}


def association(table: np.ndarray) -> np.ndarray:
    """A joint table's shares, less those under independence."""
    shares = normalised(table)
    return shares - np.outer(shares.sum(axis=1), shares.sum(axis=0))
