"""The working model that says which rows are alike: sparse, additive and fitted by backfitting."""

from itertools import combinations

import numpy as np

from keyless.core.rows import Codes, Floats, Indices
from keyless.kernels.donors import backfit
from keyless.learn.gaps.table import Table

_MOST_INDICATORS = 6
_CROSSED, _MOST_CROSSED_CELLS = 4, 400


def responses(table: Table, column: int, donors: Indices, mass: Floats) -> Floats:
    """Return what is predicted, (responses, donors), centred and of about unit size.

    That is a column's score, a number's square too, and indicators of its commonest other levels.
    """
    codes, score = table.codes[column, donors], table.scores[column, donors]
    shares = np.bincount(codes, mass) / mass.sum()
    shares[: table.words.get(column, 0)] = 0
    levels = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if column not in table.words and len(levels) <= _MOST_INDICATORS + 2:
        levels = levels[2:]  # The score tells the first two apart.
    levels = levels[:_MOST_INDICATORS, None]
    squares = [score**2 / 3] * (column in table.words)
    found = np.vstack([score, *squares, (codes == levels) / np.sqrt(shares[levels])])
    return np.asarray(found - (found @ mass / mass.sum())[:, None])


def predictions(
    codes: Codes, sizes: Indices, scores: Floats, seen: Floats, mass: Floats, bar: float
) -> Floats:
    """Fit `seen` on the last rows, which have `mass`, and return the predictions for all rows.

    Each of `scores` has a slope. Each predictor, and each pair of the first few, has level effects.
    What does not pass chance by `bar` standard deviations is left out: filled cells would repeat
    it, and the learner would take that for evidence.
    """
    first = codes.shape[1] - len(mass)
    codes, starts = _terms(codes, sizes)
    own = np.ascontiguousarray(codes[:, first:])
    held = np.concatenate(
        [np.bincount(c, mass, n) for c, n in zip(own, np.diff(starts), strict=True)],
        dtype=np.float64,
    )
    scores = scores - (scores[:, first:] @ mass / mass.sum())[:, None]
    weighted = scores[:, first:] * mass
    gram = weighted @ scores[:, first:].T
    fitted = np.zeros((len(seen), codes.shape[1]))
    for response, out in zip(seen, fitted, strict=True):
        residual, effects, slopes = response.copy(), np.zeros(starts[-1]), np.zeros(len(gram))
        for _ in range(2):
            residual += slopes @ scores[:, first:]
            slopes = _slopes(gram, weighted @ residual, mass @ residual**2, mass.sum(), bar)
            residual -= slopes @ scores[:, first:]
            backfit(own, starts, mass, held, residual, effects, bar)
            if not effects.any():
                break
        out[first:], out[:first] = response - residual, slopes @ scores[:, :first]
        out[:first] += effects[codes[:, :first] + starts[:-1, None]].sum(axis=0)
    return fitted


def _terms(codes: Codes, sizes: Indices) -> tuple[Codes, Indices]:
    """Return each row's cell in each term, and where each term's cells start among all."""
    cells, sizes = list(codes + np.int16(1)), sizes + 1
    counts = list(sizes)
    for a, b in combinations(range(min(len(sizes), _CROSSED)), 2):
        if sizes[a] * sizes[b] <= _MOST_CROSSED_CELLS:
            cells.append(cells[a] * np.int16(sizes[b]) + cells[b])
            counts.append(sizes[a] * sizes[b])
    return np.array(cells), np.cumsum([0, *counts])


def _slopes(gram: Floats, products: Floats, squares: float, size: float, bar: float) -> Floats:
    """Select slopes forward by least squares, sweeping each out of the normal equations.

    Those too weak to pass alone are taken if they pass together.
    """
    swept = np.column_stack([gram, products])
    floor, is_in = 1e-6 * gram.diagonal() + 1e-9, np.zeros(len(gram), bool)
    unexplained = squares - products @ np.linalg.solve(gram + np.diag(floor), products)
    for taken in range(len(gram)):
        left = swept.diagonal()
        is_open = ~is_in & (left > floor)
        gains = np.where(is_open, swept[:, -1] ** 2 / np.maximum(left, floor), 0)
        best, count = gains.argmax(), is_open.sum()
        alone = gains[best] * (size - taken - 2) / max(squares - gains[best], 1e-9)
        if bar and alone <= 1 + bar * 2**0.5:
            together = (squares - unexplained) * (size - taken - count - 1) / max(unexplained, 1e-9)
            if together <= count + bar * (2 * count) ** 0.5:
                break
            bar = 0
        if alone <= 1:
            break
        squares -= gains[best]
        line = swept[best] / left[best]
        swept -= swept[:, best, None] * line
        swept[best], is_in[best] = line, True
    return np.where(is_in, swept[:, -1], 0)
