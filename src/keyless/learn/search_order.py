"""Escaping a climb's local optimum by searching among orders of the columns.

An order fixes a graph: each column takes its best parents among those before it. One change of
order can then redo several families at once, which no single edge move can.
"""

from random import Random
from typing import NamedTuple

from keyless.learn.scores import Scorer, members
from keyless.learn.search_climb import Graph, ancestors, climb

_PATIENCE = 7
_MOST_SWEEPS = 30


class _Choice(NamedTuple):
    """A child's best parents among the `allowed`; only `watched` columns could change them."""

    score: float
    parents: int
    allowed: int
    watched: int


def reorder(scorer: Scorer, required: Graph, graph: Graph, seed: int, effort: float) -> Graph:
    """Return a graph at least as good, stopping once sweeps gain nothing or `effort` is spent.

    Each sweep tries to turn every edge round. It accepts ties, which walk among equivalent
    graphs; accepting small losses as well found no better graphs on the standard networks.
    """
    random = Random(seed)
    limit = scorer.work + effort
    order = _Order(scorer, required, graph)
    best = sum(scorer.family(child, parents).score for child, parents in graph.items())
    idle = 0
    for _ in range(_MOST_SWEEPS):
        edges = [(p, c) for c, parents in order.graph().items() for p in members(parents)]
        random.shuffle(edges)
        idle += 1
        for parent, child in edges:
            if parent in graph and scorer.work < limit:
                order.turn(parent, child)
                if order.score > best + scorer.tolerance:
                    best, graph, idle = order.score, order.graph(), 0
        if idle > _PATIENCE or scorer.work >= limit:
            break
    return climb(graph, scorer.family, scorer.tolerance)


class _Order:
    """An order of the children, with the parents that each takes under it."""

    def __init__(self, scorer: Scorer, required: Graph, start: Graph) -> None:
        self._family = scorer.family
        self._tolerance = scorer.tolerance
        self._required = required
        self._order = list(ancestors(start))
        self._choices: dict[int, _Choice] = {}
        allowed = ~sum(1 << child for child in start)
        for child in self._order:
            self._choices[child] = self._choose(child, allowed)
            allowed |= 1 << child
        self.score = sum(choice.score for choice in self._choices.values())

    def graph(self) -> Graph:
        return {child: self._choices[child].parents for child in self._required}

    def turn(self, parent: int, child: int) -> None:
        """Put a child and its other ancestors before a parent, unless that loses score."""
        choices = self._choices
        if not (choices[child].parents & ~self._required[child]) >> parent & 1:
            return
        first, last = self._order.index(parent), self._order.index(child)
        ahead, behind = [child], []
        needed, pinned = choices[child].parents, 0
        for column in reversed(self._order[first + 1 : last]):
            if needed >> column & 1:
                ahead.append(column)
                needed |= choices[column].parents
                pinned |= self._required[column]
            else:
                behind.append(column)
        if pinned >> parent & 1:
            return
        stretch = [*reversed(ahead), parent, *reversed(behind)]
        gain, allowed, changed = 0.0, choices[parent].allowed, {}
        for column in stretch:
            old = choices[column]
            if (old.allowed ^ allowed) & old.watched:
                changed[column] = self._choose(column, allowed)
                gain += changed[column].score - old.score
            else:
                changed[column] = _Choice(old.score, old.parents, allowed, old.watched)
            allowed |= 1 << column
        if gain >= -self._tolerance:
            self._order[first : last + 1] = stretch
            choices.update(changed)
            self.score += gain

    def _choose(self, child: int, allowed: int) -> _Choice:
        """Add or drop the best allowed parent until none gains."""
        parents, watched = self._required[child], 0
        while True:
            score, _, better = self._family(child, parents)
            for column in better:
                watched |= 1 << column
                if allowed >> column & 1:
                    parents ^= 1 << column
                    break
            else:
                return _Choice(score, parents, allowed, watched)
