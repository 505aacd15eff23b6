"""Writing a workbook row by row, so that memory stays flat and text stays text."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter

from keyless.errors import LimitError

_MOST_CHARACTERS = 32_767
# Excel keeps 15 digits of a number, and has no dates before 1900.
_LONGEST_NUMBER = 10**15
_FIRST_YEAR = 1900
_FORMATS = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}

Put = Callable[[int, int, Any], object]


def write_excel(batches: Iterable[pl.DataFrame], path: Path) -> None:
    # In memory, because XlsxWriter leaves its zip open when a write fails.
    packed = io.BytesIO()
    try:
        _pack(batches, packed)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(*error.args[0].args) from error
    path.write_bytes(packed.getbuffer())


def _pack(batches: Iterable[pl.DataFrame], file: io.BytesIO) -> None:
    options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet("data")
        sheet.freeze_panes(1, 0)
        row = 0
        for batch in batches:
            if not row:
                for place, name in enumerate(batch.columns):
                    sheet.set_column(place, place, min(40, max(12, len(name) + 2)))
                    _put_text(sheet, 0, place, name)
                row = 1
            cells = batch.select(_storable(*column) for column in batch.schema.items())
            puts = [_put(book, sheet, dtype) for dtype in cells.dtypes]
            for values in cells.iter_rows():
                for place, value in enumerate(values):
                    if value is not None:
                        puts[place](row, place, value)
                row += 1


def _storable(name: str, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Duration:
        return pl.col(name).dt.to_string()
    return pl.col(name).fill_nan(None) if dtype.is_float() else pl.col(name)


def _put(book: Any, sheet: Any, dtype: pl.DataType) -> Put:
    """Return the function that writes one cell of a column."""
    put_text = partial(_put_text, sheet)
    if dtype.is_numeric():
        longest = float("inf") if dtype.is_float() else _LONGEST_NUMBER
        return lambda row, place, number: (
            sheet.write_number if isfinite(number) and abs(number) < longest else put_text
        )(row, place, number)
    if dtype.is_temporal():
        style = book.add_format({"num_format": _FORMATS[dtype.base_type()]})
        put_date = partial(sheet.write_datetime, cell_format=style)
        return lambda row, place, moment: (
            put_date if getattr(moment, "year", _FIRST_YEAR) >= _FIRST_YEAR else put_text
        )(row, place, moment)
    return sheet.write_boolean if dtype == pl.Boolean else put_text


def _put_text(sheet: Any, row: int, place: int, value: object) -> None:
    text = str(value)
    if len(text) > _MOST_CHARACTERS:
        raise LimitError(
            f"Row {row:,} has a text of {len(text):,} characters, and an Excel cell holds "
            f"{_MOST_CHARACTERS:,}. Write .parquet or .csv instead."
        )
    if text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter would take such text for markup of its own, and write it unescaped.
        sheet.write_rich_string(row, place, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, place, text)
