"""A network as flat arrays of records, which is how the kernels read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Floats
from keyless.kernels.records import AXIS, FACTOR, NODE

Records = NDArray[Any]

# A step stops gaining axes at 1e12 cells, which 40 columns reach.
_MOST_AXES = 42
_USUAL_ARENA = 2**18


class Workspace(NamedTuple):
    """What elimination writes in. One call leaves it fit for the next, as one row does."""

    nodes: Records
    factors: Records
    axes: Records
    graph: NDArray[np.int32]
    arena: Floats


@dataclass(frozen=True, eq=False)
class Packed:
    """The arrays of one network. Kernels write in the records, so each call takes copies.

    Attributes:
        values: Every term's odds, scaled to at most 1, then the bands of the rows at hand.
        terms: Each column's terms, in the order of their records.
        plain: Whether every conditional is one table.
        idle: The workspaces that no thread is using.
    """

    nodes: Records
    factors: Records
    axes: Records
    values: Floats
    terms: tuple[tuple[Term, ...], ...]
    plain: bool
    idle: list[Workspace] = field(default_factory=list, init=False)

    def workspace(self) -> Workspace:
        """Take an idle workspace, or make one."""
        try:
            return self.idle.pop()
        except IndexError:
            records = copied(self.nodes), copied(self.factors), copied(self.axes)
            return Workspace(
                *records, np.empty(2 * len(self.nodes) ** 2, np.int32), np.empty(_USUAL_ARENA)
            )

    def with_bands(self, bands: Mapping[int, Floats]) -> "Packed":
        """Return the network with the (bands, levels) likelihoods that some rows refer to."""
        if not bands:
            return self
        nodes, parts, start = copied(self.nodes), [self.values], len(self.values)
        for column, shares in bands.items():
            nodes["bands"][column] = start
            # A band that holds no level makes its rows impossible, so it must not be pruned.
            nodes["has_zeros"][column] |= not shares.any(axis=1).all()
            parts.append(shares.ravel())
            start += shares.size
        return replace(self, nodes=nodes, values=np.concatenate(parts))

    @cached
    def cumulative(self) -> Floats:
        """The running sums along each row of the plain tables, at the places of their values."""
        sums = np.zeros(len(self.values))
        starts = self.factors["start"][self.nodes["first_term"]]
        for terms, start in zip(self.terms, starts, strict=False):
            if len(terms) == 1:
                sums[start : start + terms[0].values.size] = terms[0].values.cumsum(-1).ravel()
        return sums


_PACKED: WeakKeyDictionary[Network, Packed] = WeakKeyDictionary()


def packed(network: Network) -> Packed:
    """Pack a network, once. Threads that race here only repeat the work, so there is no lock."""
    found = _PACKED.get(network)
    if found is None:
        found = _PACKED[network] = _pack(network)
    return found


def copied(records: Records) -> Records:
    """Copy records as bytes, which is many times faster than field by field."""
    return np.frombuffer(bytearray(records.view(np.uint8)), records.dtype)


def _pack(network: Network) -> Packed:
    sizes, count = network.sizes, len(network.sizes)
    ranks = {column: rank for rank, column in enumerate(network.order)}
    terms = tuple(_arranged(node, sizes, ranks) for node in network.conditionals)
    flat = [(child, term) for child, own in enumerate(terms) for term in own]
    scopes = [(*term.parents, child) for child, term in flat] + [(c,) for c in range(count)] + [()]
    ends = np.cumsum([len(scope) for scope in scopes])

    factors = np.zeros(len(scopes) + 2 * count + 1, FACTOR)
    factors["end_axis"][: len(scopes)] = ends
    factors["first_axis"][1 : len(scopes)] = ends[:-1]
    factors["start"][1 : len(flat) + 1] = np.cumsum([term.values.size for _, term in flat])
    factors["next"][: len(flat)] = np.arange(1, len(flat) + 1)

    axes = np.zeros(2 * ends[-1] + (count + 1) * min(count, _MOST_AXES) + count, AXIS)
    axes["column"][: ends[-1]] = [column for scope in scopes for column in scope]
    axes["stride"][: ends[-1]] = [s for scope in scopes for s in strides([sizes[c] for c in scope])]

    nodes = np.zeros(count + 1, NODE)
    nodes["levels"] = (*sizes, 1)
    nodes["first_level"][1:] = np.cumsum(sizes)
    nodes["first_term"][1:] = nodes["end_term"][:-1] = np.cumsum([len(own) for own in terms])
    nodes["first_axis"] = factors["first_axis"][nodes["first_term"]]
    nodes["end_axis"][:-1] = nodes["first_axis"][1:]
    nodes["likelihood"] = len(flat) + np.arange(count + 1)
    nodes["upward"][:-1] = network.order[::-1]
    nodes["code"] = -1
    factors["next"][nodes["end_term"][:-1] - 1] = -1

    values = _scaled([(term.values, len(terms[child]) == 1) for child, term in flat])
    starts = factors["start"][nodes["first_term"][:-1]]
    nodes["has_zeros"][:-1] = np.minimum.reduceat(values, starts) == 0
    return Packed(nodes, factors, axes, values, terms, plain=len(flat) == count)


def strides(shape: list[int]) -> list[int]:
    """Return the strides of a table in C order, in cells."""
    steps = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        steps[axis - 1] = steps[axis] * shape[axis]
    return steps


def _arranged(
    node: Conditional, sizes: tuple[int, ...], ranks: Mapping[int, int]
) -> tuple[Term, ...]:
    """Cut the links of constant columns, and put first the terms whose parents come first."""
    if node.terms[0].values.shape[-1] == 1:
        return (Term((), np.ones(1)),)
    terms = [
        Term(tuple(p for p in term.parents if sizes[p] > 1), term.values.squeeze())
        for term in node.terms
    ]
    return tuple(sorted(terms, key=lambda term: max((ranks[p] for p in term.parents), default=-1)))


def _scaled(tables: list[tuple[Floats, bool]]) -> Floats:
    """Join tables, with rows that sum to 1 in a plain one and that peak at 1 in the others."""
    values: Floats = np.concatenate([table.ravel() for table, _ in tables], dtype=np.float64)
    rows = [table.size // table.shape[-1] for table, _ in tables]
    lengths = np.repeat([table.shape[-1] for table, _ in tables], rows)
    starts = np.cumsum(lengths) - lengths
    plain = np.repeat([alone for _, alone in tables], rows)
    scales = np.where(plain, np.add.reduceat(values, starts), np.maximum.reduceat(values, starts))
    values /= np.repeat(scales, lengths)
    return values
