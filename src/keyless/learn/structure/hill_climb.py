"""Hill climbing by adding, deleting and reversing one edge at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import chain
from math import inf

from keyless.learn.structure.scores import Family, members

Graph = dict[int, int]
"""Each child's parents, as the bits of an integer. A column that is no key has no parents."""

Families = Callable[[int, int], Family]
Reversal = Callable[[Graph, int, int], float]
Move = tuple[int, int, bool]
"""A parent, a child, and whether the edge is reversed rather than added or deleted."""


_Offer = tuple[int, bool, int, int, int, int]
"""A move's loss, whether it is a reversal, its child and parent, the child's parents, and for a
reversal the parent's. It holds while those stay as they are. The best sorts first."""


def climb(graph: Graph, family: Families, tolerance: float) -> Graph:
    """Take the best move until none gains."""
    return deque(chain([graph], ascent(graph, family, tolerance, None)), maxlen=1)[0]


def ascent(
    graph: Graph, family: Families, tolerance: float, reversal: Reversal | None
) -> Iterator[Graph]:
    """Yield the graph after each acyclic move that gains most, the first among ties.

    Moves wait in a heap, and only those of a family that changed are measured again.
    """
    heap: list[_Offer] = []
    children: dict[int, set[int]] = {column: set() for column in graph}
    ancestors = dict.fromkeys(graph, 0)
    # The parents that each child passed over, and the reversals, which would close a cycle.
    passed, blocked = Graph(), list[_Offer]()

    def offer(child: int) -> None:
        _, gains, better, _ = family(child, graph[child])
        passed[child] = 0
        for parent in better:
            if not ancestors.get(parent, 0) >> child & 1:
                loss = -round(gains[parent] / tolerance)
                return heappush(heap, (loss, False, child, parent, graph[child], 0))
            passed[child] |= 1 << parent

    def offer_reversal(parent: int, child: int) -> None:
        gain = family(child, graph[child]).gains[parent]
        gain += family(parent, graph[parent]).gains[child]
        if reversal and gain > -inf:
            gain = reversal(graph, parent, child)
        if gain > tolerance:
            loss = -round(gain / tolerance)
            heappush(heap, (loss, True, child, parent, graph[child], graph[parent]))

    def renew(changed: list[int]) -> int:
        """Offer the moves of some families, and return the columns whose ancestors are new."""
        edges = {(p, c) for c in changed for p in members(graph[c]) if p in graph}
        for parent, child in edges:
            children[parent].add(child)
        waiting, renewed = dict.fromkeys(changed), 0
        while waiting:
            column, found = next(iter(waiting)), 0
            del waiting[column]
            for parent in members(graph[column]):
                found |= ancestors.get(parent, 0) | 1 << parent
            if found != ancestors[column]:
                ancestors[column], renewed = found, renewed | 1 << column
                waiting |= dict.fromkeys(children[column])
        for child in changed:
            offer(child)
            edges.update((child, below) for below in children[child])
        for edge in edges:
            offer_reversal(*edge)
        return renewed

    renew(list(graph))
    while heap:
        _, is_reversal, child, parent, parents, above = move = heappop(heap)
        if graph[child] != parents or (is_reversal and graph[parent] != above):
            continue
        if is_reversal and any(ancestors.get(p, 0) >> parent & 1 for p in members(parents)):
            blocked.append(move)
        elif not is_reversal and ancestors.get(parent, 0) >> child & 1:
            offer(child)
        else:
            graph = moved(graph, (parent, child, is_reversal))
            yield graph
            if is_cut := parents >> parent & 1:
                children.get(parent, set()).discard(child)
            renewed = renew([child, parent] if is_reversal else [child])
            if is_cut:
                for column in [c for c, barred in passed.items() if barred & renewed]:
                    offer(column)
                while blocked:
                    heappush(heap, blocked.pop())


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
