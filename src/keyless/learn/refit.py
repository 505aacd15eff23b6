"""Tying columns of different tables together while each table's own figures stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from keyless.core.ipf import with_margins
from keyless.core.network import Network, Term
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.infer.distribution import distribution
from keyless.infer.draws import draw
from keyless.learn.blocks import Edge
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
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
    sizes, untied, rows = network.sizes, network, population
    random = np.random.default_rng(0)
    changed: set[int] = set()
    for place, child in enumerate(order):
        node, ruled = network.conditionals[child], tuple(rules.get(child, ()))
        partners: dict[Group, Floats] = {
            (a,): shift for (a, b), shift in shifts.items() if b == child
        }
        if ruled:
            # A rule may close the only level that the rows showed.
            first = replace(node.terms[0], values=node.terms[0].values + UNSEEN)
            node = replace(node, terms=(first, *node.terms[1:], *ruled))
        if partners or any(set(rule.parents) - set(homes[child]) for rule in ruled):
            # The new parents go with shared columns that the child did not depend on.
            guards = (
                set(given[child])
                .intersection(order[:place])
                .union(untied.conditionals[child].parents)
            )
            own = [term.parents for term in untied.conditionals[child].terms]
            own += [(column,) for column in sorted(guards.difference(*own))]
            now = fitted_counts(untied, child, rows)
            wanted = totals(rows, sizes, partners, fitted_counts(untied, child, population))
            targets = {g: _shifted(wanted[g], s, now.sum(axis=0)) for g, s in partners.items()}
            targets |= totals(rows, sizes, own, now)
            start = fitted_counts(network.with_conditional(child, node), child, rows)
            node, _ = calibrate(node, start, rows, sizes, targets, _TOLERANCE, 0.05, "bridge")
        if partners or ruled or changed.intersection(node.parents):
            network = network.with_conditional(child, node)
            codes, values = distribution(network, child, rows).draw(random.random(len(rows)))
            numbers = rows.values if values is None else {**rows.values, child: values}
            rows = replace(rows, codes=rows.codes.copy(), values=numbers)
            rows[child][:] = codes
            changed.add(child)
    return network


def _shifted(table: Floats, shift: Floats, margin: Floats) -> Floats:
    """Add a shift to a two-way table, keeping its cells positive and its margins right."""
    moved = np.maximum(table + shift * table.sum(), 0.02 * table) + 1e-300
    return with_margins(moved, table.sum(axis=1), margin)
