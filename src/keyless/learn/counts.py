"""Count tables of complete rows."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import LimitError
from keyless.infer.rng import streams
from keyless.kernels import counting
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
    codes = np.require(rows.codes, np.int16, ["C", "W"])
    mass = counts[:0] if rows.weights is None else rows.mass
    lanes = LANES if len(counts) <= LANES**2 and len(counts) * LANES**2 < len(rows) else 1
    sums = counts if lanes == 1 else np.zeros(len(counts) * lanes)
    histogram(codes, mass, levels, family, family[:0], lanes, np.empty(BLOCK, np.uint32), sums)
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
        plain, self.unit = _unweighted(rows, self.sizes)
        # Whole counts must come out whole by either path.
        self.rows = plain if self.unit == 1 else rows
        self.by_size = self.sizes.argsort(kind="stable")
        self.arrays = _counter(plain, self.sizes, self.unit)

    def tables(self, family: Indices, candidates: Indices) -> Iterator[counting.Table]:
        """Count a family against candidates, some at a time."""
        while True:
            yield (found := counting.count(self.arrays, family, candidates, False))
            if not len(candidates := candidates[found[0] :]):
                return

    def fill(self, family: Indices, candidates: Indices, cells: int, out: Floats) -> None:
        """Count the family's cells, then those within each level of each candidate."""
        out, end = out.reshape(-1, cells), 1
        for _, slots, lines, places in self.tables(family, candidates):
            counts, start = lines.take(places, axis=1).take(slots, axis=0).T, end
            end += len(places) - 1
            out[0], out[start:end] = counts[0], counts[1:]


def _counter(rows: Rows, sizes: Indices, unit: float) -> counting.Counter:
    codes, (narrow,) = np.require(rows.codes, np.int16, ["C", "W"]), (sizes <= WORD).nonzero()
    columns, firsts, end = np.zeros(len(sizes), counting.COLUMN), [], 1
    for size in sizes[narrow].tolist():
        firsts.append(max(end, (end + size - 2) // WORD * WORD) if unit else end)
        end = firsts[-1] + size - bool(unit)
    lasts = end + np.arange(len(narrow)) if unit else sizes[narrow].cumsum()
    columns["levels"], columns["first"][narrow], columns["last"][narrow] = sizes, firsts, lasts
    columns["key"] = streams(0, np.arange(len(sizes))) >> 1
    bits = np.empty((len(rows), -(-end // WORD) if unit else 0), np.uint64)
    if unit:
        counting.pack(codes, columns, np.zeros((bits.shape[1], counting.BLOCK), np.uint64), bits)
    # Multiples of this step add up and subtract without rounding.
    step = np.spacing(2 * rows.effective_size * (unit or 1))
    mass = (
        np.full(len(rows), round(unit / step) * step) if unit else np.rint(rows.mass / step) * step
    )
    others = np.zeros((len(sizes) + 1, -(-len(rows) // WORD) * 8), np.uint8)
    held = others[:, : -(-len(rows) // 8)]
    held[-1] = np.packbits(np.ones(len(rows), bool), bitorder="little")
    width = 1 + lasts.max(initial=0)
    known = np.empty(min(2 * codes.size, CELLS_AT_ONCE) + 2 * (width + 3))
    directory = np.zeros(2 * (len(known) // width // 2 + 2), np.int64)
    directory[-2] = width
    found = counting.Counter(
        codes, mass, bits, others.view(np.uint64), columns, narrow, known, directory
    )
    _, _, lines, places = counting.count(found, narrow[:0], narrow, True)
    totals = np.zeros((len(sizes), WORD))
    totals[(np.arange(WORD) < sizes[:, None]) & (sizes <= WORD)[:, None]] = lines[-1, places[1:]]
    columns["commonest"] = totals.argmax(axis=1)
    columns["others"] = len(rows) * (1 - totals.max(axis=1) / (lines[-1, 0] or 1))
    commonest = columns["commonest"].astype(np.int16)[:, None]
    held[:-1] = np.packbits(codes != commonest, axis=1, bitorder="little")
    return found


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
