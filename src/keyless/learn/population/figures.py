"""The figures that count tables and reference surveys give, made to agree with one another."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.cells import cell_text
from keyless.core.ipf import Constraint, ipf
from keyless.core.notes import Note
from keyless.core.published import Published, bands_in, common_classes, united
from keyless.core.rows import Floats, Rows
from keyless.errors import LimitError, TableError

MOST_CELLS = 2_000_000

# Rounding to whole percentages, or a census a year older, moves a share by less than this.
_MOST_GAP = 0.01
_MOST_SUPPRESSED = 0.1
_ROWS_FOR_A_CELL = 100
_MOST_PAIRED = 8


def tabulated(name: str, rows: Rows, sizes: Sequence[int]) -> Published:
    """Return the shares of a table's cells, among its rows that have all its columns."""
    classes = tuple(united(sizes[c], bands_in(rows, c)) for c in rows.columns)
    shape = [max(held) + 1 for held in classes]
    if prod(sizes[column] for column in rows.columns) > MOST_CELLS:
        raise LimitError(
            f"Table {name!r} has more than {MOST_CELLS:,} combinations of levels, which is too "
            "many for a table of the population. Choose fewer with columns, or list its margins."
        )
    table = Published(name, rows.columns, classes, np.zeros(shape))
    if not (counts := totals_in(table, rows, rows.mass)).any():
        raise TableError(f"Table {name!r} has no row without a missing cell.", table=name)
    return replace(table, shares=(counts / counts.sum()).round(14))


def totals_in(table: Published, rows: Rows, by_row: Floats) -> Floats:
    """Sum a figure of some rows in a table's cells."""
    sums = np.bincount(table.cells_of(rows) + 1, by_row, table.shares.size + 1)
    return np.asarray(sums[1:].reshape(table.shares.shape), float)


def survey_margins(
    name: str, rows: Rows, columns: Collection[int], sizes: Sequence[int]
) -> Iterator[Published]:
    """Yield a survey's margins of some columns, and those pairs whose cells it fills well."""
    held, size = [c for c in rows.columns if c in columns], rows.effective_size
    pairs = [
        pair
        for pair in (combinations(held, 2) if len(held) <= _MOST_PAIRED else ())
        if prod(sizes[column] for column in pair) * _ROWS_FOR_A_CELL <= size
    ]
    for group in [*((column,) for column in held), *pairs]:
        yield replace(tabulated(name, rows.select(group), sizes), size=round(size, 3))


def reconciled(
    tables: Sequence[Published], people: Mapping[str, float], codebook: Codebook
) -> tuple[list[Published], list[Note]]:
    """Give each table the margins that it shares with earlier ones, or refuse if those conflict.

    `people` are the tables' totals. The margins of a survey give way however far off they are.
    """
    done, notes = list[Published](), list[Note]()
    for table in (_unsuppressed(table, tables, people) for table in tables):
        pairs = [
            (table.merged(classes), other.merged(classes))
            for other in reversed(done)
            if (classes := common_classes(table, other))
        ]
        for own, theirs in pairs if table.size is None else ():
            notes += _disagreement(own, theirs, codebook)
        constraints = [Constraint(_cells_in(table, own), t.shares.ravel()) for own, t in pairs]
        # A cell that rounding took to zero may have to hold someone.
        start = table.shares.ravel() + 1e-15 * bool(pairs)
        shares = ipf(start, constraints, 1e-12).fitted.reshape(table.shares.shape)
        done.append(replace(table, shares=shares))
    return done, notes


def _cells_in(table: Published, coarse: Published) -> np.ndarray:
    """Return, for each cell of a table, the cell of a merged form of it that holds it."""
    places = dict(zip(table.columns, np.ix_(*map(np.arange, table.shares.shape)), strict=True))
    first = {c: np.unique(table.classes_of(c), return_index=True)[1] for c in coarse.columns}
    cells = coarse.cells([first[column][places[column]] for column in coarse.columns])
    return np.broadcast_to(cells, table.shares.shape).ravel()


def _unsuppressed(
    table: Published, tables: Sequence[Published], people: Mapping[str, float]
) -> Published:
    """Put into a table's empty cells the people whom a slightly larger table counts there."""
    own = people[table.table]
    for other in sorted(tables, key=lambda other: -people[other.table]):
        whole, classes = people[other.table], common_classes(table, other)
        is_counted = table.size is None and other.size is None
        if not (is_counted and classes and (1 - _MOST_SUPPRESSED) * whole < own < whole):
            continue
        coarse = table.merged(classes)
        lacking = (whole * other.merged(classes).shares - own * coarse.shares).clip(0).ravel()
        cells, is_empty = _cells_in(table, coarse), table.shares.ravel() == 0
        room = np.bincount(cells, is_empty, len(lacking))
        # If the empty cells cannot explain the shortfall, the totals differ for another reason.
        if lacking[room > 0].sum() > lacking.sum() / 2:
            counts = own * table.shares.ravel() + is_empty * (lacking / room.clip(1))[cells]
            own = counts.sum()
            table = replace(table, shares=counts.reshape(table.shares.shape) / own)
    return table


def _disagreement(own: Published, theirs: Published, codebook: Codebook) -> Iterator[Note]:
    first, second = theirs.shares.ravel(), own.shares.ravel()
    gaps = np.abs(first - second)
    excess = gaps / np.minimum(_MOST_GAP, _MOST_GAP * (0.1 + 10 * np.maximum(first, second)))
    is_conflict = excess.max() > 1 + 1e-9 or gaps.sum() / 2 > 3 * _MOST_GAP
    cells = [
        f"{cell_text(codebook, own, cell)} is {first[cell]:.2%} of {theirs.table!r} and "
        f"{second[cell]:.2%} of {own.table!r}"
        for cell in np.argsort(-(excess if is_conflict else gaps).round(9), kind="stable")[:5]
    ]
    if is_conflict:
        raise TableError(
            f"Tables {theirs.table!r} and {own.table!r} cannot both describe the population:"
            + "".join(f"\n  {cell}" for cell in cells)
            + "\nIf they cover different people, such as other ages or years, select the same "
            "ones with where. Otherwise leave one out.",
            table=own.table,
        )
    if gaps.max() > 5e-5:
        text = f"{own.table}: scaled to agree with {theirs.table}. At the furthest, {cells[0]}"
        yield Note(text, "reconciled", own.table)


def within_each(table: Published, groups: Published) -> Published:
    """Return the table that gives each group, such as a wave, the shares of the population."""
    (column,) = groups.columns
    if column in table.columns:
        return table
    place = sum(held < column for held in table.columns)
    shares = np.moveaxis(table.shares[..., None] * groups.shares, -1, place)
    return replace(
        table,
        columns=(*table.columns[:place], column, *table.columns[place:]),
        classes=(*table.classes[:place], *groups.classes, *table.classes[place:]),
        shares=shares,
        means={
            amount: np.expand_dims(means, place) * np.ones(shares.shape)
            for amount, means in table.means.items()
        },
    )
