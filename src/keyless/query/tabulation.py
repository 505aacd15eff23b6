"""The shares of the parts of some columns, from which a question's totals are read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats
from keyless.query.question import Question, Total


@dataclass(frozen=True, eq=False)
class Tabulation:
    """Shares of some columns' parts, in the population or in each cell of the matching variables.

    Attributes:
        shares: Laid out like any figures, with further axes before the last for the columns that
            are no axes of the question.
        dimensions: The axis of each column.
        values: By amount, its mean in each cell, where that is not just the mean of its part.
    """

    question: Question
    shares: Floats
    dimensions: Mapping[int, int]
    values: Mapping[int, Floats] = field(default_factory=dict)
    _known: dict[Total, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, question: Question, columns: Sequence[int], table: Floats, cells: Sequence[int] = ()
    ) -> "Tabulation":
        """Lay out a table of (cells, *parts of columns), given the shape of the cells."""
        cells = cells or [1] * (question.rank - 1)
        further = [column for column in columns if column not in question.axes]
        dimensions = {c: 1 + [*question.axes, *further].index(c) for c in columns}
        rank = question.rank + len(further)
        parts = table.shape[table.ndim - len(columns) :]
        shares = table.reshape(*cells, *[1] * (len(further) + 1), *parts)
        for offset, column in enumerate(columns):
            shares = shares.swapaxes(dimensions[column], rank + offset)
        return cls(question, shares.reshape(shares.shape[:rank]), dimensions)

    @property
    def columns(self) -> Collection[int]:
        return self.dimensions.keys()

    def along(self, column: int, by_part: NDArray[Any]) -> NDArray[Any]:
        """Shape (parts,) or (parts, totals) values to broadcast with the shares."""
        shape = [1] * self.shares.ndim
        shape[self.dimensions[column]], shape[-1] = len(by_part), -1
        return by_part.reshape(shape)

    def __call__(self, total: Total) -> Floats:
        """Return the mean of these columns' factors of a total."""
        if total not in self._known:
            self._known[total] = self.weighted(total, 1.0)
        return self._known[total]

    def weighted(self, total: Total, weights: Floats | float, free: Collection[int] = ()) -> Floats:
        """Return that mean under further weights, as if `free` columns met every condition."""
        question, found = self.question, self.shares * weights
        for column in self.values.keys() & total.powers.keys():
            powers, (_, means, squares) = dict(total.powers), question.partitions[column].moments
            power = powers.pop(column)
            spread = self.along(column, squares - means**2) * (power == 2)
            found, total = (
                found * (self.values[column] ** power + spread),
                replace(total, powers=powers),
            )
        for column, dimension in self.dimensions.items():
            factor = None if column in free else question.factor(total, column)
            if factor is not None and column not in total.axes and found.shape[-1] == 1:
                found = np.moveaxis(found[..., 0], dimension, -1) @ factor
                found = np.expand_dims(found, dimension)
            else:
                found = found if factor is None else found * self.along(column, factor)
                found = question.collapsed(
                    found, Total() if column in free else total, column, dimension
                )
        return found.reshape(*found.shape[: question.rank - 1], -1)
