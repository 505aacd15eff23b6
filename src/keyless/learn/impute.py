"""Filling bands and missing cells, so that the learner sees complete rows.

Each table is completed from a network of its own by stochastic EM, which is consistent when
cells are missing at random. An incomplete row becomes several copies that share its weight.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from keyless._util.progress import stage
from keyless._util.threads import parallel_map
from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import MISSING, Codes, Floats, Rows
from keyless.infer.draws import draw
from keyless.learn.blocks import Block
from keyless.learn.cells import chosen, expected
from keyless.learn.collapse import RowForms, distinct, thinned
from keyless.learn.conditionals.select import Selector
from keyless.learn.conditionals.table import smoothed
from keyless.learn.counts import count
from keyless.learn.relations.filling import keep_relations
from keyless.learn.settings import Settings

_WANTED_COPIES = 30_000
_MOST_COPIES_OF_ONE = 8
_LEAST_ROWS_TO_LEARN_FROM = 100_000
_SHARE_THAT_NEEDS_ALL_ROWS = 0.1


def completed(
    tables: Mapping[str, Rows], sizes: Sequence[int], settings: Settings
) -> dict[str, Rows]:
    """Return the tables with a level in every cell."""
    shared = {c for c in range(len(sizes)) if sum(c in t.columns for t in tables.values()) > 1}

    def complete(name: str) -> Rows:
        stage(f"Estimating the missing cells of {name}")
        copies, turns = _copied(distinct(tables[name]), sizes)
        random = np.random.default_rng(settings.seed)
        filled = {
            column: copies[column].view(np.uint16) >= sizes[column] for column in copies.columns
        }
        for column in copies.bands:
            _split(copies, column, _fine_shares(tables, sizes, column), turns, random)
        copies = replace(copies, bands={})
        if copies.codes.min() < 0:
            _Filling(name, replace(copies, values={}), sizes, shared, settings).run(random)
        keep_relations(copies, filled, sizes, settings, random)
        return _numbered(copies, settings, random)

    names = [name for name, rows in tables.items() if rows.bands or rows.codes.min() < 0]
    return {**tables, **dict(zip(names, parallel_map(complete, names), strict=True))}


def _numbered(rows: Rows, settings: Settings, random: np.random.Generator) -> Rows:
    """Draw a number in the bin of each filled cell, in the columns that have any numbers."""
    values = dict(rows.values)
    for column, held in rows.values.items():
        numbers = settings.scales[column].numbers
        if numbers and not (lacking := np.isnan(held)).all():
            values[column] = held.copy()
            values[column][lacking] = numbers.draw(
                rows[column][lacking], random.random(int(lacking.sum()))
            )
    return replace(rows, values=values)


def _copied(rows: Rows, sizes: Sequence[int]) -> tuple[Rows, Floats]:
    """Repeat incomplete rows. Also return (2, rows): each copy's number, and how many there are."""
    assert rows.weights is not None and rows.squares is not None and rows.counts is not None
    limits = np.array([sizes[column] for column in rows.columns])[:, None]
    wanted = rows.counts * ((rows.codes < 0) | (rows.codes >= limits)).any(axis=0)
    room = max(_WANTED_COPIES, 2 * int(np.count_nonzero(wanted)))
    share = min(_MOST_COPIES_OF_ONE, room / max(wanted.sum(), 1))
    copies = np.maximum(np.round(wanted * share), 1).astype(np.int64)
    source = np.repeat(np.arange(len(rows)), copies)
    divided = replace(rows, weights=rows.weights / copies, squares=rows.squares / copies)
    number = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
    turns = np.array([number, copies[source]], float)
    return replace(divided, counts=rows.counts / copies).take(source), turns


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


def _split(
    rows: Rows, column: int, shares: Floats, turns: Floats, random: np.random.Generator
) -> None:
    """Draw a level inside each band, spreading the copies of a row evenly over the band."""
    codes = rows[column]
    start = random.random(len(rows))
    uniforms = ((turns[0] + start) / turns[1] if column == min(rows.bands) else start) % 1
    for band, inside in enumerate(rows.bands[column], len(shares)):
        where = codes == band
        codes[where] = chosen((inside * shares)[None], uniforms[where])


class _Filling:
    """Stochastic EM on one table, whose codes it changes in place."""

    def __init__(
        self,
        name: str,
        rows: Rows,
        sizes: Sequence[int],
        shared: Collection[int],
        settings: Settings,
    ) -> None:
        self.name, self.rows, self.sizes, self.shared = name, rows, sizes, shared
        self.gaps = dict(zip(rows.columns, rows.codes < 0, strict=True))
        self.incomplete = np.flatnonzero((rows.codes < 0).any(axis=0))
        self.evidence = rows.take(self.incomplete)
        self.seed = settings.seed
        self.share = {
            c: round(float(np.average(gap, weights=rows.mass)), 9) for c, gap in self.gaps.items()
        }
        self.parents = _graph_within(rows.columns, settings)

    def run(self, random: np.random.Generator) -> None:
        share = self.share
        order = sorted(self.rows.columns, key=lambda column: share[column])
        if self.parents is not None:
            self._redraw(self._counted(self.parents), 0)
        else:
            self._fill_in_turn(order, random)
            if not any((self.gaps[a] & ~self.gaps[b]).any() for a, b in pairwise(order)):
                return
        # A round leaves the start's error times about the share of cells that are missing.
        worst = np.clip(share[order[-1 if self.parents else -2]], 0.01, 0.7)
        for turn in range(int(np.ceil(np.log(0.02) / np.log(worst)))):
            self._redraw(self._counted(self.parents) if self.parents else self._learned(), turn + 1)

    def _fill_in_turn(self, order: Sequence[int], random: np.random.Generator) -> None:
        """Fill the fullest columns first, each from the rows that have it.

        This alone is enough when a row that lacks one column lacks all the later ones.
        """
        for place, column in enumerate(order):
            if not (gap := self.gaps[column]).any():
                continue
            rows = self.rows.select(order[: place + 1])
            block = Block((column,), tuple(sorted(order[:place])), (self.name,))
            held = self._enough(rows.take(np.flatnonzero(~gap)))
            node = Selector({block: held}, self.sizes, self.shared, Settings()).conditionals()[
                column
            ]
            lacking = rows.take(np.flatnonzero(gap))
            odds = expected(lacking, self.sizes, node.terms, np.ones(len(lacking)))
            self.rows[column][gap] = chosen(odds, random.random(len(lacking)))

    def _learned(self) -> dict[int, Conditional]:
        block = Block(self.rows.columns, (), (self.name,))
        blocks = {block: self._enough(self.rows)}
        return Selector(blocks, self.sizes, self.shared, Settings(seed=self.seed)).conditionals()

    def _enough(self, rows: Rows) -> RowForms:
        """Thin many rows when few cells are missing.

        The error of what fills the cells counts only by their share, so it stays about a tenth
        of the table's own sampling error.
        """
        part = (max(self.share.values()) / _SHARE_THAT_NEEDS_ALL_ROWS) ** 2
        size = max(_LEAST_ROWS_TO_LEARN_FROM, round(part * rows.effective_size))
        return RowForms(thinned(distinct(rows), size) if len(rows) > 2 * size else rows)

    def _counted(self, parents: Mapping[int, tuple[int, ...]]) -> dict[int, Conditional]:
        """Count each family on the rows that hold all of it."""
        nodes = {}
        for child, given in parents.items():
            rows = self.rows.select([*given, child])
            if rows.codes.min() < 0:
                rows = rows.take(np.flatnonzero(rows.codes.min(axis=0) >= 0))
            shape = [self.sizes[column] for column in (*given, child)]
            counts = count(rows, self.sizes, (*given, child)) if len(rows) else np.ones(shape)
            nodes[child] = Conditional((Term(given, smoothed(counts)[0]),))
        return nodes

    def _redraw(self, nodes: Mapping[int, Conditional], turn: int) -> None:
        network = Network(
            tuple(
                nodes.get(column) or Conditional((Term((), np.ones(size)),))
                for column, size in enumerate(self.sizes)
            )
        )
        drawn: Codes = draw(network, self.rows.columns, self.evidence, self.seed + turn + 1).codes
        before = np.maximum(self.rows.codes[:, self.incomplete], 0)
        self.rows.codes[:, self.incomplete] = np.where(drawn == MISSING, before, drawn)


def _graph_within(columns: Sequence[int], settings: Settings) -> dict[int, tuple[int, ...]] | None:
    """Return the user's graph on a table's columns, if they hold all their own parents."""
    if settings.edges is None:
        return None
    parents = settings.fixed_parents(columns)
    return parents if all(set(given) <= set(columns) for given in parents.values()) else None
