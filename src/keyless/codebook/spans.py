"""Ranges of numbers, as bands and conditions write them.

A span holds its low end and not its high end. An end that is to count the other way moves up to
the next float, so one comparison serves `[`, `(`, `<` and `<=` in every engine.
"""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import pairwise

from keyless.codebook.labels import label_text
from keyless.core.numbers import Unit as Unit

Span = tuple[float, float]

# Dates and times are held as days since 1970.
_EPOCH = datetime(1970, 1, 1)

_MOST_BANDS = 1_000
_PLAIN_MARKS = {0x2013: "-", 0x2014: "-", 0x2212: "-", 95: " "}
_DIGIT = re.compile("[0-9]")
_AMOUNT = (
    r"-?[$€£¥]? ?(?:inf|[0-9]{1,3}(?:[,' ][0-9]{3})+(?:\.[0-9]+)?|[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)"
    r"(?: ?(?:k|m|million|thousand)\b)?"
)
_MULTIPLES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ t][0-9]{2}:[0-9]{2}(?::[0-9]{2})?)?"
_UNITS = re.compile(
    r"\b(?:aged?s?|years?(?: old| of age)?|yrs?|y/?o|hours?|hrs?|minutes?|mins?|days?|weeks?"
    r"|months?|dollars?|euros?|usd|eur|gbp|kg|cm|km|miles?|people|persons?|employees|times"
    r"|per (?:year|month|week|day))\b\.?|[%$€£¥]"
)
TIME_UNIT = re.compile(r"(?<![a-z])(minute|min|hour|hr|day|week|month|year|yr)s?\b")
_ZERO = re.compile(r"none|nothing|never|zero|nil|no (?!answer|response|opinion|data|info|idea)\w+")
_UNDER = r"(?:<|under|below|less(?: than)?|fewer than|younger than|before)"
_OVER = r"(?:>|over|above|more(?: than)?|greater than|older than|after)"
_MORE = r"(?:more|older|over|above|higher|greater|later|up)"
_TO = r"(?:-|to|\.\.|through|thru|and|but)"
# Each form, with whether it holds its low and its high end. The commonest comes first.
_FORMS = [
    (r"={{0,2}} ?(?=(?P<high>.+)){low}", True, True),
    (r"\[ ?{low} ?[,;] ?{high} ?\]", True, True),
    (r"\[ ?{low} ?[,;] ?{high} ?[)\[]", True, False),
    (r"[(\]] ?{low} ?[,;] ?{high} ?\]", False, True),
    (r"\( ?{low} ?[,;] ?{high} ?\)", False, False),
    (rf"(?:from )?{{low}} ?{_TO}? ?{_UNDER} ?{{high}}", True, False),
    (rf"{_OVER} ?{{low}} ?(?:{_TO}|up to) ?{{high}}", False, True),
    (rf"(?:from |between )?{{low}} ?(?:{_TO}|up to) ?{{high}}", True, True),
    (r"(?:>=|at least|from) ?{low}", True, True),
    (rf"{{low}} ?(?:\+|plus|(?:or|and|&) {_MORE})", True, True),
    (rf"{_OVER} ?{{low}}", False, True),
    (r"(?:<=|at most|up to) ?{high}", True, True),
    (r"{high} ?(?:or|and|&) (?:less|fewer|younger|under|below|lower|earlier)", True, True),
    (rf"{_UNDER} ?{{high}}", True, False),
]  # fmt: skip


def just_above(value: float) -> float:
    """Return the end of a span that stops at `value` and holds it."""
    # Some databases refuse or flush the floats nearest to zero.
    return 1e-300 if value == 0 else math.nextafter(value, math.inf)


def is_point(span: Span) -> bool:
    return span[1] == just_above(span[0])


@lru_cache(maxsize=1 << 12)
def parse_span(text: str, unit: Unit = "number") -> Span | None:
    """Read `18-29`, `70 or older`, `$20k to < 40k`, `(34,44]`, `>=30` or a lone value."""
    plain = text.casefold().translate(_PLAIN_MARKS)
    plain = " ".join(_UNITS.sub("", plain.replace("≥", ">=").replace("≤", "<=")).split())
    if len(plain) > 80 or not _DIGIT.search(plain):
        return None
    value = _AMOUNT if unit == "number" else _DAY
    for form, holds_low, holds_high in _FORMS:
        if found := _pattern(form, value).fullmatch(plain):
            try:
                return _span(found.groupdict(), holds_low, holds_high, unit)
            except ValueError:
                return None
    return None


@cache
def _pattern(form: str, value: str) -> re.Pattern[str]:
    return re.compile(form.format(low=f"(?P<low>{value})", high=f"(?P<high>{value})"))


def _span(ends: dict[str, str], holds_low: bool, holds_high: bool, unit: Unit) -> Span | None:
    (low, after_low), (high, after_high) = (
        _extent(ends[end], unit) if end in ends else (far, far)
        for end, far in (("low", -math.inf), ("high", math.inf))
    )
    multiple = _MULTIPLES.get(ends.get("high", "").lstrip("0123456789., "), 1)
    if low > 0 and low * multiple < high:  # 20-40k
        low, after_low = low * multiple, just_above(low * multiple)
    span = (low if holds_low else after_low, after_high if holds_high else high)
    return span if span[0] < span[1] else None


def _extent(text: str, unit: Unit) -> Span:
    """Return the span of one written value. A day among times lasts until the next."""
    if unit != "number":
        value = (datetime.fromisoformat(text.upper()) - _EPOCH).total_seconds() / 86400
        return value, value + 1 if unit == "datetime" and ":" not in text else just_above(value)
    digits = re.sub(r"[,' ]|(k|m|million|thousand)$", "", text)
    value = float(f"{float(digits) * _MULTIPLES.get(text.lstrip('-0123456789., '), 1):.15g}")
    return value, value if math.isinf(value) else just_above(value)


def parse_condition(text: str, unit: Unit = "number") -> Span | None:
    """Read a span, or several that must all hold, such as `>=30 and <40`."""
    parts = [parse_span(part, unit) for part in re.split(r"(?:,|&|\band\b| ) *(?=[<>])", text)]
    spans = [span for span in parts if span]
    if len(spans) == len(parts):
        return parse_span(text, unit) or (max(s[0] for s in spans), min(s[1] for s in spans))
    return parse_span(text, unit)


def parse_bands(labels: Sequence[str]) -> dict[str, Span]:
    """Return the span of each label, in order, if the labels are bands; else nothing.

    A few words such as `Refused` may stand among them, and `None` is 0. Neighbours are made to
    meet: `18-29` runs up to 30, and 20 belongs to `20-30` rather than to `10-20`.
    """
    words = [label for label in labels if not _DIGIT.search(label)]
    if len(labels) > _MOST_BANDS or len(labels) - len(words) < max(len(words) - 1, 1):
        return {}
    numbered = [label for label in labels if label not in words]
    if len({frozenset(_time_units(label)) for label in numbered} - {frozenset()}) > 1:
        return {}
    spans = {}
    for label in numbered:
        span = None if re.match("0[0-9]{2}", label) else parse_span(label)
        if span is None:
            return {}
        spans[label] = span
    if all(map(is_point, spans.values())):
        return {}
    zeros = [word for word in words if _ZERO.fullmatch(word.casefold())]
    lowest, (start, end) = min(spans.items(), key=lambda item: item[1])
    if len(zeros) == 1 and end > just_above(0) and (start >= 0 or math.isinf(start)):
        spans |= {zeros[0]: (0, just_above(0)), lowest: (max(start, just_above(0)), end)}
    spans = dict(sorted(spans.items(), key=lambda item: item[1]))
    for first, second in pairwise(list(spans)):
        (low, high), (start, end) = spans[first], spans[second]
        if is_point((low, high)) and start == low:  # `0`, then `0-10`
            spans[second] = (high, end)
        elif high > just_above(start) or low == start:
            return {}
        elif start - high <= 1 + 1e-9 and not is_point((low, high)):
            spans[first] = (low, start)
    return spans


def _time_units(label: str) -> set[str]:
    """Bands in weeks and bands in months are on no one scale of numbers."""
    return {unit[0] + unit[1] * (unit[0] == "m") for unit in TIME_UNIT.findall(label.casefold())}


def value_text(value: float, unit: Unit = "number") -> str:
    """Write a number, or the date or time that it stands for."""
    if unit == "number":
        return label_text(0 if abs(value) < 1e-200 else float(f"{value:.12g}"))
    # Databases write "no end" as the last moment of 9999, which would round into the year 10000.
    first, last = ((end - _EPOCH) // timedelta(seconds=1) for end in (datetime.min, datetime.max))
    return label_text(_EPOCH + timedelta(seconds=min(max(round(value * 86400), first), last)))


def span_text(span: Span, integral: bool, unit: Unit = "number") -> str:
    """Write a span so that `parse_span` reads it back. `integral` says it holds no fractions."""
    low, high = span
    if integral:
        low, high = (end if math.isinf(end) else math.ceil(end) for end in span)
        high = high if math.isinf(high) or math.isinf(low) else just_above(high - 1)
    first, last = (value_text(end, unit) if math.isfinite(end) else "" for end in (low, high))
    if first == last:
        return first or "any"
    open_low, closed_high = (end == just_above(_rounded(end)) for end in (low, high))
    if not first:
        return f"<={last}" if closed_high else f"<{last}"
    if not last:
        return f">{first}" if open_low else f"{first}+"
    if open_low:
        return f"({first}, {last}{']' if closed_high else ')'}"
    if closed_high:
        return f"{first}-{last}" if unit == "number" and low >= 0 else f"{first} to {last}"
    return f"{first} to <{last}"


def _rounded(value: float) -> float:
    return 0.0 if abs(value) < 1e-200 else float(f"{value:.15g}")
