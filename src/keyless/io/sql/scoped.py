"""Selecting from the rows in a scope."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul

from sqlglot import exp

from keyless.io.source import Coding, Scope, Value
from keyless.io.sql.engine import Cell, Engine
from keyless.io.sql.expressions import (
    Sql,
    bisected,
    call,
    double,
    finite,
    is_null,
    named,
    select,
    text,
    typed,
    when,
)

# Past so many values, a hash join finds a code sooner than a search.
_MOST_SEARCHED = 40


class Scoped:
    """Builds one SELECT on a table, gathering the joins that its codes need.

    Rows that agree on the columns in `merged`, if any are given, are first made one.
    """

    def __init__(self, engine: Engine, scope: Scope, merged: Sequence[Sql] = ()) -> None:
        self.engine, self.scope, self._merged = engine, scope, merged
        self._joins: list[exp.Join] = []

    def code(self, coding: Coding, levels: int | None = None) -> Sql:
        """Return the code of a row's cell. With a number of `levels`, any other code is null."""

        def kept(code: int) -> int | None:
            return code if levels is None or 0 <= code < levels else None

        cell = self.engine.cells[coding.column]
        listed = {value: code for value, code in coding.values.items() if kept(code) is not None}
        blank = [self._literal(value) for value in coding.values if value not in listed]
        cases = [(is_null(cell.value), kept(coding.null))]
        cases += [(cell.bare.isin(*blank), None)] if blank else []
        rest = bisected(cell.bare, coding.edges, list(map(kept, coding.codes)))
        # What most cells meet comes first.
        if run := _run(cell, listed):
            return when(run, *cases, otherwise=rest)
        unlisted = when(*cases, otherwise=rest)
        if not listed:
            return unlisted
        return call("COALESCE", self._looked_up(cell, listed), typed(unlisted, "int"))

    def _looked_up(self, cell: Cell, codes: Mapping[Value, int]) -> Sql:
        """Return the code of a value that is listed, and else null."""
        pairs = [(self._literal(value), code) for value, code in codes.items()]
        if len(pairs) <= _MOST_SEARCHED:
            return self.engine.search(cell.bare.copy(), pairs)
        name = f"keyless_codes{len(self._joins)}"
        key, code = f"{name}_value", f"{name}_code"
        listing = exp.values(pairs, name, [key, code])
        self._joins.append(exp.Join(this=listing, side="LEFT", on=cell.bare.eq(named(key))))
        return named(code)

    def product(self, *columns: str | None) -> Sql:
        """Multiply some columns, and the number of rows that a merged row stands for."""
        factors = [self._amount(name) for name in columns if name]
        factors += [named("keyless_repeats")] if self._merged else []
        return reduce(mul, factors) if factors else exp.convert(1)

    def amounts(self) -> list[Sql]:
        """Return what a row adds to each of `RowLayout.sums`."""
        weight, count = self.scope.weight, self.scope.count
        factors = [(weight,), (weight, weight), ()][: len(self.scope.sums)]
        factors += [(name,) for name in self.scope.replicates]
        return [self.product(*names, count) for names in factors]

    def faults(self) -> list[tuple[str, str, Sql]]:
        """Return the role, column and test of each fault. A row that weighs 0 can have no more."""
        scope, found, live = self.scope, [], list[Sql]()
        for role, name in (("count", scope.count), ("weight", scope.weight)):
            if name:
                negative = call("COALESCE", self._amount(name), double(-1)) < 0
                found.append((role, name, exp.and_(*live, negative)))
                live.append(self._amount(name) > 0)
        for name in scope.replicates:
            found.append(("replicate weight", name, exp.and_(*live, is_null(self._amount(name)))))
        for name, role in scope.units.items():
            found.append((role, name, exp.and_(*live, is_null(self.engine.cells[name].value))))
        return found

    def select(self, values: Mapping[str, Sql], weighed: bool = True) -> exp.Select:
        """Select from the rows that pass the filters and, if `weighed`, that weigh something."""
        tests = [self.code(coding).eq(1) for coding in self.scope.filters]
        amounts = (self.scope.count, self.scope.weight) if weighed else ()
        tests += [self._amount(name) > 0 for name in amounts if name]
        source: exp.Table | exp.Select = self.engine.table.copy()
        if self._merged:
            repeats = exp.alias_(double(call("COUNT", exp.Star())), "keyless_repeats", quoted=True)
            source = exp.select(*self._merged, repeats).from_(source).group_by(*self._merged)
        rows = select(values, source)
        rows.set("joins", self._joins)
        return rows.where(*tests, copy=False) if tests else rows

    def _amount(self, name: str) -> Sql:
        cell = self.engine.cells[name]
        if cell.field.kind in ("number", "date"):
            return cell.value.copy()
        return finite(double(call("NULLIF", call("TRIM", text(cell.raw)), "")))

    def _literal(self, value: Value) -> Sql:
        return self.engine.label(value) if isinstance(value, str) else double(value)


def _run(cell: Cell, codes: Mapping[Value, int]) -> tuple[Sql, Sql] | None:
    """Return the test and the code of whole numbers whose codes count on as they do."""
    if not (cell.whole and codes and abs(low := int(min(codes))) < 2**30):
        return None
    first = codes.get(low, 0)
    if any(codes.get(low + step) != first + step for step in range(len(codes))):
        return None
    code = typed(cell.raw, "int")
    return cell.raw.between(low, low + len(codes) - 1), code + (
        first - low
    ) if first - low else code
