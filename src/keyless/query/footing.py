"""Which tables a question falls across."""

from itertools import combinations
from typing import Literal, NamedTuple

from keyless.core.network import Network
from keyless.core.provenance import Provenance

Basis = Literal["observed", "linked", "unlinked"]


class Footing(NamedTuple):
    """What an answer rests on.

    Attributes:
        tables: The fewest tables, bridges aside, that hold the question's columns between them.
        through: The columns that all of those hold.
        holder: A table, perhaps a bridge, that holds every column of the question.
    """

    basis: Basis
    tables: tuple[str, ...]
    through: frozenset[int]
    holder: str | None


_AS_GIVEN = Footing("observed", (), frozenset(), None)


def footing(network: Network, provenance: Provenance, wanted: frozenset[int]) -> Footing:
    """Find the tables that some columns need, and whether anything in the network joins them."""
    if not (held := provenance.held):
        return _AS_GIVEN
    owners = {origin.tables[0] for origin in provenance.origins}
    holders = [name for name, columns in held.items() if wanted <= columns]
    if holders and holders[0] in owners and not _closes(provenance, holders[0], wanted):
        return Footing("observed", (holders[0],), frozenset(), holders[0])
    left, tables = set(wanted), []
    while left:
        usable = [n for n in held if n in owners and not _closes(provenance, n, held[n] & left)]
        name = max(usable, key=lambda name: len(held[name] & left))
        if not held[name] & left:
            name = provenance.origin_of[min(left)].tables[0]
        tables.append(name)
        left -= held[name]
    through = frozenset.intersection(*(held[name] for name in tables))
    if holders and (len(tables) == 1 or _is_bridged(provenance, holders[0])):
        return Footing("observed", tuple(tables), through, holders[0])
    reach = [network.ancestry(wanted & held[name] - through) for name in tables]
    common = network.ancestry(wanted & through)
    joined = any(a & b or (a & common and b & common) for a, b in combinations(reach, 2))
    return Footing("linked" if joined else "unlinked", tuple(tables), through, None)


def consulted(network: Network, provenance: Provenance, wanted: frozenset[int]) -> Network:
    """Take the ties off for columns that were learned together, so that no tie moves them."""
    for origin in provenance.origins if network is not network.untied else ():
        given = set(origin.given)
        if any(map(given.issuperset, provenance.dependence.ties)):
            break
        if given.union(origin.columns) >= wanted:
            return network.untied
    return network


def _is_bridged(provenance: Provenance, name: str) -> bool:
    return any(bridge.table == name for bridge in provenance.bridges)


def _closes(provenance: Provenance, name: str, columns: frozenset[int] | set[int]) -> bool:
    """Whether a table holds some pair of these columns only as a bridge between other tables."""
    earlier = list(provenance.held)[: list(provenance.held).index(name)]
    inherited = [c for c in columns if provenance.origin_of[c].tables[0] != name]
    return any(
        not any(a in provenance.held[n] and b in provenance.held[n] for n in earlier)
        for a, b in combinations(inherited, 2)
    )
