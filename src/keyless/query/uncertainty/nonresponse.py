"""What a table lacks: cells, levels, combinations, and the detail inside bands."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from keyless.core.network import MOST_LEVELS, Network
from keyless.core.provenance import Banding, NonCoverage, Response
from keyless.core.rows import Floats, Rows
from keyless.kernels.odds import scatter
from keyless.learn.blocks import Block
from keyless.learn.cells import BLOCK_ROWS
from keyless.learn.conditionals.profiles import narrow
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
    children = [c for c in columns if any(c in rows.incomplete for rows in sources)]
    if not children:
        return {}, []
    size = sum(rows.effective_size for rows in sources)
    shares = np.array([sum(r.mass @ (r[c] >= 0) for r in sources) for c in children]) / size
    found = {
        c: Response(float(s), c, np.ones(sizes[c])) for c, s in zip(children, shares, strict=True)
    }
    least, skips = shares.copy(), defaultdict(list)
    groups = narrow(columns, sizes, 10**6)
    by_table = [_by_level(rows, groups, children, sizes) for rows in sources]
    for column, *parts in zip(groups, *by_table, strict=True):
        held, asked = np.hsplit(np.sum(parts, axis=0), [1])
        is_other = np.array(children) != column
        skipped = (asked == 0) & (held * shares > _ROWS_MISSED) & is_other
        for place in np.flatnonzero(skipped.any(axis=0)):
            lacking = skipped[:, place]
            skips[children[place]].append((round(held[lacking].sum(), 6), -column, 1.0 - lacking))
        rows_per_answer = np.where(skipped, 1 / shares, (held + 1) / (asked + shares + 1e-300))
        means = np.average(rows_per_answer, axis=0, weights=held[:, 0] + 1e-9)
        for place in np.flatnonzero(is_other & (1 / means < least - 1e-6)):
            least[place], relative = 1 / means[place], rows_per_answer[:, place] / means[place]
            found[children[place]] = Response(float(least[place]), column, relative)
    gaps = []
    for child in sorted(skips.keys() & set(block.columns)):
        _, column, known = max(skips[child], key=lambda skip: skip[:2])
        gaps.append(NonCoverage((child,), (-column,), known))
    return found, gaps


def _by_level(
    rows: Rows, columns: Sequence[int], children: Sequence[int], sizes: Sequence[int]
) -> Iterator[Floats]:
    """Yield (levels, 1 + children) for each column: its mass, and that which answered each child.

    A band counts under each of its levels.
    """
    bands = [rows.bands.get(column, np.empty((0, sizes[column]))) for column in columns]
    starts = np.cumsum([0, *(1 + sum(own.shape) for own in bands)])
    sums = np.zeros((starts[-1], 1 + len(children)))
    places, asked = ([rows.columns.index(c) for c in some] for some in (columns, children))
    for start in range(0, len(rows), BLOCK_ROWS):
        codes, mass = (held[..., start : start + BLOCK_ROWS].T for held in (rows.codes, rows.mass))
        cells = (codes[:, places] + 1 + starts[:-1]).astype(np.uint32, order="C")
        answers = np.column_stack([mass, (codes[:, asked] >= 0) * mass[:, None]])
        scatter(cells, np.ascontiguousarray(answers), sums)
    for own, start, end in zip(bands, starts + 1, starts[1:], strict=False):
        levels, banded = np.split(sums[start:end], [own.shape[1]])
        yield levels + own.T @ banded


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
    block: Block,
    rows: Rows,
    sizes: Sequence[int],
    margins: Mapping[int, Floats],
    areas: Collection[int],
) -> Iterator[NonCoverage]:
    """Levels of a given column that the rows lack. Among areas or very many, some will be."""
    for column in block.given:
        unseen = count(rows, sizes, [column]) == 0
        if sizes[column] > MOST_LEVELS or column in areas:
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
    block: Block,
    rows: Rows,
    sizes: Sequence[int],
    margins: Mapping[int, Floats],
    shares: Callable[[Sequence[int]], Floats],
) -> list[NonCoverage]:
    """The largest groups of two given columns that the population has and the rows lack."""
    found = []
    for pair in combinations(sorted(narrow(block.given, sizes, 200)), 2):
        seen = count(rows, sizes, pair) > 0
        absent = ~seen & seen.any(axis=0) & seen.any(axis=1, keepdims=True)
        least = (_ROWS_MISSED + np.log(seen.size)) / rows.effective_size
        if (absent & (np.minimum.outer(*(margins[column] for column in pair)) > least)).any():
            due = shares(pair).reshape(seen.shape) * absent
            if (due > least).any():
                gap = NonCoverage(block.columns, pair, 1.0 * (due <= least))
                found.append((-round(due[due > least].sum(), 9), pair, gap))
    return [gap for _, _, gap in sorted(found)[:_MOST_PAIRS]]
