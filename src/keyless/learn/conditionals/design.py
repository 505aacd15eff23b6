"""The columns that a response may depend on, laid out on its rows, and effects on them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import Product, Term
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Rows
from keyless.learn.cells import Cells, Group, bundled
from keyless.learn.conditionals.candidates import Candidates
from keyless.learn.conditionals.effects import MOST_FEATURES, Effects, main_effects, own_effect
from keyless.learn.conditionals.features import DesignMatrix
from keyless.learn.conditionals.profiles import Profiles
from keyless.learn.conditionals.responses import Response
from keyless.learn.conditionals.splines import Spline

# Effects on the log scale: (cells, outputs) for each of some groups of columns.
Logits = list[tuple[Group, Floats]]


@dataclass(frozen=True, eq=False)
class Design:
    """Some rows' candidate columns and grids, among whose terms a response chooses.

    Attributes:
        rows: Their codes, and the mass of each.
        counts: For a number's responses, the observations in each row. No effect may then rest on
            so few that it shows their values.
    """

    rows: Rows
    sizes: Sequence[int]
    columns: Sequence[int]
    mass: Floats
    counts: Floats | None
    candidates: Candidates
    shared: Collection[int]
    profiles: Profiles
    splines: Mapping[int, Spline]

    def added(self, response: Response, logits: Logits) -> Response:
        if not logits:
            return response
        groups, values = zip(*logits, strict=True)
        return response.after(Cells(self.rows, self.sizes, groups), np.concatenate(values))

    def group_of(self, column: int) -> Group:
        """Return what stands for a column: its grid, if it enters by its exact number."""
        return (self.splines[column].grid if column in self.splines else column,)

    @cached
    def narrow(self) -> dict[int, Group]:
        """The columns that are tried as small terms, each with the group that stands for it."""
        widths = (own_effect(c, self.sizes[c], self.splines).basis.shape[1] for c in self.columns)
        ends = zip(self.columns, accumulate(widths), strict=True)
        return {column: self.group_of(column) for column, end in ends if end <= MOST_FEATURES}

    @cached
    def effects(self) -> Effects:
        """A level that is too thin for an effect of its own gets the mean of the others'."""
        effects = main_effects(self.candidates.child, self.narrow, self.profiles, self.splines)
        for (column,), is_thin in self.thin_cells([(column,) for column in self.narrow]).items():
            if column in self.splines:
                is_thin = is_thin[self.splines[column].levels]
            effect = effects[group := self.narrow[column]]
            mass = np.bincount(self.rows[group[0]], self.mass, len(is_thin)) * ~is_thin
            usual = mass @ effect.basis / (mass.sum() + 1e-300)
            effects[group] = effect._replace(basis=np.where(is_thin[:, None], usual, effect.basis))
        return effects

    @cached
    def matrix(self) -> DesignMatrix:
        return DesignMatrix(self.rows, self.sizes, self.mass, self.effects)

    def thin_cells(self, groups: Sequence[Group]) -> dict[Group, np.ndarray]:
        """Mark, where groups have any, cells that hold someone but too few for an effect."""
        if self.counts is None or not groups:
            return {}
        cells = Cells(self.rows, self.sizes, groups)
        counts = cells.total(self.counts[:, None])[:, 0].round(6)
        is_thin = (counts > 0) & (counts < FEWEST)
        has_any = np.logical_or.reduceat(is_thin, cells.starts[:-1])
        return dict(compress(zip(groups, cells.split(is_thin), strict=True), has_any))

    def without_curves(self, logits: Logits, is_private: np.ndarray, shares: Floats) -> Logits:
        """Keep some classes' shares level along every number, or they would show their members'.

        The other classes keep only their contrasts, since what they have in common mirrors those.
        """
        grids = {(self.splines[c].grid,) for c in self.columns if c in self.splines}
        kept = [(group, values) for group, values in logits if group not in grids]
        for grid in sorted(grids.intersection(group for group, _ in logits)):
            values = np.sum([found for group, found in logits if group == grid], axis=0)
            usual = values[self.rows[grid[0]]].mean(axis=0)
            values -= usual
            kept.append(((), usual[None]))
            if np.count_nonzero(~is_private) > 1:
                common = values[:, ~is_private] + np.log(shares[~is_private])
                values -= np.logaddexp.reduce(common, axis=1, keepdims=True)
                kept.append((grid, values * ~is_private))
        return kept

    def product(self, logits: Logits, odds: Callable[[Floats], Floats]) -> Product:
        """Turn effects into terms and curves, folding each into a wider one that holds it."""
        by_group: dict[Group, Floats] = {}
        for group, values in logits:
            by_group[group] = by_group.get(group, 0) + values
        curves = []
        for column in self.columns:
            if column in self.splines and (self.splines[column].grid,) in by_group:
                spline = self.splines[column]
                by_level, curve = spline.split(by_group.pop((spline.grid,)))
                by_group[column,] = by_group.get((column,), 0) + by_level
                curves.append(curve)
        sums: dict[Group, Floats] = {}
        for group, home in bundled(by_group, self.sizes, 0).items():
            values = by_group[group].reshape(*(self.sizes[column] for column in group), -1)
            sums[home] = sums.get(home, 0) + Term(group, values).spread(home)
        terms = tuple(Term(group, odds(values), "logit") for group, values in sums.items())
        return Product(terms, tuple(curves))
