"""Files that carry their own types: Parquet, Arrow and JSON."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from keyless.errors import FileError
from keyless.io.files.delimited import read_text
from keyless.io.files.table import Code, FileTable, check_width
from keyless.io.files.typed import Cells, type_text

# Python writes these, though JSON has no such numbers. Strings are matched to be kept.
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_RECORDS = "Save one record to a line, or one array of records."


def read_parquet(paths: list[Path], partitioned: bool = False) -> FileTable:
    rows = pl.scan_parquet(paths, glob=False, hive_partitioning=partitioned)
    table = _table(rows)
    categories = [name for name, dtype in rows.collect_schema().items() if dtype == pl.Categorical]
    return replace(table, value_labels=_orders(paths[0], categories)) if categories else table


def _orders(path: Path, columns: list[str]) -> dict[str, dict[Code, str]]:
    """Return the levels of ordered categories, as pandas and R save them; polars drops these."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        first = next(file.iter_batches(1, columns=columns), None)
    if first is None:
        return {}
    return {
        field.name: {level: level for level in first[field.name].dictionary.to_pylist()}
        for field in first.schema
        if getattr(field.type, "ordered", False)
    }


def read_arrow(path: Path, stream: bool) -> FileTable:
    return _table(pl.read_ipc_stream(path) if stream else pl.scan_ipc(path, glob=False))


def read_json(path: Path, encoding: str | None) -> FileTable:
    """Read JSON Lines, or one array of records."""
    text, _ = read_text(path, encoding)
    if "NaN" in text or "Infinity" in text:
        text = _NOT_JSON.sub(lambda found: found[1] or "null", text)
    read = pl.read_json if text.lstrip().startswith("[") else pl.read_ndjson
    try:
        rows = read(text.replace("\r", "\n").encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        raise FileError(f"it is damaged JSON ({str(error)[:100]}). {_RECORDS}") from error
    if all(dtype.is_nested() for dtype in rows.dtypes):
        raise FileError(f"it holds no records. {_RECORDS}")
    return _table(rows)


def _table(rows: Cells) -> FileTable:
    names = rows.collect_schema().names()
    check_width(len(names))
    if rows.lazy().head(1).collect().is_empty():
        raise FileError("it has no rows. Export the table again.")
    # pandas saves its row numbers as a column.
    return type_text(rows.drop([name for name in names if name.startswith("__index_level_")]))
