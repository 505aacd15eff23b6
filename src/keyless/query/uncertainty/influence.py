"""Sampling variance, from each table's influence on an answer.

A table's rows move the answer by what their own columns add to its expectation beyond the
columns that they were given. No shape is assumed for the conditionals, so the variance also
covers effects that the penalty shrank or the search left out.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.question import Question
from keyless.query.uncertainty.cells import MatchingCells, product
from keyless.query.uncertainty.moments import Moments, group_share, mean_variance

Stratify = Callable[[Collection[int]], MatchingCells]


def involved(provenance: Provenance, question: Question) -> list[Origin]:
    """Return the origins of a question's columns, and of the columns that those were given."""
    wanted, found = set(question.columns), []
    for origin in reversed(provenance.origins):
        if wanted.intersection(origin.columns):
            wanted.update(origin.given)
            found.append(origin)
    return found


def sampling_variance(
    provenance: Provenance, question: Question, estimate: Floats, stratify: Stratify
) -> Floats:
    """Add up the variance from each origin that the question involves."""
    variance = np.zeros(1)
    for whole in involved(provenance, question):
        origin = _as_asked(whole, question)
        passed_on = provenance.shared.intersection(origin.columns)
        strata = stratify({*origin.given, *passed_on})
        inside = question.columns.intersection(origin.columns)
        part = np.zeros(1)
        if inside.difference(strata.columns):
            part = _within(strata, origin, estimate, _rest(strata, provenance, whole))
        if passed_on:
            between = _between(strata, provenance, origin, estimate)
            if origin.given:
                between = between - _between(stratify(origin.given), provenance, origin, estimate)
            part = part + np.maximum(between, 0)
        variance = variance + part * _design_effect(strata, origin) / origin.size
    return variance


def _as_asked(origin: Origin, question: Question) -> Origin:
    """Count only the rows that hold the question's columns, in the detail that it asks for."""
    origin = origin.answering(question.columns)
    size = origin.size
    for column in set(split_bands(origin, question)).intersection(origin.columns):
        size = min(size, origin.bandings[column].size)
    return replace(origin, size=size)


def split_bands(origin: Origin, question: Question) -> Iterator[int]:
    """Yield the columns on which a question is finer than the origin's bands."""
    for column, banding in origin.bandings.items():
        met = question.evidence.get(column, np.ones(len(banding.bands)))
        pieces = set(zip(banding.bands.tolist(), met.tolist(), strict=True))
        if column in question.axes or len(pieces) > len(set(banding.bands.tolist())):
            yield column


def _rest(strata: MatchingCells, provenance: Provenance, without: Origin | None = None) -> Moments:
    """The moments of the question's columns, but for those of one origin."""
    question = strata.question
    origins = [origin for origin in provenance.origins if origin is not without]
    parts = [question.columns.intersection(origin.columns) for origin in origins]
    if any(
        p and not set(o.given) <= set(strata.columns) for p, o in zip(parts, origins, strict=True)
    ):
        parts = [frozenset().union(*parts)]
    # Origins are independent where the strata hold all that they were given.
    return Moments.joined(Moments.of(question, strata.side(part)) for part in parts)


def _within(strata: MatchingCells, origin: Origin, estimate: Floats, rest: Moments) -> Floats:
    """The variance that the origin's own columns add within the strata."""
    question = strata.question
    side = strata.side(question.columns.intersection(origin.columns))
    own = Moments.of(question, side)
    factor = side.factor(origin.inflation)
    noisy = Moments.of(question, side, factor)
    axes = side.axes_of(side.columns)
    mean = (side.shares * factor).sum(axis=axes, keepdims=True).sum(axis=side.further)
    scale = product(origin.inflation, strata.codes)
    values = noisy.square - 2 * own.value * noisy.value + own.value**2 * mean
    both = noisy.value * (1 - own.met) - own.value * noisy.met + own.value * own.met * mean
    mets = noisy.met * (1 - 2 * own.met) + own.met**2 * mean
    parts = values * rest.value**2, both * rest.value * rest.met, mets * rest.met**2
    found = mean_variance(strata, estimate, *(scale * part for part in parts))
    return found / group_share(strata, own.met * rest.met) ** 2


def _between(
    strata: MatchingCells, provenance: Provenance, origin: Origin, estimate: Floats
) -> Floats:
    """The variance of the answer's expectation across the strata."""
    rest = _rest(strata, provenance)
    scale = product(origin.inflation, strata.codes)
    parts = rest.value**2, rest.value * rest.met, rest.met**2
    found = mean_variance(strata, estimate, *(scale * part for part in parts))
    return found / group_share(strata, rest.met) ** 2


def _design_effect(strata: MatchingCells, origin: Origin) -> Floats | float:
    """A whole margin has its own design effect; a small group has that of an association."""
    if origin.design is None:
        return 1.0
    question, held = strata.question, {*origin.given, *origin.columns}
    targets = [column for column in question.targets if column in origin.columns]
    conditions = held.intersection(question.columns).difference(targets)
    if not targets:
        asked = conditions.intersection(origin.columns)
        return (
            origin.design_effect(asked, origin.given)
            if asked
            else origin.design_effect(origin.columns)
        )
    share = group_share(strata, Moments.of(question, strata.side(conditions)).met)
    return share * origin.design_effect(targets) + (1 - share) * origin.design_effect(
        targets, conditions
    )
