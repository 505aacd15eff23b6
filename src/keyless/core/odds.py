"""Evaluating a product of terms and curves on rows."""

import numpy as np

from keyless.core.cases import Cases, Factors
from keyless.core.network import Product
from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.arrays import plain
from keyless.kernels.cases import choose


def evaluate(product: Product, rows: Rows) -> Floats:
    """Return (rows, outputs), not normalised. The rows hold a level of every parent."""
    factors = Factors.of([product])
    return Cases.of(rows, axes=factors.axes).evaluate(factors).T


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
    rows = np.empty(0, np.int64) if rows is None else rows
    choose(plain(odds.T), rows, plain(uniforms), levels, rest)
    return levels, rest
