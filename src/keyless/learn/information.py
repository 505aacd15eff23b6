"""Counting weighted rows by the information in their own cells.

On the scale of a whole table's effective size, the many rows of a group that was over-sampled and
weighted down pass for a few. Scaling each level's weights to its own effective size mends that,
and leaves a conditional on those columns as it was (Pfeffermann and Sverchkov, Sankhya B 61, 1999).
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Rows

# In a cell of so few observations, half of an unusual weight is put down to the rows themselves.
_FEW = 5


def is_even(rows: Rows) -> bool:
    """Whether all observations weigh the same."""
    if rows.weights is None:
        return True
    squares = rows.mass_squares
    return bool((np.abs(rows.mass - squares) <= 1e-9 * squares).all())


def cell_scales(rows: Rows, cells: NDArray[Any], size: int = 0) -> Floats:
    """Return the factor that takes each cell's mass to its effective size."""
    mass, squares, counts = (
        np.bincount(cells, by, size) + 1e-300
        for by in (rows.mass, rows.mass_squares, rows.observations)
    )
    return np.asarray((mass / squares) ** (counts / (counts + _FEW)))


def discounted(rows: Rows, share: float) -> Rows:
    """Count rows for a share of their information, as when only that share of them answered."""
    if share == 1:
        return rows
    weights, squares = rows.mass, rows.mass_squares / share
    return replace(rows, weights=weights, squares=squares, counts=rows.observations * share)


def stabilised(rows: Rows, columns: Iterable[int]) -> Rows:
    """Take out of the weights what some columns explain, those that explain most first."""
    if is_even(rows):
        return rows

    def gain(column: int) -> float:
        scales = cell_scales(rows, rows[column])
        return round(float(np.bincount(rows[column], rows.mass) @ scales), 3)

    for column in sorted(columns, key=gain, reverse=True):
        rows = rows.reweighted(rows.mass * cell_scales(rows, rows[column])[rows[column]])
    return rows
