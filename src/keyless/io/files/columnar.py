"""Files that carry their own types: Parquet, Arrow and JSON."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from keyless.errors import FileError
from keyless.io.files.delimited import read_text
from keyless.io.files.table import FileTable, check_width
from keyless.io.files.typed import Cells, type_text

# Python writes these, though JSON has no such numbers. Strings are matched to be kept.
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_RECORDS = "Save one record to a line, or one array of records."


def read_parquet(paths: list[Path], root: Path | None = None) -> FileTable:
    """Read files as one table. Below `root`, a folder such as `year=2024` gives a column."""
    from pyarrow.parquet import ParquetFile, read_schema

    def folders(path: Path) -> dict[str, str]:
        parts = path.parent.relative_to(root).parts if root else ()
        pairs = (map(unquote, part.split("=", 1)) for part in parts if "=" in part[1:])
        return {key: "" if value == _HIVE_NULL else value for key, value in pairs}

    alike = groupby(paths, lambda path: (read_schema(path), folders(path)))
    runs = [(schema, keys, list(parts)) for (schema, keys), parts in alike]
    keyed = type_text(pl.DataFrame([keys for _, keys, _ in runs], infer_schema_length=None))
    values, scans = keyed.frame.collect(), []
    for place, (schema, _, parts) in enumerate(runs):
        scan = _in_utc(parts, schema, "parquet")
        if scan is None:
            scan = pl.scan_parquet(parts, glob=False, hive_partitioning=False)
        lacking = (cells for cells in values if cells.name not in schema.names)
        scans.append(scan.with_columns(pl.lit(c[place], c.dtype).alias(c.name) for c in lacking))

    def first(columns: list[str]) -> Any:
        with ParquetFile(paths[0]) as file:
            return next(file.iter_batches(1, columns=columns), None)

    return _declared(pl.concat(scans, how="diagonal_relaxed"), runs[0][0], first)


def read_arrow(path: Path, stream: bool) -> FileTable:
    import pyarrow as pa

    if stream:
        with pa.ipc.open_stream(path) as file:
            whole = file.read_all()
        rows = _in_utc(whole, whole.schema, None)
        rows = pl.DataFrame(whole).lazy() if rows is None else rows
        return _declared(rows, whole.schema, lambda _: next(iter(whole.to_batches()), None))
    with pa.ipc.open_file(path) as file:
        rows = _in_utc([path], file.schema, "ipc")
        rows = pl.scan_ipc(path, glob=False) if rows is None else rows
        return _declared(rows, file.schema, lambda _: file.num_record_batches and file.get_batch(0))


def _offsets(schema: Any) -> dict[str, int]:
    """Return the minutes ahead of UTC of each column in a zone such as +05:30."""
    zones = {field.name: getattr(field.type, "tz", None) or "" for field in schema}
    found = {name: re.fullmatch(r"([-+])(\d\d):?(?!00)(\d\d)", z) for name, z in zones.items()}
    return {n: int(f"{z[1]}1") * (60 * int(z[2]) + int(z[3])) for n, z in found.items() if z}


def _in_utc(source: Any, schema: Any, format: str | None) -> pl.LazyFrame | None:
    """Scan through Arrow if some times are in a zone that polars has no name for."""
    if not (offsets := _offsets(schema)):
        return None
    import pyarrow as pa
    from pyarrow.dataset import dataset

    utc = pa.schema(
        field.with_type(pa.timestamp(field.type.unit, "UTC")) if field.name in offsets else field
        for field in schema
    )
    if format is None:
        return pl.DataFrame(source.cast(utc)).lazy()
    return pl.scan_pyarrow_dataset(dataset(source, utc, format), allow_pyarrow_filter=False)


def _declared(rows: pl.LazyFrame, schema: Any, first: Callable[[list[str]], Any]) -> FileTable:
    """Restore what polars drops: the order of categories, and the clock of a bare offset.

    `first` gives the file's first batch, with at least the columns asked for.
    """
    kinds = rows.collect_schema()
    ordered = {field.name for field in schema if getattr(field.type, "ordered", False)}
    # pandas and R list even unordered categories in an order that someone chose.
    chosen = schema.names if {b"pandas", b"r"} & set(schema.metadata or ()) else ordered
    listed = [name for name in chosen if kinds.get(name) == pl.Categorical]
    if listed and (batch := first(listed)):
        for name in listed:
            cells = pl.selectors.by_name(name).as_expr()
            held = rows.select(cells.unique().drop_nulls().cast(pl.String).sort()).collect()
            levels = dict.fromkeys([*batch[name].dictionary.to_pylist(), *held[name]])
            rows = rows.with_columns(cells.cast(pl.String).cast(pl.Enum(list(levels))))
    table = _table(rows)
    clocks = (
        pl.col(name).dt.replace_time_zone(None) + pl.duration(minutes=minutes)
        for name, minutes in _offsets(schema).items()
    )
    # Those that are Enums already came from polars, which marks them all as ordered.
    return replace(
        table, frame=table.frame.with_columns(clocks), ordered=frozenset(ordered & {*listed})
    )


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
