"""What `given`, `where` and `impossible` say about one column, parsed once.

A condition is a label, a number, a range such as ">=30" or "30-39", or a list of which any may
hold. An item after "!=" must not hold.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.codebook.column import Column, items_of
from keyless.codebook.labels import label_text
from keyless.codebook.ordinal import duration
from keyless.codebook.spans import Span, Unit, is_point, parse_condition, value_text
from keyless.core.partition import Partition
from keyless.core.rows import Floats
from keyless.errors import QuestionError, listed, suggest

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Condition:
    """The values of a column that meet a condition.

    Attributes:
        spans: For numbers and bands, the disjoint ranges in which it holds, ascending.
        words: By level, whether it holds, for the levels that have no span.
    """

    column: Column
    spans: tuple[Span, ...]
    words: Flags

    @classmethod
    def parse(cls, column: Column, written: object) -> "Condition":
        if isinstance(written, tuple) and len(written) == 2 and column.binned:
            _refuse_pair(column, *map(label_text, written))
        if isinstance(written, str) and written in column.labels:
            return _of_level(column, column.labels.index(written))
        wanted, barred = _split(column.name, written)
        found = _any(column, wanted) if wanted else ~_any(column, [])
        if sorted(label_text(item)[:1] for item in wanted) == ["<", ">"]:
            # The union of ">=30" and "<40" would say nothing, so they are a range.
            both = _item(column, wanted[0]) & _item(column, wanted[1])
            found = both if both.spans or both.words.any() else found
        return found & ~_any(column, barred) if barred else found

    def __invert__(self) -> "Condition":
        ends = [-math.inf, *(end for span in self.spans for end in span), math.inf]
        gaps = zip(ends[::2], ends[1::2], strict=True) if self.column.spans else ()
        words = ~self.words & (np.arange(self.column.size) >= len(self.column.spans))
        return Condition(self.column, tuple(gap for gap in gaps if gap[0] < gap[1]), words)

    def __and__(self, other: "Condition") -> "Condition":
        return ~(~self | ~other)

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(
            self.column, _joined([*self.spans, *other.spans]), self.words | other.words
        )

    @property
    def cuts(self) -> list[float]:
        return [end for span in self.spans for end in span if math.isfinite(end)]

    @cached
    def partition(self) -> Partition:
        """The column's levels, cut where the condition starts or stops holding."""
        return self.column.partition(self.cuts)

    def mask(self, partition: Partition) -> Floats:
        """Return 1 for each part that meets the condition, of a partition that has its cuts."""
        met = self.words[partition.levels]
        if self.column.spans:
            ends = [end for span in self.spans for end in span]
            met[: len(partition.lows)] = np.searchsorted(ends, partition.lows, "right") % 2 == 1
        return met.astype(float)

    @cached
    def met(self) -> Floats:
        """The mask of its own partition."""
        return self.mask(self.partition)

    @cached
    def shares(self) -> Floats:
        """The share of each level that meets the condition."""
        return np.minimum(self.partition.by_level(self.met), 1)

    @cached
    def is_vacuous(self) -> bool:
        """Whether everyone meets it."""
        return bool(min(self.shares.tolist()) >= 1)


def written_cuts(name: str, written: object, unit: Unit) -> list[float]:
    """Return the numbers at which a condition cuts, before its column has any levels."""
    items = [item for part in _split(name, written) for item in part]
    spans = (parse_condition(label_text(item), unit) for item in items)
    return [end for span in spans if span for end in span if math.isfinite(end)]


def _split(name: str, written: object) -> tuple[list[object], list[object]]:
    """Return the items of which one must hold, and those of which none may."""
    wanted, barred = list[object](), list[object]()
    for item in items_of(written):
        if isinstance(item, str) and item.lstrip().startswith("!="):
            barred.append(item.lstrip()[2:].strip())
        else:
            wanted.append(item)
    if not wanted and not barred:
        raise QuestionError(
            f"The condition on {name!r} is an empty list. Give a label or a range.", column=name
        )
    return wanted, barred


def _any(column: Column, items: Sequence[object]) -> Condition:
    if len(parts := [_item(column, item) for item in items]) == 1:
        return parts[0]
    words = np.any([np.zeros(column.size, bool), *(part.words for part in parts)], axis=0)
    return Condition(column, _joined(span for part in parts for span in part.spans), words)


def _joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    joined: list[Span] = []
    for low, high in sorted(span for span in spans if span[0] < span[1]):
        if joined and low <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(high, joined[-1][1]))
        else:
            joined.append((low, high))
    return tuple(joined)


def _item(column: Column, item: object) -> Condition:
    if (level := column.level(item)) is not None:
        return _of_level(column, level)
    span = parse_condition(label_text(item), column.unit) if column.spans else None
    if span is None:
        return _comparison(column, item)
    if is_point(span) and not column.binned and span not in column.spans:
        raise _unknown(column, item)
    if column.numbers and column.binned:
        # Among whole numbers, "<=39" is "<40".
        low, high = column.numbers.ceiling(np.array(span)).tolist()
        span = (low, high) if low < high else span
    return Condition(column, _joined([span]), np.zeros(column.size, bool))


@lru_cache(maxsize=4096)
def _of_level(column: Column, level: int) -> Condition:
    """Most conditions name one level, and working each out afresh takes longer than a query."""
    words = np.zeros(column.size, bool)
    words[level] = level >= len(column.spans)
    return Condition(column, _joined(column.spans[level : level + 1]), words)


def of_levels(column: Column, chosen: Flags) -> Condition:
    """Return the condition that holds in some whole levels."""
    spans = (column.spans[level] for level in np.flatnonzero(chosen[: len(column.spans)]))
    return Condition(column, _joined(spans), chosen & (np.arange(column.size) >= len(column.spans)))


def _comparison(column: Column, item: object) -> Condition:
    """Read a condition such as ">=good" on ordered labels."""
    found = re.fullmatch(r"([<>])(=?) ?(.+)", label_text(item))
    level = column.level(found[3]) if found else None
    if level is None and column.ordered and (span := duration(label_text(item))):
        return _lasting(column, span, item)
    if found is None or level is None:
        raise _unknown(column, item)
    if not column.ordered:
        raise QuestionError(
            f"The labels of {column.name!r} have no known order, so {item!r} cannot be read. "
            f"List the labels that you mean, from {listed(column.labels)}.",
            column=column.name,
        )
    beyond = (np.arange(column.size) - level) * (1 if found[1] == ">" else -1)
    return of_levels(column, (beyond >= (0 if found[2] else 1)) & column.has_rank)


def _lasting(column: Column, span: Span, item: object) -> Condition:
    """Read a condition such as "<3 months" on lengths of time in several units."""
    lows, highs = np.array([duration(label) or (np.nan, np.nan) for label in column.labels]).T
    # Neighbours share an end, so a band is judged by what lies inside it.
    inset = np.minimum((highs - lows.clip(0)) / 2, 0.01)
    first, last = (
        (span[0] <= end) & (end <= span[1]) for end in (lows.clip(0) + inset, highs - inset)
    )
    if np.isnan(lows).all() or (first != last).any():
        raise _unknown(column, item)
    return of_levels(column, first)


def _unknown(column: Column, item: object) -> QuestionError:
    advice = suggest(label_text(item), column.labels)
    if column.numeric and column.binned:
        example = value_text(column.spans[-1][0], column.unit) if len(column.spans) > 1 else "1"
        advice = f"Give a value or a range, such as '>={example}'."
    return QuestionError(
        f"Column {column.name!r} has no level {item!r}. {advice}", column=column.name
    )


def _refuse_pair(column: Column, first: str, second: str) -> None:
    spans = [parse_condition(text, column.unit) for text in (first, second)]
    if all(span and span[1] - span[0] <= 1 for span in spans):
        raise QuestionError(
            f"({first}, {second}) for {column.name!r} could be two values or a range. Write "
            f"'{first} to {second}' or '[{first}, {second})' for a range, or a list for values.",
            column=column.name,
        )
