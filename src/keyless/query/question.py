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


@dataclass(frozen=True, eq=False)
class Question:
    """Whom a question is about, and how its answer is laid out.

    Attributes:
        targets: The axes whose shares are wanted, within each group of the `by` axes.
        amounts: The columns whose numbers enter.
        evidence: By column, 1 for each part that meets its condition.
        partitions: The parts of each of those columns.
        axes: Each axis by its column, in order.
        measured: The columns that are asked about, as against those that say of whom. A count asks
            about nothing but whom.
        group: The share of the population in each group.
    """

    by: tuple[Axis, ...]
    targets: tuple[Axis, ...]
    amounts: tuple[int, ...]
    evidence: Mapping[int, Floats]
    partitions: Mapping[int, Partition]
    lookalikes: tuple[tuple[int, int], ...] = ()
    axes: dict[int, Axis] = field(init=False)
    columns: frozenset[int] = field(init=False)
    measured: tuple[int, ...] = field(init=False)
    group: Total = field(init=False)

    def __post_init__(self) -> None:
        axes, count = {axis.column: axis for axis in self.by + self.targets}, len(self.by)
        order = tuple(axes)
        vars(self).update(
            axes=axes,
            columns=frozenset(self.partitions),
            measured=order[count:] + self.amounts or tuple(self.partitions),
            group=Total(frozenset(order[:count])),
        )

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
        partitions, evidence = dict[int, Partition](), dict[int, Floats]()
        columns = dict.fromkeys((*by, *targets, *amounts, *conditions))
        is_fine = is_fine or not network.goes_by_level(columns)
        for position in columns:
            column, met, cuts = codebook.columns[position], conditions.get(position), list[float]()
            if position in groups:
                cuts += groups[position].cuts
            if is_fine and position in amounts:
                cuts += column.partition().fine_cuts
            if met and not cuts:
                partitions[position], evidence[position] = met.partition, met.met
                continue
            partitions[position] = _partition(column, (*(met.cuts if met else ()), *cuts))
            if met:
                evidence[position] = met.mask(partitions[position])
        for position in amounts:
            # A word, such as "refused", has no number to count.
            if not (is_number := partitions[position].moments[0]).all():
                evidence[position] = evidence.get(position, 1) * is_number

        def axis(column: int) -> Axis:
            parts, labels = partitions[column], codebook.columns[column].labels
            if column in groups:
                return groups[column].axis(column, parts)
            return Axis(column, labels, np.eye(len(labels))[parts.levels] if parts.is_cut else None)

        axes = tuple(map(axis, by)), tuple(map(axis, targets))
        return cls(*axes, tuple(amounts), evidence, partitions, codebook.lookalikes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells on each axis."""
        return tuple([len(axis.labels) for axis in self.axes.values()])

    @property
    def rank(self) -> int:
        return len(self.axes) + 2

    def trimmed(self, array: Floats) -> Floats:
        """Drop the further axes of a table, once they are summed over."""
        rank = len(self.axes) + 2
        return array if array.ndim == rank else array.reshape(*array.shape[: rank - 1], -1)

    def dimension(self, column: int) -> int:
        return 1 + list(self.axes).index(column)

    def factor(self, total: Total, column: int) -> Floats | None:
        """Return a column's factor in a total, (parts, totals), with the evidence on it."""
        parts = [self.evidence[column][:, None]] if column in self.evidence else []
        if column in total.powers:
            parts.append(self.partitions[column].moments[total.powers[column], :, None])
        if column in total.factors:
            parts.append(total.factors[column])
        return product(parts) if parts else None

    def collapsed(self, array: Floats, total: Total, column: int, dimension: int) -> Floats:
        """Sum a dimension of parts into the cells of its axis, or whole if a total lacks that."""
        if column not in total.axes:
            return np.asarray(np.add.reduce(array, dimension, keepdims=True))
        members = self.axes[column].members
        return array if members is None else contracted(array, members, dimension)


def contracted(array: Floats, matrix: Floats, dimension: int) -> Floats:
    """Multiply one dimension by a matrix, keeping the first axis fastest."""
    before, after = array.shape[:dimension], array.shape[dimension + 1 :]
    found = matrix.T @ array.T.reshape(-1, len(matrix), prod(before))
    return found.reshape(*after[::-1], -1, *before[::-1]).T


@lru_cache(maxsize=256)
def _partition(column: Column, cuts: tuple[float, ...]) -> Partition:
    """Questions cut a column in the same places, and finding its parts' means takes time."""
    return column.partition(cuts)


def product(arrays: Iterable[Floats]) -> Floats:
    """Multiply arrays. The result may be one of them, so it must not be written in."""
    each = iter(arrays)
    return reduce(np.multiply, each, next(each, ONE))
