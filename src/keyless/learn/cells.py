"""Rows placed in the cells of several terms at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Term
from keyless.core.rows import Floats, Rows
from keyless.kernels.arrays import plain
from keyless.kernels.lanes import as_lanes, blank, padded
from keyless.kernels.logits import multiply
from keyless.kernels.odds import below_greatest, place_in_cells, scatter

Group = tuple[int, ...]

BLOCK_ROWS = 8000
MOST_VALUES = 10_000_000
"""The most numbers that an array by row and level may hold, which bounds memory."""


class Cells:
    """Each row's cell in each group of columns. Values of all cells are stacked in one array."""

    def __init__(self, rows: Rows, sizes: Sequence[int], groups: Sequence[Group]) -> None:
        self.groups = tuple(groups)
        self.shapes = [tuple([sizes[column] for column in group]) for group in self.groups]
        starts = [0, *accumulate(map(prod, self.shapes))]
        self.starts, self.count = np.array(starts), starts[-1]
        line = rows.columns.index
        axes = [n for g, group in enumerate(groups) for c in group for n in (g, line(c), sizes[c])]
        self.codes = np.empty((len(rows), len(groups)), np.uint32)
        held = plain(rows.codes, np.int16)
        place_in_cells(held, np.array(axes, np.int64).reshape(-1, 3), self.starts, self.codes)

    def rescaled(self, base: Floats, odds: Floats, mass: Floats) -> Floats:
        """Multiply (rows, levels) counts by stacked odds, and scale each row to its mass."""
        lanes = as_lanes(base)
        out = np.empty(lanes.shape)
        multiply(self.codes, mass, lanes, padded(odds).ravel(), out)
        return np.ascontiguousarray(out[:, : base.shape[1]])

    def total(self, values: Floats) -> Floats:
        """Sum (rows, levels) values in every cell."""
        out = blank(self.count, values.shape[1])
        scatter(self.codes, plain(values), out)
        return out

    def split(self, stacked: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Yield each group's part of stacked values."""
        return (stacked[start:end] for start, end in pairwise(self.starts.tolist()))


def bundled(groups: Iterable[Group], sizes: Sequence[int], most_cells: int) -> dict[Group, Group]:
    """Map each group to a wider one that holds it, using few groups of at most `most_cells`.

    A pass over rows costs the same for a wide term as for a narrow one.
    """

    def cells(columns: Iterable[int]) -> int:
        return prod(map(sizes.__getitem__, columns))

    waiting = sorted(groups, key=lambda group: (-cells(group), group))
    homes: dict[Group, Group] = {}
    while waiting:
        bundle = set(waiting[0])
        for group in waiting if cells(bundle) <= most_cells else ():
            if cells(wider := bundle.union(group)) <= most_cells:
                bundle = wider
        homes |= dict.fromkeys(filter(bundle.issuperset, waiting), tuple(sorted(bundle)))
        waiting = [group for group in waiting if group not in homes]
    return homes


def odds_of(logits: Floats) -> Floats:
    """Exponentiate, with the likeliest level of each cell at 1 and none so low as to underflow."""
    flat = np.ascontiguousarray(logits).reshape(-1, logits.shape[-1])
    odds = np.empty(flat.shape)
    below_greatest(flat, 40.0, odds)
    return np.exp(odds, out=odds).reshape(logits.shape)


def folded(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Fold each term into a wider one that has all its parents."""
    kept: list[Term] = []
    for term in sorted(terms, key=lambda term: -len(term.parents)):
        for place, wider in enumerate(kept):
            if set(term.parents) <= set(wider.parents) and "rule" not in (term.kind, wider.kind):
                odds = wider.values * term.spread(wider.parents)
                kept[place] = replace(wider, values=odds / odds.max(axis=-1, keepdims=True))
                break
        else:
            kept.append(term)
    return tuple(kept)
