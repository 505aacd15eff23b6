"""Which shared columns carry the link between tables, and what merging their levels costs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations

import numpy as np

from keyless.codebook import Codebook
from keyless.core.provenance import Provenance
from keyless.core.rows import Indices, Rows
from keyless.core.statistics import total_variation
from keyless.validate.coarsening import coarsen
from keyless.validate.findings import Coarsening, Importance
from keyless.validate.link import Link
from keyless.validate.record import MOST_CLASSES
from keyless.validate.simulation import unrelated

_FINE_CLASSES = 100
_MOST_LINKS = 10
_MOST_ENDS = 24
# Simulation alone moves a two-way table from independence by about this, over the root of the rows.
_LEAST_LINK = 0.5


def partners(provenance: Provenance, name: str) -> list[str]:
    """Return the tables that one is matched with, those that share most first."""
    held = provenance.held
    # A bridge may bring a column of its own, but the others are not matched through it.
    matched = [n for n in held if all(bridge.table != n for bridge in provenance.bridges)]
    others = [n for n in matched if n != name and name in matched and held[n] & held[name]]
    return sorted(others, key=lambda other: -len(held[other] & held[name]))


def fine_classes(
    codebook: Codebook, rows: Rows, columns: Iterable[int], most: int = _FINE_CLASSES
) -> dict[int, Indices]:
    """Keep each column's levels, merged only if there are more than `most`."""
    return {
        c: coarsen(np.bincount(rows[c], None, codebook.sizes[c]), codebook.columns[c].ordered, most)
        for c in columns
    }


def variable_importance(
    codebook: Codebook, provenance: Provenance, rows: Rows
) -> tuple[list[Importance], list[Coarsening]]:
    """Rank the shared columns, each over all the links that it is part of."""
    # By column, then by the levels that it keeps: how far the cross-table tables move.
    moved = defaultdict[int, defaultdict[int | str, float]](lambda: defaultdict(float))
    for link, left, right in _links(codebook, provenance, rows):
        matched = partial(link.matched, left, right)
        whole = matched()
        for column, classes in link.through.items():
            # A column of very many levels is merged even in `whole`, so the rows speak for it.
            is_merged = classes.max() + 1 < len(classes)
            truth = link.drawn(left, right) if is_merged else whole
            others = [other for other in link.through if other != column]
            shares = np.bincount(classes[rows[column]], None, classes.max() + 1)
            sums = moved[column]
            sums["pairs"] += (pairs := len(left) * len(right))
            sums["link"] += total_variation(truth, unrelated(truth) / pairs)
            sums["lost"] += total_variation(truth, matched(link.without([column])))
            sums["rest"] += total_variation(whole, matched(link.without(others)))
            for most in _halvings(len(shares)):
                coarser = coarsen(shares, codebook.columns[column].ordered, most)
                sums[most] += total_variation(truth, matched({column: coarser}))
    ranked, costs = [], list[Coarsening]()
    for column, sums in sorted(moved.items(), key=lambda item: -_share(item[1], "lost")):
        if sums["link"] > _LEAST_LINK / len(rows) ** 0.5 * sums["pairs"]:
            name, lost = codebook.names[column], _share(sums, "lost")
            ranked.append(Importance(name, codebook.sizes[column], lost, 1 - _share(sums, "rest")))
            costs += (Coarsening(name, k, _share(sums, k)) for k in sums if isinstance(k, int))
    return ranked, costs


def _links(
    codebook: Codebook, provenance: Provenance, rows: Rows
) -> Iterator[tuple[Link, list[int], list[int]]]:
    held = provenance.held
    joined = [
        (held[a], held[b])
        for a, b in combinations(held, 2)
        if b in partners(provenance, a) and held[a] - held[b] and held[b] - held[a]
    ]
    for first, second in joined[:_MOST_LINKS]:
        left, right = sorted(first - second)[:_MOST_ENDS], sorted(second - first)[:_MOST_ENDS]
        through = fine_classes(codebook, rows, sorted(first & second))
        ends = fine_classes(codebook, rows, left + right, MOST_CLASSES)
        yield Link(rows, through, ends), left, right


def _halvings(levels: int) -> Iterator[int]:
    while levels > 2:
        levels = max(levels // 2, 2)
        yield levels


def _share(sums: dict[int | str, float], key: int | str) -> float:
    return min(sums[key] / max(sums["link"], 1e-300), 1.0)
