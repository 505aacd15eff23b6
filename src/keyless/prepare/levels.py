"""Deciding what kind a column is, and so its levels, from all the tables that hold it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from keyless.codebook import Column
from keyless.codebook.column import items_of
from keyless.codebook.condition import written_cuts
from keyless.codebook.labels import as_number, label_key, label_text, natural_order
from keyless.codebook.ordinal import NOT_ASKED, is_no_answer, scale_order
from keyless.codebook.spans import Unit, parse_condition
from keyless.errors import OptionError, TableError, listed
from keyless.prepare.names import names_a_code
from keyless.prepare.recode import MISSING_LABEL
from keyless.prepare.scales import (
    banded_column,
    binned_column,
    exact_column,
    pooled_numbers,
    public_values,
    unit_of,
)
from keyless.prepare.shapes import exact_numbers
from keyless.prepare.summaries import FEW_VALUES, ColumnSummary, NumberGroups

MOST_LEVELS = 10_000
_MOST_BINS = 1_000
# The choice of `bins` that keeps each number as a level.
UNBINNED = "levels"

_MOST_WORDS = 8
_FEW_FRACTIONS = 12


def build_column(
    name: str,
    summaries: Sequence[ColumnSummary],
    bins: Any = None,
    conditions: Iterable[object] = (),
    population: str | None = None,
    insisted: bool = False,
) -> Column:
    """Return the column that all its tables are coded into.

    Args:
        bins: The user's choice: a number of bins, their edges, or UNBINNED.
        conditions: Conditions on the column whose cuts must be edges.
        insisted: Whether `bins` was chosen for this column, and so holds even for codes.
    """
    if not all(h.bands or _holds_numbers(h) for h in summaries) or _is_ranked(summaries):
        return _label_column(name, summaries)
    words = _merged_labels(summaries, [word for h in summaries for word in h.extras])
    unit = unit_of(summaries)
    cuts = [cut for written in conditions for cut in written_cuts(name, written, unit)]
    if isinstance(bins, Sequence) and bins != UNBINNED:
        bins = [_edge(name, edge, unit) for edge in bins]
    if not any(summary.numbers.size for summary in summaries):
        return banded_column(name, summaries, words, cuts)
    groups = pooled_numbers(summaries)
    if not any(summary.bands for summary in summaries):
        if _is_chosen_by_value(name, summaries, groups, bins, insisted):
            return exact_column(name, summaries, words)
        if bins is None and _has_few_values(summaries, groups):
            if (public := public_values(summaries, groups)).size == groups.size:
                return exact_column(name, summaries, words)
            # A level would give a rare value away, so it shares the bin of the one below.
            bins = public[1:].tolist() or None
    if _are_codes(summaries):
        return _label_column(name, summaries)
    return binned_column(
        name, summaries, groups, words, None if bins == UNBINNED else bins, cuts, population
    )


def _holds_numbers(summary: ColumnSummary) -> bool:
    """Whether the values are numbers, perhaps with a few words such as "refused" among them."""
    if not summary.words or not summary.groups.exact:
        return True
    words, numbers = summary.words, summary.groups.size
    if summary.categorical or len(words) > _MOST_WORDS or len(words) >= numbers:
        return False
    # Beside `01234` or `2a`, the numbers are codes too.
    code = "^0[0-9]" if numbers > FEW_VALUES else "[0-9]"
    return not any(re.search(code, word) for word in words)


def _is_ranked(summaries: Sequence[ColumnSummary]) -> bool:
    """Whether a table declares numbers as categories, in an order other than their own."""
    for summary in summaries:
        if summary.ordered and not summary.bands:
            values = [as_number(label) for label in summary.declared]
            numbers = [value for value in values if value is not None]
            if numbers != sorted(numbers) or len(numbers) < len(values):
                return True
    return False


def _are_codes(summaries: Sequence[ColumnSummary]) -> bool:
    """Whether one table's numbers are too small to be what another's bands measure."""
    ends = [
        end for h in summaries for span in h.bands.values() for end in span if 0.5 < end < math.inf
    ]
    tops = [h.numbers.highs[-1] for h in summaries if 1 < h.numbers.size <= FEW_VALUES]
    return bool(ends) and min(tops, default=math.inf) < min(ends) - 1


def _is_chosen_by_value(
    name: str, summaries: Sequence[ColumnSummary], groups: NumberGroups, bins: Any, insisted: bool
) -> bool:
    """Whether the numbers are codes, or the user's `bins` leave each a level."""
    if not groups.exact or isinstance(bins, list):
        return False
    coded = any(h.categorical for h in summaries) or (groups.integral and names_a_code(name))
    if coded and not insisted:
        return True
    return bins is not None and bool(bins == UNBINNED or groups.size <= bins)


def _has_few_values(summaries: Sequence[ColumnSummary], groups: NumberGroups) -> bool:
    # A few rows say little about which values there can be.
    repeated = groups.size <= 6 or groups.rows.sum() >= 2 * groups.size
    few = groups.exact and groups.size <= (FEW_VALUES if groups.integral else _FEW_FRACTIONS)
    return few and (repeated or any(summary.counted for summary in summaries))


def _label_column(name: str, summaries: Sequence[ColumnSummary]) -> Column:
    held = [label for summary in summaries for label in _by_rows(summary)]
    held += [label for summary in summaries for label in summary.absences]
    declaring = sorted(summaries, key=lambda h: (not h.closed, not h.ordered, -len(h.declared)))
    declared = [label for summary in declaring for label in summary.declared]
    first = declaring[0].declared
    # An order that is only alphabetical was not chosen.
    chosen = declaring[0].ordered or any(h.declared != tuple(sorted(h.declared)) for h in summaries)
    labels = _merged_labels(summaries, declared + held, len(declared) if chosen else 0)
    ordered = declaring[0].ordered and {*labels[len(first) :]} <= {MISSING_LABEL, NOT_ASKED}
    if (
        not declaring[0].ordered
        and (scale := scale_order(labels))
        and (not chosen or scale == labels)
    ):
        labels, ordered = scale, True
    scored = [h.scores for h in summaries if h.scores]
    answers = [label for label in labels if not is_no_answer(label)] if scored else []
    # Tables must agree on the codes, which must rise with the levels.
    codes = [{scores.get(label) for scores in scored} for label in answers]
    scores = [code for found in codes if len(found) == 1 and (code := found.pop()) is not None]
    if len(scores) == len(answers) > 2 and scores == sorted(scores) and not names_a_code(name):
        labels = answers + list(filter(is_no_answer, labels))
        return Column(
            name, tuple(labels), ordered, scores=exact_numbers(scores, len(labels), "number")
        )
    return Column(name, tuple(labels), ordered)


def _by_rows(summary: ColumnSummary) -> list[str]:
    """Return the labels with the commonest first, which is the spelling that is kept."""
    tallies = summary.labels
    return sorted(tallies, key=lambda label: (-tallies[label].rows, label))


def _label_matcher(summaries: Sequence[ColumnSummary]) -> Callable[[str], str]:
    """Return what tells labels apart: case counts only where a table declares both spellings."""
    for summary in summaries:
        if summary.outline:
            return label_text
        if summary.closed and len(set(map(label_key, summary.declared))) < len(summary.declared):
            return label_text
    return label_key


def _merged_labels(
    summaries: Sequence[ColumnSummary], labels: list[str], declared: int = 0
) -> list[str]:
    """Keep one spelling of each label: the first `declared` in their order, then the rest."""
    key, spellings, fixed = _label_matcher(summaries), dict[str, str](), 0
    for place, label in enumerate(labels):
        spellings.setdefault(key(label), label)
        fixed = len(spellings) if place < declared else fixed
    kept = list(spellings.values())
    last = {label for summary in summaries for label in summary.absences}
    return kept[:fixed] + sorted(kept[fixed:], key=lambda w: (w in last, natural_order(w)))


def bin_choices(bins: Any) -> dict[str, Any]:
    """Check `bins`, and return its choices for single columns."""
    choices = {}
    for name, choice in bins.items() if isinstance(bins, Mapping) else [(None, bins)]:
        edges = items_of(choice)
        if isinstance(choice, Integral):
            sound = not isinstance(choice, bool) and 1 <= int(choice) <= _MOST_BINS
        elif name is None or choice is None or isinstance(choice, str):
            sound = choice is None if name is None else choice == UNBINNED
        else:
            sound = edges[:1] != [] and edges[0] is not choice and len(edges) <= _MOST_BINS
            choice = [edge for edge in edges if edge not in (math.inf, -math.inf)]
        if not sound:
            raise OptionError(
                f"bins cannot be {bins!r}. Give a number from 1 to {_MOST_BINS:,}, or for each "
                f"column a number, its edges or {UNBINNED!r}, as in {{'age': [18, 30, 65]}}."
            )
        if name is not None:
            choices[str(name)] = choice
    return choices


def _edge(name: str, edge: object, unit: Unit) -> float:
    span = parse_condition(label_text(edge), unit)
    if span is None or math.isinf(span[0]):
        raise TableError(f"bins has the edge {edge!r} for {name!r}. Give each edge as a {unit}.")
    return span[0]


def check_levels(column: Column, summaries: Sequence[ColumnSummary]) -> None:
    """Refuse too many levels, and values outside those that the user listed."""
    if column.size > MOST_LEVELS:
        raise TableError(
            f"Column {column.name!r} has {column.size:,} levels, and the limit is "
            f"{MOST_LEVELS:,}. Group its values with recode, or leave it out with columns."
        )
    for summary in (summary for summary in summaries if summary.closed):
        key = _label_matcher(summaries)
        known = set(map(key, summary.declared))
        if strays := sorted(label for label in summary.labels if key(label) not in known):
            raise TableError(
                f"Table {summary.table!r} has {listed(strays)} in {column.name!r}, which its "
                "levels do not list. Add them to levels, recode or missing."
            )
