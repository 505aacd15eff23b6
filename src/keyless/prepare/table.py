"""One table on its way into a model: its options, its source and what is known of its columns."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keyless.codebook.labels import name_key
from keyless.core.notes import Note
from keyless.errors import KeylessError, LimitError, OptionError, TableError
from keyless.io.opening import open_source
from keyless.io.source import (
    MOST_VALUES,
    ColumnProfile,
    Field,
    Rounding,
    Scope,
    Source,
    TableProfile,
    Value,
)
from keyless.options import Table
from keyless.prepare.names import names_a_code
from keyless.prepare.reasons import TOO_MANY, Reason
from keyless.prepare.selection import Selection, select_columns
from keyless.prepare.summaries import ColumnSummary, summarise
from keyless.prepare.suspicion import Suspicion

MOST_COLUMNS = 2_000

_FEW_GROUPS = 64
EVERY_ROW = Scope()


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
    """Columns go by their names in the file. `examine` fills in the profile and the summaries."""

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

    def profiled(self, scope: Scope, columns: Collection[str]) -> TableProfile:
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
        if kind == "text":
            return None
        coded = (
            name_key(name) in self.unbinned or column in self.selection.levels or names_a_code(name)
        )
        # A filter needs no levels, and may well cut a column of ids.
        if coded and kind == "number" and scope is not EVERY_ROW:
            return None
        return Rounding(apart=tuple(self.selection.readings[column].points))


def _finer(way: Rounding | None, profile: ColumnProfile | None) -> list[Rounding | None]:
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
