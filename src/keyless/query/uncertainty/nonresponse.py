"""What a table lacks: cells, levels, combinations, and the detail inside bands."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Banding, NonCoverage, Response
from keyless.core.rows import Floats, Rows
from keyless.infer.joint import joint
from keyless.learn.blocks import Block
from keyless.learn.conditionals.profiles import MOST_LEVELS, narrow
from keyless.learn.counts import count

# So many rows would have been seen, were their absence not in the design.
_ROWS_MISSED = 5
# Each gap adds its columns to every question on the table.
_MOST_PAIRS = 3


def responses(
    block: Block, sources: Sequence[Rows], sizes: Sequence[int]
) -> tuple[dict[int, Response], list[NonCoverage]]:
    """Describe who answered each incomplete column, and where nobody did."""
    columns = sorted(block.given + block.columns)
    found, gaps = {}, []
    for child in (c for c in columns if any(rows[c].min() < 0 for rows in sources)):
        answers = [rows.mass * (rows[child] >= 0) for rows in sources]
        share = sum(map(np.sum, answers)) / sum(rows.effective_size for rows in sources)
        found[child], skips = Response(float(share), child, np.ones(sizes[child])), []
        for column in narrow((c for c in columns if c != child), sizes, 10**6):
            held = _by_level(sources, column, sizes, [rows.mass for rows in sources])
            asked = _by_level(sources, column, sizes, answers)
            skipped = (asked == 0) & (held * share > _ROWS_MISSED)
            if skipped.any():
                skips.append((round(held[skipped].sum(), 6), -column, np.where(skipped, 0.0, 1.0)))
            rows_per_answer = np.where(skipped, 1 / share, (held + 1) / (asked + share))
            mean = float(np.average(rows_per_answer, weights=held + 1e-9))
            if 1 / mean < found[child].share - 1e-6:
                found[child] = Response(1 / mean, column, rows_per_answer / mean)
        if skips and child in block.columns:
            _, column, known = max(skips, key=lambda skip: skip[:2])
            gaps.append(NonCoverage((child,), (-column,), known))
    return found, gaps


def _by_level(
    sources: Sequence[Rows], column: int, sizes: Sequence[int], masses: Sequence[Floats]
) -> Floats:
    """Sum the tables' masses by level, counting a band under each of its levels."""
    size, totals = sizes[column], np.zeros(sizes[column])
    for rows, mass in zip(sources, masses, strict=True):
        bands = rows.bands.get(column, np.empty((0, size)))
        sums = np.bincount(rows[column] + 1, mass, 1 + size + len(bands))[1:]
        totals += sums[:size] + sums[size:] @ bands
    return totals


def bandings(owner: Rows, tables: Mapping[str, Rows]) -> dict[int, Banding]:
    """Describe the columns that a table holds only in bands."""
    found = {}
    for column, bands in owner.bands.items():
        others = [t for t in tables.values() if column in t.columns and t is not owner]
        levels = np.arange(bands.shape[1])
        band = np.where(bands.any(axis=0), len(levels) + bands.argmax(axis=0), levels)
        found[column] = Banding(1.0 * band, max(sum(t.effective_size for t in others), 1.0))
    return found


def unseen(
    block: Block, rows: Rows, sizes: Sequence[int], margins: Mapping[int, Floats]
) -> Iterator[NonCoverage]:
    """Levels of a given column that the rows lack. Among very many, some are bound to be."""
    for column in block.given:
        unseen = count(rows, sizes, [column]) == 0
        if sizes[column] > MOST_LEVELS:
            due = margins[column] * rows.effective_size
            if margins[column][unseen].sum() < margins[column] @ np.exp(-due) + 0.05:
                unseen &= due > _ROWS_MISSED + np.log(sizes[column])
        if unseen.any():
            yield NonCoverage(block.columns, (column,), 1.0 - unseen)


def empty(block: Block, rows: Rows, network: Network) -> Iterator[NonCoverage]:
    """Combinations of shared parents with no rows, where maximum likelihood says nothing."""
    for child in block.columns:
        parents = tuple(p for p in network.conditionals[child].parents if p in block.given)
        if len(parents) > 1 and not (seen := count(rows, network.sizes, parents) > 0).all():
            yield NonCoverage((child,), parents, seen.astype(float))


def unseen_pairs(
    block: Block, rows: Rows, network: Network, margins: Mapping[int, Floats]
) -> list[NonCoverage]:
    """The largest groups of two given columns that the population has and the rows lack."""
    found = []
    for pair in combinations(sorted(narrow(block.given, network.sizes, 200)), 2):
        seen = count(rows, network.sizes, pair) > 0
        absent = ~seen & seen.any(axis=0) & seen.any(axis=1, keepdims=True)
        least = (_ROWS_MISSED + np.log(seen.size)) / rows.effective_size
        if (absent & (np.minimum.outer(*(margins[column] for column in pair)) > least)).any():
            due = joint(network, pair, {}).shares.reshape(seen.shape) * absent
            if (due > least).any():
                gap = NonCoverage(block.columns, pair, 1.0 * (due <= least))
                found.append((-round(due[due > least].sum(), 9), pair, gap))
    return [gap for _, _, gap in sorted(found)[:_MOST_PAIRS]]
