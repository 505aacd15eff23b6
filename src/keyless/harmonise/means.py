"""The population table's own mean of each number within each level of each other column.

Bins hide that one group's top earners earn more than another's, so a mean that the table can
give outright is kept and not rebuilt from them.
"""

from collections.abc import Mapping

import numpy as np

from keyless.codebook import Column
from keyless.core.rows import Rows
from keyless.harmonise.intake import Intake

GroupMeans = dict[str, dict[str, list[float | None]]]

_MOST_ROWS = 2_000_000
_MOST_LEVELS = 200
_MOST_WORK = 2e8
_SMALL_WORK = 3e6
# The mean of fewer rows would come close to publishing them.
_LEAST_ROWS = 5


def worth_summing(intake: Intake, names: Mapping[Column, str]) -> dict[Column, str]:
    """Choose the numbers to keep means of, given each column's name in the table."""
    whole = _complete(intake, names)
    work = intake.profile.rows * sum(1 < column.size <= _MOST_LEVELS for column in whole)
    numbers = {
        column: names[column]
        for column in whole
        if column.numeric
        and (column.binned or work * len(whole) <= _SMALL_WORK)
        and _is_as_read(intake, names[column])
    }
    return (
        numbers if intake.profile.rows <= _MOST_ROWS and work * len(numbers) <= _MOST_WORK else {}
    )


def group_means(intake: Intake, names: Mapping[Column, str], rows: Rows) -> GroupMeans:
    """Return means by number, then by grouping column, for columns with no missing cells.

    `rows` have the columns of `names`, and the sums of those that `worth_summing` chose.
    """
    if rows.sums is None:
        return {}
    sums = dict(zip(worth_summing(intake, names), rows.sums, strict=True))
    whole = _complete(intake, names)
    means: GroupMeans = {number.name: {} for number in sums}
    for group, codes in zip(names, rows.codes, strict=True):
        if group not in whole or not 1 < group.size <= _MOST_LEVELS or codes.max() >= group.size:
            continue
        levels = codes.astype(np.intp)
        counts, weights = (
            np.bincount(levels, by, group.size) for by in (rows.counts, rows.weights)
        )
        for number in (number for number in sums if number is not group):
            totals = np.bincount(levels, sums[number], group.size)
            means[number.name][group.name] = [
                float(f"{total / weight:.11g}") if count >= _LEAST_ROWS else None
                for total, weight, count in zip(totals, weights, counts, strict=True)
            ]
    return means


def _complete(intake: Intake, names: Mapping[Column, str]) -> list[Column]:
    holdings = {column: intake.holdings[name] for column, name in names.items()}
    return [
        c for c, held in holdings.items() if not held.missing and not (c.numeric and held.words)
    ]


def _is_as_read(intake: Intake, name: str) -> bool:
    """Whether a column holds numbers that no rule has changed."""
    profile, held = intake.profile.columns[name], intake.holdings[name].groups
    reading = intake.selection.readings[name]
    if profile is None or not np.array_equal(np.sort(profile.lows), held.lows):
        return False
    return all(reading.read(point) == point for point in reading.points if point in held.lows)
