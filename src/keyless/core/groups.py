"""Rows that belong together, such as the members of a household."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.rows import Floats, Indices, Rows


@dataclass(frozen=True, eq=False)
class Pooling:
    """How a group's members, and their number, bear on a column that they all share.

    Attributes:
        gain: The members' mean effect on the log odds is multiplied by 1 + gain * log(size).
        effects: (3, levels) log odds, for each of `size_terms`.
    """

    gain: float
    effects: Floats


@dataclass(frozen=True, eq=False)
class Grouping:
    """What a model knows about groups. Its network describes one row at a time.

    Attributes:
        tables: For each table of members, the columns that identify a group.
        whole: The tables that have one row for each group.
        columns: Those that have one value for each group.
        counts_groups: Whether the population is of groups. A member's own column is then that
            of one picked at random.
        size_column: The column that is the number of members, if there is one.
        likeness: For other columns, the correlation of two members' normal scores, given parents.
        sizes: (2, sizes): each number of members that occurs, and its share of the groups.
    """

    tables: Mapping[str, tuple[str, ...]]
    whole: tuple[str, ...]
    columns: tuple[int, ...]
    counts_groups: bool = False
    size_column: int | None = None
    likeness: Mapping[int, float] = field(default_factory=dict)
    poolings: Mapping[int, Pooling] = field(default_factory=dict)
    sizes: Floats | None = None


def size_terms(sizes: NDArray[Any]) -> Floats:
    return np.column_stack([np.ones(len(sizes)), np.log(sizes), sizes == 1])


@dataclass(frozen=True, eq=False)
class Members:
    """Which group each row is in, numbered from 0, and the key of each group."""

    groups: Indices
    keys: Indices

    @classmethod
    def of(cls, keys: Indices) -> "Members":
        distinct, groups = np.unique(keys, return_inverse=True)
        return cls(groups, distinct)

    def __len__(self) -> int:
        return len(self.keys)

    @cached
    def sizes(self) -> Indices:
        return np.bincount(self.groups, minlength=len(self))

    @cached
    def starts(self) -> Indices:
        """Where each group starts, once the rows are sorted by group."""
        return np.asarray(self.sizes.cumsum() - self.sizes)

    def order(self, priorities: NDArray[Any]) -> Indices:
        return np.lexsort([priorities, self.groups])

    def first(self, priorities: NDArray[Any]) -> Indices:
        """Return each group's row of lowest priority."""
        return np.asarray(self.order(priorities)[self.starts])

    def sums(self, values: NDArray[Any]) -> Floats:
        if values.ndim > 1:
            return np.column_stack([self.sums(column) for column in values.T])
        return np.bincount(self.groups, values, len(self)).astype(float)

    def means(self, values: NDArray[Any]) -> Floats:
        return np.asarray((self.sums(values).T / self.sizes).T)

    def filled(self, rows: Rows, columns: tuple[int, ...]) -> Rows:
        """Give a member's blank cell of some columns what another member holds."""
        codes, values = rows.codes.copy(), dict(rows.values)
        for place, column in enumerate(rows.columns):
            if column in columns and (is_blank := codes[place] < 0).any():
                source = np.where(
                    is_blank, self.first(-codes[place])[self.groups], range(len(rows))
                )
                codes[place] = codes[place][source]
                if column in values:
                    values[column] = values[column][source]
        return replace(rows, codes=codes, values=values)


def with_cells(rows: Rows, other: Rows) -> Rows:
    """Return rows with other columns of the same rows added, or put in place of their own."""
    codes = dict(zip((*rows.columns, *other.columns), (*rows.codes, *other.codes), strict=True))
    columns = tuple(sorted(codes))
    stacked = np.array([codes[c] for c in columns], np.int16).reshape(len(columns), len(rows))
    values, bands = {**rows.values, **other.values}, {**rows.bands, **other.bands}
    return replace(rows, columns=columns, codes=stacked, values=values, bands=bands)
