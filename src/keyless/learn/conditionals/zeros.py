"""Structural zeros: combinations that a table lacks by more than chance."""

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices

_MANY_EXPECTED, _ROUNDING = 20, 5e-7


def structural_zeros(counts: Floats) -> NDArray[np.bool_]:
    """Mark the empty cells of a two-way table that independence would have given many rows."""
    return np.asarray(lone_zeros(counts) | zeros_between_parts(counts))


def lone_zeros(counts: Floats) -> NDArray[np.bool_]:
    """Mark those that tell alone. Given several parents, many a rare level is absent by chance."""
    return _lacking(counts) >= _MANY_EXPECTED - _ROUNDING


def zeros_between_parts(counts: Floats) -> NDArray[np.bool_] | bool:
    """Mark those between parts of the table that have no level in common, if there are any.

    Postcodes nested in regions make them, or a filter's "not asked". They are judged together.
    """
    is_seen = counts > 0
    is_joined = is_seen.all(axis=1).any() or is_seen.all(axis=0).any()
    if is_joined or _lacking(counts).sum() < _MANY_EXPECTED - _ROUNDING:
        return False
    return np.asarray(_between_parts(counts) & is_seen.any(1, keepdims=True) & is_seen.any(axis=0))


def _lacking(counts: Floats) -> Floats:
    """Return the rows that independence would have given each empty cell."""
    levels = counts.sum(axis=0)
    return np.asarray((counts <= 0) * (counts.sum(axis=1)[:, None] * (levels / levels.sum())))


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
