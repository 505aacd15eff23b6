"""From the user's tables to one codebook and rows of codes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from keyless._util.progress import stage
from keyless.codebook import Codebook, Column, TableRecord
from keyless.codebook.column import items_of
from keyless.codebook.labels import name_key
from keyless.core.notes import Note
from keyless.core.rows import Rows
from keyless.errors import OptionError, TableError, listed, suggest
from keyless.io.large import bounded_rows
from keyless.io.source import UNKNOWN, Coding
from keyless.options import is_study, named_tables, read_study
from keyless.prepare.align import ColumnShares, absent_levels, check_codings, compare
from keyless.prepare.coding import Coder
from keyless.prepare.levels import MOST_BINS, UNBINNED, build_column, check_levels
from keyless.prepare.matching import Holders, check_shared, match_columns
from keyless.prepare.notes import column_notes, table_notes
from keyless.prepare.padding import restore_zeros
from keyless.prepare.recode import MISSING_LABEL, RecodeRules
from keyless.prepare.selection import Names
from keyless.prepare.table import OpenTable, naming
from keyless.prepare.twins import band_cuts
from keyless.prepare.unfit import reason_to_leave

POOLED = "pooled"


class Prepared(NamedTuple):
    """The codebook, each table's rows, and the population's table (None if they are pooled)."""

    codebook: Codebook
    rows: dict[str, Rows]
    population: str | None


@dataclass(eq=False)
class _Plan:
    """How one table's column is coded."""

    position: int
    recoding: RecodeRules
    coder: Coder
    coding: Coding
    difference: float | None = None


def prepare(
    tables: Any,
    *,
    population: str | None = None,
    bins: Any = None,
    conditions: Iterable[Mapping[str, object]] = (),
    seed: int = 0,
) -> Prepared:
    """Make tables agree, and code their rows.

    Args:
        tables: A dict or list of tables or sources, one of them, or a study file.
        population: The table that represents the population, or "pooled".
        bins: A number of bins for every number, or {column: number, edges or "levels"}.
        conditions: Conditions as in `given`, whose cuts of numbers must be edges of bins.
        seed: That of the sample of a table with too many distinct rows to hold.
    """
    named = read_study(tables).tables if is_study(tables) else named_tables(tables)
    chosen = _population(population, named)
    choices = _bin_choices(bins)
    open_tables = []
    for name, table in named.items():
        stage(f"Reading {name}")
        open_tables.append(OpenTable.open(name, table))
    check_shared(open_tables, match_columns(open_tables))
    unbinned = {name_key(name) for name, choice in choices.items() if choice == UNBINNED}
    for opened in open_tables:
        stage(f"Profiling {opened.name}")
        opened.survey(unbinned)
    held = usable_columns(open_tables, set(map(name_key, choices)))
    check_shared(open_tables, held)
    columns = _columns(held, choices or bins, list(conditions), chosen)
    plans: dict[str, dict[str, _Plan]] = {opened.name: {} for opened in open_tables}
    notes: list[Note] = []
    differing = []
    for position, (column, holders) in enumerate(zip(columns, held.values(), strict=True)):
        for opened, name in holders:
            plans[opened.name][name] = _plan(position, column, opened, name)
        notes += column_notes(column, holders)
        if len(holders) > 1:
            differing += _compare(column, [(i, n, plans[i.name][n]) for i, n in holders], chosen)
    if differing and population is None:
        raise _ask_for_population(differing, list(named))
    rows, records = {}, []
    for opened in open_tables:
        own = plans[opened.name]
        coded = _coded(opened, list(own.values()), seed)
        rows[opened.name] = _placed(opened, list(own.values()), coded)
        records.append(_record(opened, own, columns))
    notes = [note for opened in open_tables for note in table_notes(opened)] + notes
    return Prepared(Codebook(columns, tuple(records), chosen, tuple(notes)), rows, chosen)


def usable_columns(
    open_tables: Sequence[OpenTable], wanted: Iterable[str] = ()
) -> dict[str, Holders]:
    """Match the columns, leaving out ids and the like unless their name key is `wanted`."""
    usable = {}
    for name, holders in match_columns(open_tables).items():
        reason = reason_to_leave(name, [opened.summaries[column] for opened, column in holders])
        if reason and name_key(name) not in wanted:
            for opened, column in holders:
                opened.left_out[column] = reason
        else:
            usable[name] = holders
    return usable


def _population(population: object, tables: Mapping[str, object]) -> str | None:
    found = Names(tables).find(str(population))
    if population is None or (found is None and population == POOLED):
        return None
    if found is None:
        raise OptionError(
            f"population is {population!r}, but no table has that name. "
            f"{suggest(population, [*tables, POOLED])}",
            option="population",
        )
    return found


def _bin_choices(bins: Any) -> dict[str, Any]:
    """Check `bins`, and return its choices for single columns."""
    choices = {}
    for name, choice in bins.items() if isinstance(bins, Mapping) else [(None, bins)]:
        edges = items_of(choice)
        if isinstance(choice, Integral):
            sound = not isinstance(choice, bool) and 1 <= int(choice) <= MOST_BINS
        elif name is None or choice is None or isinstance(choice, str):
            sound = choice is None if name is None else choice == UNBINNED
        else:
            sound = edges[:1] != [] and edges[0] is not choice and len(edges) <= MOST_BINS
            choice = [edge for edge in edges if edge not in (np.inf, -np.inf)]
        if not sound:
            raise OptionError(
                f"bins cannot be {bins!r}. Give a number from 1 to {MOST_BINS:,}, or for each "
                f"column a number, its edges or {UNBINNED!r}, as in {{'age': [18, 30, 65]}}."
            )
        if name is not None:
            choices[str(name)] = choice
    return choices


def _columns(
    held: Mapping[str, Holders],
    bins: Any,
    conditions: Sequence[Mapping[str, object]],
    population: str | None,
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
        restore_zeros(holders)
        summaries = [opened.summaries[column] for opened, column in holders]
        choice = explicit.get(name, choices[name])
        for opened, held_as in holders:
            twins = band_cuts(opened.summaries[held_as], opened.summaries.values())
            cuts.setdefault(name, []).extend(twins)
        column = build_column(
            name, summaries, choice, cuts.get(name, ()), population, name in explicit
        )
        check_codings(column, summaries)
        check_levels(column, summaries)
        if name in explicit and not column.numeric:
            raise OptionError(f"bins names {name!r}, which holds labels. Group them with recode.")
        columns.append(column)
    return columns


def _plan(position: int, column: Column, opened: OpenTable, name: str) -> _Plan:
    recoding = opened.selection.readings[name]
    if column.spans:
        recoding = recoding.banded(opened.summaries[name].bands)
    coder = Coder(column, recoding)
    kind = opened.source.fields[name].kind
    seen = () if column.binned and kind != "text" else opened.seen(name)
    return _Plan(position, recoding, coder, coder.coding(name, kind, seen))


def _margin(column: Column, opened: OpenTable, name: str, plan: _Plan) -> ColumnShares:
    profile, summary, bands = opened.profile.columns[name], opened.summaries[name], plan.coder.bands
    assert profile is not None
    coding = plan.coding
    codes = coding.of_text(profile.texts) if profile.texts else coding.of_numbers(profile.means)
    known = (codes >= 0) & ((codes != coding.null) | (column.level(MISSING_LABEL) is None))
    size = column.size + (0 if bands is None else len(bands))
    weights = np.bincount(codes[known], profile.weights[known], size).astype(float)
    return ColumnShares(
        opened.name, weights, bands, summary.size * weights.sum() / opened.profile.weight
    )


def _compare(
    column: Column, holders: Sequence[tuple[OpenTable, str, _Plan]], population: str | None
) -> list[tuple[float, str]]:
    """Record how each table differs from the population's, and return the plain differences."""
    margins = [_margin(column, *holder) for holder in holders]
    reference = max(margins, key=lambda m: (m.table == population, float(f"{m.size:.9g}")))
    for (opened, name, plan), margin in zip(holders, margins, strict=True):
        if margin is not reference:
            plan.difference = compare(column, margin, reference).distance
        if absent := absent_levels(column, margin, margins):
            opened.note(
                f"{column.name!r} is never {listed(absent, 6)}, unlike in other tables",
                "absent_levels",
                name,
            )
    pairs = () if population else combinations(margins, 2)
    plain = [d for pair in pairs if (d := compare(column, *pair)).plain]
    worst = sorted(plain, key=lambda difference: -difference.distance)[:1]
    return [(d.distance, f"{column.name} differs by {d.distance:.2f}: {d.example}") for d in worst]


def _ask_for_population(differing: list[tuple[float, str]], tables: list[str]) -> OptionError:
    lines = "".join(f"\n  {line}" for _, line in sorted(differing, reverse=True)[:5])
    return OptionError(
        f"The tables hold different populations, so answers depend on which is meant:{lines}\n"
        f"Set population (--population) to the table that represents it, one of {listed(tables)}, "
        f"or to {POOLED!r} to mix them.",
        option="population",
    )


def _coded(opened: OpenTable, plans: Sequence[_Plan], seed: int) -> Rows:
    stage(f"Coding {opened.name}")
    with naming(opened.name):
        codings = [plan.coding for plan in plans]
        exact = (p.coding.column for p in plans if p.coder.column.binned and p.coder.column.numeric)
        scope = replace(opened.scope, exact=tuple(exact))
        rows = bounded_rows(opened.source, scope, codings, opened.profile, seed, opened.size)
        for plan, codes in zip(plans, rows.codes, strict=True):
            if codes.min() == UNKNOWN:
                raise TableError(
                    f"Some values of {plan.coding.column!r} have no level. If recode gives it "
                    "ranges, leave no gaps between them; if the table was changing, fit again."
                )
    return rows


def _placed(opened: OpenTable, plans: Sequence[_Plan], rows: Rows) -> Rows:
    scaled = {
        part: values * opened.scale
        for part in ("weights", "squares", "counts", "replicates")
        if opened.table.total and (values := getattr(rows, part)) is not None
    }
    return replace(
        rows,
        columns=tuple(plan.position for plan in plans),
        bands={p.position: bands for p in plans if (bands := p.coder.bands) is not None},
        replicate_scale=opened.table.variance_scale(len(opened.scope.replicates)),
        values={
            plans[place].position: plans[place].coder.numbers(rows.codes[place], found)
            for place, found in rows.values.items()
        },
        **scaled,
    )


def _record(
    opened: OpenTable, plans: Mapping[str, _Plan], columns: Sequence[Column]
) -> TableRecord:
    profile, names = opened.profile, {n: columns[plan.position].name for n, plan in plans.items()}
    return TableRecord(
        opened.name,
        rows=round(profile.count * opened.scale, 3),
        effective_size=float(f"{opened.size:.9g}"),
        weight=opened.scope.weight,
        count=opened.scope.count,
        columns=names,
        readings={
            name: rules for name, plan in plans.items() if (rules := plan.recoding.to_json())
        },
        left_out={
            name: Note(str(reason), reason.kind, opened.name, name)
            for name, reason in sorted(opened.left_out.items())
        },
        missing={names[n]: int(lost) for n in plans if (lost := opened.summaries[n].missing)},
        differences={names[n]: p.difference for n, p in plans.items() if p.difference is not None},
    )
