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

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Product
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Rows
from keyless.learn.cells import Cells, Group, odds_of
from keyless.learn.collapse import grouped
from keyless.learn.conditionals.design import MOST_FITTED, Candidates, Design, systematic_sample
from keyless.learn.conditionals.effects import level_prior
from keyless.learn.conditionals.profiles import MOST_LEVELS, Profiles
from keyless.learn.conditionals.responses import Gaussian, Multinomial
from keyless.learn.conditionals.splines import Spline
from keyless.learn.conditionals.table import UNSEEN, zero_odds
from keyless.learn.information import cell_scales, is_even, observations, rescaled, stabilised
from keyless.learn.settings import Settings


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
        design = self._design(self._gridded(rows, columns), columns, np.eye(1))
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
            columns = self._affordable(columns, len(rows), MOST_FITTED // count)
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
        held = np.bincount(pattern, stable.mass).astype(np.float64)
        kept, factors = systematic_sample(held, MOST_FITTED // count)
        place = np.full(len(first), len(kept))
        place[kept] = np.arange(len(kept))

        def seen(mass: Floats) -> Floats:
            sums = np.bincount(place[pattern] * count + codes, mass, (len(kept) + 1) * count)
            return np.asarray(sums.reshape(-1, count)[:-1] * factors[:, None])

        shares = np.bincount(codes, stable.mass, count) / stable.effective_size
        prior = level_prior(shares, company) if count <= MOST_LEVELS else None
        design = self._design(gridded.take(first[kept]), columns, prior)
        base = np.ones((len(kept), count)) if offset is None else offset[kept] + UNSEEN
        start, intercept = design.added(Multinomial.of(seen(stable.mass), base), zeros).centred()
        logits, fit = design.fit(start)
        is_private = np.bincount(codes, observations(rows), count).round(6) < FEWEST
        if shares[is_private].any():
            logits = design.without_curves(logits, is_private, shares)
            fit = design.added(start, logits)
        _, shift = Multinomial.of(seen(rows.mass), fit.fitted / scales).centred()
        return design.product([((), intercept + shift - np.log(scales)), *zeros, *logits], odds_of)

    def _design(self, rows: Rows, columns: Sequence[int], levels: Floats | None) -> Design:
        known = self.candidates, self.shared, self.profiles, self.splines
        return Design(rows, self.grid_sizes, columns, levels, *known)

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
            if (size := prod(self.sizes[column] for column in group) * count) > MOST_FITTED:
                continue
            cells = Cells(rows, self.sizes, [group]).codes[:, 0].astype(np.intp)
            counts = np.bincount(cells * count + codes, rows.mass, size).reshape(-1, count)
            if (odds := zero_odds(counts.astype(np.float64), len(group) == 1)).min() < 1:
                yield group, np.log(odds)
