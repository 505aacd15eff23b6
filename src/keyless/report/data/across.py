"""Which pairs of columns rest on matching, and which of those need not."""

from keyless.codebook import Codebook
from keyless.core.provenance import Provenance


def is_across(provenance: Provenance, a: int, b: int) -> bool:
    """Whether no table but a bridge holds both columns."""
    bridges = {bridge.table for bridge in provenance.bridges}
    return not any({a, b} <= held for name, held in provenance.held.items() if name not in bridges)


def stand_ins(codebook: Codebook, provenance: Provenance) -> dict[frozenset[int], tuple[int, int]]:
    """By a pair across tables: one of them, and its lookalike in the table of the other.

    That table then seems to hold the very relationship that matching would only guess at.
    """
    return {
        frozenset((column, other)): (column, twin)
        for pair in codebook.lookalikes
        for column, twin in (pair, pair[::-1])
        for held in provenance.held.values()
        if twin in held
        for other in held
        if is_across(provenance, column, other)
    }
