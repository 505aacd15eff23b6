"""Rows that stand for several cases each, and products of terms and curves evaluated on them.

A row whose unknown cells are simulated has a case for each of some draws, and one that is asked
about has a case for each branch. Most of its cells are the same in all of them, so each is stored,
and each term is looked up, only as often as it varies. A row's cases go branch by branch.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.merging import merged
from keyless.core.network import Axis, Product, axes_of
from keyless.core.rows import Codes, Floats, Indices, Rows
from keyless.kernels.arrays import plain
from keyless.kernels.cases import BY_DRAW, FACTOR, multiply_out, spread
from keyless.kernels.knots import locate

Ways = NDArray[Any]
"""How cells or cases vary within a row: the sum of BY_DRAW and BY_BRANCH, as far as they apply.

Each is one byte.
"""

# Terms are multiplied together beforehand, into tables of up to so many values.
_MOST_VALUES = 4096
_FIRST, _BY_DRAW = np.zeros(1, np.int64), np.full(1, BY_DRAW, np.uint8)


class Cells(NamedTuple):
    """The cells of some rows, with a line for each column.

    A line has a stretch for each way of varying, and each stretch has room for every row.

    Attributes:
        lines: By column, its line of `codes` and `varies`.
        varies: (lines, rows).
        counts: By way of varying, how many cells one row has.
        offsets: Likewise, where the stretch starts.
        values: Exact numbers, and their places along the axes of curves.
        numbers, axes: The line of `values` that each has.
    """

    lines: Indices
    codes: Codes
    varies: Ways
    counts: Indices
    offsets: Indices
    values: Floats
    numbers: Mapping[int, int]
    axes: Mapping[Axis, int]

    @classmethod
    def room(
        cls,
        columns: Sequence[int],
        numbers: Collection[int],
        axes: Collection[Axis],
        shape: tuple[int, ...],
    ) -> "Cells":
        """Make room for (rows, branches, draws) cases. It takes up memory only as it is filled."""
        rows, branches, draws = shape
        counts, offsets, size = [1, draws, branches, draws * branches], [], 0
        for way, count in enumerate(counts):
            offsets.append(size)
            size += rows * count * (draws > 1 or not way & BY_DRAW) * (branches > 1 or way < 2)
        codes = np.empty((len(columns), size), np.int16)
        varies = np.zeros((len(columns), rows), np.uint8)
        layout = varies, np.array(counts), np.array(offsets)
        return cls(_by_column(columns), codes, *layout, *_lines(numbers, axes, size))

    def of(self, column: int) -> tuple[Codes, Floats | None]:
        """Return a column's line of levels, and that of its exact numbers if it is binned."""
        line = self.numbers.get(column)
        return self.codes[self.lines[column]], None if line is None else self.values[line]

    def ways(self, column: int) -> Ways:
        """Return how a column's cells vary in each row."""
        ways: Ways = self.varies[self.lines[column]]
        return ways

    def write(
        self, column: int, where: Indices | slice, codes: Codes, values: Floats | None
    ) -> None:
        self.codes[self.lines[column]][where] = codes
        if column in self.numbers:
            assert values is not None
            self.write_numbers(column, where, values)

    def write_numbers(self, column: int, where: Indices | slice, values: Floats) -> None:
        self.values[self.numbers[column]][where] = values
        for (parent, knots), line in self.axes.items():
            if parent == column:
                self.values[line][where] = places_among(values, np.frombuffer(knots))

    def starts(self, rows: Indices, varies: Ways) -> Indices:
        """Return where the cells of some rows start, if they vary in those ways."""
        return np.asarray(self.offsets.take(varies) + rows * self.counts.take(varies))


def _by_column(columns: Sequence[int]) -> Indices:
    lines = np.zeros(max(columns, default=0) + 1, np.int64)
    lines[list(columns)] = range(len(columns))
    return lines


def _lines(
    numbers: Collection[int], axes: Collection[Axis], size: int
) -> tuple[Floats, dict[int, int], dict[Axis, int]]:
    by_number = {column: line for line, column in enumerate(numbers)}
    by_axis = {axis: line for line, axis in enumerate(axes, len(numbers))}
    return np.empty((len(numbers) + len(axes), size)), by_number, by_axis


def places_among(numbers: Floats, knots: Floats) -> Floats:
    """Return each number's place: 2.5 is midway from the third knot to the fourth. NaN gets -1."""
    places = np.empty(len(numbers))
    locate(plain(numbers), plain(knots), places)
    return places


class Factors(NamedTuple):
    """The terms and curves of some products, whose outputs follow one another, for the kernel.

    Attributes:
        strides: (parents of all factors, 2): a parent, and the stride of its cells.
    """

    parents: tuple[int, ...]
    axes: tuple[Axis, ...]
    outputs: int
    records: NDArray[Any]
    strides: Indices
    values: Floats

    @classmethod
    def of(cls, products: Sequence[Product]) -> "Factors":
        found, outputs = list[tuple[tuple[int, ...], int, int, tuple[Floats, ...]]](), 0
        axes = axes_of(products)
        for product in products:
            terms, ones = merged(product.terms, _MOST_VALUES), np.ones((1, product.width))
            found += ((term.parents, -1, outputs, (term.values,)) for term in terms)
            # The first cell is that of words, and the last lies past the last knot.
            for curve in product.curves:
                found.append(
                    ((curve.parent,), axes.index(curve.axis), outputs, (ones, curve.values, ones))
                )
            outputs += product.width
        found.sort(key=lambda factor: factor[:2])
        records, strides, start = [], list[tuple[int, int]](), 0
        for place, (scope, axis, output, tables) in enumerate(found):
            first, stride, shape = len(strides), 1, tables[0].shape
            for parent, size in zip(scope[::-1], shape[-2::-1], strict=True):
                strides.append((parent, stride))
                stride *= size
            repeats = place and found[place - 1][:2] == (scope, axis)
            records.append((start, output, shape[-1], first, len(strides), axis, repeats))
            start += sum(table.size for table in tables)
        values = np.concatenate([t for *_, tables in found for t in tables], None, dtype=float)
        arrays = np.array(records, FACTOR), np.array(strides, np.int64).reshape(-1, 2), values
        return cls(tuple(sorted({parent for parent, _ in strides})), axes, outputs, *arrays)


class Cases:
    """The cases of some rows, in which the cells that are read vary in no further way.

    Attributes:
        index: Which of the rows of `cells` these are, ascending.
        varies: How the cases of each differ.
    """

    def __init__(self, cells: Cells, index: Indices, varies: Ways) -> None:
        self.cells, self.index, self.varies = cells, index, varies

    @classmethod
    def of(
        cls, rows: "Rows | Cases", columns: Iterable[int] = (), axes: Collection[Axis] = ()
    ) -> "Cases":
        """Take plain rows as the draws of one, with the numbers of some columns and axes."""
        if isinstance(rows, Cases):
            return rows
        numbers = rows.values.keys() & set(columns) | {parent for parent, _ in axes}
        codes, values = plain(rows.codes, np.int16), _lines(numbers, axes, len(rows))
        cells = Cells(
            _by_column(rows.columns), codes, *_as_draws(len(codes), 0, len(rows)), *values
        )
        for column in numbers:
            cells.write_numbers(column, slice(None), rows.values[column])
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
        if self.is_plain:
            return self
        each = self.cells.varies.take(self.cells.lines.take([*columns]), axis=0)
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
        varies = self.cells.ways(column).take(self.index)
        if varies.tobytes() == self.varies.tobytes():
            return self._own
        return self.places(self.cells.starts(self.index, varies), varies)

    @cached
    def _own(self) -> Indices | slice:
        """Each case's place in the line of a column that varies just as the cases do."""
        ways = self.varies.tobytes()
        if isinstance(run := _run(self.index), slice) and ways.count(ways[0]) == len(ways):
            start = self.cells.offsets[ways[0]] + run.start * self.cells.counts[ways[0]]
            return slice(start, start + len(self))
        return self.places(self.cells.starts(self.index, self.varies), self.varies)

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
        self.cells.ways(column)[_run(self.index)] = self.varies
        self.cells.write(column, self._own, *drawn)

    def distinct(self, columns: Iterable[int]) -> tuple[Rows, Indices | None]:
        """Return a row for each case that some columns tell apart, and the line of each case."""
        columns = set(columns)
        fewer = self.as_varied_as(columns)
        return fewer.rows(columns), self.among(fewer)

    def evaluate(self, factors: Factors) -> Floats:
        """Return (outputs, cases), not normalised. Each case has a level of every parent."""
        (cells, index, varies), count = (self.cells, self.index, self.varies), len(self)
        # Rows of one case each go faster together, as the draws of one.
        if count == len(index) > 1:
            if not isinstance(run := _run(index), slice):
                return Cases.of(self.rows(factors.parents), axes=factors.axes).evaluate(factors)
            ways, counts, offsets = _as_draws(len(cells.codes), run.start, count)
            cells = cells._replace(varies=ways, counts=counts, offsets=offsets)
            index, varies = _FIRST, _BY_DRAW
        axes = np.array([cells.axes[axis] for axis in factors.axes], np.int64)
        out = np.empty((factors.outputs, count))
        multiply_out(*factors[3:], axes, *cells[:6], index, varies, out)
        return out


def _as_draws(lines: int, first: int, count: int) -> tuple[Ways, Indices, Indices]:
    """Return the `varies`, `counts` and `offsets` that make some cells the draws of one row."""
    counts, offsets = np.array([[1, count, 1, count], [first] * 4])
    return _BY_DRAW.repeat(lines)[:, None], counts, offsets


def _run(index: Indices) -> Indices | slice:
    """Return ascending places as a slice, if they are one."""
    is_run = len(index) and index[-1] - index[0] + 1 == len(index)
    return slice(int(index[0]), int(index[-1]) + 1) if is_run else index


def by_case(figures: NDArray[Any], lines: Indices | None) -> NDArray[Any]:
    """Give each case its line of (..., lines) figures. With None, they are in place already."""
    return figures if lines is None else figures.take(lines, axis=-1)
