"""Choosing and fitting the terms of one response: what every kind of conditional is built from.

A `TermLearner` knows a child, its rows, and the columns that may be its parents. Each method
chooses among those columns, shrinks their effects by a tuned prior, and returns a `Product` of
terms and curves, which `core.odds.evaluate` turns into a vector for each row:

    held = learner.on(has_number)                     # some of its rows, which are distinct
    location = held.gaussian(score)                   # one output: exp(the score's mean)
    residual = score - np.log(evaluate(location, held.rows)[:, 0])
    classes = held.classes(codes, 5)
    tilt = learner.levels(offset)                     # odds that multiply (rows, levels) offsets

The responses of one learner share its design matrix. One with nothing to explain it gets one term
without parents, so `product.columns` is then empty.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.core.network import MOST_LEVELS, Product
from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Indices, Rows
from keyless.learn.cells import MOST_VALUES, Cells, Group, odds_of
from keyless.learn.collapse import grouped
from keyless.learn.conditionals.candidates import Candidates
from keyless.learn.conditionals.choice import TermChoice
from keyless.learn.conditionals.design import Design
from keyless.learn.conditionals.effects import level_prior
from keyless.learn.conditionals.features import systematic_sample
from keyless.learn.conditionals.profiles import Profiles
from keyless.learn.conditionals.responses import Gaussian, Multinomial
from keyless.learn.conditionals.splines import Spline
from keyless.learn.conditionals.table import UNSEEN, zero_odds
from keyless.learn.conditionals.zeros import may_have_zeros
from keyless.learn.information import cell_scales, is_even, stabilised
from keyless.learn.settings import Settings


@dataclass(frozen=True, eq=False)
class TermLearner:
    """Fits responses that belong to one child.

    Attributes:
        rows: The distinct, complete rows of the child's block, with their exact numbers and
            the grids of their splines.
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

    def on(self, index: Indices) -> "TermLearner":
        """Keep the rows at some ascending positions."""
        return self if len(index) == len(self.rows) else replace(self, rows=self.rows.take(index))

    def levels(self, offset: Floats | None = None, is_link: bool = True) -> Product:
        """Fit the child's own levels, as odds that multiply a base measure."""
        child, company = self.child, self.profiles.company.get(self.child)
        return self.classes(self.rows[child], self.sizes[child], offset, is_link, company)

    def gaussian(self, response: Floats, is_link: bool = True) -> Product:
        """Fit the mean of a response of about unit size. The one output is exp(mean)."""
        design, seen = self._design, response[:, None]
        start, intercept = Gaussian(design.mass, seen, self.rows.observations, 0 * seen).centred()
        logits, fit = TermChoice(design, start, np.eye(1), is_link).fit()
        shift = replace(fit, mass=self.rows.mass).intercept()
        return design.product([((), intercept + shift), *logits], np.exp)

    def classes(
        self,
        codes: NDArray[np.integer],
        count: int,
        offset: Floats | None = None,
        is_link: bool = False,
        company: Floats | None = None,
    ) -> Product:
        """Fit the odds of `count` classes, as they multiply a (rows, count) base measure."""
        rows, design = self.rows, self._design
        if self.child not in self.splines:
            design = replace(design, counts=None)
        if count == 1:
            design = replace(design, columns=())
        elif count > MOST_LEVELS and offset is None:
            design = replace(design, columns=self._affordable(design.columns, MOST_VALUES // count))
        # Rescaling the child's own levels only moves the intercept, as in a case-control study.
        stable, scales = self._stable, np.ones(count)
        if not self._is_even:
            scales = cell_scales(stable, codes, count)
            stable = stable.reweighted(stable.mass * scales[codes])
            design = replace(design, mass=stable.mass)
        zeros = list(self._zeros(design, codes, count))
        design, place, factors = _merged(design, offset is None, MOST_VALUES // count)

        def seen(mass: Floats) -> Floats:
            sums = np.bincount(
                place * count + codes, mass * factors, (len(design.rows) + 1) * count
            )
            return np.asarray(sums.reshape(-1, count)[:-1])

        base = np.ones((len(design.rows), count))
        if offset is not None:
            base = offset[place < len(base)] + UNSEEN
        start = design.added(Multinomial.of(seen(stable.mass), base), zeros)
        start, intercept = start.centred(1e-3)
        shares = np.bincount(codes, stable.mass, count) / stable.effective_size
        prior = level_prior(shares, company) if count <= MOST_LEVELS else None
        logits, fit = TermChoice(design, start, prior, is_link).fit()
        is_private = np.bincount(codes, rows.observations, count).round(6) < FEWEST
        if shares[is_private].any():
            logits = design.without_curves(logits, is_private, shares)
            fit = design.added(start, logits)
        if not self._is_even:
            fit = Multinomial.of(seen(rows.mass), fit.fitted[:, :count] / scales)
        intercept = intercept + fit.intercept() - np.log(scales)
        return design.product([((), intercept), *zeros, *logits], odds_of)

    @cached
    def _is_even(self) -> bool:
        return is_even(self.rows)

    @cached
    def _tried(self) -> list[int]:
        return [column for column in self.earlier if column in self.candidates.bars]

    @cached
    def _stable(self) -> Rows:
        return self.rows if self._is_even else stabilised(self.rows, self._tried)

    @cached
    def _design(self) -> Design:
        grids = [self.splines[column].grid for column in self._tried if column in self.splines]
        rows = Rows(self.rows.columns, self.rows.codes).select([*self._tried, *grids])
        held = rows, self.grid_sizes, self._tried, self._stable.mass, self.rows.observations
        return Design(*held, self.candidates, self.shared, self.profiles, self.splines)

    def _affordable(self, columns: Sequence[int], most: int) -> list[int]:
        """Keep the leading columns whose combinations are few enough to hold a fit for each."""
        kept: list[int] = []
        for column in columns:
            wider = [self._design.group_of(c)[0] for c in (*kept, column)]
            if min(len(self.rows), prod(self.grid_sizes[c] for c in wider)) <= most:
                kept.append(column)
        return kept

    @cached
    def grid_sizes(self) -> list[int]:
        """The sizes of the codebook's columns, and then of the grids of its numbers."""
        sizes = [*self.sizes, *self.sizes]
        for spline in self.splines.values():
            sizes[spline.grid] = len(spline.levels)
        return sizes

    def _zeros(
        self, design: Design, codes: NDArray[np.integer], count: int
    ) -> Iterator[tuple[Group, Floats]]:
        """Yield terms for the structural zeros of each column, and of the search's family."""
        columns, sizes = design.columns, [*design.sizes, count]
        family = tuple(parent for parent in self.candidates.parents if parent in columns)
        groups = [*((column,) for column in columns), *[family] * (len(family) > 1)]
        child, lines = len(design.sizes), np.vstack([design.rows.codes, codes], dtype=np.int16)
        rows = Rows((*design.rows.columns, child), lines)
        for some in _batches([(*group, child) for group in groups], sizes, len(rows)):
            cells = Cells(rows, sizes, some)
            counts = cells.total(design.mass[:, None]).reshape(-1, count)
            starts = cells.starts // count
            for place in may_have_zeros(counts, starts[:-1]):
                group, table = some[place][:-1], counts[starts[place] : starts[place + 1]]
                if (odds := zero_odds(table, len(group) == 1)).min() < 1:
                    yield group, np.log(odds)


def _batches(groups: Sequence[Group], sizes: Sequence[int], rows: int) -> Iterable[list[Group]]:
    """Split up groups so that a batch's cells and rows can be held. Drop any too large."""
    batches, held = defaultdict[int, list[Group]](list), 0
    for group in groups:
        if (cells := prod(map(sizes.__getitem__, group))) <= MOST_VALUES:
            batches[(held := held + cells + rows) // MOST_VALUES].append(group)
    return batches.values()


def _merged(design: Design, may_merge: bool, most: int) -> tuple[Design, Indices, Floats]:
    """Merge equal rows if that halves them, and keep a sample if they are still too many.

    Also return each row's new place, which is past the end if it is dropped, and its factor.
    """
    first = pattern = np.arange(len(design.rows))
    grids = (design.splines[c].grid for c in design.columns if c in design.splines)
    own = design.rows.select([*design.columns, *grids])
    if may_merge and 2 * _count_distinct(own) < len(own):
        first, pattern = grouped(own, own.columns)
    if len(first) == len(pattern) <= most and design.mass.all():
        return design, pattern, np.ones(len(pattern))
    mass: Floats = np.bincount(pattern, design.mass).astype(float)
    kept, factors = systematic_sample(mass, most)
    place = np.full(len(first), len(kept))
    place[kept] = np.arange(len(kept))
    counts = (
        None if design.counts is None else np.bincount(pattern, design.counts)[kept].astype(float)
    )
    rows = design.rows.take(first[kept])
    design = replace(design, rows=rows, mass=mass[kept] * factors, counts=counts)
    return design, place[pattern], np.append(factors, 0)[place[pattern]]


def _count_distinct(rows: Rows) -> int:
    """Count rows by a cheap hash, which takes a fraction of the time that grouping them does."""
    factors = np.cumprod(np.full(len(rows.columns), 0x9E3779B97F4A7C15, np.uint64))
    keys = np.sort(np.einsum("c,cr->r", factors, rows.codes.view(np.uint16)))
    return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))
