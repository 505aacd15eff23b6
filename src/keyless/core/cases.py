"""Rows that stand for several cases each, and products of terms and curves evaluated on them.

A row whose unknown cells are simulated has a case for each of some draws, and one that is asked
about has a case for each branch. Most of its cells are the same in all of them, so each is stored,
and each term is looked up, only as often as it varies. A row's cases go branch by branch.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.merging import merged
from keyless.core.network import Product
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.kernels.cases import BY_DRAW, multiply_out, spread

Ways = NDArray[Any]
"""How cells or cases vary within a row: the sum of BY_DRAW and BY_BRANCH, as far as they apply.

Each is one byte.
"""

# A factor's values are (width, cells), just after any knots. It `repeats` if its cells are found as
# those of the one before it are.
_FIELDS = "start output width cells first_axis end_axis knots repeats"
_FACTOR = np.dtype([(name, "i8") for name in _FIELDS.split()])
# Terms are multiplied together beforehand, into tables of up to so many values.
_MOST_VALUES = 4096
_FIRST, _BY_DRAW = np.zeros(1, np.int64), np.full(1, BY_DRAW, np.uint8)


class Cells(NamedTuple):
    """The cells of some rows, with a line for each column.

    A line has a stretch for each way of varying, and each stretch has room for every row.

    Attributes:
        lines: (2, columns): each column's line of `codes` and `varies`, and of `values` or else -1.
        varies: (lines, rows).
        counts: By way of varying, how many cells one row has.
        offsets: Likewise, where the stretch starts.
    """

    lines: Indices
    codes: Codes
    values: Floats
    varies: Ways
    counts: Indices
    offsets: Indices

    @classmethod
    def room(
        cls, columns: int, numbers: Collection[int], rows: int, draws: int, branches: int
    ) -> "Cells":
        """Make room for all the columns of a network. Memory is taken up only as it is filled."""
        counts = np.array([1, draws, branches, draws * branches])
        ends = (counts * [1, draws > 1, branches > 1, min(draws, branches) > 1]).cumsum() * rows
        lines = np.array([np.arange(columns), np.full(columns, -1)])
        lines[1, list(numbers)] = range(len(numbers))
        codes, values = np.empty((columns, ends[-1]), np.int16), np.empty((len(numbers), ends[-1]))
        varies = np.zeros((columns, rows), np.uint8)
        return cls(lines, codes, values, varies, counts, np.append(0, ends[:-1]))

    def of(self, column: int) -> tuple[Codes, Floats | None]:
        """Return a column's line of levels, and that of its exact numbers if it is binned."""
        line, numbers = self.lines[:, column].tolist()
        return self.codes[line], self.values[numbers] if numbers >= 0 else None

    def starts(self, rows: Indices, varies: Ways) -> Indices:
        """Return where the cells of some rows start, if they vary in those ways."""
        return np.asarray(self.offsets.take(varies) + rows * self.counts.take(varies))


class Factors(NamedTuple):
    """The terms and curves of some products, whose outputs follow one another, for the kernel.

    Attributes:
        axes: (axes, 2): a parent, and the stride of its levels.
    """

    parents: tuple[int, ...]
    outputs: int
    records: NDArray[Any]
    axes: Indices
    values: Floats

    @classmethod
    def of(cls, products: Sequence[Product]) -> "Factors":
        found, outputs = list[tuple[tuple[int, ...], bytes, int, Floats]](), 0
        for product in products:
            terms, words = merged(product.terms, _MOST_VALUES), np.ones((2, product.width))
            found += ((term.parents, b"", outputs, term.values) for term in terms)
            for curve in product.curves:
                knots, table = curve.knots.astype(float), np.concatenate([curve.values, words])
                found.append(((curve.parent,), knots.tobytes(), outputs, table))
            outputs += product.width
        found.sort(key=lambda factor: factor[:2])
        records, axes, values, end = [], list[tuple[int, int]](), list[Floats](), 0
        for place, (scope, own, output, table) in enumerate(found):
            first, cells, width = len(axes), 1, table.shape[-1]
            for parent, size in zip(scope[::-1], table.shape[-2::-1], strict=True):
                axes.append((parent, 0 if own else cells))
                cells *= size
            values += np.frombuffer(own), table.reshape(cells, width).T.ravel()
            start, repeats = end + len(values[-2]), place and found[place - 1][:2] == (scope, own)
            records.append((start, output, width, cells, first, len(axes), start - end, repeats))
            end = start + table.size
        arrays = np.array(records, _FACTOR), np.array(axes, np.int64).reshape(-1, 2)
        parents = tuple(sorted({parent for parent, _ in axes}))
        return cls(parents, outputs, *arrays, np.concatenate(values, dtype=float))


class Cases:
    """The cases of some rows, in which the cells that are read vary in no further way.

    Attributes:
        index: Which of the rows of `cells` these are, ascending.
        varies: How the cases of each differ.
    """

    def __init__(self, cells: Cells, index: Indices, varies: Ways) -> None:
        self.cells, self.index, self.varies = cells, index, varies

    @classmethod
    def of(cls, rows: "Rows | Cases", columns: Iterable[int]) -> "Cases":
        """Take some columns of plain rows as the draws of one row."""
        if isinstance(rows, Cases):
            return rows
        numbers = [column for column in columns if column in rows.values]
        lines = np.full((2, max(rows.columns, default=0) + 1), -1)
        lines[0, list(rows.columns)] = range(len(rows.columns))
        lines[1, numbers] = range(len(numbers))
        values = np.array([rows.values[c] for c in numbers], float).reshape(len(numbers), len(rows))
        codes = np.require(rows.codes, np.int16, ["C", "W"])
        return cls._as_draws(lines, codes, values, len(rows), 0)

    @classmethod
    def _as_draws(
        cls, lines: Indices, codes: Codes, values: Floats, count: int, first: int
    ) -> "Cases":
        layout = np.array([[1, count, 1, count], [first] * 4])
        cells = Cells(lines, codes, values, _BY_DRAW.repeat(len(codes))[:, None], *layout)
        return cls(cells, _FIRST, _BY_DRAW)

    @property
    def is_plain(self) -> bool:
        """Whether every row, and every column's cells in it, can only be one."""
        return bool(self.cells.counts[-1] == 1)

    @cached
    def counts(self) -> Indices:
        return self.cells.counts.take(self.varies)

    @cached
    def starts(self) -> Indices:
        """Where the cases of each row start."""
        return np.asarray(self.counts.cumsum() - self.counts)

    @cached
    def _size(self) -> int:
        return len(self.index) if self.is_plain else int(self.counts.sum())

    def __len__(self) -> int:
        return self._size

    def varying(self, varies: Ways) -> "Cases":
        return Cases(self.cells, self.index, varies)

    def as_varied_as(self, columns: Iterable[int]) -> "Cases":
        """Return the same rows, with just the cases that some columns tell apart."""
        each = self.cells.varies.take(self.cells.lines[0].take([*columns]), axis=0)
        return self.varying(np.bitwise_or.reduce(each, axis=0).take(self.index))

    def take(self, places: Indices | slice) -> "Cases":
        """Keep the cases of some of the rows."""
        return Cases(self.cells, self.index[places], self.varies[places])

    def blocks(self, size: int) -> Iterator["Cases"]:
        """Cut the rows into runs of about so many cases at most."""
        if (count := -(-len(self) // size)) <= 1:
            yield from [self] * count
            return
        cuts = np.arange(count + 1) * len(self) // count
        cuts = cuts if self.is_plain else self.starts.searchsorted(cuts)
        yield from (self.take(slice(a, b)) for a, b in pairwise(cuts.tolist()) if a < b)

    def places(self, starts: Indices, varies: Ways) -> Indices:
        """Return each case's place among cells, given where each row's start and how they vary."""
        found = np.empty(len(self), np.int64)
        spread(starts, varies, self.varies, self.cells.counts, found)
        return found

    def among(self, fewer: "Cases") -> Indices | None:
        """Return each case's place among fewer of the same rows, or None if they are the same."""
        return None if len(fewer) == len(self) else self.places(fewer.starts, fewer.varies)

    def where(self, column: int) -> Indices | slice:
        """Return each case's place in a column's line."""
        if self.is_plain:
            return _run(self.index)
        varies = self.cells.varies[self.cells.lines[0, column]].take(self.index)
        starts = self.cells.starts(self.index, varies)
        is_alike = len(varies) and (varies == varies[0]).all() and (varies == self.varies).all()
        if is_alike and isinstance(_run(self.index), slice):
            return slice(starts[0], starts[0] + len(self))
        return self.places(starts, varies)

    def rows(self, columns: Iterable[int]) -> Rows:
        """Return a plain row for each case."""
        held = tuple(sorted(set(columns)))
        codes, values = np.empty((len(held), len(self)), np.int16), {}
        for place, column in enumerate(held):
            where, (levels, numbers) = self.where(column), self.cells.of(column)
            codes[place] = levels[where]
            if numbers is not None:
                values[column] = numbers[where]
        return Rows(held, codes, values=values)

    def put(self, column: int, drawn: tuple[Codes, Floats | None]) -> None:
        """Give each case its own cell of a column."""
        self.cells.varies[self.cells.lines[0, column], _run(self.index)] = self.varies
        where = self.where(column)
        for line, cells in zip(self.cells.of(column), drawn, strict=True):
            if line is not None and cells is not None:
                line[where] = cells

    def distinct(self, columns: Iterable[int]) -> tuple[Rows, Indices | None]:
        """Return a row for each case that some columns tell apart, and the line of each case."""
        columns = set(columns)
        fewer = self.as_varied_as(columns)
        return fewer.rows(columns), self.among(fewer)

    def evaluate(self, factors: Factors) -> Floats:
        """Return (outputs, cases), not normalised. Each case has a level of every parent."""
        cases, out = self, np.empty((factors.outputs, len(self)))
        # Rows of one case each go faster together, as the draws of one.
        if len(self) == len(self.index) > 1:
            if isinstance(run := _run(self.index), slice):
                cases = Cases._as_draws(*self.cells[:3], len(self), run.start)
            else:
                cases = Cases.of(self.rows(factors.parents), factors.parents)
        if len(self):
            multiply_out(*factors[2:], *cases.cells, cases.index, cases.varies, out)
        return out


def _run(index: Indices) -> Indices | slice:
    """Return ascending places as a slice, if they are one."""
    is_run = len(index) and index[-1] - index[0] + 1 == len(index)
    return slice(int(index[0]), int(index[-1]) + 1) if is_run else index


def by_case(figures: NDArray[Any], lines: Indices | None) -> NDArray[Any]:
    """Give each case its line of (..., lines) figures. With None, they are in place already."""
    return figures if lines is None else figures.take(lines, axis=-1)
