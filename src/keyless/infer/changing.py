"""Exact shares in a network whose conditionals are being changed, one after another."""

from collections.abc import Sequence
from math import prod

import numpy as np

from keyless.core.network import Conditional, Network, Term, uniform
from keyless.core.rows import MISSING, Floats
from keyless.infer.exact import add_tables
from keyless.infer.packed import packed
from keyless.kernels.eliminate import TOO_DEAR

_WHOLE = np.ones(1)


class ChangingTables:
    """The full tables of the columns that go by level, packed once.

    Attributes:
        tables: Those of the columns that, like their ancestors, have few cells of parents.
    """

    def __init__(self, network: Network, most_cells: int) -> None:
        self.tables: dict[int, Floats] = {}
        self._sizes, nodes = network.sizes, list(network.conditionals)
        for child in network.order:
            node = network.conditionals[child]
            is_small = prod(self._sizes[parent] for parent in node.parents) <= most_cells
            if node.is_by_level and is_small and all(p in self.tables for p in node.parents):
                self.tables[child] = node.expanded()
                nodes[child] = Conditional((Term(node.parents, self.tables[child]),))
            else:
                nodes[child] = uniform(node.width)
        self._pack = packed(Network(tuple(nodes)))
        self._starts = self._pack.factors["start"][self._pack.nodes["first_term"]].tolist()
        self._unknown = np.full((len(nodes), 1), MISSING, np.int16)

    def change(self, child: int, node: Conditional) -> None:
        """Give a column other positive odds, with the same parents."""
        table, start = node.expanded(), self._starts[child]
        self._pack.values[start : start + table.size] = table.ravel()

    def shares(self, columns: Sequence[int], effort: float) -> Floats | None:
        """Return the flat joint table of some of its columns, unless that takes more `effort`."""
        table = np.zeros((1, prod(self._sizes[column] for column in columns)))
        outcomes, _ = add_tables(self._pack, columns, self._unknown, _WHOLE, table, effort)
        return None if outcomes.item() == TOO_DEAR else table[0]
