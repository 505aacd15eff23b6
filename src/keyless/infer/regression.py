"""A regression on some rows: how much of a number's base measure lies in any range."""

import numpy as np

from keyless.core.network import Regression
from keyless.core.numbers import Numbers
from keyless.core.odds import evaluate, normalised
from keyless.core.rows import Floats, Rows
from keyless.kernels.residuals import below, invert

# A density is taken over at least this part of a level, on either side.
_WINDOW = 0.01


class BaseMeasure:
    """That of a number without a regression: 1 in each level, spread as in the population.

    Limits and positions are (rows or 1, places).
    """

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers

    def below(self, limits: Floats) -> Floats:
        return self.numbers.below(limits)

    def around(self, levels: np.ndarray, lows: Floats, highs: Floats) -> Floats:
        """Return the mass of narrow spans, each in one level. None is quite empty."""
        return self._window(levels, lows, highs)[0]

    def _window(
        self, levels: np.ndarray, lows: Floats, highs: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the width of narrow spans in positions, and a wider window round each."""
        numbers = self.numbers
        start, end = numbers.below(lows), numbers.below(highs)
        first, last = np.maximum(start - _WINDOW, levels), np.minimum(end + _WINDOW, levels + 1)
        # A single value counts as a tiny span, of one length wherever it lies.
        tiny = 1e-12 * (numbers.most - numbers.least)
        slope = (last - first) / (numbers.at(last) - numbers.at(first) + 1e3 * tiny)
        return np.maximum(end - start, slope * tiny), first, last

    def draw(self, levels: np.ndarray, lows: Floats, highs: Floats, uniforms: Floats) -> Floats:
        """Return the value at a quantile of each row's span, which lies in one level."""
        start, end = (self.numbers.below(ends) for ends in (lows, highs))
        return self._at(levels, start + uniforms * (end - start))

    def _at(self, levels: np.ndarray, positions: Floats) -> Floats:
        return self.numbers.draw(levels, np.maximum(positions - levels, 0))


class RegressionMeasure(BaseMeasure):
    """1 in each level that is a single value, and 1 in all among the others."""

    def __init__(self, numbers: Numbers, regression: Regression, rows: Rows) -> None:
        self.numbers, self._regression = numbers, regression
        self._moments = evaluate(regression.moments, rows)
        self._moments[:, 0] = np.log(self._moments[:, 0])
        shares = normalised(evaluate(regression.classes, rows))
        classes = shares.shape[1] - len(regression.atoms)
        self._ends = shares[:, :classes] @ np.triu(np.ones((classes, classes + 1)), 1)
        least, most = numbers.extents
        self._spikes = least[least == most]
        self._is_spike = least == most
        self._atoms = [
            (np.round(atom(rows), 9), share)
            for atom, share in zip(regression.atoms, shares.T[classes:], strict=True)
        ]

    def below(self, limits: Floats) -> Floats:
        mass = self._continuous(self.numbers.below(limits)) + self._spikes.searchsorted(limits)
        for values, share in self._atoms:
            mass += share[:, None] * (values[:, None] < limits)
        return np.asarray(mass)

    def around(self, levels: np.ndarray, lows: Floats, highs: Floats) -> Floats:
        width, first, last = self._window(levels, lows, highs)
        density = (self._continuous(last) - self._continuous(first)) / (last - first)
        mass = np.where(self._is_spike[levels], 1, density + 1e-9) * width
        for values, share in self._atoms:
            mass += share[:, None] * ((lows <= values[:, None]) & (values[:, None] < highs))
        return np.asarray(mass)

    def draw(self, levels: np.ndarray, lows: Floats, highs: Floats, uniforms: Floats) -> Floats:
        regression = self._regression
        ends = self.numbers.below(np.column_stack([lows, highs]))
        start, end = self._continuous(ends).T
        inside = [share * ((lows <= values) & (values < highs)) for values, share in self._atoms]
        point = uniforms * sum(inside, end - start)
        scores = np.empty(len(uniforms))
        invert(start + point, self._moments, regression.residuals, self._ends, scores)
        positions = np.interp(scores, regression.scores, regression.positions)
        # Other terms can call for a level that the regression does not reach.
        evenly = ends[:, 0] + uniforms * (ends[:, 1] - ends[:, 0])
        positions = np.where(end - start > 1e-12, positions.clip(*ends.T), evenly)
        drawn, point = self._at(levels, positions), point - (end - start)
        for (values, _), share in zip(self._atoms, inside, strict=True):
            drawn = np.where((point >= 0) & (share > 0), values, drawn)
            point = point - share
        return drawn

    def _continuous(self, positions: Floats) -> Floats:
        regression = self._regression
        scores = np.interp(positions, regression.positions, regression.scores)
        # The ends of the column take whatever lies beyond them.
        scores[scores <= regression.scores[0]] = -1e9
        scores[scores >= regression.scores[-1]] = 1e9
        mass = np.empty((len(self._ends), positions.shape[1]))
        below(scores, self._moments, regression.residuals, self._ends, mass)
        return mass
