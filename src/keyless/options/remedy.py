"""Showing the option that mends something, ready to paste."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from keyless.options.fit import FIT_OPTIONS
from keyless.options.table import TABLE_OPTIONS
from keyless.options.words import toml, toml_key


class Remedy(NamedTuple):
    """One setting in three spellings. As text it is three indented lines, to end a message."""

    python: str
    command: str
    study: str

    def __str__(self) -> str:
        places = ("in Python:      ", "in the command: ", "in a study file:")
        return "".join(f"\n  {place} {text}" for place, text in zip(places, self, strict=True))


def remedy(option: str, value: Any, table: str | None = None, held: Any = None) -> Remedy:
    """Spell an option of `fit`, or of a table. Without `table`, its flag is for every table.

    `held` is what the option has already. A flag or a line adds to that, but an argument must
    repeat it.
    """
    declared = (FIT_OPTIONS | TABLE_OPTIONS)[option]
    form = declared.form
    start = "" if table is None else table + (":" if form.by_column else "=")
    texts = [start + text for text in form.write(value)]
    # A value that starts with a dash would be taken for a flag.
    flags = (f"{declared.flag}{'=' if t.startswith('-') else ' '}{shlex.quote(t)}" for t in texts)
    # A dotted key can stand beside the entries that a study already has for other columns.
    entries = value if isinstance(value, Mapping) else {}
    lines = [f"{toml_key(option, column)} = {toml(entry)}" for column, entry in entries.items()]
    study = f"\n{' ' * 19}".join(lines) or f"{option} = {toml(value)}"
    whole = held | value if form.by_column and held else value
    return Remedy(f"{option}={whole!r}", " ".join(flags), study)
