"""Finding the rows of a published table that only add up its other rows."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from keyless.codebook.labels import as_number, label_text
from keyless.codebook.spans import is_point, parse_span
from keyless.io.source import Coding, Profile, TableProfile, Value

_SURELY = re.compile(
    r"(grand |sub-?)?totals?|total,? (all .*|population|persons|people)|both sexes"
    r"|all (ages|persons|people|sexes|genders|races|regions|areas|groups|categories)"
    r"|insgesamt|ensemble|totaal|totale",
    re.IGNORECASE,
)
_PERHAPS = re.compile(r"(all|both|total|overall|persons|t|_t)\b.*|.*\btotal", re.IGNORECASE)
_MOST_LEVELS = 5_000
# A table with a weight but no count may still be a published one, if it is no larger than this.
MOST_WEIGHTED_ROWS = 50_000

# None stands for the blank cells.
Weights = dict[Value | None, float]


def weights_by_value(profile: Profile | None, total: float) -> Weights:
    """Return the weight of each value of a column that could hold totals; else nothing."""
    if profile is None or len(profile.rows) > _MOST_LEVELS or (profile.lows != profile.highs).any():
        return {}
    values: list[Value | None] = [*profile.texts, *profile.lows.tolist()]
    weights = dict(zip(values, profile.weights.tolist(), strict=True))
    blank = total - profile.weights.sum()
    return weights | ({None: blank} if blank > 1e-9 * total else {})


def describing(table: TableProfile) -> dict[str, None]:
    """Return the columns that say what a row is about, rather than give another figure for it."""
    held = {name: len(p.rows) for name, p in table.columns.items() if p and weights_by_value(p, 0)}
    texts = {name for name in held if (profile := table.columns[name]) and profile.texts}
    repeated = [name for name, size in held.items() if name in texts or size <= 0.6 * table.rows]
    return dict.fromkeys(repeated or held)


def dropping(column: str, values: list[Value | None]) -> Coding:
    """Return the filter that drops the rows with some values."""
    codes = {value: 0 for value in values if value is not None}
    return Coding(column, codes, codes=(1,), null=int(None not in values))


def find_totals(
    column: str,
    value_labels: Mapping[Value, str],
    whole: TableProfile,
    without: Callable[[Coding], TableProfile],
    counted: bool,
) -> list[Value | None]:
    """Return the values of a column that mark totals.

    Args:
        whole: The profile of the table, in the columns that say what a row is about.
        without: Profiles the same columns under one more filter.
        counted: Whether it is a count table, in which a label alone can be believed.
    """
    weights = weights_by_value(whole.columns[column], whole.weight)
    if len(weights) < 2:
        return []
    if counted:
        labels = {value: _label(value, value_labels) for value in weights}
        named = [value for value, label in labels.items() if _SURELY.fullmatch(label)]
        # "Total" beside a larger "Partial" is an answer, not a sum.
        largest = max((w for value, w in weights.items() if value not in named), default=0)
        if sum(weights[value] for value in named) < largest:
            named = []
        if found := named + _wider_bands(labels):
            return found
    value = max(weights, key=lambda value: weights[value])
    label, others = _label(value, value_labels), len(weights) - 1
    worded = bool(_PERHAPS.fullmatch(label)) and counted
    # Published figures are rounded one by one, so they need not add up exactly.
    slack = 0.005 * weights[value] if worded else min(others / 2, 1e-5 * weights[value])
    if others < 2 or abs(2 * weights[value] - whole.weight) > slack + 1e-12 * whole.weight:
        return []
    if worded:
        return [value]
    witnesses = _halved_columns(column, whole, without(dropping(column, [value])))
    is_named, is_nines = _SURELY.fullmatch(label), re.fullmatch("99+", label)
    if witnesses is None or not (counted or witnesses or is_named or is_nines):
        return []
    # A real level can hold half of a table of round numbers by chance.
    improbable = len(f"{weights[value]:.0f}".rstrip("0")) >= 4
    number = as_number(label)
    marked = value is None or (number is not None and number <= 0)
    coded = is_nines or (marked and witnesses)
    return [value] if improbable or (counted and coded) or is_named else []


def beside_parts(
    found: list[Value | None], value_labels: Mapping[Value, str], kept: Profile | None
) -> list[Value | None]:
    """Return the totals that a filter kept along with other values. Alone, they were chosen."""
    held = weights_by_value(kept, 0).keys()
    # A wide band is a total only while its own parts are kept, which `find_totals` sees.
    spans = {value: parse_span(_label(value, value_labels)) for value in found if value in held}
    sums = [value for value, span in spans.items() if span is None or is_point(span)]
    return sums if held - set(found) else []


def _label(value: Value | None, value_labels: Mapping[Value, str]) -> str:
    return "" if value is None else value_labels.get(value, label_text(value))


def _wider_bands(labels: Mapping[Value | None, str]) -> list[Value | None]:
    """Return the bands that hold several others, such as `65 and over` beside `65-69`."""
    if all(as_number(label) is not None or not label for label in labels.values()):
        return []
    spans = {value: span for value, label in labels.items() if (span := parse_span(label))}
    lows, highs = np.array(list(spans.values())).reshape(-1, 2).T
    return [
        value
        for value, (low, high) in spans.items()
        if not is_point((low, high)) and ((low <= lows) & (highs <= high)).sum() > 2
    ]


def _halved_columns(column: str, whole: TableProfile, rest: TableProfile) -> int | None:
    """Return how many other columns there are, if `rest` has half of each of their values."""
    halved = 0
    for name in whole.columns.keys() - {column}:
        before = weights_by_value(whole.columns[name], whole.weight)
        after = weights_by_value(rest.columns[name], rest.weight)
        if any(abs(2 * after.get(v, 0) - w) > 0.005 * w + 1e-6 for v, w in before.items()):
            return None
        halved += len(before) > 1
    return halved


def describe(column: str, values: list[Value | None]) -> str:
    shown = ", ".join("blank" if v is None else repr(label_text(v)) for v in values[:8])
    return f"rows where {column!r} is {shown} are totals of other rows, and are not counted"
