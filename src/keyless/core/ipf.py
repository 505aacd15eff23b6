"""Iterative proportional fitting, or raking (Deming and Stephan, 1940).

Every rescaling to known totals goes through `ipf`: the weights of rows, the terms of a conditional
and the cells of a two-way table alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats, Indices
from keyless.kernels import raking
from keyless.kernels.arrays import plain
from keyless.kernels.lanes import as_lanes

# Constraints share a pass over the rows, while their joint cells are so many times fewer.
_ROWS_TO_A_CELL = 32
_ONE_CELL = np.zeros(1, np.int64), np.array([[0, 0, 1, 0, 0, 1]])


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
    bundles, most = [[constraints[0]]], len(start) / _ROWS_TO_A_CELL
    for constraint in constraints[1:]:
        if prod(len(c.targets) for c in (*bundles[-1], constraint)) > most:
            bundles.append([])
        bundles[-1].append(constraint)
    joint, cells = np.zeros((len(bundles), len(start)), np.uint32), list[Indices]()
    records, begun, listed, first = [], 0, 0, 0
    for place, (line, bundle) in enumerate(zip(joint, bundles, strict=True)):
        shape = [len(constraint.targets) for constraint in bundle]
        for constraint, size, own in zip(bundle, shape, np.indices(shape), strict=True):
            line *= size
            np.add(line, constraint.cells, out=line, casting="unsafe")
            cells.append(first + own.ravel())
            records.append((place, begun, begun + own.size, listed, first, first + size))
            listed, first = listed + own.size, first + size
        line += begun
        begun += prod(shape)
    targets = np.concatenate([c.targets for c in constraints])
    layout, slacks = (
        (joint, np.concatenate(cells), np.array(records)),
        [c.slack for c in constraints],
    )
    factors, residual = _raked(start, layout, begun, targets, slacks, tolerance)
    return [factors[first:end] for *_, first, end in records], residual


def level_factors(start: Floats, totals: Floats, tolerance: float, slack: float = 0.0) -> Floats:
    """Return the factors that give the levels of (rows, levels) counts their totals."""
    everyone = np.zeros((1, len(start)), np.uint32), *_ONE_CELL
    return _raked(start, everyone, 1, totals[None], [slack], tolerance)[0].ravel()


def _raked(
    start: Floats,
    layout: tuple[NDArray[np.uint32], Indices, Indices],
    joint_cells: int,
    targets: Floats,
    slacks: list[float],
    tolerance: float,
) -> tuple[Floats, float]:
    rows = as_lanes(start)
    (count, width), asked = rows.shape, (plain(targets), np.array(slacks, float), float(tolerance))
    fitted = np.empty((count if len(layout[0]) > 1 else 1, width))
    tables, work = np.empty((3, joint_cells, width)), np.zeros((raking.LINES, len(targets) * width))
    residual = raking.rake(rows, np.empty(count), *layout, *asked, fitted, tables, work)
    return work[raking.FACTORS].reshape(-1, width)[:, : start.shape[1]].copy(), residual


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
