"""Reading study.toml."""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from keyless._util.atomic import PathLike
from keyless.errors import KeylessError, suggest
from keyless.options.table import Table

FORMAT = 1

_EDGES = (list, 'a list of pairs, such as [["age", "income"]]')
_FIT_OPTIONS: dict[str, tuple[Any, str]] = {
    "population": (str, "a table's name in quotes"),
    "method": (str, "a name in quotes"),
    "score": (str, "a name in quotes"),
    "edges": _EDGES,
    "require": _EDGES,
    "forbid": _EDGES,
    "smoothing": ((int, float), "a number"),
    "bins": ((int, dict), "a number, or a table such as { age = [18, 30, 65] }"),
    "impossible": (list, 'a list of conditions, such as [{ age = "<16", job = "retired" }]'),
    "seed": (int, "a whole number"),
}


class Study(NamedTuple):
    """The tables of a study file, and the options that it sets for `fit`."""

    tables: dict[str, Table]
    options: dict[str, Any]


def is_study(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(".toml")


def read_study(path: PathLike) -> Study:
    """Read a study file, refusing with all its mistakes at once. Paths are relative to it."""
    file = Path(path).expanduser()
    try:
        entries = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise KeylessError(
            f"Cannot read {path}: {error.strerror}. Check its name, or write one with keyless init."
        ) from error
    except ValueError as error:
        raise KeylessError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from error
    if (version := entries.pop("format", FORMAT)) != FORMAT:
        raise KeylessError(
            f"{path} has format {version!r}, and this keyless reads {FORMAT}. Upgrade keyless."
        )
    sections = entries.pop("tables", None)
    mistakes = [mistake for entry in entries.items() if (mistake := _option_mistake(*entry))]
    if not sections or not isinstance(sections, dict):
        sections = {}
        mistakes.append('It has no tables. Give each a [tables.NAME] section with source = "FILE".')
    tables = {}
    for name, section in sections.items():
        try:
            tables[name] = _table(section, file.parent)
        except KeylessError as error:
            mistakes.append(f"[tables.{name}]: {error}")
    if mistakes:
        raise KeylessError("\n  ".join([f"Correct {path}:", *mistakes]))
    for name in entries.keys() & {"edges", "require", "forbid"}:
        entries[name] = [tuple(edge) for edge in entries[name]]
    return Study(tables, entries)


def _option_mistake(name: str, value: Any) -> str | None:
    if name not in _FIT_OPTIONS:
        return f"There is no option {name!r}. {suggest(name, [*_FIT_OPTIONS, 'tables', 'format'])}"
    kind, wanted = _FIT_OPTIONS[name]
    sound = isinstance(value, kind) and not isinstance(value, bool)
    if sound and kind is list:
        sound = all(
            isinstance(item, dict)
            if name == "impossible"
            else isinstance(item, list) and len(item) == 2
            for item in value
        )
    return None if sound else f"{name} must be {wanted}."


def _table(section: Any, folder: Path) -> Table:
    if not isinstance(section, dict) or not isinstance(section.get("source"), str):
        raise KeylessError('It names no file. Add source = "FILE".')
    for name in section.keys() & _FIT_OPTIONS.keys():
        raise KeylessError(f"{name} is an option of the fit. Move it above the first table.")
    source = section["source"]
    located = source if "://" in source else folder / Path(source).expanduser()
    section["source"] = located
    return Table(**section)
