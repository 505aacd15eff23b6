"""Answering from simulated rows, where a question follows exact numbers or is too dear to sum.

Each network keeps one simulated population, and the simulated members of some cells of its matching
variables. Their columns are drawn when first asked for, so most questions only count. Only what is
too rare to count among them is simulated afresh.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import ceil, log2
from typing import Any

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows, no_evidence
from keyless.infer.by_value import posterior_by_value
from keyless.infer.designs import Hypercubes, OrthogonalArrays
from keyless.infer.evidence import Conditions, Evidence, Flags, meeting, parts_of
from keyless.infer.exact import refuse_cells
from keyless.infer.particles import Branches, Particles, every_branch
from keyless.infer.rng import streams
from keyless.kernels.cases import tally
from keyless.query.inference import LevelEngine, Strata, Table
from keyless.query.kept import kept
from keyless.query.tabulation import Powers, powers_of

# The population has a row for each one observed, within limits, in independent batches.
_POPULATION, _BATCHES = (2**14, 2**16), 8
# Each is worth several independent draws for most questions. The others take further populations.
_DRAWS_PER_OBSERVATION, _MOST_ROWS = 6, 2**18
_STRATA, _MEMBERS = 23**2, 2**13
# The fewest simulated rows that are counted on: in all, in a group, and among members.
_ENOUGH_ROWS, _ENOUGH_IN_GROUP, _ENOUGH_MEMBERS = 512, 32, 4
# Cells of tables: that are kept, that are counted batch by batch, and that are simulated.
_SMALL, _MOST_APART, _MOST_BRANCHES = 2**12, 2**15, 2**19
_MOST_SUMMED_PARTS, _MOST_SUMMED_CELLS = 64, 256


@dataclass(eq=False)
class SimulationEngine(LevelEngine):
    """Counts in simulated rows.

    Attributes:
        size: The effective number of rows of the largest table.
        observed: That of the smallest table that the question rests on.
        turn: Which of the independent populations to use.
    """

    size: float = 0
    observed: float = 0
    turn: int = 0

    def table(self, controlled: Sequence[int] = ()) -> Table:
        question = self.question
        roles = [axis.column for axis in question.by], question.tabulated, question.amounts
        key = "table", self.size, self.observed, *map(tuple, roles), self._key(question.columns)
        return kept(self.network, key, self._table, _BATCHES * self._cells(self._wider))

    def _table(self) -> Table:
        """Count in as many populations as it takes to be worth enough independent draws."""
        table, wanted = self._counted(), min(_DRAWS_PER_OBSERVATION * self.observed, _MOST_ROWS)
        if wanted <= self._size or not table.is_whole or table.batches is None:
            return table
        turns = ceil(wanted * min(self._noise(table), 1 / self._size))
        further = [replace(self, turn=turn)._counted() for turn in range(1, turns)]
        return _pooled([table, *(each for each in further if each.is_whole)])

    def _noise(self, table: Table) -> float:
        """Return the variance of what is measured, between batches, over that of one draw.

        It is averaged over the cells, by the size of their groups (Rao and Scott, 1981).
        """
        assert table.batches is not None
        shares, errors, columns = table.shares, table.batches - table.shares, table.columns
        measured = tuple(columns.index(c) - len(columns) for c in self.question.measured)
        groups = shares.sum(axis=measured, keepdims=True) + 1e-300
        errors -= shares / groups * errors.sum(axis=measured, keepdims=True)
        for amount in self.question.amounts[:1]:
            means = self._along(columns, amount, self.partition(amount).moments[1])
            means = means - (shares * means).sum(axis=measured, keepdims=True) / groups
            errors = (errors * means).sum(axis=measured, keepdims=True)
            shares = (shares * means**2).sum(axis=measured, keepdims=True)
        weights = groups * (shares > 1e-12 * shares.max())
        ratios = (errors**2).mean(axis=0) / (shares + 1e-300) / (_BATCHES - 1)
        return float((weights * ratios).sum() / (weights.sum() + 1e-300))

    @property
    def _wider(self) -> list[int]:
        """Conditions are tabulated where there is room, so that controls on them apply."""
        wider = list(dict.fromkeys([*self.question.tabulated, *self.question.evidence]))
        return wider if self._cells(wider) <= _SMALL else list(self.question.tabulated)

    def _counted(self) -> Table:
        columns, wider = list(self.question.tabulated), self._wider
        conditions = self._conditions(self.question.evidence)
        particles = self._population()
        summed = self._summed(particles, wider, conditions)
        is_met = self._meeting(particles, conditions.keys() - summed)
        if is_common := is_met.sum() >= _ENOUGH_ROWS:
            columns, met = wider, is_met / len(is_met)
            weights = self._meeting(particles, conditions.keys() - wider) / len(is_met)
        elif not self._is_by_value:
            # Importance sampling looks ahead to rare evidence.
            return super().table()
        else:
            particles = self._particles((), self._applied(columns, summed), self._size / _BATCHES)
            summed = self._summed(particles, columns, conditions)
            met = weights = particles.absolute().ravel() / _BATCHES
        sums = self._sums(particles, columns, weights, summed)
        groups = [axis.column for axis in self.question.by if axis.column not in summed]
        met = met / (met.sum() + 1e-300)
        draws = 1 / max(met @ met, 1e-300)
        if groups and self._cells(groups) <= _MOST_BRANCHES >> 4:
            counts = self._count(particles, groups, met * draws)[0, 0]
            self._mend_thin(sums, columns, groups, counts, self._applied(columns, summed))
        whole = sums[0].sum() + 1e-300
        values = {c: sums[1 + place, 0] for place, c in enumerate(self._binned(columns))}
        batches = sums[0] * (_BATCHES / whole) if len(sums[0]) > 1 else None
        is_whole = is_common and conditions.keys() <= set(columns)
        return Table(columns, sums[0].sum(axis=0) / whole, draws, values, is_whole, batches)

    def _sums(
        self, particles: Particles, columns: list[int], weights: Floats, summed: Sequence[int]
    ) -> Floats:
        """Return (figures, batches, *parts): shares, and then the mean of each binned amount.

        A mean is that of all batches. In a cell with no particle, it is that of its part.
        """
        amounts, is_apart = self._binned(columns), self._cells(columns) <= _MOST_APART
        drawn = [column for column in summed if column not in amounts]
        powers = [(), *(((column, 1),) for column in amounts)]
        sums = self._count(particles, columns, weights, drawn, powers, is_apart)
        held = sums[0].sum(axis=0)
        for total, column in zip(sums[1:], amounts, strict=True):
            usual = self._along(columns, column, self.partition(column).moments[1])
            total[:] = np.where(held > 0, total.sum(axis=0) / (held + 1e-300), usual)
        if len(drawn) < len(summed):
            sums[0] = self._count(particles, columns, weights, summed, [()], is_apart)[0]
        return sums

    def _mend_thin(
        self,
        sums: Floats,
        columns: list[int],
        groups: list[int],
        counts: Floats,
        conditions: Conditions,
    ) -> None:
        """Simulate afresh the cells of some groups that hold too few particles."""
        is_thin = counts < _ENOUGH_IN_GROUP
        for column in groups:
            is_thin &= self._along(groups, column, self._is_open(column))
        if not (count := np.count_nonzero(is_thin)):
            return
        parts = zip(groups, is_thin.nonzero(), strict=True)
        branches = {column: (self.partition(column), own) for column, own in parts}
        draws = self._size / _BATCHES / (4 * count**0.5)
        particles = self._particles(groups, conditions, draws, branches)
        summed = self._summed(particles, columns, conditions)
        fresh = self._sums(particles, columns, particles.absolute().ravel() / _BATCHES, summed)
        cells = np.indices(sums.shape[2:], sparse=True)
        is_fresh = is_thin[tuple(cells[columns.index(column)] for column in groups)]
        for column in conditions.keys() & set(columns):
            is_fresh = is_fresh & self._along(columns, column, conditions[column][1] > 0)
        np.copyto(sums, fresh, where=is_fresh)

    def _lists(self, columns: Sequence[int]) -> bool:
        network = self.network
        return network.goes_by_level(columns) and network.scales.keys().isdisjoint(columns)

    def _draws(self, columns: Sequence[int], axes: list[int]) -> int:
        if self._lists(columns):
            return super()._draws(columns, axes)
        count = _STRATA * self.care * self._detail / self._cells(axes)
        return int(max(1, round(min(count, _MOST_BRANCHES / self._answer_cells / 2) ** 0.5)) ** 2)

    def _strata(self, columns: Sequence[int], axes: list[int], draws: int) -> Strata:
        if self._lists(columns):
            return super()._strata(columns, axes, draws)
        branches = every_branch({column: self.partition(column) for column in axes})
        particles = self._particles(columns, self._conditions(columns), draws, branches, 1)
        index = np.arange(len(particles)).reshape(particles.weights.shape[1:]).T
        index = index.reshape(-1, *(len(self.partition(column)) for column in axes))
        rows = particles.rows(columns)
        return Strata(
            particles.absolute().ravel()[index],
            {column: self._parts(particles, rows, column)[index] for column in columns},
            rows.take(index.ravel()),
            {column: np.nan_to_num(values)[index] for column, values in rows.values.items()},
        )

    def _kind(self, columns: Sequence[int]) -> Hashable:
        return (
            self._size,
            self._detail,
            *(c for c in self.question.amounts if self._is_joint or c in columns),
        )

    def _within(self, strata: Strata, columns: list[int]) -> Mapping[Powers, Floats]:
        rows = self._rows(strata) if strata.rows is None else strata.rows
        powers = [(), *powers_of([column for column in self._exact if column in columns])]
        bits = max(1, round(log2(_MEMBERS * self._detail / len(rows))))

        def members() -> Particles:
            evidence = Evidence.of(self.network, self.network.ancestry(rows.columns), rows)
            design = Hypercubes(streams(1, np.arange(len(rows))), bits)
            return Particles(self._twin, evidence, design)

        key = "members", strata.key, bits
        particles = kept(self.network, key, members) if rows.columns else self._population()
        summed = self._summed(particles, columns, rows.columns)
        counted = [column for column in columns if column not in summed]
        weights, is_apart = particles.relative().ravel(), bool(rows.columns)
        asked = [column for column in counted if column not in self.question.amounts]
        is_thin = any(self._fewest(particles, column) < _ENOUGH_MEMBERS for column in asked)
        if is_thin and len(rows) * self._cells(counted) <= _MOST_BRANCHES:
            bits = max(0, bits + 2 - round(log2(self._cells(counted))))
            partitions = {column: self.partition(column) for column in columns}
            return {(): posterior_by_value(self.network, partitions, rows, [bits])[0]}
        weights = weights if is_apart else weights / _BATCHES
        sums = self._count(particles, columns, weights, summed, powers, is_apart)
        return dict(zip(powers, sums, strict=True))

    def _count(
        self,
        particles: Particles,
        columns: Sequence[int],
        weights: Floats,
        summed: Sequence[int] = (),
        powers: Sequence[Powers] = [()],
        is_apart: bool = False,
    ) -> Floats:
        """Return (powers, rows or 1, *parts): the weighted totals of some products of amounts."""
        counted = [column for column in columns if column not in summed]
        count = len(particles.weights) if is_apart else 1
        refuse_cells(count * self._cells(columns))
        rows, index = particles.rows(counted), np.arange(count).repeat(len(particles) // count)
        for column in counted:
            index *= len(self.partition(column))
            index += self._parts(particles, rows, column)
        shares = [particles.shares(column, self.partition(column)) for column in summed]
        first, second = [np.ones((len(index), 1), np.float32)] * (2 - len(shares)) + shares
        cells = count * self._cells(counted)
        sums = np.zeros((len(powers), cells, first.shape[1], second.shape[1]))
        numbers = {c: np.nan_to_num(rows.values[c]) for c in {c for own in powers for c, _ in own}}
        for total, own in zip(sums, powers, strict=True):
            by = reduce(np.multiply, (numbers[c] ** power for c, power in own), weights)
            tally(index, by, first, second, total)
        order = [*counted, *summed]
        sums = sums.reshape(len(powers), count, *(len(self.partition(c)) for c in order))
        return sums.transpose(0, 1, *(2 + order.index(column) for column in columns))

    def _summed(
        self, particles: Particles, columns: Sequence[int], known: Iterable[int]
    ) -> list[int]:
        """Choose up to two columns on which no other that matters here depends, narrowest first.

        They are not counted: each particle adds its shares of their parts, which removes most of
        the simulation error.
        """
        network, drawn = self.network, {*particles.branches, *particles.known}
        drawn.update(self.question.amounts if self._is_joint else ())
        others = {*columns, *drawn, *known}
        above = network.ancestry(p for c in others for p in network.conditionals[c].parents)
        # A label that a number decides has no shares to add, and may be too rare to count.
        drawn.update(
            c for c in columns if c not in network.scales and network.conditionals[c].bounded_by
        )
        free, summed = set(columns) - above - drawn, list[int]()
        for column in sorted(free, key=network.order.index, reverse=True):
            fits = self._cells([*summed, column]) <= _MOST_SUMMED_CELLS and len(summed) < 2
            summed += [column] * (fits and len(self.partition(column)) <= _MOST_SUMMED_PARTS)
        return sorted(summed, key=lambda column: len(self.partition(column)))

    def _parts(self, particles: Particles, rows: Rows, column: int) -> Indices:
        if column in particles.branches:
            parts = particles.branches[column][1][:, None]
            return np.broadcast_to(parts, particles.weights.shape).ravel()
        mask = self.question.evidence.get(column) if column in particles.known else None
        return parts_of(rows, column, self.partition(column), mask)

    def _meeting(self, particles: Particles, columns: Collection[int]) -> Flags:
        return meeting(particles.rows(columns), self._conditions(columns))

    def _fewest(self, particles: Particles, column: int) -> float:
        """Count the particles in a column's emptiest part, of those that its condition leaves."""
        counts = self._count(particles, [column], np.ones(len(particles))).ravel()
        return float(counts[self._is_open(column)].min(initial=len(particles)))

    def _is_open(self, column: int) -> Flags:
        return self.partition(column).shares * self.question.evidence.get(column, 1) > 0

    def _along(self, columns: Sequence[int], column: int, by_part: Any) -> Any:
        return by_part.reshape([-1 if each == column else 1 for each in columns])

    def _binned(self, columns: Collection[int]) -> list[int]:
        """Return the amounts among some columns whose exact numbers matter."""
        amounts = self.question.amounts if self._is_by_value else ()
        return [c for c in amounts if c in columns and c in self.network.scales]

    @property
    def _is_by_value(self) -> bool:
        return not self.network.goes_by_level(self.question.columns)

    @property
    def _is_joint(self) -> bool:
        """Whether amounts meet in one figure, so that how they go together inside parts matters."""
        return len(self.question.amounts) > 1 and self._is_by_value

    @property
    def _exact(self) -> list[int]:
        return self._binned(self.question.amounts) if self._is_joint else []

    @property
    def _detail(self) -> int:
        """Exact numbers scatter more than the means of their parts, so they take more particles."""
        return 4 if self._is_joint else 1

    @property
    def _size(self) -> float:
        return min(max(self.size, _POPULATION[0]), _POPULATION[1])

    def _conditions(self, columns: Iterable[int]) -> Conditions:
        evidence = self.question.evidence
        return {c: (self.partition(c), evidence[c]) for c in columns if c in evidence}

    def _applied(self, columns: Sequence[int], summed: Sequence[int]) -> Conditions:
        """Return the conditions for fresh particles. Those on summed columns wait for the table."""
        return self._conditions(self.question.evidence.keys() - set(columns).intersection(summed))

    def _population(self) -> Particles:
        key = "population", (draws := self._size / _BATCHES), self.turn
        return kept(self.network, key, lambda: self._particles((), {}, draws))

    def _particles(
        self,
        wanted: Sequence[int],
        conditions: Conditions,
        draws: float,
        branches: Branches | None = None,
        batches: int = _BATCHES,
    ) -> Particles:
        network = self._twin
        evidence = Evidence.of(network, {*wanted, *conditions}, no_evidence(batches), conditions)
        design = OrthogonalArrays.of(network.order, draws, self.turn * batches)
        return Particles(network, evidence, design, branches)

    @property
    def _twin(self) -> Network:
        """What is kept for a network refers to a copy, or the network would never be freed."""
        return kept(self.network, "twin", lambda: replace(self.network))


def _pooled(tables: Sequence[Table]) -> Table:
    """Average independent simulations of one table."""
    if len(tables) == 1:
        return tables[0]
    shares = np.array([table.shares for table in tables])
    weights = shares + 1e-300
    return tables[0]._replace(
        shares=shares.mean(axis=0),
        draws=sum(table.draws for table in tables),
        values={
            amount: np.average([table.values[amount] for table in tables], 0, weights)
            for amount in tables[0].values
        },
        batches=np.mean(np.array([table.batches for table in tables]), axis=0),
    )
