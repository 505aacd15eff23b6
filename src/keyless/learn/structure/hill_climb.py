"""Hill climbing by adding, deleting and reversing one edge at a time."""

from collections.abc import Callable
from math import inf

from keyless.learn.structure.scores import Family, members

Graph = dict[int, int]
"""Each child's parents, as the bits of an integer. A column that is no key has no parents."""

Families = Callable[[int, int], Family]
Reversal = Callable[[Graph, int, int], float]
Move = tuple[int, int, bool]
"""A parent, a child, and whether the edge is reversed rather than added or deleted."""


def climb(
    graph: Graph, family: Families, tolerance: float, reversal: Reversal | None = None
) -> Graph:
    """Take the best move until none gains."""
    # Gains measured on different tables need not add up to one score, so moves could circle.
    seen = set()
    while (key := tuple(graph.values())) not in seen:
        seen.add(key)
        move = best_move(graph, family, tolerance, reversal)
        if move is None:
            break
        graph = moved(graph, move)
    return graph


def best_move(
    graph: Graph, family: Families, tolerance: float, reversal: Reversal | None
) -> Move | None:
    """Return the acyclic move that gains most, the first among ties; None if none gains."""
    best, least = None, tolerance
    families = {child: family(child, parents) for child, parents in graph.items()}
    for child, (_, gains, better) in families.items():
        for parent in better:
            if gains[parent] <= least:
                break
            if not descends(graph, 1 << parent, child):
                best, least = (parent, child, False), gains[parent] + tolerance
    for child, parents in graph.items():
        for parent in members(parents):
            if parent not in graph:
                continue
            gain = families[child].gains[parent] + families[parent].gains[child]
            if reversal and gain > -inf:
                gain = reversal(graph, parent, child)
            if gain > least and not descends(graph, parents ^ 1 << parent, parent):
                best, least = (parent, child, True), gain + tolerance
    return best


def descends(graph: Graph, columns: int, ancestor: int) -> bool:
    """Tell whether any of a set of columns descends from another."""
    seen = 0
    while columns:
        seen |= columns
        parents = 0
        for column in members(columns):
            parents |= graph.get(column, 0)
        if parents >> ancestor & 1:
            return True
        columns = parents & ~seen
    return False


def moved(graph: Graph, move: Move) -> Graph:
    parent, child, reverse = move
    changed = graph | {child: graph[child] ^ 1 << parent}
    if reverse:
        changed[parent] |= 1 << child
    return changed
