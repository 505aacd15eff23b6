"""Iterative proportional fitting, or raking (Deming and Stephan, 1940).

Every rescaling to known totals goes through `ipf`: the weights of rows, the terms of a conditional
and the cells of a two-way table alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats
from keyless.kernels import raking
from keyless.kernels.jit import plain
from keyless.kernels.lanes import LANES, padded


@dataclass(frozen=True, eq=False)
class Constraint:
    """What the rows of each cell should add up to.

    A census is an exact constraint, a sample a noisy one, and a rule has targets of zero.

    Attributes:
        cells: The cell of each row.
        targets: (cells,) totals of weights, or (cells, levels) totals of a child's levels.
        slack: A count that pulls each cell's factor towards 1, as a gamma prior would.
        values: A number for each row. The targets are then its means; NaN leaves a cell free.
    """

    cells: NDArray[Any]
    targets: Floats
    slack: float = 0.0
    values: Floats | None = None


class Fit(NamedTuple):
    """The rescaled rows, and each constraint's factors in the shape of its targets.

    Attributes:
        residual: The largest share of the whole that any constraint moved in the last sweep, or
            asks of cells that have no rows.
    """

    fitted: Floats
    factors: list[Floats]
    residual: float


def ipf(start: Floats, constraints: Sequence[Constraint], tolerance: float = 1e-8) -> Fit:
    """Rescale (rows,) weights, or (rows, levels) counts within each row. Zeros stay zero."""
    if start.ndim == 2:
        factors, residual = row_factors(start, constraints, tolerance)
        odds = prod(
            (own[c.cells] for c, own in zip(constraints, factors, strict=True)), start=start
        )
        scales = start.sum(axis=1) / np.maximum(odds.sum(axis=1), 1e-300)
        return Fit(odds * scales[:, None], factors, residual)
    fitted, factors = start.copy(), [np.ones(c.targets.shape) for c in constraints]
    residual = before = np.inf
    for _ in range(raking.MOST_SWEEPS):
        moved = [
            _scale(fitted, constraint, factor)
            if constraint.values is None
            else _tilt(fitted, constraint)
            for constraint, factor in zip(constraints, factors, strict=True)
        ]
        before, residual = residual, max(moved, default=0.0) / float(fitted.sum())
        if residual <= tolerance or residual > raking.STALLED * before:
            break
    return Fit(fitted, factors, residual)


def row_factors(
    start: Floats, constraints: Sequence[Constraint], tolerance: float
) -> tuple[list[Floats], float]:
    """Return the factors and the residual of raking (rows, levels) counts within each row."""
    if not constraints:
        return [], 0.0
    ends = list(accumulate(len(constraint.targets) for constraint in constraints))
    cells, firsts = np.empty((len(ends), len(start)), np.uint32), [0, *ends[:-1]]
    for line, constraint, first in zip(cells, constraints, firsts, strict=True):
        np.add(constraint.cells, np.uint32(first), out=line, casting="unsafe")
    targets = np.concatenate([c.targets for c in constraints])
    slacks = [c.slack for c in constraints]
    factors, residual = _raked(start, cells, ends, targets, slacks, tolerance)
    return [factors[first:end] for first, end in zip(firsts, ends, strict=True)], residual


def level_factors(start: Floats, totals: Floats, tolerance: float, slack: float = 0.0) -> Floats:
    """Return the factors that give the levels of (rows, levels) counts their totals."""
    everyone = np.zeros((1, len(start)), np.uint32)
    factors, _ = _raked(start, everyone, [1], totals[None], [slack], tolerance)
    return factors.ravel()


def _raked(
    start: Floats,
    cells: NDArray[np.uint32],
    ends: list[int],
    targets: Floats,
    slacks: list[float],
    tolerance: float,
) -> tuple[Floats, float]:
    rows = padded(start) if start.shape[1] % LANES else plain(start)
    work = np.zeros((raking.LINES, len(targets) * rows.shape[1]))
    scratch = np.empty((len(rows) if len(ends) > 1 else 1, rows.shape[1]))
    asked = cells, np.array(ends), plain(targets), np.array(slacks, float), float(tolerance)
    residual = raking.rake(rows, np.empty(len(rows)), *asked, scratch, work)
    return work[raking.FACTORS].reshape(len(targets), -1)[:, : start.shape[1]].copy(), residual


def _scale(weights: Floats, constraint: Constraint, factor: Floats) -> float:
    """Meet one constraint in place, and return the mass that this moves."""
    cells, targets, slack = constraint.cells, constraint.targets, constraint.slack
    wanted, reached = targets + slack, np.bincount(cells, weights, len(targets)) + slack * factor
    ratio = np.divide(wanted, reached, out=np.ones(targets.shape), where=reached > 1e-200)
    weights *= ratio[cells]
    factor *= ratio
    return float(np.abs(wanted - reached).sum())


def _tilt(weights: Floats, constraint: Constraint) -> float:
    """Take a Newton step towards each cell's mean by exponential tilting, keeping its weight."""
    assert constraint.values is not None
    cells, size = constraint.cells, len(constraint.targets)
    gaps = np.nan_to_num(constraint.values - constraint.targets[cells])
    held, first, second = (np.bincount(cells, weights * gaps**p, size) for p in range(3))
    weights *= np.exp((gaps * (-first / (second + 1e-300))[cells]).clip(-1, 1))
    weights *= (held / (np.bincount(cells, weights, size) + 1e-300))[cells]
    return float((np.abs(first) * np.sqrt(held / (second + 1e-300))).sum())


def with_margins(table: Floats, rows: Floats, columns: Floats) -> Floats:
    """Keep a two-way table's odds ratios, and give it other margins of the same total."""
    cells = np.indices(table.shape).reshape(2, -1)
    constraints = [Constraint(cells[1], columns), Constraint(cells[0], rows)]
    return ipf(table.ravel(), constraints, 1e-6).fitted.reshape(table.shape)
