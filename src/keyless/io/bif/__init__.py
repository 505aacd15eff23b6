"""Exchanging networks with other programs: BIF files, and the graph as DOT or networkx."""

from keyless.io.bif.reader import read
from keyless.io.bif.writer import write

__all__ = ["read", "write"]
