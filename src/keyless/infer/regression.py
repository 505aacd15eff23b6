"""A regression on some cases: how much of a number's base measure lies in any range.

Limits and positions are (places, lines). A case takes the line that `lines` gives it, or else its
own, or the only one. Masses are (places, cases).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from keyless.core.cases import Cases, Factors, by_case
from keyless.core.linear import LinearForm
from keyless.core.network import Regression
from keyless.core.numbers import Numbers
from keyless.core.rows import Floats, Indices, Rows
from keyless.kernels.spreads import BEYOND, below, invert

# A density is taken over at least this part of a level, on either side.
_WINDOW = 0.01


class Spans(NamedTuple):
    """Ranges of numbers, each in one level. `limits` and `positions` are (2, spans)."""

    levels: Indices
    limits: Floats
    positions: Floats


class Narrow(NamedTuple):
    """(places, lines) narrow spans, with their widths in positions and a wider window round each.

    None is quite empty.
    """

    levels: Indices
    lows: Floats
    highs: Floats
    widths: Floats
    windows: Floats

    @classmethod
    def of(cls, numbers: Numbers, levels: Indices, lows: Floats, highs: Floats) -> "Narrow":
        start, end = numbers.below(np.array([lows, highs]))
        windows = np.array(
            [np.maximum(start - _WINDOW, levels), np.minimum(end + _WINDOW, levels + 1)]
        )
        # A single value counts as a tiny span, of one length wherever it lies.
        tiny, (least, most) = 1e-12 * (numbers.most - numbers.least), numbers.at(windows)
        slope = (windows[1] - windows[0]) / (most - least + 1e3 * tiny)
        return cls(levels, lows, highs, np.maximum(end - start, slope * tiny), windows)


class BaseMeasure:
    """That of a number without a regression: 1 in each level, spread as in the population."""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers

    def below(self, limits: Floats, positions: Floats, lines: Indices | None = None) -> Floats:
        """Return the mass under some limits, which lie at those positions."""
        return by_case(positions, lines)

    def around(self, spans: Narrow, lines: Indices | None = None) -> Floats:
        """Return the mass of some narrow spans."""
        return by_case(spans.widths, lines)

    def draw(self, spans: Spans, lines: Indices, cases: Indices, uniforms: Floats) -> Floats:
        """Return the value at each quantile, in its line of the spans and in its case."""
        start, end = spans.positions.take(lines, axis=1)
        return self._at(spans.levels[lines], start + uniforms * (end - start))

    def _at(self, levels: Indices, positions: Floats) -> Floats:
        return self.numbers.at(positions.clip(levels, levels + (1 - 1e-11)))


class _Spread(NamedTuple):
    """Scores that are location + scale * residual, as `kernels.spreads` takes them."""

    moments: Floats
    quantiles: Floats
    ends: Floats


def inside_bins(numbers: Numbers, form: LinearForm, rows: Rows) -> Floats:
    """Return a form's value in each row, or NaN if that is not within a level of several values."""
    values, (least, most) = np.round(form(rows), 9), numbers.extents
    is_inside = (numbers.least <= values) & (values <= numbers.most)
    for spike in least[least == most]:
        is_inside &= values != spike
    return np.where(is_inside, values, np.nan)


class RegressionMeasure(BaseMeasure):
    """1 in each level that is a single value, and 1 in all among the others.

    `outputs` are those of the regression's moments and classes, if they are at hand.
    """

    def __init__(
        self,
        numbers: Numbers,
        regression: Regression,
        rows: Rows | Cases,
        outputs: Floats | None = None,
    ) -> None:
        self.numbers, self._regression = numbers, regression
        if outputs is None:
            factors = Factors.of([regression.moments, regression.classes])
            rows = Cases.of(rows, regression.columns, factors.axes)
            outputs = rows.evaluate(factors)
        cases, anchors = Cases.of(rows), regression.anchors
        moments, odds = [outputs[:2]], outputs[2:]
        np.log(outputs[0], out=outputs[0])
        widths = (regression.own_classes, *(anchor.classes for anchor in anchors))
        start, atoms = widths[0], []
        for place, form in enumerate((*(anchor.form for anchor in anchors), *regression.atoms), 1):
            own, lines = cases.distinct(form.columns)
            values, width = inside_bins(numbers, form, own), (*widths, 1)[min(place, len(widths))]
            odds[start : start + width] *= by_case(~np.isnan(values), lines)
            if place < len(widths):
                middle = numbers.middle(np.nan_to_num(values))
                location = np.interp(middle, regression.positions, regression.scores)
                moments.append(np.array([by_case(location, lines), np.ones(len(cases))]))
            else:
                atoms.append((by_case(values, lines), start))
            start += width
        odds *= 1 / (odds.sum(axis=0) + 1e-300)
        self._shares, self.atoms = odds, [(values, odds[place]) for values, place in atoms]
        self._spreads, start = list[_Spread](), 0
        residuals = regression.residuals, *(anchor.residuals for anchor in anchors)
        for found, quantiles, width in zip(moments, residuals, widths, strict=True):
            ends = _summing(width) @ odds[start : start + width]
            self._spreads.append(_Spread(found, np.array(quantiles), ends))
            start += width
        least, most = numbers.extents
        self._is_spike, self._spikes = least == most, least[least == most]
        self._cases = np.arange(len(cases))

    def below(self, limits: Floats, positions: Floats, lines: Indices | None = None) -> Floats:
        mass = self._below(self._spreads, positions, lines)
        if len(self._spikes):
            mass += by_case(self._spikes.searchsorted(limits).astype(float), lines)
        for values, share in self.atoms:
            mass += share * (values < by_case(limits, lines))
        return mass

    def around(self, spans: Narrow, lines: Indices | None = None) -> Floats:
        first, last = spans.windows
        reached = self._below(self._spreads, np.concatenate(spans.windows), lines)
        is_spike = self._is_spike[spans.levels]
        mass = reached[len(first) :] - reached[: len(first)]
        mass *= by_case(spans.widths / (last - first) * ~is_spike, lines)
        mass += by_case(spans.widths * np.where(is_spike, 1, 1e-9), lines)
        for values, share in self.atoms:
            is_inside = by_case(spans.lows, lines) <= values
            mass += share * (is_inside & (values < by_case(spans.highs, lines)))
        return mass

    def draw(self, spans: Spans, lines: Indices, cases: Indices, uniforms: Floats) -> Floats:
        reached = [self._below([spread], spans.positions, lines, cases) for spread in self._spreads]
        atoms = [(values[cases], share[cases]) for values, share in self.atoms]
        for values, share in atoms:
            share *= (spans.limits[0][lines] <= values) & (values < spans.limits[1][lines])
        masses = [end - start for start, end in reached] + [share for _, share in atoms]
        points, (start, end) = uniforms * sum(masses), spans.positions.take(lines, axis=1)
        # Other terms can call for a level that the regression does not reach.
        positions = start + uniforms * (end - start)
        curve = np.array(self._regression.scores), np.array(self._regression.positions)
        for spread, own in zip(self._spreads, reached, strict=True):
            invert(own, points, cases, *spread, *curve, positions)
        drawn = self._at(spans.levels[lines], positions.clip(start, end))
        for values, share in atoms:
            drawn = np.where((points >= 0) & (share > 0), values, drawn)
            points -= share
        return drawn

    def spread_below(self, positions: Floats) -> Floats:
        """Return (cases, places) mass under (lines, places), without atoms and single values."""
        return self._below(self._spreads, positions.T).T

    def classes_within(self, lows: Floats, highs: Floats) -> Floats:
        """Return (cases, classes): the share of each class and atom that lies in a case's range."""
        positions, parts = self.numbers.below(np.array([lows, highs])), []
        for spread in self._spreads:
            # Counted in classes, the mass below a score says how far into which class it lies.
            classes = np.arange(len(spread.ends), dtype=float)[:, None]
            ranks = self._below([spread._replace(ends=classes.repeat(len(lows), 1))], positions)
            parts.append(np.diff((ranks[:, None] - classes[:-1]).clip(0, 1), axis=0)[0])
        parts += [(lows <= values) & (values < highs) for values, _ in self.atoms]
        return np.ascontiguousarray((np.vstack(parts) * (self._shares > 0)).T)

    def _below(
        self,
        spreads: list[_Spread],
        positions: Floats,
        lines: Indices | None = None,
        cases: Indices | None = None,
    ) -> Floats:
        regression, cases = self._regression, self._cases if cases is None else cases
        scores = np.interp(np.ascontiguousarray(positions), regression.positions, regression.scores)
        # The ends of the column take whatever lies beyond them.
        scores[scores <= regression.scores[0]] = -BEYOND
        scores[scores >= regression.scores[-1]] = BEYOND
        mass = np.zeros((len(scores), len(cases)))
        for spread in spreads:
            below(scores, cases if lines is None else lines, cases, *spread, mass)
        return mass


@cache
def _summing(classes: int) -> Floats:
    """Return the matrix that turns shares into the share below each class, and that of all."""
    return np.tri(classes + 1, classes, -1)
