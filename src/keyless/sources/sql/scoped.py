"""Selecting from the rows in a scope."""

from collections.abc import Mapping

from sqlglot import exp

from keyless.sources.source import Coding, Scope, Value
from keyless.sources.sql.engine import Engine
from keyless.sources.sql.expressions import Sql, call, code_of, double, finite, is_null, named, text

# Past so many values, a hash join finds a code sooner than a CASE.
_MOST_CASES = 40


def select(values: Mapping[str, Sql], source: exp.Query | exp.Table) -> exp.Select:
    rows = source if isinstance(source, exp.Table) else source.subquery("t", copy=False)
    columns = [exp.alias_(value, name, quoted=True) for name, value in values.items()]
    return exp.Select(expressions=columns).from_(rows, copy=False)


class Scoped:
    """Builds one SELECT on a table, gathering the joins that its codes need."""

    def __init__(self, engine: Engine, scope: Scope) -> None:
        self.engine, self.scope = engine, scope
        self._joins: list[exp.Join] = []

    def code(self, coding: Coding) -> Sql:
        value = self.engine.cells[coding.column].value
        if len(coding.values) <= _MOST_CASES:
            return code_of(value, coding, self._literal)
        name = f"keyless_codes{len(self._joins)}"
        key, code = f"{name}_value", f"{name}_code"
        pairs = [(self._literal(known), level) for known, level in coding.values.items()]
        listing = exp.values(pairs, name, [key, code])
        self._joins.append(exp.Join(this=listing, side="LEFT", on=value.eq(named(key))))
        return code_of(value, coding, self._literal, named(code))

    def amounts(self) -> list[Sql]:
        """Return a row's weight, square, count and replicate weights. None stands for 1."""
        scope = self.scope

        def product(*names: str | None) -> Sql:
            factors = [self._amount(name) for name in names if name]
            while len(factors) > 1:
                factors[:2] = [factors[0] * factors[1]]
            return factors[0] if factors else None

        return [
            product(scope.weight, scope.count),
            product(scope.weight, scope.weight, scope.count),
            product(scope.count),
            *(product(name, scope.count) for name in scope.replicates),
        ]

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
        for name in scope.cluster:
            found.append(("cluster", name, exp.and_(*live, is_null(self.engine.cells[name].value))))
        return found

    def select(self, values: Mapping[str, Sql], weighed: bool = True) -> exp.Select:
        """Select from the rows that pass the filters and, if `weighed`, that weigh something."""
        tests = [self.code(coding).eq(1) for coding in self.scope.filters]
        amounts = (self.scope.count, self.scope.weight) if weighed else ()
        tests += [self._amount(name) > 0 for name in amounts if name]
        rows = select(values, self.engine.table.copy())
        rows.set("joins", self._joins)
        return rows.where(*tests, copy=False) if tests else rows

    def _amount(self, name: str) -> Sql:
        cell = self.engine.cells[name]
        if cell.field.kind == "number":
            return cell.value.copy()
        return finite(double(call("NULLIF", call("TRIM", text(cell.raw)), "")))

    def _literal(self, value: Value) -> Sql:
        return self.engine.label(value) if isinstance(value, str) else double(value)
