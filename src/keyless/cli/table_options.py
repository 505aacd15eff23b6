"""Reading options such as `--weight census=pwgtp` into tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from keyless.errors import KeylessError, suggest
from keyless.options import Table

_BY_COLUMN = ("rename", "recode", "missing", "where")
_LISTS = ("columns", "keep_missing", "cluster")


def apply_options(tables: Mapping[str, Table], **given: Sequence[str]) -> dict[str, Table]:
    """Return the tables with the command's options set on them."""
    changes: dict[str, dict[str, Any]] = {name: {} for name in tables}
    for option, texts in given.items():
        for text in texts:
            names, rest = _addressed(option, text, list(tables))
            for name in names:
                changes[name][option] = _merged(option, changes[name].get(option), rest)
    for name, options in changes.items():
        for option in options.keys() & set(_BY_COLUMN):
            options[option] = getattr(tables[name], option) | options[option]
    return {name: table.replace(**changes[name]) for name, table in tables.items()}


def pair(option: str, text: str, form: str, mark: str = "=") -> tuple[str, str]:
    """Split a value at a mark. `age>=18` is a column and its condition too."""
    left, found, right = text.partition(mark)
    if option in ("where", "impossible", "given"):
        start = min((text.index(sign) for sign in ("=", "<", ">", "!=") if sign in text), default=0)
        left, found, right = text[:start], "=", text[start:].removeprefix("=")
    if not (left.strip() and found):
        raise KeylessError(f"Cannot read --{option} {text!r}. Write it as {form}.")
    return left.strip(), right.strip()


def _addressed(option: str, text: str, names: list[str]) -> tuple[list[str], str]:
    """Return the tables that a value is for, and the rest of it."""
    marks = ":." if option in _BY_COLUMN else "="
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(tuple(name + mark for mark in marks)):
            return [name], text[len(name) + 1 :]
    start = text.partition("=")[0] if option in _BY_COLUMN else text
    if marks[0] in start:
        name = start.partition(marks[0])[0]
        raise KeylessError(
            f"--{option.replace('_', '-')} names the table {name!r}, and there is none. "
            f"{suggest(name, names)}"
        )
    return names, text


def _merged(option: str, earlier: Any, text: str) -> Any:
    """Add one value to what the option has so far."""
    if option in _LISTS:
        return [*(earlier or ()), *_items(text)]
    if option == "total":
        try:
            return float(text)
        except ValueError:
            raise KeylessError(f"--total needs a number, not {text!r}.") from None
    if option not in _BY_COLUMN:
        return text
    column, value = pair(option, text, "TABLE:COLUMN=VALUE")
    entries = dict(earlier or {})
    if option == "rename":
        entries[column] = value
    elif option == "recode":
        pairs = (pair(option, item, "TABLE:COLUMN=OLD:NEW,...", ":") for item in _items(value))
        entries[column] = entries.get(column, {}) | dict(pairs)
    else:
        entries[column] = entries.get(column, []) + (
            _items(value) if option == "missing" else [value]
        )
    return entries


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def conditions(texts: Sequence[str]) -> dict[str, object]:
    """Read each `--given COLUMN=CONDITION`. A column that is repeated gets a list."""
    found: dict[str, list[str]] = {}
    for text in texts:
        column, condition = pair("given", text, "COLUMN=LABEL, or a range such as 'age>=30'")
        found.setdefault(column, []).append(condition)
    return {column: items[0] if len(items) == 1 else items for column, items in found.items()}
