"""Rows placed in the cells of several terms at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless.core.network import Term
from keyless.core.rows import Codes, Floats, Rows
from keyless.kernels.odds import multiply, scatter

Group = tuple[int, ...]

BLOCK_ROWS = 8000


class Cells:
    """Each row's cell in each group of columns. Values of all cells are stacked in one array."""

    def __init__(self, rows: Rows, sizes: Sequence[int], groups: Sequence[Group]) -> None:
        self.groups = tuple(groups)
        self.shapes = [tuple(sizes[column] for column in group) for group in groups]
        self.starts = np.cumsum([0, *map(prod, self.shapes)])
        codes = np.zeros((len(groups), len(rows)), np.uint32)
        for cell, group, start in zip(codes, groups, self.starts, strict=False):
            for column in group:
                cell *= np.uint32(sizes[column])
                cell += rows[column].view(np.uint16)
            cell += np.uint32(start)
        self.codes = np.ascontiguousarray(codes.T)

    def expected(self, odds: Floats, mass: Floats) -> Floats:
        """Return (rows, levels): each row's mass times its probabilities under stacked odds."""
        out = np.ones((len(self.codes), odds.shape[1]))
        self.rescale(out, odds, mass)
        return out

    def blocks(self, odds: Floats, mass: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield `expected` for a few rows at a time, which stay in the processor's cache."""
        for start in range(0, len(mass), BLOCK_ROWS):
            part = slice(start, start + BLOCK_ROWS)
            out = np.ones((len(mass[part]), odds.shape[1]))
            multiply(self.codes[part], odds, mass[part], out)
            yield part, out

    def rescale(self, fitted: Floats, odds: Floats, mass: Floats) -> None:
        """Multiply expected counts by further odds in place, keeping each row's mass."""
        multiply(self.codes, odds, mass, fitted)

    def total(self, values: Floats) -> Floats:
        """Sum (rows, levels) values in every cell."""
        out = np.zeros((self.starts[-1], values.shape[1]))
        scatter(self.codes, np.ascontiguousarray(values), out)
        return out

    def split(self, stacked: Floats) -> Iterator[Floats]:
        """Yield each group's part of stacked values."""
        for start, end in zip(self.starts, self.starts[1:], strict=False):
            yield stacked[start:end]

    def terms(self, odds: Floats) -> tuple[Term, ...]:
        parts = zip(self.groups, self.shapes, self.split(odds), strict=True)
        return tuple(Term(group, part.reshape(*shape, -1), "logit") for group, shape, part in parts)


def stacked(terms: Iterable[Term]) -> Floats:
    """Undo `Cells.terms`."""
    return np.concatenate([term.values.reshape(-1, term.values.shape[-1]) for term in terms])


def expected(rows: Rows, sizes: Sequence[int], terms: Sequence[Term], mass: Floats) -> Floats:
    """Return (rows, levels): each row's mass times its probabilities under some terms."""
    return Cells(rows, sizes, [term.parents for term in terms]).expected(stacked(terms), mass)


def observed(rows: Rows, sizes: Sequence[int], column: int, mass: Floats) -> Floats:
    """Return (rows, levels): each row's mass, at its level of a column."""
    out = np.zeros((len(rows), sizes[column]))
    out[np.arange(len(rows)), rows[column]] = mass
    return out


def bundled(groups: Iterable[Group], sizes: Sequence[int], most_cells: int) -> dict[Group, Group]:
    """Map each group to a wider one that holds it, using few groups of at most `most_cells`.

    A pass over rows costs the same for a wide term as for a narrow one.
    """

    def cells(columns: Iterable[int]) -> int:
        return prod(sizes[column] for column in columns)

    waiting = sorted(groups, key=lambda group: (-cells(group), group))
    homes: dict[Group, Group] = {}
    while waiting:
        bundle = set(waiting[0])
        for group in waiting:
            if cells(bundle.union(group)) <= most_cells:
                bundle.update(group)
        homes |= {group: tuple(sorted(bundle)) for group in waiting if bundle.issuperset(group)}
        waiting = [group for group in waiting if group not in homes]
    return homes


def odds_of(logits: Floats) -> Floats:
    """Exponentiate, with the likeliest level of each cell at 1 and none so low as to underflow."""
    odds: Floats = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -40))
    return odds


def folded(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Fold each term into a wider one that has all its parents."""
    kept: list[Term] = []
    for term in sorted(terms, key=lambda term: -len(term.parents)):
        for place, wider in enumerate(kept):
            if set(term.parents) <= set(wider.parents) and "rule" not in (term.kind, wider.kind):
                odds = wider.values * term.spread(wider.parents)
                kept[place] = replace(wider, values=odds / odds.max(axis=-1, keepdims=True))
                break
        else:
            kept.append(term)
    return tuple(kept)


def chosen(odds: Floats, uniforms: Floats) -> Codes:
    """Draw a level for each row of (rows, levels) odds."""
    running = odds.cumsum(axis=1)
    levels = (running <= uniforms[:, None] * running[:, -1:]).sum(axis=1)
    return np.asarray(np.minimum(levels, odds.shape[1] - 1), np.int16)
