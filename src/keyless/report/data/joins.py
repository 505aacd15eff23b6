"""What joins a model's tables, and how strongly."""

from dataclasses import dataclass
from statistics import fmean

from keyless.codebook import Codebook
from keyless.core.provenance import Provenance
from keyless.report.data.association import Association

MOST_SHOWN = 12


@dataclass(frozen=True)
class Joined:
    """A table, or one of its columns, and its strength with each shared column that it has.

    Attributes:
        home: The table's place among the tables.
        strengths: None for a table with no column of its own.
    """

    name: str
    home: int
    strengths: dict[str, float | None]


@dataclass(frozen=True)
class Joins:
    """Some shared columns, the strongest first, and what they join."""

    shared: list[str]
    ends: list[Joined]


def real_tables(provenance: Provenance) -> dict[str, frozenset[int]]:
    """Each table's columns, but for the rows that only stood in for published tables."""
    made = provenance.calibrated.tables if provenance.calibrated else ()
    return {name: columns for name, columns in provenance.held.items() if name not in made}


def shared_columns(provenance: Provenance) -> list[int]:
    """The columns that two tables hold, bridges aside."""
    bridges = {bridge.table for bridge in provenance.bridges}
    held = [columns for name, columns in real_tables(provenance).items() if name not in bridges]
    return [c for c in sorted(provenance.origin_of) if sum(c in columns for columns in held) > 1]


def joins_of(codebook: Codebook, provenance: Provenance, association: Association) -> Joins:
    """A table's strength with a shared column is the mean of its own columns' strengths."""
    shared, ends = shared_columns(provenance), []
    for home, (name, held) in enumerate(real_tables(provenance).items()):
        own = sorted(held.difference(shared))
        strengths = {
            codebook.names[column]: fmean(association(column, c) for c in own) if own else None
            for column in shared
            if column in held
        }
        ends.append(Joined(name, home, strengths))
    names = [codebook.names[column] for column in shared]
    names.sort(key=lambda name: -sum(end.strengths.get(name) or 0 for end in ends))
    return Joins(names, ends)
