"""How a question consults a network: in the parts of its columns, whichever engine answers."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Network
from keyless.core.partition import Partition
from keyless.core.rows import Floats, Rows
from keyless.infer.draws import draw
from keyless.infer.joint import is_plain, is_quick, joint
from keyless.infer.rng import uniforms
from keyless.infer.rowwise import posterior
from keyless.query.kept import kept
from keyless.query.question import Question
from keyless.query.tabulation import Powers

EFFORT = 6e6
_STRATA, _LEAST_DRAWN = 1024, 4
_MOST_VALUES = 1_000_000
_NO_EVIDENCE = np.empty(0)
NOBODY = 1e-30


class Table(NamedTuple):
    """The shares of the parts of some columns, among those who meet the evidence on any others.

    Attributes:
        draws: How many independent draws would be as precise; 0 if it is exact.
        values: By amount, its mean in each cell, where that is not just the mean of its part.
        is_whole: Whether it is of the whole population, with no evidence applied yet.
        batches: (batches, *parts): the shares in independent parts of a simulation.
    """

    columns: list[int]
    shares: Floats
    draws: float
    values: Mapping[int, Floats] = {}
    is_whole: bool = False
    batches: Floats | None = None


class Strata(NamedTuple):
    """Cells of some columns that agree with the evidence on them: all, or a seeded sample.

    Attributes:
        weights: The population's share in each, with an axis for the cells and each of the
            question's axes. They sum to the chance of that evidence.
        parts: By column, the part that each cell is in, to broadcast with the weights.
        rows: The cells in C order, if they have exact numbers.
        numbers: By amount, its exact number in each cell, if that of its part will not do.
        key: Tells them from the network's other strata, however they are laid out.
    """

    weights: Floats
    parts: Mapping[int, NDArray[Any]]
    rows: Rows | None = None
    numbers: Mapping[int, Floats] = {}
    key: Hashable = None


def chain_rule(
    network: Network,
    evidence: Mapping[int, Floats],
    step: Callable[[int, Mapping[int, Floats]], float],
) -> float:
    """Return the chance of some evidence, however rare, or stop at one too small to matter.

    `step` gives the chance of one column's evidence among those who meet that on earlier ones.
    """
    chance, earlier = 1.0, dict[int, Floats]()
    for column in sorted(evidence, key=network.order.index):
        if (chance := chance * step(column, earlier)) < NOBODY:
            break
        earlier = {**earlier, column: evidence[column]}
    return chance


@dataclass(eq=False)
class LevelEngine:
    """Answers from a network whose columns are tied by their levels alone.

    `care` is the share of the usual effort to spend on strata.
    """

    network: Network
    question: Question
    care: float = 1

    def rough(self) -> Self:
        return replace(self, care=0.25)

    def partition(self, column: int) -> Partition:
        found = self.question.partitions.get(column)
        return self.network.partition(column) if found is None else found

    def table(self, controlled: Sequence[int] = ()) -> Table:
        """Tabulate the question's axes and amounts, and any `controlled` columns that it has."""
        columns = list(self.question.tabulated)
        columns += [c for c in dict.fromkeys(controlled) if c not in columns] if controlled else []
        return Table(columns, *self._joint(columns, self.question.evidence))

    @property
    def is_quick(self) -> bool:
        """Whether elimination suits the question."""
        network, question = self.network, self.question
        return network.goes_by_level(question.columns) and (
            is_plain(network)
            or is_quick(network, question.tabulated, self._by_level(question.evidence))
        )

    def strata(self, columns: Sequence[int]) -> Strata:
        """Return the cells of some columns, laid out for the question."""
        axes = [column for column in self.question.axes if column in columns]
        draws = self._draws(columns, axes)
        key = "strata", self._lists(columns), self.care, draws, tuple(axes), self._key(columns)
        cells = (draws or self._cells(self._open(columns, axes))) * self._cells(axes)
        found = kept(self.network, key, lambda: self._strata(columns, axes, draws), cells)
        laid = slice(None), *[slice(None) if c in axes else None for c in self.question.axes]
        return Strata(
            found.weights[laid],
            {column: parts[laid] for column, parts in found.parts.items()},
            found.rows,
            {c: found.numbers[c][laid] for c in self._exact if c in found.numbers},
            key,
        )

    def _lists(self, columns: Sequence[int]) -> bool:
        """Whether the cells of some columns are found from their levels alone."""
        return True

    @property
    def _exact(self) -> Sequence[int]:
        """The amounts whose exact numbers matter inside their parts."""
        return ()

    def _draws(self, columns: Sequence[int], axes: list[int]) -> int:
        """Return how many cells to draw for each group of some axes; 0 to list them all."""
        cells, groups = self._cells(self._open(columns, axes)), self._cells(axes)
        if cells <= _LEAST_DRAWN:
            return 0
        if (most := _MOST_VALUES // self._answer_cells) >= cells:
            if cells * groups <= 2 * _STRATA * self.care:
                return 0
            summed = self.network.ancestry(self.question.columns) - set(columns)
            sizes = (self.network.sizes[column] for column in summed)
            if cells * groups * (prod(sizes) if len(summed) > 2 else self._answer_cells) <= EFFORT:
                return 0
        return max(_LEAST_DRAWN, min(int(_STRATA * self.care) // groups, most))

    def _open(self, columns: Sequence[int], axes: list[int]) -> list[int]:
        """Return those of some columns that neither an axis nor the evidence fixes."""
        evidence = self.question.evidence
        return [c for c in columns if c not in axes and np.count_nonzero(evidence.get(c, 0)) != 1]

    def _strata(self, columns: Sequence[int], axes: list[int], draws: int) -> Strata:
        """Lay them out with an axis for the cells, and one for each of `axes`."""
        evidence = {c: met for c, met in self.question.evidence.items() if c in columns}
        shape, rest = [1, *(len(self.partition(c)) for c in axes)], self._open(columns, axes)
        parts = dict(zip(axes, np.indices(shape, sparse=True)[1:], strict=True))
        for column in evidence.keys() - {*axes, *rest}:
            parts[column] = np.full([1] * len(shape), evidence[column].argmax())
        groups = Strata(np.ones(shape), parts)
        if draws:
            found = self._drawn(rest, axes, evidence, groups, draws)
        else:
            found = self._listed(rest, axes, evidence, groups)
        return Strata(self._chance(evidence) * found.weights, {**parts, **found.parts})

    def within(self, strata: Strata, columns: Sequence[int]) -> Mapping[Powers, Floats]:
        """Return (cells, *parts) moments of some columns in each cell, before any evidence."""
        key = "within", self._kind(columns), strata.key, self._key(columns)
        cells = strata.weights.size * self._cells(columns)
        return kept(self.network, key, lambda: self._within(strata, list(columns)), cells)

    def _kind(self, columns: Sequence[int]) -> Hashable:
        """Return what else a table of some columns depends on."""
        return None

    def _within(self, strata: Strata, columns: list[int]) -> Mapping[Powers, Floats]:
        effort = EFFORT * self.care
        if not strata.parts:
            return {(): self._joint(columns, {}, effort * 5)[0]}
        weights = strata.weights.ravel()
        rows = replace(self._rows(strata), weights=weights, squares=weights**2)
        shares = posterior(self.network, columns, rows, effort=effort)
        return {(): self._in_parts(shares, columns, {})}

    def _joint(
        self, columns: Sequence[int], evidence: Mapping[int, Floats], effort: float | None = None
    ) -> tuple[Floats, float]:
        shares, draws = joint(self.network, columns, self._by_level(evidence), effort=effort)
        return self._in_parts(shares, columns, evidence), draws

    def _by_level(self, evidence: Mapping[int, Floats]) -> dict[int, Floats]:
        partitions = self.question.partitions
        return {column: partitions[column].by_level(met) for column, met in evidence.items()}

    def _in_parts(
        self, table: Floats, columns: Sequence[int], evidence: Mapping[int, Floats]
    ) -> Floats:
        """Share the levels on a table's last axes out among their parts that meet the evidence."""
        for axis, column in enumerate(columns, -len(columns)):
            if (partition := self.partition(column)).is_cut:
                met = evidence.get(column, np.ones(len(partition)))
                whole = partition.by_level(met)[partition.levels]
                shares = met * partition.shares / (whole + 1e-300)
                table = table.take(partition.levels, axis) * shares.reshape(-1, *[1] * (-1 - axis))
        return table

    @property
    def _answer_cells(self) -> int:
        return self._cells(self.question.tabulated)

    def _cells(self, columns: Iterable[int]) -> int:
        return prod([len(self.partition(column)) for column in columns])

    def _key(self, columns: Iterable[int]) -> Hashable:
        """Tell apart the ways in which some columns are cut, and the conditions on them."""
        evidence = self.question.evidence
        cuts = [(c, self.partition(c).lows, evidence.get(c, _NO_EVIDENCE)) for c in sorted(columns)]
        return tuple([(column, lows.tobytes(), met.tobytes()) for column, lows, met in cuts])

    def _listed(
        self, rest: list[int], axes: list[int], evidence: Mapping[int, Floats], groups: Strata
    ) -> Strata:
        shape = groups.weights.shape[1:]
        shares = self._joint([*rest, *axes], evidence, EFFORT * self.care * 5)[0]
        weights = shares.reshape(-1, *shape)
        held = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        parts = np.unravel_index(held, shares.shape[: len(rest)]) if rest else ()
        flat = [codes.reshape(-1, *[1] * len(shape)) for codes in parts]
        return Strata(weights[held], dict(zip(rest, flat, strict=True)))

    def _drawn(
        self,
        rest: list[int],
        axes: list[int],
        evidence: Mapping[int, Floats],
        groups: Strata,
        count: int,
    ) -> Strata:
        shape = (count, *groups.weights.shape[1:])
        likelihoods = self._by_level({c: evidence[c] for c in rest if c in evidence})
        bands = {column: met[None] / met.max() for column, met in likelihoods.items()}
        rows = self._rows(groups._replace(weights=np.empty(shape)), bands)
        drawn = np.maximum(draw(self.network, rest, rows, 0).codes, 0)
        parts = {}
        for column, codes in zip(rest, drawn, strict=True):
            if (partition := self.partition(column)).is_cut:
                met = evidence.get(column, np.ones(len(partition)))
                codes = partition.pick(codes, met, uniforms(column, np.arange(len(codes))))[0]
            parts[column] = codes.reshape(shape)
        shares = self._joint(axes, evidence)[0].reshape(shape[1:])
        return Strata(np.broadcast_to(shares / count, shape), parts)

    def _rows(self, strata: Strata, bands: Mapping[int, Floats] | None = None) -> Rows:
        """Return a row for each cell, which also holds the one band of each of some columns."""
        codes = {c: self.partition(c).levels[parts] for c, parts in strata.parts.items()}
        codes |= {column: np.array(self.network.sizes[column]) for column in bands or ()}
        held = np.empty((len(codes), *strata.weights.shape), np.int16)
        for place, column in enumerate(sorted(codes)):
            held[place] = codes[column]
        flat = held.reshape(len(codes), strata.weights.size)
        return Rows(tuple(sorted(codes)), flat, bands=bands or {})

    def _chance(self, evidence: Mapping[int, Floats]) -> float:
        likelihoods = self._by_level(evidence)

        def step(column: int, earlier: Mapping[int, Floats]) -> float:
            shares = joint(self.network, [column], earlier, effort=EFFORT).shares
            return float(shares @ likelihoods[column])

        return max(chain_rule(self.network, likelihoods, step), NOBODY)
