"""The two-way tables that matching would give through some shared columns, merged or left out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.conditionals.profiles import placed
from keyless.learn.counts import count
from keyless.validate.coarsening import indicators

Classes = Mapping[int, Indices]

_ROWS_PER_CELL = 50


class Link:
    """Simulated rows, counted so that any coarser link can be worked out from them.

    With few cells of the shared columns, rows are matched cell by cell. With many, each other
    column is regressed on the shared ones, which keeps their effects but not their interactions.
    """

    def __init__(self, rows: Rows, through: Classes, ends: Classes) -> None:
        """`through` and `ends` give a class for each level of the shared and the other columns."""
        self.through = through
        parts = [*through.items(), *ends.items()]
        codes = np.array([classes.astype(np.int16).take(rows[c]) for c, classes in parts])
        self._rows = replace(rows, columns=tuple(range(len(parts))), codes=codes)
        self._sizes = [int(classes.max()) + 1 for _, classes in parts]
        self._shape = self._sizes[: len(through)]
        self._ends = dict(zip(ends, range(len(through), len(parts)), strict=True))
        places = placed(list(self._ends.values()), self._sizes)
        self._places = {column: places[place] for column, place in self._ends.items()}
        self._by_cell = prod(self._shape) * _ROWS_PER_CELL <= len(rows)
        shared, others = range(len(through)), list(self._ends.values())
        if self._by_cell:
            self._own = self._shares(shared).ravel()
            self._with = np.hstack(
                [self._shares([*shared, end]).reshape(len(self._own), -1) for end in others]
            )
        else:
            self._own = np.block([[self._shares([a, b]) for b in shared] for a in shared])
            self._with = np.block([[self._shares([a, b]) for b in others] for a in shared])

    def _shares(self, places: Sequence[int]) -> Floats:
        return count(self._rows, self._sizes, places) / self._rows.effective_size

    def drawn(self, left: Sequence[int], right: Sequence[int]) -> Floats:
        """Return the tables of some ends with some others, side by side, as the rows have them."""
        return np.block(
            [[self._shares([self._ends[a], self._ends[b]]) for b in right] for a in left]
        )

    def matched(
        self, left: Sequence[int], right: Sequence[int], coarser: Classes | None = None
    ) -> Floats:
        """Return the same by matching. `coarser` merges the classes of some shared columns."""
        merges = [
            (coarser or {}).get(column, np.arange(size))
            for column, size in zip(self.through, self._shape, strict=True)
        ]
        shares, means = (self._in_cells if self._by_cell else self._regressed)(merges)
        first, second = (np.r_[*(self._places[c] for c in side)] for side in (left, right))
        return shares[:, first].T @ means[:, second]

    def without(self, columns: Sequence[int]) -> Classes:
        """Return the merging that leaves some shared columns out."""
        return {column: np.zeros(self.through[column].max() + 1, np.int64) for column in columns}

    def _in_cells(self, merges: Sequence[Indices]) -> tuple[Floats, Floats]:
        cells = np.ravel_multi_index(np.ix_(*merges), self._shape).ravel()
        shares = np.zeros_like(self._with)
        np.add.at(shares, cells, self._with)
        return shares, shares / (np.bincount(cells, self._own, len(cells))[:, None] + 1e-300)

    def _regressed(self, merges: Sequence[Indices]) -> tuple[Floats, Floats]:
        starts = np.cumsum([0, *(merge.max() + 1 for merge in merges)])
        classes = [merge + start for merge, start in zip(merges, starts, strict=False)]
        features = indicators(np.concatenate(classes))
        gram, shares = features.T @ self._own @ features, features.T @ self._with
        return shares, np.asarray(np.linalg.solve(gram + 1e-9 * np.eye(len(gram)), shares))
