"""Choosing each column's parents."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from keyless.core.rows import Rows
from keyless.learn.blocks import Edge, TableOrder
from keyless.learn.conditionals.plain import holders
from keyless.learn.structure.hill_climb import Graph, climb
from keyless.learn.structure.lrbn import PooledSearch
from keyless.learn.structure.order_search import reorder
from keyless.learn.structure.scores import Scorer, members

Parents = dict[int, tuple[int, ...]]

# Past so many columns, a column's parents are sought among so many that are closest to it.
_WIDE, _CANDIDATES = 256, 24
# The order search may score so many families for each column, of up to _WIDE.
_BUDGET = 20


class BlockSearch:
    """Finds parents for `children` on one set of rows; its other columns get none.

    Edges into other columns, or from columns that the rows lack, are ignored.
    """

    def __init__(
        self,
        rows: Rows,
        sizes: Sequence[int],
        children: Collection[int],
        score: str = "bic",
        require: Collection[Edge] = (),
        forbid: Collection[Edge] = (),
    ) -> None:
        held = _mask(rows.columns)
        self._start = start = {child: _into(child, require) & held for child in sorted(children)}
        movable = {child: _movable(child, held, require, forbid) for child in start}
        self._scorer = Scorer(rows, sizes, score, movable)
        self.counter = self._scorer.counter
        if len(rows.columns) > _WIDE:
            self._scorer.narrow(start, _CANDIDATES)
        self._peak = climb(start, self._scorer.family, self._scorer.tolerance)

    def nearest(self) -> Parents:
        """Return the optimum that a climb from no edges reaches."""
        return _parents(self._peak)

    def thorough(self, seed: int = 0) -> Parents:
        """Go on from there, past local optima."""
        budget = _BUDGET * min(len(self._start), _WIDE)
        return _parents(reorder(self._scorer, self._start, self._peak, seed, budget))


def search_published(
    tables: Mapping[str, Rows],
    sizes: Sequence[int],
    layout: TableOrder,
    population: str | None,
    *,
    score: str = "k2",
    require: Collection[Edge] = (),
    forbid: Collection[Edge] = (),
) -> Parents:
    """LR-BNLearn: climb among the graphs whose every family lies inside one table."""
    columns = range(len(sizes))
    start = {child: _into(child, require) for child in columns}
    reach = {block: _mask(block.columns + block.given) for block in layout.blocks}
    outward = {column: mask for block, mask in reach.items() for column in block.columns}
    if population is None and len(tables) > 1:
        movable = {child: _movable(child, _mask(columns), require, forbid) for child in columns}
        return _parents(PooledSearch(tables, sizes, layout, score, movable).run(start, outward))

    # A column's parents come from its own block and earlier ones, so that the shared columns
    # follow the population. Only a required parent can move it to another table.
    owner, movable, held = {}, {}, {name: _mask(rows.columns) for name, rows in tables.items()}
    for child in columns:
        owner[child] = holders(tables, layout, population, [*members(start[child]), child])[0]
        within = outward[child] & held[owner[child]]
        movable[child] = _movable(child, within, require, forbid)
    scorers = {name: Scorer(rows, sizes, score, movable) for name, rows in tables.items()}
    tolerance = max(scorer.tolerance for scorer in scorers.values())
    return _parents(
        climb(start, lambda child, parents: scorers[owner[child]].family(child, parents), tolerance)
    )


def _mask(columns: Iterable[int]) -> int:
    return sum(1 << int(column) for column in set(columns))


def _into(child: int, edges: Collection[Edge]) -> int:
    return _mask(parent for parent, end in edges if end == child)


def _movable(child: int, within: int, require: Collection[Edge], forbid: Collection[Edge]) -> int:
    return within & ~(1 << child | _into(child, require) | _into(child, forbid))


def _parents(graph: Graph) -> Parents:
    return {child: tuple(members(parents)) for child, parents in graph.items()}
