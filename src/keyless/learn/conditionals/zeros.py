"""Structural zeros: combinations that a table lacks by more than chance."""

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices

_MANY_EXPECTED = 20


def structural_zeros(counts: Floats, is_pair: bool = True) -> NDArray[np.bool_]:
    """Mark the empty cells of a two-way table that independence would have given many rows.

    Cells too thin to tell alone are judged together, if they lie between parts of the table that
    have no level in common, as postcodes nested in regions or a filter's "not asked" make. Only
    those are marked unless the table is a pair of columns: given several parents, many a rare
    level is missing by chance.
    """
    is_seen = counts > 0
    lines, levels = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    expected = np.where(is_seen, 0, lines * (levels / levels.sum())).round(6)
    is_zero = (expected >= _MANY_EXPECTED) & is_pair
    is_joined = is_seen.all(axis=0).any() or is_seen.all(axis=1).any()
    if not is_joined and expected.sum() >= _MANY_EXPECTED:
        is_zero |= _between_parts(counts) & (lines > 0) & (levels > 0)
    return np.asarray(is_zero)


def may_have_zeros(counts: Floats, starts: Indices) -> list[int]:
    """List which of some stacked tables of one child lack enough rows to have structural zeros."""
    levels = counts[: starts[1] if len(starts) > 1 else None].sum(axis=0)
    lacking = (counts == 0) @ (levels / levels.sum()) * (counts @ np.ones(len(levels)))
    found: list[int] = np.flatnonzero(
        np.add.reduceat(lacking, starts) > _MANY_EXPECTED - 1
    ).tolist()
    return found


def _between_parts(counts: Floats) -> NDArray[np.bool_]:
    """Mark the cells between a table's connected components, if chance would have joined them."""
    line, level = np.nonzero(counts)
    ends, part = np.array([line, level + len(counts)]), np.arange(sum(counts.shape))
    while (part[ends[0]] != part[ends[1]]).any():
        np.minimum.at(part, part[ends].max(axis=0), part[ends].min(axis=0))
        part = part[part]
    held = np.bincount(part[line], counts[line, level], len(part))
    # A part needs a row for each line and level but one. Every further row could have left it.
    spare = np.maximum(held - np.bincount(part, minlength=len(part)) + 1, 0) * (held > 0)
    missed = spare * (1 - held / held.sum())
    is_apart = round(missed.sum() - missed[held.argmax()], 6) >= _MANY_EXPECTED
    return np.asarray((part[: len(counts), None] != part[len(counts) :]) & is_apart)
