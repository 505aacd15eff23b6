"""Calibrating a question's table to the figures that are known for the population.

For a simulated table they act as control variates, which take the simulation error out of them.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from keyless.core.ipf import Constraint, ipf
from keyless.core.network import Network
from keyless.core.provenance import Control
from keyless.core.rows import Floats, Indices
from keyless.learn.blocks import Block
from keyless.learn.collapse import RowForms
from keyless.learn.counts import count
from keyless.query.inference import Table
from keyless.query.question import Question


def calibrated(table: Table, question: Question, controls: Sequence[Control]) -> Table:
    """Rake the shares to the known shares, then shift the amounts to the known means."""
    held = [c for c in controls if set(table.columns).issuperset(c.columns)]
    known = [c for c in held if c.amount is None] if table.is_whole else []
    shares, values, parts = (
        table.shares.ravel(),
        dict(table.values),
        np.indices(table.shares.shape, sparse=True),
    )

    def cells(control: Control) -> Indices:
        levels = [
            question.partitions[c].levels[parts[table.columns.index(c)]] for c in control.columns
        ]
        flat = np.ravel_multi_index(levels, control.targets.shape)
        return np.broadcast_to(flat, table.shares.shape).ravel()

    if known:
        shares = ipf(shares, [Constraint(cells(c), c.targets.ravel()) for c in known]).fitted
    for control in (c for c in held if c.amount in question.amounts):
        assert control.amount is not None
        if table.is_whole if control.columns == (control.amount,) else _is_asked(question, control):
            place: Indices = parts[table.columns.index(control.amount)]
            means = values.get(
                control.amount, question.partitions[control.amount].moments[1][place]
            )
            means = np.broadcast_to(means, table.shares.shape).ravel()
            values[control.amount] = _shifted(
                means, shares, cells(control), control.targets.ravel()
            ).reshape(table.shares.shape)
    is_known = any(question.columns <= set(control.columns) for control in known)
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


def controls_of(
    network: Network, blocks: Mapping[Block, RowForms], ruled: Collection[int]
) -> tuple[Control, ...]:
    """Return the margins of the columns whose rows stand for the population as they are.

    Those that a rule of the user's holds are left out, since it may overrule the rows.
    """
    if network.goes_by_level(range(len(network.sizes))):
        return ()
    tables = {column: block.tables for block in blocks for column in block.columns}
    controls = []
    for block, forms in blocks.items():
        if forms.rows.full or any(tables[column] != block.tables for column in block.given):
            continue
        for column in sorted(set(block.columns).difference(ruled)):
            counts = count(forms.rows, network.sizes, [column])
            controls.append(Control((column,), (counts / counts.sum()).round(12)))
            if numbers := network.partition(column).numbers:
                controls.append(Control((column,), numbers.means, column))
    return tuple(controls)
