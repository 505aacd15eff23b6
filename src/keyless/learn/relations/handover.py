"""Putting relations in the terms that the learner takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from keyless.codebook import Codebook
from keyless.core.rows import Rows
from keyless.learn.blocks import TableOrder
from keyless.learn.relations.bounds import support_of
from keyless.learn.relations.relation import Linear, Relation
from keyless.learn.settings import Settings


def with_relations(
    settings: Settings,
    relations: Sequence[Relation],
    codebook: Codebook,
    tables: Mapping[str, Rows],
    layout: TableOrder,
) -> Settings:
    """State relations by level where that says all, and else as forms."""
    rank = {column: turn for turn, block in enumerate(layout.blocks) for column in block.columns}
    for relation in relations:
        forms = relation.forms(codebook)
        if support := support_of(forms, codebook.sizes, codebook.scales):
            settings = replace(settings, supports=(*settings.supports, support))
            continue
        settings = replace(settings, relations=(*settings.relations, *forms))
        if isinstance(relation, Linear) and relation.subject is not None:
            total = _computed(relation, codebook, rank, settings.computed)
            settings = replace(settings, computed=settings.computed | {total})
            is_within = any(relation.columns <= set(rows.columns) for rows in tables.values())
            if settings.is_wide and is_within:
                settings = _put_last(total, relation, relations, codebook, rank, settings)
    return settings


def _computed(
    equation: Linear, codebook: Codebook, rank: Mapping[int, int], taken: frozenset[int]
) -> int:
    """Choose the binned column that varies most, as what is computed loses its zeros and heaps."""

    def fitness(column: int) -> tuple[float, ...]:
        spread = abs(equation.weights[column]) * float(np.nanstd(codebook.columns[column].means))
        is_binned, is_subject = column in codebook.scales, column == equation.subject
        return rank[column], column not in taken, is_binned, is_subject, round(spread, 6), column

    return max(equation.columns, key=fitness)


def _put_last(
    total: int,
    equation: Linear,
    relations: Sequence[Relation],
    codebook: Codebook,
    rank: Mapping[int, int],
    settings: Settings,
) -> Settings:
    """Forbid the edges that could put a computed column before its parts, or merely predict it."""
    equations = [r.columns for r in relations if isinstance(r, Linear) and r.subject is not None]
    related = {c for relation in relations if total in relation.columns for c in relation.columns}
    derived = {c for c in related.difference(*equations) if rank[c] == rank[total]}
    peers = {column for column, turn in rank.items() if turn <= rank[total]} - {total}
    needless = set(product({total, *derived}, peers - derived)) | set(product(derived, [total]))
    # Where a part is a word, such as "refused", the total must still be predicted.
    if not any(np.isnan(codebook.columns[column].means).any() for column in equation.columns):
        needless.update(product(peers, [total]))
    forbid = settings.forbid | needless.difference(settings.require)
    return replace(settings, forbid=forbid, derived=settings.derived | derived)
