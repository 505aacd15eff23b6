"""Naming the cells of a published table."""

import numpy as np

from keyless.codebook.book import Codebook
from keyless.core.published import Published


def cell_text(codebook: Codebook, table: Published, cell: int) -> str:
    """Name a flat cell by its labels, as in "sex 'male', age '18-29'"."""
    parts = []
    for position, held in zip(
        table.columns, np.unravel_index(cell, table.shares.shape), strict=True
    ):
        column, levels = (
            codebook.columns[position],
            np.flatnonzero(table.classes_of(position) == held),
        )
        ends = dict.fromkeys(repr(column.labels[level]) for level in (levels[0], levels[-1]))
        parts.append(f"{column.name} {' to '.join(ends)}")
    return ", ".join(parts)
