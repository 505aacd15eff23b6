"""What `keyless init` guesses from names and profiles. A fit never guesses these."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keyless.codebook.labels import name_key
from keyless.errors import KeylessError
from keyless.prepare.align import check_codings
from keyless.prepare.levels import build_column
from keyless.prepare.matching import Holders
from keyless.prepare.names import meaning, names_a_count, names_a_weight
from keyless.prepare.summaries import ColumnSummary
from keyless.prepare.table import OpenTable
from keyless.prepare.unfit import holds_figures

_NINES = re.compile(r"9+[789]")


def weight_columns(opened: OpenTable) -> list[str]:
    """Return the columns that could be a survey weight."""
    return [name for name in _amounts(opened) if names_a_weight(name)]


def weighs_bodies(opened: OpenTable, column: str) -> bool:
    """Whether a column called weight is more likely in kilograms or pounds."""
    groups = opened.summaries[column].groups
    measured = any(re.search("height|bmi", name, re.IGNORECASE) for name in opened.summaries)
    bodily = 45 < np.average(groups.means, weights=groups.weights) < 220 and groups.highs[-1] < 700
    return name_key(column) in ("weight", "wt") and (measured or bool(bodily))


def count_columns(opened: OpenTable) -> list[str]:
    """Return the columns that could be counts, if each row is about one group of people."""
    named = [name for name in _amounts(opened) if names_a_count(name)]
    sizes = [
        summary.distinct + bool(summary.missing)
        for name, summary in opened.summaries.items()
        if name not in named and not holds_figures(summary)
    ]
    cells = float(np.prod(sizes, dtype=float))
    return named if sizes and opened.profile.rows <= cells <= 4 * opened.profile.rows else []


def _amounts(opened: OpenTable) -> list[str]:
    return [
        name
        for name, summary in opened.summaries.items()
        if summary.groups.size
        and not (summary.words or summary.dated)
        and summary.groups.lows[0] >= 0
    ]


def missing_codes(summary: ColumnSummary) -> list[int]:
    """Return codes such as -1 and 999 that stand apart from a column's other numbers."""
    groups = summary.groups
    if summary.dated or groups.size < 3:
        return []
    single = (groups.lows == groups.highs) & (groups.lows % 1 == 0)
    below, above = groups.lows < 0, groups.lows > 0
    codes = []
    # A scale such as -2 to 2 runs through zero.
    scale = 0 in groups.lows and groups.highs[-1] <= 3 * -groups.lows[0] <= 30
    if single[below].all() and below.sum() <= 5 and above.sum() > 1 and not scale:
        codes = [
            int(v) for v in groups.lows[below] if re.fullmatch(r"-(.|9+.|77+|88+)", str(int(v)))
        ]
    top = groups.size
    while top > 2 and single[top - 1] and _NINES.fullmatch(str(int(groups.lows[top - 1]))):
        top -= 1
    if top < groups.size and groups.lows[top] > 1.5 * groups.highs[top - 1]:
        codes += [int(value) for value in groups.lows[top:]]
    return codes


def same_meanings(open_tables: Sequence[OpenTable]) -> dict[str, Holders]:
    """Group the columns whose names mean the same, with at most one from each table."""
    by_name: dict[str, int] = defaultdict(int)
    for opened in open_tables:
        for column in _usable(opened):
            by_name[name_key(column)] += 1
    groups: dict[str, Holders] = defaultdict(list)
    for opened in open_tables:
        # Names that are shared as they stand, then the plainest, claim a meaning first.
        for column in sorted(_usable(opened), key=lambda c: (-by_name[name_key(c)], len(c), c)):
            claimed = opened in dict(groups[meaning(column)])
            groups[f" {name_key(column)}" if claimed else meaning(column)].append((opened, column))
    return {name.strip(): holders for name, holders in groups.items() if len(holders) > 1}


def _usable(opened: OpenTable) -> list[str]:
    return [column for column in opened.summaries if column not in opened.left_out]


def agree(first: ColumnSummary, second: ColumnSummary) -> bool:
    """Whether a fit would accept two columns as one."""
    try:
        check_codings(build_column("", [first, second]), [first, second])
    except KeylessError:
        return False
    return True
