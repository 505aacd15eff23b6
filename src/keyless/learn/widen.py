"""The default method: search for a sparse graph, then widen each node that earns it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from keyless.core.network import Conditional, Term, parents_first
from keyless.core.rows import Indices, Rows
from keyless.learn.boosts import Boost, boosted
from keyless.learn.counts import WORK_WORTH_THREADS, RowCounter, count
from keyless.learn.distinct import Views, distinct, grouped
from keyless.learn.effects import main_effects, pair_bases, table_basis
from keyless.learn.layout import Block
from keyless.learn.logit import fit_logit
from keyless.learn.profiles import MOST_LEVELS, Profiles, narrow, profile, scores
from keyless.learn.refine import EVIDENCE, refined
from keyless.learn.screen import STRONG_EVIDENCE, Signal, is_sparse, screen, verdict
from keyless.learn.search import search_block
from keyless.learn.settings import Settings
from keyless.learn.smooth import smoothed
from keyless.progress import stage
from keyless.threads import cached, parallel_map

_MOST_FEATURES = 200
_MOST_TABLE_FEATURES = 36
_MOST_INTERACTING = 7
_FREELY_KEPT = 10
_FEW_LINKS = 4
_MOST_MENDING = 6
# A group is over-sampled because it is expected to differ.
_BOOST_EVIDENCE = 0.25
_PAIR_VARIANCE = 0.015
_PAIR_RANK = 3
_ROUNDS = (1, 2), (2, 1)
# Tuning flatters a logit, so one that no test asked for must win by more.
_MARGIN, _UNASKED_MARGIN = 0.5, 3
_LINK_BONUS = 30
# A sparse graph on a lone table links nothing, so it is kept unless it is plainly wrong.
_OVERWHELMING_EVIDENCE = 100

# Terms, and their estimated held-out log-likelihood.
Option = tuple[tuple[Term, ...], float]


class Widening:
    """The graphs of some blocks, each found on its complete rows, and what they leave out."""

    def __init__(
        self,
        blocks: Mapping[Block, Views],
        sizes: Sequence[int],
        shared: Collection[int],
        settings: Settings,
    ) -> None:
        self._parts = [_Part(b, views, sizes, shared, settings) for b, views in blocks.items()]
        self.is_sparse = is_sparse([s for part in self._parts for s in part.signals.values()])

    def conditionals(self) -> dict[int, Conditional]:
        known = [part.profiles for part in self._parts if part.block.given]
        together = Profiles(
            {column: shares for found in known for column, shares in found.shares.items()},
            {child: slopes for found in known for child, slopes in found.responses.items()},
            {},
        )
        fitted = (part.conditionals(together, self.is_sparse) for part in self._parts)
        return {child: node for nodes in fitted for child, node in nodes.items()}


def thorough_graph(
    block: Block,
    rows: Rows,
    sizes: Sequence[int],
    settings: Settings,
    counter: RowCounter | None = None,
) -> dict[int, tuple[int, ...]]:
    """Find the parents of a block's columns, searching past local optima."""
    stage(f"Searching for a graph in {block.tables[0]}")
    return search_block(
        rows,
        sizes,
        block.columns,
        score=settings.score or "bic",
        require=settings.require,
        forbid=settings.forbid,
        thorough=True,
        seed=settings.seed,
        counter=counter,
    )


@dataclass(frozen=True)
class _Node:
    """A child and the columns that it may depend on.

    Attributes:
        earlier: Every column that may be a parent, those with most evidence first.
        flagged: Those that the screen found to add something to the parents.
        tried: Those that the logit starts with; none if the plain table will do.
        links: The shared columns whose effects are wanted even when faint.
        margin: The log-likelihood by which the logit must beat the plain table.
    """

    child: int
    earlier: list[int]
    flagged: list[int]
    tried: list[int]
    links: list[int]
    margin: float


@dataclass(frozen=True, eq=False)
class _Part:
    """The work on one block."""

    block: Block
    views: Views
    sizes: Sequence[int]
    shared: Collection[int]
    settings: Settings

    @cached
    def counter(self) -> RowCounter:
        return RowCounter(self.views.rows, self.sizes)

    @cached
    def parents(self) -> dict[int, tuple[int, ...]]:
        """A boosted group shows its full size only where its column is a parent."""
        settings, own = self.settings, set(self.block.columns)
        inward = tuple(
            (other, column)
            for column in sorted(own & self.boosted.keys())
            for other in sorted(own - self.boosted.keys())
            if (other, column) not in settings.require and (column, other) not in settings.forbid
        )
        settings = replace(settings, forbid=settings.forbid + inward)
        return thorough_graph(self.block, self.views.rows, self.sizes, settings, self.counter)

    @cached
    def profiles(self) -> Profiles:
        return profile(self.views.sample, self.sizes, self.block.columns, self.block.given)

    @cached
    def boosted(self) -> dict[int, Boost]:
        return {} if self.views.rows.weights is None else boosted(self.views.distinct, self.sizes)

    @cached
    def earlier(self) -> dict[int, list[int]]:
        """Order the columns along the graph, and list for each the possible parents before it."""

        def priority(column: int) -> tuple[bool, bool, bool, float]:
            explained = self.profiles.explained(column) if self.block.given else 0
            return (
                column not in self.shared,
                column not in self.boosted,
                self.sizes[column] <= MOST_LEVELS,
                -round(explained, 9),
            )

        order = parents_first(self.parents, priority)
        return {
            child: [
                column
                for column in (*self.block.given, *order[:place])
                if self.sizes[column] > 1 and (column, child) not in self.settings.forbid
            ]
            for place, child in enumerate(order)
        }

    @cached
    def signals(self) -> dict[int, Signal]:
        rows, counter = self.views.rows, self.counter

        def signal(child: int) -> Signal:
            return screen(counter, rows.columns, (*self.parents[child], child), self.earlier[child])

        is_large = counter.work(len(self.earlier)) * len(self.earlier) > 20 * WORK_WORTH_THREADS
        found = (parallel_map if is_large else map)(signal, self.earlier)
        return dict(zip(self.earlier, found, strict=True))

    def conditionals(self, together: Profiles, is_sparse: bool) -> dict[int, Conditional]:
        """Fit the block's nodes, given the responses of the columns of all blocks."""
        stage(f"Estimating probabilities in {self.block.tables[0]}")
        threshold, is_dense = verdict(list(self.signals.values()))
        if is_sparse:
            threshold = STRONG_EVIDENCE if self.shared else _OVERWHELMING_EVIDENCE
        nodes = [self._node(c, threshold, is_dense, is_sparse) for c in reversed(self.earlier)]
        rows, profiles, strata = self.views.rows, together, None
        if is_tried := any(node.tried for node in nodes):
            shares = {c: count(rows, self.sizes, [c]) / rows.effective_size for c in rows.columns}
            profiles = replace(
                together, shares={**together.shares, **shares}, company=self.profiles.company
            )
        if shared := [column for column in rows.columns if column in self.shared]:
            strata = grouped(self.views.distinct, shared)
        # The last nodes have the most parents, so they start first.
        each = parallel_map if is_tried or strata or len(rows) > 50_000 else map
        fitted = each(lambda node: self._fit(node, profiles, strata), nodes)
        return {node.child: found for node, found in zip(nodes, fitted, strict=True)}

    def _node(self, child: int, threshold: float, is_dense: bool, is_sparse: bool) -> _Node:
        found = self.signals[child]
        evidence = dict.fromkeys(self.parents[child], np.inf)
        evidence |= zip(found.columns, found.evidence.tolist(), strict=True)
        ranked = sorted(self.earlier[child], key=lambda c: (-evidence.get(c, 0), c))
        flagged = [c for c in ranked if c in found.columns and evidence[c] > threshold]
        links = [] if is_sparse else [column for column in ranked if column in self.shared]
        tried = []
        if 1 < self.sizes[child] <= MOST_LEVELS and (
            flagged or (links and (is_dense or len(links) <= _FEW_LINKS))
        ):
            wanted = {*self.parents[child], *flagged, *links}
            tried = narrow((c for c in ranked if c in wanted), self.sizes, _MOST_FEATURES)
        margin = _MARGIN if is_dense or flagged or self.parents[child] else _UNASKED_MARGIN
        return _Node(child, ranked, flagged, tried, links, margin)

    def _fit(
        self, node: _Node, profiles: Profiles, strata: tuple[Indices, Indices] | None
    ) -> Conditional:
        """Keep a plain table unless a logit predicts better; then mend what misfit is left."""
        child, sizes, parents = node.child, self.sizes, self.parents[node.child]
        options = [self._plain(child, parents)]
        wider = tuple(sorted([*parents, *node.flagged[:1]]))
        if wider != parents:
            options.append(self._plain(child, wider))
        if node.tried and (found := self._logit(node, profiles, options[0][1])):
            options.append(found)
        terms = max(options, key=lambda option: round(option[1], 6))[0]
        terms = self._mended(node, terms)
        held = Conditional(terms).parents
        terms += tuple(
            Term((parent,), np.ones((sizes[parent], sizes[child])))
            for parent, end in self.settings.require
            if end == child and parent not in held
        )
        shared = [column for column in node.earlier if column in self.shared]
        if strata and shared and sizes[child] > 1:
            terms = refined(self.views.distinct, sizes, child, terms, shared, strata)
        return Conditional(terms)

    def _mended(self, node: _Node, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """Add the effects that neither the table nor the logit had a way to take."""
        child, held = node.child, Conditional(terms).parents

        def mend(rows: Rows, columns: list[int], evidence: float = EVIDENCE) -> tuple[Term, ...]:
            columns = columns[:_MOST_MENDING]
            return refined(
                rows, self.sizes, child, terms, columns, grouped(rows, columns), 0, evidence
            )

        # A table has no room for all the flagged columns, and only shared ones interact in a logit.
        if len(terms) == 1 and (left := [c for c in node.flagged if c not in held]):
            terms = mend(self.views.distinct, left)
        if node.flagged and not self.shared and len(held) > 1:
            terms = mend(self.views.distinct, [c for c in node.earlier if c in held])
        for column, boost in self.boosted.items():
            if column in node.earlier and self.sizes[child] > 1:
                terms = mend(boost.group, [column], _BOOST_EVIDENCE)
        return terms

    def _plain(self, child: int, parents: tuple[int, ...]) -> Option:
        table, score = smoothed(self.counter.table((*parents, child)))
        for column in (c for c in reversed(self.boosted) if c in parents):
            table, _ = smoothed(count(self.boosted[column].rows, self.sizes, (*parents, child)))
        return (Term(parents, table),), score

    def _logit(self, node: _Node, profiles: Profiles, plain_score: float) -> Option | None:
        """Fit main effects, drop those that earn nothing, and add interactions of the rest."""
        child, sizes, parents = node.child, self.sizes, self.parents[node.child]
        sample = self._merged(self.views.sample, child, node.tried)
        first = fit_logit(
            sample, sizes, child, main_effects(child, node.tried, profiles), _ROUNDS[0]
        )
        evidence = {column: round(first.evidence(column), 6) for column in node.tried}
        ranked = sorted(node.tried, key=lambda column: -evidence[column])
        # A faint effect of a shared column still adds to the link, and its penalty is hard.
        faint = [column for column in ranked if column in node.links][:_FREELY_KEPT]
        is_thinned = self.views.sample is not self.views.distinct
        vouched = {*faint, *node.flagged, *parents} if is_thinned else set(faint)
        kept = [column for column in ranked if evidence[column] > 0 or column in vouched]
        if not kept:
            return None

        leading = {}
        for column in faint[:_MOST_INTERACTING]:
            own = 0.1 * first.coefficients[column,] * np.sqrt(profiles.shares[child])
            others = profiles.to(column, child)
            responses = own if others is None else np.hstack([own, others])
            leading[column] = scores(responses, profiles.shares[column], _PAIR_RANK)
        effects = main_effects(child, kept, profiles)
        effects = effects.plus("pair", pair_bases(leading), _PAIR_VARIANCE)
        family = tuple(parent for parent in parents if parent in kept)
        room = _MOST_TABLE_FEATURES * (4 if plain_score > first.score else 1)
        if family and prod(sizes[parent] for parent in family) <= room:
            effects = effects.plus("table", table_basis(family, sizes), 0.05)
        logit = fit_logit(sample, sizes, child, effects, _ROUNDS[1], first)
        if is_thinned:
            rows = self._merged(self.views.distinct, child, kept)
            logit = fit_logit(rows, sizes, child, effects, (2,), logit)
        # The link matters more than a slightly better fit among a table's own columns.
        adds_link = parents and any(evidence[c] > 0 for c in faint if c not in parents)
        return logit.terms, logit.score + (_LINK_BONUS if adds_link else -node.margin)

    def _merged(self, rows: Rows, child: int, columns: Sequence[int]) -> Rows:
        """Merge rows further when a node's columns have fewer cells than there are rows."""
        family = [*columns, child]
        if prod(self.sizes[column] for column in family) > len(rows):
            return rows
        return distinct(rows.select(family))
