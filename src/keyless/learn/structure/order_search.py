"""Escaping a climb's local optimum by searching among orders of the columns.

An order fixes a graph: each column takes its best parents among those before it. One change of
order can then redo several families at once, which no single edge move can.
"""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from random import Random

import numpy as np

from keyless.core.rows import Indices
from keyless.kernels.families import CHOSEN, LINES, ROOTS, WANTED, turn_edges
from keyless.learn.structure.hill_climb import Graph, climb, descends
from keyless.learn.structure.scores import Scorer, members

# So many attempts are made, and each stops after so many sweeps without gain.
_ATTEMPTS, _PATIENCE = 2, 3


def reorder(scorer: Scorer, required: Graph, start: Graph, seed: int, budget: int) -> Graph:
    """Return a graph at least as good, from attempts that may score `budget` families in all."""
    random, limit = Random(seed), scorer.scored + budget
    best = start
    for _ in range(_ATTEMPTS):
        if scorer.scored < limit:
            found = _polish(scorer, _sweep(scorer, required, start, random, limit))
            if _total(scorer, found) > _total(scorer, best) + scorer.tolerance:
                best = found
    return best


def _sweep(scorer: Scorer, required: Graph, start: Graph, random: Random, limit: int) -> Graph:
    """Try to turn every edge round, again and again, until that stops gaining.

    Ties are accepted, which walks among equivalent graphs. Accepting small losses as well found
    no better graphs on the standard networks.
    """
    places, columns = scorer.places, scorer.counter.columns
    sorter = TopologicalSorter({child: members(parents) for child, parents in start.items()})
    order = np.array([places[column] for column in sorter.static_order() if column in start])
    state, is_parent = np.zeros((LINES, len(places)), np.int64), np.zeros_like(scorer.movable)
    for child, parents in required.items():
        state[ROOTS, places[child]] = scorer.family(child, parents).record
    arrays = scorer.keys, scorer.movable, scorer.tolerance, limit, order, state, is_parent

    def turn(edges: Indices) -> float:
        size, edge, place = turn_edges(scorer.store, *arrays, edges, 0, 0)
        while size:
            scorer.record(state[WANTED, :size])
            size, edge, place = turn_edges(scorer.store, *arrays, edges, edge, place)
        return float(scorer.store.view(float)[state[CHOSEN, order]].sum())

    turn(~np.arange(len(order)))
    found, best, idle = None, _total(scorer, start), 0
    while idle < _PATIENCE and scorer.scored < limit:
        edges = np.flatnonzero(is_parent).tolist()
        random.shuffle(edges)
        idle += 1
        if (score := turn(np.array(edges, np.int64))) > best + scorer.tolerance:
            best, found, idle = score, np.flatnonzero(is_parent), 0
    if found is None:
        return start
    graph = dict.fromkeys(start, 0)
    for child, parent in zip(*columns[np.array(divmod(found, len(places)))].tolist(), strict=True):
        graph[child] |= 1 << parent
    return graph


def _polish(scorer: Scorer, graph: Graph) -> Graph:
    """Climb, also swapping one parent for another: a proxy taken early shuts out the real one."""
    while True:
        peak = graph = climb(graph, scorer.family, scorer.tolerance)
        for child in peak:
            graph = next(_swaps(scorer, graph, child), graph)
        if graph is peak:
            return graph


def _swaps(scorer: Scorer, graph: Graph, child: int) -> Iterator[Graph]:
    parents = graph[child]
    gains = scorer.family(child, parents).gains
    for old in members(parents):
        without = scorer.family(child, parents ^ 1 << old)
        for new in without.better:
            gain = gains[old] + without.gains[new]
            if gain > scorer.tolerance and not descends(graph, 1 << new, child):
                yield graph | {child: parents ^ 1 << old ^ 1 << new}


def _total(scorer: Scorer, graph: Graph) -> float:
    return sum(scorer.family(child, parents).score for child, parents in graph.items())
