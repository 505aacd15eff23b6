"""Rows in a form that does not depend on how they were ordered or grouped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Indices, Rows

_SAMPLE_ROWS = 16_000


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    keys = np.ones(len(rows), np.uint64)
    # All NaNs, and both zeros, must have the same bits.
    numbers = (np.nan_to_num(rows.values[c], nan=np.inf) + 0.0 for c in sorted(rows.values))
    for bits in chain(rows.codes.view(np.uint16), (n.view(np.uint64) for n in numbers)):
        keys += bits if bits.itemsize == 2 else bits ^ (bits >> np.uint64(32))
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def grouped(rows: Rows, columns: Sequence[int]) -> tuple[Indices, Indices]:
    """Group rows by some columns' codes: return a row of each group, and each row's group."""
    return _groups(_hashes(replace(rows.select(columns), values={})))


def _groups(keys: NDArray[np.uint64]) -> tuple[Indices, Indices]:
    # Sorting is several times quicker than `argsort`, which then has next to nothing left to do.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    order = (np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64)) & low).view(np.int64)
    order = order[keys[order].argsort(kind="stable")]
    ordered = keys[order]
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    group = np.empty(len(keys), np.int64)
    group[order] = np.cumsum(is_new) - 1
    return order[is_new], group


def distinct(rows: Rows) -> Rows:
    """Merge rows of equal codes and numbers, in an order that those decide. The design is lost."""
    first, group = _groups(_hashes(rows))
    weights, squares, counts = (
        np.bincount(group, values).astype(np.float64)
        for values in (rows.weights, rows.squares, rows.counts)
    )
    codes = rows.codes.take(first, axis=1)
    values = {column: numbers[first] for column, numbers in rows.values.items()}
    return Rows(rows.columns, codes, weights, squares, counts, rows.bands, values=values)


def plainest(rows: Rows) -> Rows:
    """Merge equal rows, or drop their weights if most are one observation, which counts faster."""
    rows = distinct(rows)
    assert rows.weights is not None and rows.squares is not None and rows.counts is not None
    counts = rows.counts.round()
    is_plain = all(
        np.allclose(s, counts, 1e-9, 0) for s in (rows.weights, rows.squares, rows.counts)
    )
    if not is_plain or counts.sum() > 2 * len(rows):
        return rows
    bare = Rows(rows.columns, rows.codes, bands=rows.bands, values=rows.values)
    return bare.take(np.arange(len(rows)).repeat(counts.astype(np.int64)))


def thinned(rows: Rows, size: int) -> Rows:
    """Keep about `size` distinct rows, heavy ones for certain, weighted to stand for all."""
    if len(rows) <= size:
        return rows
    scaled = rows.mass * (size / rows.effective_size)
    kept = np.flatnonzero(_hashes(rows) / 2.0**64 < scaled)
    weights = np.maximum(scaled[kept], 1)
    squares = weights * (rows.mass_squares / rows.mass)[kept]
    bare = Rows(rows.columns, rows.codes, bands=rows.bands, values=rows.values)
    return replace(bare.take(kept), weights=weights, squares=squares)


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
