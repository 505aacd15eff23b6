"""An estimand's answer, in the user's labels."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial, reduce

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.core.network import Network
from keyless.core.notes import Note
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import QuestionError
from keyless.infer.clash import clash
from keyless.query import notes as wording
from keyless.query.bases import rows_behind
from keyless.query.estimand import UNBOUNDED, Estimand, Interval
from keyless.query.estimation import chance_of, estimated, refuse_large
from keyless.query.figures.contrast import Cell, Difference, apart, merged
from keyless.query.figures.quantile import Quantile
from keyless.query.figures.quantile_difference import QuantileDifference
from keyless.query.footing import footing
from keyless.query.members import as_sampled
from keyless.query.question import Question
from keyless.query.result import RANGES, Comparison, Result
from keyless.query.uncertainty.intervals import ranges
from keyless.query.units import units


def ask(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    estimand: Estimand,
    given: Mapping[str, object],
    uncertainty: bool,
    kind: type[Result] = Result,
) -> Result:
    """Estimate a figure; `given` is its evidence as the user wrote it, and `kind` its class."""
    question = estimand.question
    has_ranges = uncertainty and bool(provenance.origins)
    refuse_large(estimand, has_ranges)
    found = estimated(network, provenance, question)
    sums, draws = found.sums, found.draws
    groups = reduce(np.minimum, map(sums, estimand.groups))
    if not (filled := np.count_nonzero(groups)):
        raise nobody(codebook, network, question)
    rests_on = footing(network, provenance, question.columns)
    estimate = estimand.value(sums)
    figures, rows = {"estimate": estimate}, None
    notes: list[Note] = []
    if has_ranges:
        sampled = as_sampled(codebook, network, provenance, question)
        chance = chance_of(network, provenance, question).share
        spans = ranges(found, sampled, estimand.pivot, rests_on, chance)
        for name in RANGES:
            span = estimand.inverted(getattr(spans, name), sums, name == "bound")
            figures |= {f"{name}_low": span.low, f"{name}_high": span.high}
        behind = (
            spans.rows if g is question.group else rows_behind(sampled, question, sums, g, chance)
            for g in estimand.groups
        )
        rows = reduce(np.minimum, behind)
        notes += wording.extrapolations(codebook, spans, groups > 0)
        notes += wording.finer_than_bands(codebook, provenance, question)
        notes += wording.beyond_pairs(provenance, question)
    elif uncertainty:
        ends = [f"{name}_{end}" for name in RANGES for end in ("low", "high")]
        figures |= dict.fromkeys(ends, np.full(estimate.shape, np.nan))
    notes += units(codebook, provenance, question)
    notes += wording.inside_bins(codebook, network, question)
    if draws and network.goes_by_level(question.columns):
        notes.append(wording.SIMULATED)
    if filled < groups.size:
        notes.append(wording.EMPTY_GROUPS)
    # An axis is kept for each group and target, or for the figures of a group.
    laid = (0, ..., 0) if question.targets else (0, ...)
    for name, values in figures.items():
        if estimand.unit:
            sizes = np.maximum(np.abs(values), np.abs(estimate))
            values = np.where(sizes < UNBOUNDED**0.5, values, np.nan)
        figures[name] = values[laid]
    names, columns, last = codebook.names, columns_of(codebook, question), estimand.last_axis
    return kind(
        columns=(*columns, last) if last else columns,
        subject=estimand.subject(names),
        targets=tuple([names[column] for column in question.measured]),
        by=tuple([names[axis.column] for axis in question.by]),
        given=given,
        unit=estimand.unit,
        level=estimand.level,
        figures=figures,
        groups=groups[laid],
        rows=None if rows is None else rows[laid],
        draws=draws,
        basis=rests_on.basis,
        rests_on=wording.sentence(codebook, provenance, question, rests_on),
        remarks=tuple(notes),
        subtract=partial(_difference, codebook, network, provenance, estimand),
    )


def columns_of(codebook: Codebook, question: Question) -> tuple[Column, ...]:
    return tuple([_shown(codebook.columns[c], axis.labels) for c, axis in question.axes.items()])


@lru_cache(maxsize=1024)
def _shown(column: Column, labels: tuple[str, ...]) -> Column:
    return Column(column.name, labels, column.ordered or bool(column.spans))


def nobody(codebook: Codebook, network: Network, question: Question) -> QuestionError:
    evidence = {c: question.partitions[c].by_level(m) for c, m in question.evidence.items()}
    what = clash(codebook, network, evidence) if evidence else "each of the groups"
    return QuestionError(
        f"There is no answer: {what} has probability zero under the model. Loosen a condition."
    )


def _difference(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    estimand: Estimand,
    answer: Result,
    cells: Comparison,
) -> Result:
    """Estimate afresh how an answer's figures differ between two cells of some of its axes."""
    axes = list(estimand.question.axes.values())
    if max(cells.first) >= len(axes):
        raise QuestionError("A difference is between groups or levels. Name two of those.")
    first, second = (
        Cell({axes[place].column: axes[place].cell(code) for place, code in cell.items()})
        for cell in cells
    )
    question = merged(estimand.question, (first, second))

    def bounds(cell: Mapping[int, int]) -> Interval:
        ends = (
            answer.figures.get(f"bound_{e}", answer.figures["estimate"]) for e in ("low", "high")
        )
        low, high = (cells.taken(end, cell).reshape(1, *question.shape, -1) for end in ends)
        return Interval(np.nan_to_num(low, nan=-UNBOUNDED), np.nan_to_num(high, nan=UNBOUNDED))

    known = apart(*map(bounds, cells))
    kind = QuantileDifference if isinstance(estimand, Quantile) else Difference
    difference = kind(question, estimand, first, second, known, level=estimand.level)
    uncertainty = len(answer.figures) > 1
    found = ask(codebook, network, provenance, difference, answer.given, uncertainty)
    kept = (note for note in answer.remarks if note.kind == "population_size")
    figures = {**found.figures, **_open_as_its_parts(answer, cells, found)}
    return replace(found, figures=figures, remarks=(*found.remarks, *kept))


def _open_as_its_parts(answer: Result, cells: Comparison, found: Result) -> dict[str, Floats]:
    """Let a difference reach as far as one of its figures does beyond the other.

    Its influence does not show that a table lacks one of the groups.
    """
    ends: dict[str, Floats] = {}
    for name in ("ci", "likely") if "ci_low" in answer.figures else ():
        (a_low, b_low), (a_high, b_high) = (
            [cells.taken(answer.figures[f"{name}_{end}"], cell) for cell in cells]
            for end in ("low", "high")
        )
        both = [a_low - b_low, a_high - b_high, *ends.values()]
        ends[f"{name}_low"] = reduce(np.minimum, both, found.figures[f"{name}_low"])
        ends[f"{name}_high"] = reduce(np.maximum, both, found.figures[f"{name}_high"])
    return ends
