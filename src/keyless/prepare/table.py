"""Taking in one table: its options, its filters and its profile."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from keyless.codebook.condition import Condition
from keyless.codebook.labels import label_text, name_key
from keyless.core.notes import Note
from keyless.core.rows import MISSING
from keyless.errors import KeylessError, LimitError, OptionError, TableError, listed
from keyless.io.opening import open_source
from keyless.io.source import Coding, Profile, Rounding, Scope, Source, TableProfile, Value
from keyless.options import Table
from keyless.prepare import totals
from keyless.prepare.coding import Coder
from keyless.prepare.levels import build_column
from keyless.prepare.names import names_a_code, names_a_share
from keyless.prepare.reasons import EMPTY, NOT_CHOSEN, TOO_MANY, Reason
from keyless.prepare.selection import Selection, select_columns
from keyless.prepare.summaries import ColumnSummary, summarise

MOST_COLUMNS = 2_000

_FEW_GROUPS = 64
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
    unfiltered_rows: float = 0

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

    def retaken(self, table: Table) -> "OpenTable":
        """Survey the same source under other options."""
        opened = OpenTable.open(self.name, table, self.source)
        opened.survey()
        return opened

    def survey(self, unbinned: Collection[str] = ()) -> None:
        """Filter and profile the table. `unbinned` are the name keys of numbers kept as levels."""
        self.unbinned = unbinned
        with naming(self.name):
            self.scope = replace(self.scope, filters=self._filters())
            self.profile = self._profiled(self.scope, self.selection.used)
            if self.scope.count or self.scope.weight:
                self._drop_totals()
                self._check_counts()
            for column in self.selection.used:
                if self.profile.columns[column] is None:
                    self.left_out[column] = TOO_MANY
                elif (summary := self.summarise(self.profile, column)).rows:
                    self.summaries[column] = summary
                    self._check_recode(column)
                else:
                    self.left_out[column] = EMPTY

    def seen(self, column: str, profile: TableProfile | None = None) -> list[Value]:
        """Return the distinct values of a column, or one from each group of them."""
        held = (profile or self.profile).columns[column]
        return [*held.texts, *held.means.tolist()] if held else []

    def summarise(self, profile: TableProfile, column: str) -> ColumnSummary:
        held = profile.columns[column]
        if held is None:
            raise OptionError(f"where cannot use {column!r}: {TOO_MANY}. Filter the table first.")
        summary = summarise(
            self.name,
            profile,
            self.scope.count is not None,
            self.source.fields[column],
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
        self.unfiltered_rows = profile.rows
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

    @property
    def _filtered_aggregate(self) -> bool:
        """Whether `where` cuts what may be a published table, whose totals show in the whole."""
        small = self.unfiltered_rows <= totals.MOST_WEIGHTED_ROWS
        return bool(self.selection.where and (self.scope.count or small))

    def _drop_totals(self) -> None:
        """Filter out total rows, even those marked in a column that the model does not use."""
        counted, start = self.scope.count is not None, self.scope
        if not counted and self.profile.rows > totals.MOST_WEIGHTED_ROWS:
            return
        unused = [c for c, why in self.left_out.items() if counted and why == NOT_CHOSEN]
        unused = [c for c in unused if self.source.fields[c].kind != "other"]
        columns = [*self.selection.used, *unused]
        whole = self._profiled(start, columns) if unused else self.profile
        ways = totals.describing(whole)
        if self._filtered_aggregate:
            # With one sex left, each age has one row and would pass for a figure.
            ways |= totals.describing(self._profiled(_EVERY_ROW, columns))
        while found := self._next_totals(
            replace(whole, columns={c: whole.columns[c] for c in ways}), ways
        ):
            self.note(totals.describe(*found), "total_rows", found[0])
            self.scope = replace(self.scope, filters=(*self.scope.filters, totals.dropping(*found)))
            whole = self.source.profile(self.scope, ways)
        if self.scope is not start:
            self.profile = self._profiled(self.scope, self.selection.used)

    def _next_totals(
        self, whole: TableProfile, ways: Mapping[str, None]
    ) -> tuple[str, list[Value | None]] | None:
        def under(*filters: Coding) -> TableProfile:
            return self.source.profile(replace(self.scope, filters=filters), ways)

        @cache
        def loosened(*dropped: str) -> tuple[TableProfile, list[Coding]]:
            places = set(map(sorted(self.selection.where).index, dropped))
            kept = [f for place, f in enumerate(self.scope.filters) if place not in places]
            return under(*kept), kept

        def find(column: str, held: TableProfile, filters: Sequence[Coding]) -> list[Value | None]:
            labels, counted = self.source.fields[column].value_labels, bool(self.scope.count)
            return totals.find_totals(column, labels, held, partial(under, *filters), counted)

        for column in sorted(ways):
            values = find(column, whole, self.scope.filters)
            if not values and self._filtered_aggregate:
                # `>=20` keeps the code 999, but not all the ages that add up to it, and with one
                # sex left no other column bears witness to it.
                where = list(self.selection.where)
                for dropped in ([column], where) if column in where else (where,):
                    # Nothing adds up if the condition is there to leave out unusable counts.
                    with suppress(KeylessError):
                        values = values or find(column, *loosened(*dropped))
                labels = self.source.fields[column].value_labels
                values = totals.beside_parts(values, labels, whole.columns[column])
            if values:
                return column, values
        return None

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


def _finer(way: Rounding | None, profile: Profile | None) -> list[Rounding | None]:
    """Return a finer way to group numbers, if this one left too few groups to choose from."""
    if way is None or profile is None or (profile.lows == profile.highs).all():
        return []
    plain = ~np.isin(profile.lows, way.apart)
    low, high = float(profile.lows[plain].min()), float(profile.highs[plain].max())
    if not way.origin and high - low < min(abs(low), abs(high)) / 4:
        step = 10.0 ** np.floor(np.log10(high - low))
        return [replace(way, origin=float(np.floor(low / step) * step))]
    return [None] if len(profile.lows) <= _FEW_GROUPS else []
