"""What one table holds in one column, once its cells are read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from keyless._util.threads import cached
from keyless.codebook.labels import as_number, label_text, natural_order
from keyless.codebook.ordinal import NOT_ASKED
from keyless.codebook.spans import Span, is_point, parse_bands, parse_span, value_text
from keyless.core.rows import Floats, Indices
from keyless.io.files.spellings import is_outline
from keyless.io.source import ColumnProfile, Field, TableProfile, Value
from keyless.prepare.recode import MISSING_LABEL, RecodeRules

# Whole numbers with up to so many values keep them as levels.
FEW_VALUES = 24

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9:]{5,8})?")


class NumberGroups(NamedTuple):
    """Groups of numbers, ascending. In most, the lowest and highest are the same value."""

    lows: Floats
    highs: Floats
    means: Floats
    rows: Floats
    weights: Floats

    @classmethod
    def joined(cls, parts: Iterable["NumberGroups"]) -> "NumberGroups":
        """Put groups in order, merging those with the same ends."""
        held = np.concatenate(list(parts), axis=1)
        lows, highs, means, rows, weights = held.take(np.lexsort(held[1::-1]), axis=1)
        fresh = (lows[1:] != lows[:-1]) | (highs[1:] != highs[:-1])
        if fresh.all():
            return cls(lows, highs, means, rows, weights)
        starts = np.flatnonzero(np.append(True, fresh))
        sums, rows, weights = (np.add.reduceat(a, starts) for a in (means * weights, rows, weights))
        lows, highs = lows[starts], highs[starts]
        return cls(lows, highs, (sums / weights).clip(lows, highs), rows, weights)

    @property
    def size(self) -> int:
        return len(self.lows)

    @property
    def exact(self) -> bool:
        return not (self.size and np.count_nonzero(self.lows != self.highs))

    @property
    def integral(self) -> bool:
        return not any(np.count_nonzero(np.rint(end) != end) for end in self[:2] if len(end))

    def take(self, index: np.ndarray | slice) -> "NumberGroups":
        lows, highs, means, rows, weights = self
        return NumberGroups(lows[index], highs[index], means[index], rows[index], weights[index])

    def weighing(self, total: float) -> "NumberGroups":
        """Scale the weights to a total."""
        return NumberGroups(*self[:4], self.weights * (total / self.weights.sum()))


NO_GROUPS = NumberGroups(*np.empty((5, 0)))


class LevelGroups(NamedTuple):
    """Groups of numbers, each in one of `bins` levels."""

    groups: NumberGroups
    levels: Indices
    bins: int

    @classmethod
    def joined(cls, parts: Sequence["LevelGroups"]) -> "LevelGroups":
        """Put groups in order of level, and then of their ends."""
        groups = NumberGroups(*np.concatenate([part.groups for part in parts], axis=1))
        whole = cls(groups, np.concatenate([part.levels for part in parts]), parts[0].bins)
        return whole.take(np.lexsort((groups.highs, groups.lows, whole.levels)))

    def take(self, index: np.ndarray) -> "LevelGroups":
        return LevelGroups(self.groups.take(index), self.levels[index], self.bins)

    def sums(self, values: Floats) -> Floats:
        """Add up, by level, a value of each group."""
        return np.bincount(self.levels, values, self.bins).astype(float, copy=False)


class Frequency(NamedTuple):
    rows: float
    weight: float


@dataclass(eq=False)
class ColumnSummary:
    """One table's values in one column, as numbers and as words.

    Attributes:
        size: The table's effective sample size.
        counted: Whether the table is a count table.
        missing: The number of rows that have no value.
        declared: Labels that the source or the user lists, in order, whether or not they occur.
        closed: Whether the user listed them, so that they are all there are.
        categorical: Whether the values are declared to be categories, even if they are numbers.
        skipped: Whether the question was not asked of some rows.
        outline: Whether the words are codes such as 1.1 and 1.10, which are not one number.
        scores: The file's numeric code of each label that has one.
    """

    table: str
    size: float
    counted: bool
    words: dict[str, Frequency] = field(default_factory=dict)
    groups: NumberGroups = NO_GROUPS
    missing: float = 0
    declared: tuple[str, ...] = ()
    ordered: bool = False
    closed: bool = False
    categorical: bool = False
    dated: bool = False
    keeps_missing: bool = False
    skipped: bool = False
    outline: bool = False
    scores: dict[str, float] = field(default_factory=dict)

    def add(self, word: str, rows: float, weight: float) -> None:
        if before := self.words.get(word):
            rows, weight = before.rows + rows, before.weight + weight
        self.words[word] = Frequency(rows, weight)

    @cached
    def rows(self) -> float:
        """The number of rows that have a value."""
        numbers = float(self.groups.rows.sum()) if self.groups.size else 0.0
        return float(sum(tally.rows for tally in self.words.values())) + numbers

    @cached
    def distinct(self) -> int:
        return len(self.words) + self.groups.size

    @cached
    def labels(self) -> dict[str, Frequency]:
        """The words, and the numbers written as labels."""
        if not self.groups.size:
            return self.words
        values, rows, weights = (
            part.tolist() for part in (self.groups.lows, self.groups.rows, self.groups.weights)
        )
        texts = (value_text(v, "datetime") if self.dated else label_text(v) for v in values)
        return dict(zip(texts, map(Frequency, rows, weights), strict=True)) | self.words

    @property
    def frequencies(self) -> list[float]:
        """The rows of each label, ascending. Two columns that name the same things share them."""
        return sorted([*self.groups.rows.tolist(), *(tally.rows for tally in self.words.values())])

    @cached
    def bands(self) -> dict[str, Span]:
        """The span of each label, if the labels are bands. Many lone numbers stay numbers."""
        if not self.words or self.dated:
            return {}
        held = self.labels if self.groups.size <= FEW_VALUES else self.words
        return parse_bands(list(dict.fromkeys([*held, *self.declared])))

    @cached
    def numbers(self) -> NumberGroups:
        """The numbers, unless they are a few among bands, as in `1`, `2`, `3+`."""
        return NO_GROUPS if any(map(is_point, self.bands.values())) else self.groups

    @property
    def extras(self) -> list[str]:
        """The words that are not bands, such as "refused"."""
        words = [word for word in self.words if word not in self.bands]
        return words + self.absences

    @property
    def absences(self) -> list[str]:
        """The levels that stand for cells with no value."""
        kept = bool(self.keeps_missing and self.missing)
        return [NOT_ASKED] * self.skipped + [MISSING_LABEL] * kept


def summarise(
    table: str,
    totals: TableProfile,
    counted: bool,
    held: Field,
    profile: ColumnProfile,
    recoding: RecodeRules,
    levels: Sequence[object] = (),
) -> ColumnSummary:
    """Read a column's profile. `levels` are those that the user lists."""
    summary = ColumnSummary(table, totals.weight**2 / totals.squares, counted, dated=recoding.dated)
    values: Sequence[Value] = profile.texts
    rows, weights, parts = profile.rows, profile.weights, []
    if held.kind != "text":
        groups = NumberGroups(profile.lows, profile.highs, profile.means, rows, weights)
        ruled = np.full(groups.size, bool(recoding.digits))
        if points := recoding.points:
            ruled |= np.isin(groups.means, points)
        for low, high in recoding.spans:
            ruled |= (low <= groups.means) & (groups.means < high)
        values, rows, weights = groups.means[ruled].tolist(), rows[ruled], weights[ruled]
        parts.append(groups.take(~ruled))
    for value, its_rows, weight in zip(values, rows.tolist(), weights.tolist(), strict=True):
        if (read := recoding.read(value)) is not None:
            label = read if isinstance(read, str) else label_text(read)
            summary.add(label, its_rows, weight)
    if recoding.blank is not None and (blanks := totals.rows - profile.rows.sum()):
        summary.add(recoding.blank, blanks, totals.weight - profile.weights.sum())
    if numbers := _take_numbers(summary):
        parts.append(NumberGroups(*np.array(numbers).T))
    if parts:
        summary.groups = NumberGroups.joined(parts)
    summary.missing = totals.rows - summary.rows
    summary.keeps_missing = recoding.keep_missing
    _declare(summary, held, recoding, levels)
    summary.categorical |= _are_codes(profile)
    return summary


def _are_codes(profile: ColumnProfile) -> bool:
    """Whether text is many repeated strings of digits, all of one length, as postcodes are."""
    texts = profile.texts
    many = 200 < len(texts) <= profile.rows.sum() / 1.2
    return many and all(text.isdecimal() and len(text) == len(texts[0]) > 3 for text in texts)


def _take_numbers(summary: ColumnSummary) -> list[tuple[float, ...]]:
    """Move the words that spell numbers, or that all spell dates, out of the words."""
    summary.outline = bool(summary.words) and is_outline(summary.words)
    if summary.outline or not summary.words:
        return []
    found = {word: value for word in summary.words if (value := as_number(word)) is not None}
    if not found and all(map(_DATE.fullmatch, summary.words)):
        spans = {word: parse_span(word, "date") for word in summary.words}
        found = {word: span[0] for word, span in spans.items() if span}
        summary.dated |= bool(found)
    elif not found and len(summary.words) > FEW_VALUES:  # `1 year`, `2 years`, ... `100 or more`
        points = {
            w: span[0] for w, span in parse_bands(list(summary.words)).items() if is_point(span)
        }
        found = points if len(points) > FEW_VALUES else {}
    return [(value, value, value, *summary.words.pop(word)) for word, value in found.items()]


def _declare(
    summary: ColumnSummary, held: Field, recoding: RecodeRules, levels: Sequence[object]
) -> None:
    """List the declared labels, in the terms that the reading leads to."""
    summary.categorical, summary.ordered = held.categorical or bool(levels), held.ordered
    raw: Sequence[Value] = held.levels
    if levels:
        summary.declared = tuple(dict.fromkeys(map(label_text, levels)))
        summary.ordered = summary.closed = True
        return
    if (
        held.value_labels
        and summary.words
        and summary.groups.size <= max(FEW_VALUES, len(summary.words))
    ):
        raw, summary.categorical = list(held.value_labels), True
        if summary.groups.size and held.kind != "text":
            # A scale may have labels only at its ends.
            raw = sorted(
                {*raw, *summary.groups.lows.tolist()}, key=lambda v: natural_order(label_text(v))
            )
    labels = (label_text(read) for value in raw if (read := recoding.read(value)) is not None)
    summary.declared = tuple(dict.fromkeys(labels))
    if held.value_labels and held.kind == "number" and not recoding.recode:
        coded = ((code, recoding.read(code)) for code in raw if not isinstance(code, str))
        summary.scores = {label_text(read): code for code, read in coded if read is not None}
