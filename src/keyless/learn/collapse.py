"""Rows in a form that does not depend on how they were ordered or grouped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Indices, Rows

_SAMPLE_ROWS = 16_000


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    keys = np.ones(len(rows), np.uint64)
    for codes in rows.codes:
        keys += codes.view(np.uint16)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def grouped(rows: Rows, columns: Sequence[int]) -> tuple[Indices, Indices]:
    """Group rows that agree on some columns: return a row of each group, and each row's group."""
    keys = _hashes(rows.select(columns))
    order = np.argsort(keys)
    ordered = keys[order]
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    group = np.empty(len(rows), np.int64)
    group[order] = np.cumsum(is_new) - 1
    return order[is_new], group


def distinct(rows: Rows) -> Rows:
    """Merge equal rows, in an order that their codes alone decide. The design is not kept."""
    first, group = grouped(rows, rows.columns)
    weights, squares, counts = (
        np.bincount(group, values).astype(np.float64)
        for values in (rows.weights, rows.squares, rows.counts)
    )
    codes = rows.codes.take(first, axis=1)
    return Rows(rows.columns, codes, weights, squares, counts, rows.bands)


def thinned(rows: Rows, size: int) -> Rows:
    """Keep about `size` distinct rows, heavy ones for certain, weighted to stand for all."""
    if len(rows) <= size:
        return rows
    scaled = rows.mass * (size / rows.effective_size)
    kept = np.flatnonzero(_hashes(rows) / 2.0**64 < scaled)
    weights = np.maximum(scaled[kept], 1)
    squares = weights * (rows.mass_squares / rows.mass)[kept]
    return Rows(rows.columns, rows.codes.take(kept, axis=1), weights, squares, bands=rows.bands)


@dataclass(frozen=True, eq=False)
class RowForms:
    """One set of rows, and the smaller forms of it, each made when first wanted."""

    rows: Rows

    @cached
    def distinct(self) -> Rows:
        return distinct(self.rows)

    @cached
    def sample(self) -> Rows:
        return thinned(self.distinct, _SAMPLE_ROWS)
