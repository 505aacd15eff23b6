"""One column's levels."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keyless._util.threads import cached
from keyless.codebook.labels import label_key, label_text
from keyless.codebook.numbers import Numbers
from keyless.codebook.spans import Span, Unit, is_point, parse_condition, value_text
from keyless.core.rows import Codes, Floats
from keyless.errors import KeylessError, listed, suggest

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Column:
    """A column's levels, and what a user may call them.

    Attributes:
        ordered: Whether the order of the levels is known to mean something.
        spans: For numbers and bands, the span of each level. Levels of words such as "missing"
            come after these, and have none.
        numbers: For numbers and dates, where they lie inside each level.
    """

    name: str
    labels: tuple[str, ...]
    ordered: bool = False
    spans: tuple[Span, ...] = ()
    numbers: Numbers | None = None

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def numeric(self) -> bool:
        return self.numbers is not None

    @property
    def unit(self) -> Unit:
        return self.numbers.unit if self.numbers else "number"

    @cached
    def binned(self) -> bool:
        """Whether some level stands for a range of numbers."""
        return not all(map(is_point, self.spans))

    @property
    def means(self) -> Floats:
        """The mean of each level; NaN for a level of words."""
        return self._numbers().means

    @property
    def variances(self) -> Floats:
        return self._numbers().variances

    def _numbers(self) -> Numbers:
        if self.numbers is None:
            raise KeylessError(
                f"{self.name!r} holds the labels {listed(self.labels, 4)}, so it has no mean. "
                "Ask for its shares, or recode the labels to numbers."
            )
        return self.numbers

    def level(self, label: object) -> int | None:
        """Return the level with this label, forgiving case, spacing and `1.0` for `1`."""
        exact, folded = self._levels
        return exact.get(label if isinstance(label, str) else "", folded.get(label_key(label)))

    @cached
    def _levels(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {label: level for level, label in enumerate(self.labels)}
        return exact, {label_key(label): level for label, level in reversed(exact.items())}

    def likelihood(self, condition: object) -> Floats:
        """Return the share of each level that meets a condition.

        A condition is a label, a number, a range such as ">=30" or "30-39", or a list of which
        any may hold. An item after "!=" must not hold.
        """
        if isinstance(condition, str) and condition in self._levels[0]:
            return np.eye(1, self.size, self._levels[0][condition])[0, :]
        if isinstance(condition, tuple) and len(condition) == 2 and self.binned:
            self._refuse_pair(*map(label_text, condition))
        wanted, barred = split_condition(self.name, condition)
        shares = self._between(wanted) if wanted else np.ones(self.size)
        return (shares - self._meeting(barred)).clip(0, 1) if barred else shares

    def _refuse_pair(self, first: str, second: str) -> None:
        spans = [parse_condition(text, self.unit) for text in (first, second)]
        if all(span and span[1] - span[0] <= 1 for span in spans):
            raise KeylessError(
                f"({first}, {second}) for {self.name!r} could be two values or a range. Write "
                f"'{first} to {second}' or '[{first}, {second})' for a range, or a list for values."
            )

    def _between(self, items: list[object]) -> Floats:
        """Read [">=30", "<40"] as the range between them, since their union would say nothing."""
        texts = sorted(map(label_text, items)) if len(items) == 2 else []
        if [text[:1] for text in texts] == ["<", ">"]:
            upper, lower = (parse_condition(t, self.unit) if self.spans else None for t in texts)
            if upper and lower and lower[0] < upper[1]:
                return self.share((max(lower[0], upper[0]), min(lower[1], upper[1])))
            if (
                not (upper and lower)
                and (both := self._meeting(texts[:1]) * self._meeting(texts[1:])).any()
            ):
                return both
        return self._meeting(items)

    def _meeting(self, items: Sequence[object]) -> Floats:
        shares, spans = np.zeros(self.size), []
        for item in items:
            if (level := self.level(item)) is not None:
                shares[level] = 1
            elif self.spans and (span := parse_condition(label_text(item), self.unit)):
                if is_point(span) and not self.binned and span not in self.spans:
                    raise self._unknown(item)
                spans.append(span)
            else:
                shares = np.maximum(shares, self._compare(item))
        reached, inside = -np.inf, np.zeros(self.size)
        for low, high in sorted(spans):
            if high > (start := max(low, reached)):
                inside += self.share((start, high))
                reached = high
        return np.maximum(shares, inside).clip(0, 1)

    def share(self, span: Span) -> Floats:
        """Return the share of each level that lies in a span."""
        shares = (self._share_below(span[1]) - self._share_below(span[0])).clip(0, 1)
        if self.numbers and self.binned and not shares.any():
            # A value that the tables happen to lack is rare, not impossible.
            least, most = self.numbers.pieces[0, 1], self.numbers.pieces[-1, 2]
            if least <= span[0] <= most and (level := self.locate(span[0])) is not None:
                shares[level] = 1e-9
        return shares

    def overlap(self, span: Span) -> Floats:
        """Return the share of each level that a band covers. A band is never impossible."""
        if self.numbers is None:
            # A band that cuts a level covers some of it, even where no share can be told.
            lows, highs = np.array(self.spans).T
            start, end = np.ceil(span) if self._integral else span
            return np.pad((lows < end) & (start < highs), (0, self.size - len(lows))).astype(float)
        shares = self.share(span).round(9)
        if not shares.any() and (level := self.locate(span[0])) is not None:
            shares[level] = 1
        return shares

    @cached
    def _integral(self) -> bool:
        return all(end.is_integer() for span in self.spans for end in span if np.isfinite(end))

    def locate(self, value: float) -> int | None:
        """Return the level whose span holds a number."""
        level = bisect_right(self.spans, (value, np.inf)) - 1
        return level if level >= 0 and value < self.spans[level][1] else None

    def _compare(self, item: object) -> Floats:
        """Read a condition such as ">=good" on ordered labels."""
        found = re.fullmatch(r"([<>])(=?) ?(.+)", label_text(item))
        level = self.level(found[3]) if found else None
        if found is None or level is None:
            raise self._unknown(item)
        if not self.ordered:
            raise KeylessError(
                f"The labels of {self.name!r} have no known order, so {item!r} cannot be read. "
                f"List the labels that you mean, from {listed(self.labels)}."
            )
        beyond = (np.arange(self.size) - level) * (1 if found[1] == ">" else -1)
        ranked = np.arange(self.size) < (len(self.spans) or self.size)
        return ((beyond >= (0 if found[2] else 1)) & ranked).astype(float)

    def _unknown(self, item: object) -> KeylessError:
        advice = suggest(label_text(item), self.labels)
        if self.numeric and self.binned:
            example = value_text(self.spans[-1][0], self.unit) if len(self.spans) > 1 else "1"
            advice = f"Give a value or a range, such as '>={example}'."
        return KeylessError(f"Column {self.name!r} has no level {item!r}. {advice}")

    def _share_below(self, limit: float) -> Floats:
        if self.numbers:
            return self.numbers.share_below(limit)
        shares = np.zeros(self.size)
        for level, (low, high) in enumerate(self.spans):
            # Bands say nothing finer than whole numbers, taken to be evenly spread.
            start, end, cut = (
                np.ceil([low, high, limit]) if high - low > 1.5 else (low, high, limit)
            )
            if start < cut < end and np.isinf(end - start):
                raise KeylessError(
                    f"The condition on {self.name!r} cuts inside the open band "
                    f"{self.labels[level]!r}. Cut at the edge of a band: {listed(self.labels)}."
                )
            shares[level] = (cut - start) / (end - start) if start < cut < end else cut >= end
        return shares

    def values(self, codes: Codes, uniforms: Floats) -> pl.Series:
        """Return a label for each code, or a number or date drawn inside its bin."""
        import polars as pl

        if self.numbers is None:
            return labelled(codes, self.labels).alias(self.name)
        values = pl.Series(self.name, self.numbers.draw(codes, uniforms), nan_to_null=True)
        if self.unit == "date":
            return values.cast(pl.Int32).cast(pl.Date)
        if self.unit == "datetime":
            return as_times(values)
        return values.cast(pl.Int64) if self.numbers.decimals == 0 else values

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "name": self.name,
            "labels": list(self.labels),
            "ordered": self.ordered,
            "spans": _plain(self.spans),
        }
        if self.numbers:
            stored["numbers"] = {name: _plain(getattr(self.numbers, name)) for name in _ARRAYS}
            stored["numbers"] |= {"decimals": self.numbers.decimals, "unit": self.unit}
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Column:
        numbers = None
        if held := stored.get("numbers"):
            means, variances, pieces = (np.array(held[name], dtype=float) for name in _ARRAYS)
            numbers = Numbers(means, variances, pieces, held["decimals"], held["unit"])
        spans = tuple((float(low), float(high)) for low, high in stored["spans"])
        return cls(stored["name"], tuple(stored["labels"]), stored["ordered"], spans, numbers)


_ARRAYS = ("means", "variances", "pieces")


def as_times(days: pl.Series) -> pl.Series:
    """Turn days since 1970 into times, to the second."""
    import polars as pl

    return ((days * 86400).round().cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))


def labelled(codes: np.ndarray, labels: Sequence[str]) -> pl.Series:
    """Return an Enum from positions in `labels`, of which -1 is null."""
    import polars as pl

    kind = pl.Enum(list(dict.fromkeys(labels)))
    if len(kind.categories) < len(labels) or not labels:
        return pl.Series([*labels, None], dtype=kind).gather(codes)
    unsigned = np.min_scalar_type(len(labels))
    is_as_wide = codes.itemsize == unsigned.itemsize
    physical = pl.Series(codes.view(unsigned) if is_as_wide else codes.astype(unsigned))
    if codes.min(initial=0) < 0:
        physical = physical.set(pl.Series(codes < 0), None)
    return physical.cat.to(kind)


def items_of(value: Any) -> list[Any]:
    """Return the items of a list, or a lone value as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if several else [value]


def split_condition(name: str, condition: object) -> tuple[list[object], list[object]]:
    """Return the items of a condition of which one must hold, and those of which none may."""
    wanted: list[object] = []
    barred: list[object] = []
    for item in items_of(condition):
        if isinstance(item, str) and item.lstrip().startswith("!="):
            barred.append(item.lstrip()[2:].strip())
        else:
            wanted.append(item)
    if not wanted and not barred:
        raise KeylessError(f"The condition on {name!r} is an empty list. Give a label or a range.")
    return wanted, barred


def _plain(values: Any) -> Any:
    """Return nested lists, with the floats that JSON lacks written as text."""
    array = np.array(values, dtype=float)
    plain = array.astype(object)
    plain[~np.isfinite(array)] = [str(value) for value in array[~np.isfinite(array)]]
    return plain.tolist()
