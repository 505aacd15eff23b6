"""What the relations of a table say about one number, given the columns before it."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache

import numpy as np

from keyless.core.linear import LinearForm
from keyless.core.network import Conditional, Network, uniform
from keyless.core.rows import Floats, Rows
from keyless.infer.limits import open_range
from keyless.learn.conditionals.terms import TermLearner
from keyless.learn.settings import Settings


class Bounded:
    """A binned child alone with its relations.

    Attributes:
        by: The earlier columns of those relations.
    """

    def __init__(self, learner: TermLearner) -> None:
        child, settings, sizes = learner.child, learner.settings, learner.sizes
        earlier = {*learner.earlier, *_inputs(child, settings).intersection(learner.rows.columns)}
        self.child = child
        self.relations = tuple(form for form in settings.relations if child in form.columns)
        self.by = tuple(sorted({c for f in self.relations for c in f.columns if c in earlier}))
        self._network = Network(_blank(tuple(sizes)), self.relations, settings.scales)

    def range(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return each row's least value, and the first float past its greatest."""
        low, high = open_range(self._network, self.child, rows, self.by)
        return low, np.nextafter(high, np.inf)

    def network(self, node: Conditional) -> Network:
        return self._network.with_conditional(self.child, node)

    def ends(self) -> list[LinearForm]:
        """Return the value at each bound, if later columns add nothing.

        A constant may only allow for rounding, so each also comes without.
        """
        found: dict[str, LinearForm] = {}
        for form in self.relations:
            if (end := self._solved(form)).columns:
                found |= {repr(each): each for each in (replace(end, constant=0.0), end)}
        return list(found.values())

    def equation(self) -> LinearForm | None:
        """Return the value that a pair of relations gives it, up to rounding, if they do."""
        known = {self.child, *self.by}
        ends = [
            (f.weights[self.child], self._solved(f)) for f in self.relations if f.columns <= known
        ]
        for low in (end for weight, end in ends if weight < 0 and end.columns):
            for high in (end for weight, end in ends if weight > 0):
                if repr(replace(high, constant=low.constant)) == repr(low):
                    constant = float(np.clip(0, low.constant, high.constant))
                    return replace(low, constant=constant)
        return None

    def _solved(self, form: LinearForm) -> LinearForm:
        factor = -1 / form.weights[self.child]
        return LinearForm(
            {c: form.weights[c] * factor for c in self.by if c in form.weights},
            {c: form.amounts[c] * factor + 0.0 for c in self.by if c in form.amounts},
            form.constant * factor + 0.0,
        )


@lru_cache(maxsize=1)
def _blank(sizes: tuple[int, ...]) -> tuple[Conditional, ...]:
    return tuple(map(uniform, sizes))


def _inputs(child: int, settings: Settings) -> frozenset[int]:
    """Return the columns that a child is computed from, which are no candidates for its terms."""
    pairs = Counter(form.columns for form in settings.relations)
    equations, waiting = [c for c, count in pairs.items() if count > 1], set(settings.computed)
    while child in waiting and (ready := [c for c in equations if len(c & waiting) == 1]):
        if child in ready[0]:
            return ready[0] - {child}
        waiting -= ready[0]
    return frozenset()
