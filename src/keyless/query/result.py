"""The figures of an answer, with its ranges and what it rests on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from keyless.codebook import Column
from keyless.codebook.column import items_of
from keyless.codebook.labels import name_key
from keyless.codebook.spans import Unit, value_text
from keyless.core.notes import Note
from keyless.core.rows import Floats, Indices
from keyless.errors import QuestionError, listed
from keyless.query.bases import THIN, is_thin
from keyless.query.tabular import Layout, Tabular

if TYPE_CHECKING:
    import polars as pl

    from keyless.query.footing import Basis

RANGES = ("ci", "likely", "bound")


class Comparison(NamedTuple):
    """Two cells of an answer, each as its code on some axes, by their places."""

    first: Mapping[int, int]
    second: Mapping[int, int]

    @staticmethod
    def taken(values: Floats, cell: Mapping[int, int]) -> Floats:
        """Keep one cell of some figures, with axes of length 1."""
        for place, code in cell.items():
            values = values.take([code if values.shape[place] > 1 else 0], place)
        return values


@dataclass(frozen=True, eq=False, repr=False)
class Result(Tabular):
    """Estimates and ranges by cell, in the user's labels. `Answer` is its public form.

    Attributes:
        groups: The share that is in each group, of those who meet the conditions.
        rows: The effective number of rows behind each group, if there are ranges.
        most_decimals: For a difference, the decimal places of the figures that it compares.
        subtract: Gives the answer for the difference between two of its cells.
    """

    columns: tuple[Column, ...]
    subject: str
    targets: tuple[str, ...]
    by: tuple[str, ...]
    given: Mapping[str, object]
    unit: Unit | None
    level: float
    figures: Mapping[str, Floats]
    groups: Floats
    rows: Floats | None
    draws: float
    basis: Basis
    rests_on: str
    remarks: tuple[Note, ...]
    subtract: Callable[[Result, Comparison], Result] | None = None
    is_difference: bool = False
    most_decimals: int | None = None

    @property
    def title(self) -> str:
        """The question in words."""
        title = self.subject + (f" by {' and '.join(self.by)}" if self.by else "")
        return title + (f", where {conditions_text(self.given)}" if self.given else "")

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.rows is None or not (is_thin(self.rows) & (self.groups > 0)).any():
            return self.remarks
        text = f"Groups marked thin have fewer than {THIN} rows behind them, so lean on the model."
        return (*self.remarks, Note(text, "thin"))

    def difference(self, first: object, second: object, column: str | None = None) -> Self:
        """Return the figures of one group less those of another, with ranges of their own.

        Args:
            first, second: Two labels of a `by` column or a target, or a label for each `by` column.
            column: The column that holds them, if several do.
        """
        if self.subtract is None:
            raise QuestionError("This answer is a difference already. Ask for its figures again.")
        cells = self.compared(items_of(first), items_of(second), column)
        names = [", ".join(self.columns[p].labels[c] for p, c in cell.items()) for cell in cells]
        for name, cell in zip(names, cells, strict=True):
            if not cells.taken(self.groups, cell).any():
                raise QuestionError(f"Nobody is in the group {name!r}, so it has no difference.")
        found, places = self.subtract(self, cells), tuple(cells.first)
        compared = [self.columns[place].name for place in places]
        return replace(
            self,
            columns=tuple(c for place, c in enumerate(self.columns) if place not in places),
            subject=f"{self.subject} ({', '.join(compared)}: {names[0]} minus {names[1]})",
            by=tuple(name for name in self.by if name not in compared),
            unit=found.unit,
            figures={name: _without(values, places) for name, values in found.figures.items()},
            groups=_without(found.groups, places),
            rows=None if found.rows is None else _without(found.rows, places),
            remarks=found.remarks,
            subtract=None,
            is_difference=True,
            most_decimals=self._decimals(),
        )

    def compared(self, first: list[object], second: list[object], name: str | None) -> Comparison:
        if len(first) == len(second) == len(self.by) > 1:
            choices = [list(range(len(self.by)))]
        else:
            keys = [name_key(column.name) for column in self.columns]
            choices = [[p] for p, key in enumerate(keys) if name is None or key == name_key(name)]
        found = []
        for places in (places for places in choices if len(places) == len(first) == len(second)):
            pairs = [zip(places, labels, strict=True) for labels in (first, second)]
            cells = [{p: _code(self.columns[p], label) for p, label in pair} for pair in pairs]
            if all(code >= 0 for cell in cells for code in cell.values()):
                found.append(Comparison(*cells))
        found = [cells for cells in found if min(cells.first) < len(self.by)] or found
        if len(found) > 1:
            names = (self.columns[min(cells.first)].name for cells in found)
            raise QuestionError(f"Those are labels of {listed(names)}. Say which with column.")
        if not found:
            held = "; ".join(f"{c.name} has {listed(c.labels)}" for c in self.columns)
            raise QuestionError(
                f"No column of this answer holds both {listed(first)} and {listed(second)}: "
                f"{held or 'it has no groups. Ask with by'}."
            )
        return found[0]

    @property
    def kept(self) -> Indices:
        """The cells that are shown, flat: those of groups that anyone is in."""
        return (self._spread(self.groups) > 0).nonzero()[0]

    def flat(self, values: Floats, kept: Indices | slice) -> Floats:
        """Return figures, or something by group, at some cells."""
        return self._spread(values)[kept]

    def _spread(self, values: Floats) -> Floats:
        shape = self.figures["estimate"].shape
        return (values if values.shape == shape else np.broadcast_to(values, shape)).flatten()

    def codes(self, kept: Indices) -> list[Indices]:
        """Return the code of some cells on each of the columns."""
        return list(np.unravel_index(kept, self.figures["estimate"].shape)[: len(self.columns)])

    def labels(self, kept: Indices) -> list[list[str]]:
        pairs = zip(self.columns, self.codes(kept), strict=True)
        return [[column.labels[code] for code in codes.tolist()] for column, codes in pairs]

    def _series(self) -> list[pl.Series]:
        import polars as pl

        shape = self.figures["estimate"].shape
        is_whole = np.count_nonzero(self.groups) == self.groups.size
        kept = slice(None) if is_whole else self.kept
        series = [_label_series(column.name, column.labels) for column in self.columns]
        if len(series) > 1 or not is_whole:
            # polars takes its own type of index several times as fast.
            codes = self.codes(np.arange(prod(shape))[kept])
            series = [s[own.astype(np.uint32)] for s, own in zip(series, codes, strict=True)]
        for name, values in self.figures.items():
            series.append(pl.Series(name, self.flat(values, kept), nan_to_null=True))
        return series

    def _rows(self) -> Floats | None:
        return None if self.rows is None else self.flat(self.rows, self.kept)

    def _orders(self) -> Mapping[int, tuple[str, ...]]:
        return {place: column.labels for place, column in enumerate(self.columns)}

    def _layout(self, most: int | None) -> Layout:
        every = self.kept
        kept = every[:most]
        labels = self.labels(kept)
        header, cells = [column.name for column in self.columns], [*map(list, labels)]
        is_first = np.ones(len(kept), bool)
        if len(self.columns) > len(self.by):
            groups = self.codes(kept)[: len(self.by)]
            is_first[1:] = np.any(
                [is_first[1:] & False, *(np.diff(g) != 0 for g in groups)], axis=0
            )
        for column in cells[: len(self.by)]:
            column[:] = [text * bool(first) for text, first in zip(column, is_first, strict=True)]
        formatted = self.formatter()
        header.append("estimate")
        cells.append(list(map(formatted, self.flat(self.figures["estimate"], kept))))
        for name, words in self.shown_ranges.items():
            low, high = (self.flat(self.figures[f"{name}_{end}"], kept) for end in ("low", "high"))
            header.append(words)
            cells.append(
                [f"{formatted(a)} to {formatted(b)}" for a, b in zip(low, high, strict=True)]
            )
        if self.rows is not None:
            header.append("rows")
            pairs = zip(self.flat(self.rows, kept), is_first, strict=True)
            cells.append([rows_text(rows) * bool(first) for rows, first in pairs])
        lines = list(map(list, zip(*cells, strict=True)))
        return Layout(header, lines, len(self.columns), len(every), [self.rests_on, *self.notes])

    @property
    def shown_ranges(self) -> dict[str, str]:
        """The ranges that say something, and what to call them."""
        words = {
            "likely": "likely range",
            "ci": f"{self.level * 100:g}% sampling",
            "bound": "bounds",
        }
        return {
            name: words[name]
            for name in (["likely"] if self.basis == "observed" else words)
            if not all(
                np.isnan(self.figures.get(f"{name}_{end}", np.nan)).all() for end in ("low", "high")
            )
        }

    def formatted(self, value: float) -> str:
        """Write a figure of this answer as a share, a number or a date."""
        return self.formatter()(value)

    def _decimals(self) -> int:
        size = _largest(self.flat(self.figures["estimate"], self.kept))
        # A difference may be next to nothing, and its range then sets the decimal places.
        if self.is_difference:
            size = max(size, *(_largest(self.figures.get(end)) for end in ("ci_low", "ci_high")))
        decimals = max(0, 3 - int(np.floor(np.log10(size or 1))))
        # It has no more places than its figures, unless it would then lack two digits.
        most = decimals if self.most_decimals is None else self.most_decimals
        return min(decimals, max(most, decimals - 2))

    def formatter(self) -> Callable[[float], str]:
        sign, decimals = "+" if self.is_difference else "", self._decimals()

        def formatted(value: float) -> str:
            if np.isnan(value):
                return "?"
            if self.unit is None:
                return f"{value:+z.1%}" if sign else share_text(value)
            if self.unit == "number":
                return f"{value:{sign}z,.{decimals}f}"
            steps = 1 if self.unit == "date" else 1440
            return value_text(round(value * steps) / steps, self.unit)

        return formatted


def rows_text(rows: float) -> str:
    return f"{'thin: ' * (round(rows) < THIN)}{rows:,.0f}"


def share_text(share: float) -> str:
    return f"{share:.1%}" if share == 0 or share >= 0.0005 else "<0.1%"


def conditions_text(given: Mapping[str, object]) -> str:
    return " and ".join(f"{name} {_condition(wanted)}" for name, wanted in given.items())


def _condition(condition: object) -> str:
    items = [str(item) for item in items_of(condition)]
    # Limits may enclose a range or lie on either side of one.
    text = (", " if items[0].startswith(("<", ">", "!=")) else " or ").join(items)
    return text if text.startswith(("<", ">", "!=")) else f"is {text}"


def _code(column: Column, label: object) -> int:
    """Find a label, or an equal group by its number; -1 if there is none."""
    if (level := column.level(label)) is not None:
        return level
    return next((c for c, held in enumerate(column.labels) if held.startswith(f"{label}: ")), -1)


def _largest(values: Floats | None) -> float:
    return 0.0 if values is None else float(np.abs(np.nan_to_num(values)).max())


@lru_cache(maxsize=1024)
def _label_series(name: str, labels: tuple[str, ...]) -> pl.Series:
    """Making one takes as long as a small query. A frame only takes a copy."""
    import polars as pl

    return pl.Series(name, labels, pl.String)


def _without(values: Floats, places: tuple[int, ...]) -> Floats:
    return np.atleast_1d(values.squeeze(places))
