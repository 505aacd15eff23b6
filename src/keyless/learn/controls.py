"""The figures of the population's own columns, to which simulated answers are calibrated."""

from collections.abc import Collection, Mapping

from keyless.core.network import Network
from keyless.core.provenance import Control
from keyless.core.rows import Rows
from keyless.learn.blocks import Block
from keyless.learn.collapse import RowForms
from keyless.learn.counts import count


def controls_of(
    network: Network,
    known: Mapping[int, RowForms],
    blocks: Collection[Block],
    read: Mapping[str, Rows],
) -> tuple[Control, ...]:
    """Return the margins of the `known` columns, whose rows stand for the population as they are.

    The means of a column with gaps are left out, as its bins' own are of the rows that answered.
    """
    if network.goes_by_level(range(len(network.sizes))):
        return ()
    tables = {column: block.tables for block in blocks for column in block.columns}
    controls = []
    for column, forms in known.items():
        counts = count(forms.rows, network.sizes, [column])
        controls.append(Control((column,), (counts / counts.sum()).round(12)))
        is_complete = all(column not in read[name].incomplete for name in tables[column])
        if (numbers := network.partition(column).numbers) and is_complete:
            controls.append(Control((column,), numbers.means, column))
    return tuple(controls)
