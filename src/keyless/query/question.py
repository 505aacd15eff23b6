"""A question on column positions, and the population totals that answer it.

Arrays of figures have a first axis for the cells of the matching variables, then one for each of
the question's axes, and a last one for totals that are taken several at a time. An axis of length
1 means that the array does not vary along it. The first axis is much the longest, so it is laid out
fastest in memory (Fortran's order), and NumPy's inner loops then run along it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from math import prod
from typing import Protocol

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.codebook.condition import Condition
from keyless.core.network import Network
from keyless.core.partition import Partition
from keyless.core.rows import Floats

ONE: Floats = np.broadcast_to(1.0, 1)
ZERO: Floats = np.broadcast_to(0.0, 1)


@dataclass(frozen=True, eq=False)
class Axis:
    """A column that an answer is broken down by.

    Attributes:
        members: (parts, cells): how much of each part of the column counts in each cell. None if
            they match. Cells may overlap.
    """

    column: int
    labels: tuple[str, ...]
    members: Floats | None = None

    def cell(self, place: int) -> Floats:
        """Return (parts, 1): how much of each part counts in one cell."""
        if self.members is None:
            return np.eye(len(self.labels), 1, -place)
        return self.members[:, [place]]


class Grouping(Protocol):
    """Cells for a column other than its levels."""

    @property
    def cuts(self) -> Sequence[float]: ...

    def axis(self, column: int, partition: Partition) -> Axis:
        """Return the cells, given parts that have those cuts."""


@dataclass(eq=False, slots=True)
class Total:
    """The population mean of a product with a factor for each column, where the evidence holds.

    Attributes:
        axes: The columns of the axes that it is broken down by.
        powers: By column, the power to which its number enters.
        factors: By column, (parts, totals) further factors.
    """

    axes: frozenset[int] = frozenset()
    powers: Mapping[int, int] = field(default_factory=dict)
    factors: Mapping[int, Floats] = field(default_factory=dict)

    def __mul__(self, other: "Total") -> "Total":
        powers, factors = {**self.powers, **other.powers}, {**self.factors, **other.factors}
        for column in self.powers.keys() & other.powers.keys():
            powers[column] += self.powers[column]
        for column in self.factors.keys() & other.factors.keys():
            factors[column] = self.factors[column] * other.factors[column]
        return Total(self.axes | other.axes, powers, factors)

    @property
    def columns(self) -> frozenset[int]:
        return self.axes.union(self.powers, self.factors)


EVERYONE = Total()


@dataclass(eq=False, slots=True)
class Question:
    """Whom a question is about, and how its answer is laid out.

    Attributes:
        targets: The axes whose shares are wanted, within each group of the `by` axes.
        amounts: The columns whose numbers enter.
        evidence: By column, 1 for each part that meets its condition.
        partitions: The parts of each of those columns.
        axes: Each axis by its column, in order.
        shape: The number of cells on each axis. Arrays of figures have `rank` axes.
        measured: The columns that are asked about, as against those that say of whom. A count asks
            about nothing but whom.
        tabulated: The columns of the axes, and then the other amounts.
        group: The share of the population in each group.
    """

    by: tuple[Axis, ...]
    targets: tuple[Axis, ...]
    amounts: tuple[int, ...]
    evidence: Mapping[int, Floats]
    partitions: Mapping[int, Partition]
    lookalikes: tuple[tuple[int, int], ...] = ()
    axes: dict[int, Axis] = field(init=False)
    shape: tuple[int, ...] = field(init=False)
    rank: int = field(init=False)
    columns: frozenset[int] = field(init=False)
    measured: tuple[int, ...] = field(init=False)
    tabulated: tuple[int, ...] = field(init=False)
    group: Total = field(init=False)

    def __post_init__(self) -> None:
        self.axes, self.shape = {}, ()
        for axis in self.by + self.targets:
            self.axes[axis.column] = axis
            self.shape += (len(axis.labels),)
        self.tabulated = order = tuple(self.axes)
        for column in self.amounts:
            self.tabulated += (column,) * (column not in order)
        self.rank, self.columns = len(order) + 2, frozenset(self.partitions)
        self.measured = order[len(self.by) :] + self.amounts or tuple(self.partitions)
        self.group = Total(frozenset(order[: len(self.by)]))

    @classmethod
    def of(
        cls,
        codebook: Codebook,
        network: Network,
        by: Sequence[int] = (),
        targets: Sequence[int] = (),
        amounts: Sequence[int] = (),
        conditions: Mapping[int, Condition] | None = None,
        groups: Mapping[int, Grouping] = {},
        is_fine: bool = False,
    ) -> "Question":
        """Break some columns down by their levels or other groups, under some conditions.

        Amounts are cut finer than their bins if the network tells such parts apart, or `is_fine`.
        """
        conditions = {c: met for c, met in (conditions or {}).items() if not met.is_vacuous}
        partitions, evidence, asked = {}, {}, (*by, *targets, *amounts)
        if amounts and not is_fine:
            is_fine = not network.goes_by_level([*asked, *conditions])
        for position in asked:
            column, met = codebook.columns[position], conditions.get(position)
            cuts = met.cuts if met else []
            if position in groups:
                cuts += groups[position].cuts
            if is_fine and position in amounts:
                cuts += column.partition().fine_cuts
            partitions[position] = _partition(column, *cuts)
            if met:
                evidence[position] = met.mask(partitions[position])
        for position, met in conditions.items():
            if position not in partitions:
                partitions[position], evidence[position] = met.partition, met.met
        for position in amounts:
            # A word, such as "refused", has no number to count.
            if not (is_number := partitions[position].moments[0]).all():
                evidence[position] = evidence.get(position, 1) * is_number

        axes = tuple([
            groups[c].axis(c, partitions[c])
            if c in groups
            else _by_levels(c, codebook.columns[c], partitions[c])
            for c in (*by, *targets)
        ])  # fmt: skip
        sides = axes[: len(by)], axes[len(by) :]
        return cls(*sides, tuple(amounts), evidence, partitions, codebook.lookalikes)

    def trimmed(self, array: Floats) -> Floats:
        """Drop the further axes of a table, once they are summed over."""
        if array.ndim == self.rank:
            return array
        return array.reshape(*array.shape[: self.rank - 1], -1)

    def dimension(self, column: int) -> int:
        return 1 + list(self.axes).index(column)

    def factor(self, total: Total, column: int) -> Floats | None:
        """Return a column's factor in a total, (parts, totals), with the evidence on it."""
        found = total.factors.get(column)
        if column in total.powers:
            power = self.partitions[column].moments[total.powers[column], :, None]
            found = power if found is None else found * power
        if column in self.evidence:
            met = self.evidence[column][:, None]
            found = met if found is None else found * met
        return found

    def collapsed(self, array: Floats, total: Total, column: int, dimension: int) -> Floats:
        """Sum a dimension of parts into the cells of its axis, or whole if a total lacks that."""
        if column not in total.axes:
            summed: Floats = np.add.reduce(array, dimension, keepdims=True)
            return summed
        members = self.axes[column].members
        return array if members is None else contracted(array, members, dimension)


def contracted(array: Floats, matrix: Floats, dimension: int) -> Floats:
    """Multiply one dimension by a matrix, keeping the first axis fastest."""
    before, after = array.shape[:dimension], array.shape[dimension + 1 :]
    found = matrix.T @ array.T.reshape(-1, len(matrix), prod(before))
    return found.reshape(*after[::-1], -1, *before[::-1]).T


@lru_cache(maxsize=1024)
def _partition(column: Column, *cuts: float) -> Partition:
    """Questions cut a column in the same places, and finding its parts' means takes time."""
    return column.partition(cuts)


@lru_cache(maxsize=1024)
def _by_levels(position: int, column: Column, parts: Partition) -> Axis:
    members = np.eye(column.size)[parts.levels] if parts.is_cut else None
    return Axis(position, column.labels, members)


def product(arrays: Iterable[Floats]) -> Floats:
    """Multiply arrays. The result may be one of them, so it must not be written in."""
    each = iter(arrays)
    return reduce(np.multiply, each, next(each, ONE))
