"""What some rows say, and which of a network's conditionals that calls for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from math import log2
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Network
from keyless.core.partition import Partition
from keyless.core.rows import Floats, Indices, Rows
from keyless.infer import rng

Flags = NDArray[np.bool_]
Conditions = Mapping[int, tuple[Partition, Floats]]
"""By column, some parts and 1 for each of them that meets a condition."""

_VALUES_IN_BIN = 32


class Restriction(NamedTuple):
    """A likelihood for each part of a column: (kinds, parts), and the kind of each row."""

    partition: Partition
    likelihoods: Floats
    kinds: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Evidence:
    """Some rows, with the work that each column needs in each.

    Attributes:
        restrictions: For columns that some rows know only roughly. Other rows have a kind of -1.
        drawn, weighed: By column, the rows in which it is drawn, and in which its known cell
            bears on what is. Both have the same columns, parents first.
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
        is_upstream: bool = False,
    ) -> "Evidence":
        """Read the rows, all of which also meet some conditions.

        With `is_upstream`, only cells that have evidence at or below them are to be drawn.
        """
        restrictions = {
            column: found
            for column in {*rows.columns, *(conditions or ())}
            if (found := restriction_of(network, rows, column, conditions or {}))
        }
        # Each set of rows is the bits of one integer.
        everyone = (1 << len(rows)) - 1
        rough = {column: _bits(found.kinds >= 0) for column, found in restrictions.items()}
        exact = {c: _bits(rows[c] >= 0) & ~rough.get(c, 0) for c in rows.columns}
        involved = network.ancestry({*wanted, *exact, *rough})
        order = [column for column in network.order if column in involved]
        families = {c: (*network.conditionals[c].parents, c) for c in order}
        unknown = {column: everyone ^ exact.get(column, 0) for column in order}
        upstream = {column: exact.get(column, 0) | rough.get(column, 0) for column in order}
        for child in reversed(order):
            for parent in families[child][:-1]:
                upstream[parent] |= upstream[child]
        needed = upstream | dict.fromkeys(network.ancestry(wanted), everyone)
        # An unknown cell matters if families with unknown members join it to one that is wanted.
        drawn = {column: unknown[column] * (column in wanted) for column in order}
        touched, before = dict.fromkeys(order, 0), None
        while before != drawn:
            before = dict(drawn)
            for child in reversed(order):
                met = needed[child] & reduce(or_, map(drawn.__getitem__, families[child]))
                for member in families[child] if met != touched[child] else ():
                    drawn[member] |= met & unknown[member]
                touched[child] = met
        if is_upstream:
            drawn = {column: drawn[column] & upstream[column] for column in order}
        weighed = {column: touched[column] & ~unknown[column] for column in order}
        for child in (c for c in exact if _has_zeros(network, c)):
            weighed[child] |= everyone & ~reduce(or_, map(unknown.__getitem__, families[child]))
        used = [column for column in order if drawn[column] or weighed[column]]
        flags = [{c: _flags(sets[c], len(rows)) for c in used} for sets in (drawn, weighed)]
        return cls(rows, restrictions, *flags)

    def any_drawn(self, but: Collection[int] = ()) -> Flags:
        """Mark the rows in which some cell is drawn."""
        each = (flags for column, flags in self.drawn.items() if column not in but)
        return reduce(or_, each, np.zeros(len(self.rows), bool))

    def uncertain(self, network: Network) -> Flags:
        """Mark the rows whose weights vary between particles."""
        found = np.zeros(len(self.rows), bool)
        for child, weighed in self.weighed.items():
            if child in self.restrictions:
                weighed = weighed | ((self.restrictions[child].kinds >= 0) & self.drawn[child])
            for parent in self.drawn.keys() & set(network.conditionals[child].parents):
                found |= weighed & self.drawn[parent]
        return found

    def fingerprints(self, network: Network) -> tuple[Indices, Floats]:
        """Return random bits for each row that depend on just those of its cells that are used.

        Also return the variety of rows that could use cells of the same columns, in bits.
        """
        rows, used = self.rows, dict[int, Flags]()
        for child, drawn in self.drawn.items():
            is_used = drawn | self.weighed[child]
            for member in (*network.conditionals[child].parents, child):
                used[member] = used.get(member, is_used) | is_used
        bits, variety = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        for column in sorted(used.keys() & set(rows.columns)):
            keys, size = rows[column].astype(np.int64), network.sizes[column]
            if column in rows.values:
                keys += rng.streams(0, rows.values[column].view(np.int64))
                size *= _VALUES_IN_BIN
            is_used = used[column] & (rows[column] >= 0)
            bits += rng.streams(column, keys) * is_used
            variety += log2(size) * is_used
        return bits, variety

    def take(self, index: Indices) -> "Evidence":
        """Keep the rows at some places."""
        restrictions = {c: r._replace(kinds=r.kinds[index]) for c, r in self.restrictions.items()}
        drawn, weighed = (
            {c: f.take(index) for c, f in by.items()} for by in (self.drawn, self.weighed)
        )
        return Evidence(self.rows.take(index), restrictions, drawn, weighed)


def _bits(flags: Flags) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _flags(bits: int, count: int) -> Flags:
    packed = np.frombuffer(bits.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool)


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
