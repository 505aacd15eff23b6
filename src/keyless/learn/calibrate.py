"""Rescaling weights, or a conditional's terms, until some rows reproduce given totals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from keyless.core.ipf import Constraint, Fit, ipf, row_factors
from keyless.core.network import Conditional, Network, Term, TermKind
from keyless.core.rows import Floats, Rows
from keyless.infer.distribution import distribution
from keyless.learn.cells import Cells, Group, folded


def constraint_on(
    rows: Rows, sizes: Sequence[int], columns: Group, targets: Floats, slack: float = 0.0
) -> Constraint:
    """Return the constraint on the cells of some columns, whose targets are in C order."""
    cells = rows[columns[0]] if len(columns) == 1 else Cells(rows, sizes, [columns]).codes[:, 0]
    return Constraint(cells, targets, slack)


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


def totals(
    rows: Rows, sizes: Sequence[int], groups: Iterable[Group], by_row: Floats
) -> dict[Group, Floats]:
    """Sum (rows, levels) values in the cells of each group of columns."""
    cells = Cells(rows, sizes, list(dict.fromkeys(groups)))
    return dict(zip(cells.groups, cells.split(cells.total(by_row)), strict=True))


def fitted_counts(network: Network, child: int, rows: Rows) -> Floats:
    """Return (rows, levels): each row's mass times its probabilities of a child's levels."""
    return distribution(network, child, rows).shares() * rows.mass[:, None]


def calibrate(
    node: Conditional,
    fitted: Floats,
    rows: Rows,
    sizes: Sequence[int],
    targets: Mapping[Group, Floats],
    tolerance: float,
    slack: float = 0.0,
    kind: TermKind = "logit",
) -> tuple[Conditional, dict[Group, Floats]]:
    """Tilt a conditional until the child's levels have their target totals in groups' cells.

    `fitted` are its counts on the rows before that. A group that no term holds gets one of `kind`.
    Each group's factors are returned too.
    """
    constraints = [constraint_on(rows, sizes, g, t, slack) for g, t in targets.items()]
    factors = dict(zip(targets, row_factors(fitted, constraints, tolerance)[0], strict=True))
    return tilted(node, sizes, factors, kind), factors


def tilted(
    node: Conditional,
    sizes: Sequence[int],
    factors: Mapping[Group, Floats],
    kind: TermKind = "logit",
) -> Conditional:
    """Multiply a conditional by (cells, levels) factors for some groups of columns."""
    tilts = (
        # A factor of zero would rule out what the rows merely lack.
        Term(group, np.maximum(factor, 1e-12).reshape(*(sizes[c] for c in group), -1), kind)
        for group, factor in factors.items()
    )
    return replace(node, terms=folded([*node.terms, *tilts]))
