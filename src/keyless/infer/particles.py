"""Likelihood weighting on exact numbers (Shachter and Peot, 1990).

A particle is a row with its unknown cells drawn, parents first, and a weight for the cells that
were known. A column that is asked about is not drawn but enumerated: each draw branches into a
particle for each of its parts.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from math import prod

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached, own_threads, parallel_map
from keyless.core.cases import Cases, Cells, by_case
from keyless.core.network import Network
from keyless.core.odds import quantile_levels
from keyless.core.partition import Partition
from keyless.core.rows import MISSING, Codes, Floats, Indices, Rows
from keyless.infer.designs import Design
from keyless.infer.distribution import Distribution, distribution, factors_of
from keyless.infer.evidence import Evidence, Flags, Restriction
from keyless.infer.proposal import decisive_guides
from keyless.kernels.cases import BY_BRANCH, BY_DRAW, weigh

Branches = Mapping[int, tuple[Partition, Indices]]
"""By enumerated column, its parts and the part that it has in each branch."""

# The figures of one block of cases, which then stay in the processor's cache.
_BLOCK = 2**18
# Fewer particles spend longer passing the GIL between threads than a second one saves.
_WORTH_A_THREAD = 2**14
_MOST_KEPT_SHARES = 2**24


def every_branch(partitions: Mapping[int, Partition]) -> Branches:
    """Return all the combinations of some columns' parts, in C order."""
    shape = [len(partition) for partition in partitions.values()]
    parts = np.indices(shape).reshape(len(shape), prod(shape))
    return {c: (partitions[c], own) for c, own in zip(partitions, parts, strict=True)}


class Particles:
    """The particles of some rows, with their evidence applied.

    Attributes:
        weights: (rows, branches, draws), each row's up to a factor, whose logarithm is in `logs`.
        means: In that shape, about the mean of each one's part, if a lone number is enumerated.
    """

    def __init__(
        self,
        network: Network,
        evidence: Evidence,
        design: Design,
        branches: Branches | None = None,
        at_means: Collection[int] = (),
        wanted: Collection[int] | None = None,
    ) -> None:
        """An enumerated number is drawn within each part, unless it stands `at_means`.

        If only some columns are `wanted`, beside those of the evidence, no room is made for others.
        """
        self.network, self.branches, self._at_means = network, branches or {}, at_means
        self._evidence, self._design = evidence, design
        count = len(evidence.rows)
        width = max((len(parts) for _, parts in self.branches.values()), default=1)
        self.weights, self.logs = np.ones((count, width, design.draws)), np.zeros(count)
        self._by_draw = BY_DRAW if design.draws > 1 else 0
        self._by_branch = BY_BRANCH if width > 1 else 0
        self.means: Floats | None = None
        if len(self.branches) == 1 and next(iter(self.branches.values()))[0].numbers:
            self.means = np.empty(self.weights.shape)
        used = network.order if wanted is None else network.ancestry({*wanted, *evidence.drawn})
        columns = sorted({*used, *evidence.rows.columns})
        numbers = [column for column in columns if column in network.scales]
        axes = dict.fromkeys(axis for c in used for axis in network.conditionals[c].axes)
        self._cells = Cells.room(columns, numbers, axes, self.weights.shape)
        self._ready = {*evidence.rows.columns, *evidence.drawn}
        self._hold(self._ready)
        self._shares: dict[tuple[int, bytes], NDArray[np.float32]] = {}
        may_lean = design.draws > 1 and evidence.rows.columns
        self._leanings = _leanings(network, evidence) if may_lean else {}
        if evidence.drawn:
            self._in_threads(self._apply_evidence)

    def __len__(self) -> int:
        return self.weights.size

    @property
    def known(self) -> set[int]:
        """The columns that some evidence is on."""
        return {*self._evidence.rows.columns, *self._evidence.restrictions}

    def rows(self, columns: Iterable[int]) -> Rows:
        """Return some columns of all of them, in the order of the weights."""
        self._complete(columns := list(columns))
        return self._everyone.rows(columns)

    def chosen(self, column: int, draws: Indices) -> tuple[Codes, Floats | None]:
        """Return a column's level and number in one draw of each row, where nothing branches."""
        self._complete([column])
        (codes, values), varies = self._cells.of(column), self._cells.ways(column)
        places: Indices | slice = slice(len(draws))
        if self._by_draw:
            places = self._cells.starts(self._everyone.index, varies) + np.where(varies, draws, 0)
        return codes[places], None if values is None else values[places]

    def each_distribution(self, column: int, use: Callable[[Cases, Distribution], None]) -> None:
        """Use a column's distribution in each block of rows, given all that they hold."""
        self._each_block(column, lambda cases: use(cases, self._ahead(column, cases)))

    def spread(self, figures: Floats, cases: Cases) -> Floats:
        """Turn (..., cases) figures into (..., rows, branches, draws), or a shape that fits it."""
        every = cases.varying(np.full(len(cases.index), np.bitwise_or.reduce(cases.varies)))
        draws = self._design.draws if every.varies[0] & BY_DRAW else 1
        shape = *figures.shape[:-1], len(cases.index), -1, draws
        return by_case(figures, every.among(cases)).reshape(shape)

    def shares(self, column: int, partition: Partition) -> NDArray[np.float32]:
        """Return (particles, parts): the probabilities of a column's parts, given its parents."""
        key = column, partition.lows.tobytes() * partition.is_cut
        if (found := self._shares.get(key)) is not None:
            return found
        shares = np.empty((*self.weights.shape, len(partition)), np.float32)

        def fill(cases: Cases) -> None:
            found = distribution(self.network, column, cases).by_part(partition)
            rows = slice(cases.index[0], cases.index[-1] + 1)
            shares[rows] = self.spread(found, cases).transpose(1, 2, 3, 0)

        self._each_block(column, fill)
        if sum(kept.size for kept in list(self._shares.values())) > _MOST_KEPT_SHARES:
            self._shares.clear()
        return self._shares.setdefault(key, shares.reshape(len(self), -1))

    def relative(self) -> Floats:
        """Return (rows, particles) weights. A row's sum to 1, or to 0 if it is impossible."""
        weights = self.weights.reshape(len(self.logs), -1)
        return np.asarray(weights / (weights.sum(axis=1, keepdims=True) + 1e-300))

    def absolute(self) -> Floats:
        """Return the weights whose sum in a row estimates the chance of its evidence."""
        return np.asarray(self.weights * (np.exp(self.logs) / self._design.draws)[:, None, None])

    @cached
    def _everyone(self) -> Cases:
        varies = np.full(len(self.logs), self._by_draw | self._by_branch, np.uint8)
        return Cases(self._cells, np.arange(len(varies)), varies)

    def _in_threads(self, work: Callable[[Cases], None]) -> None:
        """Share out the rows, none of which bears on another."""
        size = max(-(-len(self) // own_threads()), _WORTH_A_THREAD)
        parallel_map(work, self._everyone.blocks(size))

    def _each_block(self, column: int, use: Callable[[Cases], None]) -> None:
        """Draw a column's parents, and use each block of the cases that they tell apart."""
        self._complete(self.network.conditionals[column].parents)

        def work(share: Cases) -> None:
            for cases in self._blocks(column, share):
                use(cases)

        self._in_threads(work)

    def _hold(self, columns: Iterable[int]) -> None:
        """Give some columns the cells that the rows hold, and leave the others missing."""
        rows = self._evidence.rows
        missing, unknown = np.full(len(rows), MISSING, np.int16), np.full(len(rows), np.nan)
        for column in columns:
            codes = rows[column] if column in rows.columns else missing
            self._cells.write(column, slice(len(rows)), codes, rows.values.get(column, unknown))

    def _apply_evidence(self, share: Cases) -> None:
        for column, drawn in self._evidence.drawn.items():
            self._observe(column, _marked(share, self._evidence.weighed[column]))
            if column in self.branches:
                self._branch(column, share)
            else:
                self._draw(column, _marked(share, drawn))

    def _complete(self, columns: Iterable[int]) -> None:
        """Draw those of some columns that the evidence did not need, and their ancestors.

        Threads that race here only repeat the work.
        """
        if not (wanted := set(columns) - self._ready):
            return
        above = self.network.ancestry(wanted) - self._ready
        order = [column for column in self.network.order if column in above]

        def draw(share: Cases) -> None:
            for column in order:
                self._draw(column, share)

        self._in_threads(draw)
        self._ready |= above

    def _blocks(self, column: int, rows: Cases) -> Iterator[Cases]:
        """Yield the cases that a column's parents tell apart, in some rows."""
        if len(rows.index):
            node = self.network.conditionals[column]
            yield from rows.as_varied_as(node.parents).blocks(
                _BLOCK // factors_of(node).outputs + 1
            )

    def _observe(self, column: int, rows: Cases) -> None:
        for cases in self._blocks(column, rows):
            codes, values = self._cells.of(column)
            held = codes[cases.index], None if values is None else values[cases.index]
            found = distribution(self.network, column, cases)
            self._weigh(cases, found.likelihood(*held, cases.counts))

    def _draw(self, column: int, rows: Cases) -> None:
        if restriction := self._evidence.restrictions.get(column):
            for cases in self._blocks(column, _marked(rows, restriction.kinds >= 0)):
                self._restrict(column, cases, restriction)
            rows = _marked(rows, restriction.kinds < 0)
        if column in self._leanings:
            is_led, likelihoods = self._leanings[column]
            for cases in self._blocks(column, _marked(rows, is_led)):
                self._lean(column, cases, likelihoods[cases.index])
            rows = _marked(rows, ~is_led)
        for cases in self._blocks(column, rows):
            found = self._ahead(column, cases)
            if column in self._deciding:
                self._flatten(cases, found)
            else:
                self._put(cases, found, found.levels, found.odds(found.levels))

    def _put(
        self,
        cases: Cases,
        found: Distribution,
        partition: Partition,
        odds: Floats,
        ratios: Floats | None = None,
    ) -> None:
        """Draw by some (parts, cases) odds, and weigh each draw by any importance ratio."""
        own = cases.varying(cases.varies | self._by_draw)
        lines = own.among(cases)
        parts, rest = quantile_levels(odds.T, self._uniforms(found.child, own), lines)
        if ratios is not None:
            each = np.arange(len(cases)) if lines is None else lines
            self._weigh(own, ratios.take(parts * len(cases) + each))
        own.put(found.child, found.within(partition, parts, rest, lines))

    def _restrict(self, column: int, cases: Cases, restriction: Restriction) -> None:
        found, (partition, likelihoods, kinds) = self._ahead(column, cases), restriction
        odds = found.by_part(partition)
        odds *= likelihoods.T.take(kinds[cases.index].repeat(cases.counts), axis=1)
        self._weigh(cases, odds.sum(axis=0))
        self._put(cases, found, partition, odds)

    def _lean(self, column: int, cases: Cases, likelihoods: Floats) -> None:
        """Draw half by the levels' shares, and half as the evidence below suggests.

        Otherwise every particle may miss a rare level that the evidence calls for, and their even
        weights would not show it. The mixture bounds the harm of a poor guide (Hesterberg, 1995).
        """
        found = self._ahead(column, cases)
        odds, gains = found.odds(found.levels), likelihoods.T.repeat(cases.counts, axis=1)
        gains *= odds.sum(axis=0) / (np.einsum("lc,lc->c", odds, gains) + 1e-200)
        gains += 1
        self._put(cases, found, found.levels, odds * gains, 2 / gains)

    def _flatten(self, cases: Cases, found: Distribution) -> None:
        """Draw a number's fine parts more evenly than by their shares, to reach its far tails."""
        shares = found.by_part(found.levels.fine)
        proposal = np.cbrt(shares)
        proposal /= proposal.sum(axis=0) + 1e-300
        self._put(cases, found, found.levels.fine, proposal, shares / (proposal + 1e-300))

    @cached
    def _deciding(self) -> set[int]:
        """The numbers that a relation ties to a later label that is enumerated or conditioned on.

        A rare label may then need a value far in their tails.
        """
        network, asked = self.network, {*self.branches, *self._evidence.restrictions}
        labels = (network.conditionals[c] for c in asked if c not in network.scales)
        bounding = {column for label in labels for column in label.bounded_by}
        return bounding & network.scales.keys() if self._by_draw else set()

    def _branch(self, column: int, rows: Cases) -> None:
        partition, parts = self.branches[column]
        is_drawn = column in self.network.scales and column not in self._at_means
        for cases in self._blocks(column, rows):
            found = self._ahead(column, cases)
            shares = found.by_part(partition)
            if self.means is not None:
                means = self.spread(found.typical(partition).T[parts], cases)
                self.means[cases.index] = means[:, :, 0].swapaxes(0, 1)
            if restriction := self._evidence.restrictions.get(column):
                shares *= restriction.likelihoods[0][:, None]
            each = cases.varying(cases.varies | self._by_branch)
            lines = by_case(np.arange(len(cases)), each.among(cases))
            self._weigh(each, shares.take(self._by(each, parts) * len(cases) + lines))
            if is_drawn:
                own = cases.varying(each.varies | self._by_draw)
                drawn = self._by(own, parts), self._uniforms(column, own), own.among(cases)
                own.put(column, found.within(partition, *drawn))
        if not is_drawn:
            own = rows.varying(rows.varies & self._by_branch)
            parts, values = self._by(own, parts), None
            if column in self._at_means:
                is_number, means, _ = partition.moments
                values = np.where(is_number, means, np.nan)[parts]
            own.put(column, (partition.levels[parts].astype(np.int16), values))

    def _by(self, cases: Cases, parts: Indices) -> Indices:
        """Return the part of each case's branch."""
        starts = np.zeros(len(cases.index), np.int64)
        return parts[cases.places(starts, np.full_like(cases.varies, self._by_branch))]

    def _uniforms(self, column: int, cases: Cases) -> Floats:
        lines = cases.among(cases.varying(cases.varies & BY_DRAW)) if self._by_branch else None
        return by_case(self._design(column, cases.index), lines)

    def _ahead(self, column: int, cases: Cases) -> Distribution:
        """Return a distribution that keeps the relations with later cells that the rows hold."""
        found, held = distribution(self.network, column, cases), self._evidence.rows
        related = {c for f in self.network.relations if column in f.columns for c in f.columns}
        later = related.intersection(held.columns) - {column, *found.node.bounded_by}
        if not any(held[c][cases.index].max() >= 0 for c in later):
            return found
        narrowed = found.knowing(cases.rows([*later, *found.node.bounded_by]))
        self._weigh(cases, found.chance(narrowed))
        return narrowed

    def _weigh(self, cases: Cases, likelihoods: Floats) -> None:
        weigh(likelihoods, cases.index, cases.varies, self.weights, self.logs)


def _leanings(network: Network, evidence: Evidence) -> dict[int, tuple[Flags, Floats]]:
    """Return, by drawn column, the rows with decisive cells below, and (rows, levels) odds."""
    found = dict[int, tuple[Flags, Floats]]()
    if not evidence.uncertain(network).any():
        return found
    guides = decisive_guides(network)
    for column in (c for c in reversed(list(evidence.drawn)) if c in guides):
        if not evidence.drawn[column].any():
            continue
        is_led = np.zeros(len(evidence.rows), bool)
        likelihoods = np.ones((len(is_led), network.sizes[column]))
        for child, table in guides[column].items():
            if child in evidence.weighed and (is_held := evidence.weighed[child]).any():
                likelihoods[is_held] *= table.T[evidence.rows[child][is_held]]
                is_led |= is_held
            if child in found:
                is_passed, below = found[child]
                likelihoods[is_passed] *= below[is_passed] @ table.T
                is_led |= is_passed
        if (is_led := is_led & evidence.drawn[column]).any():
            found[column] = (
                is_led,
                likelihoods / likelihoods.max(axis=1, keepdims=True).clip(1e-300) + 1e-100,
            )
    return found


def _marked(rows: Cases, flags: Flags) -> Cases:
    """Keep those of some rows that are marked among all."""
    own = flags if len(flags) == len(rows.index) else flags.take(rows.index)
    return rows if own.all() else rows.take(own.nonzero()[0])
