"""Tying columns of different tables together while each table's own figures stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from keyless.core.ipf import with_margins
from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.infer.draws import draw
from keyless.learn.blocks import Edge
from keyless.learn.calibrate import calibrate, totals
from keyless.learn.cells import chosen, expected
from keyless.learn.conditionals.table import UNSEEN

_ROWS = 30_000
# About a tenth of the noise of so many rows.
_TOLERANCE = 1e-3


def stand_in_rows(network: Network, seed: int) -> Rows:
    """Draw rows that stand in for the population."""
    columns = tuple(range(len(network.sizes)))
    return draw(network, columns, no_evidence(_ROWS), seed)


def constrained_refit(
    network: Network,
    population: Rows,
    order: Sequence[int],
    given: Mapping[int, tuple[int, ...]],
    shifts: Mapping[Edge, Floats],
    rules: Mapping[int, Sequence[Term]],
    homes: Mapping[int, tuple[int, ...]],
) -> Network:
    """Add rules, and terms that shift pairs' joint tables; then restore each node's own totals.

    Args:
        population: Rows drawn from the network, on which totals are matched.
        given: The shared columns that each column was learned conditionally on.
        homes: For each column, the columns of the table that it was learned from.
    """
    sizes, nodes = network.sizes, list(network.conditionals)
    rows = Rows(population.columns, population.codes.copy())
    random = np.random.default_rng(0)
    changed: set[int] = set()
    for place, child in enumerate(order):
        terms = nodes[child].terms
        ruled = tuple(rules.get(child, ()))
        partners = {a: shift for (a, b), shift in shifts.items() if b == child}
        if ruled:
            # A rule may close the only level that the rows showed.
            terms = (Term(terms[0].parents, terms[0].values + UNSEEN), *terms[1:])
        if partners or any(set(rule.parents) - set(homes[child]) for rule in ruled):
            # The new parents go with shared columns that the child did not depend on.
            guards = set(given[child]).intersection(order[:place]) - set(nodes[child].parents)
            flat = {
                c: Term((c,), np.ones((sizes[c], sizes[child])), "bridge")
                for c in (*guards, *partners)
            }
            own = (*terms, *(flat[column] for column in sorted(guards)))
            now = expected(rows, sizes, terms, rows.mass)
            before = expected(population, sizes, terms, rows.mass)
            links = [flat[column] for column in partners]
            wanted = zip(totals(rows, sizes, links, before), partners.values(), strict=True)
            targets = [_shifted(table, shift, now.sum(axis=0)) for table, shift in wanted]
            targets += totals(rows, sizes, own, now)
            terms, _ = calibrate(rows, sizes, (*links, *own), targets, _TOLERANCE, 0.05, ruled)
        if partners or ruled:
            nodes[child] = Conditional((*terms, *ruled))
        if partners or ruled or changed.intersection(nodes[child].parents):
            odds = expected(rows, sizes, nodes[child].terms, rows.mass)
            rows[child][:] = chosen(odds, random.random(len(rows)))
            changed.add(child)
    return replace(network, conditionals=tuple(nodes))


def _shifted(table: Floats, shift: Floats, margin: Floats) -> Floats:
    """Add a shift to a two-way table, keeping its cells positive and its margins right."""
    moved = np.maximum(table + shift * table.sum(), 0.02 * table) + 1e-300
    return with_margins(moved, table.sum(axis=1), margin)
