"""Finding columns that are sums or differences of others, up to rounding.

Each column is regressed on those of less variance, by a Cholesky factorisation that sets aside
any column whose residual is no more than rounding.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keyless.core.rows import Floats, Indices
from keyless.learn.relations.relation import Linear, roundest
from keyless.learn.relations.sample import Sample, blur_of, numbers_in, summed

# Rows beyond those that any coefficients would fit, and rows in which each column must matter.
_SPARE_ROWS = 10
# In standard errors: how far a coefficient is from zero, and a term's spread from the rounding.
_CLEAR = 5
_MOST_NEIGHBOURS = 24
_FLOAT_ERROR = 1e-12


def equations(sample: Sample) -> list[Linear]:
    """Return equations that all the rows keep, of which none follows from the others."""
    values = _with_extremes(sample)
    blurs = np.array([blur_of(sample.codebook, column) for column in sample.columns])
    noise = sample.steps**2 / 12 + blurs**2 * np.nanmean(values**2, axis=1)
    found: dict[int, Linear] = {}
    for places, complete in _groups(values, found):
        held = values[np.ix_(places, complete)]
        for members in _dependent_sets(held, noise[places]):
            if equation := _equation(sample, places[members], values):
                found[int(places[members[-1]])] = equation
    return list(found.values())


def _with_extremes(sample: Sample) -> Floats:
    """Add a row of each column's top level, so that a part which is rarely above zero shows."""
    rows, codebook = sample.rows, sample.codebook
    if len(rows) <= len(sample.drawn):
        chosen = rows
    else:
        levels = {c: codebook.columns[c].require_numbers().size for c in sample.columns}
        tops = [(rows[column] == count - 1).argmax() for column, count in levels.items()]
        chosen = rows.take(np.union1d(tops, np.arange(len(sample.drawn))))
    return np.array([numbers_in(chosen, codebook, column) for column in sample.columns])


def _groups(values: Floats, settled: dict[int, Linear]) -> Iterator[tuple[Indices, Indices]]:
    """Yield sets of columns, each with the rows that hold all of it.

    One set serves unless gaps or width leave too few rows. Each column is then tried with those
    of the greatest partial correlation, and so too is any that gaps cost most of its rows.
    """
    is_held = ~np.isnan(values)
    complete = np.flatnonzero(is_held.all(axis=0))
    if is_enough := len(complete) >= len(values) + _SPARE_ROWS:
        yield np.arange(len(values)), complete
    if is_enough and 2 * len(complete) >= values.shape[1]:
        return
    scores = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    scores /= np.linalg.norm(scores, axis=1, keepdims=True)
    precision = np.linalg.inv(scores @ scores.T + 0.01 * np.eye(len(values)))
    closeness = np.abs(precision) / np.sqrt(precision.diagonal())
    for nearest in (-closeness).argsort(axis=1)[:, :_MOST_NEIGHBOURS]:
        places = nearest[~np.isin(nearest, list(settled))]
        kept = np.logical_and.accumulate(is_held[places])
        size = np.count_nonzero(kept.sum(axis=1) >= 2 * np.arange(len(places)) + 2 * _SPARE_ROWS)
        if size > 1:
            yield places[:size], np.flatnonzero(kept[size - 1])[: 20 * _MOST_NEIGHBOURS]


def _dependent_sets(values: Floats, noise: Floats) -> Iterator[Indices]:
    """Yield each set of columns whose last is a linear function of the others."""
    centred = values - values.mean(axis=1, keepdims=True)
    spread, size = centred.std(axis=1), values.shape[1]
    order = np.array([p for p in spread.round(12).argsort(kind="stable") if np.ptp(values[p])], int)
    scores, noise = centred[order] / spread[order, None], noise[order] / spread[order] ** 2
    correlations = scores @ scores.T / size
    inverse, inflation = np.zeros(correlations.shape), np.zeros(len(order))
    for place in range(len(order)):
        projected = inverse[:place, :place] @ correlations[place, :place]
        slopes = projected @ inverse[:place, :place]
        residual = max(1 - projected @ projected, 0)
        floor = _FLOAT_ERROR * (1 + slopes @ slopes)
        rounding = min(2 * (noise[place] + slopes**2 @ noise[:place]), _CLEAR**-2)
        if residual <= rounding + floor:
            variances = (residual + floor) * inflation[:place] / max(size - place, 1)
            (members,) = (slopes**2 > _CLEAR**2 * variances).nonzero()
            yield order[[*members, place]]
        else:
            inverse[place, : place + 1] = np.append(-slopes, 1) / np.sqrt(residual)
            inflation += inverse[place] ** 2


def _equation(sample: Sample, places: Indices, values: Floats) -> Linear | None:
    """Put round coefficients on a set of columns, and check them on all the rows."""
    held = values[places][:, ~np.isnan(values[places]).any(axis=0)]
    centred, size = held - held.mean(axis=1, keepdims=True), held.shape[1]
    spread = centred.std(axis=1)
    unusual = (held != np.median(held, axis=1, keepdims=True)).sum(axis=1)
    is_binned = sample.is_binned[places]
    # Rare columns agree by chance, and so do those that merely repeat a few groups' figures.
    if len(places) < 2 or np.sort(unusual)[-2] < _SPARE_ROWS:
        return None
    if is_binned.any() and np.unique(held, axis=1).shape[1] < len(places) + _SPARE_ROWS:
        return None
    inverse = np.linalg.pinv(centred[:-1].T / spread[:-1]) / spread[:-1, None]
    slopes = inverse @ centred[-1]
    residual = (centred[-1] - slopes @ centred[:-1]).std() * np.sqrt(size / (size - len(places)))
    errors, sizes = residual * np.linalg.norm(inverse, axis=1), np.abs(slopes) + 1e-300
    # Rounding in the other columns also pulls their slopes towards zero.
    errors = _CLEAR * errors + size * errors**2 / sizes + 1e-9 * sizes
    weights = np.array([*(-_round(s, e) for s, e in zip(slopes, errors, strict=True)), 1])
    is_plain = (np.abs(weights) == 1).all()
    if not (is_plain or is_binned[-1]) or (np.abs(weights) * spread).min() <= _CLEAR * residual:
        return None
    by_position = sample.by_position(dict(zip(places, weights, strict=True)))
    total, error = summed(sample.rows, sample.codebook, by_position)
    low, high = float(np.nanmin(total + error)), float(np.nanmax(total - error))
    equation = Linear(by_position, subject=sample.columns[places[-1]])
    if high <= low:
        return replace(equation, low=(constant := roundest(high, low)[0]), high=constant)
    # A month is 30.4 days only roughly, which is not rounding.
    if (width := high - low) > np.abs(weights) @ (sample.steps[places] * (is_binned | is_plain)):
        return None
    return replace(
        equation, low=roundest(low - width / 8, low)[0], high=roundest(high, high + width / 8)[0]
    )


def _round(slope: float, error: float) -> float:
    """Return the simplest number within some error: 12, or 1/12."""
    if abs(abs(slope) - 1) <= max(error, 1e-3):
        return float(np.sign(slope))
    if abs(slope) < 1 and abs(1 / round(1 / slope) - slope) <= error:
        return 1 / round(1 / slope)
    return roundest(slope - error, slope + error)[0]
