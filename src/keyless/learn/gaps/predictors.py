"""Which columns each incomplete column is filled from, and what they rule out."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Codes, Floats, Indices
from keyless.kernels.donors import associate
from keyless.learn.conditionals.zeros import structural_zeros
from keyless.learn.gaps.table import Table

_MOST_PREDICTORS = 16
_SCREENED_CELLS, _FEWEST_SCREENED = 400_000, 2000
_MOST_PAIR_CELLS = 1 << 22


def predictors(table: Table, columns: Sequence[int], shared: Collection[int]) -> dict[int, Indices]:
    """List the predictors of some columns, the most telling first.

    As in van Buuren, Boshuizen and Knook (Statistics in Medicine 18, 1999), they are those that go
    with a column's answers or with its gaps. Shared columns get places of their own, since they
    carry the link. So do the neighbours of its closest column, which may tell only given that.
    """
    width = len(table.sizes)
    size, bar = max(_SCREENED_CELLS // width, _FEWEST_SCREENED), np.log(width) / 2
    close: dict[int, list[int]] = {}

    def ranked(column: int, rows: Indices, mass: Floats, classes: Codes, count: int) -> list[int]:
        evidence = np.zeros(width)
        associate(table.codes, rows, classes, mass, count, table.scratch, evidence)
        evidence[column] = 0
        return list(np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence > bar)])

    def closest(column: int) -> list[int]:
        if column not in close:
            rows, mass = table.sample(~table.gaps[column], size)
            close[column] = ranked(column, rows, mass, *table.classes(column, rows))
        return close[column]

    def chosen(column: int) -> Indices:
        gap, near = table.gaps[column], closest(column)
        sides = zip(*(table.sample(side, size // 2) for side in (gap, ~gap)), strict=True)
        rows, mass = map(np.concatenate, sides)
        causes = ranked(column, rows, mass, gap[rows].astype(np.int16), 2)[:3]
        leading = chain(*zip_longest(near[:8], causes, [c for c in near if c in shared][:8]))
        further = [c for other in near[:2] for c in closest(other)[:3]]
        rest = range(width if width <= _MOST_PREDICTORS + 1 else 0)
        found = dict.fromkeys([*leading, *further, *near, *rest])
        kept = [c for c in found if c is not None and c != column and table.sizes[c] > 1]
        return np.array(kept[:_MOST_PREDICTORS], np.int64)

    return {column: chosen(column) for column in columns}


def exclusions(
    table: Table, column: int, others: Indices
) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Yield the structural zeros that unfilled rows show, as (another's levels + 1, levels).

    The last line is for a cell without a level, which rules out nothing.
    """
    size = int(table.sizes[column])
    rows = np.flatnonzero(~table.gaps[column])
    own, mass = table.codes[column, rows].astype(np.int64) + size, table.mass[rows]
    for other in others.tolist():
        if (cells := (int(table.sizes[other]) + 1) * size) <= _MOST_PAIR_CELLS:
            cell = table.codes[other].take(rows) * np.int64(size) + own
            counts = np.bincount(cell, mass, cells).reshape(-1, size)[1:].astype(np.float64)
            if counts.any() and not counts.all() and (is_zero := structural_zeros(counts)).any():
                yield other, np.vstack([is_zero, np.zeros(size, bool)])
