"""The forms in which a real table can be handed to keyless, each with its truth."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from accuracy_baselines import WEIGHT, Samples
from real_tables import MOST_SAMPLED, RealTable, as_labels, is_cut, level_numbers, sample_size

import keyless as kl

_MOST_IN_LARGE = 50_000


@dataclass(frozen=True)
class Trial:
    """A shuffled table, to be cut into two samples of `size` rows.

    Attributes:
        values: The rows as the table has them.
        rows: The same as level numbers, and their weights. Every method is scored on these.
        raw: The numbers that keyless gets as they are.
    """

    table: RealTable
    values: pl.DataFrame
    rows: pl.DataFrame
    size: int
    raw: Collection[str] = ()

    @property
    def samples(self) -> Samples:
        sizes = {name: self.rows[name].max() + 1 for name in self.rows.drop(WEIGHT).columns}
        return Samples(*self._split(self.rows), self.table.shared, sizes)

    @property
    def written(self) -> pl.DataFrame:
        """The rows as keyless gets them."""
        labels = as_labels(self.rows.drop(WEIGHT))
        return labels.with_columns(self.rows[WEIGHT], *(self.values[name] for name in self.raw))

    def fit(self, bridge: int = 0, **options) -> kl.Model:
        left, right, unused = self._split(self.written)
        parts = {"left": left, "right": right} | ({"bridge": unused[:bridge]} if bridge else {})
        if self.rows[WEIGHT].n_unique() == 1:
            return kl.fit({name: rows.drop(WEIGHT) for name, rows in parts.items()}, **options)
        return kl.fit({n: kl.Table(rows, weight=WEIGHT) for n, rows in parts.items()}, **options)

    def levels_of(self, column: pl.Series) -> np.ndarray:
        """Return the level numbers of a column that is spelt as keyless got it."""
        name = column.name
        if name not in self.raw:
            return column.cast(pl.String).str.slice(1).cast(int).to_numpy()
        starts = self.values.group_by(level=self.rows[name]).agg(pl.min(name))[name].sort()
        return np.searchsorted(starts[1:], column, side="right")

    def _split(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        table, size = self.table, self.size
        left = rows[:size, [*table.shared, *table.left, WEIGHT]]
        right = rows[size : 2 * size, [*table.shared, *table.right, WEIGHT]]
        return left, right, rows[2 * size :]


def _trial(table: RealTable, values: pl.DataFrame, weights: pl.Series | float = 1.0) -> Trial:
    rows = level_numbers(values, table.numeric).with_columns(**{WEIGHT: weights})
    return Trial(table, values, rows, sample_size(rows))


def fifths(table: RealTable, seed: int) -> Trial:
    """Complete, unweighted rows, up to 4,000 a sample, with numbers cut into fifths."""
    return _trial(table, table.complete(seed))


def weights(table: RealTable, seed: int) -> Trial | None:
    """The survey's own weights, for every method and for the truth."""
    if table.weights is None:
        return None
    rows = table.rows.with_columns(**{WEIGHT: table.weights}).filter(pl.col(WEIGHT) > 0)
    rows = replace(table, rows=rows).complete(seed)
    return _trial(table, rows.drop(WEIGHT), rows[WEIGHT] / rows[WEIGHT].mean())


def large(table: RealTable, seed: int) -> Trial | None:
    """A quarter of a large table in each sample, up to 50,000 rows. The hot deck is left out."""
    trial = fifths(table, seed)
    size = min(_MOST_IN_LARGE, len(trial.rows) // 4)
    return replace(trial, size=size) if size > MOST_SAMPLED else None


def numbers(table: RealTable, seed: int) -> Trial | None:
    """keyless gets raw numbers, and its draws are cut into the fifths that the others get."""
    trial = fifths(table, seed)
    raw = [column.name for column in trial.values if is_cut(column, table.numeric)]
    return replace(trial, raw=raw) if raw else None


def levels(table: RealTable, seed: int) -> Trial:
    """The two finest shared columns, numbers in twentieths, are one column of unordered codes."""
    trial = fifths(table, seed)
    fine = level_numbers(trial.values[table.shared], table.numeric, parts=20)
    crossed = sorted(table.shared, key=lambda name: fine[name].n_unique())[-2:]
    cells = fine[crossed].to_struct().rank("dense").to_numpy() - 1
    codes = np.random.default_rng(seed).permutation(cells.max() + 1)[cells]
    shared = [name for name in table.shared if name not in crossed]
    rows = trial.rows.drop(crossed).with_columns(crossed=codes)
    return replace(trial, table=replace(table, shared=[*shared, "crossed"]), rows=rows)


def gaps(table: RealTable, seed: int) -> Trial | None:
    """Missing cells stay. A pair's truth is that of the rows which answer both its columns."""
    if not any(column.has_nulls() for column in table.rows):
        return None
    return _trial(table, table.rows[np.random.default_rng(seed).permutation(len(table.rows))])


# A mode gives None for a table that has nothing to try it on.
MODES: dict[str, Callable[[RealTable, int], Trial | None]] = {
    mode.__name__: mode for mode in (fifths, weights, large, numbers, levels, gaps)
}
