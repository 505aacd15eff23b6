"""Putting relations in the terms that the learner takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from keyless.codebook import Codebook
from keyless.learn.blocks import TableOrder
from keyless.learn.relations.bounds import support_of
from keyless.learn.relations.relation import Linear, Relation
from keyless.learn.settings import Settings


def with_relations(
    settings: Settings,
    relations: Sequence[Relation],
    codebook: Codebook,
    layout: TableOrder,
) -> Settings:
    """State relations by level where that says all, and else as forms."""
    rank = {column: turn for turn, block in enumerate(layout.blocks) for column in block.columns}
    equations = [r for r in relations if isinstance(r, Linear) and r.subject is not None]
    # The learner takes the first pair of forms on a computed column to be its equation.
    for relation in dict.fromkeys([*equations, *relations]):
        forms = relation.forms(codebook)
        if support := support_of(forms, codebook.sizes, codebook.scales):
            settings = replace(settings, supports=(*settings.supports, support))
            continue
        settings = replace(settings, relations=(*settings.relations, *forms))
        if isinstance(relation, Linear) and relation in equations:
            total = _computed(relation, codebook, rank, settings.computed)
            tied = {c for other in relations if total in other.columns for c in other.columns}
            derived = tied.difference(*(equation.columns for equation in equations))
            has_words = any(np.isnan(codebook.columns[c].means).any() for c in relation.columns)
            settings = _put_last(total, derived, has_words, rank, settings)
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
    total: int, derived: set[int], has_words: bool, rank: Mapping[int, int], settings: Settings
) -> Settings:
    """Forbid the edges that could put a computed column before its parts, or merely predict it."""
    derived = {column for column in derived if rank[column] == rank[total]}
    peers = {column for column, turn in rank.items() if turn <= rank[total]} - {total}
    later = rank.keys() - peers - {total}
    needless = {*product({total, *derived, *later}, peers - derived), *product(derived, [total])}
    if not needless.isdisjoint(settings.require):
        return settings
    # Where a part is a word, such as "refused", the total must still be predicted.
    needless.update(product(later if has_words else peers | later, [total]))
    return replace(
        settings,
        forbid=settings.forbid.union(
            needless.difference(settings.require) if settings.is_wide else ()
        ),
        computed=settings.computed | {total},
        derived=settings.derived | derived,
    )
