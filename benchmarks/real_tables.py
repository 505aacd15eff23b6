"""Real tables whose columns are split into shared, left and right ones.

A folder holds Parquet files and an index.json that gives, for each table, its `file` and the
lists `shared`, `left`, `right` and `numeric`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

MOST_SAMPLED = 4000


@dataclass(frozen=True)
class RealTable:
    """The columns that at least three quarters of the rows answer."""

    name: str
    rows: pl.DataFrame
    shared: list[str]
    left: list[str]
    right: list[str]
    numeric: list[str]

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
        yield RealTable(name, rows[shared + left + right], shared, left, right, entry["numeric"])


def sample_size(rows: pl.DataFrame) -> int:
    """The rows in each of two samples, which leaves at least half the table unused."""
    return min(MOST_SAMPLED, len(rows) // 4)


def level_numbers(rows: pl.DataFrame, numeric: list[str]) -> pl.DataFrame:
    """Number each column's levels from 0, with numbers cut into fifths."""
    fifths = [
        pl.col(name).rank("min").sub(1) * 5 // len(rows)
        for name in rows.columns
        if name in numeric and rows[name].n_unique() > 6
    ]
    return rows.with_columns(fifths).select(pl.all().rank("dense").cast(pl.Int64) - 1)


def as_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Write level numbers as words, so that nothing but their spelling tells their order."""
    return rows.select(pl.format("v{}", pl.col(name)).alias(name) for name in rows.columns)
