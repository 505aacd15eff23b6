"""From rows of codes to a network, by the method that the settings name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from keyless._util.progress import stage
from keyless.core.network import Network, parents_first
from keyless.core.rows import Rows
from keyless.learn.blocks import Block, TableOrder
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.default import default_network
from keyless.learn.conditionals.outline import block_search
from keyless.learn.conditionals.plain import plain_network
from keyless.learn.counts import tabulated
from keyless.learn.impute import answered, completed
from keyless.learn.recount import recounted
from keyless.learn.refit import constrained_refit, stand_in_rows
from keyless.learn.relations.attach import restored, with_bounds
from keyless.learn.rules import rule_terms, supports_of, with_rules
from keyless.learn.settings import Settings
from keyless.learn.structure.search import search_published


class Learned(NamedTuple):
    """A network, and the complete rows of each block and table.

    `gains` are those of `recounted`, for the columns that were searched on a sample. `free` is
    the network before any rule, with only the bounds that the learner set.
    """

    network: Network
    blocks: dict[Block, RowForms]
    tables: dict[str, Rows]
    gains: dict[int, float]
    free: Network


def learn(
    tables: Mapping[str, Rows], sizes: Sequence[int], layout: TableOrder, settings: Settings
) -> Learned:
    """Fill missing cells, find a graph, estimate it, then add the rules."""
    filled = completed(tables, sizes, settings)
    settings = replace(settings, answered=answered(tables, layout.blocks))
    blocks = {block: RowForms(tabulated(block.rows(filled), sizes)) for block in layout.blocks}
    if settings.is_wide:
        network, blocks = default_network(filled, sizes, blocks, settings)
    else:
        stage("Searching for a graph")
        parents = _graph(filled, sizes, layout, blocks, settings)
        network = plain_network(
            filled, sizes, layout, settings.population, parents, settings.smoothing
        )
    network = replace(network, scales=settings.scales, relations=settings.relations)
    free, network = network, with_bounds(network, blocks, settings)
    network, gains = recounted(network, tables, filled, list(blocks), layout, settings)
    ruled = _ruled(network, filled, layout, settings)
    cut = {column for support in settings.supports for column in support.columns}
    # A rule of the user's may overrule the rows.
    ruled = restored(network, ruled, cut.difference(*settings.rules), blocks, settings.seed)
    return Learned(ruled, blocks, filled, gains, free if settings.relations else network)


def _graph(
    tables: Mapping[str, Rows],
    sizes: Sequence[int],
    layout: TableOrder,
    blocks: Mapping[Block, RowForms],
    settings: Settings,
) -> dict[int, tuple[int, ...]]:
    if settings.edges is not None:
        return settings.fixed_parents(range(len(sizes)))
    score, require, forbid = settings.score or "k2", settings.require, settings.forbid
    if settings.method == "lrbn":
        return search_published(
            tables, sizes, layout, settings.population, score=score, require=require, forbid=forbid
        )
    searches = (block_search(block, views.rows, sizes, settings) for block, views in blocks.items())
    return {
        c: parents for found in searches for c, parents in found.thorough(settings.seed).items()
    }


def _ruled(
    network: Network, tables: Mapping[str, Rows], layout: TableOrder, settings: Settings
) -> Network:
    home = {column: block for block in layout.blocks for column in block.columns}
    homes = {column: tables[block.tables[0]].columns for column, block in home.items()}
    given = {column: block.given for column, block in home.items()}
    graph = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(graph, lambda column: layout.blocks.index(home[column]))
    rules = rule_terms([*supports_of(settings.rules), *settings.supports], order, network.sizes)
    is_crossed = any(set(t.parents) - set(homes[c]) for c, terms in rules.items() for t in terms)
    if is_crossed:
        stage("Tying the tables together")
        population = stand_in_rows(network, settings.seed)
        return constrained_refit(network, population, order, given, homes, rules=rules)[0]
    nodes = (
        with_rules(n, rules[c]) if c in rules else n for c, n in enumerate(network.conditionals)
    )
    return replace(network, conditionals=tuple(nodes))
