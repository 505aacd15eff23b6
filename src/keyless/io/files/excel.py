"""Excel and OpenDocument workbooks."""

from dataclasses import replace
from pathlib import Path

import fastexcel
import polars as pl

from keyless.core.notes import Note
from keyless.errors import FileError, listed, suggest
from keyless.io.files.grid import SAMPLE_ROWS, rows_of, typed_table
from keyless.io.files.surroundings import find_header
from keyless.io.files.table import FileTable

# As text, a number is cut to nine decimal places.
_ROUNDED = r"^-?[0-9]+\.[0-9]{8}"


def read_excel(path: Path, sheet: str | int | None) -> FileTable:
    try:
        book = fastexcel.read_excel(path.read_bytes())
        name = _only_table(book) if sheet is None else _chosen(book.sheet_names, sheet)
        cells = _cells(book, name)
    except fastexcel.FastExcelError as error:
        raise FileError(
            "it is damaged, locked with a password, or not a workbook. Save it again as .xlsx."
        ) from error
    first_rows = rows_of(cells.head(SAMPLE_ROWS))
    header = find_header(first_rows)
    table = typed_table(cells.slice(header.end), header, first_rows, separator="")
    if sheet is None and len(book.sheet_names) > 1:
        return replace(table, notes=(Note(f"Read the sheet {name!r}.", "sheet"), *table.notes))
    return table


def _cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Read a sheet as text, since typing by its first rows would blank a later word."""
    cells = book.load_sheet(name, header_row=None, dtypes="string").to_polars()
    rounded = [text.name for text in cells if text.str.contains(_ROUNDED).any()]
    if not rounded:
        return cells
    numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    return cells.with_columns(
        pl.when((pl.col(column).cast(pl.Float64, strict=False) - numbers[column]).abs() > 0)
        .then(numbers[column].cast(pl.String))
        .otherwise(pl.col(column))
        .alias(column)
        for column in rounded
    )


def _chosen(names: list[str], sheet: str | int) -> str:
    for name in names:
        if name.strip().casefold() == str(sheet).strip().casefold():
            return name
    if isinstance(sheet, int) and 1 <= sheet <= len(names):
        return names[sheet - 1]
    raise FileError(f"it has no sheet {sheet!r}. {suggest(sheet, names)}")


def _only_table(book: fastexcel.ExcelReader) -> str:
    """Return the sheet that holds records, when the others are empty or only notes."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sheets = [book.load_sheet(name, header_row=None, n_rows=0) for name in book.sheet_names]
    shown = [sheet for sheet in sheets if sheet.visible == "visible"]
    tables = [sheet.name for sheet in shown if sheet.width > 1 and sheet.total_height > 1]
    tables = tables or [sheet.name for sheet in shown if sheet.total_height > 1]
    if len(tables) > 1:
        raise FileError(
            f"it has tables on several sheets: {listed(tables)}. "
            f"Choose one, as in sheet={tables[0]!r}."
        )
    return tables[0] if tables else book.sheet_names[0]
