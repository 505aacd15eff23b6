"""The network's graph, for Graphviz and networkx."""

from typing import TYPE_CHECKING

from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.errors import FileError

if TYPE_CHECKING:
    import networkx

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def to_dot(codebook: Codebook, network: Network) -> str:
    """Return the graph in Graphviz's DOT language."""
    nodes = [f'"{name.translate(_ESCAPES)}"' for name in codebook.names]
    edges = [f"{nodes[parent]} -> {nodes[child]}" for parent, child in network.edges]
    return "digraph keyless {\n" + "".join(f"  {line};\n" for line in nodes + edges) + "}\n"


def to_networkx(codebook: Codebook, network: Network) -> "networkx.DiGraph[str]":
    """Return the graph. Each node has its column's `labels`."""
    try:
        import networkx
    except ImportError as error:
        raise FileError("This needs networkx. Install it: pip install networkx") from error
    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from((column.name, {"labels": column.labels}) for column in codebook.columns)
    graph.add_edges_from((codebook.names[p], codebook.names[child]) for p, child in network.edges)
    return graph
