"""The conditional of a binned number: a regression on its normal scores, tilted level by level.

docs/numbers.md describes the model. Every term in it is chosen and shrunk by the `TermLearner`.
"""

from dataclasses import replace

import numpy as np

from keyless.core.ipf import level_factors
from keyless.core.linear import LinearForm
from keyless.core.network import Conditional, Product, Regression, Term, uniform
from keyless.core.numbers import Numbers
from keyless.infer.distribution import base_measure
from keyless.learn.calibrate import fitted_counts, tilted
from keyless.learn.collapse import thinned
from keyless.learn.conditionals.bounds import Bounded
from keyless.learn.conditionals.mixture import fit_mixture
from keyless.learn.conditionals.scores import Scores, recalibrated
from keyless.learn.conditionals.terms import TermLearner
from keyless.learn.recount import matched_to_all

_SAMPLE_ROWS = 100_000


def fit_number(learner: TermLearner) -> Conditional:
    """Fit a binned child: in a long table on a sample, and then to the counts of all rows."""
    rows, child = learner.rows, learner.child
    if len(rows) <= 2 * _SAMPLE_ROWS:
        return _fitted(learner)
    learner = replace(learner, rows=thinned(rows, _SAMPLE_ROWS))
    return matched_to_all(Bounded(learner).network(_fitted(learner)), child, learner.rows, rows)


def _fitted(learner: TermLearner) -> Conditional:
    """Rows that lack the exact number inform the odds of its levels alone."""
    rows, child, sizes = learner.rows, learner.child, learner.sizes
    numbers = learner.settings.scales[child].numbers
    assert numbers
    bounded = Bounded(learner)
    node = replace(uniform(sizes[child]), bounded_by=bounded.by)
    equation = bounded.equation()
    is_in_bin = np.append(np.not_equal(*numbers.extents), False).take(rows[child], mode="clip")
    placed: Regression | None
    if equation:
        placed = _equal_to(equation, numbers)
    else:
        numbered = learner.on(np.flatnonzero(is_in_bin & ~np.isnan(rows.values[child])))
        placed = fit_mixture(numbered, numbers, bounded)
    node = replace(node, regression=placed)
    if equation and numbers.size == sizes[child]:
        return node
    if not (node.regression or bounded.relations):
        odds = learner.levels()
        return Conditional(odds.terms, odds.curves)
    base = base_measure(bounded.network(node), child, rows)
    odds = learner.levels(base, is_link=not (placed and is_in_bin.all()))
    node = replace(node, terms=odds.terms, curves=odds.curves)
    fitted = fitted_counts(bounded.network(node), child, rows)
    if node.regression and not equation:
        node = replace(node, regression=recalibrated(bounded.network(node), child, rows, fitted))
    counts = np.bincount(rows[child], rows.mass, sizes[child]).astype(float) + 1e-3
    return tilted(node, sizes, {(): level_factors(fitted, counts, 1e-4)})


def _equal_to(form: LinearForm, numbers: Numbers) -> Regression:
    """Return an atom at a sum, so that what its relations allow for rounding is not used."""
    scores = Scores(numbers, np.ones(numbers.size))
    moments, classes = (Product((Term((), np.array(v), "logit"),)) for v in ([1.0, 1], [1e-6, 1]))
    return Regression(*scores.map, moments, scores.map[1][[0, -1]], classes, (form,))
