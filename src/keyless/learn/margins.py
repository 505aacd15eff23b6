"""Giving the population's columns their own margins, through the network's smoothed parents.

A conditional meets its margins on its table's rows. The network's rows are smoother than those, so
each column is tilted once more, parents first, on the rows that the network itself gives.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from math import prod

import numpy as np

from keyless.core.network import Conditional, Network
from keyless.core.odds import normalised, quantile_levels
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.infer.distribution import NumberDistribution, distribution
from keyless.infer.joint import joint
from keyless.infer.rng import streams
from keyless.kernels.forward import hypercube
from keyless.learn.blocks import Block
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.profiles import MOST_LEVELS
from keyless.learn.conditionals.scores import recalibrated
from keyless.learn.counts import count

# Simulated rows come in runs, each a Latin hypercube, and there are as many runs as rows in each.
_RUN_BITS = 7
_ROWS = 4**_RUN_BITS
_MOST_VALUES = 4_000_000
_EFFORT = 1e6
_TOLERANCE = 2e-4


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
    for generation in _generations(network):
        nodes = list(network.conditionals)
        for child in (c for c in generation if c in known and nodes[c].parents):
            nodes[child] = _meeting(network, child, known[child], simulated)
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
    network: Network, child: int, table: RowForms, simulated: "_Simulation"
) -> Conditional:
    node, sizes = network.conditionals[child], network.sizes
    rows = _exact_parents(network, child)
    if rows is None and node.width * _ROWS > _MOST_VALUES:
        return node
    rows = rows or simulated.rows(network, node.parents)
    found = distribution(network, child, rows)
    fitted = found.shares() * rows.mass[:, None]
    counts = count(table.rows, sizes, [child])
    margin = (counts / counts.sum()).round(12) * _ROWS
    targets = _drifted(network, child, table, rows, fitted)
    if node.regression and isinstance(found, NumberDistribution):
        if found.is_computed:
            return node
        # What lies inside a level depends on the row mostly through its expected level.
        index = _by_expected_level(fitted)[4::8]
        few = rows.take(index)
        own = NumberDistribution(network, child, few)
        tilts = fitted[index] / (own.base() + 1e-300)
        regression = recalibrated(own.numbers, node.regression, few, tilts, own.limits)
        node = replace(node, regression=regression)
    elif not targets and np.abs(fitted.sum(axis=0) - margin).max() < _TOLERANCE * _ROWS:
        return node
    # A row of slack keeps a level that these rows happen to lack from undoing a structural zero.
    if targets:
        node, fit = calibrate(node, fitted, rows, sizes, targets, 10 * _TOLERANCE, 1)
        fitted = fit.fitted
    return calibrate(node, fitted, rows, sizes, {(): margin[None]}, _TOLERANCE / 4, 1)[0]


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
    shares, draws = joint(network, node.parents, {}, effort=_EFFORT)
    codes = np.indices(shape, np.int16).reshape(len(shape), -1)
    weights = shares.ravel() * _ROWS
    return None if draws else Rows(node.parents, codes, weights, weights)


class _Simulation:
    """Rows of a network, whose columns are drawn when first wanted.

    Rows with like expectations share a Latin hypercube (array-RQMC: L'Ecuyer, Lécot and Tuffin,
    2008), which leaves a column's drawn shares several times less noise than independent rows.
    """

    def __init__(self) -> None:
        self._codes: dict[int, Codes] = {}
        self._values: dict[int, Floats] = {}
        self._order = np.arange(_ROWS)

    def rows(self, network: Network, columns: tuple[int, ...]) -> Rows:
        waiting = network.ancestry(columns) - self._codes.keys()
        for column in (column for column in network.order if column in waiting):
            self._draw(network, column)
        return self._held(columns)

    def _held(self, columns: tuple[int, ...]) -> Rows:
        codes = np.array([self._codes[column] for column in columns], np.int16).reshape(-1, _ROWS)
        values = {column: self._values[column] for column in columns if column in self._values}
        return Rows(columns, codes, values=values)

    def _draw(self, network: Network, child: int) -> None:
        node, points, uniforms = network.conditionals[child], np.empty(_ROWS), np.empty(_ROWS)
        rows = self._held(node.parents)
        hypercube(streams(0, np.arange(1 << _RUN_BITS)), child, _RUN_BITS, points)
        codes, values = np.empty(_ROWS, np.int16), np.empty(_ROWS)
        for batch in np.array_split(self._order, node.width * _ROWS // _MOST_VALUES + 1):
            found = distribution(network, child, rows.take(batch))
            shares = found.shares()
            order = _by_expected_level(shares)
            uniforms[order], points = points[: len(batch)], points[len(batch) :]
            parts = quantile_levels(shares, uniforms[: len(batch)])
            codes[batch], values[batch] = found.within(found.levels, *parts)
        self._codes[child] = codes
        if child in network.scales:
            self._values[child] = values
        self._order = self._order[codes[self._order].argsort(kind="stable")]


def _by_expected_level(shares: Floats) -> Indices:
    """Order rows by their mean level, so coarsely that rounding errors change nothing."""
    means = shares @ np.linspace(0, 700 * np.pi, shares.shape[1])
    return means.astype(np.int16).argsort(kind="stable")
