"""A table or view in a DuckDB file."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
from sqlglot import exp

from keyless.errors import FileError, first_line
from keyless.io.sql.engine import (
    SECONDS_IN_UNIT,
    Cell,
    Engine,
    Lines,
    Schema,
    cell,
    find_table,
)
from keyless.io.sql.expressions import Sql, by_name, call, double, named, select, typed
from keyless.io.sql.source import SqlSource

_TABLES = """
    SELECT table_schema, table_name, table_schema = current_schema()
    FROM information_schema.tables WHERE table_catalog = current_database()
"""
_KINDS = {
    **dict.fromkeys(("varchar", "boolean", "uuid"), "text"),
    **dict.fromkeys(("double", "decimal"), "double"),
    "float": "single",
}
# Planning takes the square of their number.
_MOST_BRANCHES = 64


def open_file(path: Path, table: str | None) -> SqlSource:
    return SqlSource(DuckDB(path, table))


class DuckDB(Engine):
    dialect = "duckdb"

    def __init__(self, path: Path, table: str | None) -> None:
        self.path = path
        with self._connected() as connection:
            schema, name = find_table(table, connection.execute(_TABLES).fetchall())
            # The catalog is named after the file, and so may be named like a schema.
            catalog = connection.execute("SELECT current_database()").fetchone()[0]
            self.table = exp.table_(name, schema, catalog, quoted=True)
            rows = connection.sql(exp.select("*").from_(self.table).sql(self.dialect))
            self.cells = {n: _cell(n, t) for n, t in zip(rows.columns, rows.types, strict=True)}

    def fetch(self, query: str, schema: Schema) -> pl.DataFrame:
        with self._connected() as connection:
            return pl.DataFrame(connection.sql(query)).cast(pl.Schema(schema))

    def stacked(
        self, rows: exp.Select, lines: Lines, kept: Sequence[str], few: Collection[int] = ()
    ) -> exp.Query:
        if len(next(iter(lines.values()))) > _MOST_BRANCHES:
            return super().stacked(rows, lines, kept)
        # Each branch reads only its own columns, so together they are about one scan.
        name = exp.table_("keyless_rows", quoted=True)
        sums = {column: call("SUM", named(column)) for column in kept}
        branches = []
        for line in zip(*lines.values(), strict=True):
            values = dict(zip(lines, line, strict=True))
            # Constants among the keys would treble the time.
            keys = {key: value for key, value in values.items() if value.find(exp.Column)}
            read = select(keys | by_name(kept), name.copy())
            merged = select(values | by_name(keys) | sums, read)
            branches.append(merged.group_by(*map(named, keys), copy=False))
        stack: exp.Query = branches[0]
        if len(branches) > 1:
            stack = exp.union(*branches, distinct=False, copy=False)
        is_reduced = rows.find(exp.Limit, exp.Group) is not None
        return stack.with_(name.this, as_=rows, materialized=is_reduced, copy=False)

    def search(self, value: Sql, codes: Sequence[tuple[Sql, int]]) -> Sql:
        # A function runs once for each entry of a column's dictionary; a CASE, for each row.
        known, their_codes = (
            exp.array(*map(exp.convert, part)) for part in zip(*codes, strict=True)
        )
        return call("LIST_EXTRACT", their_codes, call("LIST_POSITION", known, value))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            try:
                connection = duckdb.connect(self.path, read_only=True)
            except duckdb.ConnectionException:  # This process has it open for writing.
                connection = duckdb.connect(self.path)
            with connection:
                connection.execute("SET enable_progress_bar = false; BEGIN TRANSACTION READ ONLY")
                yield connection
        except duckdb.Error as error:
            raise FileError(
                f"DuckDB cannot read {self.path}: {first_line(error)}. If another program has "
                "the file open, close it there; then fit again."
            ) from error


def _cell(name: str, kind: Any) -> Cell:
    raw = named(name)
    if kind.id == "enum":
        return cell("text", raw, levels=dict(kind.children)["values"])
    if kind.id.startswith(("date", "timestamp")):
        return cell("date", raw, call("EPOCH", typed(raw, "timestampntz")) / double(86400))
    if kind.id in SECONDS_IN_UNIT:
        return cell("double", raw, call("EPOCH", raw.copy()) / double(SECONDS_IN_UNIT[kind.id]))
    return cell(
        "whole" if kind.id.endswith(("int", "integer")) else _KINDS.get(kind.id, "other"), raw
    )
