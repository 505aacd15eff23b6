"""From the user's tables to one codebook and rows of codes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from keyless._util.progress import stage
from keyless.codebook import Codebook, Column, TableRecord
from keyless.codebook.column import items_of
from keyless.codebook.labels import label_text, name_key
from keyless.core.notes import Note
from keyless.core.rows import Rows
from keyless.errors import OptionError, listed
from keyless.options import is_study, named_tables, read_study, remedy
from keyless.prepare.align import ColumnShares, absent_levels, compare, names_a_wave
from keyless.prepare.coded import Plan, code_tables
from keyless.prepare.levels import MOST_BINS, UNBINNED
from keyless.prepare.lookalikes import lookalikes
from keyless.prepare.matching import Holders, check_shared, match_columns
from keyless.prepare.notes import column_notes, table_notes
from keyless.prepare.personal import stand_ins
from keyless.prepare.reasons import ID
from keyless.prepare.recode import MISSING_LABEL
from keyless.prepare.roles import (
    POOLED,
    Roles,
    anchor_of,
    ask_members_only,
    margins_among,
    named_population,
    needs_calibration,
    population_tables,
    published_edges,
    set_segment_aside,
    with_roles,
)
from keyless.prepare.suspicion import mended, refusal
from keyless.prepare.suspicions import suspicions
from keyless.prepare.table import OpenTable
from keyless.prepare.unfit import reason_to_leave
from keyless.prepare.waves import check_waves


class Prepared(NamedTuple):
    """The codebook, each table's rows, and what the tables are to the population."""

    codebook: Codebook
    rows: dict[str, Rows]
    roles: Roles


def prepare(
    tables: Any,
    *,
    population: str | Sequence[str] | None = None,
    within: str | None = None,
    bins: Any = None,
    conditions: Iterable[Mapping[str, object]] = (),
    seed: int = 0,
) -> Prepared:
    """Make tables agree, and code their rows.

    Args:
        tables: A dict or list of tables or sources, one of them, or a study file.
        population: The table or tables that represent the population, or "pooled".
        within: The column in each of whose groups the population holds.
        bins: A number of bins for every number, or {column: number, edges or "levels"}.
        conditions: Conditions as in `given`, whose cuts of numbers must be edges of bins.
        seed: That of the sample of a table with too many distinct rows to hold.
    """
    named = read_study(tables).tables if is_study(tables) else named_tables(tables)
    wanted = named_population(population, list(named))
    choices = _bin_choices(bins)
    chosen_keys = set(map(name_key, choices))
    open_tables = []
    for name, table in named.items():
        stage(f"Reading {name}")
        open_tables.append(OpenTable.open(name, table))
    unbinned = {name_key(name) for name, choice in choices.items() if choice == UNBINNED}
    for opened in open_tables:
        stage(f"Profiling {opened.name}")
        opened.survey(unbinned)
        set_segment_aside(opened)
    totals = [opened for opened in open_tables if opened.table.sums and not opened.summaries]
    open_tables = [opened for opened in open_tables if opened not in totals]
    wanted = [name for name in wanted if name not in {opened.name for opened in totals}]
    joined: list[Note] = []
    while True:
        held = usable_columns(open_tables, chosen_keys)
        doubts = suspicions(open_tables, held)
        if stops := [doubt for doubt in doubts if doubt.stops]:
            raise refusal(stops, named)
        check_shared(open_tables, held)
        describing = population_tables(wanted, open_tables, held)
        ask_members_only(held)
        is_list = isinstance(population, list)
        calibrated = describing if needs_calibration(describing, named, is_list, within) else []
        own = {
            n: e
            for n, e in published_edges(calibrated, held).items()
            if name_key(n) not in chosen_keys
        }
        binning = bins if isinstance(bins, Integral) else own | choices
        coded = code_tables(open_tables, held, binning, list(conditions), describing, seed)
        alike = list(lookalikes(coded.columns, list(held.values()), coded.rows))
        sure = [pair.suspicion for pair in alike if pair.sure]
        if joined or not sure:
            break
        joined = [
            Note(f"Table {s.table!r}: {s.evidence}, and is joined to it.", "joined", s.table)
            for s in sure
        ]
        open_tables = [
            o.retaken(mended(o.table, [s for s in sure if s.table == o.name])) for o in open_tables
        ]
    chosen = anchor_of(describing, open_tables)
    notes, differing = list(joined), []
    for column, holders in zip(coded.columns, held.values(), strict=True):
        notes += column_notes(column, holders)
        if len(holders) > 1:
            planned = [(o, name, coded.plans[o.name][name]) for o, name in holders]
            differing += _compare(column, planned, [*filter(None, [chosen]), *describing])
    if differing and population is None:
        raise _ask_for_population(differing, list(named), margins_among(open_tables, held))
    if within is None:
        check_waves(open_tables, coded, describing)
    records = tuple(_record(o, coded.plans[o.name], coded.columns) for o in open_tables)
    notes = [note for opened in open_tables for note in table_notes(opened)] + notes
    notes += [s.note(named[s.table]) for s in [*doubts, *(pair.suspicion for pair in alike)]]
    codebook = Codebook(
        coded.columns,
        records,
        chosen,
        tuple(notes),
        tuple(p.columns for p in alike),
        tuple(calibrated),
    )
    codebook, roles = with_roles(codebook, open_tables, coded, within, totals)
    return Prepared(codebook, coded.rows, roles)


def usable_columns(
    open_tables: Sequence[OpenTable], wanted: Iterable[str] = ()
) -> dict[str, Holders]:
    """Match the columns, leaving out ids and the like unless their name key is `wanted`."""
    usable = {}
    aliases = {opened.name: stand_ins(opened.summaries) for opened in open_tables}
    for name, holders in match_columns(open_tables).items():
        reason = reason_to_leave(name, [opened.summaries[column] for opened, column in holders])
        if not reason and any(column in aliases[opened.name] for opened, column in holders):
            reason = ID
        if reason and name_key(name) not in wanted:
            for opened, column in holders:
                opened.left_out[column] = reason
        else:
            usable[name] = holders
    return usable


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


def _margin(column: Column, opened: OpenTable, name: str, plan: Plan) -> ColumnShares:
    profile, summary = opened.profile.columns[opened.in_file(name)], opened.summaries[name]
    bands = plan.coder.bands
    assert profile is not None
    coding = plan.coding
    codes = coding.of_text(profile.texts) if profile.texts else coding.of_numbers(profile.means)
    known = (codes >= 0) & ((codes != coding.null) | (column.level(MISSING_LABEL) is None))
    size = column.size + (0 if bands is None else len(bands))
    weights = np.bincount(codes[known], profile.weights[known], size).astype(float)
    if plan.recoding.blank is not None:
        weights[coding.null] += max(opened.profile.weight - profile.weights.sum(), 0)
    return ColumnShares(
        opened.name, weights, bands, summary.size * weights.sum() / opened.profile.weight
    )


def _compare(
    column: Column, holders: Sequence[tuple[OpenTable, str, Plan]], population: Sequence[str]
) -> list[tuple[float, str]]:
    """Record how each table differs from the population's, and return the plain differences."""
    margins = [_margin(column, *holder) for holder in holders]
    everyone = [m for m, (o, _, _) in zip(margins, holders, strict=True) if not o.table.segment]
    known = [margin for name in population for margin in margins if margin.table == name]
    reference = known[0] if known else max(everyone, key=lambda m: float(f"{m.size:.9g}"))
    for (opened, name, plan), margin in zip(holders, margins, strict=True):
        if margin is not reference:
            plan.difference = compare(column, margin, reference).distance
        if absent := absent_levels(column, margin, margins):
            opened.note(
                f"{column.name!r} is never {listed(absent, 6)}, unlike in other tables",
                "absent_levels",
                name,
            )
    pairs = () if population or names_a_wave(column) else combinations(everyone, 2)
    plain = [d for pair in pairs if (d := compare(column, *pair)).plain]
    worst = sorted(plain, key=lambda difference: -difference.distance)[:1]
    return [(d.distance, f"{column.name} differs by {d.distance:.2f}: {d.example}") for d in worst]


def _ask_for_population(
    differing: list[tuple[float, str]], tables: list[str], margins: list[str]
) -> OptionError:
    together = f" If the count tables describe it together, set:{remedy('population', margins)}"
    lines = "".join(f"\n  {line}" for _, line in sorted(differing, reverse=True)[:5])
    return OptionError(
        f"The tables hold different populations, so answers depend on which is meant:{lines}\n"
        f"Set population (--population) to the table that represents it, one of {listed(tables)}, "
        f"or to {POOLED!r} to mix them.{together * (len(margins) > 1)}",
        option="population",
    )


def _record(opened: OpenTable, plans: Mapping[str, Plan], columns: Sequence[Column]) -> TableRecord:
    profile, names = opened.profile, {n: columns[plan.position].name for n, plan in plans.items()}
    return TableRecord(
        opened.name,
        rows=round(profile.count * opened.scale, 3),
        effective_size=float(f"{opened.size:.9g}"),
        weight=opened.scope.weight,
        count=opened.scope.count,
        group=opened.scope.group,
        filtered_on={
            name: sorted(map(label_text, items_of(wanted)))
            for name, wanted in sorted(opened.selection.where.items())
        },
        removed=opened.removed,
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
