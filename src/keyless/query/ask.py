"""Questions in the user's labels, answered from a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.codebook.column import items_of
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import KeylessError, listed
from keyless.infer.clash import clash
from keyless.query.inference import AFRESH, Inference
from keyless.query.notes import (
    beyond_pairs,
    extrapolations,
    finer_than_bands,
    inside_bins,
    sentence,
)
from keyless.query.question import Question, Values, footing
from keyless.query.result import Result
from keyless.query.uncertainty.intervals import ranges

_CUT_POINTS = 1000


def ask(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    question: Question,
    given: Mapping[str, object],
    uncertainty: bool,
    infer: Inference = AFRESH,
) -> Result:
    """Answer a question; `given` is its evidence as the user wrote it."""
    found = infer.joint(network, question.axes, question.evidence)
    targets = tuple(range(len(question.by), len(question.axes)))
    groups = found.shares.sum(axis=targets, keepdims=True)
    if not groups.any():
        raise KeylessError(
            f"There is no answer: {clash(codebook, network, question.evidence)} has probability "
            "zero under the model. Loosen a condition."
        )
    estimate = found.shares / np.maximum(groups, 1e-300)
    square = estimate
    if question.values:
        means, variances, _, _ = question.values
        square, estimate = (estimate @ v[:, None] for v in (means**2 + variances, means))
    rests_on = footing(network, provenance, question)
    figures, notes = {"estimate": estimate}, list[str]()
    if uncertainty and provenance.origins:
        noise = np.zeros(1)
        if found.draws:
            noise = (square - estimate**2) / (found.draws * np.maximum(groups, 1e-150))
        spans = ranges(network, provenance, question, rests_on, estimate, noise, infer)
        for name, span in (("ci", spans.ci), ("likely", spans.likely), ("bound", spans.bound)):
            figures |= {f"{name}_low": span.low, f"{name}_high": span.high}
        notes += extrapolations(codebook, spans, groups > 0)
        notes += finer_than_bands(codebook, provenance, question)
        notes += beyond_pairs(provenance, question)
    elif uncertainty:
        ends = [f"{name}_{end}" for name in ("ci", "likely", "bound") for end in ("low", "high")]
        figures |= dict.fromkeys(ends, np.full(estimate.shape, np.nan))
    if question.values and (own := _own_means(codebook, network, question)) is not None:
        shift = np.nan_to_num(own.reshape(estimate.shape) - estimate)
        figures = {name: values + shift for name, values in figures.items()}
    notes += inside_bins(codebook, question)
    if found.draws:
        notes.append("The exact sum is too large, so this was simulated with a fixed seed.")
    if not groups.all():
        notes.append("Groups of probability zero are left out.")
    shown = question.by if question.values else question.axes
    return Result(
        columns=tuple(codebook.columns[column] for column in shown),
        targets=tuple(codebook.names[column] for column in question.targets),
        by=tuple(codebook.names[column] for column in question.by),
        given=given,
        mean_unit=codebook.columns[question.targets[0]].unit if question.values else None,
        figures=figures,
        groups=groups,
        basis=rests_on.basis,
        rests_on=sentence(codebook, provenance, question, rests_on),
        notes=tuple(notes),
    )


def _own_means(codebook: Codebook, network: Network, question: Question) -> Floats | None:
    """The population table's own means for a question on one other column; NaN if too few."""
    others = question.columns.difference(question.targets)
    if len(others) != 1 or question.targets[0] in question.evidence:
        return None
    (column,) = others
    means = codebook.group_means(question.targets[0], column)
    if means is None or question.by:
        return means
    shares = AFRESH.joint(network, [column], question.evidence).shares
    return np.asarray(shares[shares > 1e-9] @ means[shares > 1e-9])


def question_of(codebook: Codebook, targets: Any, by: Any, given: Any, is_mean: bool) -> Question:
    """Turn names and labels into positions and likelihoods."""
    asked = tuple(map(codebook.position, items_of(targets)))
    groups = () if by is None else tuple(map(codebook.position, items_of(by)))
    if not asked or (is_mean and len(asked) > 1):
        raise KeylessError(
            f"Name {'one' if is_mean else 'a'} column, from {listed(codebook.names)}."
        )
    if len({*asked, *groups}) < len(asked + groups):
        twice = next(c for c in asked + groups if (asked + groups).count(c) > 1)
        raise KeylessError(f"{codebook.names[twice]!r} is asked for twice. Name it once.")
    evidence = codebook.evidence(given)
    if not is_mean:
        return Question(asked, groups, evidence)
    column = codebook.columns[asked[0]]
    is_number = ~np.isnan(column.means)
    if not is_number.all():
        evidence[asked[0]] = evidence.get(asked[0], 1) * is_number.astype(float)
    condition = codebook.conditions(given).get(asked[0])
    return Question(asked, groups, evidence, _values(column, condition))


def _values(column: Column, condition: object) -> Values:
    """Describe the numbers in each level, or in the part of it that a condition keeps."""
    assert column.numbers
    means, variances = np.nan_to_num(column.means), np.nan_to_num(column.variances)
    level, low, high = column.numbers.pieces.T[:3]
    least, most = np.full(column.size, high.max()), np.full(column.size, low.min())
    np.minimum.at(least, level.astype(int), low)
    np.maximum.at(most, level.astype(int), high)
    shares = np.ones(1) if condition is None else column.likelihood(condition)
    for cut in np.flatnonzero((shares > 0) & (shares < 1)):
        from keyless.rows.values import values_within

        points = (np.arange(_CUT_POINTS) + 0.5) / _CUT_POINTS
        inside = values_within(column, np.full(_CUT_POINTS, cut, np.int16), points, condition)
        numbers = inside.to_physical().to_numpy() / (86400e6 if column.unit == "datetime" else 1)
        means[cut], variances[cut] = numbers.mean(), numbers.var()
    return Values(means, variances, np.minimum(least, most), most)
