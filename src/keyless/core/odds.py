"""Evaluating a product of terms and curves on rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.cases import Cases, Factors
from keyless.core.network import Product
from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.cases import choose
from keyless.kernels.knots import locate


def evaluate(product: Product, rows: Rows) -> Floats:
    """Return (rows, outputs), not normalised. The rows hold a level of every parent."""
    return Cases.of(rows, product.columns).evaluate(Factors.of([product])).T


def places_among(numbers: Floats, knots: Floats) -> Floats:
    """Return each number's place: 2.5 is midway from the third knot to the fourth. NaN gets -1."""
    places = np.empty(len(numbers))
    locate(_plain(numbers), _plain(knots), places)
    return places


def normalised(odds: Floats) -> Floats:
    """Scale each row to sum to 1, or leave it at zero."""
    shares: Floats = odds / (row_sums(odds) + 1e-300)[:, None]
    return shares


def row_sums(odds: Floats) -> Floats:
    return odds @ np.ones(odds.shape[1])


def quantile_levels(
    odds: Floats, uniforms: Floats, rows: Indices | None = None
) -> tuple[Indices, Floats]:
    """Draw a level for each row of odds, or for each of some `rows`.

    Return fresh uniforms too, which rise with the old.
    """
    levels, rest = np.empty(len(uniforms), np.int64), np.empty(len(uniforms))
    rows = np.arange(len(uniforms)) if rows is None else rows
    choose(_plain(odds.T), rows, _plain(uniforms), levels, rest)
    return levels, rest


def _plain(array: NDArray[Any]) -> Floats:
    """Kernels are compiled for one kind of array."""
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.writeable else array.copy()
