"""What all sources of large tables share: distinct rows, or a sample and exact counts.

An engine gives its distinct rows as a frame with the columns that `Parts` names.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from keyless.core.notes import Note
from keyless.core.rows import MISSING, Floats, FullTable, Rows
from keyless.io.memory import map_columns
from keyless.io.source import Coding, Field, Scope, Source, TableProfile

MOST_DISTINCT_ROWS = 1_000_000
MOST_DISTINCT_CELLS = 50_000_000
SAMPLE_SHARE = 0.25
# Products of two residues fit the 64-bit integers of every engine.
PRIME = 2**31 - 1
_MOST_REPEATS = 2

Group = tuple[int, ...]


class Parts(NamedTuple):
    """The columns of a frame of distinct rows.

    `sums` are weights, squares and counts, then the scope's replicates.
    """

    codes: list[str]
    clusters: list[str]
    sums: list[str]

    @classmethod
    def of(cls, scope: Scope, codings: Sequence[Coding]) -> "Parts":
        further = len(scope.replicates)
        return cls(
            [f"code{i}" for i in range(len(codings))],
            [f"cluster{i}" for i in range(len(scope.cluster))],
            ["weights", "squares", "counts", *(f"sum{i}" for i in range(further))],
        )


@dataclass(frozen=True)
class HashSampling:
    """Past `most` distinct rows, keep those whose ticket is below their weight times `rate`.

    A ticket depends on the row's codes and the seed alone, so every engine draws the same
    sample, whatever the order of its rows. The arithmetic serves arrays and SQL alike.
    """

    most: int
    rate: float
    seed: int

    def hashed(self, codes: Sequence[Any]) -> Any:
        """Hash 64-bit codes to a number below PRIME."""
        factors = np.random.default_rng(self.seed).integers(1, PRIME, len(codes) + 1).tolist()
        terms = [code * factor for code, factor in zip(codes, factors, strict=False)]
        while len(terms) > 1:  # A chain of a thousand sums is too deep for a parser.
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [a + b for a, b in pairs] + terms[len(terms) // 2 * 2 :]
        return (terms[0] + (factors[-1] + 2 * sum(factors))) % PRIME

    def keeps(self, hashes: Any, weights: Any) -> Any:
        # Cubing breaks up the lattice of a linear hash.
        return hashes * hashes % PRIME * hashes % PRIME < weights * (self.rate * PRIME)


class LargeSource(Source, ABC):
    """A table that is never held in memory."""

    fields: Mapping[str, Field] = {}
    notes: Sequence[Note] = ()

    @abstractmethod
    def distinct(
        self, scope: Scope, codings: Sequence[Coding], sampling: HashSampling | None
    ) -> tuple[pl.DataFrame, bool]:
        """Return the distinct rows or those that are sampled, and whether they are a sample."""

    @abstractmethod
    def tally(
        self, scope: Scope, codings: Sequence[Coding], sizes: Sequence[int], groups: Sequence[Group]
    ) -> list[Floats]:
        """Sum weights in the cells of each group of codings, flat, over rows with all its codes."""

    def rows(self, scope: Scope, codings: Sequence[Coding]) -> Rows:
        return _all_rows(self.distinct(scope, codings, None)[0], scope, codings)


def bounded_rows(
    source: Source,
    scope: Scope,
    codings: Sequence[Coding],
    totals: TableProfile,
    seed: int,
    size: float,
) -> Rows:
    """Return the rows in scope, or a sample if a large source has too many distinct ones.

    `size` is the effective size of all the rows.
    """
    width = len(codings) + 4 * len(scope.replicates)
    most = min(MOST_DISTINCT_ROWS, MOST_DISTINCT_CELLS // max(width, 1))
    if not isinstance(source, LargeSource) or totals.rows <= most:
        return source.rows(scope, codings)
    parts, wanted = Parts.of(scope, codings), most * SAMPLE_SHARE
    sampling = HashSampling(most, wanted / totals.weight, seed % 2**63)
    frame, is_sample = source.distinct(scope, codings, sampling)
    if not is_sample:
        return _all_rows(frame, scope, codings)

    def shares(sizes: Sequence[int], groups: Sequence[Group]) -> list[Floats]:
        to_levels = [_to_levels(*pair) for pair in zip(codings, sizes, strict=True)]
        return [sums / totals.weight for sums in source.tally(scope, to_levels, sizes, groups)]

    chance = (pl.col("weights") * sampling.rate).clip(upper_bound=1)
    frame = frame.with_columns(pl.col(parts.sums) / chance)
    # The sample must not pass for more evidence than it is.
    frame = frame.with_columns(pl.col("squares") * max(size / wanted, 1))
    return replace(_rows(frame, scope, codings), full=FullTable(size, shares))


def _all_rows(frame: pl.DataFrame, scope: Scope, codings: Sequence[Coding]) -> Rows:
    """Rows that each count once are counted much faster, so a few repeats are spelt out."""
    is_weighted = scope.weight or scope.count
    is_plain = not is_weighted and frame["counts"].sum() <= _MOST_REPEATS * len(frame)
    return _rows(frame, scope, codings, is_plain)


def _rows(
    frame: pl.DataFrame, scope: Scope, codings: Sequence[Coding], is_plain: bool = False
) -> Rows:
    parts, end = Parts.of(scope, codings), 3 + len(scope.replicates)
    # Engines give groups in any order, and sums of floats depend on it.
    order = np.argsort(frame[[*parts.codes, *parts.clusters]].hash_rows().to_numpy())
    if is_plain:
        order = order.repeat(frame["counts"].to_numpy().astype(np.intp)[order])
        frame = frame.with_columns(pl.col(parts.sums[3:]) / pl.col("counts"))

    def ordered(names: Sequence[str], kind: type) -> NDArray[Any]:
        lines: NDArray[Any] = np.empty((len(names), len(order)), kind)
        map_columns(
            lambda i: frame[names[i]].to_numpy().take(order, out=lines[i], mode="clip"),
            range(len(names)),
            len(order),
        )
        return lines

    clusters = None
    if parts.clusters:
        ranks = frame[parts.clusters].to_struct().rank("dense").to_numpy()
        clusters = ranks.astype(np.int64)[order] - 1
    weights, squares, counts = (None,) * 3 if is_plain else ordered(parts.sums[:3], np.float64)
    return Rows(
        tuple(range(len(codings))),
        ordered(parts.codes, np.int16),
        weights=weights,
        squares=squares,
        counts=counts,
        clusters=clusters,
        replicates=ordered(parts.sums[3:end], np.float64) if scope.replicates else None,
    )


def _to_levels(coding: Coding, size: int) -> Coding:
    """Code as missing whatever is not a level."""

    def level(code: int) -> int:
        return code if 0 <= code < size else MISSING

    values = {value: level(code) for value, code in coding.values.items()}
    codes = tuple(map(level, coding.codes))
    return replace(coding, values=values, codes=codes, null=level(coding.null))
