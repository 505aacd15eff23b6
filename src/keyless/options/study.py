"""Reading study.toml."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keyless._util.atomic import PathLike
from keyless._util.connections import is_connection
from keyless.errors import FileError, OptionError
from keyless.options.fit import FIT_OPTIONS
from keyless.options.option import Option, unknown_option
from keyless.options.table import TABLE_OPTIONS, Table
from keyless.options.words import toml

FORMAT = 1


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
        raise FileError(
            f"Cannot read {path}: {error.strerror}. Check its name, or write one with keyless init."
        ) from error
    except ValueError as error:
        raise FileError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from error
    if (version := entries.pop("format", FORMAT)) != FORMAT:
        raise FileError(
            f"{path} has format {version!r}, and this keyless reads {FORMAT}. Upgrade keyless."
        )
    sections = entries.pop("tables", None)
    options, mistakes = _checked("A study", entries, FIT_OPTIONS, "tables", "format")
    if not sections or not isinstance(sections, dict):
        sections = {}
        mistakes.append('It has no tables. Give each a [tables.NAME] section with source = "FILE".')
    tables = {}
    for name, section in sections.items():
        table, found = _table(section, file.parent)
        mistakes += [f"[tables.{name}]: {mistake}" for mistake in found]
        if table:
            tables[name] = table
    if mistakes:
        raise OptionError("\n  ".join([f"Correct {path}:", *mistakes]))
    return Study(tables, options)


def _checked(
    subject: str, entries: Mapping[str, Any], options: Mapping[str, Option[Any, Any]], *others: str
) -> tuple[dict[str, Any], list[str]]:
    """Return the sound entries, and what is wrong with the rest."""
    sound, mistakes = {}, []
    for name, value in entries.items():
        try:
            if name in options:
                sound[name] = options[name].check(value, toml)
            elif name in FIT_OPTIONS:
                mistakes.append(f"{name} is an option of the fit. Move it above the first table.")
            else:
                raise unknown_option(subject, name, [*options, *others])
        except OptionError as error:
            mistakes.append(str(error))
    return sound, mistakes


def _table(section: Any, folder: Path) -> tuple[Table | None, list[str]]:
    if not isinstance(section, dict) or not isinstance(source := section.pop("source", None), str):
        return None, ['It names no file. Add source = "FILE".']
    options, mistakes = _checked("A table", section, TABLE_OPTIONS, "source")
    if mistakes:
        return None, mistakes
    try:
        return Table(
            source if is_connection(source) else folder / Path(source).expanduser(), **options
        ), []
    except OptionError as error:
        return None, [str(error)]
