"""The source for files and lazy frames too large to hold: each batch is read as a small table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import polars as pl

from keyless._util.threads import parallel_map
from keyless.core.notes import Note
from keyless.core.rows import Floats, Indices
from keyless.io.cells import numbers_of
from keyless.io.large import MOST_TICKS, PRIME, TICKS, Group, HashSampling, LargeSource, RowLayout
from keyless.io.memory import FrameSource, reading_rows
from keyless.io.source import (
    MOST_VALUES,
    ColumnProfile,
    Field,
    Rounding,
    Scope,
    TableProfile,
)

MOST_HELD_CELLS = 50_000_000
BATCH_CELLS = 5_000_000

_MOST_BUCKETS = 2**25
# Single precision must never leave a bucket's weight below that of a row in it.
_HEADROOM = 1.01


def is_large(frame: pl.LazyFrame, height: int | None, columns: int) -> bool:
    most = MOST_HELD_CELLS // max(columns, 1)
    if height is None:
        with reading_rows():
            height = int(frame.head(most + 1).select(pl.len()).collect(engine="streaming").item())
    return height > most


class StreamSource(LargeSource):
    def __init__(self, frame: pl.LazyFrame, fields: Mapping[str, Field], notes: Sequence[Note]):
        self.frame, self.fields, self.notes = frame, fields, notes
        self._kept: dict[RowLayout, list[pl.DataFrame]] = {}

    def profile(self, scope: Scope, columns: Mapping[str, Rounding | None]) -> TableProfile:
        totals, ways = np.zeros(4), dict(columns)
        pending: dict[str, list[ColumnProfile]] = {name: [] for name in columns}
        for batch in self._batches(scope, columns):
            found = batch.profile(scope, ways)
            totals += found.rows, found.count, found.weight, found.squares
            for name, profile in found.columns.items():
                if profile is not None:
                    pending[name].append(profile)
                    if sum(len(part.rows) for part in pending[name][1:]) < MOST_VALUES:
                        continue
                    profile = _merged(pending[name], ways[name])
                if profile is None:
                    del ways[name], pending[name]
                else:
                    pending[name] = [profile]
        merged = {n: _merged(pending[n], ways[n]) if n in ways else None for n in columns}
        count, weight, squares = totals[1:].tolist()
        return TableProfile(int(totals[0]), count, weight, squares, merged)

    def distinct(
        self, layout: RowLayout, sampling: HashSampling | None
    ) -> tuple[pl.DataFrame, bool]:
        """Whether a row is sampled depends on its weight over all batches, which takes two passes.

        The first adds weights up by hash. That bounds each row's, so the second holds few rows.
        """
        if sampling is None:
            return _Distinct(layout).of(self._coded(layout)), False
        bounds, seen = np.zeros(min(_MOST_BUCKETS, 32 * sampling.most), np.float32), 0
        held: _Distinct | None = _Distinct(layout)
        for batch in self._kept_coded(layout):
            batch = held.add(batch) if held else batch
            buckets = _hashes(batch, layout, sampling) % len(bounds)
            if held:
                # Rows in new buckets show that there are too many before a costly merge does.
                seen += len(batch) - int(np.count_nonzero(bounds[buckets]))
                held = held if max(held.at_least, seen) <= sampling.most else None
            expected = (_priorities(batch, sampling) * sampling.rate).clip(1e-30).astype(np.float32)
            np.add.at(bounds, buckets, expected)
        if held and len(whole := held.of([])) <= sampling.most:
            self._kept.clear()
            return whole, False

        def candidates(batch: pl.DataFrame) -> pl.DataFrame:
            hashes = _hashes(batch, layout, sampling)
            most = bounds[hashes % len(bounds)].astype(float) * (_HEADROOM / sampling.rate)
            return batch.filter(sampling.keeps(hashes, most))

        frame = _Distinct(layout).of(map(candidates, self._kept_coded(layout)))
        kept = sampling.keeps(_hashes(frame, layout, sampling), _priorities(frame, sampling))
        return frame.filter(kept), True

    def tally(
        self, layout: RowLayout, sizes: Sequence[int], groups: Sequence[Group]
    ) -> list[Floats]:
        tables = [np.zeros(prod(sizes[place] for place in group)) for group in groups]
        is_weighted = layout.scope.weight or layout.scope.count
        for batch in self._kept.pop(layout, None) or self._coded(layout):
            weights = batch["weights"].to_numpy(writable=True) if is_weighted else None
            _add_batch(layout.unpacked(batch), weights, np.array(sizes), groups, tables)
        return tables

    def _batches(self, scope: Scope, columns: Iterable[str]) -> Iterator[FrameSource]:
        names = list(dict.fromkeys([*columns, *scope.columns])) or list(self.fields)[:1]
        rows = self.frame.select(pl.selectors.by_name(names))
        size, start = max(BATCH_CELLS // max(len(names), 8), 1), 0
        with reading_rows():
            for batch in rows.collect_batches(chunk_size=size, engine="streaming"):
                yield FrameSource(batch, self.fields, start=start)
                start += len(batch)
        if not start:
            yield FrameSource(pl.DataFrame(schema=rows.collect_schema()), self.fields)

    def _coded(self, layout: RowLayout) -> Iterator[pl.DataFrame]:
        scope, codings = replace(layout.scope, exact=()), layout.codings
        for batch in self._batches(scope, [coding.column for coding in codings]):
            rows = batch.rows(scope, [codings[place] for place in layout.slots])
            words = layout.packed(codes.astype(np.int64) for codes in rows.codes)
            exact = batch.columns(scope, layout.scope.exact)
            numbers = [pl.Series(numbers_of(cells), nan_to_null=True) for cells in exact]
            keys = [*words, *numbers, *batch.columns(scope, scope.units)]
            sums = [rows.weights, rows.squares, rows.counts][: len(scope.sums)]
            sums += [] if rows.replicates is None else list(rows.replicates)
            yield pl.DataFrame(dict(zip(layout.keys, keys, strict=True))).with_columns(
                pl.lit(1.0 if held is None else pl.Series(held), pl.Float64).alias(name)
                for name, held in zip(layout.sums, sums, strict=True)
            )

    def _kept_coded(self, layout: RowLayout) -> Iterator[pl.DataFrame]:
        """Keep the batches for later passes if they fit, as packed rows are so much smaller."""
        if layout in self._kept:
            yield from self._kept[layout]
            return
        self._kept.clear()
        kept, cells = [], 0
        for batch in self._coded(layout):
            kept.append(batch)
            if (cells := cells + batch.height * batch.width) > MOST_HELD_CELLS:
                kept.clear()
            yield batch
        if kept:
            self._kept[layout] = kept


class _Distinct:
    """Gathers distinct rows, merging whenever the new ones are half as many as the old."""

    def __init__(self, layout: RowLayout) -> None:
        self.keys, self.frames, self.at_least = layout.keys, list[pl.DataFrame](), 0

    def add(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Take a batch in, and return its own distinct rows."""
        self.frames.append(batch := self._merged(batch))
        if sum(map(len, self.frames)) > 1.5 * self.at_least:
            self.frames = [self._merged(pl.concat(self.frames))]
            self.at_least = len(self.frames[0])
        return batch

    def of(self, batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
        for batch in batches:
            self.add(batch)
        return self._merged(pl.concat(self.frames))

    def _merged(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.group_by(self.keys).sum()


def _priorities(frame: pl.DataFrame, sampling: HashSampling) -> Floats:
    return frame.select(pl.col("weights") * sampling.boost).to_series().to_numpy()


def _hashes(frame: pl.DataFrame, layout: RowLayout, sampling: HashSampling) -> Indices:
    codes = [code for name in layout.words for code in sampling.residues(pl.col(name))]
    for distance in sampling.distances(pl.col, pl.lit):
        ticks = (distance.fill_null(0) * TICKS).clip(-MOST_TICKS, MOST_TICKS).floor()
        codes += sampling.residues(ticks.cast(pl.Int64))
    others = [n for n in (*layout.numbers, *layout.clusters) if n not in sampling.spreads]
    codes += [(pl.col(name).hash() % (PRIME >> 10)).cast(pl.Int64) for name in others]
    hashes = frame.lazy().select(sampling.hashed(codes)).collect(engine="streaming")
    return hashes.to_series().to_numpy()


def _add_batch(
    codes: np.ndarray,
    weights: Floats | None,
    sizes: Indices,
    groups: Sequence[Group],
    tables: Sequence[Floats],
) -> None:
    from keyless.kernels.histogram import BLOCK, histogram  # `keyless init` needs no numba.

    known = {}
    for place, column in enumerate(codes.view(np.uint16)):
        if column.max(initial=0) >= sizes[place]:
            known[place] = column < sizes[place]
            column *= known[place]

    def add(index: int) -> None:
        mass = weights
        for place in known.keys() & groups[index]:
            mass = known[place] * (1.0 if mass is None else mass)
        family, scratch = np.array(groups[index]), np.empty(BLOCK, np.uint32)
        mass = np.empty(0) if mass is None else mass
        histogram(codes, mass, sizes, family, 1, scratch, tables[index])

    parallel_map(add, range(len(groups)))


def _merged(profiles: Sequence[ColumnProfile], rounding: Rounding | None) -> ColumnProfile | None:
    """Join the profiles of several batches; None if they hold too many values."""
    rows, weights, lows, highs, means = (
        np.concatenate([getattr(profile, part) for profile in profiles])
        for part in ("rows", "weights", "lows", "highs", "means")
    )
    texts = [text for profile in profiles for text in profile.texts]
    keys = np.array(texts, object) if texts else rounding.groups(lows) if rounding else lows
    values, group = np.unique(keys, return_inverse=True)
    if len(values) > MOST_VALUES and not rounding:
        return None
    rows, totals = (np.bincount(group, part).astype(float) for part in (rows, weights))
    if texts:
        return ColumnProfile(rows, totals, values.tolist())
    return ColumnProfile(rows, totals).with_numbers(group, lows, highs, means * weights)
