"""A source of rows, and how to read it."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import PurePath
from typing import Any

from keyless.errors import KeylessError, listed, suggest

# What a proposed recode has where the user must supply the label.
UNDECIDED = "?"

# What multiplies the sum of squared deviations, given the number of replicates and Fay's factor.
REPLICATE_METHODS: dict[str, Callable[[int, float], float]] = {
    "brr": lambda n, _: 1 / n,
    "fay": lambda n, fay: 1 / (n * (1 - fay) ** 2),
    "jackknife": lambda n, _: (n - 1) / n,
    "paired-jackknife": lambda n, _: 1.0,
    "bootstrap": lambda n, _: 1 / (n - 1),
    "successive-difference": lambda n, _: 4 / n,
}


class Table:
    """A source of rows, and how to read it.

    Example:
        Table("census.sav", weight="pwgtp", rename={"GENDER": "sex"},
              recode={"sex": {1: "male", 2: "female"}}, where={"age": ">=18"})

    `weight`, `count`, `columns`, `cluster` and `replicates` use the file's names. The other
    options use the names after `rename`, or the file's.

    Args:
        source: A path; a polars, pandas, Arrow or Spark frame; or a database with `table`.
        weight: The column of survey weights.
        count: The column that says how many observations each row stands for.
        total: The number of observations in all, when `count` holds shares or percentages.
        columns: The columns to use, if not all.
        rename: {name in the file: new name}.
        recode: {column: {value or range: new label}}. None makes a value missing.
        missing: {column: [values or ranges that are not answers]}.
        keep_missing: The columns in which "missing" is a level of its own; True for all.
        levels: {column: [all its labels, in order]}.
        where: {column: condition}, as in `given`. Only rows that meet all are used.
        cluster: The column, or columns, that identify a row's sampling cluster.
        replicates: The columns of replicate weights, or a pattern such as "repwt*".
        replicate_method: "brr", "fay", "jackknife", "paired-jackknife", "bootstrap" or
            "successive-difference".
        fay: The factor of Fay's method, if not 0.5.
        replicate_scale: In place of a method, what multiplies the sum of squared deviations.
        sheet: A workbook's sheet, by name or by number from 1.
        encoding: That of a file's text, if it is not UTF-8, UTF-16 or Windows-1252.
        table: The table to read from a database.
    """

    def __init__(
        self,
        source: Any,
        *,
        weight: str | None = None,
        count: str | None = None,
        total: float | None = None,
        columns: Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        recode: Mapping[str, Mapping[Any, Any]] | None = None,
        missing: Mapping[str, Any] | None = None,
        keep_missing: Iterable[str] | bool = False,
        levels: Mapping[str, Sequence[Any]] | None = None,
        where: Mapping[str, Any] | None = None,
        cluster: str | Iterable[str] | None = None,
        replicates: str | Iterable[str] | None = None,
        replicate_method: str | None = None,
        fay: float | None = None,
        replicate_scale: float | None = None,
        sheet: str | int | None = None,
        encoding: str | None = None,
        table: str | None = None,
        **unknown: Any,
    ) -> None:
        for option in unknown:
            raise KeylessError(f"A table has no option {option!r}. {suggest(option, OPTIONS)}")
        self.source = source
        self.weight = _checked("weight", weight, str, "a column's name")
        self.count = _checked("count", count, str, "a column's name")
        self.total = _positive("total", total)
        self.columns = None if columns is None else _names("columns", columns)
        self.rename = _by_column("rename", rename, str, "{'GENDER': 'sex'}")
        self.recode = _by_column("recode", recode, Mapping, "{'sex': {1: 'male', 2: 'female'}}")
        self.missing = _by_column("missing", missing, object, "{'age': [-1, 999]}")
        self.keep_missing = (
            keep_missing if isinstance(keep_missing, bool) else _names("keep_missing", keep_missing)
        )
        self.levels = _by_column("levels", levels, (list, tuple, range), "{'size': ['S', 'M']}")
        self.where = _by_column("where", where, object, "{'age': '>=18'}")
        self.cluster = _names("cluster", cluster)
        self.replicates = _names("replicates", replicates)
        self.replicate_method = _checked("replicate_method", replicate_method, str, "a name")
        self.fay = _positive("fay", fay)
        self.replicate_scale = _positive("replicate_scale", replicate_scale)
        self.sheet = _checked("sheet", sheet, (str, int), "a name or a number")
        self.encoding = _checked("encoding", encoding, str, "a name such as 'cp1250'")
        self.table = _checked("table", table, str, "a name")
        self._check_design()
        for column, entries in self.recode.items():
            if pending := [old for old, new in entries.items() if new == UNDECIDED]:
                raise KeylessError(
                    f"recode still has {UNDECIDED!r} for {listed(pending)} in {column!r}. "
                    "Give each its new label."
                )

    def _check_design(self) -> None:
        method = self.replicate_method
        if self.total and not self.count:
            raise KeylessError("total scales a table's counts. Name their column with count.")
        if method is not None and method not in REPLICATE_METHODS:
            raise KeylessError(
                f"There is no replicate_method {method!r}. {suggest(method, REPLICATE_METHODS)}"
            )
        if self.fay is not None and (method != "fay" or self.fay >= 1):
            raise KeylessError("fay is a factor between 0 and 1, for replicate_method 'fay'.")
        if (method is not None) + (self.replicate_scale is not None) != bool(self.replicates):
            raise KeylessError(
                "replicates go with either a replicate_method or a replicate_scale, which the "
                f"survey's documentation gives. The methods are {', '.join(REPLICATE_METHODS)}."
            )
        if self.replicates and not self.weight:
            raise KeylessError("replicates vary the main weight. Name its column with weight.")
        if self.replicates and self.cluster:
            raise KeylessError("Replicate weights already allow for clusters. Leave out cluster.")

    def variance_scale(self, replicates: int) -> float:
        """Return what turns the squared deviations of so many replicates into a variance."""
        if self.replicate_method is None:
            return self.replicate_scale or 1.0
        return REPLICATE_METHODS[self.replicate_method](replicates, self.fay or 0.5)

    def replace(self, **options: Any) -> "Table":
        """Return a copy with some options changed."""
        return Table(**(vars(self) | options))

    def __repr__(self) -> str:
        # The source is left out, because a URL may hold a password.
        given = [f"{name}={value!r}" for name in OPTIONS if (value := getattr(self, name))]
        return f"Table({', '.join(['...', *given])})"


OPTIONS = tuple(inspect.signature(Table).parameters)[1:-1]


def _checked(option: str, value: Any, kind: Any, wanted: str) -> Any:
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind)):
        raise KeylessError(f"{option} must be {wanted}, not {_brief(value)}.")
    return value


def _positive(option: str, value: Any) -> float | None:
    if _checked(option, value, Real, "a number") is None:
        return None
    if not 0 < value < math.inf:
        raise KeylessError(f"{option} must be a number above zero, not {value}.")
    return float(value)


def _names(option: str, value: Any) -> tuple[str, ...]:
    _checked(option, value, Iterable, "a list of columns")
    return () if value is None else (value,) if isinstance(value, str) else tuple(map(str, value))


def _by_column(option: str, value: Any, kind: Any, example: str) -> dict[str, Any]:
    entries = _checked(option, value, Mapping, f"a dict such as {example}") or {}
    for column, entry in entries.items():
        if not isinstance(entry, kind):
            raise KeylessError(
                f"{option} has {_brief(entry)} for {column!r}. Write it as in {example}."
            )
    return {str(column): entry for column, entry in entries.items()}


def _brief(value: object) -> str:
    return repr(value) if isinstance(value, str | Real) else f"a {type(value).__name__}"


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)


def named_tables(tables: Any) -> dict[str, Table]:
    """Name the tables of a dict, a list or a lone source. A file names its table."""
    if isinstance(tables, Mapping):
        named = {str(name): as_table(source) for name, source in tables.items()}
    else:
        given = [as_table(s) for s in (tables if isinstance(tables, list | tuple) else [tables])]
        names = [_name(table, place) for place, table in enumerate(given, 1)]
        uses, named = Counter(names), {}
        for name, table in zip(names, given, strict=True):
            numbered = (f"{name}_{n}" for n in range(1, len(names) + 2))
            free = (other for other in numbered if other not in named and other not in uses)
            named[name if uses[name] == 1 else next(free)] = table
    if not named:
        raise KeylessError("There are no tables to fit. Give at least one file or frame.")
    return named


def _name(table: Table, place: int) -> str:
    if table.table:
        return str(table.table)
    if not isinstance(table.source, str | os.PathLike) or "://" in str(table.source):
        return f"table{place}"
    path = PurePath(table.source)
    plain = [part for part in path.parts if not set(part) & set("*?")] or [f"table{place}"]
    last = PurePath(plain[-1])
    return (last.with_suffix("") if last.suffix.lower() in (".gz", ".zst") else last).stem
