"""Choosing and fitting the terms of one response: what every kind of conditional is built from.

A `TermLearner` knows a child, its rows, and the columns that may be its parents. Each method
chooses among those columns, shrinks their effects by a tuned prior, and returns a `Product` of
terms and curves, which `core.odds.evaluate` turns into a vector for each row:

    rows = learner.rows                               # distinct; `rows.mass` weighs them
    held = rows.take(has_number)                      # any subset, or reweighting, will do
    location = learner.gaussian(held, score)          # one output: exp(the score's mean)
    residual = score - np.log(evaluate(location, held)[:, 0])
    classes = learner.classes(held, codes, 5, among=location.columns)
    tilt = learner.levels(offset)                     # odds that multiply (rows, levels) offsets

`among` narrows the candidates, which saves time. A response with nothing to explain it gets one
term without parents, so `product.columns` is then empty.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from math import prod

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Product, Term
from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.cells import Cells, Group, bundled, odds_of
from keyless.learn.collapse import grouped
from keyless.learn.conditionals.cellwise import cellwise_terms
from keyless.learn.conditionals.effects import RANK, Effects, level_prior, main_effects, pair_bases
from keyless.learn.conditionals.logit import Logit, fit_logit
from keyless.learn.conditionals.profiles import MOST_LEVELS, Profiles, scores
from keyless.learn.conditionals.responses import Gaussian, Multinomial, Response
from keyless.learn.conditionals.splines import Spline
from keyless.learn.conditionals.table import UNSEEN
from keyless.learn.conditionals.zeros import structural_zeros
from keyless.learn.information import cell_scales, is_even, observations, rescaled, stabilised
from keyless.learn.settings import Settings

MOST_INTERACTING = 7
_MOST_FEATURES = 200
_PAIR_VARIANCE = 0.015
_ROUNDS = (1, 2), (2, 1)
_TUNING_ROWS = 16_000
# These two bound memory: in arrays by row and level, and in one term.
_MOST_FITTED = 10_000_000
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
class TermLearner:
    """Fits responses that belong to one child.

    Attributes:
        rows: The distinct, complete rows of the child's block, with their exact numbers.
        shared: The columns that several tables hold.
        splines: For each column that enters by its exact number.
    """

    candidates: Candidates
    rows: Rows
    sizes: Sequence[int]
    settings: Settings
    shared: Collection[int]
    profiles: Profiles
    splines: Mapping[int, Spline]

    @property
    def child(self) -> int:
        return self.candidates.child

    @property
    def earlier(self) -> Sequence[int]:
        return self.candidates.earlier

    def levels(self, offset: Floats | None = None) -> Product:
        """Fit the child's own levels on `self.rows`, as odds that multiply a base measure."""
        child, company = self.child, self.profiles.company.get(self.child)
        return self._classes(self.rows, self.rows[child], self.sizes[child], offset, None, company)

    def classes(
        self,
        rows: Rows,
        codes: NDArray[np.integer],
        count: int,
        offset: Floats | None = None,
        among: Collection[int] | None = None,
    ) -> Product:
        """Fit the odds of `count` classes, as they multiply a (rows, count) base measure."""
        return self._classes(rows, codes, count, offset, among, None)

    def gaussian(
        self, rows: Rows, response: Floats, among: Collection[int] | None = None
    ) -> Product:
        """Fit the mean of a response of about unit size. The one output is exp(mean)."""
        columns = self._tried(among)
        design = _Design(self, self._gridded(rows, columns), columns, np.eye(1))
        seen, mass = response[:, None], stabilised(rows, columns).mass
        start, intercept = Gaussian(mass, seen, observations(rows), np.zeros(seen.shape)).centred()
        logits, fit = design.fit(start)
        _, shift = replace(fit, mass=rows.mass).centred()
        return design.product([((), intercept + shift), *logits], np.exp)

    def _classes(
        self,
        rows: Rows,
        codes: NDArray[np.integer],
        count: int,
        offset: Floats | None,
        among: Collection[int] | None,
        company: Floats | None,
    ) -> Product:
        columns = self._tried(among) if count > 1 else []
        if count > MOST_LEVELS and offset is None:
            columns = self._affordable(columns, len(rows), _MOST_FITTED // count)
        # Rescaling the child's own levels only moves the intercept, as in a case-control study.
        stable, scales = stabilised(rows, columns), np.ones(count)
        if not is_even(rows):
            scales = cell_scales(stable, codes, count)
            stable = rescaled(stable, scales[codes])
        gridded = self._gridded(rows, columns)
        zeros = list(self._zeros(stable, codes, count, columns))
        first = pattern = np.arange(len(rows))
        if offset is None:
            first, pattern = grouped(gridded, gridded.columns)
        kept, factors = _thinned(np.bincount(pattern, stable.mass) * 1.0, _MOST_FITTED // count)
        place = np.full(len(first), len(kept))
        place[kept] = np.arange(len(kept))

        def seen(mass: Floats) -> Floats:
            sums = np.bincount(place[pattern] * count + codes, mass, (len(kept) + 1) * count)
            return np.asarray(sums.reshape(-1, count)[:-1] * factors[:, None])

        shares = np.bincount(codes, stable.mass, count) / stable.effective_size
        prior = level_prior(shares, company) if count <= MOST_LEVELS else None
        design = _Design(self, gridded.take(first[kept]), columns, prior)
        base = np.ones((len(kept), count)) if offset is None else offset[kept] + UNSEEN
        start, intercept = design.added(Multinomial.of(seen(stable.mass), base), zeros).centred()
        logits, fit = design.fit(start)
        _, shift = Multinomial.of(seen(rows.mass), fit.fitted / scales).centred()
        return design.product([((), intercept + shift - np.log(scales)), *zeros, *logits], odds_of)

    def _tried(self, among: Collection[int] | None) -> list[int]:
        wanted = self.candidates.bars if among is None else among
        return [column for column in self.earlier if column in wanted]

    def _affordable(self, columns: Sequence[int], rows: int, most: int) -> list[int]:
        """Keep the leading columns whose combinations are few enough to hold a fit for each."""
        kept: list[int] = []
        for column in columns:
            wider = [self.splines[c].grid if c in self.splines else c for c in (*kept, column)]
            if min(rows, prod(self.grid_sizes[c] for c in wider)) <= most:
                kept.append(column)
        return kept

    @property
    def grid_sizes(self) -> list[int]:
        """The sizes of the codebook's columns, and then of the grids of its numbers."""
        sizes = [*self.sizes, *self.sizes]
        for spline in self.splines.values():
            sizes[spline.grid] = len(spline.levels)
        return sizes

    def _gridded(self, rows: Rows, columns: Sequence[int]) -> Rows:
        """Return the codes of some columns, and those of their grids."""
        held = {column: rows[column] for column in columns}
        held |= {
            self.splines[c].grid: self.splines[c].locate(rows) for c in held.keys() & self.splines
        }
        codes = np.array([held[column] for column in sorted(held)], np.int16)
        return Rows(tuple(sorted(held)), codes.reshape(-1, len(rows)))

    def _zeros(
        self, rows: Rows, codes: NDArray[np.integer], count: int, columns: Sequence[int]
    ) -> Iterator[tuple[Group, Floats]]:
        """Yield terms for the structural zeros of each column, and of the search's family."""
        family = tuple(parent for parent in self.candidates.parents if parent in columns)
        for group in [*((column,) for column in columns), *[family] * (len(family) > 1)]:
            if (size := prod(self.sizes[column] for column in group) * count) > _MOST_FITTED:
                continue
            cells = Cells(rows, self.sizes, [group]).codes[:, 0].astype(np.intp)
            counts = np.bincount(cells * count + codes, rows.mass, size).reshape(-1, count)
            if (is_zero := structural_zeros(np.asarray(counts, float))).any():
                yield group, is_zero * np.log(UNSEEN)


class _Design:
    """Some rows' candidate columns and grids, among whose terms a response chooses.

    `levels` is the prior among the outputs; None if they are too many to be fitted jointly.
    """

    def __init__(
        self, learner: TermLearner, rows: Rows, columns: Sequence[int], levels: Floats | None
    ) -> None:
        self.learner, self.rows, self.columns, self.levels = learner, rows, columns, levels
        self.sizes, self.splines = learner.grid_sizes, learner.splines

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
        unshrunk = [(column,) for column in self.learner.candidates.unshrunk]
        tables, fit = cellwise_terms(self.rows, self.sizes, fit, groups, unshrunk)
        if effects and logit and tables:
            base = self.added(start, tables)
            logit = fit_logit(self.rows, self.sizes, base, effects, (0,), logit)
            fit = logit.response
        return [*(logit.logits if logit else ()), *tables], fit

    def _small_terms(self, start: Response) -> tuple[Effects, Logit] | tuple[None, None]:
        """Fit main effects, drop those that earn nothing, and add interactions of the rest."""
        learner, sizes, splines = self.learner, self.sizes, self.splines
        widths = {c: splines[c].basis.shape[1] if c in splines else sizes[c] for c in self.columns}
        tried = [column for column in self.columns if widths[column] <= MOST_LEVELS]
        tried = tried[: np.cumsum([widths[c] for c in tried]).searchsorted(_MOST_FEATURES, "right")]
        if not tried or self.levels is None:
            return None, None
        index, factors = _thinned(start.mass, _TUNING_ROWS)
        is_thinned = len(index) < len(self.rows)
        rows, sample = self.rows, start
        if is_thinned:
            factors *= min(_TUNING_ROWS / start.mass.sum(), 1)
            rows, sample = rows.take(index), start.take(index, factors)
        effects = self._main_effects(tried, start)
        first = fit_logit(rows, sizes, sample, effects, _ROUNDS[0])
        groups = dict(zip(tried, effects.bases, strict=True))
        evidence = {c: round(first.log_bayes_factor(groups[c], c in splines), 6) for c in tried}
        bars = {column: learner.candidates.bars.get(column, 0) for column in tried}
        # A sample cannot overrule what the screen found on all the rows.
        kept = [c for c in tried if evidence[c] > bars[c] or (is_thinned and bars[c] <= 0)]
        if not kept:
            return None, None
        kept.sort(key=lambda column: -evidence[column])
        leading = {}
        for column in [c for c in kept if c in learner.shared][:MOST_INTERACTING]:
            own = first.coefficients[groups[column]]
            own = splines[column].by_level @ own if column in splines else own
            own = own * np.sqrt(first.response.curvature().diagonal()) / 10
            others = learner.profiles.to(column, learner.child)
            responses = own if others is None else np.hstack([own, others])
            leading[column] = scores(responses, learner.profiles.shares[column], RANK)
        pairs = {g: b for g, b in pair_bases(leading).items() if not self._exposes(g, b, start)}
        effects = self._main_effects(kept, start).plus("pair", pairs, _PAIR_VARIANCE)
        logit = fit_logit(rows, sizes, sample, effects, _ROUNDS[1], first)
        if is_thinned:
            logit = fit_logit(self.rows, sizes, start, effects, (2,), logit)
        return effects, logit

    def _main_effects(self, columns: Sequence[int], response: Response) -> Effects:
        """A level that is too thin for an effect of its own gets the mean of the others'."""
        learner = self.learner
        effects = main_effects(learner.child, columns, learner.profiles, self.splines, self.levels)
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
        learner, columns, size = self.learner, self.columns, response.mass.sum()
        grids = [self.splines[column].grid for column in columns if column in self.splines]
        links = [column for column in columns if column in learner.shared]
        leading = (links or columns)[:MOST_INTERACTING]
        groups = chain(
            ([column] for column in (*columns, *grids)),
            [[parent for parent in learner.candidates.parents if parent in columns]],
            (some[:count] for some in (links, columns) for count in range(len(some), 1, -1)),
            combinations(leading, 2),
            combinations(leading, 3) if size > _TUNING_ROWS else (),
        )
        chosen: dict[Group, None] = {}
        work, width = 0, response.seen.shape[1]
        for group in groups:
            cells = prod(self.sizes[column] for column in group)
            fits = cells <= size and cells * width <= _MOST_VALUES
            if group and (fits or len(group) == 1) and work < 10 * _MOST_FITTED:
                chosen[tuple(sorted(group))] = None
                work += (len(self.rows) + 10 * cells) * width
        return list(chosen)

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


def _thinned(mass: Floats, size: int) -> tuple[Indices, Floats]:
    """Pick about `size` rows systematically by mass, with factors that make them stand for all."""
    chances = np.minimum(mass * (size / mass.sum()), 1) if len(mass) > size else mass > 0
    kept = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 1e-6), prepend=0))
    return kept, 1 / chances[kept]
