"""The default method's choice between a sparse network and a widened one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import comb

from keyless.core.network import Network
from keyless.core.rows import Rows
from keyless.learn.blocks import Block
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.select import Selector
from keyless.learn.counts import count
from keyless.learn.settings import Settings
from keyless.learn.structure.screen import LEAST_SPARSE_TESTS


def default_network(
    tables: Mapping[str, Rows],
    sizes: Sequence[int],
    blocks: dict[Block, RowForms],
    settings: Settings,
) -> tuple[Network, dict[Block, RowForms]]:
    """Return the network, and the blocks that it was learned in.

    Putting the shared columns first turns edges round, which a sparse network pays for in extra
    parents. So wide tables are first searched with edges free within each table.
    """
    shared = {column for block in blocks for column in block.given}
    pairs = sum(comb(len(b.columns), 2) + len(b.columns) * len(b.given) for b in blocks)
    widening = None
    if len(blocks) > 1 and pairs > LEAST_SPARSE_TESTS:
        free = _by_table(tables, sizes, blocks)
        # K2 keeps the weak edges that BIC would drop, and there will be no logit to catch them.
        trial = Selector(free, sizes, shared, replace(settings, score=settings.score or "k2"))
        if trial.is_sparse:
            widening, blocks = trial, free
    nodes = (widening or Selector(blocks, sizes, shared, settings)).conditionals()
    return Network(tuple(nodes[column] for column in range(len(sizes)))), blocks


def _by_table(
    tables: Mapping[str, Rows], sizes: Sequence[int], blocks: dict[Block, RowForms]
) -> dict[Block, RowForms]:
    """Join each table's blocks into one, unless pooling its shared columns makes a difference."""
    joined = {}
    for owner, group in groupby(blocks, key=lambda block: block.tables[0]):
        own = list(group)
        if len(own) > 1 and all(_is_typical(tables[owner], blocks[b].rows, sizes) for b in own):
            columns = tuple(sorted(column for block in own for column in block.columns))
            joined[Block(columns, own[0].given, (owner,))] = RowForms(tables[owner])
        else:
            joined |= {block: blocks[block] for block in own}
    return joined


def _is_typical(rows: Rows, pool: Rows, sizes: Sequence[int]) -> bool:
    """Whether a table's margins are those of a pool that holds it, within sampling noise."""
    noise = 1 / rows.effective_size - 1 / pool.effective_size
    for column in pool.columns:
        own, whole = (count(r, sizes, [column]) / r.effective_size for r in (rows, pool))
        if ((own - whole) ** 2 > 20 * noise * whole + 1e-18).any():
            return False
    return True
