"""A table as integer codes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached

Floats = NDArray[np.float64]
Codes = NDArray[np.int16]
Indices = NDArray[np.int64]

MISSING = -1


class FullTable(NamedTuple):
    """The table that some rows are a sample of.

    Attributes:
        size: Its effective size.
        shares: Given the number of levels of each of its columns, and groups of places among
            them, counts all its rows in one pass: each cell's share of the weight, flat.
    """

    size: float
    shares: Callable[[Sequence[int], Sequence[tuple[int, ...]]], list[Floats]]


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one table. A row may stand for many observations.

    Attributes:
        columns: Positions in the codebook, ascending.
        codes: (columns, rows), C order. A code is a level, MISSING, or a band.
        weights: The sum of the weights of a row's observations; None when all are 1.
        squares: The sum of their squared weights. None exactly when `weights` is.
        counts: How many observations a row stands for; None when each stands for one.
        bands: For a column that this table holds more coarsely than the codebook,
            (bands, levels): the share of each level that lies in each band. The code of
            band b is the column's number of levels plus b.
        clusters: The sampling cluster of each row, numbered from 0.
        strata: The stratum of each row, numbered from 0. No cluster lies in two.
        groups: The household, or other group, of each row, numbered from 0.
        replicates: (replicates, rows) replicate weights.
        replicate_scale: A variance is this times the sum of squared replicate deviations.
        values: By binned column, each row's exact number; NaN where it has none.
        full: The table, if these rows are only a sample of it.
    """

    columns: tuple[int, ...]
    codes: Codes
    weights: Floats | None = None
    squares: Floats | None = None
    counts: Floats | None = None
    bands: Mapping[int, Floats] = field(default_factory=dict)
    clusters: Indices | None = None
    replicates: Floats | None = None
    replicate_scale: float = 1.0
    values: Mapping[int, Floats] = field(default_factory=dict)
    full: FullTable | None = None
    strata: Indices | None = None
    groups: Indices | None = None

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __getitem__(self, column: int) -> Codes:
        codes: Codes = self.codes[self.columns.index(column)]
        return codes

    @cached
    def incomplete(self) -> frozenset[int]:
        """The columns that have missing cells."""
        return frozenset(compress(self.columns, self.codes.min(axis=1, initial=0) < 0))

    @cached
    def effective_size(self) -> float:
        """Kish's effective sample size, which the scale of the weights does not change."""
        if self.weights is None or self.squares is None:
            return float(len(self))
        return float(self.weights.sum() ** 2 / self.squares.sum())

    @cached
    def mass(self) -> Floats:
        """Each row's weight, scaled so that they sum to the effective size."""
        if self.weights is None:
            return np.ones(len(self))
        mass: Floats = self.weights * (self.effective_size / self.weights.sum())
        return mass

    @property
    def mass_squares(self) -> Floats:
        """`squares` on the scale of `mass`. They too sum to the effective size."""
        if self.squares is None:
            return self.mass
        squares: Floats = self.squares * (self.effective_size / self.squares.sum())
        return squares

    @property
    def observations(self) -> Floats:
        """`counts`, spelt out."""
        return np.ones(len(self)) if self.counts is None else self.counts

    def reweighted(self, weights: Floats) -> "Rows":
        """Give the rows other weights, and move their squares and replicates in proportion."""
        replicates = self.replicates
        if replicates is not None and self.weights is not None:
            replicates = replicates * (weights / self.weights)
        squares = self.mass_squares * (weights / self.mass) ** 2
        return replace(self, weights=weights, squares=squares, replicates=replicates, full=None)

    def select(self, columns: Sequence[int]) -> "Rows":
        """Keep some columns."""
        kept = tuple(sorted(columns))
        if kept == self.columns:
            return self
        codes = self.codes[[self.columns.index(c) for c in kept]]
        values = {column: found for column, found in self.values.items() if column in kept}
        return replace(self, columns=kept, codes=codes, values=values, full=None)

    def take(self, index: NDArray[Any]) -> "Rows":
        """Keep the rows at some positions."""
        by_row = (
            "codes",
            "weights",
            "squares",
            "counts",
            "clusters",
            "strata",
            "groups",
            "replicates",
        )
        held = {name: getattr(self, name) for name in by_row}
        taken: dict[str, Any] = {
            name: values.take(index, axis=-1) for name, values in held.items() if values is not None
        }
        values = {column: found.take(index) for column, found in self.values.items()}
        return replace(self, values=values, full=None, **taken)


def pooled(tables: Sequence[Rows], columns: Sequence[int]) -> Rows:
    """Stack complete tables on columns that all hold, each counting by its effective size."""
    parts = [rows.select(columns) for rows in tables]
    if len(parts) == 1:
        return parts[0]
    codes = np.concatenate([part.codes for part in parts], axis=1)
    values = {
        column: np.concatenate([p.values.get(column, np.full(len(p), np.nan)) for p in parts])
        for column in sorted({column for part in parts for column in part.values})
    }
    if all(part.weights is None for part in parts):
        return Rows(parts[0].columns, codes, values=values)
    mass = np.concatenate([part.mass for part in parts])
    squares = np.concatenate([part.mass_squares for part in parts])
    return Rows(parts[0].columns, codes, mass, squares, values=values)


def no_evidence(count: int) -> Rows:
    """Return rows that hold no column."""
    return Rows((), np.empty((0, count), np.int16))


def shared_columns(name: str, tables: Mapping[str, Rows]) -> set[int]:
    """Return the columns of one table that another holds too."""
    others = {c for other, rows in tables.items() if other != name for c in rows.columns}
    return others.intersection(tables[name].columns)
