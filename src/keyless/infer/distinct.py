"""Finding equal rows, so that each is answered once."""

import numpy as np

from keyless.core.rows import Codes, Indices
from keyless.infer.streams import streams


def distinct(codes: Codes, levels: Indices) -> tuple[Codes, Indices]:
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
    keys, bound = np.zeros(codes.shape[1], np.int64), 1
    for column in codes if codes.size else ():
        low, high = int(column.min()), int(column.max())
        if bound * (high - low + 1) >= 2**62:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        if high > low:
            keys *= high - low + 1
            keys += column - low
            bound *= high - low + 1
    if bound > 8 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    occurs, ranks = np.zeros(bound, np.bool_), np.empty(bound, np.int64)
    occurs[keys] = True
    ranks[occurs] = np.arange(np.count_nonzero(occurs))
    return ranks.take(keys)


def fingerprints(codes: Codes) -> Indices:
    """Return random bits for each row that depend on its cells alone."""
    return streams(0, streams(1, np.arange(len(codes))) @ codes)
