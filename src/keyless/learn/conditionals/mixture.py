"""The mixture that a number's score follows: a regression, with any anchors and atoms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyless.core.linear import LinearForm
from keyless.core.network import Anchor, Curve, Product, Regression, Term, uniform
from keyless.core.numbers import Numbers
from keyless.core.odds import evaluate, quantile_levels
from keyless.core.rows import Floats, Indices
from keyless.infer.regression import RegressionMeasure
from keyless.learn.conditionals.anchors import Nearness, assigned, common_rates, without_rare
from keyless.learn.conditionals.bounds import Bounded
from keyless.learn.conditionals.residuals import FEWEST_ROWS, residuals_of
from keyless.learn.conditionals.scores import Scores
from keyless.learn.conditionals.terms import TermLearner

# A residual counts towards the scale as no more than this many times the mean one.
_LARGEST_RESIDUAL = 4
# A density is taken over this part of a level, on either side of a value.
_WINDOW = 0.003


def fit_mixture(learner: TermLearner, numbers: Numbers, bounded: Bounded) -> Regression | None:
    """Fit rows whose number lies in a bin. Return None if nothing is seen to move it."""
    child, rows = learner.child, learner.rows
    if len(rows) < FEWEST_ROWS or not learner.earlier:
        return None
    random = np.random.default_rng([learner.settings.seed % 2**63, child])
    scores = Scores(numbers, np.bincount(rows[child], rows.mass, numbers.size).astype(float))
    values = rows.values[child]
    stretch = numbers.stretch(values)
    score, width = scores.spread(stretch, random.random(len(rows)))
    location, residual = _located(learner, score)

    parents = sorted(location.columns.intersection(rows.values) - learner.settings.binned)
    rates = ((c, rate) for c in parents for rate in common_rates(values, rows.values[c]))
    forms = [*bounded.ends(), *(LinearForm({column: rate}) for column, rate in rates)]
    nearness = [Nearness.of(scores, form, rows, values, score, width) for form in forms]
    parts = assigned(residual, nearness, rows.mass, random.random(len(rows)))

    mixture = _Mixture(learner, bounded, scores, score, location, residual, forms, nearness)
    found, owners = mixture.fitted(parts)
    if found.anchors:
        # A step of stochastic EM, now that each row has odds and a scale of its own.
        parts = mixture.reassigned(found, owners, parts, stretch, random.random(len(rows)))
        found, _ = mixture.fitted(parts)
    return found if found.columns else None


def _located(learner: TermLearner, score: Floats) -> tuple[Product, Floats]:
    """Return the regression of a score, and its residuals."""
    location = learner.gaussian(score)
    return location, score - np.log(evaluate(location, learner.rows)[:, 0])


@dataclass(frozen=True, eq=False)
class _Mixture:
    """Fits the parts to which rows were `assigned`. `location` and `residual` are those of all."""

    learner: TermLearner
    bounded: Bounded
    scores: Scores
    score: Floats
    location: Product
    residual: Floats
    forms: Sequence[LinearForm]
    nearness: Sequence[Nearness]

    def fitted(self, parts: Indices) -> tuple[Regression, Indices]:
        """Return the mixture, and the part that each of its classes belongs to."""
        rows, codes = self.learner.rows, np.zeros(len(parts), np.int64)
        own = np.flatnonzero((parts == 0) | (np.count_nonzero(parts == 0) < FEWEST_ROWS))
        found, codes[own] = self._regression(own)
        owners, anchors, atoms = [0] * found.classes.width, [], []
        for place, (form, near) in enumerate(zip(self.forms, self.nearness, strict=True)):
            if (is_near := parts == 2 * place + 1).any():
                shape = residuals_of(near.gaps[is_near], rows.mass[is_near])
                anchors.append(Anchor(form, shape.quantiles, shape.classes))
                codes[is_near] = len(owners) + shape.codes
                owners += [2 * place + 1] * shape.classes
        for place, form in enumerate(self.forms):
            if (is_tied := parts == 2 * place + 2).any():
                atoms.append(form)
                codes[is_tied] = len(owners)
                owners.append(2 * place + 2)
        classes = Product(uniform(len(owners)).terms)
        found = replace(found, classes=classes, atoms=tuple(atoms), anchors=tuple(anchors))
        if found.columns:
            found = replace(found, classes=self._odds(found, codes))
        return found, np.array(owners)

    def reassigned(
        self, found: Regression, owners: Indices, parts: Indices, stretch: Floats, uniforms: Floats
    ) -> Indices:
        """Draw each row's part from its posterior. A row at an atom stays there."""
        numbers, rows = self.scores.numbers, self.learner.rows
        window = (stretch + np.array([[-1], [1]]) * _WINDOW).clip(0, numbers.size - 1e-9)
        low, high = numbers.at(window)
        within = RegressionMeasure(numbers, found, rows).classes_within(
            low, np.nextafter(high, np.inf)
        )
        is_spread = (owners == 0) | (owners % 2 == 1)
        posterior = within * evaluate(found.classes, rows) * is_spread
        drawn = owners[quantile_levels(posterior, uniforms)[0]]
        return without_rare(np.where((parts == 0) | (parts % 2 == 1), drawn, parts))

    def _regression(self, own: Indices) -> tuple[Regression, Indices]:
        """Fit location, scale and residuals to some rows, and return their classes too."""
        learner, score = self.learner.on(own), self.score[own]
        rows = learner.rows
        is_all = learner is self.learner
        location, residual = (self.location, self.residual) if is_all else _located(learner, score)
        sizes = np.abs(residual) / (np.average(np.abs(residual), weights=rows.mass) + 1e-12)
        scale = learner.gaussian(np.minimum(sizes, _LARGEST_RESIDUAL) - 1, is_link=False)
        shape = residuals_of(residual / evaluate(scale, rows)[:, 0], rows.mass)
        moments, classes = _side_by_side(location, scale), Product(uniform(shape.classes).terms)
        return Regression(*self.scores.map, moments, shape.quantiles, classes), shape.codes

    def _odds(self, found: Regression, codes: Indices) -> Product:
        """Given how much of each class a row's relations leave, the cut biases no odds."""
        rows, count, offset = self.learner.rows, found.classes.width, None
        if self.bounded.relations or found.atoms or found.anchors:
            measure = RegressionMeasure(self.scores.numbers, found, rows)
            offset = measure.classes_within(*self.bounded.range(rows))
            offset = np.maximum(offset, 0.01 * np.eye(count)[codes])
        return self.learner.classes(codes, count, offset)


def _side_by_side(first: Product, second: Product) -> Product:
    """Join two products of one output each into one of two."""
    terms: dict[tuple[int, ...], Term] = {}
    curves: dict[tuple[int, bytes], Curve] = {}
    for place, product in enumerate((first, second)):
        is_own = np.arange(2) == place
        for term in product.terms:
            before = terms[term.parents].values if term.parents in terms else 1
            terms[term.parents] = replace(term, values=np.where(is_own, term.values, 1) * before)
        for curve in product.curves:
            key = curve.parent, curve.knots.tobytes()
            before = curves[key].values if key in curves else 1
            curves[key] = replace(curve, values=np.where(is_own, curve.values, 1) * before)
    return Product(tuple(terms.values()), tuple(curves.values()))
