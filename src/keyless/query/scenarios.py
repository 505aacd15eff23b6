"""One answer under each of several hidden correlations between two of its columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.column import items_of
from keyless.core.dependence import Assumption
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import OptionError, QuestionError, listed
from keyless.learn.blocks import Edge
from keyless.learn.dependence.assumptions import believing, hidden_pair
from keyless.learn.dependence.copula import Copula
from keyless.learn.dependence.ranks import is_answer, ranked
from keyless.learn.dependence.tying import partial_covariance, tied
from keyless.query.ask import ask
from keyless.query.estimand import Estimand
from keyless.query.result import Comparison, Result
from keyless.query.tabular import Layout, Tabular

if TYPE_CHECKING:
    import polars as pl

CORRELATIONS = (-0.8, -0.5, -0.3, -0.15, 0.0, 0.15, 0.3, 0.5, 0.8)
_MOST_CORRELATIONS = 101
_MOST_COMPARED = 5


@dataclass(frozen=True, eq=False, repr=False)
class Scenarios(Tabular):
    """An answer at each hidden correlation. `Sensitivity` is its public form.

    Attributes:
        pair: The two columns whose hidden correlation varies.
        correlations: Their correlation given the shared columns, on a normal scale, ascending.
        rank_correlations: The overall rank correlation that each of those amounts to.
        compared: The two groups whose difference is followed, if the answer has groups.
        partial_correlations: For scale, the same kind of correlation between each of the pair and
            the other columns of its own table, the largest first.
        orders: The order taken for the levels of any of the pair that has none of its own.
    """

    pair: tuple[str, str]
    correlations: tuple[float, ...]
    rank_correlations: tuple[float, ...]
    answers: tuple[Result, ...]
    compared: Comparison | None
    partial_correlations: dict[tuple[str, str], float]
    orders: dict[str, list[str]]
    assumptions: tuple[str, ...]

    @property
    def title(self) -> str:
        pair = " and ".join(self.pair)
        return f"{self.answers[0].title}, as the hidden correlation of {pair} varies"

    @property
    def estimates(self) -> Floats:
        """(correlations, rows of the answer)."""
        kept = self.answers[0].kept
        return np.array([each.flat(each.figures["estimate"], kept) for each in self.answers])

    @property
    def labels(self) -> list[list[str]]:
        """For each of the answer's label columns, the label of each row."""
        return self.answers[0].labels(self.answers[0].kept)

    @property
    def tipping_points(self) -> dict[str, float | None]:
        """For each difference, the correlation nearest 0 at which it changes sign, if any."""
        return {name: _crossing(self.correlations, values) for name, values in self._differences()}

    def _differences(self) -> Iterator[tuple[str, Floats]]:
        if self.compared is None:
            return
        columns, taken = self.answers[0].columns, Comparison.taken
        first, second = (
            np.array([taken(each.figures["estimate"], cell) for each in self.answers])
            for cell in self.compared
        )
        names = [", ".join(columns[p].labels[c] for p, c in cell.items()) for cell in self.compared]
        others = [place for place in range(len(columns)) if place not in self.compared.first]
        for cell in np.ndindex(first.shape[1:]):
            where = ", ".join(f"{columns[p].name} {columns[p].labels[cell[p]]}" for p in others)
            name = " minus ".join(names) + (f" ({where})" if where else "")
            yield name, (first - second)[:, *cell]

    @property
    def notes(self) -> list[str]:
        found = [
            f"A hidden correlation is that of {' and '.join(self.pair)} among people who are alike "
            "in the shared columns. At 0, those carry everything."
        ]
        for name, point in self.tipping_points.items():
            ends = f"from {self.correlations[0]:g} to {self.correlations[-1]:g}"
            change = f"keeps its sign {ends}" if point is None else f"changes sign at {point:.2f}"
            found.append(f"The difference {name} {change}.")
        shown = list(self.partial_correlations.items())[:_MOST_COMPARED]
        if scale := "; ".join(f"{a} and {b}, {value:.2f}" for (a, b), value in shown):
            found.append(f"For scale, the largest such correlations within the tables: {scale}.")
        for name, labels in self.orders.items():
            found.append(f"{name} has no order, so it is taken to rise as {listed(labels, 12)}.")
        if self.assumptions:
            found.append(f"The model also assumes {', and '.join(self.assumptions)}.")
        return found

    def _series(self) -> list["pl.Series"]:
        import polars as pl

        estimates, columns = self.estimates, self.answers[0].columns
        both = {"hidden_correlation": self.correlations, "rank_correlation": self.rank_correlations}
        labels = zip(columns, self.labels, strict=True)
        return [
            *(pl.Series(name, np.repeat(each, estimates.shape[1])) for name, each in both.items()),
            *(pl.Series(column.name, held * len(estimates)) for column, held in labels),
            pl.Series("estimate", estimates.ravel(), nan_to_null=True),
        ]

    def _rows(self) -> None:
        return None

    def _orders(self) -> Mapping[int, tuple[str, ...]]:
        return {place: column.labels for place, column in enumerate(self.answers[0].columns, 2)}

    def _layout(self, most: int | None) -> Layout:
        """A line for each row of the answer, under one for the overall rank correlation."""
        names = [column.name for column in self.answers[0].columns] or [""]
        formatted = self.answers[len(self.answers) // 2].formatter()
        rows = zip(*self.labels or [["all"]], self.estimates.T, strict=True)
        ranks = [f"{value:.2f}" for value in self.rank_correlations]
        lines = [["rank correlation", *[""] * (len(names) - 1), *ranks]]
        lines += [[*labels, *map(formatted, values)] for *labels, values in rows]
        header = [*names, *(f"{value:g}" for value in self.correlations)]
        return Layout(header, lines[:most], len(names), len(lines), self.notes)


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
        return ask(codebook, tied(untied, supposed, columns), supposed, estimand, given, False)

    answers, copula = tuple(map(answer, grid)), copulas[pair]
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


def _crossing(correlations: Sequence[float], values: Floats) -> float | None:
    steps = zip(pairwise(correlations), pairwise(values.tolist()), strict=True)
    found = [
        start + (end - start) * before / (before - after)
        for (start, end), (before, after) in steps
        if before * after <= 0 and abs(before - after) > 1e-12
    ]
    return min(found, key=abs, default=None)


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
