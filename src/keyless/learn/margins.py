"""Giving the population's columns their own margins, through the network's smoothed parents.

A conditional meets its margins on its table's rows. The network's rows are smoother than those, so
each column is tilted once more, parents first, on the rows that the network itself gives.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np

from keyless.core.ipf import level_factors
from keyless.core.network import MOST_LEVELS, Conditional, Network
from keyless.core.odds import normalised, quantile_levels, row_sums
from keyless.core.rows import Codes, Floats, Rows
from keyless.infer.changing import ChangingTables
from keyless.infer.distribution import Distribution, NumberDistribution, distribution
from keyless.infer.rng import streams
from keyless.kernels.forward import hypercube
from keyless.learn.blocks import Block
from keyless.learn.calibrate import calibrate, fitted_counts, tilted
from keyless.learn.cells import Cells, Group
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.scores import expected_levels, recalibrated
from keyless.learn.counts import count

# Simulated rows come in runs, each a Latin hypercube, and there are as many runs as rows in each.
# With fewer, even for a short table, drawn amounts are easier to tell from real ones.
_RUN_BITS = 7
_ROWS = 4**_RUN_BITS
_MOST_VALUES = 4_000_000
_EFFORT = 1e6
_TOLERANCE = 2e-4

_Batch = tuple[slice, Distribution, Floats]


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
    simulated = _Simulation(network)
    parents, nodes = {p for p, child in network.edges if child in known}, simulated.nodes
    exact, inexact = ChangingTables(network, _ROWS), set[int]()
    for child in (c for c in network.order if c in known and nodes[c].parents):
        node, shares = nodes[child], None
        # Where a parent had to be simulated, a child's exact sum would be dearer still.
        if child in exact.tables and inexact.isdisjoint(node.parents):
            shares = exact.shares(node.parents, _EFFORT)
        if shares is None:
            inexact.add(child)
            if child not in exact.tables:
                _meet_simulated(network, child, known[child], simulated, child in parents)
                continue
            shares = count(simulated.rows(node.parents), network.sizes, node.parents) / _ROWS
        table, weights = exact.tables[child], shares.ravel() * _ROWS
        rows = Rows(node.parents, _every_cell(table.shape[:-1]), weights, weights)
        fitted = table.reshape(len(rows), -1) * weights[:, None]
        nodes[child], _ = _meeting(network, child, node, known[child], rows, fitted)
        if nodes[child] is not node:
            exact.change(child, nodes[child])
    return replace(network, conditionals=tuple(nodes))


@lru_cache(maxsize=64)
def _every_cell(shape: tuple[int, ...]) -> Codes:
    return np.indices(shape, np.int16).reshape(len(shape), -1)


def _meet_simulated(
    network: Network, child: int, table: RowForms, simulated: "_Simulation", is_parent: bool
) -> None:
    node = network.conditionals[child]
    if node.width * _ROWS > _MOST_VALUES:
        return
    rows = simulated.rows(node.parents)
    found = distribution(network, child, rows)
    fitted = found.shares()
    if not (isinstance(found, NumberDistribution) and found.is_computed):
        if node.regression:
            node = replace(node, regression=recalibrated(network, child, rows, fitted))
        node, fitted = _meeting(network, child, node, table, rows, fitted)
        simulated.nodes[child] = node
    if is_parent:
        if node.regression:
            found = distribution(network.with_conditional(child, node), child, rows)
        simulated.draw(child, [(slice(0, _ROWS), found, fitted)])


def _meeting(
    network: Network, child: int, node: Conditional, table: RowForms, rows: Rows, fitted: Floats
) -> tuple[Conditional, Floats]:
    """Tilt a child, and its (rows, levels) counts on some of the network's rows, to its table."""
    sizes, whole = network.sizes, rows.effective_size
    counts = count(table.rows, sizes, [child])
    margin = (counts / counts.sum()).round(12) * whole
    # A row of slack keeps a level that these rows lack from undoing a structural zero.
    slack = whole / _ROWS
    if targets := _drifted(network, child, table, rows, fitted):
        node, tilts = calibrate(node, fitted, rows, sizes, targets, np.inf, slack)
        odds = np.vstack(list(tilts.values()))
        fitted = Cells(rows, sizes, list(tilts)).rescaled(fitted, odds, rows.mass)
    if targets or np.abs(np.ones(len(rows)) @ fitted - margin).max() > _TOLERANCE * whole:
        factors = level_factors(fitted, margin, _TOLERANCE, slack)
        node, fitted = tilted(node, sizes, {(): factors}), fitted * factors
    return node, fitted


def _drifted(
    network: Network, child: int, table: RowForms, rows: Rows, fitted: Floats
) -> dict[Group, Floats]:
    """Return what a child was fitted to have by each parent, where the network's rows stray.

    They stray if a cell is out by more than a standard error, in rows few enough to be sure of it.
    """
    node, sizes = network.conditionals[child], network.sizes
    parents, is_plain = node.parents, node.is_by_level and node.terms[0].kind == "table"
    groups: list[Group] = [(parent,) for parent in parents if sizes[parent] <= MOST_LEVELS]
    if is_plain or len(parents) < 2 or not groups or not set(parents) <= set(table.rows.columns):
        return {}
    own = table.sample
    cells = Cells(rows, sizes, groups)
    held, wanted = (
        cells.total(fitted),
        Cells(own, sizes, groups).total(fitted_counts(network, child, own)),
    )
    shares, unit = (
        normalised(wanted + 1e-9 * held),
        max(rows.effective_size / own.effective_size, 4),
    )
    targets = shares * row_sums(held)[:, None]
    is_astray = (held - targets) ** 2 > unit * (targets * (1 - shares) + unit)
    found = np.logical_or.reduceat(is_astray.ravel(), cells.starts[:-1] * node.width)
    return dict(compress(zip(groups, cells.split(targets), strict=True), found))


class _Simulation:
    """Rows of a network, whose columns are drawn when first wanted.

    Rows with like expectations share a Latin hypercube (array-RQMC: L'Ecuyer, Lécot and Tuffin,
    2008), which leaves a column's drawn shares several times less noise than independent rows.

    Attributes:
        nodes: The conditionals as they are by now. Their parents are those of the network.
    """

    def __init__(self, network: Network) -> None:
        self._network = self._tilted = network
        self.nodes = list(network.conditionals)
        self._codes: dict[int, Codes] = {}
        self._values: dict[int, Floats] = {}
        self._streams = streams(0, np.arange(1 << _RUN_BITS))
        self._order = np.arange(_ROWS)

    def rows(self, columns: tuple[int, ...]) -> Rows:
        for column in columns:
            if column not in self._codes:
                waiting = self._network.ancestry([column]) - self._codes.keys()
                for each in filter(waiting.__contains__, self._network.order):
                    self.draw(each, self._batches(each))
        return self._held(columns)

    def _held(self, columns: tuple[int, ...]) -> Rows:
        codes = np.array([self._codes[column] for column in columns], np.int16)
        codes = codes.reshape(-1, _ROWS)
        values = {column: self._values[column] for column in columns if column in self._values}
        return Rows(columns, codes, values=values)

    def _batches(self, child: int) -> Iterator[_Batch]:
        if (node := self.nodes[child]) is not self._tilted.conditionals[child]:
            self._tilted = replace(self._network, conditionals=tuple(self.nodes))
        network, rows = self._tilted, self._held(node.parents)
        step = -(-_ROWS // (node.width * _ROWS // _MOST_VALUES + 1))
        for start in range(0, _ROWS, step):
            batch = slice(start, min(start + step, _ROWS))
            some = rows if step == _ROWS else rows.take(np.arange(batch.start, batch.stop))
            found = distribution(network, child, some)
            yield batch, found, found.odds(found.levels).T

    def _points(self, child: int) -> Floats:
        """Return a column's uniform numbers, run by run.

        Each run reaches the same stratum of a long tail, so the runs share that out too. They keep
        one order within every stratum.
        """
        points = np.empty((len(self._streams), 1 << _RUN_BITS))
        hypercube(self._streams, child, _RUN_BITS, points.reshape(-1))
        strata, noise = (points * 2**_RUN_BITS).astype(np.int64), points.ravel() * 2**20
        turns = (points[:, 0] * 2**_RUN_BITS - strata[:, 0]).argsort().argsort()
        ranks = (strata * len(points) + turns[:, None]).ravel()
        return np.asarray((ranks + (noise - np.floor(noise)).take(ranks)) / _ROWS)

    def draw(self, child: int, batches: Iterable[_Batch]) -> None:
        """Add a column, from its distribution and odds in each run of consecutive rows."""
        points, codes, values = self._points(child), np.empty(_ROWS, np.int16), np.empty(_ROWS)
        for batch, found, shares in batches:
            # Rows of one expected level keep the order of their earlier columns.
            before = self._order
            if len(shares) < _ROWS:
                before = before[(before >= batch.start) & (before < batch.stop)] - batch.start
            order = before.take(expected_levels(shares).take(before).argsort(kind="stable"))
            uniforms = np.empty(len(shares))
            uniforms[order] = points[batch]
            parts = quantile_levels(shares, uniforms)
            codes[batch], values[batch] = found.within(found.levels, *parts)
        self._codes[child] = codes
        if isinstance(found, NumberDistribution):
            self._values[child] = values
        self._order = self._order.take(codes.take(self._order).argsort(kind="stable"))
