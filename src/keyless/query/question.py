"""A question on column positions, and which tables it falls across."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

from keyless._util.threads import cached
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats

Basis = Literal["observed", "linked", "unlinked"]


class Values(NamedTuple):
    """For each level of a numeric target: its numbers' mean, variance, least and most."""

    means: Floats
    variances: Floats
    least: Floats
    most: Floats


@dataclass(frozen=True, eq=False)
class Question:
    """The shares of the targets, or with `values` the mean of the one target, in each group."""

    targets: tuple[int, ...]
    by: tuple[int, ...]
    evidence: Mapping[int, Floats]
    values: Values | None = None

    @property
    def axes(self) -> tuple[int, ...]:
        return self.by + self.targets

    @cached
    def columns(self) -> frozenset[int]:
        return frozenset((*self.by, *self.targets, *self.evidence))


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


def footing(network: Network, provenance: Provenance, question: Question) -> Footing:
    """Find the tables that a question needs, and whether anything in the network joins them."""
    held, wanted = provenance.held, question.columns
    owners = {origin.tables[0] for origin in provenance.origins}
    whole = [name for name, columns in held.items() if wanted <= columns]
    if not held or (whole and whole[0] in owners and not _closes(provenance, whole[0], wanted)):
        return Footing("observed", tuple(whole[:1]), frozenset(), whole[0] if whole else None)
    left, tables = set(wanted), []
    while left:
        usable = [n for n in held if n in owners and not _closes(provenance, n, held[n] & left)]
        name = max(usable, key=lambda name: len(held[name] & left))
        if not held[name] & left:
            name = provenance.origin_of[min(left)].tables[0]
        tables.append(name)
        left -= held[name]
    through = frozenset.intersection(*(held[name] for name in tables))
    if whole and (len(tables) == 1 or _is_bridged(provenance, whole[0])):
        return Footing("observed", tuple(tables), through, whole[0])
    reach = [network.ancestry(wanted & held[name] - through) for name in tables]
    common = network.ancestry(wanted & through)
    joined = any(a & b or (a & common and b & common) for a, b in combinations(reach, 2))
    return Footing("linked" if joined else "unlinked", tuple(tables), through, None)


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
