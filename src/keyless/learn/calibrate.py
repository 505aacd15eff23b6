"""Rescaling a conditional's terms until it reproduces given totals on some rows."""

from collections.abc import Sequence

import numpy as np

from keyless.core.network import Term
from keyless.core.rows import Floats, Rows
from keyless.learn.cells import Cells, expected


def totals(rows: Rows, sizes: Sequence[int], terms: Sequence[Term], by_row: Floats) -> list[Floats]:
    """Sum (rows, levels) values in the cells of each term."""
    cells = Cells(rows, sizes, [term.parents for term in terms])
    return list(cells.split(cells.total(by_row)))


def matched(
    rows: Rows,
    sizes: Sequence[int],
    terms: Sequence[Term],
    targets: Sequence[Floats],
    sweeps: int,
    slack: float,
    fixed: Sequence[Term] = (),
) -> tuple[Term, ...]:
    """Fit terms to their target totals by iterative proportional fitting. Zeros stay zero.

    `slack` is added to both sides of each ratio, so that cells with few rows move little.
    The `fixed` terms take part in the conditional but do not change.
    """
    fitted = expected(rows, sizes, (*terms, *fixed), rows.mass)
    placed = [Cells(rows, sizes, [term.parents]) for term in terms]
    factors = [np.ones_like(target) for target in targets]
    for _ in range(sweeps):
        for cells, target, factor in zip(placed, targets, factors, strict=True):
            ratio = (target + slack) / (cells.total(fitted) + slack)
            factor *= ratio
            cells.rescale(fitted, ratio, rows.mass)
    return tuple(
        Term(term.parents, term.values * factor.reshape(term.values.shape))
        for term, factor in zip(terms, factors, strict=True)
    )
