"""Finding columns that are sums or differences of others, up to rounding.

Each column is regressed on those of less variance, by a Cholesky factorisation. Slips hide an
equation, but stand out by their Mahalanobis distance. So the furthest rows are set aside and the
rest tried again, as in the concentration steps of a minimum covariance determinant.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from keyless.core.rows import Floats, Indices
from keyless.learn.relations.relation import Linear, roundest
from keyless.learn.relations.sample import SPARE_ROWS, Sample, distinct_columns
from keyless.learn.relations.slips import BLUR, CLEAR, SLIPS, blur_of, is_kept, summed


def equations(sample: Sample) -> list[Linear]:
    """Return equations that the rows keep, of which none follows from the others."""
    blurs = np.array([blur_of(sample.codebook, column) for column in sample.columns])
    noise = sample.steps**2 / 12 + blurs**2 * np.array([h @ h / len(h) for h in sample.ordered])
    is_common = sample.unusual_counts > SLIPS * len(sample.drawn)
    found: dict[int, Linear] = {}
    for places, kept in _groups(sample, found):
        fewest, inflations = max(len(kept) / 2, len(places) + SPARE_ROWS), np.zeros(len(noise))
        while len(kept) >= fewest and len(places := _without(places, found)) > 1:
            fit = _Regressions(sample.values[places].take(kept, axis=1), noise[places])
            for members in fit.dependent_sets():
                if equation := _equation(sample, places[members], kept):
                    found[int(places[members[-1]])] = equation
            # Another step is worth taking only if the last brought some column much nearer.
            free = places[fit.free]
            if not (fit.inflations > 2 * inflations[free]).any():
                break
            inflations[:] = np.inf
            inflations[free] = fit.inflations
            nearest = fit.distances().argsort(kind="stable")[: int(len(kept) * (1 - CLEAR * SLIPS))]
            # A rare part's rows are set aside as slips are, and the part is added afterwards.
            kept, places = kept[np.sort(nearest)], places[is_common[places]]
    return list(found.values())


def _without(places: Indices, settled: Collection[int]) -> Indices:
    return np.array([place for place in places.tolist() if place not in settled], np.int64)


def _groups(sample: Sample, settled: Collection[int]) -> Iterator[tuple[Indices, Indices]]:
    """Yield sets of columns, each with the observations that hold all of it.

    One set serves unless gaps or width leave too few rows. Each column is then tried with its
    neighbours, and so too is any that gaps cost most of its rows.
    """
    is_complete, count = sample.is_held.all(axis=0), len(sample.columns)
    if is_enough := np.count_nonzero(is_complete & sample.is_first) >= count + SPARE_ROWS:
        yield np.arange(count), np.flatnonzero(is_complete)
    if is_enough and 2 * is_complete.sum() >= len(is_complete):
        return
    tried = set()
    for nearest in sample.neighbours:
        places = _without(nearest, settled)
        held = list(accumulate(sample.is_held[places], np.logical_and))
        size = sum(np.count_nonzero(own) >= 2 * (n + SPARE_ROWS) for n, own in enumerate(held))
        if size > 1 and (group := frozenset(places[:size].tolist())) not in tried:
            tried.add(group)
            yield places[:size], np.flatnonzero(held[size - 1])[: 2 * SPARE_ROWS * len(nearest)]


class _Regressions:
    """Of each column on those of less variance, among (columns, rows) values.

    Attributes:
        free: The columns that are no linear function of earlier ones.
        inflations: Their variance inflation factors.
    """

    def __init__(self, values: Floats, noise: Floats) -> None:
        is_varied = np.ptp(values, axis=1) > 0
        values -= values.mean(axis=1, keepdims=True)
        products, self._centred = values @ values.T / values.shape[1], values
        spread = np.sqrt(products.diagonal())
        order = spread.round(12).argsort(kind="stable")
        self._order = order = order[is_varied[order]]
        self._spread, self._floor = spread[order], BLUR**2 * max(len(order), 1)
        self._correlations = products[order].take(order, 1) / (self._spread[:, None] * self._spread)
        self._whitening = self._whitened(self._correlations)
        squares = self._whitening**2
        is_rounding = squares @ (noise[order] / self._spread**2) >= 1 / 2
        is_exact = squares.sum(axis=1) * self._floor >= 1 / 2
        self._is_free = ~(is_exact | (is_rounding & (squares.diagonal() >= CLEAR**2)))
        if not self._is_free.all():
            self._whitening = self._whitened(self._correlations[self._is_free][:, self._is_free])
        self.free, self.inflations = order[self._is_free], (self._whitening**2).sum(axis=0)

    def _whitened(self, correlations: Floats) -> Floats:
        from scipy.linalg.lapack import dtrtri

        factor = np.linalg.cholesky(correlations + self._floor * np.eye(len(correlations)))
        return np.asarray(dtrtri(factor, lower=True)[0] if len(factor) else factor)

    def dependent_sets(self) -> Iterator[Indices]:
        """Yield each set of columns whose last is a linear function of the others."""
        (places,) = (~self._is_free).nonzero()
        counts = self._is_free.cumsum()[places]
        projected = self._correlations[places][:, self._is_free] @ self._whitening.T
        projected *= np.arange(len(self.free)) < counts[:, None]
        slopes = projected @ self._whitening
        residuals = (1 - (projected**2).sum(axis=1)).clip(0)
        residuals += self._floor * (1 + (slopes**2).sum(axis=1))
        residuals /= np.maximum(self._centred.shape[1] - counts, 1)
        variances = residuals[:, None] * (self._whitening**2).cumsum(axis=0)[counts - 1]
        for place, is_member in zip(places, slopes**2 > CLEAR**2 * variances, strict=True):
            yield np.append(self.free[is_member], self._order[place])

    def distances(self) -> Floats:
        scores = self._centred[self.free] / self._spread[self._is_free, None]
        whitened = self._whitening.astype(np.float32) @ scores.astype(np.float32)
        return np.asarray(np.einsum("ij,ij->j", whitened, whitened))


def _equation(sample: Sample, places: Indices, kept: Indices) -> Linear | None:
    """Put round coefficients on a set of columns, from some observations, and check them on all."""
    if len(places) < 2:
        return None
    held, is_binned = sample.values[places].take(kept, axis=1), sample.is_binned[places]
    # Rare columns agree by chance, and so do those that merely repeat a few groups' figures.
    if np.sort(sample.is_unusual[places].take(kept, axis=1).sum(axis=1))[-2] < SPARE_ROWS:
        return None
    if is_binned.any() and (held := distinct_columns(held)).shape[1] < len(places) + SPARE_ROWS:
        return None
    centred, size = held - held.mean(axis=1, keepdims=True), held.shape[1]
    spread = centred.std(axis=1)
    inverse = np.linalg.pinv(centred[:-1].T / spread[:-1]) / spread[:-1, None]
    slopes = inverse @ centred[-1]
    residual = (centred[-1] - slopes @ centred[:-1]).std() * np.sqrt(size / (size - len(places)))
    errors, sizes = residual * np.linalg.norm(inverse, axis=1), np.abs(slopes) + 1e-300
    # Rounding in the other columns also pulls their slopes towards zero.
    errors = CLEAR * errors + size * errors**2 / sizes + 1e-9 * sizes
    weights = np.array([*(-_round(s, e) for s, e in zip(slopes, errors, strict=True)), 1])
    is_plain = (np.abs(weights) == 1).all()
    if not (is_plain or is_binned[-1]) or (np.abs(weights) * spread).min() <= CLEAR * residual:
        return None
    # A month is 30.4 days only roughly, which is not rounding; nor is a count that is one out.
    is_rounded = is_binned | (is_plain & ~sample.is_flag[places] & (np.ptp(weights @ held) > BLUR))
    rounding = np.abs(weights) @ (sample.steps[places] * is_rounded)
    middle = float(np.median(weights @ held))
    terms = dict(zip(places.tolist(), weights.tolist(), strict=True))
    terms = _with_rare_parts(sample, terms, middle, CLEAR * residual)
    equation = Linear(sample.by_position(terms), subject=sample.columns[places[-1]])
    bounded = _bounded(sample, equation, middle, rounding)
    return next((found for found in bounded if is_kept(sample.rows, sample.codebook, found)), None)


def _with_rare_parts(
    sample: Sample, terms: dict[int, float], middle: float, slack: float
) -> dict[int, float]:
    """Add the columns that are zero in the rows that a sum was fitted on, and mend others."""
    parts = np.array([*terms.values()])[:, None] * sample.values[[*terms]]
    gaps, slacks = parts.sum(axis=0) - middle, slack + BLUR * np.abs(parts).sum(axis=0)
    if not (is_off := np.abs(gaps) > slacks).any():
        return terms
    inside, unusual = sample.is_unusual[:, is_off].sum(axis=1), sample.unusual_counts
    # Twice over, since a row may hold two rare parts.
    for place in np.flatnonzero((2 * inside > unusual) & (sample.medians == 0)).tolist() * 2:
        for sign in () if place in terms else (-1.0, 1.0):
            trial = gaps + sign * sample.values[place]
            if (np.abs(trial) <= slacks).sum() > (np.abs(gaps) <= slacks).sum():
                gaps, terms = trial, terms | {place: sign}
                break
    return terms


def _bounded(sample: Sample, equation: Linear, middle: float, rounding: float) -> Iterator[Linear]:
    """Yield an equation as exact, and then with the bounds that rounding can account for."""
    total, _, error = summed(sample.rows, sample.codebook, equation.weights)
    for width in dict.fromkeys((0.0, rounding)):
        is_near = np.abs(total - middle) <= width + 2 * error + 1e-13 * abs(middle)
        if not is_near.any():
            continue
        if np.ptp(total[is_near]) > width > 0:
            is_near &= np.abs(total - total[is_near].mean()) <= width / 2 + error
        low = float((total + error).min(where=is_near, initial=np.inf))
        high = float((total - error).max(where=is_near, initial=-np.inf))
        if -np.inf < high <= low:
            yield replace(equation, low=(constant := roundest(high, low)[0]), high=constant)
        elif low < high:
            room = (high - low) / 8
            low, high = roundest(low - room, low)[0], roundest(high, high + room)[0]
            yield replace(equation, low=low, high=high)


def _round(slope: float, error: float) -> float:
    """Return the simplest number within some error: 12, or 1/12."""
    if abs(abs(slope) - 1) <= max(error, 1e-3):
        return float(np.sign(slope))
    if abs(slope) < 1 and abs(1 / round(1 / slope) - slope) <= error:
        return 1 / round(1 / slope)
    return roundest(slope - error, slope + error)[0]
