"""Likelihood weighting on exact numbers (Shachter and Peot, 1990).

A particle is a row with its unknown cells drawn, parents first, and a weight for the cells that
were known. A column that is asked about is not drawn but enumerated: each particle branches into
one for each of its parts.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import parallel_map
from keyless.core.network import Network
from keyless.core.odds import quantile_levels, row_sums
from keyless.core.partition import Partition
from keyless.core.rows import MISSING, Codes, Floats, Indices, Rows
from keyless.infer import rng
from keyless.infer.distribution import Distribution, distribution
from keyless.kernels.forward import hypercube

Flags = NDArray[np.bool_]
Cells = tuple[Codes, Floats | None]
Conditions = Mapping[int, tuple[Partition, Floats]]
"""By column, some parts and 1 for each of them that meets a condition."""

_BLOCK = 8192
_MOST_KEPT_SHARES = 2**24


class Restriction(NamedTuple):
    """A likelihood for each part of a column: (kinds, parts), and the kind of each row."""

    partition: Partition
    likelihoods: Floats
    kinds: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What some rows say, and which conditionals that calls for.

    Attributes:
        restrictions: For columns that some rows know only roughly. Other rows have a kind of -1.
        drawn, weighed: By column, the rows in which it is drawn, and in which its known cell
            bears on what is.
    """

    rows: Rows
    restrictions: Mapping[int, Restriction]
    drawn: Mapping[int, Flags]
    weighed: Mapping[int, Flags]

    @classmethod
    def of(
        cls,
        network: Network,
        wanted: Collection[int],
        rows: Rows,
        conditions: Conditions | None = None,
    ) -> "Evidence":
        """Read the rows, all of which also meet some conditions."""
        restrictions = {
            column: found
            for column in {*rows.columns, *(conditions or ())}
            if (found := restriction_of(network, rows, column, conditions or {}))
        }
        nobody = np.zeros(len(rows), bool)
        rough = {column: found.kinds >= 0 for column, found in restrictions.items()}
        exact = {c: (rows[c] >= 0) & ~rough.get(c, nobody) for c in rows.columns}
        involved = network.ancestry({*wanted, *exact, *rough})
        order = [column for column in network.order if column in involved]
        needed = {c: exact.get(c, nobody) | rough.get(c, nobody) | (c in wanted) for c in order}
        unknown = {column: ~exact.get(column, nobody) for column in order}
        families = {c: (*network.conditionals[c].parents, c) for c in order}
        for child in reversed(order):
            for parent in families[child][:-1]:
                needed[parent] |= needed[child]
        # An unknown cell matters if families with unknown members join it to one that is wanted.
        drawn = {column: unknown[column] & (column in wanted) for column in order}
        touched, reached = dict.fromkeys(order, nobody), -1
        while reached < (reached := sum(map(np.count_nonzero, drawn.values()))):
            for child in reversed(order):
                touched[child] = needed[child] & np.any([drawn[c] for c in families[child]], axis=0)
                for member in families[child] if touched[child].any() else ():
                    drawn[member] |= touched[child] & unknown[member]
        weighed = {column: touched[column] & ~unknown[column] for column in order}
        for child in (c for c in exact if _has_zeros(network, c)):
            weighed[child] |= ~np.any([unknown[c] for c in families[child]], axis=0)
        return cls(rows, restrictions, drawn, weighed)

    def uncertain(self, network: Network, but: Collection[int] = ()) -> Flags:
        """Mark the rows whose weights vary between particles, unless only through some columns."""
        found = np.zeros(len(self.rows), bool)
        for child, weighed in self.weighed.items():
            if child in self.restrictions:
                weighed = weighed | ((self.restrictions[child].kinds >= 0) & self.drawn[child])
            for parent in set(network.conditionals[child].parents).difference(but):
                found |= weighed & self.drawn[parent]
        return found

    def take(self, index: Indices) -> "Evidence":
        restrictions = {c: r._replace(kinds=r.kinds[index]) for c, r in self.restrictions.items()}
        drawn, weighed = ({c: f[index] for c, f in by.items()} for by in (self.drawn, self.weighed))
        return Evidence(self.rows.take(index), restrictions, drawn, weighed)


def _has_zeros(network: Network, column: int) -> bool:
    return not all(term.values.all() for term in network.conditionals[column].terms)


def parts_of(
    rows: Rows, column: int, partition: Partition, mask: Floats | None = None
) -> NDArray[Any]:
    """Return each row's part of a column, of those that a mask has left it."""
    if not partition.is_cut:
        return rows[column]
    if column in rows.values:
        return partition.locate(rows[column], rows.values[column])
    # Nothing in a row says where in its band it lies.
    points = rng.uniforms(column, np.arange(len(rows)))
    return partition.pick(rows[column], np.ones(len(partition)) if mask is None else mask, points)[
        0
    ]


def meeting(rows: Rows, conditions: Conditions) -> Flags:
    """Mark the rows that meet some conditions."""
    is_met = np.ones(len(rows), bool)
    for column, (partition, mask) in conditions.items():
        is_met &= mask[parts_of(rows, column, partition)] > 0
    return is_met


def restriction_of(
    network: Network, rows: Rows, column: int, conditions: Conditions
) -> Restriction | None:
    """Restate a condition, or the bands that rows hold and the bins that they hold no number in."""
    if column in conditions:
        partition, mask = conditions[column]
        return Restriction(partition, mask[None], np.zeros(len(rows), int))
    if column not in rows.columns:
        return None
    codes, levels, size = rows[column], network.partition(column), network.sizes[column]
    is_rough = codes >= size
    if column in network.scales:
        lacking = np.isnan(rows.values[column]) if column in rows.values else True
        is_rough |= lacking & (codes >= 0) & (codes < len(levels.lows))
    if not is_rough.any():
        return None
    partition, bands = levels.of_bands(rows.bands.get(column, np.empty((0, size))))
    kinds = np.where(is_rough, codes, -1)
    return Restriction(partition, np.vstack([np.eye(size)[:, partition.levels], bands]), kinds)


class Particles:
    """2**bits particles for each row, a Latin hypercube, times the parts that were enumerated.

    Attributes:
        logs: The logarithm of each one's weight.
        enumerated: The columns whose parts they branched into, outermost first.
        typical: The mean number of each one's part, in the last such column.
    """

    def __init__(self, network: Network, evidence: Evidence, streams: Indices, bits: int) -> None:
        self.network, self._evidence, self._streams, self._bits = network, evidence, streams, bits
        self._source = np.arange(len(streams) << bits)
        self.logs = np.zeros(len(self._source))
        self.enumerated: dict[int, Partition] = {}
        self.typical = np.empty(0)
        self._cells: dict[int, Cells] = {}
        self._shares: dict[int, NDArray[np.float32]] = {}

    def __len__(self) -> int:
        return len(self.logs)

    @property
    def known(self) -> set[int]:
        """The columns that some evidence is on."""
        return {*self._evidence.rows.columns, *self._evidence.restrictions}

    def run(self, enumerated: Mapping[int, Partition] = {}, complete: bool = True) -> "Particles":
        """Apply the evidence. Unless `complete`, the last column to be enumerated gets no cells."""
        evidence = self._evidence
        order = [c for c in evidence.drawn if evidence.drawn[c].any() or evidence.weighed[c].any()]
        above = self.network.ancestry(
            p for c in order for p in self.network.conditionals[c].parents
        )
        leaves = sorted(enumerated.keys() - above, key=lambda c: (len(enumerated[c]), c))
        order = [column for column in order if column not in leaves] + leaves
        for column in order:
            if column in enumerated:
                self._branch(column, enumerated[column], complete or column != order[-1])
            else:
                self._step(column)
        return self

    def cells(self, column: int) -> Cells:
        """Return a column's levels and numbers, first drawing it if the evidence did not need it.

        Threads that race here only repeat the work.
        """
        if column not in self._cells and column not in self._evidence.drawn:
            above = self.network.ancestry([column])
            for each in (c for c in self.network.order if c in above):
                if each not in self._cells and each not in self._evidence.drawn:
                    self._cells.setdefault(each, self._free(each))
        if column not in self._cells:
            self._cells.setdefault(column, self._held(column))
        return self._cells[column]

    def rows(self, columns: Iterable[int], index: Indices | slice = slice(None)) -> Rows:
        cells = {column: self.cells(column) for column in sorted(set(columns))}
        codes = np.empty((len(cells), len(self.logs[index])), np.int16)
        for place, (levels, _) in enumerate(cells.values()):
            codes[place] = levels[index]
        values = {c: numbers[index] for c, (_, numbers) in cells.items() if numbers is not None}
        return Rows(tuple(cells), codes, values=values)

    def distribution(self, column: int, index: Indices | slice = slice(None)) -> Distribution:
        parents = self.network.conditionals[column].parents
        return distribution(self.network, column, self.rows(parents, index))

    def shares(self, column: int, partition: Partition) -> NDArray[np.float32]:
        """Return (particles, parts): the probabilities of a column's parts, given its parents."""
        if (found := None if partition.is_cut else self._shares.get(column)) is not None:
            return found
        shares = np.empty((len(self), len(partition)), np.float32)
        self.rows(self.network.conditionals[column].parents, slice(0))

        def fill(block: slice) -> None:
            shares[block] = self.distribution(column, block).shares(partition)

        parallel_map(fill, self._blocks())
        if not partition.is_cut:
            if sum(kept.size for kept in list(self._shares.values())) > _MOST_KEPT_SHARES:
                self._shares.clear()
            self._shares[column] = shares
        return shares

    def _blocks(self) -> list[slice]:
        """Cut the particles into runs that stay in the processor's cache."""
        return [slice(start, start + _BLOCK) for start in range(0, len(self), _BLOCK)]

    def weights(self) -> Floats:
        """Return (rows, particles) weights. A row's sum to 1, or to 0 if it is impossible."""
        logs = self.logs.reshape(len(self._streams), -1)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True, initial=-1e300))
        return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1))

    def table(self, columns: Iterable[int]) -> Floats:
        """Return (rows, *parts): the shares of the enumerated columns, in some order."""
        shape = len(self._streams), -1, *map(len, self.enumerated.values())
        places = [1 + list(self.enumerated).index(column) for column in columns]
        return np.asarray(self.weights().reshape(shape).sum(axis=1).transpose(0, *places))

    def _uniforms(self, column: int) -> Floats:
        uniforms = np.empty(len(self._streams) << self._bits)
        hypercube(self._streams, column, self._bits, uniforms)
        return uniforms[self._source] if self.enumerated else uniforms

    def _held(self, column: int) -> Cells:
        rows, index = self._evidence.rows, self._source >> self._bits
        codes = rows[column][index] if column in rows.columns else np.full(len(self), MISSING, "i2")
        if column not in self.network.scales:
            return codes, None
        is_held = column in rows.values
        return codes, rows.values[column][index] if is_held else np.full(len(self), np.nan)

    def _free(self, column: int) -> Cells:
        uniforms, (codes, values) = self._uniforms(column), self._held(column)

        def draw(block: slice) -> None:
            _put((codes, values), block, self.distribution(column, block).draw(uniforms[block]))

        parallel_map(draw, self._blocks())
        return codes, values

    def _step(self, column: int) -> None:
        evidence, row = self._evidence, self._source >> self._bits
        codes, values = cells = self.cells(column)
        if len(index := np.flatnonzero(evidence.weighed[column][row])):
            found = self.distribution(column, index)
            self._weigh(
                index, found.likelihood(codes[index], None if values is None else values[index])
            )
        restriction, is_drawn = evidence.restrictions.get(column), evidence.drawn[column][row]
        is_rough = is_drawn & (restriction.kinds[row] >= 0 if restriction else False)
        uniforms = self._uniforms(column)
        if len(index := np.flatnonzero(is_drawn & ~is_rough)):
            _put(cells, index, self._ahead(column, index).draw(uniforms[index]))
        if restriction and len(index := np.flatnonzero(is_rough)):
            found, (partition, likelihoods, kinds) = self._ahead(column, index), restriction
            odds = found.shares(partition) * likelihoods[kinds[row[index]]]
            self._weigh(index, row_sums(odds))
            _put(cells, index, found.within(partition, *quantile_levels(odds, uniforms[index])))

    def _ahead(self, column: int, index: Indices) -> Distribution:
        """Return a distribution that keeps the relations with later cells that the rows hold."""
        found = self.distribution(column, index)
        related = {c for f in self.network.relations if column in f.columns for c in f.columns}
        later = related.intersection(self._evidence.rows.columns) - {column, *found.node.bounded_by}
        if not later:
            return found
        narrowed = found.knowing(self.rows([*later, *found.node.bounded_by], index))
        self._weigh(index, found.chance(narrowed))
        return narrowed

    def _branch(self, column: int, partition: Partition, is_drawn: bool) -> None:
        found = self._ahead(column, np.arange(len(self)))
        odds = found.shares(partition)
        if partition.numbers:
            self.typical = found.typical(partition).ravel()
        if restriction := self._evidence.restrictions.get(column):
            odds *= restriction.likelihoods[0]
        with np.errstate(divide="ignore"):
            self.logs = (self.logs[:, None] + np.log(odds)).ravel()
        self.enumerated[column] = partition
        if is_drawn:
            count = len(partition)
            self._source = self._source.repeat(count)
            self._cells = {
                c: (codes.repeat(count), None if values is None else values.repeat(count))
                for c, (codes, values) in self._cells.items()
            }
            parts = np.tile(np.arange(count), len(odds))
            if column in self.network.scales:
                found = self.distribution(column)
            self._cells[column] = found.within(partition, parts, self._uniforms(column))

    def _weigh(self, index: Indices, likelihoods: Floats) -> None:
        with np.errstate(divide="ignore"):
            self.logs[index] += np.log(likelihoods)


def _put(cells: Cells, index: Indices | slice, drawn: Cells) -> None:
    cells[0][index] = drawn[0]
    if cells[1] is not None:
        cells[1][index] = drawn[1]
