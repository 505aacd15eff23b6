"""A regression on some rows: how much of a number's base measure lies in any range."""

from typing import NamedTuple

import numpy as np

from keyless.core.linear import LinearForm
from keyless.core.network import Regression
from keyless.core.numbers import Numbers
from keyless.core.odds import Places, evaluate, normalised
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

    def below(self, limits: Floats, positions: Floats) -> Floats:
        """Return the mass under some limits, which lie at those positions."""
        return positions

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

    def draw(self, levels: np.ndarray, spans: Floats, ends: Floats, uniforms: Floats) -> Floats:
        """Return the value at a quantile of each row's span, which lies in one level.

        `spans` are (rows, 2) limits, and `ends` their positions.
        """
        return self._at(levels, ends[:, 0] + uniforms * (ends[:, 1] - ends[:, 0]))

    def _at(self, levels: np.ndarray, positions: Floats) -> Floats:
        return self.numbers.draw(levels, np.maximum(positions - levels, 0))


class _Spread(NamedTuple):
    """Scores that are location + scale * residual, as `kernels.residuals` takes them."""

    moments: Floats
    quantiles: Floats
    ends: Floats

    def below(self, scores: Floats) -> Floats:
        mass = np.zeros((len(self.ends), scores.shape[1]))
        below(scores, *self, mass)
        return mass


def inside_bins(numbers: Numbers, form: LinearForm, rows: Rows) -> Floats:
    """Return a form's value in each row, or NaN if that is not within a level of several values."""
    values, (least, most) = np.round(form(rows), 9), numbers.extents
    is_inside = (numbers.least <= values) & (values <= numbers.most)
    return np.where(is_inside & ~np.isin(values, least[least == most]), values, np.nan)


class RegressionMeasure(BaseMeasure):
    """1 in each level that is a single value, and 1 in all among the others."""

    def __init__(
        self, numbers: Numbers, regression: Regression, rows: Rows, places: Places | None = None
    ) -> None:
        self.numbers, self._regression = numbers, regression
        anchors, moments = regression.anchors, evaluate(regression.moments, rows, places)
        moments[:, 0] = np.log(moments[:, 0])
        forms = (*(anchor.form for anchor in anchors), *regression.atoms)
        values = [inside_bins(numbers, form, rows) for form in forms]
        widths = [
            regression.own_classes,
            *(a.classes for a in anchors),
            *[1] * len(regression.atoms),
        ]
        odds = evaluate(regression.classes, rows, places)
        for found, start, width in zip(values, np.cumsum(widths), widths[1:], strict=False):
            odds[np.isnan(found), start : start + width] = 0
        self._shares = normalised(odds)
        shares = np.split(self._shares, np.cumsum(widths)[:-1], axis=1)
        self._spreads = [_Spread(moments, regression.residuals, _ends(shares[0]))]
        for anchor, found, own in zip(anchors, values, shares[1:], strict=False):
            middle = numbers.middle(np.nan_to_num(found))
            location = np.interp(middle, regression.positions, regression.scores)
            moments = np.column_stack([location, np.ones(len(rows))])
            self._spreads.append(_Spread(moments, anchor.residuals, _ends(own)))
        self.atoms = [(v, s[:, 0]) for v, s in zip(values, shares[1:], strict=True)][len(anchors) :]
        least, most = numbers.extents
        self._spikes = least[least == most]
        self._is_spike = least == most

    def below(self, limits: Floats, positions: Floats) -> Floats:
        mass = self.spread_below(positions)
        if len(self._spikes):
            mass += self._spikes.searchsorted(limits)
        for values, share in self.atoms:
            mass += share[:, None] * (values[:, None] < limits)
        return np.asarray(mass)

    def around(self, levels: np.ndarray, lows: Floats, highs: Floats) -> Floats:
        width, first, last = self._window(levels, lows, highs)
        density = (self.spread_below(last) - self.spread_below(first)) / (last - first)
        mass = np.where(self._is_spike[levels], 1, density + 1e-9) * width
        for values, share in self.atoms:
            mass += share[:, None] * ((lows <= values[:, None]) & (values[:, None] < highs))
        return np.asarray(mass)

    def draw(self, levels: np.ndarray, spans: Floats, ends: Floats, uniforms: Floats) -> Floats:
        regression, (lows, highs), limits = self._regression, spans.T, self._scores(ends)
        reached = [spread.below(limits).T for spread in self._spreads]
        masses = [end - start for start, end in reached]
        inside = [share * ((lows <= values) & (values < highs)) for values, share in self.atoms]
        point, scores = uniforms * sum(masses + inside), np.zeros(len(uniforms))
        for spread, (start, _), mass in zip(self._spreads, reached, masses, strict=True):
            found = np.empty(len(uniforms))
            invert(start + point, *spread, found)
            scores, point = np.where((point >= 0) & (mass > 0), found, scores), point - mass
        positions = np.interp(scores, regression.scores, regression.positions)
        # Other terms can call for a level that the regression does not reach.
        evenly = ends[:, 0] + uniforms * (ends[:, 1] - ends[:, 0])
        drawn = self._at(levels, np.where(sum(masses) > 1e-12, positions.clip(*ends.T), evenly))
        for (values, _), share in zip(self.atoms, inside, strict=True):
            drawn = np.where((point >= 0) & (share > 0), values, drawn)
            point = point - share
        return drawn

    def spread_below(self, positions: Floats) -> Floats:
        """Return the mass under each position, without that of atoms and single values."""
        scores = self._scores(positions)
        mass = np.zeros((len(self._shares), scores.shape[1]))
        for spread in self._spreads:
            below(scores, *spread, mass)
        return mass

    def classes_within(self, lows: Floats, highs: Floats) -> Floats:
        """Return (rows, classes): the share of each class and atom that lies in a row's range."""
        scores, parts = self._scores(self.numbers.below(np.column_stack([lows, highs]))), []
        for spread in self._spreads:
            # Counted in classes, the mass below a score says how far into which class it lies.
            classes = np.arange(spread.ends.shape[1], dtype=float)
            ranks = spread._replace(ends=np.tile(classes, (len(lows), 1))).below(scores)
            parts.append(np.diff((ranks[:, :, None] - classes[:-1]).clip(0, 1), axis=1)[:, 0])
        parts += [(lows <= values) & (values < highs) for values, _ in self.atoms]
        return np.asarray(np.column_stack(parts) * (self._shares > 0))

    def _scores(self, positions: Floats) -> Floats:
        regression = self._regression
        scores: Floats = np.interp(positions, regression.positions, regression.scores)
        # The ends of the column take whatever lies beyond them.
        scores[scores <= regression.scores[0]] = -1e9
        scores[scores >= regression.scores[-1]] = 1e9
        return scores


def _ends(shares: Floats) -> Floats:
    classes = shares.shape[1]
    return shares @ np.triu(np.ones((classes, classes + 1)), 1)
