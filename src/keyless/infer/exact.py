"""Exact answers for the rows whose plans fit a budget.

Here `codes` is (all columns of the network, rows), with MISSING where a row has no evidence.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Network
from keyless.core.rows import Codes, Floats, Indices
from keyless.errors import LimitError
from keyless.infer.packed import Packed
from keyless.kernels.eliminate import TOO_DEAR, eliminate

MOST_CELLS = 50_000_000
_NO_STREAMS, _NO_TABLES = np.empty(0, np.int64), (np.empty(0), np.empty((0, 0)))

Flags = NDArray[np.bool_]


class Attempt(NamedTuple):
    """How each row ended, and for those that were too dear, the conditionals that matter."""

    outcomes: NDArray[np.int8]
    kept: Flags


def table_shape(network: Network, targets: Sequence[int], rows: int = 1) -> list[int]:
    """Return the targets' sizes, refusing an answer that would not fit in memory."""
    shape = [network.sizes[target] for target in targets]
    refuse_cells(prod(shape) * rows, "columns" if rows == 1 else "rows")
    return shape


def refuse_cells(cells: int, too_many: str = "columns") -> None:
    if cells > MOST_CELLS * (1 if too_many == "columns" else 5):
        raise LimitError(
            f"The answer would have {cells:,} cells, which is too many to hold. "
            f"Ask about fewer {too_many} at a time."
        )


def add_tables(
    pack: Packed,
    targets: Sequence[int],
    codes: Codes,
    weights: Floats,
    tables: Floats,
    budget: float,
) -> Attempt:
    """Add each row's weighted posterior to `tables`; equal runs of rows share a table."""
    return _attempt(pack, targets, codes, budget, _NO_STREAMS, weights, tables)


def fits(pack: Packed, targets: Sequence[int], codes: Codes, budget: float) -> bool:
    """Whether every row has a plan within a budget."""
    attempt = _attempt(pack, targets, codes, budget, _NO_STREAMS, *_NO_TABLES, runs=False)
    return TOO_DEAR not in attempt.outcomes


def relevant(pack: Packed, targets: Sequence[int], codes: Codes) -> Flags:
    """Mark the cells that bear on the targets, or that could make their row impossible."""
    # No plan fits a budget below zero, so the rows are only pruned.
    kept = add_tables(pack, targets, codes, *_NO_TABLES, -1).kept
    marked = kept.copy()
    for child in np.flatnonzero(kept.any(axis=1)):
        marked[list({parent for term in pack.terms[child] for parent in term.parents})] |= kept[
            child
        ]
    marked[list(targets)] = True
    return marked


def draw_ancestors(
    pack: Packed, wanted: Indices, codes: Codes, streams: Indices, budget: float
) -> Attempt:
    """Draw into `codes` the unknown cells at or above evidence that bear on `wanted` columns."""
    return _attempt(pack, wanted, codes, budget, streams, *_NO_TABLES)


def _attempt(
    pack: Packed,
    wanted: Sequence[int] | Indices,
    codes: Codes,
    budget: float,
    streams: Indices,
    weights: Floats,
    tables: Floats,
    runs: bool = True,
) -> Attempt:
    """Plan each row, and unless told not to, run its plan."""
    outcomes, kept = np.zeros(codes.shape[1], np.int8), np.empty(codes.shape, np.bool_)
    nodes, factors, axes, graph, arena = workspace = pack.workspace()
    arena, wanted = arena if runs else arena[:0], np.array(wanted, np.int64)
    while True:
        room = eliminate(
            nodes, factors, axes, pack.values, graph, arena, wanted, codes, float(budget),
            streams, weights, tables, outcomes, kept,
        )  # fmt: skip
        if not (room and runs):
            pack.idle.append(workspace)
            return Attempt(outcomes, kept)
        arena = np.empty(room)
