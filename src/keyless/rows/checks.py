"""Refusals that predicting, fusing and sampling share."""

import numpy as np

from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.rows import Indices, Rows
from keyless.errors import LimitError, TableError
from keyless.infer.clash import clash

# Several gigabytes. The commands stream, and have no such limit.
_MOST_CELLS = 2 * 10**9


class ImpossibleRowError(TableError):
    """A row that the model rules out. `predicate` is the message without the row's number."""

    predicate: str


def check_fits(rows: int, columns: int, command: str) -> None:
    if rows * columns > _MOST_CELLS:
        raise LimitError(
            f"{rows:,} rows of {columns:,} columns are too many to hold in memory. "
            f"Write them to a file with `keyless {command}`."
        )


def refuse_impossible(
    codebook: Codebook, network: Network, rows: Rows, keys: Indices, impossible: Indices
) -> None:
    """Refuse the first of some rows that the model rules out, naming the cells that clash."""
    if not len(impossible):
        return
    evidence = {}
    for column, code in zip(rows.columns, rows.codes[:, impossible[0]].tolist(), strict=True):
        size = network.sizes[column]
        if code >= 0:
            level = (np.arange(size) == code).astype(float)
            evidence[column] = level if code < size else rows.bands[column][code - size]
    predicate = (
        "is impossible under the model: "
        f"{clash(codebook, network, evidence)} has probability zero. Correct or blank such cells, "
        "or fit again without the `impossible` rule or the `smoothing=0` that rules them out."
    )
    error = ImpossibleRowError(f"Row {keys[impossible[0]] + 1:,} {predicate}")
    error.predicate = predicate
    raise error
