"""Sampling variance, from each table's influence on an answer.

A table's rows move the answer by what their own columns add to the expected influence, beyond the
columns that they were given (Hoeffding's decomposition). No shape is assumed for the conditionals,
so the variance is that of the table's own figure, however far the fit shrank it.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.estimand import Influence
from keyless.query.estimation import Estimate
from keyless.query.question import EVERYONE, ONE, ZERO, Question, Total
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.calibration import ASSUMED_SIZE, published_in, variance_left
from keyless.query.uncertainty.cells import MatchingCells
from keyless.query.uncertainty.pooling import with_pooling
from keyless.query.uncertainty.projection import TableDesign
from keyless.query.uncertainty.shrinkage import squared_gap

Stratify = Callable[[Collection[int]], MatchingCells]


def involved(provenance: Provenance, columns: Collection[int]) -> list[Origin]:
    """Return the origins of some columns, and of the columns that those were given."""
    wanted, found = set(columns), []
    for origin in reversed(provenance.origins):
        if wanted.intersection(origin.columns):
            wanted.update(origin.given)
            found.append(origin)
    return found


def sampling_variance(
    provenance: Provenance,
    found: Estimate,
    influence: Influence,
    stratify: Stratify,
    level: float,
) -> Floats:
    """Add up the variance from each origin that the question involves."""
    network, question, sums = found.engine.network, found.engine.question, found.sums
    variance, centre = ZERO, influence.mean(sums)
    by_tables: dict[tuple[str, ...], list[tuple[Origin, Floats]]] = {}
    if published_in(provenance, question):
        return variance
    for complete in involved(provenance, question.columns):
        origin = _as_asked(complete, question)
        if provenance.area_variances:
            origin = with_pooling(origin, network, provenance, question)
        passed_on = provenance.shared.intersection(origin.columns)
        if calibrated := complete is provenance.calibrated:
            passed_on = frozenset(origin.columns)
            if provenance.is_assumed(question.columns):
                origin = replace(origin, size=min(origin.size, ASSUMED_SIZE))
        cells = stratify({*origin.given, *passed_on})
        own = cells.side(question.columns.intersection(origin.columns))
        part = ZERO
        if own.columns:
            part = _within(cells, origin, influence, own, _sides(cells, provenance, complete))
        if passed_on:
            between = _between(cells, provenance, origin, influence, centre)
            if origin.given:
                given = stratify(origin.given)
                between = between - _between(given, provenance, origin, influence, centre)
            if calibrated:
                even = _between(cells, provenance, replace(origin, inflation={}), influence, centre)
                sides = _sides(cells, provenance)
                between = variance_left(cells, sides, provenance, influence, centre, even, between)
            part = part + np.maximum(between, 0)
        by_tables.setdefault(origin.tables, []).append((origin, part / origin.size))
    for tables, parts in by_tables.items():
        if parts[0][0].design is None:
            variance = variance + sum(part for _, part in parts)
        else:
            design = TableDesign(provenance, tables, stratify(()), level)
            variance = variance + design.variance(parts, influence, sums)
    return np.maximum(variance, squared_gap(network, provenance, question, influence))


def _as_asked(origin: Origin, question: Question) -> Origin:
    """Count only the rows that hold the question's columns, in the detail that it asks for."""
    origin = origin.answering(question.columns)
    size = origin.size
    for column in set(split_bands(origin, question)).intersection(origin.columns):
        size = min(size, origin.bandings[column].size)
    return origin if size == origin.size else replace(origin, size=size)


def split_bands(origin: Origin, question: Question) -> Iterator[int]:
    """Yield the columns on which a question is finer than the origin's bands."""
    for column in sorted(origin.bandings.keys() & question.columns):
        parts = question.partitions[column]
        bands = origin.bandings[column].bands[parts.levels[parts.shares > 0]].tolist()
        met = question.evidence.get(column, np.ones(len(parts)))[parts.shares > 0].tolist()
        is_split = len(set(zip(bands, met, strict=True))) > len(set(bands))
        if is_split or column in question.axes or column in question.amounts:
            yield column


def _sides(
    cells: MatchingCells, provenance: Provenance, without: Origin | None = None
) -> list[Tabulation]:
    """Tabulate the question's columns, but for those of one origin, in independent sets."""
    origins = [origin for origin in provenance.origins if origin is not without]
    parts = [cells.question.columns.intersection(origin.columns) for origin in origins]
    # Origins are independent where the cells hold all that they were given.
    if any(
        p and not set(o.given) <= set(cells.columns) for p, o in zip(parts, origins, strict=True)
    ):
        parts = [frozenset().union(*parts)]
    return [cells.side(part) for part in parts if part]


def _within(
    cells: MatchingCells,
    origin: Origin,
    influence: Influence,
    own: Tabulation,
    others: list[Tabulation],
) -> Floats:
    """The variance that the origin's own columns add within the cells."""
    noisy, scale = own.weighted(cells.factor(origin.inflation, own)), cells.factor(origin.inflation)
    mean = ONE if noisy is own else noisy.weighted(free=own.columns)(EVERYONE)

    def covariance(first: Total, second: Total, both: Total) -> Floats:
        a, b = own(first), own(second)
        centred = noisy(both) - b * noisy(first)
        if noisy is not own:
            centred = centred - a * (noisy(second) - b * mean)
        return cells.total(both, scale, *(side(first) * side(second) for side in others), centred)

    varying = influence.varying_with(own.columns, cells.question)
    return varying.square(covariance) / cells.chance([own, *others]) ** 2


def _between(
    cells: MatchingCells,
    provenance: Provenance,
    origin: Origin,
    influence: Influence,
    centre: Floats,
) -> Floats:
    """The variance of the expected influence across the cells, about its mean, `centre`."""
    sides, scale = _sides(cells, provenance), cells.factor(origin.inflation)

    def moment(first: Total, second: Total, both: Total) -> Floats:
        return cells.total(both, scale, *(side(first) * side(second) for side in sides))

    chance = cells.chance(sides)
    square = influence.square(moment) / chance**2
    if (centre**2 <= 1e-12 * square).all():
        return square
    # A total's influence is not centred, and those who fail the evidence have their share of it.
    mean = influence.mean(lambda t: cells.total(t, scale, *(side(t) for side in sides)))
    met, noise = (cells.total(EVERYONE, values).item() for values in (ONE, scale))
    factors = [origin.inflation[c] for c in cells.columns if c in origin.inflation]
    least, most = (max(1 - met, 0) * prod(map(end, factors)) for end in (min, max))
    everyone = noise + min(max(1 - noise, least), most)
    return np.asarray(square - 2 * centre * mean / chance + centre**2 * everyone)
