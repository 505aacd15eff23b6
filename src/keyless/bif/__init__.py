"""Exchanging networks with other programs: BIF files, and the graph as DOT or networkx."""

from keyless.bif.reader import read
from keyless.bif.writer import write

__all__ = ["read", "write"]
