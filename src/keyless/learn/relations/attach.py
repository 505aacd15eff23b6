"""Attaching relations to a learned network without moving its columns' own figures."""

from collections.abc import Mapping

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import Rows
from keyless.learn.blocks import Block
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
from keyless.learn.collapse import RowForms
from keyless.learn.refit import stand_in_rows
from keyless.learn.relations.bounds import bounded
from keyless.learn.settings import Settings

_TOLERANCE = 1e-3


def with_bounds(network: Network, blocks: Mapping[Block, RowForms], settings: Settings) -> Network:
    """Bound each column by its relations, then tilt it back to the totals that it had."""
    if not settings.relations:
        return network
    rank = {column: turn for turn, block in enumerate(blocks) for column in block.columns}
    free, samples = network, [forms.sample for forms in blocks.values()]
    network = bounded(free, settings, rank)
    for child in network.order:
        node, before = network.conditionals[child], free.conditionals[child]
        if node.bounded_by == before.bounded_by or is_computed(network, child):
            continue
        rows: Rows = samples[rank[child]]
        groups: list[Group] = [()]
        if not set(node.parents) <= set(rows.columns):
            rows = stand_in_rows(network, settings.seed)
            groups += [term.parents for term in before.terms]
        targets = totals(rows, network.sizes, groups, fitted_counts(free, child, rows))
        start = fitted_counts(network, child, rows)
        node, _ = calibrate(node, start, rows, network.sizes, targets, _TOLERANCE, 0.05, "bridge")
        network = network.with_conditional(child, node)
    return network


def is_computed(network: Network, child: int) -> bool:
    """Whether a binned column is the last of an equation."""
    earlier = {child, *network.conditionals[child].bounded_by}
    own = [f for f in network.relations if child in f.weights and f.columns <= earlier]
    return any(
        a.weights == {column: -weight for column, weight in b.weights.items()}
        and a.amounts.keys() == b.amounts.keys()
        and all(np.array_equal(a.amounts[c], -b.amounts[c], equal_nan=True) for c in a.amounts)
        for a in own
        for b in own
    )
