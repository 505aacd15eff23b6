"""The source for a table that fits in memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import polars as pl

from keyless._util.threads import parallel_map
from keyless.core.notes import Note
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import TableError, first_line
from keyless.io.cells import Cells, cells_of
from keyless.io.frames import Categories, Frame
from keyless.io.source import Coding, Field, Rounding, Scope, TableProfile, bad_cell

Item = TypeVar("Item")
Result = TypeVar("Result")

# With fewer rows, threads cost more than they save.
_THREADED_ROWS = 50_000


@dataclass
class _View:
    """The rows in one scope. Each column is indexed once, for its profile and its codes."""

    scope: Scope
    kept: Indices | None
    size: int
    counts: Floats | None = None
    weights: Floats | None = None
    squares: Floats | None = None
    cells: dict[str, Cells] = field(default_factory=dict)

    def narrow(self, keep: np.ndarray) -> None:
        if not keep.all():
            self.kept = np.flatnonzero(keep) if self.kept is None else self.kept[keep]
            self.size = len(self.kept)
            self.cells.clear()


class FrameSource:
    """A polars frame. Of a lazy one, only the columns in use are collected.

    `start` is the number of rows before these, when they are one batch of a table.
    `categories` are further columns of the same rows.
    """

    def __init__(
        self,
        frame: Frame,
        fields: Mapping[str, Field],
        notes: Sequence[Note] = (),
        start: int = 0,
        categories: Mapping[str, Categories] | None = None,
    ):
        self.frame, self.fields, self.notes, self.start = frame, fields, notes, start
        self._series = frame.to_dict() if isinstance(frame, pl.DataFrame) else {}
        self._categories = categories or {}
        self._view: _View | None = None

    def profile(self, scope: Scope, columns: Mapping[str, Rounding | None]) -> TableProfile:
        view = self._in_scope(scope, columns)
        profiles = map_columns(
            lambda name: self._cells(view, name).profile(view.weights, columns[name]),
            columns,
            view.size,
        )
        count, weight, squares = (
            float(view.size if values is None else values.sum())
            for values in (view.counts, view.weights, view.squares)
        )
        by_name = dict(zip(columns, profiles, strict=True))
        return TableProfile(view.size, count, weight, squares, by_name)

    def rows(self, scope: Scope, codings: Sequence[Coding]) -> Rows:
        names = [coding.column for coding in codings]
        view = self._in_scope(scope, names)
        codes = np.empty((len(codings), view.size), np.int16)
        map_columns(
            lambda i: self._cells(view, names[i]).code(codings[i], codes[i]),
            range(len(codings)),
            view.size,
        )
        replicates = None
        if scope.replicates:
            replicates = np.array(
                [self._amounts(view, "replicate weight", name) for name in scope.replicates]
            )
            replicates *= 1 if view.counts is None else view.counts
        values = {names.index(name): self._cells(view, name).values for name in scope.exact}
        strata, clusters, groups = numbered_units(scope, self._checked_units(view))
        return Rows(
            tuple(range(len(codings))),
            codes,
            weights=view.weights,
            squares=view.squares,
            counts=view.counts,
            clusters=clusters,
            strata=strata,
            groups=groups,
            replicates=replicates,
            values=values,
        )

    def columns(self, scope: Scope, names: Collection[str]) -> list[pl.Series]:
        """Return some columns' own cells in the rows in scope."""
        return [self._column(self._in_scope(scope, names), name) for name in names]

    def _in_scope(self, scope: Scope, columns: Iterable[str]) -> _View:
        self._collect([*columns, *scope.columns])
        if self._view and self._view.scope == scope:
            return self._view
        heights = [*map(len, self._series.values()), *map(len, self._categories.values())]
        view = _View(scope, None, max(heights, default=0))
        for coding in scope.filters:
            codes = np.empty(view.size, np.int16)
            self._cells(view, coding.column).code(coding, codes)
            view.narrow(codes == 1)
        if scope.weight or scope.count:
            counts = self._amounts(view, "count", scope.count)
            view.narrow(keep := counts > 0)
            weights = self._amounts(view, "weight", scope.weight)
            view.narrow(weighed := weights > 0)
            counts, weights = counts[keep][weighed], weights[weighed]
            view.counts = counts if scope.count else None
            view.weights, view.squares = weights * counts, weights**2 * counts
        self._view = view
        return view

    def _collect(self, columns: Iterable[str]) -> None:
        # All are collected together, because a query may give its rows in a new order each time.
        wanted = [n for n in dict.fromkeys([*self._series, *columns]) if n not in self._categories]
        if len(wanted) > len(self._series):
            with reading_rows():
                frame = self.frame.lazy().select(pl.selectors.by_name(wanted)).collect()
            self._series, self._view = frame.to_dict(), None

    def _column(self, view: _View, name: str) -> pl.Series:
        held = self._categories.get(name)
        series = self._series[name] if held is None else held.series(name)
        return series if view.kept is None else series.gather(view.kept)

    def _cells(self, view: _View, name: str) -> Cells:
        if name in view.cells:
            return view.cells[name]
        if (held := self._categories.get(name)) is None:
            view.cells[name] = cells_of(self._column(view, name))
        else:
            codes = held.codes if view.kept is None else held.codes[view.kept]
            view.cells[name] = cells_of(Categories(codes, held.labels))
        return view.cells[name]

    def _amounts(self, view: _View, role: str, name: str | None) -> Floats:
        if name is None:
            return np.ones(view.size)
        series = self._column(view, name)
        plain = series if series.dtype.is_numeric() else series.cast(pl.String).str.strip_chars()
        amounts: Floats = plain.cast(pl.Float64, strict=False).to_numpy()
        sound = np.isfinite(amounts) & ((amounts >= 0) | (role == "replicate weight"))
        if not sound.all():
            raise self._bad_cell(view, role, series, int(sound.argmin()))
        return amounts

    def _checked_units(self, view: _View) -> list[pl.Series]:
        parts = self.columns(view.scope, view.scope.units)
        for part, role in zip(parts, view.scope.units.values(), strict=True):
            if (absent := (part.fill_nan(None) if part.dtype.is_float() else part).is_null()).any():
                raise self._bad_cell(view, role, part, int(absent.arg_true()[0]))
        return parts

    def _bad_cell(self, view: _View, role: str, series: pl.Series, place: int) -> TableError:
        row = place if view.kept is None else int(view.kept[place])
        value = series[place]
        return bad_cell(role, series.name, value if value == value else None, self.start + row + 1)


def numbered_units(
    scope: Scope, cells: Sequence[pl.Series]
) -> tuple[Indices | None, Indices | None, Indices | None]:
    """Number each row's stratum, cluster and group, given its cells in the scope's `units`."""
    named = dict(zip(scope.units, cells, strict=True))
    # A group was sampled together, unless the design says more.
    cluster = scope.cluster or (() if scope.replicates else scope.group)

    def numbered(names: Sequence[str]) -> Indices:
        columns = [named[name] for name in dict.fromkeys(names)]
        return pl.DataFrame(columns).to_struct().rank("dense").to_numpy().astype(np.int64) - 1

    return (
        numbered(scope.strata) if scope.strata else None,
        numbered(scope.strata + cluster) if cluster else None,
        numbered(scope.group) if scope.group else None,
    )


@contextmanager
def reading_rows() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise TableError(f"Its rows cannot be read: {first_line(error)}.") from error


def map_columns(work: Callable[[Item], Result], columns: Iterable[Item], rows: int) -> list[Result]:
    if rows < _THREADED_ROWS:
        return [work(column) for column in columns]
    return parallel_map(work, columns)
