"""One answer under each of several hidden correlations between two of its columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from keyless._util.progress import counting
from keyless._util.threads import parallel_map, serial_matrices
from keyless.codebook import Codebook
from keyless.codebook.column import items_of
from keyless.core.dependence import Assumption
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.errors import OptionError, QuestionError
from keyless.learn.blocks import Edge
from keyless.learn.dependence.assumptions import believing, hidden_pair
from keyless.learn.dependence.copula import Copula
from keyless.learn.dependence.ranks import is_answer, ranked
from keyless.learn.dependence.tying import partial_covariance, tied
from keyless.query.ask import ask
from keyless.query.estimand import Estimand
from keyless.query.result import Comparison, Result
from keyless.query.scenario_table import Scenarios

_MOST_CORRELATIONS = 101


def scenarios(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    estimand: Estimand,
    given: dict[str, object],
    correlations: Sequence[float],
    difference: Sequence[object] | None,
) -> Scenarios:
    """Vary the hidden correlation of the first two of a question's columns that have one."""
    grid, question, untied = _checked(correlations), estimand.question, network.untied
    columns = list(dict.fromkeys([*question.measured, *question.axes, *question.evidence]))
    pair, dependence = _varied_pair(codebook, provenance, columns), provenance.dependence
    others = [each for each in dependence.assumptions if each.columns != pair]
    copulas = {
        p: Copula(codebook, untied, provenance, p) for p in (pair, *(e.columns for e in others))
    }

    def answer(hidden: float) -> Result:
        stated = [*others, Assumption(pair, "hidden", hidden, hidden)]
        supposed = replace(provenance, dependence=believing(dependence, stated, copulas))
        found = ask(codebook, tied(untied, supposed, columns), supposed, estimand, given, False)
        count.advance()
        return found

    with counting(len(grid), "correlations") as count, serial_matrices():
        answers, copula = tuple(parallel_map(answer, grid)), copulas[pair]
    return Scenarios(
        (codebook.names[pair[0]], codebook.names[pair[1]]),
        grid,
        tuple(copula.figure("correlation", hidden) for hidden in grid),
        answers,
        _compared(answers[0], difference),
        _partial_correlations(codebook, untied, provenance, pair),
        {
            column.name: [column.labels[level] for level in order]
            for column, order in zip(copula.columns, copula.orders, strict=True)
            if ranked(column) is None or (len(order) == 2 and not column.spans)
        },
        tuple(replace(dependence, assumptions=tuple(others)).texts(codebook.names)),
    )


def _checked(correlations: Any) -> tuple[float, ...]:
    values = list(correlations) if np.ndim(correlations) == 1 else []
    if not 1 < len(values) <= _MOST_CORRELATIONS or not all(
        isinstance(value, Real) and -1 <= float(value) <= 1 for value in values
    ):
        raise OptionError(f"correlations must list 2 to {_MOST_CORRELATIONS} numbers from -1 to 1.")
    return tuple(sorted(set(map(float, values))))


def _varied_pair(codebook: Codebook, provenance: Provenance, columns: list[int]) -> Edge:
    for two in combinations(columns, 2):
        if pair := provenance.dependence.hidden_pair(*two):
            return pair
    if len(columns) < 2 or not provenance.tables:
        raise QuestionError("Nothing in this answer is hidden. Ask by a column of another table.")
    return hidden_pair(codebook, provenance, columns[:2])


def _compared(answer: Result, difference: Sequence[object] | None) -> Comparison | None:
    """Return the groups named, or else the last and the first of the first `by` column."""
    if difference is not None:
        if isinstance(difference, str) or len(difference) != 2:
            raise QuestionError(f"difference is {difference!r}. Name two groups.")
        return answer.compared(items_of(difference[0]), items_of(difference[1]), None)
    if not answer.by:
        return None
    sizes = answer.groups.reshape(len(answer.groups), -1).sum(axis=1)
    levels = [c for c in np.flatnonzero(sizes).tolist() if is_answer(answer.columns[0].labels[c])]
    return Comparison({0: levels[-1]}, {0: levels[0]}) if len(levels) > 1 else None


def _partial_correlations(
    codebook: Codebook, network: Network, provenance: Provenance, pair: Edge
) -> dict[tuple[str, str], float]:
    """Correlate leading directions, which for ordered columns are ranks, in the fitted tables."""
    dependence, names = provenance.dependence, codebook.names
    found: dict[tuple[str, str], float] = {}
    for column in pair:
        origin = provenance.origin_of[column]
        (family,) = dependence.tiers(origin.columns)
        leading = [place.start for place in dependence.places(family).values()]
        covariance = partial_covariance(network, dependence, family, origin.given)
        spreads = np.sqrt(covariance.diagonal()[leading] + 1e-9)
        own = family.index(column)
        values = covariance[leading[own], leading] / (spreads[own] * spreads)
        found |= {
            (names[column], names[other]): float(value)
            for other, value in zip(family, values, strict=True)
            if other != column
        }
    return dict(sorted(found.items(), key=lambda item: -abs(item[1])))
