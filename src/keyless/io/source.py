"""The boundary between keyless and whatever holds the rows.

A source describes its columns in profiles. Every decision is made on those, and comes back as
plain data (a `Scope` and `Coding`s) that the source applies to give `Rows`.

A source presents each cell as text, as a float64, or as null:
- A boolean is the text "true" or "false".
- A date or time is days since 1970 on the wall clock: seconds / 86400.0.
- NaN and the infinities are null.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from keyless.core.notes import Note
from keyless.core.rows import MISSING, Codes, Floats, Indices, Rows
from keyless.errors import TableError

Value = str | float
Kind = Literal["text", "number", "date", "other"]

# The code of a value that the codebook has no level for.
UNKNOWN = -2
# A column with more distinct values than this has no exact profile.
MOST_VALUES = 100_000
WHOLE_LIMIT = 100_000
LEAST_POWER, MOST_POWER = -9, 18
SLACK = 1e-9


@dataclass(frozen=True)
class Field:
    """What a source declares about a column. Most engines know only the kind.

    Attributes:
        categorical: Whether its type says that the values are categories.
        levels: The labels that its type declares, in order.
        missing: The codes, and ranges such as "[97, 99]", that are declared missing.
        refusal: Why the column cannot be used, if it cannot.
        is_weight: Whether the file says that it is weighted by this column.
    """

    kind: Kind
    categorical: bool = False
    levels: tuple[str, ...] = ()
    ordered: bool = False
    value_labels: Mapping[Value, str] = field(default_factory=dict)
    missing: tuple[Value, ...] = ()
    description: str = ""
    refusal: str = ""
    is_weight: bool = False


@dataclass(frozen=True)
class Coding:
    """How to turn one column into codes.

    A null takes `null`. A value in `values` takes its code. Any other text takes `codes[0]`, and
    any other number takes `codes[i]`, where i edges are less than or equal to it.
    """

    column: str
    values: Mapping[Value, int] = field(default_factory=dict)
    edges: tuple[float, ...] = ()
    codes: tuple[int, ...] = (UNKNOWN,)
    null: int = MISSING

    def of_text(self, values: Sequence[str | None]) -> Codes:
        codes = [self.null if v is None else self.values.get(v, self.codes[0]) for v in values]
        return np.array(codes, np.int16)

    def of_numbers(self, values: Floats) -> Codes:
        """Code numbers, of which NaN is null."""
        codes = np.array(self.codes, np.int16).take(_reached(self.edges, values))
        if self.values:
            known, their_codes = np.array(sorted(self.values.items())).T
            nearest = known.searchsorted(values).clip(max=len(known) - 1)
            codes = np.where(known[nearest] == values, their_codes.astype(np.int16)[nearest], codes)
        codes[np.isnan(values)] = self.null
        return codes


def _reached(edges: Sequence[float], values: Floats) -> NDArray[np.integer]:
    """Count the edges up to each value. A search costs as much as a hundred comparisons."""
    if len(edges) > min(100, len(values) / 100):
        return np.searchsorted(edges, values, "right")
    reached = np.zeros(len(values), np.uint8)
    for edge in edges:
        reached += (values >= edge).view(np.uint8)
    return reached


@dataclass(frozen=True)
class Scope:
    """Which rows count, and for how much.

    A row is in scope if each of `filters` codes it 1, and its weight and count are not zero.
    It stands for `count` observations of weight `weight`; either is 1 if it has no column.
    `exact` are the coded columns whose numbers are wanted too, in `Rows.values`.
    """

    filters: tuple[Coding, ...] = ()
    weight: str | None = None
    count: str | None = None
    strata: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    replicates: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    exact: tuple[str, ...] = field(default=(), compare=False)

    @property
    def columns(self) -> list[str]:
        amounts = [name for name in (self.weight, self.count) if name]
        filtered = [coding.column for coding in self.filters]
        return [*amounts, *filtered, *self.units, *self.replicates]

    @property
    def sums(self) -> tuple[str, ...]:
        """Those of a row's weights, squares and counts that differ from each other."""
        return ("weights", "squares", "counts") if self.weight else ("weights",)

    @property
    def units(self) -> dict[str, str]:
        """The columns that say where a row was sampled, strata first, with the role of each."""
        clusters = {name: "cluster" for name in self.cluster if name not in self.strata}
        return dict.fromkeys(self.strata, "stratum") | clusters | dict.fromkeys(self.group, "group")


@dataclass(frozen=True)
class Rounding:
    """Groups numbers by their first three digits, so that a profile of any column is small.

    With d = x - origin, a value has a group of its own if it is in `apart`, or if d is whole and
    |d| < WHOLE_LIMIT. Otherwise, with p = floor(log10 |d| + SLACK) held between LEAST_POWER
    and MOST_POWER, and m = min(|d| * 10 ** (2 - p), 1000), its group is
    (sign of d, p, floor(m + SLACK) + ceil(m - SLACK)).
    A round number is thus never grouped with its neighbours, and a bin may end on either side.
    """

    origin: float = 0.0
    apart: tuple[float, ...] = ()

    def groups(self, values: Floats) -> Indices:
        """Number the group of each finite value, from 0 to a few hundred thousand."""
        distance = values - self.origin if self.origin else values
        size = np.abs(distance)
        power = np.log10(np.maximum(size, 10.0**LEAST_POWER))
        power += SLACK
        decade = np.floor(power, out=power).astype(np.int64)
        decade -= LEAST_POWER
        np.minimum(decade, MOST_POWER - LEAST_POWER, out=decade)
        digits = _SCALES.take(decade)
        np.minimum(digits * size, 1000, out=digits)
        rounded = np.floor(digits + SLACK)
        rounded += np.ceil(np.subtract(digits, SLACK, out=digits), out=digits)
        rounded += decade * 2001 + WHOLE_LIMIT
        whole = (size < WHOLE_LIMIT) & (np.floor(size, out=digits) == size)
        groups: Indices = np.where(whole, size, rounded).astype(np.int64)
        groups += groups + (distance < 0)
        if self.apart:
            apart = np.unique(self.apart)
            place = apart.searchsorted(values).clip(max=len(apart) - 1)
            groups = np.where(apart[place] == values, place, groups + len(apart))
        return groups


_SCALES = np.array([float(f"1e{2 - power}") for power in range(LEAST_POWER, MOST_POWER + 1)])


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The groups of a column's values that occur in scope, in any order. Nulls have no group.

    Attributes:
        rows: The number of rows in each group.
        weights: The sum of weight * count in each group.
        texts: For a text column, each group's value.
        lows: For numbers and dates, each group's least value.
        highs: Its greatest.
        means: Its weighted mean.
    """

    rows: Floats
    weights: Floats
    texts: Sequence[str] = ()
    lows: Floats = field(default_factory=lambda: np.empty(0))
    highs: Floats = field(default_factory=lambda: np.empty(0))
    means: Floats = field(default_factory=lambda: np.empty(0))

    def with_numbers(self, group: Indices, lows: Floats, highs: Floats, sums: Floats) -> Self:
        """Add each group's ends and mean, from those and the weighted sums of its parts."""
        least, most = np.full(len(self.rows), np.inf), np.full(len(self.rows), -np.inf)
        np.minimum.at(least, group, lows)
        np.maximum.at(most, group, highs)
        means = np.bincount(group, sums, len(self.rows)) / self.weights
        return replace(self, lows=least, highs=most, means=means.clip(least, most))


@dataclass(frozen=True, eq=False)
class TableProfile:
    """The rows in scope.

    Attributes:
        rows: How many there are.
        count: The sum of count.
        weight: The sum of weight * count.
        squares: The sum of weight ** 2 * count.
        columns: The profile of each column asked for; None past MOST_VALUES unrounded values.
    """

    rows: int
    count: float
    weight: float
    squares: float
    columns: Mapping[str, ColumnProfile | None]


class Source(Protocol):
    """A table in some engine. Both methods refuse bad weights with `bad_cell`."""

    @property
    def fields(self) -> Mapping[str, Field]: ...

    @property
    def notes(self) -> Sequence[Note]: ...

    def profile(self, scope: Scope, columns: Mapping[str, Rounding | None]) -> TableProfile:
        """Profile some columns, each by its rounding or else by its distinct values."""

    def rows(self, scope: Scope, codings: Sequence[Coding]) -> Rows:
        """Return the rows in scope, with a column for each coding, numbered from 0.

        Rows that agree in codes, exact numbers and `units` may be merged, summing their counts,
        weights (weight * count), squares (weight ** 2 * count), and replicates (replicate * count).
        """


def bad_cell(role: str, column: str, value: object, row: int | None) -> TableError:
    """Word the refusal of a weight, count, replicate or cluster. Rows count from 1, if known."""
    place = "a row" if row is None else f"row {row:,}"
    found = "missing" if value is None else repr(value)
    needed = {
        "cluster": "a cluster",
        "stratum": "a stratum",
        "group": "a group",
        "replicate weight": "a finite number",
    }
    return TableError(
        f"The {role} {column!r} is {found} in {place}. Every row needs "
        f"{needed.get(role, 'a finite number, zero or more')}. "
        "Correct it, or leave such rows out with where."
    )
