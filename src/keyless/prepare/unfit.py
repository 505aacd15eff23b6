"""Columns that no model should hold: ids, free text, and the other figures of a count table."""

import re
from collections.abc import Sequence

from keyless.errors import listed
from keyless.prepare.levels import MOST_LEVELS
from keyless.prepare.names import names_a_code, names_a_measure, names_an_id
from keyless.prepare.personal import reason_to_hide
from keyless.prepare.reasons import ANOTHER_COUNT, FREE_TEXT, ID, LONG_CODES, TOO_MANY, Reason
from keyless.prepare.summaries import FEW_VALUES, ColumnSummary


def reason_to_leave(name: str, summaries: Sequence[ColumnSummary]) -> Reason | None:
    """Say why a column stays out of the model, if every table that holds it gives a reason.

    One table is enough if what it holds is private.
    """
    meant = any(summary.closed for summary in summaries)
    private = (
        reason_to_hide(name, summary, len(summaries) > 1) for summary in summaries if not meant
    )
    reasons = [_reason(name, summary, len(summaries) > 1) for summary in summaries]
    return next(filter(None, private), reasons[0] if all(reasons) else None)


def _reason(name: str, summary: ColumnSummary, shared: bool) -> Reason | None:
    rows, distinct = summary.rows, summary.distinct
    if (distinct <= FEW_VALUES or names_a_code(name)) and _has_lost_digits(summary):
        return LONG_CODES
    if summary.closed or summary.dated or distinct < 3 or summary.bands:
        return None
    if summary.counted:
        return ANOTHER_COUNT if not shared and holds_figures(summary) else None
    if names_an_id(name) and (distinct == rows or distinct > max(FEW_VALUES, rows / 5)):
        return ID
    coded = names_a_code(name)
    if not shared and distinct > MOST_LEVELS and (coded or len(summary.words) > FEW_VALUES):
        return _mixed(summary) or TOO_MANY
    if coded and not names_an_id(name):
        return ID if not shared and distinct >= max(FEW_VALUES, 0.95 * rows) else None
    if len(summary.words) > summary.groups.size:
        reason = _text_reason(summary, shared)
        return reason and (_mixed(summary) or reason)
    groups = summary.groups
    unique = groups.size and (groups.rows <= groups.highs - groups.lows + 1).all()
    in_a_run = unique and groups.integral and groups.highs[-1] - groups.lows[0] < 1.2 * rows
    return ID if in_a_run and rows >= 20 and not names_a_measure(name) else None


def _has_lost_digits(summary: ColumnSummary) -> bool:
    long = (value for value in summary.groups.lows.tolist() if abs(value) >= 2**53)
    return any(float(f"{value:.15g}") != value for value in long)


def _mixed(summary: ColumnSummary) -> Reason | None:
    """Explain a column of amounts such as `1,200` that a few words kept from being read."""
    words = sorted(word for word in summary.words if not re.fullmatch(r"[-$€£\d.,' %]+", word))
    if not 0 < len(words) <= 5 or max(map(len, words)) > 20:
        return None
    return Reason(
        "words_among_numbers",
        f"has {listed(words)} among its numbers, which you can list in missing",
    )


def _text_reason(summary: ColumnSummary, shared: bool) -> Reason | None:
    rows, distinct = summary.rows, summary.distinct
    lone = [word for word, tally in summary.words.items() if tally.rows == 1]
    wordy = sum(word.count(" ") for word in lone) >= 3 * len(lone)
    if not shared and len(lone) >= max(10, 0.8 * distinct) and wordy:
        return FREE_TEXT
    if distinct >= 10 and distinct >= (0.98 if shared else 0.9) * rows:
        return ID
    return TOO_MANY if not shared and distinct > max(50, rows / 2) else None


def holds_figures(summary: ColumnSummary) -> bool:
    """Whether numbers differ in every row, and are no run of ages or years."""
    groups = summary.groups
    if summary.words or summary.categorical or (groups.exact and groups.size < 0.8 * summary.rows):
        return False
    sparse = not groups.integral or groups.highs[-1] - groups.lows[0] > 20 * groups.size
    return bool(sparse and groups.size >= 0.5 * summary.rows)
