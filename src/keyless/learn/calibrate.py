"""Rescaling weights, or a conditional's terms, until some rows reproduce given totals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from keyless.core.ipf import Constraint, Fit, ipf
from keyless.core.network import Term
from keyless.core.rows import Floats, Rows
from keyless.learn.cells import Cells, Group, expected


def constraint_on(
    rows: Rows, sizes: Sequence[int], columns: Group, targets: Floats, slack: float = 0.0
) -> Constraint:
    """Return the constraint on the cells of some columns, whose targets are in C order."""
    return Constraint(Cells(rows, sizes, [columns]).codes[:, 0], targets, slack)


def rake(
    rows: Rows,
    sizes: Sequence[int],
    weights: Floats,
    margins: Mapping[Group, Floats],
    tolerance: float,
    slack: float = 0.0,
) -> Fit:
    """Rescale the weights of rows to the totals of some groups of columns."""
    constraints = [constraint_on(rows, sizes, g, t.ravel(), slack) for g, t in margins.items()]
    return ipf(weights, constraints, tolerance)


def totals(rows: Rows, sizes: Sequence[int], terms: Sequence[Term], by_row: Floats) -> list[Floats]:
    """Sum (rows, levels) values in the cells of each term."""
    cells = Cells(rows, sizes, [term.parents for term in terms])
    return list(cells.split(cells.total(by_row)))


def calibrate(
    rows: Rows,
    sizes: Sequence[int],
    terms: Sequence[Term],
    targets: Sequence[Floats],
    tolerance: float,
    slack: float = 0.0,
    fixed: Sequence[Term] = (),
) -> tuple[tuple[Term, ...], Fit]:
    """Rescale terms until the child's levels have their target totals in each term's cells.

    The `fixed` terms take part in the conditional but do not change.
    """
    constraints = [
        constraint_on(rows, sizes, term.parents, wanted, slack)
        for term, wanted in zip(terms, targets, strict=True)
    ]
    fit = ipf(expected(rows, sizes, (*terms, *fixed), rows.mass), constraints, tolerance)
    rescaled = (
        replace(term, values=term.values * factor.reshape(term.values.shape))
        for term, factor in zip(terms, fit.factors, strict=True)
    )
    return tuple(rescaled), fit
