"""Questions in the user's labels, answered from a network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.codebook.column import items_of
from keyless.core.network import Network
from keyless.core.notes import Note
from keyless.core.provenance import Control, Provenance
from keyless.core.rows import Floats
from keyless.errors import QuestionError, listed
from keyless.infer.clash import clash
from keyless.query import notes as wording
from keyless.query.controls import calibrated
from keyless.query.estimand import Estimand, Mean, Shares, Sums
from keyless.query.footing import footing
from keyless.query.inference import LevelEngine
from keyless.query.question import Question, Total
from keyless.query.result import Result
from keyless.query.simulation import SimulationEngine
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.intervals import ranges


def shares_of(codebook: Codebook, network: Network, targets: Any, by: Any, given: Any) -> Shares:
    asked, groups = _positions(codebook, targets, by)
    return Shares(Question.of(codebook, network, groups, asked, (), codebook.conditions(given)))


def mean_of(codebook: Codebook, network: Network, target: Any, by: Any, given: Any) -> Mean:
    asked, groups = _positions(codebook, target, by)
    if len(asked) > 1:
        raise QuestionError(f"Name one column, from {listed(codebook.names)}.")
    codebook.columns[asked[0]].require_numbers()
    return Mean(Question.of(codebook, network, groups, (), asked, codebook.conditions(given)))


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
    simulate: bool = False,
) -> Result:
    """Estimate a figure; `given` is its evidence as the user wrote it.

    With `simulate`, simulated rows answer even what elimination could, so that many questions
    share their work.
    """
    question = estimand.question
    engine = LevelEngine(network, question)
    if is_simulated := simulate or not network.goes_by_level(question.columns):
        size = max((origin.size for origin in provenance.origins), default=0)
        engine = SimulationEngine(network, question, size=size)
    sums, draws = _estimated(engine, provenance.controls)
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
    notes += wording.inside_bins(codebook, network, question)
    if draws and not is_simulated:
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
        draws=draws,
        basis=rests_on.basis,
        rests_on=wording.sentence(codebook, provenance, question, rests_on),
        notes=tuple(notes),
    )


def _estimated(engine: LevelEngine, controls: Sequence[Control]) -> tuple[Sums, float]:
    """Return the totals given the evidence, and as many draws as they are worth; 0 if exact."""
    question = engine.question
    means = (c for c in controls if question.columns == {c.amount, *c.columns})
    table = engine.table([column for control in means for column in control.columns])
    table = calibrated(table, question, controls)
    values = {c: Tabulation.of(question, table.columns, v).shares for c, v in table.values.items()}
    found = replace(Tabulation.of(question, table.columns, table.shares), values=values)
    chance = found(Total()).item() or 1.0
    return lambda total: found(total) / chance, table.draws
