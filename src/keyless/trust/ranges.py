"""The three ranges of an answer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Gap, Provenance
from keyless.core.rows import Floats
from keyless.trust.bounds import Span, bounds, margin, unknown_share
from keyless.trust.hidden import Doubt, doubts
from keyless.trust.inference import Inference
from keyless.trust.noise import involved, sampling_variance
from keyless.trust.question import Footing, Question
from keyless.trust.strata import Strata

Z95 = 1.959964
_MOST_FREEDOM = 20


@dataclass(frozen=True)
class Ranges:
    """Ranges in the shape of the estimate, and the gaps in each table with their share by group."""

    ci: Span
    likely: Span
    bound: Span
    gaps: Sequence[tuple[str, Sequence[Gap], Floats]]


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
    cached = cache(lambda columns: Strata(network, question, columns, infer))

    def stratify(columns: Collection[int]) -> Strata:
        return cached(frozenset(columns))

    variance = sampling_variance(provenance, question, estimate, stratify) + simulation_variance
    whole = _whole_range(question)
    gaps = [_gaps(provenance, question, footing, name) for name in footing.tables]
    is_split = len(footing.tables) > 1
    bound, unknown, hidden = Span(estimate, estimate), [], Span(np.zeros(1), np.zeros(1))
    if is_split or any(gaps):
        strata = stratify(footing.through if is_split else ())
        held = _divided(provenance, question, footing)
        margins = [margin(strata, *part) for part in zip(held, gaps, strict=True)]
        bound = whole if strata.pinned else bounds(strata, margins)
        bound = Span(np.minimum(bound.low, estimate), np.maximum(bound.high, estimate))
        unknown = unknown_share(strata, margins)
        for doubt in doubts(provenance, strata, [strata.side(part) for part in held], estimate):
            variance = variance + doubt.reach**2 * _link_noise(network, provenance, footing, doubt)
            if (left := _after_bridges(provenance, doubt)) is not None:
                variance = variance + left
            else:
                hidden = Span(np.hypot(hidden.low, doubt.down), np.hypot(hidden.high, doubt.up))
    if question.values is None and (ruled := _ruled_out(network, question)) is not None:
        allowed = np.broadcast_to(ruled, estimate.shape)
        count = allowed.sum(tuple(range(1 + len(question.by), allowed.ndim)), keepdims=True)
        whole = Span(allowed * (count == 1), allowed)
    ci = _interval(question, estimate, variance)
    lost = np.minimum(sum(unknown), 1)
    ends = zip(ci, bound, whole, hidden, strict=True)
    low, high = (_reach(*end, estimate, lost) for end in ends)
    likely = Span(np.minimum(estimate - low, ci.low), np.maximum(estimate + high, ci.high))
    if footing.basis == "observed":
        ci = likely

    def shaped(span: Span) -> Span:
        return Span(*(np.broadcast_to(end.clip(*whole), estimate.shape)[0] for end in span))

    found = [(n, g, u[0]) for n, g, u in zip(footing.tables, gaps, unknown, strict=False) if g]
    return Ranges(shaped(ci), shaped(likely), shaped(bound), found)


def _whole_range(question: Question) -> Span:
    if question.values is None:
        return Span(np.zeros(1), np.ones(1))
    return Span(question.values.least.min(keepdims=True), question.values.most.max(keepdims=True))


def _divided(provenance: Provenance, question: Question, footing: Footing) -> list[frozenset[int]]:
    """Give each of the question's columns to the first of its tables that holds it."""
    left, parts = question.columns, []
    for name in footing.tables:
        parts.append(left & provenance.held[name])
        left -= parts[-1]
    return parts


def _gaps(provenance: Provenance, question: Question, footing: Footing, name: str) -> list[Gap]:
    """The gaps that bear on one table's part of a question."""
    columns = _divided(provenance, question, footing)[footing.tables.index(name)]
    part = Question(tuple(columns), (), {})
    return [
        gap
        for origin in involved(provenance, part)
        for gap in origin.gaps
        if columns.intersection(gap.children)
    ]


def _link_noise(network: Network, provenance: Provenance, footing: Footing, doubt: Doubt) -> float:
    """The variance of the link's correlation from both sides' errors at once."""
    freedom = sum(min(network.sizes[column], _MOST_FREEDOM) - 1 for column in footing.through)
    first, second = (
        min(provenance.origin_of[c].size_for(c) for c in side) for side in doubt.columns
    )
    return 2 * freedom / (first * second)


def _after_bridges(provenance: Provenance, doubt: Doubt) -> Floats | None:
    """Return the variance that is left of a doubt that a bridge speaks to, or else None."""
    hidden = (doubt.down**2 + doubt.up**2) / 2
    pairs = [{a, b} for a in doubt.columns[0] for b in doubt.columns[1]]
    for bridge in sorted(provenance.bridges, key=lambda bridge: -bridge.size):
        trusts = [trust for a, b, trust in bridge.pairs if {a, b} in pairs]
        if len(trusts) == len(pairs):
            noise = doubt.reach**2 / bridge.size
            both = noise * hidden / (hidden + Z95**2 * noise + 1e-300)
            return np.asarray(np.maximum(both, max(trusts) * noise))
    return None


def _ruled_out(network: Network, question: Question) -> Floats | None:
    """Return 0 for the cells that a rule forbids and 1 for the others, if there are any."""
    masks = []
    for child in question.columns:
        for term in network.conditionals[child].terms[1:]:
            columns = (*term.parents, child)
            if question.columns.issuperset(columns) and not term.values.all():
                allowed = 1.0 * (term.values > 0)
                for axis, column in reversed(list(enumerate(columns))):
                    if column not in question.axes:
                        allowed = allowed.compress(question.evidence[column] > 0, axis).max(axis)
                kept = [question.axes.index(c) for c in columns if c in question.axes]
                shape = [network.sizes[c] if c in columns else 1 for c in question.axes]
                masks.append(allowed.transpose(np.argsort(kept)).reshape(1, *shape))
    return reduce(np.multiply, masks) if masks else None


def _interval(question: Question, estimate: Floats, variance: Floats) -> Span:
    """A normal interval for a mean, and Wilson's for a share, at the size its variance implies."""
    if question.values:
        return Span(estimate - Z95 * np.sqrt(variance), estimate + Z95 * np.sqrt(variance))
    spread = estimate * (1 - estimate)
    targets = tuple(range(1 + len(question.by), estimate.ndim))
    variance = np.broadcast_to(variance, estimate.shape)
    # A share of 0 or 1 has no variance of its own, so it takes the size of its group.
    usual = variance.sum(targets, keepdims=True) / (spread.sum(targets, keepdims=True) + 1e-300)
    pull = Z95**2 * np.where(spread > 1e-9, variance / np.maximum(spread, 1e-9), usual)
    pull = np.minimum(pull, 1e12)
    centre = (estimate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * np.maximum(spread, 0) + pull**2 / 4) / (1 + pull)
    return Span(np.minimum(centre - half, estimate), np.maximum(centre + half, estimate))


def _reach(
    ci: Floats, bound: Floats, limit: Floats, hidden: Floats, estimate: Floats, lost: Floats
) -> Floats:
    """How far one end lies from the estimate: noise, then hidden dependence and gaps."""
    doubt = hidden + lost * np.abs(limit - estimate)
    return np.asarray(np.hypot(ci - estimate, np.minimum(doubt, np.abs(bound - estimate))))
