"""Real tables whose columns are split into shared, left and right ones.

A folder holds Parquet files and an index.json that gives, for each table, its `file` and the
lists `shared`, `left`, `right` and `numeric`, and its survey `weight` if it has one.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

MOST_SAMPLED = 4000
GAP = -1


@dataclass(frozen=True)
class RealTable:
    """The columns that at least three quarters of the rows answer."""

    name: str
    rows: pl.DataFrame
    shared: list[str]
    left: list[str]
    right: list[str]
    numeric: list[str]
    weights: pl.Series | None

    def complete(self, seed: int, columns: list[str] | None = None) -> pl.DataFrame:
        """Return the rows that answer all of some columns, shuffled."""
        rows = self.rows.select(columns or self.rows.columns).drop_nulls()
        return rows[np.random.default_rng(seed).permutation(len(rows))]


def real_tables(folder: Path) -> Iterator[RealTable]:
    for name, entry in json.loads((folder / "index.json").read_text()).items():
        rows = pl.read_parquet(folder / entry["file"])
        shared, left, right = (
            [column for column in entry[role] if rows[column].is_null().mean() < 0.25]
            for role in ("shared", "left", "right")
        )
        weights = rows[entry["weight"]] if entry.get("weight") else None
        used = rows[shared + left + right]
        yield RealTable(name, used, shared, left, right, entry["numeric"], weights)


def sample_size(rows: pl.DataFrame) -> int:
    """The rows in each of two samples, which leaves at least half the table unused."""
    return min(MOST_SAMPLED, len(rows) // 4)


def is_cut(column: pl.Series, numeric: list[str]) -> bool:
    """Whether a column is a number with too many values for each to be a level."""
    return column.name in numeric and column.drop_nulls().n_unique() > 6


def level_numbers(rows: pl.DataFrame, numeric: list[str], parts: int = 5) -> pl.DataFrame:
    """Number each column's levels from 0, with numbers cut into equal parts. Nulls become GAP."""
    cut = [
        (column.rank("min") - 1) * parts // column.count()
        for column in rows
        if is_cut(column, numeric)
    ]
    return rows.with_columns(cut).select(pl.all().rank("dense").cast(pl.Int64) - 1).fill_null(GAP)


def as_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Write level numbers as words, so that nothing but their spelling tells their order."""
    return rows.select(
        pl.when(pl.col(name) != GAP).then(pl.format("v{}", name)).alias(name)
        for name in rows.columns
    )
