"""Turning what a user knows of two columns into hidden correlations, for them and their kin."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keyless.codebook import Codebook
from keyless.core.dependence import SHAPE_DOUBT, Assumption, Dependence, Stance, Tie, TiedPair
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.core.statistics import Z95
from keyless.errors import OptionError, listed
from keyless.learn.blocks import Edge
from keyless.learn.dependence.copula import Copula
from keyless.learn.dependence.ranks import ranked
from keyless.learn.dependence.tying import partial_covariance, tied

_SWEEPS = 40
_MOST_FOLLOWERS, _LEAST_KINSHIP = 400, 0.002
# How far a tied network may be from an assumption, as a hidden correlation.
_MOST_MISSED = 0.04


def assuming(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    written: Sequence[Stance | Mapping[str, Any]],
) -> tuple[Network, Provenance]:
    """Add checked entries of the option `assume` to what a model assumes, and tie it afresh."""
    if not provenance.tables:
        raise OptionError("This network has no tables behind it, so nothing in it is hidden.")
    dependence, network = provenance.dependence, network.untied
    stance, held = dependence.stance, {each.columns: each for each in dependence.assumptions}
    for entry in written:
        if isinstance(entry, str):
            stance, held = entry, {} if entry == "independent" else held
        else:
            assumption = _assumption(codebook, provenance, entry)
            held[assumption.columns] = assumption
    copulas = {pair: Copula(codebook, network, provenance, pair) for pair in held}
    dependence = replace(dependence, stance=stance)
    provenance = replace(provenance, dependence=believing(dependence, [*held.values()], copulas))
    network = tied(network, provenance)
    for pair, assumption in held.items():
        if copulas[pair].missed(network, assumption) > _MOST_MISSED:
            raise OptionError(
                f"The model cannot have {assumption.text(codebook.names)} while the tables' own "
                "figures, the rules and any other assumptions hold. Assume a weaker one."
            )
    return network, provenance


def hidden_pair(codebook: Codebook, provenance: Provenance, columns: Sequence[int]) -> Edge:
    """Put two columns of different tables in order, or say why nothing between them is hidden."""
    if pair := provenance.dependence.hidden_pair(*columns):
        return pair
    names = " and ".join(repr(codebook.names[column]) for column in columns)
    if len(set(columns)) == 1:
        raise OptionError(f"{names} are one column. Name columns of two different tables.")
    for origin in provenance.origins:
        if {*origin.given, *origin.columns} >= set(columns) and {*origin.columns} & set(columns):
            raise OptionError(
                f"{origin.tables[0]} holds both {names}, and shows how they go together. "
                "Name columns of two different tables."
            )
    lacking = next(c for c in columns if c not in provenance.dependence.directions)
    raise OptionError(
        f"{codebook.names[lacking]!r} cannot be tied to another table: that takes 2 to 64 levels, "
        "and a place among its table's first 1,500. Merge levels or leave columns out, and refit."
    )


def _assumption(codebook: Codebook, provenance: Provenance, entry: Mapping[str, Any]) -> Assumption:
    pair = hidden_pair(codebook, provenance, [codebook.position(n) for n in entry["columns"]])
    is_odds = "odds_ratio" in entry
    for column in (codebook.columns[position] for position in pair):
        if (levels := ranked(column)) is None:
            raise OptionError(
                f"{column.name!r} has the levels {listed(column.labels, 4)} in no known order, so "
                "it has no correlation. Give their order in `levels`, or pass a cross-tab of the "
                "two columns as one more table.",
                column=column.name,
            )
        if is_odds and len(levels) > 2:
            raise OptionError(
                f"An odds ratio is for columns of two levels, and {column.name!r} has "
                f"{len(levels)}. Give a rank correlation.",
                column=column.name,
            )
    if is_odds:
        return Assumption(pair, "odds_ratio", *entry["odds_ratio"])
    return Assumption(pair, "correlation", *entry["correlation"])


def believing(
    dependence: Dependence, assumptions: Sequence[Assumption], copulas: Mapping[Edge, Copula]
) -> Dependence:
    """Replace the assumptions. Other columns follow the named ones by their partial regressions."""
    base = replace(dependence, assumptions=(), assumed=())
    stated = {each.columns: _stated(base, each, copulas[each.columns]) for each in assumptions}
    kin = {pair: dict(_kin(base, copulas[pair])) for pair in stated}
    ties = {pair: base.between(pair[:1], pair[1:]) for found in kin.values() for pair in found}
    for source, target in stated.items():
        for pair, (one, other) in kin[source].items():
            old, kept = ties[pair], 1 - np.minimum(np.outer(one[:, 0], other[:, 0]) ** 2, 1)
            variances = old.variances * kept + one**2 @ target.variances @ other.T**2
            ties[pair] = replace(old, noise=old.noise * kept, variances=variances)
    # Each assumption is met in turn, which disturbs the others less at each sweep.
    for _ in range(_SWEEPS if len(stated) > 1 else 1):
        for source, target in stated.items():
            known, guess = target.known - ties[source].known, -ties[source].guess
            for pair, (one, other) in kin[source].items():
                ties[pair].known[:] += one @ known @ other.T
                ties[pair].guess[:] += one @ guess @ other.T
    assumed = tuple(TiedPair(pair, ties[pair]) for pair in sorted(ties))
    return replace(base, assumptions=tuple(assumptions), assumed=assumed)


def _stated(dependence: Dependence, assumption: Assumption, copula: Copula) -> Tie:
    """Return the hidden correlations at the middle of an assumption, and what it leaves open."""
    one, other = (dependence.directions[column].scores for column in assumption.columns)
    low, middle, high = (one.T @ copula.shift(r) @ other for r in copula.solved(assumption))
    variances = ((high - low) / (2 * Z95)) ** 2
    shape = (SHAPE_DOUBT * middle) ** 2
    shape[0, 0] = 0
    return Tie(middle, 0 * middle, 0 * middle, variances + shape)


def _kin(dependence: Dependence, copula: Copula) -> Iterator[tuple[Edge, tuple[Floats, Floats]]]:
    """Yield the pairs that follow a pair, with the slopes of their directions on its own."""
    given = dependence.directions[copula.pair[1]].given
    sides: list[dict[int, Any]] = []
    for column in copula.pair:
        tier = dependence.directions[column].tier
        family = [c for c, found in dependence.directions.items() if found.tier == tier]
        family = [c for c in family if c not in given]
        places = dependence.places(family)
        covariance = partial_covariance(copula.network, dependence, family, given)[places[column]]
        own = np.eye(len(covariance))
        slopes = np.linalg.solve(covariance[:, places[column]] + 0.02 * own, covariance).T
        sides.append({c: own if c == column else slopes[place] for c, place in places.items()})
    firsts, seconds = (
        {c: np.inf if c in copula.pair else float(np.linalg.norm(s)) for c, s in side.items()}
        for side in sides
    )
    kinship = {
        (a, b): min(one, 9) * min(other, 9)
        for a, one in firsts.items()
        for b, other in seconds.items()
    }
    for a, b in sorted(kinship, key=kinship.__getitem__, reverse=True)[:_MOST_FOLLOWERS]:
        if kinship[a, b] > _LEAST_KINSHIP:
            yield (a, b), (sides[0][a], sides[1][b])
