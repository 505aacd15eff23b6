"""Taking in one table: its options, its filters and its profile."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keyless.codebook.condition import Condition
from keyless.codebook.labels import label_text, name_key
from keyless.core.notes import Note
from keyless.core.rows import MISSING
from keyless.errors import KeylessError, LimitError, OptionError, TableError, listed
from keyless.io.opening import open_source
from keyless.io.source import (
    MOST_VALUES,
    Coding,
    Field,
    Profile,
    Rounding,
    Scope,
    Source,
    TableProfile,
    Value,
)
from keyless.options import Table, remedy
from keyless.prepare import totals
from keyless.prepare.coding import Coder
from keyless.prepare.cube import MOST_PUBLISHED_ROWS, Cube
from keyless.prepare.levels import build_column
from keyless.prepare.names import names_a_code, names_a_share
from keyless.prepare.reasons import EMPTY, NOT_CHOSEN, TOO_MANY, Reason
from keyless.prepare.selection import Selection, select_columns
from keyless.prepare.summaries import ColumnSummary, summarise
from keyless.prepare.suspicion import Suspicion
from keyless.prepare.ticks import ticked_options, unticked_label

MOST_COLUMNS = 2_000

_FEW_GROUPS = 64
_MOST_DIMENSIONS = 20
_EVERY_ROW = Scope()


@contextmanager
def naming(table: str) -> Iterator[None]:
    """Put a table's name before any refusal."""
    try:
        yield
    except KeylessError as error:
        error.table = table
        raise error.reworded(f"Table {table!r}: {error}") from error.__cause__


@dataclass(eq=False)
class OpenTable:
    """One table on its way into a model. Columns go by their names in its file."""

    name: str
    table: Table
    source: Source
    selection: Selection
    scope: Scope
    profile: TableProfile = field(default_factory=lambda: TableProfile(0, 0, 0, 0, {}))
    summaries: dict[str, ColumnSummary] = field(default_factory=dict)
    left_out: dict[str, Reason] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    unbinned: Collection[str] = ()
    suspicions: list[Suspicion] = field(default_factory=list)
    removed: dict[str, int] = field(default_factory=dict)

    @classmethod
    def open(cls, name: str, table: Table, source: Source | None = None) -> "OpenTable":
        with naming(name):
            source = source or open_source(table)
            selection = select_columns(table, source.fields)
            if len(selection.used) > MOST_COLUMNS:
                raise LimitError(
                    f"It has {len(selection.used):,} columns, and the limit is {MOST_COLUMNS:,}. "
                    "Choose some with columns."
                )
            scope = selection.scope
            for column in [*selection.used, *selection.where, scope.weight, scope.count]:
                if column and (refusal := source.fields[column].refusal):
                    raise TableError(refusal)
        left_out = dict(selection.left_out)
        return cls(name, table, source, selection, scope, left_out=left_out, notes=[*source.notes])

    @property
    def scale(self) -> float:
        """What turns the count column into numbers of observations."""
        return (
            self.table.total / self.profile.count
            if self.table.total and self.profile.count
            else 1.0
        )

    @property
    def size(self) -> float:
        """Kish's effective sample size."""
        return self.profile.weight**2 / self.profile.squares * self.scale

    def note(self, text: str, kind: str, column: str) -> None:
        """Note something about a column, which is given by its name in the file."""
        self.notes.append(Note(text, kind, self.name, self.selection.names[column]))

    def is_meant(self, column: str) -> bool:
        """Whether the user says that a column means what it says."""
        return self.in_file(column) in self.selection.meant

    def in_file(self, column: str) -> str:
        """Return the file's column, which for one option of several ticks is that of them all."""
        tick = self.selection.readings[column].tick
        return tick[0] if tick else column

    def declared(self, column: str) -> Field:
        return self.source.fields[self.in_file(column)]

    def reread(self, column: str, **rules: Any) -> None:
        """Change how a column is read, and summarise it again."""
        self.selection.readings[column] = replace(self.selection.readings[column], **rules)
        self.summaries[column] = self.summarise(self.profile, column)

    def retaken(self, table: Table) -> "OpenTable":
        """Survey the same source under other options."""
        is_reshaped = isinstance(table.count, dict) and table.count != self.table.count
        opened = OpenTable.open(self.name, table, None if is_reshaped else self.source)
        opened.survey(self.unbinned)
        return opened

    def survey(self, unbinned: Collection[str] = ()) -> None:
        """Filter and profile the table. `unbinned` are the name keys of numbers kept as levels."""
        self.unbinned = unbinned
        with naming(self.name):
            self.scope = replace(self.scope, filters=self._filters())
            self.profile = self._counted()
            self._note_removed()
            self._drop_totals()
            self._check_counts()
            for column in list(self.selection.used):
                if self.profile.columns[column] is None:
                    self.left_out[column] = TOO_MANY
                elif (summary := self.summarise(self.profile, column)).rows:
                    self.summaries[column] = summary
                    self._check_recode(column)
                    self._read_ticks(column)
                else:
                    self.left_out[column] = EMPTY

    def seen(self, column: str, profile: TableProfile | None = None) -> list[Value]:
        """Return the distinct values of a column, or one from each group of them."""
        held = (profile or self.profile).columns[self.in_file(column)]
        return [*held.texts, *held.means.tolist()] if held else []

    def summarise(self, profile: TableProfile, column: str) -> ColumnSummary:
        held = profile.columns[self.in_file(column)]
        if held is None:
            raise OptionError(f"where cannot use {column!r}: {TOO_MANY}. Filter the table first.")
        summary = summarise(
            self.name,
            profile,
            self.scope.count is not None,
            Field("text") if column != self.in_file(column) else self.source.fields[column],
            held,
            self.selection.readings[column],
            self.selection.levels.get(column, ()),
        )
        summary.size *= self.scale
        if column in self.selection.where and profile is self.profile:
            summary.declared = tuple(
                label for label in summary.declared if label in summary.labels or summary.closed
            )
        return summary

    def _profiled(self, scope: Scope, columns: Collection[str]) -> TableProfile:
        """Profile columns, looking again at those whose first rounding was too coarse."""
        ways = {column: self._rounding(column, scope) for column in columns}
        profile = self.source.profile(scope, ways)
        if not profile.rows:
            cause = "that meet where" if scope.filters else "with a weight or count above zero"
            plain = not (scope.filters or scope.weight or scope.count)
            raise TableError(
                f"It has no rows{'' if plain else ' ' + cause}. Check its source and options."
            )
        if not 1e-250 < profile.squares < 1e250:
            raise TableError("Its weights are too large or small to square. Rescale them.")
        profiles = dict(profile.columns)
        while ways := {c: finer for c in ways for finer in _finer(ways[c], profiles[c])}:
            again = self.source.profile(scope, ways).columns
            profiles |= {column: held for column, held in again.items() if held is not None}
        return replace(profile, columns=profiles)

    def _rounding(self, column: str, scope: Scope) -> Rounding | None:
        name, kind = self.selection.names[column], self.source.fields[column].kind
        coded = (
            name_key(name) in self.unbinned or column in self.selection.levels or names_a_code(name)
        )
        # A filter needs no levels, and may well cut a column of ids.
        if kind == "text" or (coded and kind == "number" and scope is not _EVERY_ROW):
            return None
        return Rounding(apart=tuple(self.selection.readings[column].points))

    def _filters(self) -> tuple[Coding, ...]:
        where = self.selection.where
        profile = self._profiled(_EVERY_ROW, where) if where else self.profile
        return tuple(self._filter(column, where[column], profile) for column in sorted(where))

    def _filter(self, name: str, condition: object, profile: TableProfile) -> Coding:
        """Code the column as a model would, then keep the levels that meet the condition."""
        summary = self.summarise(profile, name)
        if not summary.rows:
            raise OptionError(f"where uses {name!r}, which has no values. Remove the condition.")
        column = build_column(self.selection.names[name], [summary], conditions=[condition])
        coder = Coder(column, self.selection.readings[name].banded(summary.bands))
        coding = coder.coding(name, self.source.fields[name].kind, self.seen(name, profile))
        met = Condition.parse(column, condition).shares > 0.5
        if coder.bands is not None:
            inside, outside = coder.bands @ met > 0, coder.bands @ ~met > 0
            if (inside & outside).any():
                raise OptionError(
                    f"where cuts inside a band of {name!r}. Cut at an end of one of "
                    f"{listed(summary.bands)}."
                )
            met = np.append(met, inside)

        def kept(code: int) -> int:
            return int(code > MISSING and met[code])

        values = {value: kept(code) for value, code in coding.values.items()}
        return Coding(name, values, coding.edges, tuple(map(kept, coding.codes)), kept(coding.null))

    def _counted(self) -> TableProfile:
        """Profile the rows in scope, or refuse unusable counts with the way to leave them out."""
        try:
            return self._profiled(self.scope, self.selection.used)
        except TableError as error:
            for column in filter(None, (self.scope.count, self.scope.weight)):
                profile = self._profiled(Scope(self.scope.filters), [column])
                if (
                    profile.rows
                    > (held := self.summarise(profile, column).groups).rows[held.lows >= 0].sum()
                    > 0
                ):
                    where = {self.selection.names[column]: ">=0"}
                    mend = remedy("where", where, self.name, self.table.where)
                    raise error.reworded(f"{error}{mend}") from None
            raise

    def _note_removed(self) -> None:
        scope, left = self.scope, self.profile.rows
        steps = [("weight", "have a weight of zero", Scope(scope.filters))] * bool(scope.weight)
        steps += [("where", "do not meet where", _EVERY_ROW)] * bool(scope.filters)
        for option, reason, wider in steps:
            before = self.source.profile(wider, {}).rows
            if before > left:
                self.removed[option] = int(before - left)
            if before > left and not scope.count:
                text = f"{before - left:,} of {before:,} rows {reason}, and are left out"
                self.notes.append(Note(text, "rows_removed", self.name))
            left = before

    def _drop_totals(self) -> None:
        """Filter out the rows that are surely totals, and suspect those that may be."""
        start = self.scope
        if (cube := self._published()) is not None:
            labels = {name: self.source.fields[name].value_labels for name in cube.values}
            found = list(totals.find_totals(cube, labels, self.selection.meant))
            for column in dict.fromkeys(total.column for total in found):
                self._drop_levels(column, [total for total in found if total.column == column])
        if not self.scope.count and self.scope is start:
            self._drop_sum_row()
        if self.scope is not start:
            self.profile = self._profiled(self.scope, self.selection.used)

    def _published(self) -> Cube | None:
        """Return the whole of a table of counts, in which totals show that `where` would hide."""
        scope, counted = self.scope, bool(self.scope.count)
        if not counted and (not scope.weight or self.profile.rows > MOST_PUBLISHED_ROWS):
            return None
        unused = [c for c, why in self.left_out.items() if counted and why == NOT_CHOSEN]
        columns = [
            *self.selection.used,
            *(c for c in unused if self.source.fields[c].kind != "other"),
        ]
        whole = self._profiled(scope, columns) if unused else self.profile
        if scope.filters:
            # A condition on the counts is there to leave out the unusable ones.
            needed = tuple(f for f in scope.filters if f.column in (scope.count, scope.weight))
            with suppress(KeylessError):
                wider = replace(scope, filters=needed)
                scope, whole = wider, self._profiled(wider, columns)
        names = totals.dimensions(whole)
        if not names or len(names) > _MOST_DIMENSIONS:
            return None
        cube = Cube.of(self.source, scope, whole, names)
        return cube if counted or cube.is_grid(whole.rows) else None

    def _drop_levels(self, column: str, found: list[totals.Total]) -> None:
        kept = self.source.profile(self.scope, {column: None})
        held: set[Value | None] = {*self.seen(column, kept)}
        held |= {None} if (own := kept.columns[column]) and own.rows.sum() < kept.rows else set()
        # A total that `where` keeps without its parts was chosen.
        found = [t for t in found if t.value in held and held.intersection(t.parts)]
        if sure := [total.value for total in found if total.sure]:
            shown = ", ".join(map(_shown, sure[:8]))
            text = f"rows where {column!r} is {shown} are totals of other rows, and are not counted"
            self.note(text, "total_rows", column)
            codes = {value: 0 for value in sure if value is not None}
            self._keep(Coding(column, codes, codes=(1,), null=int(None not in sure)))
        if doubtful := [total for total in found if not total.sure]:
            first, read = doubtful[0], self.selection.readings[column].read
            evidence = (
                f"The rows where {column!r} is {_shown(first.value)} may be a total: they hold "
                f"{first.figure:,.12g}, and {len(first.parts)} others hold {first.summed:,.12g}"
            )
            barred = [read(total.value) for total in doubtful if total.value is not None]
            kept_values = (read(v) for v in held if v is not None and v not in sure)
            condition = [f"!={label_text(value)}" for value in barred if value is not None]
            everything = sorted({label_text(v) for v in kept_values if v not in (None, *barred)})
            is_narrowed = column in self.selection.where or not condition
            self._suspect_total(column, evidence, everything if is_narrowed else condition)

    def _drop_sum_row(self) -> None:
        profile, weight = self.profile, self.scope.weight
        if weight and 5 * profile.squares < profile.weight**2:
            return  # A row of sums would hold half of all the weight.
        if weight:
            profile = self._profiled(Scope(self.scope.filters), [*self.selection.used, weight])
        numbers = {
            name: held
            for name, held in profile.columns.items()
            if self.source.fields[name].kind == "number"
        }
        found = totals.find_sum_row(replace(profile, columns=numbers))
        if found is None or self.is_meant(found.column):
            return
        said = f"row where {found.column!r} is {found.value:,.12g}"
        if found.sure:
            self.note(
                f"the {said} adds up the others, and is not counted", "total_rows", found.column
            )
            self._keep(Coding(found.column, edges=(found.value,), codes=(1, 0), null=1))
        else:
            evidence = f"The {said} may be a total, as the other rows add up to that"
            self._suspect_total(found.column, evidence, f"<{label_text(found.value)}")

    def _keep(self, coding: Coding) -> None:
        self.scope = replace(self.scope, filters=(*self.scope.filters, coding))

    def _suspect_total(self, column: str, evidence: str, condition: object) -> None:
        options = {"where": {self.selection.names[column]: condition}}
        self.suspicions.append(Suspicion("doubtful_total", self.name, (column,), evidence, options))

    def _read_ticks(self, column: str) -> None:
        """Read a tick box's blank as no, and give each option of several ticks a column."""
        summary, rules = self.summaries[column], self.selection.readings[column]
        if (
            self.is_meant(column)
            or rules.keep_missing
            or not (held := self.profile.columns[column])
        ):
            return
        name, blanks = self.selection.names[column], self.profile.rows - held.rows.sum()
        blanks += sum(n for text, n in zip(held.texts, held.rows, strict=False) if not text.strip())
        if not summary.counted and (blank := unticked_label(name, summary, blanks)):
            self.reread(column, blank=blank)
            self.note(f"{name!r} is a tick box, so a blank is {blank!r}", "tick_box", column)
        elif found := ticked_options(summary):
            separator, options = found
            taken = set(map(name_key, [*self.selection.names, *self.selection.names.values()]))
            made = {f"{name}_{option}": option for option in options}
            if taken.isdisjoint(map(name_key, made)):
                for new, option in made.items():
                    self.selection.names[new], self.selection.readings[new] = new, rules
                    self.selection.used.append(new)
                    self.reread(new, blank="no", tick=[column, separator, option])
                del self.summaries[column]
                self.left_out[column] = Reason("ticks", f"holds several ticks, now {listed(made)}")

    def _check_counts(self) -> None:
        count, profile = self.scope.count, self.profile
        if count is None or self.table.total:
            return
        sums = [held.weights for held in profile.columns.values() if held and not self.scope.weight]
        fractional = any((np.abs(w - w.round()) > 1e-6).any() for w in sums)
        to_one = profile.count < profile.rows or abs(profile.count - 100) <= 1
        if names_a_share(count) or (fractional and to_one):
            raise TableError(
                f"The count {count!r} adds up to {profile.count:.6g}, and looks like shares or "
                "percentages. Say how many people they are based on with total, as in total=1500."
            )
        if fractional or profile.count == 100:
            self.note(
                f"{count!r} is taken as counts of {profile.count:,.0f} observations; if it holds "
                "percentages or thousands, give the true number with total",
                "doubtful_count",
                count,
            )

    def _check_recode(self, column: str) -> None:
        recoding = self.selection.readings[column]
        if not recoding.recode or column in self.selection.where:
            return
        held = self.source.fields[column]
        seen = [*self.seen(column), *held.levels, *held.value_labels]
        unmatched = recoding.recode.keys() - set(map(recoding.recode_entry, seen))
        name = self.selection.names[column]
        if len(unmatched) == len(recoding.recode):
            raise OptionError(
                f"recode lists {listed(recoding.recode)} for {name!r}, but the column holds "
                f"{listed(sorted(set(map(label_text, seen))))}. Recode from those."
            )
        if unmatched:
            self.note(
                f"recode lists {listed(sorted(unmatched))}, which {name!r} lacks",
                "unused_recode",
                column,
            )


def _shown(value: Value | None) -> str:
    return "blank" if value is None else repr(label_text(value))


def _finer(way: Rounding | None, profile: Profile | None) -> list[Rounding | None]:
    """Return a finer way to group numbers, if this one left too few groups or may hide heaps."""
    if way is None or profile is None or (profile.lows == profile.highs).all():
        return []
    plain = ~np.isin(profile.lows, way.apart)
    low, high = float(profile.lows[plain].min()), float(profile.highs[plain].max())
    if not way.origin and high - low < min(abs(low), abs(high)) / 4:
        step = 10.0 ** np.floor(np.log10(high - low))
        return [replace(way, origin=float(np.floor(low / step) * step))]
    if len(profile.lows) <= _FEW_GROUPS:
        return [None]
    # A group that is far fuller than the ranges beside it hides a heap, such as a top code.
    ranges = np.flatnonzero(profile.lows < profile.highs)
    ranges = ranges[profile.lows[ranges].argsort()]
    rows = np.pad(profile.rows[ranges], 1, "reflect")
    hides = rows[1:-1] > 2 * (rows[:-2] + rows[2:]) + 10
    if hides.any() and profile.rows.sum() <= MOST_VALUES:
        return [None]
    if hides[-1] and (top := float(profile.highs[ranges[-1]])) == profile.highs.max():
        return [replace(way, apart=(*way.apart, top))]
    return []
