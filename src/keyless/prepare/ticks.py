"""Tick boxes, and several ticks in one cell."""

import re
from collections import Counter, defaultdict

from keyless.codebook.labels import label_key, name_key, natural_order
from keyless.errors import listed
from keyless.io.source import ColumnProfile
from keyless.prepare.reasons import Reason
from keyless.prepare.recode import options_in
from keyless.prepare.summaries import ColumnSummary
from keyless.prepare.table import OpenTable

_UNTICKED = {"yes": "no", "y": "n", "1": "0", "true": "false", "checked": "unchecked"}
_UNTICKED |= {"selected": "not selected", "ja": "nein", "oui": "non", "x": "no", "on": "off"}
_MOST_OPTIONS = 60
_SEPARATORS = ";|,"


def read_ticks(opened: OpenTable, column: str) -> None:
    """Read a tick box's blank as no, and give each option of several ticks a column."""
    summary, rules = opened.summaries[column], opened.selection.readings[column]
    if (
        opened.is_meant(column)
        or rules.keep_missing
        or not (held := opened.profile.columns[column])
    ):
        return
    name = opened.selection.names[column]
    if blank := _unticked_label(name, summary, held, opened.profile.rows):
        opened.reread(column, blank=blank)
        opened.note(f"{name!r} is a tick box, so a blank is {blank!r}", "tick_box", column)
    elif found := _ticked_options(summary):
        separator, options = found
        taken = set(map(name_key, [*opened.selection.names, *opened.selection.names.values()]))
        made = {f"{name}_{option}": option for option in options}
        if taken.isdisjoint(map(name_key, made)):
            for new, option in made.items():
                opened.selection.names[new], opened.selection.readings[new] = new, rules
                opened.selection.used.append(new)
                opened.reread(new, blank="no", tick=[column, separator, option])
            del opened.summaries[column]
            opened.left_out[column] = Reason("ticks", f"holds several ticks, now {listed(made)}")


def _unticked_label(
    name: str, summary: ColumnSummary, held: ColumnProfile, rows: int
) -> str | None:
    """Return what a blank means, if a column holds nothing but one mark."""
    if summary.distinct != 1 or summary.rows < 2 or summary.dated or summary.counted:
        return None
    spaces = sum(n for text, n in zip(held.texts, held.rows, strict=False) if not text.strip())
    if not (blanks := rows - held.rows.sum() + spaces):
        return None
    [mark] = summary.labels
    key, others = label_key(mark), [label for label in summary.declared if label != mark]
    if others:
        return (
            others[0] if len(others) == 1 and re.match(r"(?i)no|un|false|0$", others[0]) else None
        )
    if (blank := _UNTICKED.get(key)) is not None:
        return blank.capitalize() if mark.istitle() and key != "x" else blank
    # An export may write the option itself. A constant with a few gaps is no tick box.
    is_option = key in label_key(name) or blanks >= 0.1 * (blanks + summary.rows)
    return "no" if summary.words and is_option and key not in _UNTICKED.values() else None


def _ticked_options(summary: ColumnSummary) -> tuple[str, list[str]] | None:
    """Return the separator and the options, if cells list any choice of a few options."""
    if summary.closed or summary.dated or summary.groups.size > _MOST_OPTIONS:
        return None
    text = "".join(summary.words)
    for separator in (mark for mark in _SEPARATORS if mark in text and "@" not in text):
        places, rows, spelling = defaultdict(set), Counter[str](), dict[str, str]()
        for cell in sorted(summary.labels):
            options = options_in(cell, separator)
            for place, option in enumerate(options):
                spelling.setdefault(key := label_key(option), option)
                places[key].add(place if options[1:] else None)
                rows[key] += int(summary.labels[cell].rows)
            if len(places) > _MOST_OPTIONS:
                break
        # In `Yes, often` and `Paris, France`, each part has its own place and is never alone.
        joined = [held for held in places.values() if held != {None}]
        free = sum(len(held) > 1 for held in joined)
        is_decimal = separator == "," and all(map(str.isdecimal, places)) and len(places) > 12
        repeats = len(rows) <= _MOST_OPTIONS and (summary.counted or rows.total() >= 5 * len(rows))
        if free >= max(2, 0.6 * len(joined)) and repeats and not (is_decimal or summary.bands):
            return separator, sorted(spelling.values(), key=natural_order)
    return None
