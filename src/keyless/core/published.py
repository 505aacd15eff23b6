"""A table of figures that the population is known to have."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import MISSING, Floats, Indices, Rows

Classes = tuple[int, ...]
"""For each level of a column, the class that it is counted under, numbered from 0."""


@dataclass(frozen=True, eq=False)
class Published:
    """The population's shares in the cells of some columns, whose levels may be in bands.

    Attributes:
        shares: With an axis for the classes of each of `columns`, which ascend.
        size: The effective size of the survey that gave them; None if they have no sampling error.
        means: By amount, its mean in each cell.
        people: How many it counts, if it is a count table.
    """

    table: str
    columns: tuple[int, ...]
    classes: tuple[Classes, ...]
    shares: Floats
    size: float | None = None
    means: Mapping[int, Floats] = field(default_factory=dict)
    people: float | None = None

    def classes_of(self, column: int) -> Indices:
        return np.array(self.classes[self.columns.index(column)])

    def cells(self, levels: Sequence[NDArray[Any]]) -> Indices:
        """Return the flat cell of some levels of each of its columns, which broadcast."""
        flat = np.zeros((), np.int64)
        for of_level, held, size in zip(self.classes, levels, self.shares.shape, strict=True):
            flat = flat * size + np.array(of_level)[held]
        return flat

    def cells_of(self, rows: Rows) -> Indices:
        """Return each row's flat cell, or MISSING. Each of their bands must lie in one class."""
        levels = []
        for column, of_level in zip(self.columns, self.classes, strict=True):
            inside = rows.bands[column].argmax(axis=1) if column in rows.bands else ()
            levels.append(np.array([*range(len(of_level)), *inside])[rows[column]])
        is_known = np.all([rows[column] >= 0 for column in self.columns], axis=0)
        return np.where(is_known, self.cells(levels), MISSING)

    def gathered(self, by_level: Floats) -> Floats:
        """Sum a table with an axis for the levels of each column into the cells."""
        return _summed(by_level, self.classes)

    def spread(self, by_cell: Floats) -> Floats:
        """Repeat each cell's figure for all its levels."""
        return by_cell[np.ix_(*self.classes)]

    def merged(self, classes: Mapping[int, Classes]) -> "Published":
        """Keep only some columns, in classes that are unions of its own."""
        own = dict(zip(self.columns, self.classes, strict=True))
        targets = []
        for column, size in zip(self.columns, self.shares.shape, strict=True):
            targets.append(np.zeros(size, int))
            targets[-1][list(own[column])] = classes.get(column, 0)
        kept = tuple(column for column in self.columns if column in classes)
        shape = [max(classes[column]) + 1 for column in kept]
        shares = _summed(self.shares, targets).reshape(shape)
        means = {
            amount: _summed(self.shares * held, targets).reshape(shape) / (shares + 1e-300)
            for amount, held in self.means.items()
        }
        merged = tuple(classes[column] for column in kept)
        return replace(self, columns=kept, classes=merged, shares=shares, means=means)

    def margin(self, columns: Collection[int]) -> "Published":
        """Sum over all but some columns."""
        return self.merged(
            {c: held for c, held in zip(self.columns, self.classes, strict=True) if c in columns}
        )

    def seen_by(self, rows: Rows) -> "Published":
        """Keep the detail that some rows can tell: their columns, and no finer than their bands."""
        return self.merged(
            {
                column: united(len(held), [*members(held), *bands_in(rows, column)])
                for column, held in zip(self.columns, self.classes, strict=True)
                if column in rows.columns
            }
        )


def _summed(table: Floats, classes: Sequence[Any]) -> Floats:
    for axis, of_level in enumerate(classes):
        moved = np.moveaxis(table, axis, 0)
        sums = np.zeros((max(of_level) + 1, *moved.shape[1:]))
        np.add.at(sums, np.asarray(of_level), moved)
        table = np.moveaxis(sums, 0, axis)
    return table


def members(classes: Classes) -> list[Indices]:
    """Return the levels in each class."""
    order = np.argsort(classes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(classes))[:-1])


def bands_in(rows: Rows, column: int) -> list[Indices]:
    """Return the levels of each band that some row has."""
    if (bands := rows.bands.get(column)) is None:
        return []
    used = np.unique(rows[column][rows[column] >= bands.shape[1]])
    return [np.flatnonzero(bands[code - bands.shape[1]]) for code in used]


def united(size: int, groups: Sequence[Indices]) -> Classes:
    """Return the finest classes of so many levels that split none of some groups of them."""
    classes = np.arange(size)
    for group in (group for group in groups if len(group) > 1):
        classes[np.isin(classes, classes[group])] = classes[group].min()
    return tuple(np.unique(classes, return_inverse=True)[1].tolist())


def common_classes(first: Published, second: Published) -> dict[int, Classes]:
    """Return the finest classes that two tables both add up to, in the columns that they share."""
    return {
        column: united(len(own), [*members(own), *members(tuple(second.classes_of(column)))])
        for column, own in zip(first.columns, first.classes, strict=True)
        if column in second.columns
    }
