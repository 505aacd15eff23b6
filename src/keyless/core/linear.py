"""Sums over columns, in which relations such as "part <= whole" are stated."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from keyless.core.rows import Floats, Rows


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A constant, plus a multiple of each of some binned numbers, plus an amount for some levels.

    Attributes:
        weights: By binned column, what its number is multiplied by.
        amounts: By any other column, what each of its levels adds; NaN where nothing is said.
    """

    weights: Mapping[int, float] = field(default_factory=dict)
    amounts: Mapping[int, Floats] = field(default_factory=dict)
    constant: float = 0.0

    @property
    def columns(self) -> frozenset[int]:
        return frozenset((*self.weights, *self.amounts))

    def part(self, rows: Rows, column: int) -> Floats:
        """Return what one column adds in each row; NaN where the row has no number for it."""
        if column in self.weights:
            return self.weights[column] * rows.values[column]
        amounts = np.append(self.amounts[column], np.nan)
        return np.asarray(amounts[np.minimum(rows[column], len(amounts) - 1)])

    def __call__(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Return its value in each row, over all its columns or over some."""
        parts = (self.part(rows, c) for c in sorted(self.columns if columns is None else columns))
        return np.asarray(sum(parts, np.full(len(rows), self.constant)))
