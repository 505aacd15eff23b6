"""The working model that says which rows are alike: sparse, additive and fitted by backfitting."""

from itertools import combinations

import numpy as np

from keyless.core.rows import Codes, Floats, Indices
from keyless.kernels.additive import backfit, masses, select_slopes
from keyless.kernels.lanes import in_lanes
from keyless.learn.gaps.table import MOST_CLASSES, Table

_MOST_INDICATORS = 3
_CROSSED = 4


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

    Each of `scores`, which are centred in place, has a slope. Each predictor, and each pair of the
    first few, has level effects. What does not pass chance by `bar` standard deviations is left
    out: filled cells would repeat it, and the learner would take that for evidence.
    """
    first, width, roots = codes.shape[1] - len(mass), in_lanes(len(seen)), np.sqrt(mass)
    cells, starts = _terms(codes, sizes)
    held, effects, size = np.zeros(starts[-1]), np.zeros((starts[-1], width)), float(mass.sum())
    masses(cells, starts, mass, held)
    scores -= (scores[:, first:] @ mass / size)[:, None]
    weighted = scores[:, first:] * roots
    gram, slopes = weighted @ weighted.T, np.zeros((width, len(scores)))
    residuals, linear = np.zeros((2, codes.shape[1], width))
    answers = residuals[first:].T[: len(seen)]
    answers[:] = seen
    for turn in range(2):
        if turn:
            residuals += linear
        own = np.multiply(answers, roots, order="C")
        for products, response, out in zip(own @ weighted.T, own, slopes, strict=False):
            select_slopes(gram, products, response @ response, size, bar, out)
        residuals -= np.matmul(scores.T, slopes.T, out=linear)
        squares = (mass @ residuals[first:] ** 2)[: len(seen)]
        backfit(cells, starts, mass, held, squares, residuals, effects, bar)
        if not effects.any():
            break
    answers -= seen
    return np.negative(residuals.T[: len(seen)], order="C")


def _terms(codes: Codes, sizes: Indices) -> tuple[Codes, Indices]:
    """Return each row's cell in each term, and where each term's cells start among all."""
    counts = (sizes + 1).tolist()
    leading = combinations(range(min(len(sizes), _CROSSED)), 2)
    pairs = [(a, b) for a, b in leading if counts[a] * counts[b] <= MOST_CLASSES]
    cells = np.empty((len(codes) + len(pairs), codes.shape[1]), np.int16)
    np.add(codes, 1, out=cells[: len(codes)])
    for line, (a, b) in zip(cells[len(codes) :], pairs, strict=True):
        np.add(cells[a] * counts[b], cells[b], out=line)
    return cells, np.array([0, *counts, *(counts[a] * counts[b] for a, b in pairs)]).cumsum()
