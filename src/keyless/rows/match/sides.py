"""The two sides of a match, and which pairs of them the model allows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless.core.linear import LinearForm
from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows, pooled

Flags = NDArray[np.bool_]
Judge = Callable[[Indices, Indices], tuple[Indices, Floats | None]]
"""For pairs of a recipient and a donor, their faults as in `Edits`, and any squared distance that
their positions do not show."""

# The rounding of sums of floats, relative to their terms.
_SLACK = 1e-9


@dataclass(frozen=True, eq=False)
class Side:
    """Recipients or donors.

    Attributes:
        rows: Their cells, complete in the columns that they are matched on.
        positions: (rows, dimensions), where the embedding puts them.
        classes: A recipient takes a donor of its own class.
        streams: The random bits of each.
    """

    rows: Rows
    positions: Floats
    classes: Indices
    streams: Indices

    def __len__(self) -> int:
        return len(self.streams)

    def take(self, index: NDArray[Any]) -> "Side":
        arrays = self.positions[index], self.classes[index], self.streams[index]
        return Side(self.rows.take(index), *arrays)


def stacked(sides: Sequence[Side]) -> Side:
    return Side(
        pooled([side.rows for side in sides], sides[0].rows.columns),
        np.concatenate([side.positions for side in sides]),
        np.concatenate([side.classes for side in sides]),
        np.concatenate([side.streams for side in sides]),
    )


class Pairs(NamedTuple):
    """Recipients in order, each once or in parts, with the donor and the weight of each part."""

    recipients: Indices
    donors: Indices
    weights: Floats

    def take(self, index: Indices | slice) -> "Pairs":
        return Pairs(self.recipients[index], self.donors[index], self.weights[index])

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        pairs = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return pairs.take(np.lexsort([pairs.donors, pairs.recipients]))


class Rule(NamedTuple):
    """Whether each combination of some columns is possible. Each has a last level for unknown."""

    columns: tuple[int, ...]
    possible: Flags


@dataclass(frozen=True, eq=False)
class Edits:
    """The rules and relations that join a recipient's cells to a donor's.

    Attributes:
        own: The columns that are the recipient's. The others are the donor's.
        equalities: Real values can seldom meet these, so they are only counted.
    """

    own: frozenset[int]
    rules: tuple[Rule, ...]
    inequalities: tuple[LinearForm, ...]
    equalities: tuple[LinearForm, ...]

    @classmethod
    def of(cls, network: Network, own: Collection[int], given: Collection[int]) -> "Edits":
        """Find those between the recipients' `own` columns and those that donors give."""
        own, both = frozenset(own), {*own, *given}

        def joins(columns: Collection[int]) -> bool:
            return not own.isdisjoint(columns) and any(column in given for column in columns)

        rules = []
        for child, node in enumerate(network.conditionals):
            for term in node.terms:
                if term.kind == "rule" and joins(family := (*term.parents, child)):
                    absent = tuple(axis for axis, c in enumerate(family) if c not in both)
                    possible = np.asarray((term.values > 0).any(axis=absent))
                    for axis in range(possible.ndim):
                        unknown = possible.any(axis=axis, keepdims=True)
                        possible = np.concatenate([possible, unknown], axis=axis)
                    rules.append(Rule(tuple(c for c in family if c in both), possible))
        forms = [form for form in network.relations if joins(form.columns) and form.columns <= both]
        equal = [form for form in forms if any(_is_opposite(form, other) for other in forms)]
        return cls(own, tuple(rules), tuple(f for f in forms if f not in equal), tuple(equal))

    @property
    def columns(self) -> set[int]:
        found = {column for rule in self.rules for column in rule.columns}
        return found.union(*(form.columns for form in self.inequalities + self.equalities))

    def faults(self, recipients: Rows, i: Indices, donors: Rows, j: Indices) -> Indices:
        """For pairs of rows, return 2 if a rule is broken, 1 if only an inequality is, or 0."""
        found = self.unmet(self.inequalities, recipients, i, donors, j).astype(np.int64)
        for columns, possible in self.rules:
            cells = [recipients[c][i] if c in self.own else donors[c][j] for c in columns]
            known = (np.minimum(c, size - 1) for c, size in zip(cells, possible.shape, strict=True))
            found[~possible[tuple(known)]] = 2
        return found

    def unmet(
        self, forms: Sequence[LinearForm], recipients: Rows, i: Indices, donors: Rows, j: Indices
    ) -> Flags:
        found = np.zeros(np.broadcast_shapes(i.shape, j.shape), bool)
        for form in forms:
            mine = form(recipients, form.columns & self.own)[i]
            theirs = form(donors, form.columns - self.own)[j] - form.constant
            found |= mine + theirs > _SLACK * (np.abs(mine) + np.abs(theirs))
        return found


def _is_opposite(form: LinearForm, other: LinearForm) -> bool:
    """Whether two forms bound one sum from both sides, with next to no room between."""
    if form.columns != other.columns or form is other:
        return False
    return all(np.isclose(w, -other.weights[c]) for c, w in form.weights.items()) and all(
        np.allclose(a, -other.amounts[c], equal_nan=True) for c, a in form.amounts.items()
    )
