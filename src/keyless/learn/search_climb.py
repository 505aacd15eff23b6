"""Hill climbing by adding, deleting and reversing one edge at a time."""

from collections.abc import Callable, Iterator, Mapping

from keyless.learn.scores import Family, members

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
        best, least = None, tolerance
        for gain, move in moves(graph, family, reversal):
            if gain > least:
                best, least = move, gain + tolerance
        if best is None:
            break
        graph = moved(graph, best)
    return graph


def moves(
    graph: Graph, family: Families, reversal: Reversal | None
) -> Iterator[tuple[float, Move]]:
    """Yield each child's best addition or deletion and each reversal that gains, if acyclic."""
    above = ancestors(graph)
    families = {child: family(child, parents) for child, parents in graph.items()}
    for child, (_, gains, better) in families.items():
        for parent in better:
            if not above.get(parent, 0) >> child & 1:
                yield gains[parent], (parent, child, False)
                break
    for child, parents in graph.items():
        for parent in members(parents):
            if parent not in graph:
                continue
            gain = families[child].gains[parent] + families[parent].gains[child]
            if reversal and gain > float("-inf"):
                gain = reversal(graph, parent, child)
            if gain > 0 and not any(above.get(p, 0) >> parent & 1 for p in members(parents)):
                yield gain, (parent, child, True)


def moved(graph: Graph, move: Move) -> Graph:
    parent, child, reverse = move
    changed = graph | {child: graph[child] ^ 1 << parent}
    if reverse:
        changed[parent] |= 1 << child
    return changed


def ancestors(graph: Mapping[int, int]) -> dict[int, int]:
    """Return each child's ancestors; the keys come parents first."""
    above: dict[int, int] = {}
    waiting = list(reversed(graph))
    while waiting:
        child = waiting[-1]
        found = graph[child]
        for parent in members(found):
            if parent in above:
                found |= above[parent]
            elif parent in graph:
                waiting.append(parent)
        if waiting[-1] == child:
            above[waiting.pop()] = found
    return above
