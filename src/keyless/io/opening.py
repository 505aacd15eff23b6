"""Choosing the engine for a table."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from keyless._util.connections import is_postgresql
from keyless._util.forks import require_polars_threads
from keyless.codebook.column import items_of
from keyless.codebook.labels import matches
from keyless.core.notes import Note
from keyless.errors import OptionError
from keyless.io import printed
from keyless.io.extras import is_spark, needing
from keyless.io.files import type_text
from keyless.io.frames import Frame, PandasRows, kind_of, open_rows
from keyless.io.memory import FrameSource, reading_rows
from keyless.io.source import Field, Source
from keyless.io.stream import StreamSource, is_large
from keyless.options import Table


def open_source(table: Table) -> Source:
    require_polars_threads()
    if (database := _database(table)) is not None:
        if table.sheet is not None or table.encoding is not None:
            raise OptionError("sheet and encoding are for files. Leave them out.")
        if isinstance(table.count, dict):
            raise OptionError(
                "Counts side by side are read from files and frames. Export the table."
            )
        return database
    if table.table is not None:
        raise OptionError(
            "table is for a postgresql:// URL or a DuckDB file, and this source is neither. "
            "Check the source, or leave table out."
        )
    rows, fields, file = open_rows(table)
    notes: Sequence[Note] = file.notes if file else ()
    height = file.height if file else None if isinstance(rows, pl.LazyFrame) else rows.height
    categories, is_wide = {}, isinstance(table.count, dict)
    if not isinstance(rows, PandasRows):
        frame = rows
    elif is_wide:
        frame = pl.DataFrame([rows.get_column(name) for name in fields])
    else:
        frame, categories = rows.frame, dict(rows.categories)
    frame = _retyped(frame, fields, table)
    if is_wide or (height is not None and height * len(fields) <= printed.MOST_CELLS):
        with reading_rows():
            whole = frame if isinstance(frame, pl.DataFrame) else frame.collect()
        undone = printed.Printed(whole, fields, table)
        frame, fields, notes = undone.frame, undone.fields, [*notes, *undone.notes]
    if isinstance(frame, pl.LazyFrame) and is_large(frame, height, len(table.columns or fields)):
        return StreamSource(frame, fields, notes)
    return FrameSource(frame, fields, notes, categories=categories)


def _database(table: Table) -> Source | None:
    source = table.source
    if is_spark(source) and table.table is None:
        with needing("spark"):
            from keyless.io.sql.spark import open_frame
        return open_frame(source)
    if isinstance(source, str) and is_postgresql(source):
        with needing("postgresql"):
            from keyless.io.sql.postgres import open_url
        return open_url(source, table.table)
    if isinstance(source, str | os.PathLike) and _is_duckdb(path := Path(source).expanduser()):
        with needing("duckdb"):
            from keyless.io.sql.duck import open_file
        return open_file(path, table.table)
    return None


def _is_duckdb(path: Path) -> bool:
    """Whether a file starts as DuckDB's do: a checksum, its name, and a 64-bit version."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.fullmatch(rb"(?s).{8}DUCK.{4}\0{4}", file.read(20)))
    return False


def _retyped(frame: Frame, fields: dict[str, Field], table: Table) -> Frame:
    """Type weights and counts held as text, and columns whose only words are declared missing."""
    amounts = [name for name in (table.weight, table.count_column, *table.sums) if name]
    if not (table.missing or amounts):
        return frame
    blanked = {}
    for name, dtype in frame.collect_schema().items():
        known = [name, *(new for old, new in table.rename.items() if matches(old, name))]
        entries = (c for key, c in table.missing.items() if any(matches(key, n) for n in known))
        codes = [code for entry in entries for code in items_of(entry)]
        words = [code.strip().lower() for code in codes if isinstance(code, str)]
        is_amount = any(matches(amount, name) for amount in amounts)
        if (words or is_amount) and dtype == pl.String and not fields[name].value_labels:
            text = pl.selectors.by_name(name).as_expr()
            is_word = (
                text.str.strip_chars()
                .str.to_lowercase()
                .is_in(pl.Series(words, dtype=pl.String).implode())
            )
            blanked[name] = pl.when(~is_word).then(text)
    if not blanked:
        return frame
    typed = type_text(frame.with_columns(**blanked), list(blanked))
    schema = typed.frame.collect_schema()
    for name in blanked:
        refusal = typed.ambiguous.get(name, "")
        fields[name] = replace(fields[name], kind=kind_of(schema[name]), refusal=refusal)
    return typed.frame
