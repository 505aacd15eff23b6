"""Tables as statistics offices print them, laid out as one row for each figure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from keyless.codebook.labels import find_name, matches
from keyless.core.notes import Note
from keyless.errors import OptionError, listed, suggest
from keyless.io.files.typed import find_readings
from keyless.io.frames import kind_of
from keyless.io.source import Field
from keyless.options import Table

# Larger tables hold records, and are not looked at.
MOST_CELLS = 1_000_000

_STUB_COLUMNS = 4
_FIGURE = r"-?[0-9][0-9,.]*"
_FLAG = r"(?: [bcdefnprsuz]{1,3}| ?\[[a-z]{1,3}\]| ?\([a-z]\)|\*{1,3}|[Eprᴱᵖʳ†])"
_WITHHELD = r"(?::(?: [a-z]{1,3})?|\[[a-z]{1,3}\]|\.{2,3}|[xXF])"


class Printed:
    """A small table, with its fields and notes, as each habit of print is undone."""

    def __init__(self, frame: pl.DataFrame, fields: dict[str, Field], table: Table) -> None:
        self.frame, self.fields, self.notes = frame, fields, list[Note]()
        meant = ["*"] * table.as_is if isinstance(table.as_is, bool) else table.as_is
        self._open = [
            name
            for name in frame.columns
            if not any(matches(p, n) for p in meant for n in (name, table.rename.get(name, name)))
        ]
        self._drop_flags()
        self._fill_stubs()
        if isinstance(table.count, Mapping):
            [(name, columns)] = table.count.items()
            self._unpivot(name, columns, str(table.count_column))

    def _drop_flags(self) -> None:
        """Read `78115 b` as a number, and `:` as none."""
        flagged, form = [], rf"^(?:{_FIGURE}{_FLAG}?|{_WITHHELD})$"
        for name in self._open:
            cells = self.frame.get_column(name)
            if cells.dtype != pl.String or not all(re.match(form, c) for c in cells[:8] if c):
                continue
            cells = cells.alias("")
            marked = ~cells.str.contains(rf"^{_FIGURE}$")
            # Codes such as `12E` are short, and are seldom mixed with plain numbers.
            figures = cells.str.contains(r"[0-9,.]{3}").sum() > cells.count() / 2
            if figures and marked.any() and not marked.all() and cells.str.contains(form).all():
                bare = cells.str.extract(rf"^({_FIGURE})").alias("bare").to_frame()
                typed = bare.select(find_readings(bare, separator=",")[0]["bare"]).to_series()
                if typed.dtype.is_numeric():
                    self._put(typed.alias(name))
                    flagged.append(name)
        if flagged:
            text = f"flags beside the figures of {listed(flagged, 4)} are ignored"
            self.notes.append(Note(text, "flags"))

    def _fill_stubs(self) -> None:
        """Repeat a label that is written once, and left blank in the rows below."""
        for name in self.frame.columns[:_STUB_COLUMNS]:
            cells = self.frame.get_column(name).alias("")
            cells = cells.replace("", None) if cells.dtype == pl.String else cells
            if not cells.null_count() and (
                cells.head(50).n_unique() == 1 or cells.dtype.is_numeric()
            ):
                continue
            if not 2 <= cells.count() <= 0.6 * len(cells):
                return
            written, is_written = cells.drop_nulls(), cells.is_not_null()
            is_stub = (
                name in self._open
                and (
                    cells.dtype.is_integer()
                    or kind_of(cells.dtype) in ("text", "date")
                    or (cells.dtype.is_float() and (written % 1 == 0).all())
                )
                and is_written[0]
                and (written != written.shift()).all()
                and (is_written & is_written.shift()).sum() <= len(written) / 4
            )
            # Numbers and recurring labels could be sparse answers, unless they come at a beat.
            beats = is_written.arg_true().append(pl.Series([len(cells)], dtype=pl.UInt32)).diff()
            is_regular = beats.drop_nulls().n_unique() == 1
            if not (
                is_stub and (is_regular or (cells.dtype == pl.String and written.is_unique().all()))
            ):
                return
            self._put(cells.forward_fill().alias(name))
            text = f"each label of {name!r} is written once, and taken to hold for the rows below"
            self.notes.append(Note(text, "filled_down", column=name))

    def _put(self, cells: pl.Series) -> None:
        self.frame = self.frame.with_columns(cells)
        self.fields[cells.name] = replace(self.fields[cells.name], kind=kind_of(cells.dtype))

    def _unpivot(self, name: str, written: Sequence[str], count: str) -> None:
        """Make some columns of counts the levels of a new column."""
        columns = []
        for entry in written:
            exact = find_name(entry, self.frame.columns)
            found = [exact] if exact else [c for c in self.frame.columns if matches(entry, c)]
            if not found:
                raise OptionError(
                    f"count names {entry!r}, but there is no such column. "
                    f"{suggest(entry, self.frame.columns)}",
                    option="count",
                )
            columns += [column for column in found if column not in columns]
        rest = self.frame.drop(columns)
        if find_name(name, rest.columns):
            raise OptionError(
                f"count would make a column {name!r}, which the table has. Choose another name.",
                option="count",
            )
        counts = self.frame.select(pl.col(columns).cast(pl.Float64, strict=False)).sum_horizontal()
        if figures := [cells.name for cells in rest if _is_another_figure(cells, counts)]:
            text = f"left out {listed(figures)}, as further figures for the same rows"
            self.notes.append(Note(text, "left_out"))
        index = rest.drop(figures).columns
        self.frame = self.frame.unpivot(columns, index=index, variable_name=name, value_name=count)
        self.fields = {column: self.fields[column] for column in index} | {
            name: Field("text", categorical=True, levels=tuple(columns)),
            count: Field(kind_of(self.frame.schema[count])),
        }


def _is_another_figure(cells: pl.Series, counts: pl.Series) -> bool:
    """Whether numbers are the rows' totals, or differ in each row without being ages or years."""
    if not cells.dtype.is_numeric():
        return False
    values = cells.drop_nulls().cast(pl.Float64).unique().sort()
    sparse = (values % 1 != 0).any() or (values.diff() > 10).sum() > len(values) / 2
    return bool((cells == counts).all() or (sparse and len(values) >= 0.8 * cells.count()))
