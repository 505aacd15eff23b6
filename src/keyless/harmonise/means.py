"""The population table's own mean of each number within each level of each other column.

Bins hide that one group's top earners earn more than another's, so a mean that the table can
give outright is kept and not rebuilt from them.
"""

from collections.abc import Mapping

import numpy as np

from keyless.codebook import Column
from keyless.core.rows import Floats
from keyless.harmonise.intake import Intake
from keyless.sources.source import Coding

GroupMeans = dict[str, dict[str, list[float | None]]]

_MOST_ROWS = 2_000_000
_MOST_LEVELS = 200
_MOST_WORK = 2e8
_SMALL_WORK = 3e6
_STEPS = 2000
# The mean of fewer rows would come close to publishing them.
_LEAST_ROWS = 5


def group_means(intake: Intake, codings: Mapping[Column, Coding]) -> GroupMeans:
    """Return means by number, then by grouping column, for columns with no missing cells."""
    holdings = {column: intake.holdings[coding.column] for column, coding in codings.items()}
    whole = [
        c for c, held in holdings.items() if not held.missing and not (c.numeric and held.words)
    ]
    groups = [column for column in whole if 1 < column.size <= _MOST_LEVELS]
    work = intake.profile.rows * len(groups)
    numbers = [c for c in whole if c.numeric and (c.binned or work * len(whole) <= _SMALL_WORK)]
    steps = {c: found for c in numbers if (found := _steps(intake, codings[c].column))}
    if not steps or intake.profile.rows > _MOST_ROWS or work * len(steps) > _MOST_WORK:
        return {}
    wanted = [*(codings[column] for column in groups), *(coding for coding, _ in steps.values())]
    rows = intake.source.rows(intake.scope, wanted)
    sums = {
        number: rows.mass * values[codes]
        for (number, (_, values)), codes in zip(
            steps.items(), rows.codes[len(groups) :], strict=True
        )
    }
    means: GroupMeans = {number.name: {} for number in steps}
    for group, codes in zip(groups, rows.codes, strict=False):
        if codes.max() >= group.size:
            continue
        levels = codes.astype(np.intp)
        counts, weights = (np.bincount(levels, by, group.size) for by in (rows.counts, rows.mass))
        for number in (number for number in steps if number is not group):
            totals = np.bincount(levels, sums[number], group.size)
            means[number.name][group.name] = [
                float(f"{total / weight:.11g}") if count >= _LEAST_ROWS else None
                for total, weight, count in zip(totals, weights, counts, strict=True)
            ]
    return means


def _steps(intake: Intake, name: str) -> tuple[Coding, Floats] | None:
    """Code a number in very fine steps, and give each one's mean; None if it was recoded."""
    profile, held = intake.profile.columns[name], intake.holdings[name].groups
    reading = intake.selection.readings[name]
    if profile is None or not np.array_equal(np.sort(profile.lows), held.lows):
        return None
    if any(reading.read(point) != point for point in reading.points if point in held.lows):
        return None
    evenly = np.linspace(0, held.size, _STEPS, endpoint=False).astype(int)
    starts = np.union1d(evenly, np.arange(held.size)[-_STEPS:])
    sums, weights = (np.add.reduceat(a, starts) for a in (held.means * held.weights, held.weights))
    edges = tuple(held.lows[starts[1:]].tolist())
    return Coding(name, edges=edges, codes=tuple(range(len(starts)))), sums / weights
