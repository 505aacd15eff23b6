"""Count tables of complete rows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from keyless._util import progress
from keyless._util.threads import parallel_map, thread_count
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.errors import LimitError
from keyless.infer.rng import streams
from keyless.kernels import counting
from keyless.kernels.arrays import plain
from keyless.kernels.counting import WORD
from keyless.kernels.histogram import BLOCK, LANES, histogram

MOST_TABLE_CELLS = 1 << 26
CELLS_AT_ONCE = counting.MOST_VALUES
"""A bound on the cells counted in one pass, for the sake of memory."""
WORK_WORTH_THREADS = 1_500_000
"""Work is in steps of about the time that one row takes to be counted in one table."""


def count(rows: Rows, sizes: Sequence[int], columns: Sequence[int]) -> Floats:
    """Sum `rows.mass` in each cell of some columns; the axes are in the order given."""
    shape = [sizes[column] for column in columns]
    places = [rows.columns.index(column) for column in columns]
    counts, levels = np.zeros(table_cells(shape)), np.zeros(len(rows.columns), np.int64)
    levels[places] = shape
    family = np.array(places, np.int64)
    codes = plain(rows.codes, np.int16)
    mass = counts[:0] if rows.weights is None else rows.mass
    lanes = LANES if len(counts) <= LANES**2 and len(counts) * LANES**2 < len(rows) else 1
    sums = counts if lanes == 1 else np.zeros(len(counts) * lanes)
    histogram(codes, mass, levels, family, lanes, np.empty(BLOCK, np.uint32), sums)
    return (sums if lanes == 1 else sums.reshape(lanes, -1).sum(axis=0)).reshape(shape)


def tabulated(rows: Rows, sizes: Sequence[int]) -> Rows:
    """Give each combination of levels one row, if there are far fewer of them than plain rows."""
    if rows.weights is not None or rows.values:
        return rows
    if prod(sizes[column] for column in rows.columns) * len(rows.columns) > len(rows):
        return rows
    counts = count(rows, sizes, rows.columns)
    held = counts[counts > 0]
    return Rows(rows.columns, np.array(counts.nonzero(), np.int16), held, held, held)


def pair_counts(rows: Rows, sizes: Sequence[int]) -> Floats:
    """Count each level of each column with each level of the later ones, in one square table."""
    counter = RowCounter(rows, sizes)
    places, starts = np.arange(len(rows.columns)), np.cumsum([0, *counter.sizes])
    pairs = np.zeros((starts[-1], starts[-1]))
    for place, size in enumerate(counter.sizes.tolist()):
        counts = np.zeros((1 + starts[place], size))
        counter.fill(places[place : place + 1], places[:place], size, counts.reshape(-1))
        pairs[: starts[place], starts[place] : starts[place + 1]] = counts[1:]
    return pairs


def table_cells(shape: Sequence[int]) -> int:
    """Return the number of cells in a table, refusing one that is too large to hold."""
    cells = prod(shape)
    if cells > MOST_TABLE_CELLS:
        raise LimitError(
            f"A column and its parents, with {' x '.join(map(str, shape))} levels, need a table of "
            f"{cells:,} cells; the limit is {MOST_TABLE_CELLS:,}. Give it fewer parents in `edges` "
            "or `require`, or merge levels with `recode` or `bins`."
        )
    return cells


class RowCounter:
    """Counts families against other columns. Here a column is its place in `rows.columns`.

    Attributes:
        unit: What every count is a whole multiple of; 0 if that is not known.
    """

    def __init__(self, rows: Rows, sizes: Sequence[int]) -> None:
        self.columns = np.array(rows.columns, np.int64)
        self.sizes = np.array([sizes[column] for column in rows.columns], np.int64)
        held, self.unit = _unweighted(rows, self.sizes)
        # Whole counts must come out whole by either path.
        self.rows = held if self.unit == 1 else rows
        self.by_size = self.sizes.argsort(kind="stable")
        # Multiples of this step add up and subtract without rounding, in any order.
        step = np.spacing(2 * rows.effective_size)
        codes = plain(held.codes, np.int16)
        mass = np.rint((self.unit or held.mass) / step) * step
        work = len(held) * (4 + (self.sizes.sum() // (WORD // 2) if self.unit else len(self.sizes)))
        count = min(max(work // WORK_WORTH_THREADS, 1), thread_count())

        def share(place: int) -> counting.Counter:
            own = range(len(held) * place // count, len(held) * (place + 1) // count)
            return _counter(codes, own, self.sizes, mass)

        self._shares = parallel_map(share, range(count)) if count > 1 else [share(0)]

    def table(self, family: Indices, candidates: Indices, keeps: bool) -> counting.Table:
        """Count as `counting.count` does, with a share of the rows for each thread."""
        if len(self._shares) == 1:
            return _count(self._shares[0], family, candidates, keeps)
        with progress.counting(None):
            parts = parallel_map(
                lambda share: _count(share, family, candidates, keeps), self._shares
            )
        taken, width = min((part[0], len(part[3])) for part in parts)
        (cells,) = np.any([part[1] for part in parts], axis=0).nonzero()
        slots, sums = np.zeros_like(parts[0][1]), np.zeros((len(cells) + 1, width))
        slots[cells] = np.arange(1, len(sums))
        for _, own, lines, places in parts:
            sums[1:] += lines[np.ix_(own[cells], places[:width])]
        return taken, slots, sums, np.arange(width)

    def tables(self, family: Indices, candidates: Indices) -> Iterator[counting.Table]:
        """Count a family against candidates, some at a time."""
        while True:
            yield (found := self.table(family, candidates, False))
            if not len(candidates := candidates[found[0] :]):
                return

    def fill(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count the family's cells, then those within each level of each candidate."""
        out, end = out.reshape(-1, cells), 1
        for _, slots, lines, places in self.tables(family, candidates):
            counts, start = lines.take(places, axis=1).take(slots, axis=0).T, end
            end += len(places) - 1
            out[0], out[start:end] = counts[0], counts[1:]


def _count(
    counter: counting.Counter, family: Indices, candidates: Indices, keeps: bool
) -> counting.Table:
    """Pack a few candidates among many columns afresh, where that is less work than all words."""
    (rows, words), columns = counter.bits.shape, counter.columns
    # A row takes about as long to add in one word as to pack in sixteen columns.
    work = (len(candidates) + 32) / 16
    if work < words / 2:
        sizes, others = columns["levels"], columns["others"].take(family).tolist()
        cells, levels = prod(sizes.take(family).tolist()), sizes.take(candidates).tolist()
        is_small = max(levels, default=0) <= WORD and cells * sum(levels) <= CELLS_AT_ONCE
        if is_small and work * rows < words * min(others):
            columns = columns.view(np.int64).copy().view(columns.dtype)
            span = np.array([counter.first, counter.first + rows])
            bits, width = counting.pack(counter.codes, span, columns, candidates, True)
            few = columns, candidates, counter.known, np.array([0, 0, width, 0]), counter.first
            counter = counting.Counter(counter.codes, counter.mass, bits, counter.others, *few)
            keeps = False
    return counting.count(counter, family, candidates, keeps)


def _counter(codes: Codes, rows: range, sizes: Indices, mass: Floats) -> counting.Counter:
    """Prepare some rows of a table. Its `mass` is one number where all rows have the same."""
    is_even, (narrow,) = not mass.ndim, (sizes <= WORD).nonzero()
    columns = np.zeros(len(sizes), counting.COLUMN)
    columns["levels"], columns["key"] = sizes, set_keys(len(sizes))
    bits, width = counting.pack(codes, np.array([rows.start, rows.stop]), columns, narrow, is_even)
    mass = np.full(len(rows), mass) if is_even else mass[rows.start : rows.stop]
    others = np.zeros((len(sizes) + 1, -(-len(rows) // WORD)), np.uint64)
    held = others.view(np.uint8)[:, : -(-len(rows) // 8)]
    held[-1] = np.packbits(np.ones(len(rows), bool), bitorder="little")
    known = np.empty(min(4 * len(rows) * len(sizes), CELLS_AT_ONCE) + 2 * (width + 3))
    directory = np.zeros(2 * (len(known) // width // 2 + 2), np.int64)
    directory[-2] = width
    arrays = codes, mass, bits, others, columns, narrow, known, directory
    found = counting.Counter(*arrays, rows.start)
    _, _, lines, places = counting.count(found, narrow[:0], narrow, True)
    totals = np.zeros((len(sizes), WORD))
    totals[(np.arange(WORD) < sizes[:, None]) & (sizes <= WORD)[:, None]] = lines[-1, places[1:]]
    columns["commonest"] = commonest = totals.argmax(axis=1).astype(np.int16)
    columns["others"] = len(rows) * (1 - totals.max(axis=1) / (lines[-1, 0] or 1))
    is_other = codes[:, rows.start : rows.stop] != commonest[:, None]
    held[:-1] = np.packbits(is_other, axis=1, bitorder="little")
    return found


@lru_cache(maxsize=16)
def set_keys(columns: int) -> Indices:
    """Return a positive key for each column. A set of them has the exclusive or of theirs."""
    return np.abs(streams(0, np.arange(columns)))


def _unweighted(rows: Rows, sizes: Indices) -> tuple[Rows, float]:
    """Repeat rows whose masses are multiples of a unit, if bitsets then count them faster."""
    if rows.weights is None:
        return rows, 1
    parts = round(1 / min(max(rows.mass.min(), 1e-9), 1))
    words = (np.minimum(sizes, WORD) - 1).sum() / WORD
    most = min(rows.codes.size / (2 * (words + 1)), MOST_TABLE_CELLS / len(sizes))
    if round(rows.effective_size * parts) > max(most, len(rows)):
        return rows, 0
    whole = (rows.mass * parts).round()
    if not np.allclose(rows.mass * parts, whole, rtol=0, atol=1e-9):
        return rows, 0
    return Rows(rows.columns, rows.codes.repeat(whole.astype(np.int64), axis=1)), 1 / parts
