"""The source for a table behind SQL. Each method is one query, or two."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from math import prod

import numpy as np
import polars as pl
from sqlglot import exp

from keyless.core.rows import MISSING, Floats
from keyless.progress import log
from keyless.sources.large import PRIME, Group, LargeSource, Parts, Sampling
from keyless.sources.source import (
    MOST_VALUES,
    Coding,
    Profile,
    Rounding,
    Scope,
    TableProfile,
    bad_cell,
)
from keyless.sources.sql.engine import Engine, Schema
from keyless.sources.sql.expressions import (
    Sql,
    call,
    double,
    is_null,
    named,
    rounding_group,
    text,
    typed,
    when,
)
from keyless.sources.sql.scoped import Scoped, select

_FIGURES = ("size", "weight", "low", "high", "total")


class SqlSource(LargeSource):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.fields = {name: cell.field for name, cell in engine.cells.items()}
        self._checked: Scope | None = None

    def profile(self, scope: Scope, columns: Mapping[str, Rounding | None]) -> TableProfile:
        self._check(scope)
        crowded = self._crowded(scope, [name for name, way in columns.items() if way is None])
        ways = {name: way for name, way in columns.items() if name not in crowded}
        schema = {"place": pl.Int32, "label": pl.String} | dict.fromkeys(_FIGURES, pl.Float64)
        schema |= dict.fromkeys(("counts", "squares"), pl.Float64) if scope.weight else {}
        groups = self._fetch(self._groups(scope, ways), schema)
        found = groups.sort("label", "low").partition_by("place", as_dict=True)
        profiles = {name: _profile(found.get((place,))) for place, name in enumerate(ways)}

        whole = found.get((len(ways),), groups.clear())
        sums = ("counts", "weight", "squares") if scope.weight else ("weight",) * 3
        count, weight, squares = (float(whole[name].sum()) for name in sums)
        by_name = {name: profiles.get(name) for name in columns}
        return TableProfile(int(whole["size"].sum()), count, weight, squares, by_name)

    def distinct(
        self, scope: Scope, codings: Sequence[Coding], sampling: Sampling | None
    ) -> tuple[pl.DataFrame, bool]:
        self._check(scope)
        rows, parts = Scoped(self.engine, scope), Parts.of(scope, codings)
        cells = [self.engine.cells[name] for name in scope.cluster]
        keys = {
            n: typed(rows.code(c), "smallint") for n, c in zip(parts.codes, codings, strict=True)
        }
        keys |= {
            n: c.raw if c.whole else c.value for n, c in zip(parts.clusters, cells, strict=True)
        }
        amounts = dict(zip(parts.sums, rows.amounts(), strict=True))
        amounts = {name: amount for name, amount in amounts.items() if amount is not None}
        sums = {name: _sum(named(name) if name in amounts else None) for name in parts.sums}
        query = select({name: named(name) for name in keys} | sums, rows.select(keys | amounts))
        query = query.group_by(*map(named, keys), copy=False)
        schema = dict.fromkeys(parts.codes, pl.Int16) | {
            name: pl.Int128 if c.whole else pl.Float64 if c.field.kind != "text" else pl.String
            for name, c in zip(parts.clusters, cells, strict=True)
        }
        schema |= dict.fromkeys(parts.sums, pl.Float64)
        if sampling is None:
            return self._fetch(query, schema), False
        frame = self._fetch(self._sampled(query, parts, sampling), schema | {"number": pl.Int64})
        return frame.drop("number"), bool((frame["number"] > sampling.most).any())

    def tally(
        self, scope: Scope, codings: Sequence[Coding], sizes: Sequence[int], groups: Sequence[Group]
    ) -> list[Floats]:
        rows = Scoped(self.engine, scope)
        starts = [0, *accumulate(prod(sizes[place] for place in group) for group in groups)]
        used = sorted({place for group in groups for place in group})
        codes = {f"code{p}": call("NULLIF", rows.code(codings[p]), MISSING) for p in used}
        weight = {} if (amount := rows.amounts()[0]) is None else {"weight": amount}

        def cell(group: Group, start: int) -> Sql:
            first = named(f"code{group[0]}")
            return reduce(lambda n, p: n * sizes[p] + named(f"code{p}"), group[1:], first) + start

        cells = {"cell": [cell(*pair) for pair in zip(groups, starts, strict=False)]}
        stack = self.engine.stacked(rows.select(codes | weight), cells, list(weight))
        total = _sum(named("weight") if weight else None)
        query = select({"cell": named("cell"), "total": total}, stack).group_by(named("cell"))
        found = self._fetch(query, {"cell": pl.Int64, "total": pl.Float64}).drop_nulls()
        sums = np.bincount(found["cell"].to_numpy(), found["total"].to_numpy(), starts[-1])
        return [sums[start:end].astype(float) for start, end in pairwise(starts)]

    def _fetch(self, query: exp.Query, schema: Schema) -> pl.DataFrame:
        sql = query.sql(self.engine.dialect, identify=True, copy=False)
        frame = self.engine.fetch(sql, schema)
        log.debug("A query gave %d rows: %s", len(frame), sql)
        return frame

    def _check(self, scope: Scope) -> None:
        """Refuse a bad weight, count, replicate weight or cluster."""
        rows = Scoped(self.engine, scope)
        if scope is self._checked or not (faults := rows.faults()):
            return
        fault = when(*((test, place) for place, (_, _, test) in enumerate(faults)))
        shown = [(test.copy(), text(self.engine.cells[name].value)) for _, name, test in faults]
        query = rows.select({"fault": fault, "shown": when(*shown)}, weighed=False)
        query = select({name: named(name) for name in ("fault", "shown")}, query)
        query = query.where(named("fault") >= 0).limit(1)
        for place, value in self._fetch(query, {"fault": pl.Int32, "shown": pl.String}).rows():
            role, name, _ = faults[place]
            is_number = value is not None and self.fields[name].kind == "number"
            raise bad_cell(role, name, float(value) if is_number else value, None)
        self._checked = scope

    def _crowded(self, scope: Scope, columns: Iterable[str]) -> set[str]:
        """Spot ids and free text in the first rows, which spares grouping all rows by them."""
        cells = self.engine.cells
        names = {f"value{place}": name for place, name in enumerate(columns)}
        if not names:
            return set()
        first = Scoped(self.engine, scope).select({a: cells[n].value for a, n in names.items()})
        lines = {"place": list(map(exp.convert, range(len(names))))}
        lines["label"] = [text(named(alias)) for alias in names]
        stack = self.engine.stacked(first.limit(MOST_VALUES * 5 // 4), lines, [])
        values = select({name: named(name) for name in lines}, stack).distinct()
        query = select({"place": named("place")}, values).group_by(named("place"))
        query = query.having(call("COUNT", named("label")) > MOST_VALUES)
        return {
            names[f"value{place}"] for place in self._fetch(query, {"place": pl.Int32})["place"]
        }

    def _groups(self, scope: Scope, ways: Mapping[str, Rounding | None]) -> exp.Select:
        """Group every column at once. One more, all null, gives the totals."""
        rows = Scoped(self.engine, scope)
        amounts = dict(zip(("weight", "squares", "counts"), rows.amounts(), strict=False))
        amounts = {
            n: a for n, a in amounts.items() if a is not None and (scope.weight or n == "weight")
        }
        values = {f"value{p}": self.engine.cells[name].value for p, name in enumerate(ways)}
        are_text = [self.fields[name].kind in ("text", "other") for name in ways]
        lines = {"place": list(map(exp.convert, range(len(ways) + 1)))}
        for line, null, holds_text in (("label", text(None), True), ("x", double(None), False)):
            cells = [
                named(v) if t == holds_text else null for v, t in zip(values, are_text, strict=True)
            ]
            lines[line] = [cell.copy() for cell in (*cells, null)]
        some = values | amounts or {"value": exp.convert(0)}
        stack = self.engine.stacked(rows.select(some), lines, list(amounts))
        keyed = {name: named(name) for name in [*lines, *amounts]} | _keys(list(ways.values()))
        held = {
            name: named(name) if name in amounts else None
            for name in ("weight", "squares", "counts")
        }
        x = named("x")
        figures = {
            "place": named("place"),
            "label": named("label"),
            "size": _sum(None),
            "weight": _sum(held["weight"]),
            "low": call("MIN", x.copy()),
            "high": call("MAX", x.copy()),
            "total": _sum(x * named("weight") if amounts else x),
        }
        figures |= {n: _sum(held[n]) for n in ("counts", "squares")} if scope.weight else {}
        values_held = call(
            "COUNT",
            when(
                (call("MIN", x.copy()).is_(exp.null()).not_(), 1),
                (is_null(named("label")).not_(), 1),
            ),
        )
        number = exp.Window(this=values_held, partition_by=[named("place")])
        groups = select(figures | {"number": number}, select(keyed, stack))
        groups = groups.group_by(*map(named, ("place", "label", "near", "apart")), copy=False)
        rounded = [place for place, way in enumerate(ways.values()) if way]
        few = exp.or_(named("number") <= MOST_VALUES, named("place").isin(*rounded, len(ways)))
        return select({name: named(name) for name in figures}, groups).where(few, copy=False)

    def _sampled(self, groups: exp.Select, parts: Parts, sampling: Sampling) -> exp.Select:
        """Keep all the groups if they are few, and else a sample; each says how many there were."""
        table = exp.table_("keyless_groups", quoted=True)
        names = {name: named(name) for part in parts for name in part}
        codes = [typed(named(name), "bigint") for name in parts.codes]
        for name in parts.clusters:
            bits = self.engine.hash(text(named(name))) % (PRIME >> 10)
            codes.append(typed(call("ABS", bits), "bigint"))
        number = select({"number": call("COUNT", exp.Star())}, table).subquery()
        hashed = select(names | {"number": number, "hash": sampling.hashed(codes)}, table.copy())
        kept = sampling.keeps(named("hash"), named("weights"))
        query = select(names | {"number": named("number")}, self.engine.once(hashed))
        query = query.where(exp.or_(named("number") <= sampling.most, kept), copy=False)
        return query.with_(table.this.copy(), as_=groups, copy=False)


def _sum(amount: Sql) -> Sql:
    """Sum an amount, which is 1 if there is none."""
    return double(call("COUNT", exp.Star())) if amount is None else call("SUM", amount)


def _keys(ways: Sequence[Rounding | None]) -> dict[str, Sql]:
    """Return what groups the number `x` of the column at `place`: its rounding, or itself."""
    place, x = named("place"), named("x")
    origins = [(p, double(way.origin)) for p, way in enumerate(ways) if way and way.origin]
    distance = x - when(*origins, otherwise=double(0), of=place.copy()) if origins else x
    apart = place.isin(-1, *(p for p, way in enumerate(ways) if way is None))
    for p, way in enumerate(ways):
        if way and way.apart:
            apart = exp.or_(apart, exp.and_(place.eq(p), x.isin(*map(double, way.apart))))
    return {"near": rounding_group(distance), "apart": when((apart, x.copy()))}


def _profile(groups: pl.DataFrame | None) -> Profile | None:
    if groups is None:
        return None
    held = groups.filter(pl.col("label").is_not_null() | pl.col("low").is_not_null())
    rows, weights, lows, highs, totals = (held[name].to_numpy() for name in _FIGURES)
    if held["label"].count():
        return Profile(rows, weights, held["label"].to_list())
    return Profile(
        rows, weights, lows=lows, highs=highs, means=(totals / weights).clip(lows, highs)
    )
