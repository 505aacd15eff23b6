"""A Bayesian network whose conditionals are products of small tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any, Literal

import numpy as np

from keyless._util.threads import cached
from keyless.core.rows import Floats

TermKind = Literal["table", "logit", "bridge", "rule"]


@dataclass(frozen=True, eq=False)
class Term:
    """Non-negative odds of a child's levels, (*parent levels, child levels); parents ascend.

    Attributes:
        kind: A plain "table", an effect in a "logit", what a "bridge" added, or a "rule" of zeros
            and ones, which no refit changes.
    """

    parents: tuple[int, ...]
    values: Floats
    kind: TermKind = "table"

    def spread(self, parents: Sequence[int]) -> Floats:
        """Return the values with an axis for each of `parents`, ready to broadcast."""
        sizes = dict(zip(self.parents, self.values.shape, strict=False))
        return self.values.reshape([*(sizes.get(p, 1) for p in parents), -1])


@dataclass(frozen=True, eq=False)
class Conditional:
    """P(child | parents), proportional to the product of the terms.

    One term is a plain probability table. Several are a multinomial logit, which can have
    many parents because it is never stored in full. A term of zeros and ones is a rule.
    Every combination of parents leaves some level of the child possible.
    """

    terms: tuple[Term, ...]

    @cached
    def parents(self) -> tuple[int, ...]:
        return tuple(sorted({parent for term in self.terms for parent in term.parents}))

    def expanded(self) -> Floats:
        """Return the full table, (*parent levels, child levels). Check its size first."""
        odds = np.ones(1)
        for term in self.terms:
            odds = odds * term.spread(self.parents)
            odds /= odds.sum(axis=-1, keepdims=True)
        return odds


@dataclass(frozen=True, eq=False)
class Network:
    """A conditional for each column, by the column's position."""

    conditionals: tuple[Conditional, ...]

    @cached
    def sizes(self) -> tuple[int, ...]:
        """The number of levels of each column."""
        return tuple(node.terms[0].values.shape[-1] for node in self.conditionals)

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
