"""Giving the population's columns their own margins, through the network's smoothed parents.

A conditional meets its margins on its table's rows. The network's rows are smoother than those, so
each column is tilted once more, parents first, on the rows that the network itself gives.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np

from keyless.core.ipf import level_factors
from keyless.core.network import MOST_LEVELS, Conditional, Network
from keyless.core.odds import normalised, quantile_levels
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.infer.distribution import Distribution, NumberDistribution, distribution
from keyless.infer.joint import exact_shares
from keyless.infer.rng import streams
from keyless.kernels.forward import hypercube
from keyless.kernels.jit import plain
from keyless.learn.blocks import Block
from keyless.learn.calibrate import calibrate, fitted_counts, tilted, totals
from keyless.learn.cells import Cells, Group
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.scores import expected_levels, recalibrated
from keyless.learn.counts import count

# Simulated rows come in runs, each a Latin hypercube, and there are as many runs as rows in each.
_RUN_BITS = 7
_ROWS = 4**_RUN_BITS
_MOST_VALUES = 4_000_000
_EFFORT = 1e6
_TOLERANCE = 2e-4

_Batch = tuple[Indices, Distribution, Floats]


def population_rows(
    blocks: Mapping[Block, RowForms], overruled: Collection[int]
) -> dict[int, RowForms]:
    """Return the rows of each column whose table stands for the population as it is.

    The `overruled` are left out, since a rule of the user's, a published table or the counts of
    a table too large to hold set them.
    """
    tables = {column: block.tables for block in blocks for column in block.columns}
    return {
        column: forms
        for block, forms in blocks.items()
        if all(tables[given] == block.tables for given in block.given)
        for column in sorted(set(block.columns).difference(overruled))
    }


def with_own_margins(network: Network, known: Mapping[int, RowForms]) -> Network:
    """Tilt each of some columns until the network gives it the shares that its rows have."""
    simulated = _Simulation()
    parents = {parent for parent, child in network.edges if child in known}
    for generation in _generations(network):
        nodes = list(network.conditionals)
        for child in (c for c in generation if c in known and nodes[c].parents):
            nodes[child] = _meeting(network, child, known[child], simulated, child in parents)
        # A network is packed anew for exact sums, so it changes once for a whole generation.
        if tuple(nodes) != network.conditionals:
            network = replace(network, conditionals=tuple(nodes))
    return network


def _generations(network: Network) -> Iterator[Iterator[int]]:
    depths: dict[int, int] = {}
    for child in network.order:
        depths[child] = 1 + max((depths[p] for p in network.conditionals[child].parents), default=0)
    return (group for _, group in groupby(sorted(depths, key=depths.__getitem__), depths.get))


def _meeting(
    network: Network, child: int, table: RowForms, simulated: "_Simulation", is_parent: bool
) -> Conditional:
    node, sizes = network.conditionals[child], network.sizes
    # Where a parent had to be simulated, a child's exact sum would be dearer still.
    exact = None if simulated.inexact.intersection(node.parents) else _exact_parents(network, child)
    if exact is None:
        simulated.inexact.add(child)
    if exact is None and node.width * _ROWS > _MOST_VALUES:
        return node
    rows = exact or simulated.rows(network, node.parents)
    found = distribution(network, child, rows)
    fitted = (found.by_part(found.levels) * rows.mass).T
    if not (isinstance(found, NumberDistribution) and found.is_computed):
        counts = count(table.rows, sizes, [child])
        margin = (counts / counts.sum()).round(12) * _ROWS
        if node.regression:
            node = replace(node, regression=recalibrated(network, child, rows, fitted))
        # A row of slack keeps a level that these rows lack from undoing a structural zero.
        if targets := _drifted(network, child, table, rows, fitted):
            node, tilts = calibrate(node, fitted, rows, sizes, targets, np.inf, 1)
            odds = np.vstack(list(tilts.values()))
            fitted = Cells(rows, sizes, list(tilts)).rescaled(plain(fitted), odds, rows.mass)
        if targets or np.abs(np.ones(len(rows)) @ fitted - margin).max() > _TOLERANCE * _ROWS:
            factors = level_factors(fitted, margin, _TOLERANCE, 1)
            node, fitted = tilted(node, sizes, {(): factors}), fitted * factors
    if exact is None and is_parent:
        if node.regression:
            found = distribution(network.with_conditional(child, node), child, rows)
        simulated.draw(child, [(simulated.everyone, found, fitted)])
    return node


def _drifted(
    network: Network, child: int, table: RowForms, rows: Rows, fitted: Floats
) -> dict[Group, Floats]:
    """Return what a child was fitted to have by each parent, where the network's rows stray.

    They stray if a cell is out by more than a standard error, in rows few enough to be sure of it.
    """
    node, sizes = network.conditionals[child], network.sizes
    parents, is_plain = node.parents, node.is_by_level and node.terms[0].kind == "table"
    if is_plain or len(parents) < 2 or not set(parents) <= set(table.rows.columns):
        return {}
    own = table.sample
    groups: list[Group] = [(parent,) for parent in parents if sizes[parent] <= MOST_LEVELS]
    wanted = totals(own, sizes, groups, fitted_counts(network, child, own))
    unit, targets = max(_ROWS / own.effective_size, 4), {}
    for group, held in totals(rows, sizes, groups, fitted).items():
        target = normalised(wanted[group] + 1e-9 * held) * held.sum(axis=1, keepdims=True)
        variance = unit * (target * (1 - normalised(target)) + unit)
        if ((held - target) ** 2 > variance).any():
            targets[group] = target
    return targets


def _exact_parents(network: Network, child: int) -> Rows | None:
    """Return a weighted row for each combination of a child's parents, if that is cheap."""
    node = network.conditionals[child]
    shape = [network.sizes[parent] for parent in node.parents]
    if not network.goes_by_level([child]) or prod(shape) > _ROWS:
        return None
    if (shares := exact_shares(network, node.parents, _EFFORT)) is None:
        return None
    codes, weights = np.indices(shape, np.int16).reshape(len(shape), -1), shares.ravel() * _ROWS
    return Rows(node.parents, codes, weights, weights)


class _Simulation:
    """Rows of a network, whose columns are drawn when first wanted.

    Rows with like expectations share a Latin hypercube (array-RQMC: L'Ecuyer, Lécot and Tuffin,
    2008), which leaves a column's drawn shares several times less noise than independent rows.
    """

    def __init__(self) -> None:
        self._codes: dict[int, Codes] = {}
        self._values: dict[int, Floats] = {}
        self.inexact = set[int]()
        self.everyone = self._order = np.arange(_ROWS)

    def rows(self, network: Network, columns: tuple[int, ...]) -> Rows:
        waiting = network.ancestry(columns) - self._codes.keys()
        for column in (column for column in network.order if column in waiting):
            self.draw(column, self._batches(network, column))
        return self._held(columns)

    def _held(self, columns: tuple[int, ...]) -> Rows:
        codes = np.array([self._codes[column] for column in columns], np.int16).reshape(-1, _ROWS)
        values = {column: self._values[column] for column in columns if column in self._values}
        return Rows(columns, codes, values=values)

    def _batches(self, network: Network, child: int) -> Iterator[_Batch]:
        node = network.conditionals[child]
        rows = self._held(node.parents)
        for batch in np.array_split(self.everyone, node.width * _ROWS // _MOST_VALUES + 1):
            found = distribution(network, child, rows.take(batch))
            yield batch, found, found.by_part(found.levels).T

    def draw(self, child: int, batches: Iterable[_Batch]) -> None:
        """Add a column, from its distribution and odds in each run of consecutive rows."""
        points, codes, values = np.empty(_ROWS), np.empty(_ROWS, np.int16), np.empty(_ROWS)
        hypercube(streams(0, np.arange(1 << _RUN_BITS)), child, _RUN_BITS, points)
        for batch, found, shares in batches:
            # Rows of one expected level keep the order of their earlier columns.
            before = self._order[(self._order >= batch[0]) & (self._order <= batch[-1])] - batch[0]
            uniforms = np.empty(len(batch))
            uniforms[before[expected_levels(shares)[before].argsort(kind="stable")]] = points[batch]
            parts = quantile_levels(shares, uniforms)
            codes[batch], values[batch] = found.within(found.levels, *parts)
        self._codes[child] = codes
        if isinstance(found, NumberDistribution):
            self._values[child] = values
        self._order = self._order[codes[self._order].argsort(kind="stable")]
