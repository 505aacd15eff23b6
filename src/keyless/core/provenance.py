"""What a model remembers about its tables, in order to say how far it can be trusted.

Nothing here is a row of a table: only sizes, figures for each level, and rounded counts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from keyless._util.threads import cached
from keyless.core.dependence import Dependence
from keyless.core.design import SurveyDesign
from keyless.core.groups import Grouping
from keyless.core.published import Published
from keyless.core.rows import Floats, Indices

# Weights that average less than this were scaled to the sample, and do not count people.
LEAST_MEAN_WEIGHT = 2
# Stored counts are multiples of this.
ROUNDING = 5


@dataclass(frozen=True, eq=False)
class NonCoverage:
    """Part of the population about which a table says nothing.

    Attributes:
        children: The columns that are unknown there.
        known: 0 in that part and 1 elsewhere, with an axis for each of `columns`.
    """

    children: tuple[int, ...]
    columns: tuple[int, ...]
    known: Floats


@dataclass(frozen=True, eq=False)
class Response:
    """Who answered a column that has missing cells.

    Attributes:
        share: The harmonic mean of the share who answered, over the levels of `column`.
        column: The column across which that share varies most.
        inflation: By its levels, how much fewer answered than `share` says.
    """

    share: float
    column: int
    inflation: Floats


@dataclass(frozen=True, eq=False)
class Banding:
    """A column held in bands: a number for each level's band, and the rows that split them."""

    bands: Floats
    size: float


@dataclass(frozen=True, eq=False)
class Origin:
    """Columns that were learned together, and how noisy their rows were.

    Attributes:
        tables: The tables whose rows were pooled; the first is the owner.
        given: The shared columns that they were learned conditionally on.
        size: The effective number of rows, after matching `given` to the population.
        inflation: By column and level, factors whose product says how much noisier than
            average such rows are, through uneven weights or being under-sampled.
        design: With a survey design, the typical design effect of each margin (on the
            diagonal) and of each pair's association, for `given` and `columns` in sorted order.
        sum_of_weights: That of the owner's rows as they were read, if they had weights.
        survey_design: That of the table, on the first origin that it alone brings.
    """

    tables: tuple[str, ...]
    columns: tuple[int, ...]
    given: tuple[int, ...]
    size: float
    inflation: Mapping[int, Floats] = field(default_factory=dict)
    responses: Mapping[int, Response] = field(default_factory=dict)
    design: Floats | None = None
    gaps: tuple[NonCoverage, ...] = ()
    bandings: Mapping[int, Banding] = field(default_factory=dict)
    sum_of_weights: float | None = None
    survey_design: SurveyDesign | None = None

    def design_effect(self, first: Iterable[int], second: Iterable[int] | None = None) -> float:
        """The mean design effect of some margins, or of their associations with other columns."""
        places = {c: place for place, c in enumerate(sorted(self.given + self.columns))}
        others = None if second is None else list(second)
        pairs = [(a, b) for a in first for b in others or [a] if others is None or a != b]
        if self.design is None or not pairs:
            return 1.0
        return float(np.mean([self.design[places[a], places[b]] for a, b in pairs]))

    def answering(self, columns: Iterable[int]) -> "Origin":
        """Count only the rows that hold some columns."""
        if not (incomplete := sorted(self.responses.keys() & columns)):
            return self
        size, inflation = self.size, dict(self.inflation)
        for column in incomplete:
            response = self.responses[column]
            size *= response.share
            inflation[response.column] = inflation.get(response.column, 1) * response.inflation
        return replace(self, size=size, inflation=inflation)

    def size_for(self, column: int) -> float:
        """The number of independent, complete rows that would tell as much about a column."""
        return self.answering([column]).size / self.design_effect([column])


@dataclass(frozen=True)
class Bridge:
    """A table that closes a cycle, and the pairs of columns that only it holds."""

    table: str
    size: float
    pairs: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Crosstabs:
    """A table's one-way and two-way counts, rounded, to check the network against.

    Attributes:
        size: The effective number of rows counted, to which each table of counts about sums.
        classes: For each column, the class that each level is counted under in `pairs`.
        pairs: The columns' classes, end to end, on both axes; filled above the diagonal.
        empty: The population's share in combinations of shared columns that have no row.
            None when there are too many to count.
    """

    columns: tuple[int, ...]
    size: float
    margins: tuple[Floats, ...]
    classes: tuple[tuple[int, ...], ...]
    pairs: Floats
    empty: float | None

    def margin(self, column: int) -> Floats:
        return self.margins[self.columns.index(column)]

    def classes_of(self, column: int) -> Indices:
        return np.array(self.classes[self.columns.index(column)])

    def pair(self, a: int, b: int) -> Floats:
        return self.pair(b, a).T if a > b else self.pairs[self._places[a], self._places[b]]

    @cached
    def _places(self) -> dict[int, slice]:
        starts = np.cumsum([0, *(max(classes) + 1 for classes in self.classes)])
        return {c: slice(*starts[place : place + 2]) for place, c in enumerate(self.columns)}


@dataclass(frozen=True, eq=False)
class Control:
    """A figure that is known for the population, to which simulated answers are calibrated.

    Attributes:
        targets: With an axis for the levels of each of `columns`, their shares; or with an
            `amount`, its means, which are NaN where not known.
    """

    columns: tuple[int, ...]
    targets: Floats
    amount: int | None = None


@dataclass(frozen=True, eq=False)
class Provenance:
    """Where a network came from. It is empty for one that was read from another tool.

    Attributes:
        tables: Each table's columns, in order outward from the population. Those that were
            learned from as part of another, such as published tables, come last.
        settings: The options of the fit, and the version that made it.
        population_size: If stated, it takes the place of what the population's table adds up to.
        published: The figures that the population is known to have.
        area_variances: By a column of small areas, and another column, that one's variance between
            the areas over its variance within them.
    """

    tables: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()
    bridges: tuple[Bridge, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    crosstabs: Mapping[str, Crosstabs] = field(default_factory=dict)
    controls: tuple[Control, ...] = ()
    population_size: float | None = None
    grouping: Grouping | None = None
    published: tuple[Published, ...] = ()
    area_variances: Mapping[int, Mapping[int, float]] = field(default_factory=dict)
    dependence: Dependence = field(default_factory=Dependence)

    @cached
    def origin_of(self) -> dict[int, Origin]:
        return {column: origin for origin in self.origins for column in origin.columns}

    @cached
    def shared(self) -> frozenset[int]:
        """The columns that some others were learned conditionally on."""
        return frozenset(column for origin in self.origins for column in origin.given)

    @cached
    def calibrated(self) -> Origin | None:
        """The origin whose rows are samples that were moved onto the published tables, if any."""
        tables = {table.table for table in self.published}
        return self.origins[0] if tables and self.origins[0].tables[0] not in tables else None

    def is_assumed(self, columns: Iterable[int]) -> bool:
        """Whether two of some columns are published, and no table that was read holds them both."""
        if self.calibrated is None:
            return False
        read = [held for name, held in self.held.items() if name not in self.calibrated.tables]
        pairs = combinations(set(columns).intersection(self.calibrated.columns), 2)
        return any(not any(held.issuperset(pair) for held in read) for pair in pairs)

    @property
    def is_fusion(self) -> bool:
        """Whether some answers rest on matching: no table but a bridge holds every column."""
        bridges = {bridge.table for bridge in self.bridges}
        widths = [len(columns) for name, columns in self.tables.items() if name not in bridges]
        return max(widths, default=0) < len(self.origin_of)

    @cached
    def held(self) -> dict[str, frozenset[int]]:
        return {name: frozenset(columns) for name, columns in self.tables.items()}
