"""What all sources of large tables share: distinct rows, or a sample and exact counts.

An engine gives its distinct rows as a frame with the columns that `RowLayout` names.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keyless.core.notes import Note
from keyless.core.rows import Codes, Floats, FullTable, Rows
from keyless.io.cells import numbers_of
from keyless.io.memory import map_columns, numbered_units
from keyless.io.source import UNKNOWN, Coding, ColumnProfile, Field, Scope, Source, TableProfile

MOST_DISTINCT_ROWS = 1_000_000
MOST_DISTINCT_CELLS = 50_000_000
SAMPLE_SHARE = 0.25
# Products of two residues fit the 64-bit integers of every engine.
PRIME = 2**31 - 1
TICKS, MOST_TICKS = 2**36, 2**60
_MOST_REPEATS = 2
_WORD_BITS = 62

Group = tuple[int, ...]


class _Slot(NamedTuple):
    """Where a code lies: its word, and the first of its bits there and their number."""

    word: int
    shift: int
    bits: int


class RowLayout:
    """The columns of a frame of distinct rows.

    Codes are packed into a few whole numbers, which are far quicker to group, hash and move.

    Attributes:
        slots: By place, the codes that are packed: all but those that `numbers` decide.
        numbers: The scope's exact columns, null where they hold no number.
        sums: The scope's sums, then its replicates.
    """

    def __init__(self, scope: Scope, codings: Sequence[Coding], fields: Mapping[str, Field]):
        self.scope, self.codings, self.slots = scope, codings, dict[int, _Slot]()
        word = shift = 0
        for place, coding in enumerate(codings):
            if coding.column not in scope.exact or fields[coding.column].kind == "text":
                most = max(coding.null, *coding.codes, *coding.values.values())
                if shift + (bits := (most - UNKNOWN).bit_length()) > _WORD_BITS:
                    word, shift = word + 1, 0
                self.slots[place], shift = _Slot(word, shift, bits), shift + bits
        self.words = [f"word{i}" for i in range(word + bool(self.slots))]
        self.numbers = [f"number{i}" for i in range(len(scope.exact))]
        self.clusters = [f"cluster{i}" for i in range(len(scope.units))]
        self.replicates = [f"replicate{i}" for i in range(len(scope.replicates))]
        self.keys = [*self.words, *self.numbers, *self.clusters]
        self.sums = [*scope.sums, *self.replicates]

    def packed(self, codes: Iterable[Any]) -> list[Any]:
        """Return the words, from the 64-bit code of each slot. This serves arrays and SQL alike."""
        words = []
        slots = zip(self.slots.values(), codes, strict=True)
        for _, held in groupby(slots, lambda pair: pair[0].word):
            shifts, terms = zip(*((s.shift, code * 2**s.shift) for s, code in held), strict=True)
            words.append(_summed(terms) + sum(-UNKNOWN << shift for shift in shifts))
        return words

    def unpacked(self, frame: pl.DataFrame) -> Codes:
        codes = np.empty((len(self.codings), len(frame)), np.int16)
        words = [frame[name].to_numpy() for name in self.words]
        numbers = dict(zip(self.scope.exact, self.numbers, strict=True))

        def unpack(place: int) -> None:
            coding, out = self.codings[place], codes[place]
            if slot := self.slots.get(place):
                np.right_shift(words[slot.word], slot.shift, out=out, casting="unsafe")
                out &= 2**slot.bits - 1
                out += UNKNOWN
            else:
                out[:] = coding.of_numbers(numbers_of(frame[numbers[coding.column]]))

        map_columns(unpack, range(len(codes)), len(frame))
        return codes


def _summed(terms: Sequence[Any]) -> Any:
    """Add by halves, as a chain of a thousand sums is too deep for a parser."""
    half = len(terms) // 2
    return _summed(terms[:half]) + _summed(terms[half:]) if half else terms[0]


class Spread(NamedTuple):
    """A number's centre, and the distance from it past which a row is sampled more often."""

    centre: float
    reach: float

    @classmethod
    def of(cls, profile: ColumnProfile, columns: int) -> "Spread":
        """Reach so far that the tails of all the columns at most double the sample."""
        centre = float(np.average(profile.means, weights=profile.weights))
        deviation = float(np.average(np.abs(profile.means - centre), weights=profile.weights))
        # Both are rounded, so that the order of an engine's sums cannot change them.
        reach = 2.0 ** math.ceil(math.log2(max(columns, 3) * (deviation or 1)) + 0.01)
        return cls(round(centre / reach * 16 + 0.01) * reach / 16, reach)


@dataclass(frozen=True)
class HashSampling:
    """Past `most` distinct rows, keep those whose ticket is below their weight times `rate`.

    A ticket depends on the row's cells and the seed alone, so every engine draws the same
    sample, whatever the order of its rows. The arithmetic serves arrays and SQL alike.

    Attributes:
        spreads: By name in `RowLayout`, those of the numbers that are not held as text. A row's
            chance grows with its greatest distance in reaches, which keeps the tails.
    """

    most: int
    rate: float
    seed: int
    spreads: Mapping[str, Spread]

    def distances(
        self, column: Callable[[str], Any], constant: Callable[[float], Any]
    ) -> list[Any]:
        """Return each number's signed distance from its centre, in reaches."""
        return [
            (column(name) - constant(centre)) * constant(1 / reach)
            for name, (centre, reach) in self.spreads.items()
        ]

    @property
    def boost(self) -> pl.Expr:
        """How many times its weight's chance a row has."""
        return pl.max_horizontal(1.0, *(d.abs() for d in self.distances(pl.col, pl.lit)))

    @staticmethod
    def residues(ticks: Any) -> list[Any]:
        """Return two codes for a word, or for a distance in whole TICKS and at most MOST_TICKS."""
        return [(ticks + MOST_TICKS) % modulus for modulus in (2**20 - 3, 2**20 - 5)]

    def hashed(self, codes: Sequence[Any]) -> Any:
        """Hash 64-bit codes to a number below PRIME."""
        factors = np.random.default_rng(self.seed).integers(1, PRIME, len(codes) + 1).tolist()
        terms = [code * factor for code, factor in zip(codes, factors, strict=False)]
        return (_summed(terms) + factors[-1]) % PRIME

    def keeps(self, hashes: Any, weights: Any) -> Any:
        # Cubing breaks up the lattice of a linear hash.
        return hashes * hashes % PRIME * hashes % PRIME < weights * (self.rate * PRIME)


class LargeSource(Source, ABC):
    """A table that is never held in memory."""

    fields: Mapping[str, Field] = {}
    notes: Sequence[Note] = ()

    @abstractmethod
    def distinct(
        self, layout: RowLayout, sampling: HashSampling | None
    ) -> tuple[pl.DataFrame, bool]:
        """Return the distinct rows or those that are sampled, and whether they are a sample."""

    @abstractmethod
    def tally(
        self, layout: RowLayout, sizes: Sequence[int], groups: Sequence[Group]
    ) -> list[Floats]:
        """Sum weights in the cells of each group of codings, flat, over rows with its levels."""

    def rows(self, scope: Scope, codings: Sequence[Coding]) -> Rows:
        layout = RowLayout(scope, codings, self.fields)
        return _all_rows(self.distinct(layout, None)[0], layout)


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
    width = len(codings) + 4 * len(scope.replicates + scope.exact)
    most = min(MOST_DISTINCT_ROWS, MOST_DISTINCT_CELLS // max(width, 1))
    # A sample of rows would break groups apart.
    if not isinstance(source, LargeSource) or totals.rows <= most or scope.group:
        return source.rows(scope, codings)
    layout, wanted = RowLayout(scope, codings, source.fields), most * SAMPLE_SHARE
    profiles = zip(layout.numbers, map(totals.columns.get, scope.exact), strict=True)
    spreads = {n: Spread.of(p, len(scope.exact)) for n, p in profiles if p and len(p.means)}
    sampling = HashSampling(most, wanted / totals.weight, seed % 2**63, spreads)
    frame, is_sample = source.distinct(layout, sampling)
    if not is_sample:
        return _all_rows(frame, layout)

    def shares(sizes: Sequence[int], groups: Sequence[Group]) -> list[Floats]:
        return [sums / totals.weight for sums in source.tally(layout, sizes, groups)]

    chance = (pl.col("weights") * sampling.boost * sampling.rate).clip(upper_bound=1)
    frame = _with_all_sums(frame.with_columns(pl.col(layout.sums) / chance), scope)
    # The sample must not pass for more evidence than it is.
    frame = frame.with_columns(pl.col("squares") * (size / wanted / sampling.boost).clip(1))
    return replace(_rows(frame, layout), full=FullTable(size, shares))


def _with_all_sums(frame: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    return frame if scope.weight else frame.with_columns(squares="weights", counts="weights")


def _all_rows(frame: pl.DataFrame, layout: RowLayout) -> Rows:
    """Rows that each count once are counted much faster, so a few repeats are spelt out."""
    is_weighted = layout.scope.weight or layout.scope.count
    is_plain = not is_weighted and frame["weights"].sum() <= _MOST_REPEATS * len(frame)
    return _rows(_with_all_sums(frame, layout.scope), layout, is_plain)


def _rows(frame: pl.DataFrame, layout: RowLayout, is_plain: bool = False) -> Rows:
    # Engines give groups in any order, and sums of floats depend on it.
    order = np.argsort(frame[layout.keys].hash_rows().to_numpy())
    sums = ["weights", "squares", "counts"]
    if is_plain:
        order = order.repeat(frame["counts"].to_numpy().astype(np.intp)[order])
        frame = frame.with_columns(pl.col(layout.replicates) / pl.col("counts")).drop(sums)
    frame = frame.rechunk()[order]
    scope, names = layout.scope, [coding.column for coding in layout.codings]
    strata, clusters, groups = numbered_units(scope, [frame[name] for name in layout.clusters])
    weights, squares, counts = (
        None if is_plain else frame[name].to_numpy(writable=True) for name in sums
    )
    return Rows(
        tuple(range(len(names))),
        layout.unpacked(frame),
        weights=weights,
        squares=squares,
        counts=counts,
        clusters=clusters,
        strata=strata,
        groups=groups,
        replicates=np.array([frame[n].to_numpy() for n in layout.replicates])
        if scope.replicates
        else None,
        values={
            names.index(column): numbers_of(frame[name])
            for column, name in zip(scope.exact, layout.numbers, strict=True)
        },
    )
