"""Passes over rows for fitting products of terms."""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

Floats = NDArray[np.float64]
Cells = NDArray[np.uint32]


@kernel
def multiply(cells: Cells, odds: Floats, mass: Floats, out: Floats) -> None:
    """Multiply each row of `out` by the odds of its cells, then scale it to the row's mass."""
    levels = odds.shape[1]
    for row in range(cells.shape[0]):
        total = 0.0
        for level in range(levels):
            product = out[row, level]
            for term in range(cells.shape[1]):
                product *= odds[cells[row, term], level]
            out[row, level] = product
            total += product
        scale = mass[row] / max(total, 1e-300)
        for level in range(levels):
            out[row, level] *= scale


@kernel
def scatter(cells: Cells, values: Floats, out: Floats) -> None:
    """Add each row's values to each of its cells."""
    for row in range(cells.shape[0]):
        for level in range(values.shape[1]):
            value = values[row, level]
            for term in range(cells.shape[1]):
                out[cells[row, term], level] += value


@kernel
def gather(cells: Cells, values: Floats, out: Floats) -> None:
    """Add to each row the values of its cells."""
    for row in range(cells.shape[0]):
        for term in range(cells.shape[1]):
            out[row] += values[cells[row, term]]


@kernel
def crossed(cells: Cells, term: int, features: Floats, mass: Floats, out: Floats) -> None:
    """Add the `features` of each row's cell in one term to its cells in that and earlier terms.

    The term's cells are the last of `out`.
    """
    first = np.uint64(len(out) - len(features))
    for row in range(cells.shape[0]):
        source, weight = cells[row, term] - first, mass[row]
        for earlier in range(term + 1):
            cell = cells[row, earlier]
            for feature in range(out.shape[1]):
                out[cell, feature] += weight * features[source, feature]


@kernel
def follow(places: Floats, odds: Floats, out: Floats) -> None:
    """Multiply each row of `out` by odds that run straight between knots, at its place among them.

    A negative place changes nothing.
    """
    for row in range(len(places)):
        if places[row] >= 0:
            knot = min(int(places[row]), len(odds) - 2)
            along, low, high = places[row] - knot, np.uint64(knot), np.uint64(knot + 1)
            for level in range(out.shape[1]):
                out[row, level] *= odds[low, level] * (1 - along) + odds[high, level] * along


@kernel
def look_up(cells: NDArray[np.int64], odds: Floats, out: Floats) -> None:
    """Multiply each row of `out` by the odds of its cell."""
    for row in range(len(cells)):
        cell = np.uint64(cells[row])
        for level in range(out.shape[1]):
            out[row, level] *= odds[cell, level]


@kernel
def choose(odds: Floats, uniforms: Floats, levels: NDArray[np.int64], rest: Floats) -> None:
    """Find the level at each row's quantile, and how far through that level the quantile lies."""
    for row in range(len(uniforms)):
        total = 0.0
        for level in range(odds.shape[1]):
            total += odds[row, level]
        point, levels[row], rest[row] = uniforms[row] * total, 0, 0.5
        for level in range(odds.shape[1]):
            share = odds[row, level]
            if share > 0:
                levels[row], rest[row] = level, min(point / share, 1.0)
                if point < share:
                    break
                point -= share
