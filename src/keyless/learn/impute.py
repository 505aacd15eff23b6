"""Filling bands and missing cells, so that the learner sees complete rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from keyless._util.progress import stage
from keyless._util.threads import parallel_map
from keyless.core.odds import quantile_levels
from keyless.core.rows import Floats, Rows
from keyless.learn.blocks import Block
from keyless.learn.collapse import distinct, plainest
from keyless.learn.gaps.chained import fill
from keyless.learn.gaps.graph import fill_from_graph, graph_within
from keyless.learn.gaps.table import Table
from keyless.learn.relations.filling import keep_relations
from keyless.learn.settings import Settings

# Copies average out the noise of drawing, and cost little up to so many rows.
_CHEAP_ROWS = 4000
_MOST_COPIES_OF_ONE = 8
_ENOUGH_COPIES = 30_000
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def completed(
    tables: Mapping[str, Rows], sizes: Sequence[int], settings: Settings
) -> dict[str, Rows]:
    """Return the tables with a level in every cell."""
    shared = {c for c in range(len(sizes)) if sum(c in t.columns for t in tables.values()) > 1}

    def complete(name: str) -> Rows:
        stage(f"Estimating the missing cells of {name}")
        rows = _copied(distinct(tables[name]), sizes)
        random = np.random.default_rng(settings.seed)
        filled = {column: rows[column].view(np.uint16) >= sizes[column] for column in rows.columns}
        for column in rows.bands:
            _split(rows, column, _fine_shares(tables, sizes, column), random)
        rows = _numbered(replace(rows, bands={}), settings, random)
        if rows.codes.min() < 0 and (graph := graph_within(rows.columns, settings)):
            fill_from_graph(replace(rows, values={}), sizes, graph, settings.seed)
            rows = _numbered(rows, settings, random)
        elif rows.codes.min() < 0:
            table = Table(rows, sizes, rows.values.keys() - settings.binned, random)
            fill(table, {place for place, column in enumerate(rows.columns) if column in shared})
        keep_relations(rows, filled, sizes, settings, random)
        return plainest(rows)

    names = [name for name, rows in tables.items() if rows.bands or rows.incomplete]
    return {**tables, **dict(zip(names, parallel_map(complete, names), strict=True))}


def answered(tables: Mapping[str, Rows], blocks: Sequence[Block]) -> dict[int, float]:
    """Return the share that answered each incomplete column, in the rows that it is learned on."""
    shares = {}
    for block in blocks:
        sources = [tables[name] for name in block.tables]
        size = sum(rows.effective_size for rows in sources)
        for column in (c for c in block.columns if any(c in rows.incomplete for rows in sources)):
            held = sum(float(rows.mass @ (rows[column] >= 0)) for rows in sources)
            shares[column] = round(max(held, 1) / size, 9)
    return shares


def _numbered(rows: Rows, settings: Settings, random: np.random.Generator) -> Rows:
    """Draw a number for each cell that has only a bin, in the columns that have any numbers."""
    values = dict(rows.values)
    for column, held in rows.values.items():
        numbers = settings.scales[column].numbers
        if numbers and not (lacking := np.isnan(held)).all():
            values[column] = held.copy()
            values[column][lacking] = numbers.draw(
                rows[column][lacking], random.random(int(lacking.sum()))
            )
    return replace(rows, values=values)


def _copied(rows: Rows, sizes: Sequence[int]) -> Rows:
    """Give each incomplete observation a row of its own, or in a small table several."""
    assert rows.weights is not None and rows.squares is not None and rows.counts is not None
    limits = np.array([sizes[column] for column in rows.columns])[:, None]
    wanted = rows.counts * ((rows.codes < 0) | (rows.codes >= limits)).any(axis=0)
    room = max(_ENOUGH_COPIES, 2 * int(np.count_nonzero(wanted)))
    each = np.clip(_CHEAP_ROWS // len(rows), 1, _MOST_COPIES_OF_ONE)
    share = min(each, room / max(wanted.sum(), 1))
    copies = np.maximum(np.round(wanted * share), 1).astype(np.int64)
    divided = replace(rows, weights=rows.weights / copies, squares=rows.squares / copies)
    return replace(divided, counts=rows.counts / copies).take(np.arange(len(rows)).repeat(copies))


def _fine_shares(tables: Mapping[str, Rows], sizes: Sequence[int], column: int) -> Floats:
    """Estimate a banded column's levels from all the tables that hold it, by EM."""
    size, parts = sizes[column], []
    for rows in (rows for rows in tables.values() if column in rows.columns):
        bands = rows.bands.get(column, np.empty((0, size)))
        held = np.bincount(rows[column] + 1, rows.mass, size + len(bands) + 1)[1:]
        parts.append((held / held.sum(), bands))
    shares = np.full(size, 1 / size)
    for _ in range(50):
        split = [
            h[:size] + (h[size:] / (bands @ shares + 1e-300)) @ bands * shares for h, bands in parts
        ]
        shares = np.sum(split, axis=0) + 1e-9
    return shares


def _split(rows: Rows, column: int, shares: Floats, random: np.random.Generator) -> None:
    """Draw a level inside each band, spreading its rows evenly over it.

    In the first banded column the copies of each row are spread evenly too.
    """
    codes = rows[column]
    for band, inside in enumerate(rows.bands[column], len(shares)):
        (index,) = (codes == band).nonzero()
        turns = (
            np.arange(len(index)) if column == min(rows.bands) else random.permutation(len(index))
        )
        uniforms = (random.random() + turns * _GOLDEN_RATIO) % 1
        codes[index] = quantile_levels((inside * shares)[None], uniforms, np.zeros_like(index))[0]
