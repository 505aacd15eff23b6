"""The rules of `Coding` and `Rounding` as SQL. Users' text enters only as literals and names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from keyless.io.source import LEAST_POWER, MOST_POWER, SLACK, WHOLE_LIMIT

# sqlglot's operators build expressions, but are typed only on some of its classes.
Sql = Any


def named(name: str) -> Sql:
    return exp.Column(this=exp.to_identifier(name, quoted=True))


def by_name(names: Iterable[str]) -> dict[str, Sql]:
    return {name: named(name) for name in names}


def select(values: Mapping[str, Sql], source: exp.Query | exp.Table) -> exp.Select:
    rows = source if isinstance(source, exp.Table) else source.subquery("t", copy=False)
    columns = [exp.alias_(value, name, quoted=True) for name, value in values.items()]
    return exp.Select(expressions=columns).from_(rows, copy=False)


def call(function: str, *arguments: Any) -> Sql:
    """Call a function that has this name in the engine, with no translation."""
    return exp.Anonymous(this=function, expressions=[exp.convert(a) for a in arguments])


def typed(value: Any, kind: str) -> Sql:
    return exp.Cast(this=exp.convert(value, copy=True), to=exp.DataType.build(kind))


def text(value: Any) -> Sql:
    return typed(value, "text")


def double(value: Any) -> Sql:
    """Cast to a double. A number goes as text, since engines read `0.1` as a decimal."""
    return typed(repr(float(value)) if isinstance(value, int | float) else value, "double")


def total(amount: Any) -> Sql:
    return double(call("SUM", amount))


def when(*cases: tuple[Sql, Any], otherwise: Any = None, of: Sql = None) -> Sql:
    """Return a CASE, which compares its conditions with `of` if that is given."""
    if not cases:
        return exp.convert(otherwise)
    ifs = [exp.If(this=exp.convert(test), true=exp.convert(then)) for test, then in cases]
    default = None if otherwise is None else exp.convert(otherwise)
    return exp.Case(this=of, ifs=ifs, default=default)


def is_null(value: Sql) -> Sql:
    return value.is_(exp.null())


def finite(number: Sql) -> Sql:
    """Make NaN and the infinities null. Every engine sorts NaN above infinity."""
    return when((call("ABS", number.copy()) < typed("Infinity", "double"), number.copy()))


def single(number: Sql) -> Sql:
    """Round a single-precision number to its seven digits: 0.1, not 0.10000000149."""
    size = call("ABS", number.copy())
    scale = call("POWER", double(10), 6 - call("FLOOR", call("LOG10", size.copy())))
    rounded = call("SIGN", number.copy()) * call("FLOOR", size * scale + double(0.5))
    exact = exp.Div(this=exp.paren(rounded), expression=scale, typed=True)
    return when((size.eq(0), double(0)), (size < typed("Infinity", "double"), exact))


def rounding_group(distance: Sql) -> Sql:
    """Return a number for each of the groups that `Rounding` makes by distance from its origin."""
    size = call("ABS", distance.copy())
    is_whole = exp.and_(size < WHOLE_LIMIT, call("FLOOR", size.copy()).eq(size))
    power = call("FLOOR", call("LOG10", size.copy()) + double(SLACK))
    power = call("LEAST", call("GREATEST", power, LEAST_POWER), MOST_POWER)
    digits = call("LEAST", size * call("POWER", double(10), 2 - power), 1000)
    twice = call("FLOOR", digits + double(SLACK)) + call("CEIL", digits - double(SLACK))
    group = call("SIGN", distance.copy()) * ((power - LEAST_POWER) * 2001 + twice + WHOLE_LIMIT)
    return when((is_null(distance), None), (is_whole, distance.copy()), otherwise=group)


def bisected(value: Sql, edges: Sequence[float], codes: Sequence[int | None]) -> Sql:
    """Return `codes[i]`, where i edges are less than or equal to a number."""
    if len(set(codes)) == 1:
        return exp.convert(codes[0])
    middle = len(edges) // 2
    below = bisected(value, edges[:middle], codes[: middle + 1])
    above = bisected(value, edges[middle + 1 :], codes[middle + 1 :])
    return when((value < double(edges[middle]), below), otherwise=above)
