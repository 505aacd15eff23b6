"""A number's base measure in some cases: how much of it lies in any range, and draws from it."""

import numpy as np

from keyless.core.cases import Cases, Factors, by_case
from keyless.core.linear import LinearForm
from keyless.core.network import Regression
from keyless.core.numbers import Numbers
from keyless.core.rows import Floats, Indices, Rows
from keyless.infer.mixture import mixture_of
from keyless.kernels.spreads import BEYOND, FACTOR, FIXED, SCORES, accumulate, masses, quantiles


def inside_bins(numbers: Numbers, form: LinearForm, rows: Rows) -> Floats:
    """Return a form's value in each row, or NaN if that is not within a level of several values."""
    values, (least, most) = np.round(form(rows), 9), numbers.extents
    is_inside = (numbers.least <= values) & (values <= numbers.most)
    for spike in least[least == most]:
        is_inside &= values != spike
    return np.where(is_inside, values, np.nan)


class RegressionMeasure:
    """A `Mixture`, placed in each of some cases by any regression.

    `outputs` are those of the regression's moments and classes, if they are at hand.
    """

    def __init__(
        self,
        numbers: Numbers,
        regression: Regression | None,
        rows: Rows | Cases,
        outputs: Floats | None = None,
    ) -> None:
        self.numbers, self._regression = numbers, regression
        self.mixture, self._size = mixture_of(numbers, regression), len(rows)
        self._centres, self._scales, self._ends = np.empty((0, 0)), np.empty(0), np.empty((1, 0))
        if not regression:
            return
        if outputs is None:
            factors = Factors.of([regression.moments, regression.classes])
            rows = Cases.of(rows, regression.columns, factors.axes)
            outputs = rows.evaluate(factors)
        self._centres, self._scales = np.log(outputs[:1], out=outputs[:1]), outputs[1]
        if regression.anchors or regression.atoms:
            self._follow(regression, Cases.of(rows), outputs[2 + regression.own_classes :])
        self._ends = np.empty((len(outputs) - 1, self._size))
        accumulate(outputs[2:], self._ends)

    def _follow(self, regression: Regression, cases: Cases, odds: Floats) -> None:
        """Place the anchors and atoms, and leave them no odds where they have no place."""
        centres, start = [self._centres[0]], 0
        forms = [(anchor.form, anchor.classes) for anchor in regression.anchors]
        for form, classes in forms + [(atom, 1) for atom in regression.atoms]:
            own, lines = cases.distinct(form.columns)
            values = inside_bins(self.numbers, form, own)
            odds[start : start + classes] *= by_case(~np.isnan(values), lines)
            if len(centres) <= len(forms):
                middle = self.numbers.middle(np.nan_to_num(values))
                values = np.interp(middle, regression.positions, regression.scores)
            centres.append(by_case(values, lines))
            start += classes
        self._centres = np.array(centres)

    @property
    def atoms(self) -> list[tuple[Floats, Floats]]:
        """Each atom's value and share in each case."""
        first = len(self.mixture.tables[0])
        shares = np.diff(self._ends[len(self._ends) - 1 - len(self._centres) + first :], axis=0)
        return list(zip(self._centres[first:], shares, strict=True))

    def of(self, spans: Floats, lines: Indices | None = None) -> Floats:
        """Return the (places, cases) masses of (fields, places, lines) spans.

        A case takes the line that `lines` gives it, or else its own, or the only one.
        """
        found = np.empty((spans.shape[1], self._size))
        if lines is None:
            lines = np.arange(self._size if spans.shape[2] > 1 else 0)
        masses(*self.mixture.tables, self._centres, self._scales, self._ends, spans, lines, found)
        return found

    def draw(self, spans: Floats, lines: Indices, cases: Indices, uniforms: Floats) -> Floats:
        """Return the value at each quantile, in its line of (fields, lines) spans and its case."""
        found, placed = np.empty((2, len(lines))), (self._centres, self._scales, self._ends)
        asked = spans, lines, cases, uniforms, self.mixture.curve
        quantiles(*self.mixture.tables, *placed, *asked, found)
        values = self.numbers.at(found[0])
        if self._regression and self._regression.atoms:
            np.copyto(values, found[1], where=~np.isnan(found[1]))
        return values

    def spread_below(self, positions: Floats) -> Floats:
        """Return (cases, places) mass under (lines, places), without atoms and single values."""
        spans = np.zeros((FIXED + 1, *positions.shape[::-1]))
        spans[SCORES], spans[SCORES + 1] = -BEYOND, self.mixture.scores(positions.T)
        spans[FACTOR] = 1
        return self.of(spans).T

    def classes_within(self, lows: Floats, highs: Floats) -> Floats:
        """Return (cases, classes): the share of each class and atom that lies in a case's range."""
        regression = self._regression
        assert regression
        scores, parts = self.mixture.scores(self.numbers.below(np.array([lows, highs]))), []
        for place, (residuals, classes) in enumerate(regression.spreads):
            gaps = (scores - self._centres[place]) / (1 if place else self._scales)
            # Counted in classes, the mass below a score says how far into which class it lies.
            ranks = np.linspace(0, classes, len(residuals))
            reached = np.interp(gaps, residuals, ranks)
            start, end = (reached[:, None] - np.arange(classes)[:, None]).clip(0, 1)
            parts.append(end - start)
        parts += [(lows <= values) & (values < highs) for values, _ in self.atoms]
        return np.ascontiguousarray((np.vstack(parts) * (np.diff(self._ends, axis=0) > 0)).T)
