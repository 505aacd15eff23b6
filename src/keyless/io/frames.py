"""Frames of any kind as polars frames, and the fields that frames and files declare."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from keyless.codebook.column import labelled
from keyless.codebook.labels import label_text
from keyless.errors import OptionError, TableError
from keyless.io.files import FileTable, read_file
from keyless.io.source import Field, Kind, Value
from keyless.options import Table

Frame = pl.DataFrame | pl.LazyFrame

_READ_AS_TEXT = ("period", "interval", "complex", "Sparse", "mixed")


@dataclass(frozen=True, eq=False)
class Categories:
    """A pandas categorical as it is stored: positions among its labels, of which -1 is null."""

    codes: NDArray[np.int8]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def series(self, name: str) -> pl.Series:
        return labelled(self.codes, self.labels).alias(name)


@dataclass(frozen=True, eq=False)
class PandasRows:
    """A pandas frame with its categoricals kept aside: converting them can outlast the job."""

    frame: pl.DataFrame
    categories: Mapping[str, Categories]
    height: int

    def get_column(self, name: str) -> pl.Series:
        held = self.categories.get(name)
        return self.frame.get_column(name) if held is None else held.series(name)


Batch = pl.DataFrame | PandasRows


def open_rows(table: Table) -> tuple[Frame | PandasRows, dict[str, Field], FileTable | None]:
    """Return the rows and fields of a file or a frame, and the file if it is one."""
    if not isinstance(table.source, str | os.PathLike):
        return *_open_frame(table), None
    file = read_file(table.source, sheet=table.sheet, encoding=table.encoding)
    return file.frame, file_fields(file), file


def _open_frame(table: Table) -> tuple[Frame | PandasRows, dict[str, Field]]:
    """Return the rows and fields of a polars, pandas or Arrow frame."""
    if table.sheet is not None or table.encoding is not None:
        raise OptionError("sheet and encoding are for files, and this is a frame. Leave them out.")
    if is_pandas(table.source):
        return _load_pandas(table.source)
    frame, ordered = _to_polars(table.source)
    return frame, schema_fields(frame.collect_schema(), ordered)


def _to_polars(source: Any) -> tuple[Frame, set[str]]:
    """Return a frame as polars, and the names of its ordered categories."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source, set()
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        return _from_arrow(source)
    raise TableError(
        f"A {type(source).__name__} is not a table. "
        "Give a path, or a polars, pandas or Arrow frame."
    )


def is_pandas(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def _load_pandas(source: Any) -> tuple[PandasRows, dict[str, Field]]:
    columns, ordered = _from_pandas(source)
    frame = pl.DataFrame({n: c for n, c in columns.items() if isinstance(c, pl.Series)})
    categories = {n: c for n, c in columns.items() if isinstance(c, Categories)}
    fields = schema_fields(frame.schema, ordered) | {
        name: Field("text", categorical=True, levels=tuple(held.labels), ordered=name in ordered)
        for name, held in categories.items()
    }
    rows = PandasRows(frame, categories, len(source))
    return rows, {name: fields[name] for name in columns}


def _from_pandas(source: Any) -> tuple[dict[str, pl.Series | Categories], set[str]]:
    if levels := [n for n in source.index.names if n is not None and n not in source.columns]:
        source = source.reset_index(levels)
    check_names(names := [str(name) for name in source.columns])
    columns, ordered = dict[str, pl.Series | Categories](), set()
    for name, (_, values) in zip(names, source.items(), strict=True):
        if isinstance(held := values.array, sys.modules["pandas"].Categorical):
            labels = [v if isinstance(v, str) else label_text(v) for v in held.categories.tolist()]
            is_plain = (codes := held.codes).itemsize == 1 and len(set(labels)) == len(labels)
            columns[name] = (Categories if is_plain else labelled)(codes, labels)
            ordered |= {name} if held.ordered else set()
        else:
            columns[name] = _pandas_column(values)
    return columns, ordered


def _pandas_column(values: Any) -> pl.Series:
    """Read times on their own clock, and as text whatever polars has no type for."""
    import pandas as pd

    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return pl.Series(values.dt.tz_localize(None))
    kind = pd.api.types.infer_dtype(values) if values.dtype == object else values.dtype.name
    if not kind.startswith(_READ_AS_TEXT) or kind == "mixed-integer-float":
        with suppress(ValueError, TypeError, OverflowError):
            return pl.Series(values)
    return pl.Series(pd.to_datetime(values) if kind == "date" else values.astype("string"))


def _from_arrow(source: Any) -> tuple[pl.DataFrame, set[str]]:
    import pyarrow as pa

    arrow = pa.table(source).unify_dictionaries()
    check_names(arrow.column_names)
    ordered = {held.name for held in arrow.schema if getattr(held.type, "ordered", False)}
    for place, held in enumerate(arrow.schema):
        # polars knows no zone such as +05:30, and times are read on their own clock anyway.
        if getattr(held.type, "tz", None):
            from pyarrow.compute import local_timestamp

            arrow = arrow.set_column(place, held.name, local_timestamp(arrow[place]))
    declared = {}
    for name in ordered:
        values = arrow[name].combine_chunks()
        labels = [label_text(value) for value in values.dictionary.to_pylist()]
        declared[name] = labelled(
            pl.Series(values.indices).cast(pl.Int64).fill_null(-1).to_numpy(), labels
        )
    return pl.DataFrame(arrow).with_columns(**declared), ordered


def check_names(names: list[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise TableError(f"{uses} columns are named {name!r}. Rename or drop all but one.")


def schema_fields(schema: Mapping[str, Any], ordered: Collection[str] = ()) -> dict[str, Field]:
    return {
        name: Field(
            kind_of(dtype),
            categorical=isinstance(dtype, pl.Enum | pl.Categorical),
            levels=tuple(dtype.categories.to_list()) if isinstance(dtype, pl.Enum) else (),
            ordered=name in ordered,
        )
        for name, dtype in schema.items()
    }


def file_fields(file: FileTable) -> dict[str, Field]:
    fields = schema_fields(file.frame.collect_schema(), file.ordered)
    for name, plain in fields.items():
        labels, declared = file.value_labels.get(name, {}), file.missing.get(name)
        missing: list[Value] = []
        if declared:
            missing = [*declared.codes, *(f"[{low}, {high}]" for low, high in declared.ranges)]
        fields[name] = replace(
            plain,
            value_labels=dict(labels),
            missing=tuple(missing),
            description=file.column_labels.get(name, ""),
            refusal=file.ambiguous.get(name, ""),
            is_weight=name == file.weight,
        )
    return fields


def kind_of(dtype: pl.DataType) -> Kind:
    if isinstance(dtype, pl.String | pl.Enum | pl.Categorical | pl.Boolean | pl.Null):
        return "text"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return "date"
    return "number" if dtype.is_numeric() or isinstance(dtype, pl.Duration | pl.Time) else "other"
