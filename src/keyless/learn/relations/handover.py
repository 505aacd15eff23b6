"""Putting relations in the terms that the learner takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from keyless.codebook import Codebook
from keyless.core.rows import Rows
from keyless.learn.blocks import Edge, TableOrder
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
        if not isinstance(relation, Linear) or relation.subject is None:
            continue
        total = _computed(relation, codebook, rank, settings.computed)
        settings = replace(settings, computed=settings.computed | {total})
        if settings.is_wide and any(relation.columns <= set(t.columns) for t in tables.values()):
            needless = set(_needless_edges(total, relation, relations, codebook, rank))
            needless = needless.difference(settings.require).union(settings.forbid)
            settings = replace(settings, forbid=tuple(sorted(needless)))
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


def _needless_edges(
    total: int,
    equation: Linear,
    relations: Sequence[Relation],
    codebook: Codebook,
    rank: Mapping[int, int],
) -> Iterator[Edge]:
    """Yield the edges that would put a computed column before its parts, or merely predict it."""
    related = {c for relation in relations if total in relation.columns for c in relation.columns}
    peers = {column for column, turn in rank.items() if turn <= rank[total]} - {total}
    yield from ((total, column) for column in peers - (related - equation.columns))
    # Where a part is a word, such as "refused", the total must still be predicted.
    if not any(np.isnan(codebook.columns[column].means).any() for column in equation.columns):
        yield from ((column, total) for column in peers)
