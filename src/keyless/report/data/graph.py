"""The network as a list of columns, parents first, and the strength of each edge."""

from dataclasses import dataclass

from keyless.codebook import Codebook
from keyless.core.network import Network, parents_first
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows
from keyless.learn.counts import count
from keyless.validate.simulation import distance, unrelated

_MOST_CELLS = 1 << 20


@dataclass(frozen=True)
class Graph:
    """Nodes by their place in the list.

    Attributes:
        homes: For each node, the place in `tables` of the one table that holds it, else None.
        edges: (parent, child, strength), weakest first. Strength is the pair's distance from
            independence, as a share of the greatest.
    """

    names: tuple[str, ...]
    tables: tuple[str, ...]
    homes: tuple[int | None, ...]
    edges: tuple[tuple[int, int, float], ...]


def graph_of(codebook: Codebook, network: Network, provenance: Provenance, rows: Rows) -> Graph:
    """Describe a network. `rows` are simulated from it."""
    tables, sizes = tuple(provenance.tables), network.sizes
    bridges = {bridge.table for bridge in provenance.bridges}

    def home(column: int) -> int | None:
        holders = [name for name in tables if column in provenance.held[name]]
        holders = [name for name in holders if name not in bridges] or holders
        return tables.index(holders[0]) if len(holders) == 1 else None

    def strength(parent: int, child: int) -> float:
        if sizes[parent] * sizes[child] > _MOST_CELLS:
            return 0.0
        shares = count(rows, sizes, [parent, child]) / len(rows)
        return distance(shares, unrelated(shares))

    parents = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(parents, lambda column: (home(column) is not None, home(column) or 0))
    places = {column: place for place, column in enumerate(order)}
    edges = sorted((strength(*edge), *edge) for edge in network.edges)
    return Graph(
        tuple(codebook.names[column] for column in order),
        tables,
        tuple(map(home, order)),
        tuple((places[a], places[b], found / (edges[-1][0] or 1)) for found, a, b in edges),
    )
