"""The same network with fewer, larger terms, which is quicker on many rows."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from keyless.core.merging import merged
from keyless.core.network import Conditional, Network

# Larger tables fall out of the processor's cache.
_MOST_VALUES = 8192
_FEWER: WeakKeyDictionary[Network, Network | None] = WeakKeyDictionary()


def premultiply(network: Network) -> Network:
    """Multiply together the terms of each column that goes by level, as far as they stay small.

    The others are merged when they are first evaluated.
    """
    if network not in _FEWER:
        _FEWER[network] = _premultiplied(network)
    return _FEWER[network] or network


def _premultiplied(network: Network) -> Network | None:
    ranks = {column: rank for rank, column in enumerate(network.order)}

    def fewer(child: int, node: Conditional) -> Conditional:
        if len(node.terms) == 1 or not network.goes_by_level([child]):
            return node
        terms = sorted(node.terms, key=lambda t: max(map(ranks.__getitem__, t.parents), default=-1))
        return replace(node, terms=tuple(merged(terms, _MOST_VALUES)))

    nodes = tuple(fewer(child, node) for child, node in enumerate(network.conditionals))
    return None if nodes == network.conditionals else replace(network, conditionals=nodes)
