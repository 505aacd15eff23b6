"""The three ranges of an answer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Network
from keyless.core.provenance import NonCoverage, Provenance
from keyless.core.rows import Floats
from keyless.query.inference import Inference
from keyless.query.question import Footing, Question
from keyless.query.uncertainty.cells import MatchingCells
from keyless.query.uncertainty.frechet import Interval, bounds, margin, unknown_share
from keyless.query.uncertainty.influence import involved, sampling_variance
from keyless.query.uncertainty.moments import Moments, group_share
from keyless.query.uncertainty.sensitivity import Sensitivity, sensitivities

Z95 = 1.959964
_MOST_FREEDOM = 20
_CERTAIN = 1e-9


@dataclass(frozen=True)
class Ranges:
    """Ranges in the shape of the estimate, and the gaps in each table with their share by group."""

    ci: Interval
    likely: Interval
    bound: Interval
    gaps: Sequence[tuple[str, Sequence[NonCoverage], Floats]]
    is_void: NDArray[np.bool_]


def ranges(
    network: Network,
    provenance: Provenance,
    question: Question,
    footing: Footing,
    estimate: Floats,
    simulation_variance: Floats,
    infer: Inference,
) -> Ranges:
    """Compute the ranges. `estimate` has an axis for each `by` and target column."""
    estimate = estimate[None]

    @cache
    def cached(columns: frozenset[int]) -> MatchingCells:
        # Bounds need these strata in detail. The others serve only for a variance.
        is_rough = len(provenance.tables) > 2 and columns != footing.through
        return MatchingCells(network, question, columns, infer, 0.25 if is_rough else 1)

    def stratify(columns: Collection[int]) -> MatchingCells:
        return cached(frozenset(columns))

    variance = sampling_variance(provenance, question, estimate, stratify) + simulation_variance
    whole = _possible(network, question, estimate)
    gaps = [_gaps(provenance, question, footing, name) for name in footing.tables]
    is_split = len(footing.tables) > 1
    bound, unknown, hidden = Interval(estimate, estimate), [], Interval(np.zeros(1), np.zeros(1))
    if is_split or any(gaps):
        strata = stratify(footing.through if is_split else ())
        held = _divided(provenance, question, footing)
        margins = [margin(strata, *part) for part in zip(held, gaps, strict=True)]
        bound = whole if strata.pinned else bounds(strata, margins)
        bound = Interval(np.minimum(bound.low, estimate), np.maximum(bound.high, estimate))
        unknown = unknown_share(strata, margins)
        for sensitivity in sensitivities(
            provenance, strata, [strata.side(part) for part in held], estimate
        ):
            variance = variance + sensitivity.reach**2 * _link_noise(
                network, provenance, footing, sensitivity
            )
            if (left := _after_bridges(provenance, sensitivity)) is not None:
                variance = (variance + left) * _spread_ratio(
                    question, estimate, sensitivity.unbridged
                )
            else:
                hidden = Interval(
                    np.hypot(hidden.low, sensitivity.down), np.hypot(hidden.high, sensitivity.up)
                )
    ci = _interval(question, estimate, variance, lambda: _rows_in_groups(provenance, stratify(())))
    # So wide an interval means a group in which the tables would not have one row.
    is_void = (variance > 25 * (whole.high - whole.low) ** 2) & (whole.high > whole.low)
    bound = Interval(*(np.where(is_void, *ends) for ends in zip(whole, bound, strict=True)))
    lost = np.minimum(sum(unknown), 1)
    ends = zip(ci, bound, whole, hidden, strict=True)
    low, high = (_reach(*end, estimate, lost) for end in ends)
    likely = Interval(np.minimum(estimate - low, ci.low), np.maximum(estimate + high, ci.high))
    if footing.basis == "observed":
        ci = likely

    def shaped(span: Interval) -> Interval:
        return Interval(*(np.broadcast_to(end.clip(*whole), estimate.shape)[0] for end in span))

    found = [(n, g, u[0]) for n, g, u in zip(footing.tables, gaps, unknown, strict=False) if g]
    return Ranges(shaped(ci), shaped(likely), shaped(bound), found, is_void[0])


def _possible(network: Network, question: Question, estimate: Floats) -> Interval:
    """The range that the rules, and any evidence on the targets, leave to each cell."""
    allowed = np.ones([1, *(network.sizes[column] for column in question.axes)], bool)
    for columns, mask in _masks(network, question):
        for axis, column in reversed(list(enumerate(columns))):
            if column not in question.axes:
                mask = np.asarray(mask.compress(question.evidence[column] > 0, axis).any(axis))
        kept = [question.axes.index(column) for column in columns if column in question.axes]
        shape = [network.sizes[column] if column in columns else 1 for column in question.axes]
        allowed &= mask.transpose(np.argsort(kept)).reshape(shape)
    if question.values:
        _, _, least, most = question.values
        low = np.where(allowed, least, most.max()).min(axis=-1, keepdims=True)
        high = np.where(allowed, most, least.min()).max(axis=-1, keepdims=True)
        return Interval(np.minimum(low, estimate), np.maximum(high, estimate))
    count = allowed.sum(tuple(range(1 + len(question.by), allowed.ndim)), keepdims=True)
    return Interval(1.0 * allowed * (count == 1), 1.0 * allowed)


def _masks(
    network: Network, question: Question
) -> Iterator[tuple[tuple[int, ...], NDArray[np.bool_]]]:
    for child in question.columns:
        if child in question.targets and child in question.evidence:
            yield (child,), question.evidence[child] > 0
        for term in network.conditionals[child].terms[1:]:
            if question.columns.issuperset(term.parents) and not term.values.all():
                yield (*term.parents, child), term.values > 0


def _rows_in_groups(provenance: Provenance, strata: MatchingCells) -> Floats:
    """About how many rows the smallest table involved has in each group."""
    question = strata.question
    share = group_share(strata, Moments.of(question, strata.side(question.columns)).met)
    return share * min(provenance.origin_of[c].size_for(c) for c in question.targets)


def _divided(provenance: Provenance, question: Question, footing: Footing) -> list[frozenset[int]]:
    """Give each of the question's columns to the first of its tables that holds it."""
    left, parts = question.columns, []
    for name in footing.tables:
        parts.append(left & provenance.held[name])
        left -= parts[-1]
    return parts


def _gaps(
    provenance: Provenance, question: Question, footing: Footing, name: str
) -> list[NonCoverage]:
    """The gaps that bear on one table's part of a question."""
    columns = _divided(provenance, question, footing)[footing.tables.index(name)]
    part = Question(tuple(columns), (), {})
    return [
        gap
        for origin in involved(provenance, part)
        for gap in origin.gaps
        if columns.intersection(gap.children)
    ]


def _link_noise(
    network: Network, provenance: Provenance, footing: Footing, sensitivity: Sensitivity
) -> float:
    """The variance of the link's correlation from both sides' errors at once."""
    freedom = sum(min(network.sizes[column], _MOST_FREEDOM) - 1 for column in footing.through)
    first, second = (
        min(provenance.origin_of[c].size_for(c) for c in side) for side in sensitivity.columns
    )
    return 2 * freedom / (first * second)


def _after_bridges(provenance: Provenance, sensitivity: Sensitivity) -> Floats | None:
    """Return the variance that is left of a doubt that a bridge speaks to, or else None."""
    hidden = (sensitivity.down**2 + sensitivity.up**2) / 2
    pairs = [{a, b} for a in sensitivity.columns[0] for b in sensitivity.columns[1]]
    for bridge in sorted(provenance.bridges, key=lambda bridge: -bridge.size):
        trusts = [trust for a, b, trust in bridge.pairs if {a, b} in pairs]
        if len(trusts) == len(pairs):
            noise = sensitivity.reach**2 / bridge.size
            both = noise * hidden / (hidden + Z95**2 * noise + 1e-300)
            return np.asarray(np.maximum(both, max(trusts) * noise))
    return None


def _spread_ratio(question: Question, estimate: Floats, unbridged: Floats) -> Floats | float:
    """Carry a variance from the share that the link alone implies to the one that is estimated."""
    if question.values:
        return 1.0
    return (estimate * (1 - estimate) + 1e-3) / (np.abs(unbridged * (1 - unbridged)) + 1e-3)


def _interval(
    question: Question, estimate: Floats, variance: Floats, rows: Callable[[], Floats]
) -> Interval:
    """A normal interval for a mean, and Wilson's for a share, at the size its variance implies."""
    if question.values:
        return Interval(estimate - Z95 * np.sqrt(variance), estimate + Z95 * np.sqrt(variance))
    spread = estimate * (1 - estimate)
    inverse = variance / np.maximum(spread, _CERTAIN)
    if (spread <= _CERTAIN).any():
        # A share of 0 or 1 has no variance of its own, so it takes the size of its group.
        inverse = np.where(spread > _CERTAIN, inverse, 1 / rows())
    pull = np.minimum(Z95**2 * inverse, 1e12)
    centre = (estimate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * np.maximum(spread, 0) + pull**2 / 4) / (1 + pull)
    return Interval(np.minimum(centre - half, estimate), np.maximum(centre + half, estimate))


def _reach(
    ci: Floats, bound: Floats, limit: Floats, hidden: Floats, estimate: Floats, lost: Floats
) -> Floats:
    """How far one end lies from the estimate: noise, then hidden dependence and gaps."""
    sensitivity = hidden + lost * np.abs(limit - estimate)
    return np.asarray(np.hypot(ci - estimate, np.minimum(sensitivity, np.abs(bound - estimate))))
