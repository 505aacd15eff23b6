"""Donation classes: the columns on which a recipient and its donor must agree."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keyless.codebook.labels import label_key, label_text
from keyless.core.rows import Indices
from keyless.errors import TableError
from keyless.io.frames import Batch
from keyless.rows.match.donors import Donors
from keyless.rows.match.records import Reader


@dataclass(frozen=True, eq=False)
class Classes:
    """The combinations that donors have. A blank agrees only with a blank.

    Attributes:
        names: The columns, as the recipients call them.
        known: Each combination, and in a last column its number.
    """

    reader: Reader
    names: list[str]
    known: pl.DataFrame
    of_donors: Indices

    @classmethod
    def of(cls, exact: Sequence[str], reader: Reader, donors: Donors) -> "Classes":
        names, theirs = ([r.find(name, "exact") for name in exact] for r in (reader, donors.reader))
        if not exact:
            return cls(reader, [], pl.DataFrame(), np.zeros(len(donors), np.int64))
        keys = _keys(donors.reader, donors.frame, theirs)
        known = keys.unique().sort(pl.all()).with_columns(number=pl.int_range(pl.len()))
        return cls(reader, names, known, _numbers(keys, known))

    def __call__(self, batch: Batch) -> Indices:
        if not self.names:
            return np.zeros(batch.height, np.int64)
        numbers = _numbers(_keys(self.reader, batch, self.names), self.known)
        if (numbers < 0).any():
            self.check([batch])
        return numbers

    def check(self, batches: Iterable[Batch]) -> None:
        """Refuse the classes that have no donor, counting their recipients in all the batches."""
        counts = Counter[tuple[object, ...]]()
        for batch in batches if self.names else ():
            is_alone = _numbers(_keys(self.reader, batch, self.names), self.known) < 0
            cells = (self.reader.cells(batch, name).filter(is_alone) for name in self.names)
            counts.update(zip(*cells, strict=True))
        if not counts:
            return
        shown = [f"{self._described(cells)} ({count:,})" for cells, count in counts.most_common(8)]
        rest = f"; and {len(counts) - 8:,} more classes" * (len(counts) > 8)
        total = counts.total()
        raise TableError(
            f"{total:,} recipient{'s have' if total > 1 else ' has'} no donor that agrees on "
            f"exact: {'; '.join(shown)}{rest}. Name fewer columns in exact, merge levels with "
            "recode in both tables, or leave these recipients out.",
            option="exact",
        )

    def _described(self, cells: Sequence[object]) -> str:
        labels = ("blank" if cell is None else repr(label_text(cell)) for cell in cells)
        return ", ".join(f"{name} {label}" for name, label in zip(self.names, labels, strict=True))


def _keys(reader: Reader, batch: Batch, names: Sequence[str]) -> pl.DataFrame:
    keys = {}
    for place, name in enumerate(names):
        cells = reader.cells(batch, name)
        if cells.dtype.is_nested():
            raise TableError(f"exact names {name!r}, which holds neither numbers nor text.")
        texts = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
        seen = texts.drop_nulls().unique()
        found = texts.replace(seen, pl.Series([label_key(text) for text in seen], dtype=pl.String))
        keys[str(place)] = found.fill_null("")
    return pl.DataFrame(keys)


def _numbers(keys: pl.DataFrame, known: pl.DataFrame) -> Indices:
    joined = keys.join(known, on=keys.columns, how="left", maintain_order="left")
    return joined["number"].fill_null(-1).to_numpy()
