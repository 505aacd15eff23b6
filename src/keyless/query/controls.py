"""Calibrating a question's table to the figures that are known for the population.

For a simulated table they act as control variates, which take the simulation error out of them.
"""

from itertools import islice, product

import numpy as np

from keyless.core.ipf import Constraint, ipf
from keyless.core.provenance import Control, Provenance
from keyless.core.published import Published
from keyless.core.rows import Floats, Indices
from keyless.query.inference import Table
from keyless.query.question import Question
from keyless.query.uncertainty.calibration import gives, published_in


def controlled(question: Question, provenance: Provenance) -> list[int]:
    """Return the columns in whose cells the means that a question asks for are known."""
    if not question.amounts:
        return []
    groups = [c.columns for c in provenance.controls if question.columns == {c.amount, *c.columns}]
    groups += [table.columns for table in _with_sums(question, provenance)]
    return [column for group in groups for column in group]


def _with_sums(question: Question, provenance: Provenance) -> list[Published]:
    """Return the first table whose sums answer a question, in the columns that it asks about."""
    tables = (t for t in provenance.published if question.amounts and gives(t, question))
    return [table.margin(question.columns) for table in islice(tables, 1)]


def calibrated(table: Table, question: Question, provenance: Provenance) -> Table:
    """Rake the shares to the known shares, then shift the amounts to the known means."""
    if not (provenance.controls or provenance.published):
        return table
    held = [c for c in provenance.controls if set(table.columns).issuperset(c.columns)]
    known = [c for c in held if c.amount is None] if table.is_whole else []
    shares, values, parts = (
        table.shares.ravel(),
        dict(table.values),
        np.indices(table.shares.shape, sparse=True),
    )

    def cells(figures: Control | Published) -> Indices:
        levels = [
            question.partitions[c].levels[parts[table.columns.index(c)]] for c in figures.columns
        ]
        flat = (
            figures.cells(levels)
            if isinstance(figures, Published)
            else np.ravel_multi_index(levels, figures.targets.shape)
        )
        return np.broadcast_to(flat, table.shares.shape).ravel()

    def shift(amount: int, by: Indices, targets: Floats) -> None:
        parted = question.partitions[amount].moments
        place: Indices = parts[table.columns.index(amount)]
        means, is_number = (
            np.broadcast_to(figures, table.shares.shape).ravel()
            for figures in (values.get(amount, parted[1][place]), parted[0][place])
        )
        shifted = _shifted(means, shares * is_number, by, targets.ravel())
        values[amount] = shifted.reshape(table.shares.shape)

    published = [
        figures.margin(table.columns)
        for figures in provenance.published
        if table.is_whole and table.draws and set(figures.columns) & set(table.columns)
        if provenance.calibrated
    ]
    constraints = [Constraint(cells(c), c.targets.ravel()) for c in known]
    constraints += [Constraint(cells(figures), figures.shares.ravel()) for figures in published]
    if constraints:
        shares = ipf(shares, constraints).fitted
    for control in (c for c in held if c.amount in question.amounts):
        assert control.amount is not None
        if table.is_whole if control.columns == (control.amount,) else _is_asked(question, control):
            shift(control.amount, cells(control), control.targets)
    for figures, amount in product(_with_sums(question, provenance), question.amounts):
        shift(amount, cells(figures), figures.means[amount])
    is_known = published_in(provenance, question) or any(
        question.columns <= set(control.columns) for control in known
    )
    return table._replace(
        shares=shares.reshape(table.shares.shape),
        values=values,
        draws=0 if is_known else table.draws,
    )


def _is_asked(question: Question, control: Control) -> bool:
    """Whether a question is about just the groups whose means are known, and all their members."""
    asked = question.columns == {*control.columns, control.amount}
    return asked and control.amount not in question.evidence


def _shifted(means: Floats, shares: Floats, cells: Indices, targets: Floats) -> Floats:
    held, total = (np.bincount(cells, shares * by, len(targets)) for by in (1, means))
    return np.asarray(means + np.nan_to_num(targets - total / (held + 1e-300))[cells])
