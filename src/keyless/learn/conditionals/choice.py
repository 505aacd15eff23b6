"""The choice of terms for one response: each has a tuned prior, and enters by its Bayes factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from math import prod

import numpy as np

from keyless.core.network import MOST_LEVELS
from keyless.core.rows import Floats
from keyless.learn.cells import BLOCK_ROWS, MOST_VALUES, Cells, Group
from keyless.learn.conditionals.cellwise import cellwise_terms, weighed
from keyless.learn.conditionals.design import Design, Logits
from keyless.learn.conditionals.effects import RANK, Effects, interactions
from keyless.learn.conditionals.features import DesignMatrix, Features
from keyless.learn.conditionals.logit import Logit, fit_logit
from keyless.learn.conditionals.prior import LOOSENING
from keyless.learn.conditionals.profiles import scores
from keyless.learn.conditionals.responses import Response
from keyless.learn.conditionals.stepwise import forward_selection

_MOST_INTERACTING = 7


@dataclass(frozen=True, eq=False)
class TermChoice:
    """Chooses and fits the terms that a response adds to its start.

    Attributes:
        levels: The prior among the outputs; None if they are too many to be fitted jointly.
        is_link: Whether it carries the link between tables. One that only refines another
            response needs evidence for every term, has no small interactions, and is tuned less.
    """

    design: Design
    start: Response
    levels: Floats | None
    is_link: bool

    def fit(self) -> tuple[Logits, Response]:
        """Fit the small terms jointly, then large ones in turn, then the small ones again."""
        design, logit, columns = self.design, None, self.design.columns
        if design.narrow and self.levels is not None:
            kept = self._chosen(self.levels)
            logit = self._small_terms(kept, self.levels) if kept else None
            # A sample cannot rule out a weak effect.
            if design.matrix.share == 1:
                refuted = design.narrow.keys() - {*kept, *design.candidates.parents}
                columns = [c for c in columns if c not in refuted or design.sizes[c] > MOST_LEVELS]
        unshrunk = {design.group_of(c): found for c, found in design.candidates.unshrunk.items()}
        fit, groups = logit.response if logit else self.start, self._large_groups(columns)
        tables, fit = cellwise_terms(design.rows, design.sizes, fit, groups, unshrunk)
        if logit and tables and self.is_link and self.levels is not None:
            base = design.added(self.start, tables)
            logit = fit_logit(logit.features, self.levels, base, (0,), logit, self._loosening)
            fit = logit.response
        return [*(logit.logits if logit else ()), *tables], fit

    @property
    def _loosening(self) -> float:
        """Shrinking the shared columns' ties to one another would only weaken every link."""
        is_shared = self.design.candidates.child in self.design.shared
        return LOOSENING if self.is_link and is_shared else 1

    def _chosen(self, levels: Floats) -> list[int]:
        """Return the columns whose main effects earn their place, those that earn most first."""
        design, least = self.design, -np.inf if self.is_link else 0
        bars = {g: max(design.candidates.bars[c], least) for c, g in design.narrow.items()}
        if design.matrix.share < 1:
            # A sample cannot overrule what the search found on all the rows.
            bars |= {g: least for c, g in design.narrow.items() if c in design.candidates.parents}
        if wide := [
            (c,) for c in design.narrow.keys() - design.splines if design.sizes[c] > MOST_LEVELS
        ]:
            # A smooth effect must beat a free one, or it would blur a level that stands alone.
            free = weighed(Cells(design.rows, design.sizes, wide), self.start)[0]
            bars |= {
                g: max(bars[g], 0, f * design.matrix.share) for g, f in zip(wide, free, strict=True)
            }
        evidence = forward_selection(design.matrix, levels, self.start, bars)
        kept = [column for column, group in design.narrow.items() if group in evidence]
        return sorted(kept, key=lambda column: -evidence[design.narrow[column]])

    def _small_terms(self, kept: Sequence[int], levels: Floats) -> Logit:
        """Fit the main effects of some columns, and then interactions of the shared ones."""
        design, start = self.design, self.start
        effects = {group: design.effects[group] for c, group in design.narrow.items() if c in kept}
        features = Features(design.rows, design.sizes, design.mass, effects, design.matrix)
        links = [c for c in kept if c in design.shared and design.sizes[c] <= MOST_LEVELS]
        links = links[:_MOST_INTERACTING]
        if len(links) < 2 or not self.is_link:
            return fit_logit(features, levels, start, (1 + self.is_link,), None, self._loosening)
        first = fit_logit(features, levels, start, (1, 1))
        effects |= self._discreet(interactions({c: self._leading(c, first) for c in links}))
        matrix = DesignMatrix(design.rows, design.sizes, design.mass, effects)
        features = Features(design.rows, design.sizes, design.mass, effects, matrix)
        return fit_logit(features, levels, start, (1, 1), first, self._loosening)

    def _leading(self, column: int, fit: Logit) -> Floats:
        """Return the leading ways in which a column's levels bear on this child and on others."""
        design = self.design
        own = fit.of(design.narrow[column])
        own = design.splines[column].by_level @ own if column in design.splines else own
        own = own * np.sqrt(fit.response.curvature.diagonal()) / 10
        others = design.profiles.to(column, design.candidates.child)
        responses = own if others is None else np.hstack([own, others])
        return scores(responses, design.profiles.shares[column], RANK)

    def _discreet(self, pairs: Effects) -> Effects:
        """Drop the interactions that have features enough to single out a thin cell."""
        shapes = {pair: effect.basis.shape for pair, effect in pairs.items()}
        rich = [pair for pair, (a, b, width) in shapes.items() if 2 * width >= (a - 1) * (b - 1)]
        exposed = self.design.thin_cells(rich)
        return {pair: effect for pair, effect in pairs.items() if pair not in exposed}

    def _large_groups(self, columns: Sequence[int]) -> list[Group]:
        """List the groups of columns whose every cell might need an effect, likeliest first."""
        design, size = self.design, float(self.start.mass.sum())
        singles = map(design.group_of, columns)
        if self.is_link:
            # Columns that tell nothing alone may still do so together.
            columns = list(dict.fromkeys([*columns, *design.columns]))
        links = [column for column in columns if column in design.shared]
        leading = (links or columns)[:_MOST_INTERACTING]
        groups = chain(
            singles,
            [[parent for parent in design.candidates.parents if parent in design.columns]],
            (some[:count] for some in (links, columns) for count in range(len(some), 1, -1)),
            combinations(leading, 2),
            combinations(leading, 3) if size > 2 * BLOCK_ROWS else (),
        )
        chosen: dict[Group, None] = {}
        work, width, rows = 0, self.start.outputs, len(design.rows)
        most, size_of = min(size, MOST_VALUES / 5 / width), design.sizes.__getitem__
        for group in groups:
            cells = prod(map(size_of, group))
            if group and (cells <= most or len(group) == 1) and work < 10 * MOST_VALUES:
                chosen[tuple(sorted(group))] = None
                work += (rows + 10 * cells) * width
        return list(chosen)
