"""The conditional of a binned number."""

from keyless.core.network import Conditional
from keyless.learn.conditionals.terms import TermLearner


def fit_number(learner: TermLearner) -> Conditional:
    """Fit a binned child whose rows hold its exact numbers."""
    odds = learner.levels()
    return Conditional(odds.terms, odds.curves)
