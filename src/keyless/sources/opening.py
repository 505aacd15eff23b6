"""Choosing the engine for a table."""

from dataclasses import replace

import polars as pl

from keyless.codebook.column import items_of
from keyless.codebook.labels import name_key
from keyless.errors import KeylessError
from keyless.sources.files import type_text
from keyless.sources.frames import Frame, kind_of, load
from keyless.sources.memory import FrameSource
from keyless.sources.source import Field, Source
from keyless.spec import Table


def open_source(table: Table) -> Source:
    if table.table is not None:
        raise KeylessError("table is for a database, and this source is not one. Leave it out.")
    frame, fields, notes = load(table)
    return FrameSource(_without_words(frame, fields, table), fields, notes)


def _without_words(frame: Frame, fields: dict[str, Field], table: Table) -> Frame:
    """Type the columns that are text only because of words that the user declared missing."""
    renamed = {name_key(old): name_key(new) for old, new in table.rename.items()}
    missing = {name_key(name): items_of(codes) for name, codes in table.missing.items()}
    if not missing:
        return frame
    blanked = {}
    for name, dtype in frame.collect_schema().items():
        codes = missing.get(renamed.get(name_key(name), name_key(name)), [])
        words = [code.strip().lower() for code in codes if isinstance(code, str)]
        if words and dtype == pl.String and not fields[name].value_labels:
            text = pl.selectors.by_name(name).as_expr()
            is_word = text.str.strip_chars().str.to_lowercase().is_in(words)
            blanked[name] = pl.when(~is_word).then(text)
    if not blanked:
        return frame
    typed = type_text(frame.with_columns(**blanked), list(blanked))
    schema = typed.frame.collect_schema()
    for name in blanked:
        refusal = typed.ambiguous.get(name, "")
        fields[name] = replace(fields[name], kind=kind_of(schema[name]), refusal=refusal)
    return typed.frame
