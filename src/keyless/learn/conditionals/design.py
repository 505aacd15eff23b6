"""The choice of terms for one response: each has a tuned prior, and enters by its Bayes factor."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from math import prod

import numpy as np

from keyless.core.network import Product, Term
from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.cells import Cells, Group, bundled
from keyless.learn.conditionals.cellwise import cellwise_terms
from keyless.learn.conditionals.effects import RANK, Effects, main_effects, pair_bases
from keyless.learn.conditionals.logit import Logit, fit_logit
from keyless.learn.conditionals.prior import LOOSENING
from keyless.learn.conditionals.profiles import MOST_LEVELS, Profiles, scores
from keyless.learn.conditionals.responses import Multinomial, Response
from keyless.learn.conditionals.splines import Spline

_MOST_INTERACTING = 7
_MOST_FEATURES = 200
_PAIR_VARIANCE = 0.015
_ROUNDS = 1, 1
_TUNING_ROWS = 16_000
# These two bound memory: in arrays by row and level, and in one term.
MOST_FITTED = 10_000_000
_MOST_VALUES = 2_000_000

# Effects on the log scale: (cells, outputs) for each of some groups of columns.
Logits = list[tuple[Group, Floats]]


@dataclass(frozen=True)
class Candidates:
    """The columns that a child may depend on.

    Attributes:
        parents: Those that the search found.
        earlier: Every column that may be a parent, those with most evidence first.
        bars: For those of them that are worth trying, the log Bayes factor that each needs.
        unshrunk: Columns of many levels that carry a link between tables.
    """

    child: int
    parents: tuple[int, ...]
    earlier: Sequence[int]
    bars: Mapping[int, float]
    unshrunk: Collection[int] = ()


@dataclass(frozen=True, eq=False)
class Design:
    """Some rows' candidate columns and grids, among whose terms a response chooses.

    `levels` is the prior among the outputs; None if they are too many to be fitted jointly.
    """

    rows: Rows
    sizes: Sequence[int]
    columns: Sequence[int]
    levels: Floats | None
    candidates: Candidates
    shared: Collection[int]
    profiles: Profiles
    splines: Mapping[int, Spline]

    @property
    def _loosening(self) -> float:
        """Shrinking the shared columns' ties to one another would only weaken every link."""
        return LOOSENING if self.candidates.child in self.shared else 1

    def added(self, response: Response, logits: Logits) -> Response:
        if not logits:
            return response
        groups, values = zip(*logits, strict=True)
        return response.after(Cells(self.rows, self.sizes, groups), np.concatenate(values))

    def fit(self, start: Response) -> tuple[Logits, Response]:
        """Fit the small terms jointly, then large ones in turn, then the small ones again."""
        effects, logit = self._small_terms(start)
        fit = logit.response if logit else start
        groups = self._large_groups(fit)
        unshrunk = [(column,) for column in self.candidates.unshrunk]
        tables, fit = cellwise_terms(self.rows, self.sizes, fit, groups, unshrunk)
        if effects and logit and tables:
            base = self.added(start, tables)
            logit = fit_logit(self.rows, self.sizes, base, effects, (0,), logit, self._loosening)
            fit = logit.response
        return [*(logit.logits if logit else ()), *tables], fit

    def _small_terms(self, start: Response) -> tuple[Effects, Logit] | tuple[None, None]:
        """Fit main effects, drop those that earn nothing, and add interactions of the rest."""
        sizes, splines = self.sizes, self.splines
        widths = {c: splines[c].basis.shape[1] if c in splines else sizes[c] for c in self.columns}
        tried = [column for column in self.columns if widths[column] <= MOST_LEVELS]
        tried = tried[: np.cumsum([widths[c] for c in tried]).searchsorted(_MOST_FEATURES, "right")]
        if not tried or self.levels is None:
            return None, None
        index, factors = systematic_sample(start.mass, _TUNING_ROWS)
        is_thinned = len(index) < len(self.rows)
        rows, sample = self.rows, start
        if is_thinned:
            factors *= min(_TUNING_ROWS / start.mass.sum(), 1)
            rows, sample = rows.take(index), start.take(index, factors)
        effects = self._main_effects(tried, start)
        first = fit_logit(rows, sizes, sample, effects, _ROUNDS)
        groups = dict(zip(tried, effects.bases, strict=True))
        evidence = {c: round(first.log_bayes_factor(groups[c], c in splines), 6) for c in tried}
        bars = {column: self.candidates.bars.get(column, 0) for column in tried}
        # A sample cannot overrule what the screen found on all the rows.
        kept = [c for c in tried if evidence[c] > bars[c] or (is_thinned and bars[c] <= 0)]
        if not kept:
            return None, None
        kept.sort(key=lambda column: -evidence[column])
        leading = {}
        for column in [c for c in kept if c in self.shared][:_MOST_INTERACTING]:
            own = first.coefficients[groups[column]]
            own = splines[column].by_level @ own if column in splines else own
            own = own * np.sqrt(first.response.curvature().diagonal()) / 10
            others = self.profiles.to(column, self.candidates.child)
            responses = own if others is None else np.hstack([own, others])
            leading[column] = scores(responses, self.profiles.shares[column], RANK)
        pairs = pair_bases(leading, _MOST_FEATURES // 2)
        pairs = {g: b for g, b in pairs.items() if not self._exposes(g, b, start)}
        effects = effects if len(kept) == len(tried) else self._main_effects(kept, start)
        effects = effects.plus("pair", pairs, _PAIR_VARIANCE)
        logit = fit_logit(rows, sizes, sample, effects, _ROUNDS, first, self._loosening)
        if is_thinned:
            logit = fit_logit(self.rows, sizes, start, effects, _ROUNDS, logit, self._loosening)
        return effects, logit

    def _main_effects(self, columns: Sequence[int], response: Response) -> Effects:
        """A level that is too thin for an effect of its own gets the mean of the others'."""
        effects = main_effects(
            self.candidates.child, columns, self.profiles, self.splines, self.levels
        )
        if isinstance(response, Multinomial):
            return effects
        bases = dict(effects.bases)
        for column, (group, basis) in zip(columns, effects.bases.items(), strict=True):
            is_private = response.is_private(Cells(self.rows, self.sizes, [(column,)]))
            if not is_private.any():
                continue
            if column in self.splines:
                is_private = is_private[self.splines[column].levels]
            mass = np.bincount(self.rows[group[0]], response.mass, len(basis)) * ~is_private
            bases[group] = np.where(
                is_private[:, None], mass @ basis / (mass.sum() + 1e-300), basis
            )
        return replace(effects, bases=bases)

    def _exposes(self, pair: Group, basis: Floats, response: Response) -> bool:
        """Whether an interaction has features enough to single out a thin cell."""
        *shape, features = basis.shape
        if isinstance(response, Multinomial) or 2 * features < prod(size - 1 for size in shape):
            return False
        return bool(response.is_private(Cells(self.rows, self.sizes, [pair])).any())

    def _large_groups(self, response: Response) -> list[Group]:
        """List the groups of columns whose every cell might need an effect, likeliest first."""
        columns, size = self.columns, float(response.mass.sum())
        grids = [self.splines[column].grid for column in columns if column in self.splines]
        links = [column for column in columns if column in self.shared]
        leading = (links or columns)[:_MOST_INTERACTING]
        groups = chain(
            ([column] for column in (*columns, *grids)),
            [[parent for parent in self.candidates.parents if parent in columns]],
            (some[:count] for some in (links, columns) for count in range(len(some), 1, -1)),
            combinations(leading, 2),
            combinations(leading, 3) if size > _TUNING_ROWS else (),
        )
        chosen: dict[Group, None] = {}
        work, width = 0, response.seen.shape[1]
        for group in groups:
            cells = prod(self.sizes[column] for column in group)
            fits = cells <= size and cells * width <= _MOST_VALUES
            if group and (fits or len(group) == 1) and work < 10 * MOST_FITTED:
                chosen[tuple(sorted(group))] = None
                work += (len(self.rows) + 10 * cells) * width
        return list(chosen)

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


def systematic_sample(mass: Floats, size: int) -> tuple[Indices, Floats]:
    """Pick about `size` rows systematically by mass, with factors that make them stand for all."""
    chances = np.minimum(mass * (size / mass.sum()), 1) if len(mass) > size else mass > 0
    kept = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 1e-6), prepend=0))
    return kept, 1 / chances[kept]
