"""The three ranges of an answer."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import MOST_LEVELS, Network
from keyless.core.provenance import NonCoverage, Provenance
from keyless.core.rows import Floats
from keyless.query.bases import rows_behind
from keyless.query.estimand import Estimand, Interval
from keyless.query.estimation import Estimate
from keyless.query.footing import Footing
from keyless.query.question import ZERO, Question
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.calibration import published_in
from keyless.query.uncertainty.cells import MatchingCells
from keyless.query.uncertainty.frechet import FixedMargin, Frechet
from keyless.query.uncertainty.influence import involved, sampling_variance
from keyless.query.uncertainty.sensitivity import Exposure, exposures

_MOST_FREEDOM = 20


@dataclass(frozen=True)
class Ranges:
    """Ranges in the shape of the estimate, and the gaps in each table with their share by group.

    `rows` is the effective number behind each of the question's groups.
    """

    ci: Interval
    likely: Interval
    bound: Interval
    gaps: Sequence[tuple[str, Sequence[NonCoverage], Floats]]
    is_void: NDArray[np.bool_]
    rows: Floats


def ranges(
    found: Estimate, provenance: Provenance, estimand: Estimand, footing: Footing, chance: float
) -> Ranges:
    """Compute the ranges, given the estimate's totals and the chance of its evidence."""
    engine, sums = found.engine, found.sums
    network, question = engine.network, estimand.question
    estimate, influence = estimand.value(sums), estimand.influence(sums)

    made: dict[frozenset[int], MatchingCells] = {}

    def stratify(columns: Collection[int]) -> MatchingCells:
        if (key := frozenset(columns)) not in made:
            # Bounds need these cells in detail. The others serve only for a variance.
            is_rough = len(provenance.tables) > 2 and key != footing.through
            made[key] = MatchingCells(engine.rough() if is_rough else engine, key)
        return made[key]

    variance = sampling_variance(provenance, found, influence, stratify, estimand.level)
    variance = variance + found.noise(influence)
    limits = estimand.limits(_possible(network, question)).around(estimate)
    held = _divided(provenance, question, footing)
    gaps = [_gaps(provenance, columns) for columns in held]
    is_split = len(footing.tables) > 1
    bound, uncovered, hidden = Interval(estimate, estimate), [], Interval(ZERO, ZERO)
    if is_split or any(gaps):
        cells = stratify(footing.through if is_split else {c for g in gaps[0] for c in g.columns})
        frechet = Frechet(cells, [FixedMargin(cells, *p) for p in zip(held, gaps, strict=True)])
        bound = limits if cells.pinned else estimand.bounds(frechet).around(estimate)
        uncovered, sides = frechet.uncovered(), list(map(cells.side, held))
        noise = ZERO
        for pair in exposures(provenance.dependence, estimand, influence, cells, sides):
            variance = variance + pair.reach**2 * _link_noise(network, provenance, footing, pair)
            noise = noise + pair.noise
            hidden = Interval(*map(np.hypot, hidden, pair.moves))
        if network is not network.untied or provenance.bridges:
            # The variance was taken at the value that the link alone implies.
            untied = estimand.value(cells.sums(sides))
            ratio = estimand.dispersion(estimate) / estimand.dispersion(untied)
            # A bridge's error is one of covariances, which a small share does not escape.
            variance = variance * ratio + noise * np.maximum(ratio, 1)
    rows = rows_behind(provenance, question, sums, question.group, chance)
    ci = estimand.interval(estimate, variance, rows)
    # So wide an interval means a group in which the tables would not have one row.
    is_void = variance > 25 * (limits.high - limits.low) ** 2
    if footing.basis == "observed" and len(question.columns) > 2:
        is_void = is_void | (rows < 0.75)
    is_void = is_void & (limits.high > limits.low) & (published_in(provenance, question) is None)
    bound = Interval(*(np.where(is_void, *ends) for ends in zip(limits, bound, strict=True)))
    lost = np.minimum(sum(uncovered), 1)
    ends = zip(ci, bound, limits, hidden, strict=True)
    low, high = (_reach(*end, estimate, lost) for end in ends)
    likely = Interval(np.minimum(estimate - low, ci.low), np.maximum(estimate + high, ci.high))
    if footing.basis == "observed":
        ci = likely

    def shaped(span: Interval) -> Interval:
        # The limits hold the estimate, and so have its shape.
        return Interval(*[np.minimum(np.maximum(end, limits.low), limits.high) for end in span])

    lacking = [(n, g, u) for n, g, u in zip(footing.tables, gaps, uncovered, strict=False) if g]
    return Ranges(shaped(ci), shaped(likely), shaped(bound), lacking, is_void, rows)


def _possible(network: Network, question: Question) -> Tabulation:
    """Mark with 1 the combinations that the rules leave open."""
    columns = question.tabulated
    allowed = np.ones([len(question.partitions[column]) for column in columns])
    for family, mask in _rules(network, question):
        for axis, column in reversed(list(enumerate(family))):
            mask = mask.take(question.partitions[column].levels, axis)
            if column not in columns:
                mask = np.asarray(mask.compress(question.evidence[column] > 0, axis).any(axis))
        kept = [columns.index(column) for column in family if column in columns]
        shape = [size if place in kept else 1 for place, size in enumerate(allowed.shape)]
        allowed *= mask.transpose(np.argsort(kept)).reshape(shape)
    return Tabulation.of(question, columns, allowed)


def _rules(
    network: Network, question: Question
) -> Iterator[tuple[tuple[int, ...], NDArray[np.bool_]]]:
    for child in question.columns:
        for term in network.conditionals[child].terms:
            if term.kind == "rule" and question.columns.issuperset(term.parents):
                yield (*term.parents, child), term.values > 0


def _divided(provenance: Provenance, question: Question, footing: Footing) -> list[frozenset[int]]:
    """Give each of the question's columns to the first of its tables that holds it."""
    left, parts = question.columns, []
    for name in footing.tables:
        parts.append(left & provenance.held[name])
        left -= parts[-1]
    return parts


def _gaps(provenance: Provenance, columns: frozenset[int]) -> list[NonCoverage]:
    """The gaps that bear on one table's part of a question."""
    origins = involved(provenance, columns)
    return [gap for origin in origins for gap in origin.gaps if columns.intersection(gap.children)]


def _link_noise(
    network: Network, provenance: Provenance, footing: Footing, pair: Exposure
) -> float:
    """The variance of the link's correlation from both sides' errors at once."""
    sizes = (network.sizes[column] for column in footing.through)
    # A column of many levels may carry a link that neither table can tell from chance, and that
    # is shrunk away. It is then under twice the noise of matching on every level.
    freedom = sum(
        4 * size if size > MOST_LEVELS else min(size, _MOST_FREEDOM) - 1 for size in sizes
    )
    first, second = (min(provenance.origin_of[c].size_for(c) for c in s) for s in pair.columns)
    return 2 * freedom / (first * second)


def _reach(
    ci: Floats, bound: Floats, limit: Floats, hidden: Floats, estimate: Floats, lost: Floats
) -> Floats:
    """How far one end lies from the estimate: noise, then hidden dependence and gaps."""
    unknown = hidden + lost * np.abs(limit - estimate)
    return np.asarray(np.hypot(ci - estimate, np.minimum(unknown, np.abs(bound - estimate))))
