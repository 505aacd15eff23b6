"""The shares of the parts of some columns, from which a question's totals are read."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats
from keyless.query.question import EVERYONE, ONE, Question, Total, contracted, product

Powers = tuple[tuple[int, int], ...]
"""A product of amounts: each one's column, ascending, and its power."""


def powers_of(amounts: Collection[int]) -> list[Powers]:
    """Return each amount, its square, and its product with each other."""
    alone = [((column, power),) for column in sorted(amounts) for power in (1, 2)]
    return [*alone, *(((a, 1), (b, 1)) for a, b in combinations(sorted(amounts), 2))]


@dataclass(eq=False, slots=True)
class Tabulation:
    """Shares of some columns' parts, in the population or in each cell of the matching variables.

    Attributes:
        shares: Laid out like any figures, with further axes before the last for the columns that
            are no axes of the question.
        dimensions: The axis of each column.
        moments: The shares times the mean of some products of amounts in each cell. Any other
            product is taken from the moments of the parts.
        free: Columns that are summed over, as if they met every condition.
    """

    question: Question
    shares: Floats
    dimensions: Mapping[int, int]
    moments: Mapping[Powers, Floats] = field(default_factory=dict)
    free: Collection[int] = ()
    _known: dict[Hashable, tuple[Floats, Total]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, question: Question, columns: Sequence[int], table: Floats, cells: Sequence[int] = ()
    ) -> "Tabulation":
        """Lay out a table of (cells, *parts of columns), given the shape of the cells."""
        order = list(question.axes)
        dimensions, shape = {}, [*cells, *(1,) * (question.rank - len(cells))]
        for column, size in zip(columns, table.shape[table.ndim - len(columns) :], strict=True):
            if column not in order:
                order.append(column)
                shape.append(1)
            dimensions[column] = dimension = 1 + order.index(column)
            shape[dimension] = size
        # Cells may lie along the axes that are not among the columns.
        places = [place for place, size in enumerate(cells) if size > 1] if cells else []
        places += dimensions.values()
        if places != sorted(places):
            table = table.reshape([shape[place] for place in places]).transpose(np.argsort(places))
        return cls(question, np.asfortranarray(table.reshape(shape)), dimensions)

    @classmethod
    def of_moments(
        cls,
        question: Question,
        columns: Sequence[int],
        tables: Mapping[Powers, Floats],
        cells: Sequence[int] = (),
    ) -> "Tabulation":
        """Do the same for moments, of which that of no amount is the shares."""
        found = cls.of(question, columns, tables[()], cells)
        moments = {p: cls.of(question, columns, t, cells).shares for p, t in tables.items() if p}
        return replace(found, moments=moments) if moments else found

    def with_means(self, means: Mapping[int, Floats]) -> "Tabulation":
        """Give some amounts a mean in each cell, about which they scatter as in their parts."""
        moments = {}
        for powers in powers_of(means):
            found = product(means[column] ** power for column, power in powers)
            for column in (column for column, power in powers if power == 2):
                _, usual, squares = self.question.partitions[column].moments
                found = found + self.along(column, squares - usual**2)
            moments[powers] = self.shares * found
        return replace(self, moments=moments)

    @property
    def columns(self) -> Collection[int]:
        return self.dimensions.keys()

    def along(self, column: int, by_part: NDArray[Any]) -> NDArray[Any]:
        """Shape (parts,) or (parts, totals) values to broadcast with the shares."""
        shape = [1] * self.shares.ndim
        shape[self.dimensions[column]], shape[-1] = len(by_part), -1
        return by_part.reshape(shape)

    def weighted(self, weights: Floats = ONE, free: Collection[int] = ()) -> "Tabulation":
        """Give the shares further weights, or free some columns."""
        if weights is ONE and not free:
            return self
        moments = {powers: table * weights for powers, table in self.moments.items()}
        return Tabulation(self.question, self.shares * weights, self.dimensions, moments, free)

    def scored(self, column: int, scores: Floats) -> Floats:
        """Return the means of a column's (parts, totals) scores, whatever the evidence."""
        others = tuple(place for other, place in self.dimensions.items() if other != column)
        shares = np.add.reduce(self.shares, others, keepdims=True) if others else self.shares
        found = contracted(shares, scores, self.dimensions[column])
        return self.question.trimmed(found.swapaxes(self.dimensions[column], -1))

    def __call__(self, total: Total) -> Floats:
        """Return the mean of these columns' factors of a total."""
        axes, powers, factors = total.axes, total.powers, total.factors
        key = tuple([(c in axes, powers.get(c), id(factors.get(c))) for c in self.dimensions])
        if (known := self._known.get(key)) is None:
            # The total is kept too, so that no other array gets the id of a factor.
            known = self._known[key] = self._mean(total), total
        return known[0]

    def _mean(self, total: Total) -> Floats:
        question, found = self.question, self.shares
        if self.moments and total.powers:
            exact = tuple(sorted(p for p in total.powers.items() if ((p[0], 1),) in self.moments))
            found = self.moments.get(exact, found)
            total = Total(total.axes, dict(total.powers.items() - exact), total.factors)
        for column, dimension in self.dimensions.items():
            if column in self.free:
                found = question.collapsed(found, EVERYONE, column, dimension)
            elif (factor := question.factor(total, column)) is None:
                found = question.collapsed(found, total, column, dimension)
            elif column not in total.axes and found.shape[-1] == 1:
                found = contracted(found, factor, dimension).swapaxes(dimension, -1)
            else:
                found = np.multiply(found, self.along(column, factor), order="F")
                found = question.collapsed(found, total, column, dimension)
        return question.trimmed(found)
