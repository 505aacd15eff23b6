"""One column's conditional in the default method: a table or a logit, then what it missed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from keyless.core.network import Conditional, Term
from keyless.core.rows import Indices, Rows
from keyless.learn.collapse import RowForms, distinct, grouped
from keyless.learn.conditionals.effects import main_effects, pair_bases, table_basis
from keyless.learn.conditionals.logit import fit_logit
from keyless.learn.conditionals.numeric import fit_number
from keyless.learn.conditionals.profiles import Profiles, scores
from keyless.learn.conditionals.refine import refined, refined_within
from keyless.learn.conditionals.table import smoothed
from keyless.learn.conditionals.terms import TermLearner
from keyless.learn.counts import RowCounter, count
from keyless.learn.oversampled import OversampledStratum
from keyless.learn.settings import Settings

_MOST_TABLE_FEATURES = 36
_MOST_INTERACTING = 7
_FREELY_KEPT = 10
_MOST_MENDING = 6
_PAIR_VARIANCE = 0.015
_PAIR_RANK = 3
_ROUNDS = (1, 2), (2, 1)
_LINK_BONUS = 30

# Terms, and their estimated held-out log-likelihood.
Option = tuple[tuple[Term, ...], float]


@dataclass(frozen=True)
class Node:
    """A child and the columns that it may depend on.

    Attributes:
        parents: Those that the search found.
        earlier: Every column that may be a parent, those with most evidence first.
        flagged: Those that the screen found to add something to the parents.
        tried: Those that the logit starts with; none if the plain table will do.
        links: The shared columns whose effects are wanted even when faint.
        margin: The log-likelihood by which the logit must beat the plain table.
    """

    child: int
    parents: tuple[int, ...]
    earlier: list[int]
    flagged: list[int]
    tried: list[int]
    links: list[int]
    margin: float


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits the nodes of one block. `strata` groups its distinct rows by the shared columns."""

    views: RowForms
    sizes: Sequence[int]
    shared: Collection[int]
    settings: Settings
    counter: RowCounter
    boosted: Mapping[int, OversampledStratum]
    profiles: Profiles
    strata: tuple[Indices, Indices] | None

    def fit(self, node: Node) -> Conditional:
        child, settings = node.child, self.settings
        if child not in {*settings.scales} - settings.binned or child not in self.views.rows.values:
            return self._by_level(node)
        known = self.views.distinct, self.sizes, settings, node.earlier, self.shared
        return fit_number(TermLearner(child, *known, lambda: self._by_level(node)))

    def _by_level(self, node: Node) -> Conditional:
        """Keep a plain table unless a logit predicts better; then mend what misfit is left."""
        child, sizes, parents = node.child, self.sizes, node.parents
        options = [self._plain(child, parents)]
        wider = tuple(sorted([*parents, *node.flagged[:1]]))
        if wider != parents:
            options.append(self._plain(child, wider))
        if node.tried and (found := self._logit(node, options[0][1])):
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
        if self.strata and shared and sizes[child] > 1:
            terms = refined(self.views.distinct, sizes, child, terms, shared, self.strata)
        return Conditional(terms)

    def _mended(self, node: Node, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """Add the effects that neither the table nor the logit had a way to take."""
        child, held = node.child, Conditional(terms).parents

        def mend(columns: list[int]) -> tuple[Term, ...]:
            rows, columns = self.views.distinct, columns[:_MOST_MENDING]
            strata = grouped(rows, columns)
            return refined(rows, self.sizes, child, terms, columns, strata, small_gain=0)

        # A table has no room for all the flagged columns, and only shared ones interact in a logit.
        if len(terms) == 1 and (left := [c for c in node.flagged if c not in held]):
            terms = mend(left)
        if node.flagged and not self.shared and len(held) > 1:
            terms = mend([c for c in node.earlier if c in held])
        for column, boost in self.boosted.items():
            if column in node.earlier and self.sizes[child] > 1:
                others = [c for c in node.earlier if c != column]
                terms = refined_within(boost.group, self.sizes, child, terms, column, others)
        return terms

    def _plain(self, child: int, parents: tuple[int, ...]) -> Option:
        table, score = smoothed(self.counter.table((*parents, child)))
        if boost := next((b for column, b in self.boosted.items() if column in parents), None):
            table, _ = smoothed(count(boost.rows, self.sizes, (*parents, child)))
        return (Term(parents, table),), score

    def _logit(self, node: Node, plain_score: float) -> Option | None:
        """Fit main effects, drop those that earn nothing, and add interactions of the rest."""
        child, sizes, parents = node.child, self.sizes, node.parents
        profiles = self.profiles
        sample = self._merged(self.views.sample, child, node.tried)
        first = fit_logit(
            sample, sizes, child, main_effects(child, node.tried, profiles), _ROUNDS[0]
        )
        log_bayes_factor = {
            column: round(first.log_bayes_factor(column), 6) for column in node.tried
        }
        ranked = sorted(node.tried, key=lambda column: -log_bayes_factor[column])
        # A faint effect of a shared column still adds to the link, and its penalty is hard.
        faint = [column for column in ranked if column in node.links][:_FREELY_KEPT]
        is_thinned = self.views.sample is not self.views.distinct
        vouched = {*faint, *node.flagged, *parents} if is_thinned else set(faint)
        kept = [column for column in ranked if log_bayes_factor[column] > 0 or column in vouched]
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
        adds_link = parents and any(log_bayes_factor[c] > 0 for c in faint if c not in parents)
        return logit.terms, logit.score + (_LINK_BONUS if adds_link else -node.margin)

    def _merged(self, rows: Rows, child: int, columns: Sequence[int]) -> Rows:
        """Merge rows further when a node's columns have fewer cells than there are rows."""
        family = [*columns, child]
        if prod(self.sizes[column] for column in family) > len(rows):
            return rows
        return distinct(rows.select(family))
