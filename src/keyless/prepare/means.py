"""The population table's own mean of each number within each level of each other column.

Bins hide that one group's top earners earn more than another's, so a mean that the table can
give outright is kept and not rebuilt from them.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from keyless.codebook import Codebook, Column, TableRecord
from keyless.core.rows import Floats, Rows
from keyless.prepare.table import OpenTable

GroupMeans = dict[str, dict[str, list[float | None]]]

_MOST_ROWS = 2_000_000
_MOST_LEVELS = 200
_MOST_WORK = 2e8
_SMALL_WORK = 3e6
# The mean of fewer rows would come close to publishing them.
_LEAST_ROWS = 5


def worth_summing(opened: OpenTable, names: Mapping[Column, str]) -> dict[Column, str]:
    """Choose the numbers to keep means of, given each column's name in the table."""
    plain = [c for c, name in names.items() if not (c.numeric and opened.summaries[name].words)]
    work = opened.profile.rows * sum(1 < column.size <= _MOST_LEVELS for column in plain)
    unbinned = sum(column.numeric and not column.binned for column in plain)
    numbers = {
        column: names[column]
        for column in plain
        if column.numeric
        and (column.binned or work * unbinned <= _SMALL_WORK)
        and _is_as_read(opened, names[column])
    }
    return (
        numbers if opened.profile.rows <= _MOST_ROWS and work * len(numbers) <= _MOST_WORK else {}
    )


def group_means(opened: OpenTable, names: Mapping[Column, str], rows: Rows) -> GroupMeans:
    """Return means by number, then by grouping column, over the rows that hold both.

    `rows` have the columns of `names`, and the sums of those that `worth_summing` chose.
    """
    if rows.sums is None:
        return {}
    sums = dict(zip(worth_summing(opened, names), rows.sums, strict=True))
    codes = dict(zip(names, rows.codes, strict=True))
    gaps = {number: np.flatnonzero(np.isnan(_bin_means(number, codes[number]))) for number in sums}
    means: GroupMeans = {number.name: {} for number in sums}
    for group in names:
        if not 1 < group.size <= _MOST_LEVELS or codes[group].max() >= group.size:
            continue
        # Place 0 gathers the rows that lack either column.
        every = codes[group] + np.intp(1)
        whole = [np.bincount(every, by, group.size + 1) for by in (rows.counts, rows.weights)]
        for number in (number for number in sums if number is not group):
            places, (counts, weights) = every, whole
            if len(gaps[number]):
                places = every.copy()
                places[gaps[number]] = 0
                counts, weights = (
                    np.bincount(places, by, group.size + 1) for by in (rows.counts, rows.weights)
                )
            totals = np.bincount(places, sums[number], group.size + 1)
            found = totals / np.where(counts >= _LEAST_ROWS, weights, np.nan)
            means[number.name][group.name] = _stored(found[1:])
    return means


def with_filled_means(
    codebook: Codebook, tables: Mapping[str, Rows], filled: Mapping[str, Rows]
) -> Codebook:
    """Move each stored mean by as much as filling the missing cells moved that of its bins."""

    def moved(record: TableRecord, number: str, group: str) -> list[float | None]:
        if not record.missing.keys() & {number, group}:
            return record.means[number][group]
        pair = codebook.position(number), codebook.position(group)
        before, after = (_binned(codebook, rows[record.name], *pair) for rows in (tables, filled))
        return _stored(np.array(record.means[number][group], float) + after - before)

    records = (
        replace(r, means={n: {g: moved(r, n, g) for g in by} for n, by in r.means.items()})
        for r in codebook.tables
    )
    return replace(codebook, tables=tuple(records))


def without_means(codebook: Codebook, table: str, columns: Collection[int]) -> Codebook:
    """Forget a table's means of and by some columns, where the model departs from its rows."""
    names = {codebook.names[column] for column in columns}

    def kept(means: GroupMeans) -> GroupMeans:
        return {
            number: {group: found for group, found in by.items() if group not in names}
            for number, by in means.items()
            if number not in names
        }

    records = (replace(r, means=kept(r.means)) if r.name == table else r for r in codebook.tables)
    return replace(codebook, tables=tuple(records))


def _binned(codebook: Codebook, rows: Rows, number: int, group: int) -> Floats:
    """Return each group's mean of the means of its bins, over the rows that hold both columns."""
    values = _bin_means(codebook.columns[number], rows[number])
    places = np.where(np.isnan(values), 0, rows[group] + np.intp(1))
    totals, weights = (
        np.bincount(places, by, codebook.sizes[group] + 1)[1:]
        for by in (values * rows.mass, rows.mass)
    )
    return np.asarray(totals / np.where(weights > 0, weights, np.nan))


def _bin_means(number: Column, codes: np.ndarray) -> Floats:
    means: Floats = np.append(number.means, np.nan)[codes]
    return means


def _stored(means: Floats) -> list[float | None]:
    return [None if np.isnan(mean) else float(f"{mean:.11g}") for mean in means]


def _is_as_read(opened: OpenTable, name: str) -> bool:
    """Whether a column holds numbers that no rule has changed, unless to missing."""
    profile, held = opened.profile.columns[name], opened.summaries[name].groups
    recoding = opened.selection.readings[name]
    if profile is None or recoding.recode or not np.isin(held.lows, profile.lows).all():
        return False
    return all(
        recoding.read(point) in (point, None) for point in recoding.points if point in profile.lows
    )
