"""The published search over several tables, when none of them is the population."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from math import inf, log, prod

import numpy as np

from keyless.core.rows import Rows, pooled
from keyless.learn.blocks import TableOrder
from keyless.learn.conditionals.plain import holders
from keyless.learn.structure.hill_climb import Families, Graph, ascent, moved
from keyless.learn.structure.scores import Family, Scorer, members, ranked

_MOST_EQUIVALENTS = 100


class PooledSearch:
    """Climbs with edges free to point either way, each move measured on one set of rows.

    Those are the rows of the tables that hold every family which the move touches.
    """

    def __init__(
        self,
        tables: Mapping[str, Rows],
        sizes: Sequence[int],
        layout: TableOrder,
        score: str,
        movable: Mapping[int, int],
    ) -> None:
        @cache
        def on_tables(names: tuple[str, ...]) -> Scorer:
            parts = [tables[name] for name in names]
            shared = set.intersection(*(set(part.columns) for part in parts))
            return Scorer(pooled(parts, sorted(shared)), sizes, score, movable)

        @cache
        def scorer(columns: int) -> Scorer | None:
            names = holders(tables, layout, None, members(columns))
            return on_tables(names) if names else None

        self._scorer = scorer
        self._family = cache(self._measure)
        self._turn = cache(self._measure_turn)
        self._sizes = sizes
        self._movable = movable
        self._tolerance = sum(on_tables((name,)).tolerance for name in layout.order)

    def run(self, graph: Graph, outward: Mapping[int, int]) -> Graph:
        """Climb with each child's `outward` parents only, then with any.

        Early edges point either way by chance, and one that enters a shared column shuts out
        its parents in every other table. So those come last. Turning an edge round often gains
        nothing by itself, so the climb goes on from any equivalent graph that has a move left.
        """

        @cache
        def restricted(child: int, parents: int) -> Family:
            gains = self._family(child, parents).gains
            kept = [g if outward[child] >> column & 1 else -inf for column, g in enumerate(gains)]
            return ranked(np.array(kept), self._tolerance)

        graph = self._climb(graph, restricted)
        peaks: list[Graph] = []
        while len(peaks) <= len(graph):
            graph = self._climb(graph, self._family)
            if graph in peaks:
                break
            peaks.append(graph)
            graph = next(self._ways_up(graph), graph)
        return max(islice(self._equivalents(peaks[-1]), _MOST_EQUIVALENTS), key=self._support)

    def _climb(self, graph: Graph, family: Families) -> Graph:
        # Gains measured on different tables need not add up to one score, so moves could circle.
        seen = {tuple(graph.values())}
        for higher in ascent(graph, family, self._tolerance, self._reversal):
            graph = higher
            if (key := tuple(graph.values())) in seen:
                break
            seen.add(key)
        return graph

    def _ways_up(self, peak: Graph) -> Iterator[Graph]:
        def reversal(graph: Graph, parent: int, child: int) -> float:
            return -inf if _covered(graph, parent, child) else self._reversal(graph, parent, child)

        for graph in islice(self._equivalents(peak), _MOST_EQUIVALENTS):
            yield from islice(ascent(graph, self._family, self._tolerance, reversal), 1)

    def _equivalents(self, start: Graph) -> Iterator[Graph]:
        """Yield the graphs that state the same independences, nearest first."""
        found, seen = [start], {tuple(start.values())}
        for graph in found:
            yield graph
            for child, parents in graph.items():
                for parent in members(parents & self._movable[child]):
                    if _covered(graph, parent, child) and self._movable[parent] >> child & 1:
                        turned = moved(graph, (parent, child, True))
                        if (key := tuple(turned.values())) not in seen:
                            seen.add(key)
                            found.append(turned)

    def _support(self, graph: Graph) -> float:
        """Measure how many rows the graph's families are counted on."""
        scorers = [self._scorer(parents | 1 << child) for child, parents in graph.items()]
        return round(sum(log(scorer.size) for scorer in scorers if scorer), 6)

    def _measure(self, child: int, parents: int) -> Family:
        gains = np.full(len(self._sizes), -inf)
        for other in members(self._movable[child]):
            if scorer := self._scorer(parents | 1 << other | 1 << child):
                gains[other] = self._gain(scorer, child, parents, other)
        return ranked(gains, self._tolerance)

    def _reversal(self, graph: Graph, parent: int, child: int) -> float:
        return self._turn(parent, graph[parent], child, graph[child])

    def _measure_turn(self, parent: int, above: int, child: int, parents: int) -> float:
        scorer = self._scorer(parents | above | 1 << child)
        if scorer is None:
            return -inf
        return self._gain(scorer, child, parents, parent) + self._gain(scorer, parent, above, child)

    def _gain(self, scorer: Scorer, child: int, parents: int, other: int) -> float:
        """Return the gain of adding or dropping a parent, less a charge for rows given up.

        A parent that only a small table holds takes all of the child's parameters there. They
        are charged the precision that they lose, as BIC would price it.
        """
        without = parents & ~(1 << other)
        narrow, wide = (self._scorer(without | 1 << child | extra) for extra in (0, 1 << other))
        assert narrow and wide
        free = (self._sizes[child] - 1) * prod(self._sizes[p] for p in members(without))
        charge = free / 2 * max(0.0, log(narrow.size / wide.size))
        gain = scorer.family(child, parents).gains[other]
        return gain - charge if without == parents else gain + charge


def _covered(graph: Graph, parent: int, child: int) -> bool:
    """Tell whether reversing an edge leaves an equivalent graph."""
    return graph[child] == graph[parent] | 1 << parent
