"""Profiling all the columns of a table in one query."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl
from sqlglot import exp

from keyless.io.source import MOST_VALUES, ColumnProfile, Rounding, TableProfile
from keyless.io.sql.expressions import (
    Sql,
    by_name,
    call,
    double,
    is_null,
    named,
    rounding_group,
    select,
    text,
    total,
    when,
)
from keyless.io.sql.scoped import Scoped

Ways = Mapping[str, Rounding | None]


def crowded(rows: Scoped, columns: Sequence[str], most: int, among: int) -> set[str]:
    """Return the columns with more than `most` distinct values among the first rows."""
    if not columns:
        return set()
    engine = rows.engine
    values = {f"value{place}": engine.cells[name].value for place, name in enumerate(columns)}
    lines = {"place": _places(len(values)), "label": [text(named(name)) for name in values]}
    stack = engine.stacked(rows.select(values).limit(among), lines, [])
    query = select(by_name(["place"]), select(by_name(lines), stack).distinct(copy=False))
    query = query.group_by(named("place")).having(call("COUNT", named("label")) > most)
    return {columns[place] for place in engine.run(query, {"place": pl.Int32})["place"]}


def profiled(rows: Scoped, ways: Ways, varied: Collection[str]) -> TableProfile:
    """Profile columns, of which those not in `varied` are expected to have few values."""
    scope = rows.scope
    amounts = {"size": rows.product()}
    if scope.weight or scope.count:
        amounts |= zip(scope.sums, rows.amounts(), strict=False)
    schema = {"place": pl.Int32, "label": pl.String}
    schema |= dict.fromkeys([*amounts, "low", "high", "total"], pl.Float64)
    groups = rows.engine.run(_groups(rows, ways, amounts, varied), schema).sort("label", "low")
    weights = "weights" if "weights" in amounts else "size"
    found = groups.with_columns(weights=weights).partition_by("place", as_dict=True)
    sums = groups.filter(place=len(ways))[list(amounts)].sum().row(0, named=True)
    count, squares = (sums[name if scope.weight else weights] for name in ("counts", "squares"))
    columns = {name: _profile(found.get((place,))) for place, name in enumerate(ways)}
    return TableProfile(int(sums["size"]), count, sums[weights], squares, columns)


def _groups(
    rows: Scoped, ways: Ways, amounts: Mapping[str, Sql], varied: Collection[str]
) -> exp.Select:
    """Group every column, leaving out those with too many values. One more gives the totals."""
    cells = [rows.engine.cells[name] for name in ways]
    values = {f"value{place}": cell.value for place, cell in enumerate(cells)}
    labels, numbers = ([cast(None) for _ in range(len(cells) + 1)] for cast in (text, double))
    for place, (name, cell) in enumerate(zip(values, cells, strict=True)):
        (numbers if cell.field.kind in ("number", "date") else labels)[place] = named(name)
    lines = {"place": _places(len(cells) + 1), "label": labels, "x": numbers}
    repeating = [place for place, name in enumerate(ways) if name not in varied] + [len(ways)]
    stack = rows.engine.stacked(rows.select({**values, **amounts}), lines, list(amounts), repeating)
    keys = _keys(list(ways.values()))
    x, weight = named("x"), named("weights" if "weights" in amounts else "size")
    figures = by_name(["place", "label"]) | {name: total(named(name)) for name in amounts}
    figures |= {"low": call("MIN", x), "high": call("MAX", x), "total": total(x * weight)}
    is_value = when((exp.and_(is_null(figures["low"]), is_null(named("label"))), 0), otherwise=1)
    number = exp.Window(this=call("SUM", is_value), partition_by=[named("place")])
    groups = select(figures | {"number": number}, select(by_name([*lines, *amounts]) | keys, stack))
    groups = groups.group_by(*map(named, ["place", "label", *keys]), copy=False)
    rounded = [place for place, way in enumerate(ways.values()) if way]
    few = exp.or_(named("number") <= MOST_VALUES, named("place").isin(*rounded, len(ways)))
    return select(by_name(figures), groups).where(few, copy=False)


def _places(count: int) -> list[Sql]:
    return [exp.convert(place) for place in range(count)]


def _keys(ways: Sequence[Rounding | None]) -> dict[str, Sql]:
    """Return what groups the number `x` of the column at `place`: its rounding, or itself."""
    place, x = named("place"), named("x")
    origins = [(p, double(way.origin)) for p, way in enumerate(ways) if way and way.origin]
    distance = x - when(*origins, otherwise=double(0), of=place.copy()) if origins else x
    exact = place.isin(-1, *(p for p, way in enumerate(ways) if way is None))
    apart = [
        (exp.and_(place.eq(p), x.isin(*map(double, way.apart))), x.copy())
        for p, way in enumerate(ways)
        if way and way.apart
    ]
    return {"near": rounding_group(distance), "apart": when((exact, x.copy()), *apart)}


def _profile(groups: pl.DataFrame | None) -> ColumnProfile | None:
    if groups is None:
        return None
    held = groups.filter(pl.col("label").is_not_null() | pl.col("low").is_not_null())
    rows, weights, lows, highs, totals = (
        held[name].to_numpy() for name in ("size", "weights", "low", "high", "total")
    )
    if held["label"].count():
        return ColumnProfile(rows, weights, held["label"].to_list())
    means = (totals / weights).clip(lows, highs)
    return ColumnProfile(rows, weights, lows=lows, highs=highs, means=means)
