"""Values as text: the marks that divide a flag's value, and TOML."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

# A backslash makes a mark part of a name or label.
_UNESCAPED = r"(?<!\\)"


def escaped(value: object, marks: str) -> str:
    return re.sub(f"[{marks}]", r"\\\g<0>", "" if value is None else str(value))


def plain(text: str) -> str:
    return re.sub(r"\\([,:;=<>])", r"\1", text)


def joined(items: Iterable[object]) -> str:
    return ",".join(escaped(item, ",") for item in items)


def split(text: str, mark: str) -> list[str]:
    """Split at each match of a pattern. The parts keep their backslashes."""
    return [part.strip() for part in re.split(_UNESCAPED + mark, text)]


def split_pair(text: str, mark: str) -> tuple[str, str]:
    """Return the name before the first mark, and the rest. Raise `ValueError` without them."""
    name, rest = re.split(_UNESCAPED + mark, text, maxsplit=1)
    if not name.strip():
        raise ValueError(text)
    return plain(name.strip()), rest.strip()


def split_condition(text: str) -> tuple[str, str]:
    """Split `sex=male`, or `age>=18`, into a column and its condition."""
    return split_pair(text, "(?:=|(?=[<>]|!=))")


def toml_key(*path: object) -> str:
    return ".".join(k if re.fullmatch(r"[A-Za-z0-9_-]+", k) else toml(k) for k in map(str, path))


def toml(value: Any) -> str:
    """Write a value on one line. TOML has no None, and an empty label stands for it."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml_key(k)} = {toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, float):
        return str(value)
    text = json.dumps("" if value is None else value, ensure_ascii=False, default=str)
    return text.replace("\x7f", "\\u007f")
