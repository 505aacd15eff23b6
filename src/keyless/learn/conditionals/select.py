"""Which columns each conditional may depend on, and the evidence that each of them needs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyless._util.progress import stage
from keyless._util.threads import parallel_map
from keyless.core.network import MOST_LEVELS, Conditional
from keyless.learn.conditionals.candidates import Candidates
from keyless.learn.conditionals.node import Fitter
from keyless.learn.conditionals.outline import Outline, Outliner, all_tests
from keyless.learn.conditionals.profiles import Profiles, narrow
from keyless.learn.conditionals.splines import Spline, gridded
from keyless.learn.conditionals.synthetic import LevelProfiles
from keyless.learn.conditionals.terms import TermLearner
from keyless.learn.counts import WORK_WORTH_THREADS, count
from keyless.learn.information import discounted
from keyless.learn.structure.screen import STRONG_EVIDENCE, verdict

_FREELY_KEPT = 10
# A conditional tries at most so many of its table's own columns, and twice as many shared ones.
_MOST_TRIED = 16
# A sparse graph on a lone table links nothing, so it is kept unless it is plainly wrong.
_OVERWHELMING_EVIDENCE = 100


def conditionals(outlines: Mapping[Outliner, Outline], is_sparse: bool) -> dict[int, Conditional]:
    """Fit every column of some blocks."""
    known = [part.profiles for part in outlines if part.block.given]
    together = Profiles(
        {column: shares for found in known for column, shares in found.shares.items()},
        {child: slopes for found in known for child, slopes in found.responses.items()},
        {},
    )
    # Two samples' errors are independent, so the product of unshrunk effects is unbiased.
    carriers = Counter(c for part, outline in outlines.items() for c in _carriers(part, outline))
    links = [column for column, blocks in carriers.items() if blocks > 1]
    fitted: dict[int, Conditional] = {}
    for part, outline in outlines.items():
        bar, is_dense = verdict(all_tests([outline]))
        if is_sparse:
            bar = STRONG_EVIDENCE if part.shared else _OVERWHELMING_EVIDENCE
        others = [other for other in outlines if other is not part]
        unshrunk = {column: _elsewhere(column, others) for column in links}
        selector = _Selector(part, outline, bar, is_dense, is_sparse, unshrunk)
        # The last nodes have the most parents, so they start first.
        fitted |= _fit(part, [*map(selector.candidates, list(outline.earlier)[::-1])], together)
    return fitted


def _carriers(part: Outliner, outline: Outline) -> set[int]:
    """Return the shared columns of many levels that plainly bear on one of a table's own."""
    wide = {column for column in part.shared if part.sizes[column] > MOST_LEVELS}
    return {
        column
        for child, found in outline.signals.items()
        if wide and child not in part.shared
        for column in wide.intersection(found.columns[found.log_bayes_factor > STRONG_EVIDENCE])
    }


def _elsewhere(column: int, parts: Sequence[Outliner]) -> LevelProfiles:
    """Return how the own columns of some blocks differ among the levels of a shared one."""
    tables = [
        count(part.views.rows, part.sizes, (column, own))
        for part in parts
        if column in part.views.rows.columns
        for own in narrow(set(part.block.columns).difference(part.shared), part.sizes, MOST_LEVELS)
    ]
    return LevelProfiles.of(tables, parts[0].sizes[column])


def _fit(part: Outliner, nodes: list[Candidates], together: Profiles) -> dict[int, Conditional]:
    """Fit a block's nodes, given the responses of the columns of all blocks."""
    stage(f"Estimating probabilities in {part.block.tables[0]}", "columns")
    views, rows, sizes, settings = part.views, part.views.rows, part.sizes, part.settings

    def learner(node: Candidates) -> TermLearner:
        held = discounted(distinct, float(part.answered[node.child]))
        return TermLearner(node, held, sizes, settings, part.shared, profiles, splines)

    fitter = Fitter(rows, sizes, settings.require, part.numbers, learner)
    if is_learned := not all(map(fitter.is_plain, nodes)):
        shares = {c: count(rows, sizes, [c]) / rows.effective_size for c in rows.columns}
        profiles = replace(
            together, shares={**together.shares, **shares}, company=part.profiles.company
        )
        splines = {
            c: Spline.of(views.distinct, c, settings.scales[c], len(sizes) + c)
            for c in part.numbers
        }
        distinct = gridded(views.distinct, splines.values())
    each = parallel_map if is_learned or rows.codes.size > WORK_WORTH_THREADS else map
    return dict(zip((node.child for node in nodes), each(fitter.fit, nodes), strict=True))


@dataclass(frozen=True, eq=False)
class _Selector:
    """Chooses the candidates of a block's nodes.

    Attributes:
        bar: The evidence that an effect needs, which is the log of the odds against it.
        is_dense: Whether weak effects are everywhere.
    """

    part: Outliner
    outline: Outline
    bar: float
    is_dense: bool
    is_sparse: bool
    unshrunk: Mapping[int, LevelProfiles]

    def candidates(self, child: int) -> Candidates:
        """Rank a child's possible parents, and set the evidence that each needs.

        What the search or the screen found starts even. Where weak effects are everywhere, a
        shared column's is kept, as it adds to the link. Nothing is tried where the search's table
        leaves nothing to find.
        """
        sizes, shared, numbers = self.part.sizes, self.part.shared, self.part.numbers
        found, parents = self.outline.signals[child], self.outline.parents[child]
        evidence, earlier = np.zeros(len(sizes)), self.outline.earlier[child]
        evidence[found.columns], evidence[list(parents)] = found.log_bayes_factor, np.inf
        ranked = earlier[np.lexsort((earlier, -evidence[earlier]))].tolist()
        passed = ranked[: np.count_nonzero(evidence[earlier] > self.bar)]
        bars = dict.fromkeys(passed, 0.0)
        links = [] if self.is_sparse else [column for column in ranked if column in shared]
        # The screen goes by level, so it has little power for numbers and for many cells.
        unscreened = [
            c for c in (passed if self.is_sparse else ranked) if c in numbers or child in numbers
        ]
        if not self.is_sparse:
            width = sizes[child] if sizes[child] <= MOST_LEVELS else 1
            unscreened += [column for column in ranked if sizes[column] * width > MOST_LEVELS]
        if bars.keys() == set(parents) and not links and not unscreened:
            return Candidates(child, parents, ranked, {})
        if not self.is_sparse:
            bars = dict.fromkeys([*links, *unscreened, *ranked[:_FREELY_KEPT]], self.bar) | bars
            bars |= dict.fromkeys(links[:_FREELY_KEPT] if self.is_dense else (), -np.inf)
        tried = [column for column in ranked if column in bars]
        own = [column for column in tried if column not in shared][:_MOST_TRIED]
        common = [column for column in tried if column in shared][: 2 * _MOST_TRIED]
        bars = {column: bars[column] for column in (*parents, *own, *common) if column in bars}
        return Candidates(child, parents, ranked, bars, {} if child in shared else self.unshrunk)
