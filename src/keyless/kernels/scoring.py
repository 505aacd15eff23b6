"""Scores of count tables."""

import math

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import inner, kernel

LIKELIHOOD, K2, BDEU = range(3)


@inner
def _score(
    counts: NDArray[np.float64],
    start: np.int64,
    cells: np.int64,
    levels: int,
    kind: int,
    penalty: float,
    known: NDArray[np.float64],
) -> float:
    """Score `cells` counts from `start`, laid out as (parent combinations, child levels)."""
    prior = 1.0 if kind == K2 else 1.0 / cells
    empty_cell = math.lgamma(prior) if kind == BDEU else 0.0
    empty_line = 0.0 if kind == LIKELIHOOD else math.lgamma(prior * levels)
    limit = len(known)
    score = -penalty * (cells - cells // levels)
    for line in range(start, start + cells, levels):
        total = 0.0
        for place in range(line, line + levels):
            count = counts[np.uint64(place)]
            total += count
            if count < limit:
                score += known[np.uint32(count)]
            elif count > 0 and kind == LIKELIHOOD:
                score += count * math.log(count)
            elif count > 0:
                score += math.lgamma(count + prior) - empty_cell
        if kind == LIKELIHOOD and total < limit:
            score -= known[np.uint32(total)]
        elif total > 0 and kind == LIKELIHOOD:
            score -= total * math.log(total)
        elif total > 0:
            score -= math.lgamma(total + prior * levels) - empty_line
    return score


@kernel
def score_neighbours(
    counts: NDArray[np.float64],
    sizes: NDArray[np.int64],
    family: NDArray[np.int64],
    candidates: NDArray[np.int64],
    kind: int,
    penalty: float,
    known: NDArray[np.float64],
    gains: NDArray[np.float64],
) -> float:
    """Return a family's score; write the gain of adding each candidate or dropping each parent.

    `counts` is what a counting kernel wrote, with room after it for the family's cells once more.
    The child is last in `family`. `penalty` is charged for each free parameter. `known[n]` is
    the term of a cell with a whole count n; it is empty where counts are not whole.
    """
    # A plain literal would have numba compile _score once more, for that value.
    cells = np.int64(1)
    for column in family:
        cells *= sizes[column]
    levels = sizes[family[len(family) - 1]]
    offset = np.int64(0)
    own = _score(counts, offset, cells, levels, kind, penalty, known)
    offset += cells
    for column in candidates:
        wider = cells * sizes[column]
        gains[column] = _score(counts, offset, wider, levels, kind, penalty, known) - own
        offset += wider
    stride = cells
    for place in range(len(family) - 1):
        size = sizes[family[place]]
        stride //= size
        narrower = cells // size
        for cell in range(narrower):
            first = cell // stride * stride * size + cell % stride
            total = 0.0
            for level in range(size):
                total += counts[first + level * stride]
            counts[offset + cell] = total
        gains[family[place]] = _score(counts, offset, narrower, levels, kind, penalty, known) - own
    return own
