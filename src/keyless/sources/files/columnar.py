"""Files that carry their own types: Parquet, Arrow and JSON."""

from pathlib import Path

import polars as pl

from keyless.errors import KeylessError
from keyless.sources.files.delimited import read_text
from keyless.sources.files.table import FileTable, check_width
from keyless.sources.files.typed import Cells, type_text


def read_parquet(paths: list[Path], partitioned: bool = False) -> FileTable:
    return _table(pl.scan_parquet(paths, glob=False, hive_partitioning=partitioned))


def read_arrow(path: Path, stream: bool) -> FileTable:
    return _table(pl.read_ipc_stream(path) if stream else pl.scan_ipc(path, glob=False))


def read_json(path: Path, encoding: str | None) -> FileTable:
    """Read JSON Lines, or one array of records."""
    text, _ = read_text(path, encoding)
    read = pl.read_json if text.lstrip().startswith("[") else pl.read_ndjson
    return _table(read(text.encode(), infer_schema_length=None))


def _table(rows: Cells) -> FileTable:
    names = rows.collect_schema().names()
    check_width(len(names))
    if rows.lazy().head(1).collect().is_empty():
        raise KeylessError("it has no rows. Export the table again.")
    # pandas saves its row numbers as a column.
    return type_text(rows.drop([name for name in names if name.startswith("__index_level_")]))
