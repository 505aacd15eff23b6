"""Tying columns of different tables together while each table's own figures stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from keyless.core.ipf import with_margins
from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.infer.distribution import distribution
from keyless.infer.draws import draw
from keyless.learn.blocks import Edge
from keyless.learn.calibrate import calibrate, fitted_counts, totals
from keyless.learn.cells import Group
from keyless.learn.rules import with_rules

STAND_INS = 30_000
NOISE_LEFT = 0.17
"""A refit stops when it moves less than this share of the rows' own noise."""
_SLACK = 0.05
_MOST_SIBLINGS = 8


def stand_in_rows(network: Network, seed: int, count: int = STAND_INS) -> Rows:
    """Draw rows that stand in for the population."""
    columns = tuple(range(len(network.sizes)))
    return draw(network, columns, no_evidence(count), seed)


def constrained_refit(
    network: Network,
    population: Rows,
    order: Sequence[int],
    given: Mapping[int, tuple[int, ...]],
    homes: Mapping[int, tuple[int, ...]],
    *,
    shifts: Mapping[Edge, Floats] = {},
    rules: Mapping[int, Sequence[Term]] = {},
    noise_left: float = NOISE_LEFT,
) -> tuple[Network, Rows]:
    """Add rules, or ties that shift pairs' joint tables; then restore each node's own totals.

    Return the rows too, drawn anew as far as they bear on the rules and ties.

    Args:
        population: Rows drawn from the network, on which totals are matched.
        given: The shared columns that each column was learned conditionally on.
        homes: For each column, the columns of the table that it was learned from.
    """
    sizes, untied, rows = network.sizes, network, population
    random, tolerance = np.random.default_rng(0), noise_left / np.sqrt(len(rows))
    partners: dict[int, dict[Group, Floats]] = {}
    for (first, second), shift in shifts.items():
        partners.setdefault(second, {})[first,] = shift
    bearing = network.ancestry(
        [
            *chain(*shifts),
            *rules,
            *(c for terms in rules.values() for t in terms for c in t.parents),
        ]
    )
    bearing |= network.ancestry(column for child in bearing for column in given[child])
    changed: list[int] = []
    for place, child in enumerate(order):
        before, ruled = untied.conditionals[child], rules.get(child, ())
        node = with_rules(before, ruled) if ruled else before
        if child in partners or any(set(rule.parents) - set(homes[child]) for rule in ruled):
            # The new parents go with shared columns that the child did not depend on, and with
            # columns of its own table that were tied before it.
            guards = set(given[child]).intersection(order[:place]).union(before.parents)
            siblings = [c for c in changed if c in partners and c in homes[child]]
            siblings.sort(key=lambda c: -sum(abs(shift).sum() for shift in partners[c].values()))
            own = [term.parents for term in before.terms]
            own += [(c,) for c in sorted(guards.union(siblings[:_MOST_SIBLINGS]).difference(*own))]
            now = fitted_counts(untied, child, rows)
            is_moved = not set(changed).isdisjoint(before.parents)
            then = fitted_counts(untied, child, population) if is_moved else now
            moves = partners.get(child, {})
            wanted = totals(population, sizes, moves, then)
            margin = np.ones(len(now)) @ now
            targets = {g: _shifted(wanted[g], shift, margin) for g, shift in moves.items()}
            targets |= totals(rows, sizes, own, now)
            if ruled:
                start = fitted_counts(network.with_conditional(child, node), child, rows)
                node, _ = calibrate(node, start, rows, sizes, targets, tolerance, _SLACK)
            else:
                # Ties stay terms of their own, so that they can be taken off again.
                blank = Conditional((Term((), np.ones(node.width), "tie"),))
                ties, _ = calibrate(blank, now, rows, sizes, targets, tolerance, _SLACK, "tie")
                node = replace(node, terms=(*node.terms, *ties.terms))
        if node is not before:
            network = network.with_conditional(child, node)
        if child in bearing and (node is not before or not set(changed).isdisjoint(node.parents)):
            codes, values = distribution(network, child, rows).draw(random.random(len(rows)))
            numbers = rows.values if values is None else {**rows.values, child: values}
            rows = replace(rows, codes=rows.codes if changed else rows.codes.copy(), values=numbers)
            rows[child][:] = codes
            changed.append(child)
    return network, rows


def _shifted(table: Floats, shift: Floats, margin: Floats) -> Floats:
    """Add a shift to a two-way table, keeping its cells positive and its margins right."""
    moved = np.maximum(table + shift * table.sum(), 0.01 * table) + 1e-300
    return with_margins(moved, table.sum(axis=1), margin)
