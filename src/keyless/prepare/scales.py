"""The levels of a column of numbers or bands."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from keyless.codebook import Column
from keyless.codebook.labels import as_number, label_text
from keyless.codebook.spans import Span, Unit, is_point, just_above, span_text, value_text
from keyless.core.numbers import FEWEST, Numbers
from keyless.core.rows import Floats
from keyless.prepare.edges import choose_edges
from keyless.prepare.shapes import binned_numbers, decimals_of, exact_numbers, observed
from keyless.prepare.summaries import ColumnSummary, NumberGroups

# Whole numbers up to this are on any count's scale, whoever holds them.
_SMALL_COUNT = 10


def pooled_numbers(summaries: Sequence[ColumnSummary]) -> NumberGroups:
    return NumberGroups.joined(observed(h).weighing(h.size) for h in summaries if h.numbers.size)


def public_values(summaries: Sequence[ColumnSummary], groups: NumberGroups) -> Floats:
    """Return those of a column's few values that are nobody's own.

    They are the steps of a count or a rating, and runs of even steps that enough rows share.
    """
    values, gaps = groups.lows, np.diff(groups.lows)
    is_even = np.isclose(gaps[1:], gaps[:-1])
    is_step = (gaps == 1) | np.append(is_even, False) | np.append(False, is_even)
    runs = np.append(0, ~is_step[: len(gaps)]).cumsum()
    is_public = np.bincount(runs, groups.rows)[runs] >= FEWEST
    is_public |= (values % 1 == 0) & (np.abs(values) <= _SMALL_COUNT)
    # The rows of a count table, or of one as short as a printed table, are its categories.
    for summary in (h for h in summaries if h.counted or h.rows + h.missing < 4 * FEWEST):
        is_public |= np.isin(values, summary.numbers.lows)
    return np.asarray(values[is_public])


def unit_of(summaries: Sequence[ColumnSummary]) -> Unit:
    if not any(summary.dated for summary in summaries):
        return "number"
    return "date" if all(summary.groups.integral for summary in summaries) else "datetime"


def exact_column(name: str, summaries: Sequence[ColumnSummary], words: Sequence[str]) -> Column:
    """Give each number a level."""
    declared = (as_number(label) for summary in summaries for label in summary.declared)
    held = {value for summary in summaries for value in summary.groups.lows.tolist()}
    unit = unit_of(summaries)
    by_label = {
        label_text(value) if unit == "number" else value_text(value, unit): value + 0.0
        for value in sorted(held | {value for value in declared if value is not None})
    }
    values, labels = list(by_label.values()), (*by_label, *words)
    spans = tuple((value, just_above(value)) for value in values)
    return Column(name, labels, len(values) <= 120, spans, exact_numbers(values, len(labels), unit))


def binned_column(
    name: str,
    summaries: Sequence[ColumnSummary],
    groups: NumberGroups,
    words: Sequence[str],
    bins: int | Sequence[float] | None,
    cuts: Sequence[float],
    population: str | None,
) -> Column:
    """Bin the pooled `groups`, respecting `cuts` and the ends of every table's bands."""
    unit = unit_of(summaries)
    decimals = None if unit == "datetime" else decimals_of(groups)
    integral = decimals == 0
    bands = [_snapped(span, integral) for summary in summaries for span in summary.bands.values()]
    edges = [*cuts, *(end for span in bands for end in span if math.isfinite(end))]
    edges += bins if isinstance(bins, Sequence) else choose_edges(summaries, edges, bins)
    cells = _between(edges, integral)
    begins, ends = np.array(cells)[:, 0], np.array(cells)[:, 1]
    filled: np.ndarray = groups.lows.searchsorted(ends) > np.sort(groups.highs).searchsorted(begins)
    for low, high in sorted(bands, key=lambda span: span[1] - span[0]):
        inside = [i for i, cell in enumerate(cells) if low <= cell[0] and cell[1] <= high]
        if not filled[inside].any():
            filled[[i for i in inside if cells[i][1] > 0] or inside] = True
    used = [cell for cell, keep in zip(cells, filled, strict=True) if keep]
    # A stretch with no values joins the bin below, unless that is a spike.
    starts = [
        below[1] if is_point(below) or (integral and below[1] - below[0] == 1) else above[0]
        for below, above in pairwise(used)
    ]
    spans = tuple(pairwise([-math.inf, *starts, math.inf]))
    own = [observed(h) for h in summaries if h.table == population and h.numbers.size]
    numbers = binned_numbers(used, len(used) + len(words), [*own, groups], decimals, unit)
    labels = [span_text(span, integral, unit) for span in spans]
    labels[0] = _first_label(spans[0], used[0], groups, numbers)
    return Column(name, (*labels, *words), True, spans, numbers)


def _first_label(span: Span, used: Span, groups: NumberGroups, numbers: Numbers) -> str:
    """Say `18-24` rather than `<25` where the least value is a natural start, and a common one."""
    least, first = float(groups.lows[0]), groups.take(groups.means < span[1])
    integral, unit = numbers.decimals == 0, numbers.unit
    if math.isinf(span[1]):
        return span_text((numbers.least, span[1]), integral, unit)
    if first.size and first.rows[0] >= FEWEST:
        if first.size == 1 and first.exact:
            return value_text(least, unit)
        if least == 0 or (integral and 0 < least < 100):
            return span_text((least, span[1]), integral, unit)
    return span_text(span if first.size else (used[0], span[1]), integral, unit)


def banded_column(
    name: str, summaries: Sequence[ColumnSummary], words: Sequence[str], cuts: Sequence[float]
) -> Column:
    """Cut bands at each other's ends. Tables that agree on them keep their labels."""
    written = {span: label for h in reversed(summaries) for label, span in h.bands.items()}
    ends = [end for span in written for end in span if math.isfinite(end)]
    clash = _overlap(written)
    counts = all(abs(end - round(end)) < 1e-6 for end in ends)
    closed = [span for span in written if math.isfinite(span[1] - span[0])]
    integral = clash and counts and all(math.ceil(low) < math.ceil(high) for low, high in closed)
    named = {_snapped(span, integral): label for span, label in written.items()}
    # Only a closed band can be shared out between the two sides of a cut.
    inner = [math.ceil(cut) if counts else cut for cut in cuts]
    inner = [c for c in inner if any(math.ceil(low) < c < math.ceil(high) for low, high in closed)]
    cells = [
        cell
        for cell in _between([*ends, *inner], integral)
        if any(low <= cell[0] and cell[1] <= high for low, high in named)
    ]
    if cells[0] == (-math.inf, 0) and cells[0] not in named:  # `<5000` against `0-4999`
        del cells[0]
    kept = {} if _overlap(named) else named
    labels = [kept.get(cell) or span_text(cell, counts) for cell in cells]
    return Column(name, (*labels, *words), True, tuple(cells))


def _overlap(spans: Iterable[Span]) -> bool:
    return any(first[1] > second[0] for first, second in pairwise(sorted(spans)))


def _snapped(span: Span, integral: bool) -> Span:
    low, high = (float(math.ceil(end)) if integral and math.isfinite(end) else end for end in span)
    return low, high


def _between(edges: Sequence[float], integral: bool) -> list[Span]:
    distinct = {float(math.ceil(edge)) if integral else float(edge) for edge in edges}
    return list(pairwise([-math.inf, *sorted(distinct), math.inf]))
