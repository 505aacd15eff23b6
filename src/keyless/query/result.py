"""The figures of an answer, with its ranges and what it rests on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keyless._util.display import html_table, text_table, wrapped
from keyless.codebook import Column
from keyless.codebook.column import items_of
from keyless.codebook.spans import Unit, value_text
from keyless.core.notes import Note
from keyless.core.rows import Floats
from keyless.errors import KeylessError

if TYPE_CHECKING:
    import polars as pl

    from keyless.query.footing import Basis

_RANGES = {"likely": "likely range", "ci": "95% sampling", "bound": "bounds"}
_MOST_SHOWN = 120


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Estimates and ranges by cell, in the user's labels. `Answer` is its public form."""

    columns: tuple[Column, ...]
    figure: str
    targets: tuple[str, ...]
    by: tuple[str, ...]
    given: Mapping[str, object]
    mean_unit: Unit | None
    figures: Mapping[str, Floats]
    groups: Floats
    draws: float
    basis: Basis
    rests_on: str
    notes: tuple[Note, ...]

    @property
    def title(self) -> str:
        """The question in words."""
        title = f"{self.figure} of {' and '.join(self.targets)}"
        title += f" by {' and '.join(self.by)}" if self.by else ""
        conditions = [f"{name} {_condition(wanted)}" for name, wanted in self.given.items()]
        return title + (f", where {' and '.join(conditions)}" if conditions else "")

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns of the answer's frame as lists."""
        shape = self.figures["estimate"].shape
        kept = np.flatnonzero(np.broadcast_to(self.groups > 0, shape))
        levels = zip(self.columns, np.unravel_index(kept, shape), strict=False)
        found: dict[str, list[Any]] = {
            column.name: [column.labels[level] for level in codes.tolist()]
            for column, codes in levels
        }
        for name, values in self.figures.items():
            found[name] = [v if v == v else None for v in values.take(kept).tolist()]
        return found

    def to_polars(self) -> pl.DataFrame:
        """Return the `by` and target columns as text, then the estimate and its ranges."""
        import polars as pl

        return pl.DataFrame(
            [
                pl.Series(name, values, pl.Float64 if name in self.figures else pl.String)
                for name, values in self.to_dict().items()
            ]
        )

    def to_pandas(self) -> Any:
        """Return the same as `to_polars`, as a pandas frame."""
        try:
            import pandas
        except ImportError as error:
            raise KeylessError("to_pandas needs pandas. Run: pip install pandas") from error
        return pandas.DataFrame(self.to_dict()).astype(dict.fromkeys(self.figures, float))

    def text(self, most: int | None = None) -> str:
        """Lay the answer out for a terminal, with at most so many rows."""
        header, rows, remarks = self._cells(most)
        table = text_table(header, rows, labels=len(self.columns))
        return "\n".join([wrapped(self.title), "", table, "", *map(wrapped, remarks)])

    def __repr__(self) -> str:
        return self.text(_MOST_SHOWN)

    def _repr_html_(self) -> str:
        header, rows, remarks = self._cells(_MOST_SHOWN)
        return html_table(self.title, header, rows, len(self.columns), remarks)

    def _cells(self, most: int | None) -> tuple[list[str], list[list[str]], list[str]]:
        frame = self.to_dict()
        names = [name for name in _RANGES if frame.get(f"{name}_low", [None])[0] is not None]
        if names and self.basis == "observed":
            names = ["likely"]
        rows, count = [], len(frame["estimate"])
        for place in range(min(count, most or count)):
            labels = [frame[column.name][place] for column in self.columns]
            before = [frame[name][place - 1] for name in self.by]
            if place and not self.mean_unit and labels[: len(before)] == before:
                labels[: len(before)] = [""] * len(before)
            ends = ((frame[f"{name}_low"][place], frame[f"{name}_high"][place]) for name in names)
            spans = [f"{self.formatted(low)} to {self.formatted(high)}" for low, high in ends]
            rows.append([*labels, self.formatted(frame["estimate"][place]), *spans])
        header = [*(column.name for column in self.columns), "estimate", *map(_RANGES.get, names)]
        cut = [f"{count - len(rows):,} more rows are in to_polars()."] * (len(rows) < count)
        return list(map(str, header)), rows, [*cut, self.rests_on, *self.notes]

    def formatted(self, value: float) -> str:
        """Write a figure of this answer as a share, a number or a date."""
        if self.mean_unit is None:
            return f"{value:.1%}" if value == 0 or value >= 0.0005 else "<0.1%"
        if self.mean_unit != "number":
            return value_text(
                round(value) if self.mean_unit == "date" else round(value * 1440) / 1440,
                self.mean_unit,
            )
        size = float(np.abs(self.figures["estimate"]).max())
        return f"{value:,.{max(0, 3 - int(np.floor(np.log10(size or 1))))}f}"


def _condition(condition: object) -> str:
    items = [str(item) for item in items_of(condition)]
    # Limits may enclose a range or lie on either side of one.
    text = (", " if items[0].startswith(("<", ">", "!=")) else " or ").join(items)
    return text if text.startswith(("<", ">", "!=")) else f"is {text}"
