"""Choosing every column's levels, and coding each table's rows into them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from keyless._util.progress import stage
from keyless.codebook import Column
from keyless.codebook.condition import Condition
from keyless.codebook.ordinal import NOT_ASKED
from keyless.core.rows import MISSING, Rows
from keyless.errors import OptionError, TableError, listed
from keyless.io.large import LargeSource, bounded_rows
from keyless.io.source import UNKNOWN, Coding, Scope
from keyless.prepare.align import check_codings
from keyless.prepare.coding import Coder
from keyless.prepare.levels import build_column, check_levels
from keyless.prepare.padding import restore_zeros
from keyless.prepare.recode import RecodeRules
from keyless.prepare.replicates import are_multipliers, as_weights
from keyless.prepare.selection import Names
from keyless.prepare.sentinels import top_code
from keyless.prepare.shared import Holders
from keyless.prepare.skips import Skip, find_skips, mark_skips
from keyless.prepare.table import OpenTable, naming


@dataclass(eq=False)
class ColumnPlan:
    """How one table's column is coded."""

    position: int
    recoding: RecodeRules
    coder: Coder
    coding: Coding
    difference: float | None = None


class Coded(NamedTuple):
    columns: list[Column]
    plans: dict[str, dict[str, ColumnPlan]]
    rows: dict[str, Rows]


def code_tables(
    open_tables: Sequence[OpenTable],
    held: Mapping[str, Holders],
    bins: Any,
    conditions: Sequence[Mapping[str, object]],
    population: Sequence[str],
    seed: int,
) -> Coded:
    """Choose the levels and code the rows; twice if the rows show that questions were skipped."""

    def coded(columns: list[Column], before: Coded | None = None) -> Coded:
        plans: dict[str, dict[str, ColumnPlan]] = {opened.name: {} for opened in open_tables}
        for position, (column, holders) in enumerate(zip(columns, held.values(), strict=True)):
            for opened, name in holders:
                if before and before.columns[position] is column:
                    plans[opened.name][name] = before.plans[opened.name][name]
                else:
                    plans[opened.name][name] = _plan(position, column, opened, name)
        own = {opened: list(plans[opened.name].values()) for opened in open_tables}
        rows = {o.name: _placed(o, own[o], _coded(o, own[o], seed)) for o in open_tables}
        return Coded(columns, plans, {n: mark_skips(columns, found) for n, found in rows.items()})

    for holders in held.values():
        if len(holders) > 1:
            restore_zeros(holders)
            _read_top_codes(holders)
    first = coded(_columns(held, bins, conditions, population, {}))
    if not (skips := _skips(open_tables, list(held.values()), first)):
        return first
    names = list(held)
    cuts = [{names[skip.filter]: skip.condition} for _, skip in skips]
    touched = {column for _, skip in skips for column in (skip.question, skip.filter)}
    kept = {names[c]: column for c, column in enumerate(first.columns) if c not in touched}
    columns = _columns(held, bins, [*conditions, *cuts], population, kept)
    for opened, (question, source, condition) in skips:
        levels = np.flatnonzero(Condition.parse(columns[source], condition).shares > 0.5).tolist()
        before = columns[question].skipped_by
        after = {source: tuple(sorted({*levels, *before.get(source, ())}))}
        columns[question] = replace(columns[question], skipped_by={**before, **after})
        opened.note(
            f"{names[question]!r} was not asked where {names[source]!r} is {listed(condition, 6)}",
            "not_asked",
            dict(held[names[question]])[opened],
        )
    second = coded(columns, first)
    for opened, question in dict.fromkeys((opened, skip.question) for opened, skip in skips):
        rows = second.rows[opened.name]
        summary = opened.summaries[dict(held[names[question]])[opened]]
        summary.missing = round(rows.observations @ (rows[question] == MISSING))
    return second


def _read_top_codes(holders: Holders) -> None:
    summaries = [opened.summaries[name] for opened, name in holders]
    for (opened, name), summary in zip(holders, summaries, strict=True):
        top = top_code(summary, [other for other in summaries if other is not summary])
        if top is not None and not opened.is_meant(name):
            opened.reread(name, top=top)


def _skips(
    open_tables: Sequence[OpenTable], holders: Sequence[Holders], coded: Coded
) -> list[tuple[OpenTable, Skip]]:
    """Find the questions that every table which holds them skips, and give them that level."""
    found = []
    for opened in (opened for opened in open_tables if not opened.scope.count):
        questions = [
            plan.position
            for name, plan in coded.plans[opened.name].items()
            if opened.summaries[name].missing and not plan.recoding.keep_missing
            if not opened.is_meant(name)
        ]
        found += [
            (opened, s) for s in find_skips(coded.columns, coded.rows[opened.name], questions)
        ]
    skipping = {(opened, skip.question) for opened, skip in found}
    kept, skipped = [], set()
    for opened, skip in found:
        is_lost = NOT_ASKED in skip.condition and skip.filter not in skipped
        condition = [item for item in skip.condition if not (is_lost and item == NOT_ASKED)]
        if condition and all((o, skip.question) in skipping for o, _ in holders[skip.question]):
            kept.append((opened, skip._replace(condition=condition)))
            skipped.add(skip.question)
            opened.summaries[dict(holders[skip.question])[opened]].skipped = True
    return kept


def _columns(
    held: Mapping[str, Holders],
    bins: Any,
    conditions: Sequence[Mapping[str, object]],
    population: Sequence[str],
    kept: Mapping[str, Column],
) -> list[Column]:
    names = Names(held)
    choices = dict.fromkeys(held, None if isinstance(bins, Mapping) else bins)
    explicit = (
        {names.require(n, "bins"): bins[n] for n in bins} if isinstance(bins, Mapping) else {}
    )
    cuts: dict[str | None, list[object]] = {}
    for rule in conditions:
        for name, condition in rule.items():
            cuts.setdefault(names.find(name), []).append(condition)
    columns = []
    for name, holders in held.items():
        if name in kept:
            columns.append(kept[name])
            continue
        summaries = [opened.summaries[column] for opened, column in holders]
        choice = explicit.get(name, choices[name])
        exact = {summary.table for summary in summaries if summary.numbers.size}
        source = next((table for table in population if table in exact), None)
        column = build_column(name, summaries, choice, cuts.get(name, ()), source, name in explicit)
        check_codings(column, summaries)
        check_levels(column, summaries)
        if name in explicit and not column.numeric:
            raise OptionError(f"bins names {name!r}, which holds labels. Group them with recode.")
        texts = (opened.declared(held_as).description for opened, held_as in holders)
        text = next(filter(None, texts), "")
        columns.append(replace(column, description=text) if text else column)
    return columns


def _plan(position: int, column: Column, opened: OpenTable, name: str) -> ColumnPlan:
    recoding = opened.selection.readings[name]
    if column.spans:
        recoding = recoding.banded(opened.summaries[name].bands)
    coder = Coder(column, recoding)
    kind = opened.declared(name).kind
    seen = () if column.binned and kind != "text" else opened.seen(name)
    return ColumnPlan(position, recoding, coder, coder.coding(opened.in_file(name), kind, seen))


def _coded(opened: OpenTable, plans: Sequence[ColumnPlan], seed: int) -> Rows:
    stage(f"Coding {opened.name}")
    with naming(opened.name):
        codings = [plan.coding for plan in plans]
        exact = (p.coding.column for p in plans if p.coder.column.binned and p.coder.column.numeric)
        scope = replace(opened.scope, exact=tuple(exact))
        scale = opened.table.variance_scale(len(scope.replicates))

        def read(scope: Scope) -> Rows:
            return bounded_rows(opened.source, scope, codings, opened.profile, seed, opened.size)

        rows = replace(read(scope), replicate_scale=scale)
        is_jackknife = opened.table.replicate_method == "jackknife"
        if scope.replicates and (is_jackknife or are_multipliers(rows)):
            if isinstance(opened.source, LargeSource):
                # It merges rows, which must then agree in their replicates as in a cluster.
                apart = read(replace(scope, cluster=scope.replicates))
                rows = replace(apart, replicate_scale=scale)
            rows = as_weights(rows, is_jackknife)
        for plan, least in zip(plans, rows.codes.min(axis=1).tolist(), strict=True):
            if least == UNKNOWN:
                raise TableError(
                    f"Some values of {plan.coding.column!r} have no level. If recode gives it "
                    "ranges, leave no gaps between them; if the table was changing, fit again."
                )
    return rows


def _placed(opened: OpenTable, plans: Sequence[ColumnPlan], rows: Rows) -> Rows:
    scaled = {
        part: values * opened.scale
        for part in ("weights", "squares", "counts", "replicates")
        if opened.table.total and (values := getattr(rows, part)) is not None
    }
    return replace(
        rows,
        columns=tuple(plan.position for plan in plans),
        bands={p.position: bands for p in plans if (bands := p.coder.bands) is not None},
        values={
            plans[place].position: plans[place].coder.numbers(rows.codes[place], found)
            for place, found in rows.values.items()
        },
        **scaled,
    )
