"""Learning the columns of groups apart from, and before, those of their members."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from keyless.core.groups import Grouping
from keyless.core.rows import Rows
from keyless.learn.blocks import Block, Edge, TableOrder
from keyless.learn.collapse import RowForms


def groups_first(
    layout: TableOrder,
    grouping: Grouping | None,
    tables: Mapping[str, Rows],
    required: Collection[Edge],
) -> TableOrder:
    """Cut each block of a table of members in two, unless a required edge runs the other way."""

    def parts(block: Block) -> Iterator[Block]:
        rows = tables[block.tables[0]]
        common = tuple(c for c in block.columns if grouping and c in grouping.columns)
        own = tuple(column for column in block.columns if column not in common)
        if rows.groups is None or not common or any(a in own and b in common for a, b in required):
            yield block
            return
        # Kish's effective size of the rows, over that of their groups.
        totals = np.bincount(rows.groups, rows.mass)
        repeats = max(1.0, round(float(totals @ totals / rows.effective_size), 6))
        yield replace(block, columns=common, repeats=repeats)
        if own:
            yield replace(block, columns=own, given=tuple(sorted(block.given + common)))

    return replace(layout, blocks=tuple(part for block in layout.blocks for part in parts(block)))


def rejoined(
    learned: Mapping[Block, RowForms], layout: TableOrder, tables: Mapping[str, Rows]
) -> dict[Block, RowForms]:
    """Undo the cuts, since ranges would take a group's own column for a shared one."""
    found = {}
    for block, forms in learned.items():
        whole = next((b for b in layout.blocks if {*block.columns} <= {*b.columns}), block)
        if whole.columns == block.columns and block.repeats == 1:
            found[block] = forms
        elif whole not in found:
            found[whole] = RowForms(whole.rows(tables))
    return found
