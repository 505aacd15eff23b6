"""Attaching relations to a learned network without moving its columns' own figures."""

from collections.abc import Collection, Mapping

from keyless.core.network import Network
from keyless.core.rows import Floats
from keyless.learn.blocks import Block
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
from keyless.learn.collapse import RowForms
from keyless.learn.refit import stand_in_rows
from keyless.learn.relations.bounds import bounded
from keyless.learn.settings import Settings

_TOLERANCE = 1e-3


def with_bounds(network: Network, blocks: Mapping[Block, RowForms], settings: Settings) -> Network:
    """Bound each column by its relations, where the learner has not."""
    if not settings.relations:
        return network
    rank = {column: turn for turn, block in enumerate(blocks) for column in block.columns}
    after = bounded(network, settings, rank)
    pairs = enumerate(zip(network.conditionals, after.conditionals, strict=True))
    changed = {child for child, (old, new) in pairs if old.bounded_by != new.bounded_by}
    return restored(network, after, changed, blocks, settings.seed)


def restored(
    before: Network,
    network: Network,
    children: Collection[int],
    blocks: Mapping[Block, RowForms],
    seed: int,
) -> Network:
    """Tilt columns that relations have cut back to the totals that they had before."""
    homes = {column: forms for block, forms in blocks.items() for column in block.columns}
    for child in (column for column in network.order if column in children):
        node, rows = network.conditionals[child], homes[child].sample
        if node is before.conditionals[child]:
            continue
        groups: list[Group] = [()]
        if not set(node.parents) <= set(rows.columns):
            rows = stand_in_rows(network, seed)
            groups += [term.parents for term in before.conditionals[child].terms]
        if is_settled(start := fitted_counts(network, child, rows)):
            continue
        targets = totals(rows, network.sizes, groups, fitted_counts(before, child, rows))
        node, _ = calibrate(node, start, rows, network.sizes, targets, _TOLERANCE, 0.05)
        network = network.with_conditional(child, node)
    return network


def is_settled(fitted: Floats) -> bool:
    """Whether (rows, levels) counts leave almost no choice, so that no tilt could move them."""
    return bool(fitted.max(axis=1).sum() > (1 - _TOLERANCE) * fitted.sum())
