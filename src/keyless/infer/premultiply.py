"""The same network with fewer, larger terms, which is quicker on many rows."""

from dataclasses import replace
from math import prod

from keyless.core.network import Conditional, Network, Term

# Larger tables fall out of the processor's cache.
_MOST_CELLS = 8192


def premultiply(network: Network) -> Network:
    """Multiply each column's terms together as far as the products stay small."""
    if all(len(node.terms) == 1 for node in network.conditionals):
        return network
    ranks = {column: rank for rank, column in enumerate(network.order)}
    nodes = []
    for child, node in enumerate(network.conditionals):
        groups: list[list[Term]] = []
        for term in sorted(
            node.terms, key=lambda t: max(map(ranks.__getitem__, t.parents), default=-1)
        ):
            for group in groups:
                parents = {parent for member in (*group, term) for parent in member.parents}
                if prod(network.sizes[column] for column in (*parents, child)) <= _MOST_CELLS:
                    group.append(term)
                    break
            else:
                groups.append([term])
        parts = [Conditional(tuple(group)) for group in groups]
        nodes.append(replace(node, terms=tuple(Term(p.parents, p.expanded()) for p in parts)))
    return replace(network, conditionals=tuple(nodes))
