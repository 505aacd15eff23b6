"""From rows of codes to a network, by the method that the settings name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from keyless._util.progress import stage
from keyless.core.network import Network, parents_first
from keyless.core.provenance import Bridge
from keyless.core.rows import Floats, Rows
from keyless.learn.blocks import Block, Edge, TableOrder
from keyless.learn.bridge import shifts
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.default import default_network
from keyless.learn.conditionals.plain import plain_network
from keyless.learn.conditionals.select import thorough_graph
from keyless.learn.impute import answered, completed
from keyless.learn.recount import recounted
from keyless.learn.refit import constrained_refit, stand_in_rows
from keyless.learn.relations.attach import restored, with_bounds
from keyless.learn.rules import rule_terms, supports_of, with_rules
from keyless.learn.settings import Settings
from keyless.learn.structure.search import search_published


class Learned(NamedTuple):
    """A network, the complete rows of each block and table, and what each bridge gave.

    `gains` are those of `recounted`, for the columns that were searched on a sample. `untied` is
    the network before any bridge or rule, with only the bounds that the learner set.
    """

    network: Network
    blocks: dict[Block, RowForms]
    bridges: tuple[Bridge, ...]
    tables: dict[str, Rows]
    gains: dict[int, float]
    untied: Network


def learn(
    tables: Mapping[str, Rows], sizes: Sequence[int], layout: TableOrder, settings: Settings
) -> Learned:
    """Fill missing cells, find a graph, estimate it, then add what bridges and rules say."""
    filled = completed(tables, sizes, settings)
    settings = replace(settings, answered=answered(tables, layout.blocks))
    blocks = {block: RowForms(block.rows(filled)) for block in layout.blocks}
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
    tied, bridges = _tied(network, filled, layout, settings)
    cut = {column for support in settings.supports for column in support.columns}
    # A rule of the user's may overrule the rows.
    tied = restored(network, tied, cut.difference(*settings.rules), blocks, settings.seed)
    return Learned(tied, blocks, bridges, filled, gains, free if settings.relations else network)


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
    return {
        child: parents
        for block, views in blocks.items()
        for child, parents in thorough_graph(block, views.rows, sizes, settings).items()
    }


def _tied(
    network: Network, tables: Mapping[str, Rows], layout: TableOrder, settings: Settings
) -> tuple[Network, tuple[Bridge, ...]]:
    home = {column: block for block in layout.blocks for column in block.columns}
    homes = {column: tables[block.tables[0]].columns for column, block in home.items()}
    given = {column: block.given for column, block in home.items()}
    graph = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(graph, lambda column: layout.blocks.index(home[column]))
    rules = rule_terms([*supports_of(settings.rules), *settings.supports], order, network.sizes)
    is_crossed = any(set(t.parents) - set(homes[c]) for c, terms in rules.items() for t in terms)
    if not is_crossed and not (settings.is_wide and layout.bridges):
        nodes = (
            with_rules(n, rules[c]) if c in rules else n for c, n in enumerate(network.conditionals)
        )
        return replace(network, conditionals=tuple(nodes)), ()
    stage("Tying the tables together")
    population = stand_in_rows(network, settings.seed)
    found: dict[Edge, Floats] = {}
    bridges = []
    for name, pairs in layout.bridges.items() if settings.is_wide else ():
        turned: list[Edge] = [
            (a, b) if order.index(a) < order.index(b) else (b, a) for a, b in pairs
        ]
        allowed = [pair for pair in turned if pair not in settings.forbid]
        shifted, bridge = shifts(network, population, name, tables[name], allowed, homes)
        found |= shifted
        bridges.append(bridge)
    return constrained_refit(network, population, order, given, found, rules, homes), tuple(bridges)
