"""When two names or labels are the same, and in what order labels come."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

# A leading zero marks a code such as a postcode, which is not the number that it spells.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+][0-9]{1,2})?")
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.0*)?")
# Between digits a space matters: `q1 1` is not `q11`.
_IDLE_SPACE = re.compile(r"(?<![0-9]) | (?![0-9])")
_DIGITS = re.compile(r"([0-9]{1,30})")


@lru_cache(maxsize=1 << 14)
def name_key(name: str) -> str:
    """Return what is left of a column's name without case, spaces and separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    spaced = re.sub(r"[\s_]+|(?<=\w)[.\-](?=\w)", " ", folded)
    return _IDLE_SPACE.sub("", spaced) or name


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Return a name as some names spell it, forgiving case and spacing."""
    near = [other for other in names if name_key(other) == name_key(name)]
    return name if name in near else next(iter(near), None)


def matches(pattern: str, name: str) -> bool:
    """Whether a name is the one written, or fits it as a pattern such as `q5_*`."""
    return name_key(pattern) == name_key(name) or fnmatchcase(name.casefold(), pattern.casefold())


def label_text(value: object) -> str:
    """Write a cell's value as a label."""
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real | Decimal):
        return label_text(float(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def as_number(text: str) -> float | None:
    """Return the number that a label spells, if it is one."""
    return float(text) if _NUMBER.fullmatch(text) else None


def label_key(value: object) -> str:
    """Return what labels share when they differ only in case, spacing or `1` against `1.0`."""
    return _fold(value if isinstance(value, str) else label_text(value))


@lru_cache(maxsize=1 << 16)
def _fold(label: str) -> str:
    text = label_text(label)
    if _WHOLE.fullmatch(text):
        return text.partition(".")[0].lstrip("+")
    number = as_number(text)
    if number is not None:
        return label_text(number)
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _IDLE_SPACE.sub("", re.sub(r"(?<=[^\W\d])\.$", "", folded).replace("_", " ")) or folded


def natural_order(label: str) -> tuple[float, list[str | int], str]:
    """Sort numbers by value, then words with `item 2` before `item 10`."""
    number = float(label) if _DIGITS.fullmatch(label) else as_number(label)
    parts = _DIGITS.split(label.casefold())
    return (
        np.inf if number is None else number,
        [int(part) if place % 2 else part for place, part in enumerate(parts)],
        label,
    )
