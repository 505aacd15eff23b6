"""What every table of findings can do: be a frame, and print."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keyless._util.display import html_table, text_table, wrapped
from keyless.core.rows import Floats
from keyless.errors import KeylessError
from keyless.query.bases import is_thin

if TYPE_CHECKING:
    import polars as pl

_MOST_SHOWN = 120


class Layout(NamedTuple):
    """The first lines of a table as text, of `length` in all, with `labels` columns of labels."""

    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    labels: int
    length: int
    remarks: Sequence[str]

    @property
    def footer(self) -> list[str]:
        left = self.length - len(self.lines)
        return [f"{left:,} more rows are in to_polars()."] * (left > 0) + list(self.remarks)


class Tabular(ABC):
    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def _series(self) -> list[pl.Series]:
        """Return the frame's columns, labels first."""

    @abstractmethod
    def _rows(self) -> Floats | None:
        """Return the rows behind each line of the frame, if they are known."""

    @abstractmethod
    def _orders(self) -> Mapping[int, tuple[str, ...]]:
        """Return all the labels of some of those columns, in order, by their places."""

    @abstractmethod
    def _layout(self, most: int | None) -> Layout: ...

    def to_polars(self, rows: bool = False) -> pl.DataFrame:
        """Return the labels as text, then the figures and their ranges.

        Args:
            rows: Add the effective `rows` behind each group, and whether it is `thin`.
        """
        import polars as pl

        columns = self._series()
        if rows and (behind := self._rows()) is not None:
            counts = pl.Series("rows", behind.round(), nan_to_null=True).cast(pl.Int64)
            columns += counts, pl.Series("thin", is_thin(behind))
        names: set[str] = set()
        for place, series in enumerate(columns):
            # The user's own column may be called "rows".
            while (name := series.name) in names:
                series = columns[place] = series.alias(f"{name}_")
            names.add(name)
        return columns[0].to_frame().hstack(columns[1:])

    def to_dict(self, rows: bool = False) -> dict[str, list[Any]]:
        """Return the columns of that frame as lists."""
        return self.to_polars(rows).to_dict(as_series=False)

    def to_pandas(self, rows: bool = False) -> Any:
        """Return the same as a pandas frame, whose labels are categories in their own order."""
        try:
            import pandas
        except ImportError as error:
            raise KeylessError("to_pandas needs pandas. Run: pip install pandas") from error
        found = self.to_polars(rows)
        frame = pandas.DataFrame({series.name: series.to_numpy() for series in found})
        for place, labels in self._orders().items():
            name, shown = found.columns[place], set(found.to_series(place).unique())
            kept = [label for label in dict.fromkeys(labels) if label in shown]
            frame[name] = pandas.Categorical(frame[name], kept, ordered=True)
        return frame

    def text(self, most: int | None = None) -> str:
        """Lay the table out for a terminal, with at most so many rows."""
        layout = self._layout(most)
        table = text_table(layout.header, layout.lines, labels=layout.labels)
        return "\n".join([wrapped(self.title), "", table, "", *map(wrapped, layout.footer)])

    def __repr__(self) -> str:
        return self.text(_MOST_SHOWN)

    def _repr_html_(self) -> str:
        layout = self._layout(_MOST_SHOWN)
        return html_table(self.title, layout.header, layout.lines, layout.labels, layout.footer)
