"""Questions that were not asked of those who gave some other answer: a survey's skip patterns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keyless.codebook import Column
from keyless.codebook.ordinal import NOT_ASKED
from keyless.codebook.spans import value_text
from keyless.core.rows import MISSING, Codes, Rows
from keyless.prepare.recode import MISSING_LABEL

_MOST_ANSWERS = 40
_LEAST_ROWS = 10
# The logarithms of the odds against a whole pattern, and one answer of it, being chance.
_PATTERN, _ANSWER = 14, 4.6
# A bit for each level, after none for a missing cell.
_BITS = np.append(0, 1 << np.arange(63))


class Skip(NamedTuple):
    """The question is blank for all who meet a condition on the `filter` column."""

    question: int
    filter: int
    condition: list[str]


def find_skips(columns: Sequence[Column], rows: Rows, questions: Sequence[int]) -> Iterator[Skip]:
    """Yield the answers that explain most blanks of some questions, outermost question first."""
    if not questions:
        return
    codes, counts = rows.codes.copy(), rows.observations
    for column, bands in rows.bands.items():  # A band goes as its first level.
        levels = np.r_[: bands.shape[1], (bands > 0).argmax(axis=1), MISSING]
        codes[rows.columns.index(column)] = levels[rows[column]]
    usable = np.array([columns[c].size <= _MOST_ANSWERS for c in rows.columns])
    for question in sorted(questions, key=lambda c: (counts @ (rows[c] == MISSING), c)):
        blank, found = rows[question] == MISSING, []
        left = blank.copy()
        while counts @ left >= _LEAST_ROWS and not blank.all():
            places = _could_filter(codes, usable, left, ~blank)
            tried = [
                (p, *_skipped(columns[rows.columns[p]], codes[p], rows, p, left, blank, counts))
                for p in places
            ]
            # Among equals, the first filter of a chain is the plainest.
            tried.sort(key=lambda t: (-counts @ t[1], NOT_ASKED in t[2]))
            if not tried or not tried[0][1].any():
                break
            place, explained, condition = tried[0]
            found.append(Skip(question, rows.columns[place], condition))
            left &= ~explained
        if counts @ left <= min(counts @ blank / 2, counts @ ~blank):
            yield from found
            codes[rows.columns.index(question), blank & ~left] = columns[question].size


def _could_filter(
    codes: Codes, usable: np.ndarray, blank: np.ndarray, answered: np.ndarray
) -> list[int]:
    """Return the columns in which some blank rows have a level that a few answered rows lack."""

    def bits(chosen: np.ndarray, most: int) -> np.ndarray:
        held = codes[kept[:, None], chosen[:: max(len(chosen) // most, 1)]]
        return np.asarray(_BITS.take(held + 1, mode="clip"))

    # Most columns of a wide table are ruled out by the first, smaller look.
    kept, blank, answered = np.flatnonzero(usable), np.flatnonzero(blank), np.flatnonzero(answered)
    for blanks, answers, share in ((24, 24, 0.0), (96, 384, 0.15)):
        seen = np.bitwise_or.reduce(bits(answered, answers), axis=1)
        kept = kept[(bits(blank, blanks) & ~seen[:, None] != 0).mean(axis=1) > share]
    return list(kept.tolist())


def _skipped(
    column: Column,
    codes: Codes,
    rows: Rows,
    place: int,
    left: np.ndarray,
    blank: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """Return the rows among `left` whose answer in a column nobody who was asked gave."""
    labels, slots = (*column.labels, NOT_ASKED), codes + 1
    asked, unasked = (np.bincount(slots, counts * m, len(labels) + 1)[1:] for m in (~blank, left))
    nonresponse = unasked[asked > 0].sum() / (asked.sum() + unasked[asked > 0].sum() + 1e-9)
    empty = (asked == 0) & (unasked * -math.log(nonresponse + 1e-9) > _ANSWER)
    empty &= np.array(labels) != MISSING_LABEL
    condition, explained = [], np.zeros(len(codes), bool)
    numbers = rows.values.get(rows.columns[place])
    if numbers is not None and (known := numbers[~blank & ~np.isnan(numbers)]).size:
        # Among numbers, a question goes to those between two limits.
        empty[: len(column.spans)] = False
        for sign, limit, beyond in (("<", known.min(), np.less), (">", known.max(), np.greater)):
            if counts @ (outside := left & beyond(numbers, limit)) >= _LEAST_ROWS:
                condition.append(sign + value_text(limit, column.unit))
                explained |= outside
    explained |= left & np.append(False, empty)[slots]
    for band in rows.bands.get(rows.columns[place], ()):
        empty[: len(band)] |= (band > 0) & empty[(band > 0).argmax()]
    condition += [labels[level] for level in np.flatnonzero(empty)]
    rate = counts @ left / (counts @ (left | ~blank))
    is_real = asked.any() and counts @ explained * -math.log(rate) > _PATTERN
    return explained & is_real, condition


def mark_skips(columns: Sequence[Column], rows: Rows) -> Rows:
    """Code as not asked each blank whose row's filter column says so."""
    waiting = [c for c in rows.columns if columns[c].skipped_by]
    if not waiting:
        return rows
    # The source's own counts of a sampled table know nothing of the new level.
    rows, changed = replace(rows, full=None), True
    while changed:  # A filter may itself not have been asked.
        changed = False
        for question in waiting:
            for source, levels in columns[question].skipped_by.items():
                if source in rows.columns:
                    skips = np.isin(np.arange(columns[source].size), levels)
                    bands = rows.bands.get(source, np.empty((0, len(skips))))
                    skips = np.r_[skips, bands @ ~skips == 0, False]
                    marked = (rows[question] == MISSING) & skips[rows[source].clip(MISSING)]
                    rows[question][marked] = columns[question].labels.index(NOT_ASKED)
                    changed |= bool(marked.any())
    return rows
