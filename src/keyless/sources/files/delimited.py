"""Delimited text. polars streams regular UTF-8; any other file is first rewritten as that."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from keyless.errors import KeylessError
from keyless.sources.files.grid import SAMPLE_ROWS, table_of
from keyless.sources.files.margins import Header, find_header, is_figure
from keyless.sources.files.table import FileTable, check_width
from keyless.sources.files.typed import Cells

GZIP = b"\x1f\x8b"

_SEPARATORS = "\t;|,"
_HEAD_BYTES = 1 << 20
_HELD_BYTES = 16 << 20
_QUOTED = re.compile(r'"[^"]*"')
_DECLARED_SEPARATOR = re.compile(r'"?sep=([ -~\t])"?\W*?[\r\n]', re.IGNORECASE)
# Line ends of old Macs, UTF-16, and quotes that are set off from their separator by a space.
_IRREGULAR = re.compile(r'\r[^\n]|\x00|[\t;|,] +"|" +[\t;|,\r\n]')


class _IrregularError(Exception):
    """The file is not regular UTF-8 text."""


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: Header
    first_rows: list[list[str]]
    header_lines: int


def read_delimited(path: Path, encoding: str | None) -> FileTable:
    if encoding is None or encoding.lower().replace("_", "-") in ("utf8", "utf-8", "utf-8-sig"):
        with suppress(_IrregularError, pl.exceptions.ComputeError, pl.exceptions.SchemaError):
            return _read_regular(path)
    with opened(path) as file:
        text, notes = decoded(file.read(), encoding)
    table = _read_irregular(text.replace("\x00", "").removesuffix("\x1a"))
    return replace(table, notes=(*notes, *table.notes))


def opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(len(GZIP)) == GZIP
    return gzip.open(path) if zipped else path.open("rb")


def decoded(data: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """Return a file's text, with a note if its encoding is a guess that could be wrong."""
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff"), ()
        except (LookupError, UnicodeError) as error:
            raise KeylessError(f"{error}. Set encoding to the one it was saved in.") from error
    from charset_normalizer import from_bytes

    found = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=0.9).best()
    if found is None:
        raise KeylessError(
            "it is not text in UTF-8, UTF-16 or Windows-1252. If it is text, set encoding to "
            "the one it was saved in; if not, save it as CSV."
        )
    guessed = ("Read as Windows-1252 text. If letters look wrong, set encoding.",)
    return str(found).removeprefix("\ufeff"), guessed if found.encoding == "cp1252" else ()


def _read_regular(path: Path) -> FileTable:
    with opened(path) as file:
        start = file.read(_HEAD_BYTES) + file.readline()
        small = len(file.read(_HELD_BYTES)) < _HELD_BYTES
    head = start.decode("utf-8-sig", "replace")
    if "\ufffd".encode() not in start and "\ufffd" in head:
        raise _IrregularError
    if _IRREGULAR.search(head, 0, 1 << 16) or (layout := _layout(head)).separator == " ":
        raise _IrregularError
    body = _scan(path, layout, layout.header_lines)
    return _table(body.collect() if small else body, layout)


def _read_irregular(text: str) -> FileTable:
    layout = _layout(text[:_HEAD_BYTES])
    regular = io.StringIO()
    records = islice(_split(text, layout.separator), layout.header.end, None)
    csv.writer(regular).writerows(_fitted(records, len(layout.header.names)))
    return _table(
        _scan(regular.getvalue().encode(), replace(layout, separator=","), 0).collect(), layout
    )


def _scan(source: Path | bytes, layout: _Layout, skip: int) -> pl.LazyFrame:
    return pl.scan_csv(
        source,
        has_header=False,
        separator=layout.separator,
        skip_lines=skip,
        schema={f"column_{place + 1}": pl.String for place in range(len(layout.header.names))},
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )


def _table(body: Cells, layout: _Layout) -> FileTable:
    return table_of(body, layout.header, layout.first_rows, layout.separator)


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's fields, with the number of the line that ends it."""
    # The mark on a line of its own is swallowed by a quote that is never closed.
    lines = io.StringIO(text + "\n\x00", newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 0
    with suppress(csv.Error):
        for fields in reader:
            if fields == ["\x00"]:
                return
            if fields and fields[-1].endswith("\x00"):
                break
            line = reader.line_num
            yield line, fields
    if len(text) < _HEAD_BYTES or lines.read(1) or len(text) > 2 * _HEAD_BYTES:
        raise KeylessError(f'line {line + 1:,} opens a quote (") that is never closed. Mend it.')


def _fitted(rows: Iterable[tuple[int, list[str]]], width: int) -> Iterator[list[str]]:
    """Make rows as long as the header, refusing one that would lose a value."""
    for line, fields in rows:
        if len(fields) > width and "".join(fields[width:]).strip():
            raise KeylessError(
                f"line {line:,} has {len(fields)} fields, but there are {width} column names. "
                "Put quotes round any value that holds the separator, or name every column."
            )
        yield fields[:width] + [""] * (width - len(fields))


def _layout(head: str) -> _Layout:
    declared = _DECLARED_SEPARATOR.match(head)
    separator = declared[1] if declared else _sniff(head)
    rows = list(islice(_split(head, separator), SAMPLE_ROWS))
    if declared:
        rows[0] = (1, [])
    width = max((len(fields) for _, fields in rows), default=0)
    check_width(width)
    cells = [[cell.strip() for cell in fields] for fields in _fitted(rows, width)]
    header = find_header(cells)
    fields = max(len(fields) for _, fields in rows[header.start : header.end])
    records = [row for row in cells[header.end :] if any(row)]
    if _has_row_names(records, fields):
        header = replace(header, names=["", *cells[header.start][:fields]], end=header.start + 1)
    else:
        list(_fitted(rows[header.end :], fields))
    return _Layout(separator, header, cells, rows[header.end - 1][0])


def _has_row_names(records: list[list[str]], names: int) -> bool:
    """Whether rows start with their number, which R writes with no name above it."""
    numbers = [row[0] for row in records]
    numbered = all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(numbers) > 1
    return numbered and len(records[0]) == names + 1 and sum(bool(r[-1]) for r in records) > 1


def _sniff(head: str) -> str:
    """Return the separator of the first lines that agree on one, which skips any title."""
    lines = [line for line in _QUOTED.sub("x", head[: 1 << 18]).splitlines() if line.strip()]
    lines = lines[:SAMPLE_ROWS]
    marks = [found for line in lines if (found := re.sub(f"[^{_SEPARATORS}]", "", line))]
    numbers = all(is_figure(line) and line.count(",") < 2 for line in lines[1:])
    if 3 * len(marks) < len(lines) or (
        numbers and not set(_SEPARATORS) & set(lines[0] if lines else "")
    ):
        spaced = len({len(line.split()) for line in lines[1:]}) == 1 and len(lines) > 2
        return " " if spaced and 1 < len(lines[0].split()) >= len(lines[1].split()) - 1 else "\t"
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    for start in range(len(marks)):
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(marks[start : start + 3]), _SEPARATORS).delimiter
    return ","
