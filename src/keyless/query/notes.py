"""What an answer says, in words, about what it rests on."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.notes import Note
from keyless.core.provenance import Provenance
from keyless.errors import listed
from keyless.query.footing import Footing
from keyless.query.members import segment_holding
from keyless.query.question import Question
from keyless.query.uncertainty.influence import involved, split_bands
from keyless.query.uncertainty.intervals import Ranges

_NOTED_SHARE = 0.01
_CUT_SHARE = 0.15
SIMULATED = Note(
    "The exact sum is too large, so this was simulated with a fixed seed.", "simulated"
)
EMPTY_GROUPS = Note("Groups of probability zero are left out.", "empty_groups")


def sentence(codebook: Codebook, provenance: Provenance, question: Question, on: Footing) -> str:
    if not provenance.tables:
        return "Computed from the network as given. With no tables behind it, it has no ranges."
    if provenance.is_assumed(question.columns):
        return (
            "Assumed: no table holds these columns of the population together, so only its other "
            "columns link them."
        )
    if found := segment_holding(codebook, provenance, question):
        return (
            f"Observed: {found[0]} gives the members' figures, and the population gives the rest."
        )
    if on.holder and len(on.tables) == 1:
        which = "this column" if len(question.columns) == 1 else "all these columns"
        return f"Observed: {on.holder} holds {which}."
    tables = " and ".join(on.tables)
    assumed = ", and ".join(provenance.dependence.texts(codebook.names, question.columns))
    if on.holder:
        also = f" It assumes {assumed}." if assumed else ""
        return f"Observed in {on.holder}, a bridge, with the margins of the other tables.{also}"
    through = ", ".join(codebook.names[c] for c in sorted(on.through)) or "a chain of tables"
    apart = "no table holds these columns together"
    for name in (name for name, held in provenance.held.items() if question.columns <= held):
        apart = f"{name} holds these columns, but only the default method uses it as a bridge"
    if assumed:
        joins = f"The estimate joins {tables} through {through}, and assumes {assumed}"
        return f"{on.basis.capitalize()}: {apart}. {joins}."
    if on.basis == "unlinked":
        return (
            f"Unlinked: {apart}, and no link between {tables} was "
            f"found through {through}, so the estimate treats them as unrelated."
        )
    return (
        f"Linked: {apart}. The estimate joins {tables} through "
        f"{through}, and assumes that nothing else ties them."
    )


def extrapolations(codebook: Codebook, spans: Ranges, exists: NDArray[np.bool_]) -> Iterator[Note]:
    if (spans.is_void & exists).any():
        yield Note(
            "The answer is extrapolated where its range covers everything: the population has "
            "next to nobody like that.",
            "extrapolated",
        )
    for table, gaps, shares in spans.gaps:
        shares = np.broadcast_to(shares, exists.shape)[exists]
        if (most := float(shares.max())) < _NOTED_SHARE:
            continue
        reasons = []
        for gap in gaps:
            first = codebook.columns[gap.columns[0]]
            where = f"some combinations of {listed(codebook.names[c] for c in gap.columns)}"
            if len(gap.columns) == 1:
                labels = (first.labels[level] for level in np.flatnonzero(gap.known == 0))
                where = f"{first.name} {listed(labels, 4)}"
            what = f"no {codebook.names[gap.children[0]]}" if len(gap.children) == 1 else "no rows"
            reasons.append(f"{what} for {where}")
        part = f"{most:.0%} of " + (
            "the people asked about" if len(shares) == 1 else "a group, at most"
        )
        text = f"The answer is extrapolated for {part}: {table} has {'; '.join(reasons)}."
        yield Note(text, "extrapolated", table)


def inside_bins(codebook: Codebook, network: Network, question: Question) -> Iterator[Note]:
    """Name the bins that a condition or a group cuts, if they are a fair part of what it keeps."""
    binned = question.columns.intersection(network.scales)
    if not (binned and network.goes_by_level(question.columns)) or len(question.columns) == 1:
        return
    kept = [("The condition on", c, met[None]) for c, met in question.evidence.items()]
    kept += (
        ("A group of", c, a.members.T) for c, a in question.axes.items() if a.members is not None
    )
    for what, position, met in kept:
        shares, column = question.partitions[position].by_level(met), codebook.columns[position]
        is_cut = (shares > 0) & (shares < 1 - 1e-6)
        is_cut &= ((shares * is_cut).sum(axis=1) > _CUT_SHARE * shares.sum(axis=1))[:, None]
        if position in binned and is_cut.any():
            levels = np.flatnonzero(is_cut.any(axis=0))
            yield Note(
                f"{what} {column.name} cuts inside the bin "
                f"{listed(column.labels[level] for level in levels)}, whose rows "
                "the model does not tell apart, and the ranges do not allow for that. For a "
                "sharper answer, fit with an edge there in bins.",
                "inside_bins",
            )


def beyond_pairs(provenance: Provenance, question: Question) -> Iterator[Note]:
    for bridge in provenance.bridges:
        held = question.columns & provenance.held[bridge.table]
        if len(held) > 2 and any({a, b} <= held for a, b in bridge.pairs):
            yield Note(
                f"From {bridge.table} the model takes how two columns go together, not how that "
                "changes with a third. The ranges do not cover such a change.",
                "beyond_pairs",
                bridge.table,
            )


def finer_than_bands(
    codebook: Codebook, provenance: Provenance, question: Question
) -> Iterator[Note]:
    splits = {
        (origin.tables[0], codebook.names[column])
        for origin in involved(provenance, question.columns)
        for column in split_bands(origin, question)
    }
    for table, name in sorted(splits):
        text = (
            f"{table} holds some or all of {name} only in bands, so it shows no differences "
            "within a band."
        )
        yield Note(text, "finer_than_bands", table, name)
