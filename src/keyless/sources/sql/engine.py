"""What differs between SQL engines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import polars as pl
from sqlglot import exp

from keyless.errors import KeylessError, suggest
from keyless.sources.source import Field
from keyless.sources.sql.expressions import Sql, call, double, finite, single, text

Schema = Mapping[str, Any]


class Cell(NamedTuple):
    """A column as `Source` presents it: text, or a finite double, or null."""

    field: Field
    value: Sql
    raw: Sql
    whole: bool = False


def cell(kind: str, raw: Sql, value: Sql | None = None, levels: Sequence[str] = ()) -> Cell:
    """Present a column of a kind: text, whole, single, double, date or other.

    `value` is the number that stands for a date or a time.
    """
    if kind == "text":
        return Cell(Field("text", categorical=bool(levels), levels=tuple(levels)), text(raw), raw)
    if kind == "other":
        return Cell(Field("other"), text(raw), raw)
    number = double(raw if value is None else value)
    if kind == "whole":
        return Cell(Field("number"), number, raw, whole=True)
    held = Field("date" if kind == "date" else "number")
    return Cell(held, single(number) if kind == "single" else finite(number), raw)


class Engine(ABC):
    """One table, and a way to query it. No connection outlives a query."""

    dialect: ClassVar[str]
    table: exp.Table
    cells: dict[str, Cell]

    @abstractmethod
    def fetch(self, query: str, schema: Schema) -> pl.DataFrame:
        """Run a query, read-only."""

    @abstractmethod
    def stacked(
        self, rows: exp.Select, lines: Mapping[str, Sequence[Sql]], kept: Sequence[str]
    ) -> exp.Query:
        """Turn each row into several, the nth with the nth value of each line, and `kept`."""

    def hash(self, words: Sql) -> Sql:
        """Return a 64-bit hash of some text."""
        return call("HASH", words)

    def label(self, words: str) -> Sql:
        return exp.Literal.string(words)

    def once(self, rows: exp.Select) -> exp.Select:
        """Keep a subquery's values from being worked out again wherever they are used."""
        return rows


def find_table(name: str | None, tables: Sequence[tuple[str, str, bool]]) -> tuple[str, str]:
    """Find `table` or `schema.table` among (schema, table, whether it needs no schema)."""
    known = {f"{schema}.{table}": (schema, table) for schema, table, _ in tables}
    known |= {table: (schema, table) for schema, table, bare in tables if bare}
    if name is not None and name in known:
        return known[name]
    near = {found for key, found in known.items() if key.casefold() == str(name).casefold()}
    if name is not None and len(near) == 1:
        return near.pop()
    names = sorted(table if bare else f"{schema}.{table}" for schema, table, bare in tables)
    cause = f"The database has no table {name!r}." if name else "Name its table with table."
    raise KeylessError(f"{cause} {suggest(name or '', names) if names else 'It has no tables.'}")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(". ")
