"""The source for a table behind SQL. Each method scans it once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from math import prod

import numpy as np
import polars as pl
from sqlglot import exp

from keyless.core.rows import Floats
from keyless.io.large import MOST_TICKS, PRIME, TICKS, Group, HashSampling, LargeSource, RowLayout
from keyless.io.source import MOST_VALUES, Rounding, Scope, TableProfile, bad_cell
from keyless.io.sql.engine import Engine
from keyless.io.sql.expressions import (
    Sql,
    by_name,
    call,
    double,
    named,
    select,
    text,
    total,
    typed,
    when,
)
from keyless.io.sql.profiling import crowded, profiled
from keyless.io.sql.scoped import Scoped

GLANCE_ROWS = 100_000
_FEW_VALUES = 2_000


class SqlSource(LargeSource):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.fields = {name: cell.field for name, cell in engine.cells.items()}
        self._checked: Scope | None = None
        self._repeats: dict[tuple[str, ...], bool] = {}
        self._is_small = False

    def profile(self, scope: Scope, columns: Mapping[str, Rounding | None]) -> TableProfile:
        self._check(scope)
        rows = self._scoped(scope, columns)
        first, glanced = Scoped(self.engine, scope), [] if self._is_small else list(columns)
        varied = crowded(first, glanced, _FEW_VALUES, 2 * _FEW_VALUES)
        # Spotting ids and free text in the first rows spares grouping all the rows by them.
        exact = [name for name in glanced if name in varied and columns[name] is None]
        left_out = crowded(Scoped(self.engine, scope), exact, MOST_VALUES, MOST_VALUES * 5 // 4)
        ways = {name: way for name, way in columns.items() if name not in left_out}
        found = profiled(self._scoped(scope, ways) if left_out else rows, ways, varied)
        return replace(found, columns={name: found.columns.get(name) for name in columns})

    def distinct(
        self, layout: RowLayout, sampling: HashSampling | None
    ) -> tuple[pl.DataFrame, bool]:
        self._check(scope := layout.scope)
        rows = self._scoped(scope, (coding.column for coding in layout.codings))
        codes = (typed(rows.code(layout.codings[place]), "bigint") for place in layout.slots)
        keys = dict(zip(layout.words, layout.packed(codes), strict=True))
        schema: dict[str, type[pl.DataType]] = dict.fromkeys(keys, pl.Int64)
        for name, column in zip(layout.numbers, scope.exact, strict=True):
            # Numbers among words come back as text, since engines read them differently.
            keys[name] = self.engine.cells[column].value.copy()
            schema[name] = pl.String if self.fields[column].kind == "text" else pl.Float64
        for name, column in zip(layout.clusters, scope.units, strict=True):
            cell = self.engine.cells[column]
            # A double would not keep long ids apart.
            keys[name] = cell.raw if cell.whole else cell.value
            is_text = cell.field.kind in ("text", "other")
            schema[name] = pl.Int128 if cell.whole else pl.String if is_text else pl.Float64
        schema |= dict.fromkeys(layout.sums, pl.Float64)
        coded = rows.select(keys | dict(zip(layout.sums, rows.amounts(), strict=True)))
        query = select(by_name(keys) | {name: total(named(name)) for name in layout.sums}, coded)
        query = query.group_by(*map(named, keys), copy=False)
        if sampling is None:
            return self.engine.run(query, schema), False
        sampled = self._sampled(query, layout, sampling)
        frame = self.engine.run(sampled, schema | {"number": pl.Int64})
        return frame.drop("number"), bool((frame["number"] > sampling.most).any())

    def tally(
        self, layout: RowLayout, sizes: Sequence[int], groups: Sequence[Group]
    ) -> list[Floats]:
        rows = Scoped(self.engine, scope := layout.scope)
        starts = [0, *accumulate(prod(sizes[place] for place in group) for group in groups)]
        used = sorted({place for group in groups for place in group})
        codes = {f"code{p}": typed(rows.code(layout.codings[p], sizes[p]), "int") for p in used}

        def cell(group: Group, start: int) -> Sql:
            first = named(f"code{group[0]}")
            return reduce(lambda n, p: n * sizes[p] + named(f"code{p}"), group[1:], first) + start

        cells = {"cell": [cell(*pair) for pair in zip(groups, starts, strict=False)]}
        coded = rows.select(codes | {"weight": rows.product(scope.weight, scope.count)})
        stack = self.engine.stacked(coded, cells, ["weight"])
        query = select({"cell": named("cell"), "total": total(named("weight"))}, stack)
        schema = {"cell": pl.Int64, "total": pl.Float64}
        found = self.engine.run(query.group_by(named("cell"), copy=False), schema).drop_nulls()
        sums = np.bincount(found["cell"].to_numpy(), found["total"].to_numpy(), starts[-1])
        return [sums[start:end].astype(float) for start, end in pairwise(starts)]

    def _scoped(self, scope: Scope, columns: Iterable[str]) -> Scoped:
        """Merge equal rows before any other work, if the first rows often repeat each other."""
        names = tuple(sorted({*columns, *scope.columns}))
        if self._is_small or not names or any(self.fields[n].kind == "other" for n in names):
            return Scoped(self.engine, scope)
        raw = [self.engine.cells[name].raw for name in names]
        if any(repeat and set(names) <= set(wider) for wider, repeat in self._repeats.items()):
            self._repeats[names] = True
        if names not in self._repeats:
            first = exp.select(*raw).from_(self.engine.table).limit(GLANCE_ROWS)
            groups = select({"size": call("COUNT", exp.Star())}, first).group_by(*raw)
            query = select({"rows": total(named("size")), "groups": total(1)}, groups)
            found = self.engine.run(query, {"rows": pl.Float64, "groups": pl.Float64})
            rows, distinct = found.fill_null(0).row(0)
            self._is_small = rows < GLANCE_ROWS
            self._repeats[names] = not self._is_small and distinct < 0.7 * rows
        return Scoped(self.engine, scope, raw if self._repeats[names] else ())

    def _check(self, scope: Scope) -> None:
        """Refuse a bad weight, count, replicate weight or cluster."""
        rows = Scoped(self.engine, scope)
        if scope == self._checked or not (faults := rows.faults()):
            return
        fault = when(*((test, place) for place, (_, _, test) in enumerate(faults)))
        shown = [(test.copy(), text(self.engine.cells[name].value)) for _, name, test in faults]
        query = rows.select({"fault": fault, "shown": when(*shown)}, weighed=False)
        query = select(by_name(["fault", "shown"]), query).where(named("fault") >= 0).limit(1)
        for place, value in self.engine.run(query, {"fault": pl.Int32, "shown": pl.String}).rows():
            role, name, _ = faults[place]
            is_number = value is not None and self.fields[name].kind == "number"
            raise bad_cell(role, name, float(value) if is_number else value, None)
        self._checked = scope

    def _sampled(self, groups: exp.Select, layout: RowLayout, sampling: HashSampling) -> exp.Select:
        """Keep all the groups if they are few, and else a sample; each says how many there were."""
        table = exp.table_("keyless_groups", quoted=True)
        names = by_name([*layout.keys, *layout.sums])
        codes = [code for name in layout.words for code in sampling.residues(named(name))]
        distances = [call("COALESCE", d, double(0)) for d in sampling.distances(named, double)]
        for distance in distances:
            ticks = call("GREATEST", distance * double(TICKS), double(-MOST_TICKS))
            ticks = call("FLOOR", call("LEAST", ticks, double(MOST_TICKS)))
            codes += sampling.residues(typed(ticks, "bigint"))
        for name in (n for n in (*layout.numbers, *layout.clusters) if n not in sampling.spreads):
            bits = self.engine.hash(call("COALESCE", text(named(name)), "")) % (PRIME >> 10)
            codes.append(typed(call("ABS", bits), "bigint"))
        number = select({"number": call("COUNT", exp.Star())}, table).subquery()
        hashed = select(names | {"number": number, "hash": sampling.hashed(codes)}, table.copy())
        sizes = [call("ABS", distance) for distance in distances]
        boost = call("GREATEST", double(1), *sizes) if sizes else 1
        kept = sampling.keeps(named("hash"), named("weights") * boost)
        query = select(names | by_name(["number"]), self.engine.once(hashed))
        query = query.where(exp.or_(named("number") <= sampling.most, kept), copy=False)
        return query.with_(table.this.copy(), as_=groups, copy=False)
