"""All that a report says."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from keyless._util.progress import stage
from keyless.codebook import Codebook, Column
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats, Rows
from keyless.learn.counts import count
from keyless.report.data.graph import Graph, graph_of
from keyless.report.data.highlights import Highlight, highlights
from keyless.report.data.pairs import Pairs, all_pairs
from keyless.validate.checks import validate
from keyless.validate.simulation import distance, simulated
from keyless.validate.validation import Validation

_MOST_LEVELS_COMPARED = 30


@dataclass(frozen=True)
class Comparison:
    """One shared column in the population and in each table, for its commonest `levels`."""

    column: Column
    levels: list[int]
    population: Floats
    tables: dict[str, Floats]
    distances: dict[str, float]


@dataclass(frozen=True)
class Contents:
    codebook: Codebook
    provenance: Provenance
    overlaps: dict[tuple[str, ...], list[str]]
    graph: Graph
    comparisons: list[Comparison]
    highlights: list[Highlight]
    pairs: Pairs
    validation: Validation
    versions: dict[str, str]


def contents(codebook: Codebook, network: Network, provenance: Provenance) -> Contents:
    rows = simulated(network)
    validation = validate(codebook, provenance, rows)
    stage("Answering every pair of columns")
    pairs = all_pairs(codebook, network, provenance)
    versions = {name: version(name) for name in ("keyless", "numpy", "numba", "polars")}
    return Contents(
        codebook,
        provenance,
        _overlaps(codebook, provenance),
        graph_of(codebook, network, provenance, rows),
        list(_comparisons(codebook, provenance, rows)),
        list(highlights(codebook, network, provenance, pairs)),
        pairs,
        validation,
        versions | {"Python": platform.python_version()},
    )


def _overlaps(codebook: Codebook, provenance: Provenance) -> dict[tuple[str, ...], list[str]]:
    """Group the columns by the tables that hold them, the most widely held first."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for position, name in enumerate(codebook.names):
        holders = tuple(table for table, held in provenance.held.items() if position in held)
        groups.setdefault(holders, []).append(name)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[0]), group[0])))


def _comparisons(codebook: Codebook, provenance: Provenance, rows: Rows) -> Iterator[Comparison]:
    for position, column in enumerate(codebook.columns):
        tables = {
            name: tally.margin(position) / (tally.margin(position).sum() or 1)
            for name, tally in provenance.tallies.items()
            if position in tally.columns
        }
        if len(tables) > 1:
            drawn = count(rows, codebook.sizes, [position]) / len(rows)
            population = tables.get(codebook.population or "", drawn)
            tables.pop(codebook.population or "", None)
            levels = sorted(np.argsort(-population, kind="stable")[:_MOST_LEVELS_COMPARED].tolist())
            distances = {name: distance(shares, population) for name, shares in tables.items()}
            yield Comparison(column, levels, population, tables, distances)
