"""The network as a list of columns, parents first, and the strength of each edge."""

from dataclasses import dataclass

from keyless.codebook import Codebook
from keyless.core.network import Network, parents_first
from keyless.core.provenance import Provenance
from keyless.report.data.association import Association


@dataclass(frozen=True)
class Graph:
    """Nodes by their place in the list.

    Attributes:
        homes: For each node, the place in `tables` of the one table that holds it, else None.
        edges: (parent, child, strength), weakest first.
    """

    names: tuple[str, ...]
    tables: tuple[str, ...]
    homes: tuple[int | None, ...]
    edges: tuple[tuple[int, int, float], ...]


def graph_of(
    codebook: Codebook, network: Network, provenance: Provenance, association: Association
) -> Graph:
    tables = tuple(provenance.tables)
    bridges = {bridge.table for bridge in provenance.bridges}

    def home(column: int) -> int | None:
        holders = [name for name in tables if column in provenance.held[name]]
        holders = [name for name in holders if name not in bridges] or holders
        return tables.index(holders[0]) if len(holders) == 1 else None

    parents = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(parents, lambda column: (home(column) is not None, home(column) or 0))
    places = {column: place for place, column in enumerate(order)}
    edges = sorted((association(*edge), *edge) for edge in network.edges)
    return Graph(
        tuple(codebook.names[column] for column in order),
        tables,
        tuple(map(home, order)),
        tuple((places[a], places[b], found) for found, a, b in edges),
    )
