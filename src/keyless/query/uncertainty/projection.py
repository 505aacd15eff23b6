"""The design effect of each figure, from its own influence.

The influence is regressed on the stored features that best explain it, whose covariances give the
effect on that part. What they leave takes the typical effect of the columns involved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from keyless._util.threads import cached
from keyless.core.design import Covariance, SurveyDesign, student_factor
from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats, Indices
from keyless.query.estimand import Influence, Sums
from keyless.query.question import Question
from keyless.query.uncertainty.cells import MatchingCells

_MOST_VALUES = 8_000_000


class Projection(NamedTuple):
    """For each figure, what one set of features says.

    Attributes:
        explained: The share of the influence's variance that they hold.
        designed, independent: The variance of that part, and what it would be with no design.
        of_size: The variance added if the weights' sum also estimates the population's size.
    """

    explained: Floats
    designed: Floats
    independent: Floats
    of_size: Floats


@dataclass(frozen=True, eq=False)
class Influences:
    """Each figure's expected influence in each combination of the parts of one table's columns.

    Attributes:
        parts: By column, the part of each combination.
        values: (figures, combinations), about `centres`. The figures have a `shape`.
    """

    question: Question
    shape: tuple[int, ...]
    parts: dict[int, Indices]
    shares: Floats
    values: Floats
    centres: Floats

    @classmethod
    def of(
        cls, cells: MatchingCells, influence: Influence, held: frozenset[int]
    ) -> "Influences | None":
        """Return None if there are too many. `cells` are those of no column."""
        question, columns = cells.question, sorted(cells.question.columns)
        sizes = [len(question.partitions[column]) for column in columns]
        widths = [(f.shape[1],) for total in influence.totals for f in total.factors.values()]
        shapes = [coefficient.shape for coefficient in influence.coefficients]
        shape = np.broadcast_shapes((1, *question.shape, 1), *widths, *shapes)
        if cells.pinned or not columns or prod(shape) * prod(sizes) > _MOST_VALUES:
            return None
        side = cells.side(columns)
        shares = np.moveaxis(side.shares, [side.dimensions[c] for c in columns], range(len(sizes)))
        shares = shares.reshape(sizes)

        def spread(column: int, array: Floats, dimension: int) -> Floats:
            """Lay out (parts, cells) with the cells on a dimension of the figures."""
            layout = [1] * (len(shape) + len(sizes))
            layout[dimension], layout[len(shape) + columns.index(column)] = array.T.shape
            return array.T.reshape(layout)

        values, met = np.zeros((*shape, *sizes)), shares
        for total, coefficient in zip(influence.totals, influence.coefficients, strict=True):
            if not coefficient.any():
                continue
            term = coefficient.reshape(*coefficient.shape, *[1] * len(sizes))
            for column, size in zip(columns, sizes, strict=True):
                if (factor := question.factor(total, column)) is not None:
                    term = term * spread(column, factor, len(shape) - 1)
                if column in total.axes:
                    members = question.axes[column].members
                    members = np.eye(size) if members is None else members
                    term = term * spread(column, members, question.dimension(column))
            values += term
        for column, evidence in question.evidence.items():
            met = met * spread(column, evidence[:, None], 0)
        others = tuple(place - len(sizes) for place, c in enumerate(columns) if c not in held)
        sums = (values * shares).sum(axis=others).reshape(prod(shape), -1) / max(met.sum(), 1e-40)
        shares, centres = np.asarray(shares.sum(axis=others)), sums.sum(axis=1)
        kept = [column for column in columns if column in held]
        parts = dict(zip(kept, np.indices(shares.shape).reshape(-1, shares.size), strict=True))
        values = sums / (shares.ravel() + 1e-300) - centres[:, None]
        return cls(question, shape, parts, shares.ravel(), values, centres)

    @cached
    def squares(self) -> Floats:
        return self.values**2 * self.shares

    def projected(self, design: SurveyDesign) -> Projection:
        """Take for each figure the features that explain most; the fewest, among equals."""
        best = Projection(*np.zeros((4, len(self.values))))
        for place, found in enumerate(self._projections(design)):
            is_better = (found.explained > best.explained + 1e-6) | (place == 0)
            best = Projection(*np.where(is_better, found, best))
        return Projection(*np.reshape(best, (4, *self.shape)))

    def freedom(self, design: SurveyDesign, domains: Sequence[int]) -> Floats:
        """Return the degrees of freedom of the classes that each figure rests on."""
        found = np.full(len(self.values), design.freedom)
        for column in domains:
            within = design.class_freedom[column]
            by_class = self.squares @ np.eye(len(within))[self._classes(design, column)]
            is_met = by_class >= 1e-4 * by_class.sum(axis=1, keepdims=True)
            found = np.minimum(found, is_met @ within)
        return found.reshape(self.shape)

    def _classes(self, design: SurveyDesign, column: int) -> Indices:
        levels = self.question.partitions[column].levels[self.parts[column]]
        return np.asarray(design.classes[column].astype(np.int64)[levels])

    def _projections(self, design: SurveyDesign) -> Iterator[Projection]:
        for stored in design.covariances:
            amounts = [c for c in stored.amounts if c in self.question.amounts and c in self.parts]
            is_useful = amounts or not (stored.columns and stored.amounts)
            if is_useful and all(column in self.parts for column in stored.columns):
                yield self._projection(design, stored, amounts)

    def _projection(
        self, design: SurveyDesign, stored: Covariance, amounts: Sequence[int]
    ) -> Projection:
        cells = tuple(self._classes(design, column) for column in stored.columns)
        group = np.broadcast_to(stored.groups[cells].astype(np.int64), self.shares.shape)
        blocks, places = [np.eye(stored.size)[group]], [np.arange(stored.size)]
        for column in amounts:
            is_number, numbers, _ = self.question.partitions[column].moments[:, self.parts[column]]
            weights = self.shares * is_number
            held, total = (np.bincount(group, weights * by, stored.size) for by in (1, numbers))
            distance = (numbers - (total / (held + 1e-300))[group]) * is_number
            blocks.append(blocks[0] * distance[:, None])
            places.append(places[0] + stored.size * (1 + stored.amounts.index(column)))
        features, used = np.hstack(blocks), np.ix_(*[np.concatenate(places)] * 2)
        gram = (features.T * self.shares) @ features
        moments = (self.values * self.shares) @ features
        slopes = np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal() + 1e-100), moments.T).T
        whole = slopes + np.outer(self.centres, np.arange(len(gram)) < stored.size)

        def variance(by: np.ndarray, covariance: Floats) -> Floats:
            return np.asarray(np.maximum(((by @ covariance[used]) * by).sum(axis=1), 0))

        designed, independent = (variance(slopes, v) for v in (stored.designed, stored.independent))
        explained = (slopes * moments).sum(axis=1) / (self.squares.sum(axis=1) + 1e-300)
        return Projection(
            explained.clip(0, 1) * (independent > 0),
            designed,
            independent,
            variance(whole, stored.designed) - designed,
        )


@dataclass(frozen=True, eq=False)
class TableDesign:
    """The design of one table, or of some that were pooled. `cells` are those of no column."""

    provenance: Provenance
    tables: tuple[str, ...]
    cells: MatchingCells
    level: float

    @cached
    def origins(self) -> list[Origin]:
        return [origin for origin in self.provenance.origins if origin.tables == self.tables]

    def variance(
        self, parts: Sequence[tuple[Origin, Floats]], influence: Influence, sums: Sums
    ) -> Floats:
        """Allow for the design, given some origins' variances for independent rows."""
        question, design = self.cells.question, self.origins[0].survey_design
        held = question.columns & self.provenance.held[self.tables[0]]
        measured = [c for c in question.measured if self.provenance.origin_of[c] in self.origins]
        squares = influence.square(lambda _, __, both: sums(both))
        is_total = bool((influence.mean(sums) ** 2 > 1e-12 * squares).any())
        found = None
        if design and design.freedom >= 1 and (measured or is_total):
            found = Influences.of(self.cells, influence, held)
        if not design or not found:
            # Typical effects hold Student's t for 95%.
            freedom = design.freedom if design else np.inf
            widening = student_factor(freedom, self.level) / student_factor(freedom)
            return np.asarray(sum(part * self._typical(o) for o, part in parts) * widening)
        domains = sorted(held.difference(question.measured))
        rest = self._of_rest(measured, domains) / student_factor(design.freedom).item()
        explained, designed, independent, of_size = found.projected(design)
        plain = sum(part for _, part in parts)
        if not self._is_direct:
            designed = designed / (independent + 1e-300) * explained * plain
        # A group inside one cluster shows nothing of how clusters differ.
        is_blind = (within := found.freedom(design, domains)) < 1
        variance = np.where(
            is_blind, max(rest, 1) * plain, designed + (1 - explained) * rest * plain
        )
        is_population = self.origins[0] is self.provenance.origins[0]
        if (
            is_total
            and is_population
            and design.is_weighted
            and not self.provenance.population_size
        ):
            variance = np.maximum(variance + of_size, 0)
        return variance * student_factor(np.where(is_blind, design.freedom, within), self.level)

    @property
    def _is_direct(self) -> bool:
        """Whether the rows answer the question as they stand, so that their variance is its own."""
        own = {c for o in self.origins for c in o.columns if c not in o.bandings}
        return not self.origins[0].given and self.cells.question.columns <= own

    def _of_rest(self, measured: Sequence[int], domains: Sequence[int]) -> float:
        """What is left varies with every column, so one that cuts across clusters decides."""
        # The last origin is given every column of the others.
        origin = self.origins[-1]
        if not (measured and domains):
            return origin.design_effect(measured or domains or origin.columns)
        return min(origin.design_effect(measured, [column]) for column in domains)

    def _typical(self, origin: Origin) -> Floats | float:
        """A whole margin has its own design effect; a small group has that of an association."""
        cells, question = self.cells, self.cells.question
        targets = [column for column in question.measured if column in origin.columns]
        conditions = question.columns.intersection(origin.given + origin.columns) - {*targets}
        if not targets:
            asked = conditions.intersection(origin.columns)
            return (
                origin.design_effect(asked, origin.given)
                if asked
                else origin.design_effect(origin.columns)
            )
        share = cells.total(question.group, cells.side(conditions)(question.group))
        return share * origin.design_effect(targets) + (1 - share) * origin.design_effect(
            targets, conditions
        )
