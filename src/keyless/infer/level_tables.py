"""Conditionals as tables over their parents' levels, for programs that know no numbers."""

from dataclasses import dataclass
from math import prod

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows, no_evidence
from keyless.infer.distribution import distribution
from keyless.infer.draws import draw

_ROWS = 1 << 17
_AT_ONCE = 1 << 15
_POINTS = 4


@dataclass(frozen=True, eq=False)
class LevelTables:
    """Averages each conditional over the numbers that its parents have within their bins."""

    network: Network

    @cached
    def _population(self) -> Rows:
        return draw(self.network, range(len(self.network.sizes)), no_evidence(_ROWS), 0)

    def __call__(self, child: int) -> Floats:
        """Return (*parent levels, levels)."""
        node = self.network.conditionals[child]
        if node.is_by_level:
            return node.expanded()
        shape = [self.network.sizes[parent] for parent in node.parents]
        table, rows = np.zeros((prod(shape), node.width)), self._population.select(node.parents)
        for start in range(0, _ROWS, _AT_ONCE):
            self._add(table, child, rows.take(np.arange(start, start + _AT_ONCE)))
        unseen = np.flatnonzero(~table.any(axis=1))
        for start in range(0, len(unseen), _AT_ONCE // _POINTS):
            cells = unseen[start : start + _AT_ONCE // _POINTS].repeat(_POINTS)
            self._add(table, child, self._spread(node.parents, cells))
        table[~table.any(axis=1)] = 1
        return np.asarray(table / table.sum(axis=1, keepdims=True)).reshape(*shape, -1)

    def _add(self, table: Floats, child: int, rows: Rows) -> None:
        cells = np.zeros(len(rows), np.int64)
        for column in rows.columns:
            cells = cells * self.network.sizes[column] + rows[column]
        np.add.at(table, cells, distribution(self.network, child, rows).shares())

    def _spread(self, parents: tuple[int, ...], cells: Indices) -> Rows:
        """Return rows for cells that are too rare to be drawn, with any numbers in their bins."""
        shape, random = [self.network.sizes[p] for p in parents], np.random.default_rng(cells[0])
        codes = np.array(np.unravel_index(cells, shape), np.int16)
        values = {
            parent: numbers.draw(levels, random.random(len(cells)))
            for parent, levels in zip(parents, codes, strict=True)
            if (numbers := self.network.partition(parent).numbers)
        }
        return Rows(parents, codes, values=values)
