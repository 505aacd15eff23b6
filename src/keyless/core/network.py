"""A Bayesian network whose conditionals are products of small terms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any, Literal

import numpy as np

from keyless._util.threads import cached
from keyless.core.linear import LinearForm
from keyless.core.partition import Partition
from keyless.core.rows import Floats

MOST_LEVELS = 64
"""Past this many levels, a column's effects are too many to be fitted or tabulated jointly."""

TermKind = Literal["table", "logit", "tie", "rule"]
Axis = tuple[int, bytes]
"""A binned column, and some knots along it."""


@dataclass(frozen=True, eq=False)
class Term:
    """Non-negative odds of a child's levels, (*parent levels, child levels); parents ascend.

    Attributes:
        kind: A plain "table", an effect in a "logit", a "rule" of zeros and ones, which no refit
            changes, or a "tie" that gives the child its hidden dependence on other tables.
    """

    parents: tuple[int, ...]
    values: Floats
    kind: TermKind = "table"

    def spread(self, parents: Sequence[int]) -> Floats:
        """Return the values with an axis for each of `parents`, ready to broadcast."""
        sizes = dict(zip(self.parents, self.values.shape, strict=False))
        return self.values.reshape([*(sizes.get(p, 1) for p in parents), -1])


@dataclass(frozen=True, eq=False)
class Curve:
    """Positive odds that follow a binned parent's exact number, (knots, child levels).

    They run straight between ascending knots, are flat beyond them, and are 1 for a word.
    """

    parent: int
    knots: Floats
    values: Floats
    kind: Literal["logit", "tie"] = "logit"

    @cached
    def axis(self) -> Axis:
        """What the curves that go by the same places among knots have in common."""
        return self.parent, np.asarray(self.knots, float).tobytes()


@dataclass(frozen=True, eq=False)
class Product:
    """Terms and curves that multiply into a vector for each row. It has at least one term."""

    terms: tuple[Term, ...]
    curves: tuple[Curve, ...] = ()

    @property
    def width(self) -> int:
        return int(self.terms[0].values.shape[-1])

    @property
    def columns(self) -> set[int]:
        return {p for term in self.terms for p in term.parents} | {c.parent for c in self.curves}


@dataclass(frozen=True, eq=False)
class Anchor:
    """A value that a number may lie close to, such as last month's: score = its score + residual.

    Attributes:
        residuals: Rising quantiles, with the same number of steps in each of its `classes`.
    """

    form: LinearForm
    residuals: Floats
    classes: int


@dataclass(frozen=True, eq=False)
class Regression:
    """Where a binned number lies, given its parents: score = location + scale * residual.

    Attributes:
        positions, scores: The rising map from the column's positions (see `Numbers`) to scores.
            It is flat across a level that is one value, to which the regression gives nothing.
        moments: Its two outputs are exp(location) and the scale.
        residuals: Rising quantiles of the residual: the same number of steps in each of its
            classes, each step with an equal share of its class.
        classes: The odds of each class of residuals, of each anchor's classes, then of each atom.
        atoms: Values that the number may equal exactly, such as another column.
        anchors: Like atoms, they count only in rows where they are a number inside a bin.
    """

    positions: Floats
    scores: Floats
    moments: Product
    residuals: Floats
    classes: Product
    atoms: tuple[LinearForm, ...] = ()
    anchors: tuple[Anchor, ...] = ()

    @property
    def own_classes(self) -> int:
        """How many classes `residuals` has."""
        return self.classes.width - len(self.atoms) - sum(a.classes for a in self.anchors)

    @property
    def spreads(self) -> list[tuple[Floats, int]]:
        """Its own quantiles of residuals and then each anchor's, with their numbers of classes."""
        anchored = ((anchor.residuals, anchor.classes) for anchor in self.anchors)
        return [(self.residuals, self.own_classes), *anchored]

    @property
    def columns(self) -> set[int]:
        forms = (*self.atoms, *(anchor.form for anchor in self.anchors))
        return self.moments.columns.union(self.classes.columns, *(form.columns for form in forms))


@dataclass(frozen=True, eq=False)
class Conditional(Product):
    """P(child's level | parents), proportional to the product of the terms and curves.

    One term is a plain probability table. Several are a multinomial logit, which can have many
    parents because it is never stored in full. Every combination of parents leaves some level of
    the child possible.

    Attributes:
        regression: For a binned number, a base measure that the product tilts level by level. A
            level that is one value, or a word, has a base of 1. Without it every level has, and
            numbers lie in their bins as they do in the whole population.
        bounded_by: The earlier columns of the network's relations that hold the child.
    """

    regression: Regression | None = None
    bounded_by: tuple[int, ...] = ()

    @cached
    def parents(self) -> tuple[int, ...]:
        placing = self.regression.columns if self.regression else ()
        return tuple(sorted(self.columns.union(placing, self.bounded_by)))

    @property
    def products(self) -> tuple[Product, ...]:
        """Its own product, and then those of any regression."""
        regression = self.regression
        return (self, regression.moments, regression.classes) if regression else (self,)

    @cached
    def axes(self) -> tuple[Axis, ...]:
        """The axes of all its curves."""
        return axes_of(self.products)

    @property
    def is_by_level(self) -> bool:
        """Whether its parents' levels tell all, so that variable elimination applies."""
        return not (self.curves or self.regression or self.bounded_by)

    def expanded(self) -> Floats:
        """Return the full table of one that goes by level. Check its size first."""
        odds = np.ones(1)
        for term in self.terms:
            odds = odds * term.spread(self.parents)
            odds /= odds.sum(axis=-1, keepdims=True)
        return odds


def axes_of(products: Iterable[Product]) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(curve.axis for product in products for curve in product.curves))


def uniform(levels: int) -> Conditional:
    return Conditional((Term((), np.ones(levels)),))


@dataclass(frozen=True, eq=False)
class Network:
    """A conditional for each column, by the column's position.

    Attributes:
        relations: Forms that are at most zero in every row that has numbers for their columns.
        scales: The bins of each binned number, and where its values lie in them.
    """

    conditionals: tuple[Conditional, ...]
    relations: tuple[LinearForm, ...] = ()
    scales: Mapping[int, Partition] = field(default_factory=dict)

    @cached
    def sizes(self) -> tuple[int, ...]:
        """The number of levels of each column."""
        return tuple(node.width for node in self.conditionals)

    @cached
    def order(self) -> tuple[int, ...]:
        """The columns, parents before children. A cycle raises graphlib.CycleError."""
        graph = {child: node.parents for child, node in enumerate(self.conditionals)}
        return tuple(TopologicalSorter(graph).static_order())

    @property
    def edges(self) -> list[tuple[int, int]]:
        return [(p, child) for child, node in enumerate(self.conditionals) for p in node.parents]

    def ancestry(self, columns: Iterable[int]) -> set[int]:
        """Return the columns together with all their ancestors."""
        found = set(columns)
        for child in reversed(self.order):
            if child in found:
                found.update(self.conditionals[child].parents)
        return found

    def goes_by_level(self, columns: Iterable[int]) -> bool:
        """Whether the joint table of some columns depends on no number's exact value."""
        return self._by_value.isdisjoint(columns)

    @cached
    def _by_value(self) -> set[int]:
        found: set[int] = set()
        for child in self.order:
            node = self.conditionals[child]
            if not node.is_by_level or not found.isdisjoint(node.parents):
                found.add(child)
        return found

    @property
    def by_level(self) -> "Network":
        """The part that goes by level, with the other columns cut loose."""
        return self._cut_loose if self._by_value else self

    @cached
    def _cut_loose(self) -> "Network":
        nodes = enumerate(self.conditionals)
        return Network(tuple(uniform(n.width) if c in self._by_value else n for c, n in nodes))

    @property
    def untied(self) -> "Network":
        """The network with no hidden dependence."""
        return self._without_ties or self

    @cached
    def _without_ties(self) -> "Network | None":
        if all(term.kind != "tie" for node in self.conditionals for term in node.terms):
            return None
        return replace(self, conditionals=tuple(map(_untied, self.conditionals)))

    def with_conditional(self, child: int, node: Conditional) -> "Network":
        nodes = (node if place == child else old for place, old in enumerate(self.conditionals))
        return replace(self, conditionals=tuple(nodes))

    def partition(self, column: int) -> Partition:
        """Return a column's levels, as parts."""
        return self.scales.get(column) or Partition.of_labels(self.sizes[column])


def _untied(node: Conditional) -> Conditional:
    def own(product: Product) -> tuple[tuple[Term, ...], tuple[Curve, ...]]:
        terms = tuple(term for term in product.terms if term.kind != "tie")
        return terms, tuple(curve for curve in product.curves if curve.kind != "tie")

    regression = None
    # A regression may be there for a tie alone.
    if node.regression and (moments := Product(*own(node.regression.moments))).terms:
        regression = replace(node.regression, moments=moments)
    return Conditional(*own(node), regression, node.bounded_by)


def parents_first(
    parents: Mapping[int, Iterable[int]], priority: Callable[[int], Any]
) -> list[int]:
    """Order the keys of a graph, parents first, and otherwise by lowest priority."""
    sorter = TopologicalSorter({c: [p for p in ps if p in parents] for c, ps in parents.items()})
    sorter.prepare()
    ready: list[tuple[Any, int]] = []
    order = []
    while sorter.is_active():
        for column in sorter.get_ready():
            heappush(ready, (priority(column), column))
        order.append(heappop(ready)[1])
        sorter.done(order[-1])
    return order
