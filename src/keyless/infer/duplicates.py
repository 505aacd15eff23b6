"""Finding equal rows, so that each is answered once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Codes, Indices
from keyless.infer.rng import streams


def unique_rows(codes: Codes, levels: Indices) -> tuple[Codes, Indices]:
    """Return the distinct rows of (columns, rows) codes, and which of them each row equals.

    They are sorted, and those that lack the same cells come together, so that they share work.
    """
    inverse = _ranks(codes)
    examples = np.empty(inverse.max(initial=-1) + 1, np.int64)
    examples[inverse] = np.arange(len(inverse))
    found = codes.take(examples, axis=1)
    states = (found >= levels[:, None]).astype(np.int16) - (found < 0)
    order = np.argsort(_ranks(states), kind="stable")
    return found.take(order, axis=1), np.argsort(order)[inverse]


def _ranks(codes: Codes) -> Indices:
    """Number the distinct rows in sorted order."""
    if not codes.size:
        return np.zeros(codes.shape[1], np.int64)
    keys: NDArray[Any] = np.zeros(codes.shape[1], np.int16)
    bound = 1
    ends = codes.min(axis=1).tolist(), codes.max(axis=1).tolist()
    for column, low, high in zip(codes, *ends, strict=True):
        if (span := high - low + 1) == 1:
            continue
        if bound * span >= 2**62:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        bound *= span
        # Narrow integers are several times quicker.
        keys = keys.astype(np.result_type(keys, np.min_scalar_type(-bound - 1)), copy=False)
        keys *= span
        keys += column
        keys -= low
    keys = keys.astype(np.int64, copy=False)
    if bound > 8 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    occurs, ranks = np.zeros(bound, np.bool_), np.empty(bound, np.int64)
    occurs[keys] = True
    ranks[occurs] = np.arange(np.count_nonzero(occurs))
    return ranks.take(keys)


def fingerprints(codes: Codes) -> Indices:
    """Return random bits for each row that depend on its cells alone."""
    return streams(0, streams(1, np.arange(len(codes))) @ codes)
