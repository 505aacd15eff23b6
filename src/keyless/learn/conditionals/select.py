"""The default method: search for a sparse graph, then widen each node that earns it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyless._util.progress import stage
from keyless._util.threads import cached, parallel_map
from keyless.core.network import Conditional, parents_first
from keyless.core.rows import Rows
from keyless.learn.blocks import Block
from keyless.learn.collapse import RowForms, grouped
from keyless.learn.conditionals.node import Fitter, Node
from keyless.learn.conditionals.profiles import MOST_LEVELS, Profiles, narrow, profile
from keyless.learn.counts import WORK_WORTH_THREADS, RowCounter, count
from keyless.learn.oversampled import OversampledStratum, against_order, oversampled_strata
from keyless.learn.settings import Settings
from keyless.learn.structure.screen import STRONG_EVIDENCE, Signal, is_sparse, screen, verdict
from keyless.learn.structure.search import search_block

_MOST_FEATURES = 200
_FEW_LINKS = 4
# Tuning flatters a logit, so one that no test asked for must win by more.
_MARGIN, _UNASKED_MARGIN = 0.5, 3
# A sparse graph on a lone table links nothing, so it is kept unless it is plainly wrong.
_OVERWHELMING_EVIDENCE = 100


class Selector:
    """The graphs of some blocks, each found on its complete rows, and what they leave out."""

    def __init__(
        self,
        blocks: Mapping[Block, RowForms],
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


@dataclass(frozen=True, eq=False)
class _Part:
    """The work on one block."""

    block: Block
    views: RowForms
    sizes: Sequence[int]
    shared: Collection[int]
    settings: Settings

    @cached
    def counter(self) -> RowCounter:
        return RowCounter(self.views.rows, self.sizes)

    @cached
    def parents(self) -> dict[int, tuple[int, ...]]:
        settings = self.settings
        inward = tuple(
            edge
            for edge in against_order(self.block.columns, self.oversampled_strata)
            if edge not in settings.require and edge[::-1] not in settings.forbid
        )
        settings = replace(settings, forbid=settings.forbid + inward)
        return thorough_graph(self.block, self.views.rows, self.sizes, settings, self.counter)

    @cached
    def profiles(self) -> Profiles:
        return profile(self.views.sample, self.sizes, self.block.columns, self.block.given)

    @cached
    def oversampled_strata(self) -> dict[int, OversampledStratum]:
        return (
            {}
            if self.views.rows.weights is None
            else oversampled_strata(self.views.distinct, self.sizes)
        )

    @cached
    def earlier(self) -> dict[int, list[int]]:
        """Order the columns along the graph, and list for each the possible parents before it."""

        def priority(column: int) -> tuple[bool, int, bool, float]:
            explained = self.profiles.explained(column) if self.block.given else 0
            return (
                column not in self.shared,
                [*self.oversampled_strata, column].index(column),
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
        fitter = Fitter(
            self.views,
            self.sizes,
            self.shared,
            self.settings,
            self.counter,
            self.oversampled_strata,
            profiles,
            strata,
        )
        return dict(zip((node.child for node in nodes), each(fitter.fit, nodes), strict=True))

    def _node(self, child: int, threshold: float, is_dense: bool, is_sparse: bool) -> Node:
        found = self.signals[child]
        log_bayes_factor = dict.fromkeys(self.parents[child], np.inf)
        log_bayes_factor |= zip(found.columns, found.log_bayes_factor.tolist(), strict=True)
        ranked = sorted(self.earlier[child], key=lambda c: (-log_bayes_factor.get(c, 0), c))
        flagged = [c for c in ranked if c in found.columns and log_bayes_factor[c] > threshold]
        links = [] if is_sparse else [column for column in ranked if column in self.shared]
        tried = []
        if 1 < self.sizes[child] <= MOST_LEVELS and (
            flagged or (links and (is_dense or len(links) <= _FEW_LINKS))
        ):
            wanted = {*self.parents[child], *flagged, *links}
            tried = narrow((c for c in ranked if c in wanted), self.sizes, _MOST_FEATURES)
        margin = _MARGIN if is_dense or flagged or self.parents[child] else _UNASKED_MARGIN
        return Node(child, self.parents[child], ranked, flagged, tried, links, margin)
