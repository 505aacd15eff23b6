"""Questions in the user's labels, answered from a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.codebook.column import items_of
from keyless.core.network import Network
from keyless.core.notes import Note
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import QuestionError, listed
from keyless.infer.clash import clash
from keyless.query import notes as wording
from keyless.query.estimand import Estimand, Mean, Shares
from keyless.query.footing import footing
from keyless.query.inference import AFRESH, Inference, LevelEngine
from keyless.query.question import Question
from keyless.query.result import Result
from keyless.query.uncertainty.intervals import ranges


def shares_of(codebook: Codebook, targets: Any, by: Any, given: Any) -> Shares:
    asked, groups = _positions(codebook, targets, by)
    return Shares(Question.of(codebook, groups, asked, (), codebook.conditions(given)))


def mean_of(codebook: Codebook, target: Any, by: Any, given: Any) -> Mean:
    asked, groups = _positions(codebook, target, by)
    if len(asked) > 1:
        raise QuestionError(f"Name one column, from {listed(codebook.names)}.")
    codebook.columns[asked[0]].require_numbers()
    return Mean(Question.of(codebook, groups, (), asked, codebook.conditions(given)))


def _positions(codebook: Codebook, targets: Any, by: Any) -> tuple[list[int], list[int]]:
    asked = list(map(codebook.position, items_of(targets)))
    groups = [] if by is None else list(map(codebook.position, items_of(by)))
    if not asked:
        raise QuestionError(f"Name a column, from {listed(codebook.names)}.")
    if len({*asked, *groups}) < len(asked + groups):
        twice = codebook.names[next(c for c in asked + groups if (asked + groups).count(c) > 1)]
        raise QuestionError(f"{twice!r} is asked for twice. Name it once.", column=twice)
    return asked, groups


def ask(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    estimand: Estimand,
    given: Mapping[str, object],
    uncertainty: bool,
    infer: Inference = AFRESH,
) -> Result:
    """Estimate a figure; `given` is its evidence as the user wrote it."""
    question = estimand.question
    engine = LevelEngine(network, question, infer)
    sums, draws = engine.sums()
    groups = sums(question.group)
    if not groups.any():
        evidence = {c: question.partitions[c].by_level(m) for c, m in question.evidence.items()}
        raise QuestionError(
            f"There is no answer: {clash(codebook, network, evidence)} has probability "
            "zero under the model. Loosen a condition."
        )
    rests_on = footing(network, provenance, question.columns)
    estimate = estimand.value(sums)
    figures, notes = {"estimate": estimate}, list[Note]()
    if uncertainty and provenance.origins:
        spans = ranges(engine, provenance, estimand, rests_on, sums, draws)
        for name, span in (("ci", spans.ci), ("likely", spans.likely), ("bound", spans.bound)):
            figures |= {f"{name}_low": span.low, f"{name}_high": span.high}
        notes += wording.extrapolations(codebook, spans, groups > 0)
        notes += wording.finer_than_bands(codebook, provenance, question)
        notes += wording.beyond_pairs(provenance, question)
    elif uncertainty:
        ends = [f"{name}_{end}" for name in ("ci", "likely", "bound") for end in ("low", "high")]
        figures |= dict.fromkeys(ends, np.full(estimate.shape, np.nan))
    if (own := _own_means(codebook, engine)) is not None:
        shift = np.nan_to_num(own.reshape(estimate.shape) - estimate)
        figures = {name: values + shift for name, values in figures.items()}
    notes += wording.inside_bins(codebook, question)
    if draws:
        notes.append(wording.SIMULATED)
    if not groups.all():
        notes.append(wording.EMPTY_GROUPS)

    def laid_out(array: Floats) -> Floats:
        """Keep an axis for each group and target, or for the one figure of a group."""
        return array[0, ..., 0] if question.targets else array[0]

    return Result(
        columns=tuple(Column(codebook.names[c], axis.labels) for c, axis in question.axes.items()),
        figure=estimand.name,
        targets=tuple(codebook.names[column] for column in question.measured),
        by=tuple(codebook.names[axis.column] for axis in question.by),
        given=given,
        mean_unit=estimand.unit,
        figures={name: laid_out(values) for name, values in figures.items()},
        groups=laid_out(groups),
        basis=rests_on.basis,
        rests_on=wording.sentence(codebook, provenance, question, rests_on),
        notes=tuple(notes),
    )


def _own_means(codebook: Codebook, engine: LevelEngine) -> Floats | None:
    """The population table's own means for a question on one other column; NaN if too few."""
    question = engine.question
    others = question.columns.difference(question.amounts)
    if len(others) != 1 or not question.amounts or question.amounts[0] in question.evidence:
        return None
    (column,) = others
    means = codebook.group_means(question.amounts[0], column)
    if means is None or question.by:
        return means
    evidence = {column: question.partitions[column].by_level(question.evidence[column])}
    shares = AFRESH.joint(engine.network, [column], evidence).shares
    return np.asarray(shares[shares > 1e-9] @ means[shares > 1e-9])
