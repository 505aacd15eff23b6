"""Hill climbing by adding, deleting and reversing one edge at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import chain
from math import inf
from typing import NamedTuple

from keyless.learn.structure.scores import Family, members

Graph = dict[int, int]
"""Each child's parents, as the bits of an integer. A column that is no key has no parents."""

Families = Callable[[int, int], Family]
Reversal = Callable[[Graph, int, int], float]
Move = tuple[int, int, bool]
"""A parent, a child, and whether the edge is reversed rather than added or deleted."""


class _Offer(NamedTuple):
    """A move, which holds while the child has `parents`. The best sorts first.

    Attributes:
        detail: For a reversal, the parent's parents. Otherwise the move's place among the
            child's, or -1 if the next of those is on offer already.
    """

    loss: int
    is_reversal: bool
    child: int
    parent: int
    parents: int
    detail: int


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
    blocked: list[_Offer] = []
    children: dict[int, set[int]] = {column: set() for column in graph}
    ancestors = dict.fromkeys(graph, 0)

    def offer(child: int, place: int) -> None:
        _, gains, better, _ = family(child, graph[child])
        if place < len(better):
            steps = round(gains[better[place]] / tolerance)
            heappush(heap, _Offer(-steps, False, child, better[place], graph[child], place))

    def offer_reversal(parent: int, child: int) -> None:
        gain = family(child, graph[child]).gains[parent]
        gain += family(parent, graph[parent]).gains[child]
        if reversal and gain > -inf:
            gain = reversal(graph, parent, child)
        if gain > tolerance:
            steps = round(gain / tolerance)
            heappush(heap, _Offer(-steps, True, child, parent, graph[child], graph[parent]))

    def is_current(move: _Offer) -> bool:
        is_same = not move.is_reversal or graph[move.parent] == move.detail
        return is_same and graph[move.child] == move.parents

    def closes_cycle(move: _Offer) -> bool:
        if move.is_reversal:
            others = members(move.parents ^ 1 << move.parent)
            return any(ancestors.get(other, 0) >> move.parent & 1 for other in others)
        return bool(ancestors.get(move.parent, 0) >> move.child & 1)

    def renew(changed: list[int]) -> set[int]:
        """Offer the moves of some families, and return the columns whose ancestors are new."""
        edges = {(p, c) for c in changed for p in members(graph[c]) if p in graph}
        for parent, child in edges:
            children[parent].add(child)
        for child in changed:
            offer(child, 0)
            edges.update((child, below) for below in children[child])
        for edge in edges:
            offer_reversal(*edge)
        waiting, renewed = dict.fromkeys(changed), set(changed)
        while waiting:
            column, found = next(iter(waiting)), 0
            del waiting[column]
            for parent in members(graph[column]):
                found |= ancestors.get(parent, 0) | 1 << parent
            if found != ancestors[column]:
                ancestors[column] = found
                renewed.add(column)
                waiting |= dict.fromkeys(children[column])
        return renewed

    renew(list(graph))
    while heap:
        if not is_current(move := heappop(heap)):
            continue
        _, is_reversal, child, parent, parents, place = move
        if closes_cycle(move):
            blocked.append(move if is_reversal else _Offer(*move[:-1], -1))
            if not is_reversal and place >= 0:
                offer(child, place + 1)
            continue
        graph = moved(graph, (parent, child, is_reversal))
        yield graph
        if is_cut := parents >> parent & 1:
            children.get(parent, set()).discard(child)
        renewed = renew([child, parent] if is_reversal else [child])
        if is_cut:
            held, blocked = blocked, []
            for move in held:
                is_as_before = not move.is_reversal and move.parent not in renewed
                if is_as_before or (is_current(move) and closes_cycle(move)):
                    blocked.append(move)
                else:
                    heappush(heap, move)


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
