"""Combinations that cannot occur, as terms of zeros and ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Conditional, Term
from keyless.core.rows import Floats, Rows
from keyless.errors import OptionError
from keyless.learn.conditionals.table import UNSEEN
from keyless.learn.counts import table_cells
from keyless.learn.settings import Rule, Support


def supports_of(rules: Iterable[Rule]) -> Iterator[Support]:
    for rule in rules:
        columns = tuple(sorted(rule))
        table_cells([len(rule[column]) for column in columns])
        covered = reduce(np.multiply.outer, (1.0 * (rule[column] > 0.5) for column in columns))
        yield Support(columns, 1 - covered)


def with_rules(node: Conditional, rules: Sequence[Term]) -> Conditional:
    # A rule may close the only level that the rows showed.
    first = replace(node.terms[0], values=node.terms[0].values + UNSEEN)
    return replace(node, terms=(first, *node.terms[1:], *rules))


def rule_terms(
    supports: Iterable[Support], order: Sequence[int], sizes: Sequence[int]
) -> dict[int, list[Term]]:
    """Give each rule to the last of its columns in an order.

    Parents that would leave a child no level at all are themselves ruled out.
    """
    terms: dict[int, list[Term]] = {}

    def add(columns: Sequence[int], allowed: Floats) -> None:
        if not columns:
            raise OptionError("Together, the impossible rules leave nothing possible. Drop one.")
        child = max(columns, key=order.index)
        values = np.ascontiguousarray(np.moveaxis(allowed, columns.index(child), -1), float)
        terms.setdefault(child, []).append(
            Term(tuple(c for c in columns if c != child), values, "rule")
        )

    for support in supports:
        add(*support)
    for child in reversed(order):
        own = terms.get(child, [])
        always = [term.values.reshape(-1, sizes[child]).all(axis=0) for term in own]
        if not own or np.all(always, axis=0).any():
            continue
        parents = tuple(sorted({parent for term in own for parent in term.parents}))
        table_cells([sizes[column] for column in (*parents, child)])
        allowed = reduce(np.multiply, (term.spread(parents) for term in own))
        is_dead_end = (allowed.max(axis=-1, keepdims=True) == 0).astype(float)
        if is_dead_end.any():
            terms[child] = [Term(parents, allowed + is_dead_end, "rule")]
            add(parents, 1.0 - is_dead_end[..., 0])
    return terms


def breaking(rows: Rows, rule: Rule) -> NDArray[np.bool_]:
    """Mark the rows that are known to break a rule."""
    if not set(rule) <= set(rows.columns):
        return np.zeros(len(rows), bool)
    breaks = np.ones(len(rows), bool)
    for column, covered in rule.items():
        bands = rows.bands.get(column, np.empty((0, len(covered))))
        inside = np.concatenate([covered > 0.5, bands @ (covered <= 0.5) == 0, [False]])
        breaks &= inside[rows[column]]
    return breaks
