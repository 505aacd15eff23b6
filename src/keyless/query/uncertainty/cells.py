"""A question broken down by the cells of some shared columns.

Every array here has an axis for the strata, then one for each of the question's `by` and target
columns. An axis of length 1 means that the array does not vary along it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Network
from keyless.core.rows import Floats, Rows
from keyless.infer.joint import joint
from keyless.query.inference import Inference
from keyless.query.question import Question

_LEAST_DRAWN = 4
_MOST_VALUES = 1_000_000
_MOST_SIDE_CELLS = 500
EFFORT = 6e6


@dataclass(frozen=True, eq=False)
class Side:
    """The shares of the cells of some columns in each stratum, before any evidence on them.

    Attributes:
        shares: Has further axes at the end, for columns that are not axes of the question.
        codes: The level of each column of the side and of the strata, to broadcast with it.
        further: The positions of those further axes.
    """

    columns: tuple[int, ...]
    shares: Floats
    codes: Mapping[int, NDArray[Any]]
    further: tuple[int, ...]

    def factor(self, factors: Mapping[int, Floats]) -> Floats:
        """Multiply together factors by level, for those of the side's columns that have one."""
        return product(factors, {column: self.codes[column] for column in self.columns})

    def axes_of(self, columns: Iterable[int]) -> tuple[int, ...]:
        shapes = [self.codes[column].shape for column in columns if column in self.columns]
        return tuple(shape.index(max(shape)) for shape in shapes if max(shape) > 1)


def product(factors: Mapping[int, Floats], codes: Mapping[int, NDArray[Any]]) -> Floats:
    """Multiply together factors by level, over the columns that have both a factor and codes."""
    found = np.ones(1)
    for column in sorted(factors.keys() & codes.keys()):
        found = found * factors[column][codes[column]]
    return found


class MatchingCells:
    """The cells of some columns that agree with the evidence on them: all, or a seeded sample.

    Attributes:
        weights: The population's share in each, which sum to the chance of that evidence.
        pinned: Further columns of evidence that are held fixed with them, for being too many
            to tabulate.

    `care` is the share of the usual effort to spend.
    """

    def __init__(
        self,
        network: Network,
        question: Question,
        columns: Collection[int],
        infer: Inference,
        care: float,
    ) -> None:
        self.network, self.question, self.infer = network, question, infer
        self._drawn_count, self._effort = int(infer.drawn * care), EFFORT * care
        self.pinned = _overflow(network.sizes, question, columns)
        self.columns = tuple(sorted({*columns, *self.pinned}))
        evidence = {c: shares for c, shares in question.evidence.items() if c in self.columns}
        axes = [column for column in question.axes if column in self.columns]
        fixed = {
            column: shares.argmax()
            for column, shares in evidence.items()
            if np.count_nonzero(shares) == 1 and column not in axes
        }
        rest = [column for column in self.columns if column not in axes and column not in fixed]
        self.shape = [network.sizes[c] if c in axes else 1 for c in question.axes]
        self.codes: dict[int, NDArray[Any]] = {
            column: _along(network.sizes[column], 1 + question.axes.index(column), self.rank)
            for column in axes
        }
        self.codes |= {column: np.full([1] * self.rank, level) for column, level in fixed.items()}
        chance = _chance(network, evidence)
        if self._can_list(rest):
            self.weights = chance * self._listed(rest, axes, evidence)
        else:
            self.weights = chance * self._drawn(rest, axes, evidence)
        self._sides: dict[tuple[int, ...], Side] = {}

    @property
    def rank(self) -> int:
        return 1 + len(self.question.axes)

    def total(self, values: Floats | float) -> Floats:
        """Sum values over the strata, by their weights."""
        return np.asarray((self.weights * values).sum(axis=0, keepdims=True))

    def _can_list(self, rest: Sequence[int]) -> bool:
        sizes = self.network.sizes
        cells = prod(sizes[column] for column in rest)
        answer = prod(sizes[column] for column in self.question.axes)
        summed = self.network.ancestry(self.question.columns) - set(self.columns)
        work = prod(sizes[column] for column in summed) if len(summed) > 2 else answer
        listed = cells * prod(self.shape)
        is_cheap = listed <= 2 * self._drawn_count or listed * work <= self.infer.listing
        return cells <= _LEAST_DRAWN or (cells * answer <= _MOST_VALUES and is_cheap)

    def _listed(self, rest: list[int], axes: list[int], evidence: Mapping[int, Floats]) -> Floats:
        shares = self.infer.joint(self.network, [*rest, *axes], evidence, self._effort * 5).shares
        weights = shares.reshape(-1, *self.shape)
        kept = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        levels = np.unravel_index(kept, shares.shape[: len(rest)]) if rest else ()
        for column, codes in zip(rest, levels, strict=True):
            self.codes[column] = codes.reshape(-1, *[1] * len(self.shape))
        return weights[kept]

    def _drawn(self, rest: list[int], axes: list[int], evidence: Mapping[int, Floats]) -> Floats:
        sizes = self.network.sizes
        answer = prod(sizes[column] for column in self.question.axes)
        count = max(
            _LEAST_DRAWN, min(self._drawn_count // prod(self.shape), _MOST_VALUES // answer)
        )
        shape = (count, *self.shape)
        bands = {c: evidence[c][None] / evidence[c].max() for c in rest if c in evidence}
        held = self.codes | {column: np.array(sizes[column]) for column in bands}
        drawn = self.infer.draw(self.network, rest, _rows(held, shape, bands))
        self.codes |= dict(zip(rest, np.maximum(drawn, 0).reshape(-1, *shape), strict=True))
        shares = self.infer.joint(self.network, axes, evidence).shares.reshape(self.shape)
        return np.broadcast_to(shares / count, shape)

    def side(self, columns: Iterable[int]) -> Side:
        """Tabulate some columns within the strata, leaving out any that the strata fix."""
        wanted = set(columns).difference(self.columns)
        axes = self.question.axes
        ordered = (*(c for c in axes if c in wanted), *sorted(wanted.difference(axes)))
        if ordered not in self._sides:
            self._sides[ordered] = self._side(ordered)
        return self._sides[ordered]

    def _side(self, columns: tuple[int, ...]) -> Side:
        sizes, axes, shape = self.network.sizes, self.question.axes, self.weights.shape
        further = [column for column in columns if column not in axes]
        rank = self.rank + len(further)
        places = {c: 1 + (*axes, *further).index(c) for c in columns}
        if not columns:
            flat = np.ones(prod(shape))
        elif self.columns:
            weights = self.weights.ravel()
            rows = replace(_rows(self.codes, shape), weights=weights, squares=weights**2)
            flat = self.infer.posterior(self.network, columns, rows, self._effort)
        else:
            flat = self.infer.joint(self.network, columns, {}, self._effort * 5).shares
        # Each column's axis takes the place of the strata's axis of length 1 for it.
        shares = flat.reshape(*shape, *[1] * len(further), *(sizes[c] for c in columns))
        for offset, column in enumerate(columns):
            shares = shares.swapaxes(places[column], rank + offset)
        codes = {
            c: found.reshape(*found.shape, *[1] * len(further)) for c, found in self.codes.items()
        }
        codes |= {column: _along(sizes[column], places[column], rank) for column in columns}
        return Side(
            columns, shares.reshape(shares.shape[:rank]), codes, tuple(range(self.rank, rank))
        )


def _along(size: int, axis: int, rank: int) -> NDArray[Any]:
    return np.arange(size).reshape([size if place == axis else 1 for place in range(rank)])


def _rows(
    codes: Mapping[int, NDArray[Any]],
    shape: Sequence[int],
    bands: Mapping[int, Floats] | None = None,
) -> Rows:
    columns = tuple(sorted(codes))
    held = np.empty((len(columns), *shape), np.int16)
    for place, column in enumerate(columns):
        held[place] = codes[column]
    return Rows(columns, held.reshape(len(columns), prod(shape)), bands=bands or {})


def _overflow(sizes: Sequence[int], question: Question, columns: Collection[int]) -> list[int]:
    cells, pinned = 1, []
    for column in sorted(set(question.evidence).difference(columns, question.axes)):
        if cells == 1 or cells * sizes[column] <= _MOST_SIDE_CELLS:
            cells *= sizes[column]
        else:
            pinned.append(column)
    return pinned


def _chance(network: Network, evidence: Mapping[int, Floats]) -> float:
    """The probability of some evidence, by the chain rule, or any figure too small to matter."""
    chance, known = 1.0, dict[int, Floats]()
    for column in (column for column in network.order if column in evidence):
        chance *= float(joint(network, [column], known, effort=EFFORT).shares @ evidence[column])
        known[column] = evidence[column]
        if chance < 1e-30:
            return 1e-30
    return chance
