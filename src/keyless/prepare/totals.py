"""Finding, by their arithmetic, the rows that only add up a table's other rows.

Any figure is near the sum of some others by chance. So each match is given the chance that
unrelated figures would agree as closely: a tiny chance makes a total, and a small one a doubt.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from keyless.codebook.labels import as_number, label_text
from keyless.codebook.spans import is_point, parse_span
from keyless.core.rows import Floats, Indices
from keyless.io.source import ColumnProfile, TableProfile, Value
from keyless.prepare.cube import Cube, values_of

_NAMED = re.compile(
    r"(all|both|any|every\w+|overall|persons|t|_t|sum|insgesamt|gesamt|zusammen|ensemble|tous"
    r"|ambos|todos|alle)\b(?! of ).*|.*\b(sub)?tota(l|ls|le|al|ux)\b.*",
    re.IGNORECASE,
)
_MARKED = re.compile(r"|0+|-[0-9]|99+")
_SURE, _DOUBTFUL = 1e-3, 0.1
# A search among subsets is made for many levels, so it has more chances to be lucky.
_SEARCHED = 20
_MOST_CELLS = 200
_MOST_CANDIDATES = 60
_UNITS = [step * 10.0**power for power in range(6, -4, -1) for step in (5, 1)]


class Total(NamedTuple):
    """A value of a column whose rows add up those of its `parts`. None stands for blank."""

    column: str
    value: Value | None
    parts: list[Value | None]
    sure: bool
    figure: float
    summed: float


def dimensions(table: TableProfile) -> list[str]:
    """Return the columns that say what a row is about, rather than give another figure for it."""

    def describes(held: ColumnProfile) -> bool:
        if held.texts or len(held.rows) <= 0.6 * table.rows:
            return True
        return bool(not (held.lows % 1).any() and np.median(np.diff(np.sort(held.lows))) <= 10)

    return [n for n, p in table.columns.items() if p and len(values_of(p)) > 1 and describes(p)]


def find_totals(
    cube: Cube, value_labels: Mapping[str, Mapping[Value, str]], meant: Collection[str]
) -> Iterator[Total]:
    """Yield the totals of a published table. Each that is taken out may bring others to light."""
    labels = {
        name: ["" if v is None else value_labels[name].get(v, label_text(v)) for v in values]
        for name, values in cube.values.items()
        if name not in meant
    }
    while len(cube.weights):
        found: list[Total] = []
        # Words come before their codes, as they make the clearer message.
        for name in sorted(labels, key=lambda name: as_number(labels[name][0]) is not None):
            own = _Margin(cube, name, labels[name]).totals()
            found = own if own and (own[0].sure or not found) else found
            if found and found[0].sure:
                break
        if not found:
            return
        yield from found
        name = found[0].column
        cube = cube.without(name, (cube.values[name].index(total.value) for total in found))


def _rounding_unit(figures: Floats) -> float:
    """Return the unit to which figures were rounded."""
    return next((u for u in _UNITS if np.abs(figures / u - (figures / u).round()).max() < 1e-6), 0)


class _Margin:
    """One dimension's levels, in the table's order, against the cells of the other dimensions."""

    def __init__(self, cube: Cube, name: str, labels: list[str]) -> None:
        held, first, codes = np.unique(cube.codes[name], return_index=True, return_inverse=True)
        order = first.argsort()
        codes = order.argsort()[codes]
        self.name, self.values = name, [cube.values[name][level] for level in held[order]]
        self.labels = [labels[level] for level in held[order]]
        self.named = np.array([bool(_NAMED.fullmatch(label)) for label in self.labels])
        self.sums = np.bincount(codes, cube.weights)
        self.unit = _rounding_unit(cube.weights)
        cells = cube.cells(other for other in cube.key(name) if other != name)
        kept = np.argsort(-np.bincount(cells, cube.weights), kind="stable").argsort()[cells]
        self.figures = np.zeros((len(held), min(kept.max() + 1, _MOST_CELLS)))
        inside = kept < _MOST_CELLS
        np.add.at(self.figures, (codes[inside], kept[inside]), cube.weights[inside])

    def totals(self) -> list[Total]:
        if len(self.sums) < 2:
            return []
        if bands := list(self._wider_bands()):
            return bands
        heaviest = np.argsort(-self.sums, kind="stable")
        marked = [i for i, label in enumerate(self.labels) if _MARKED.fullmatch(label)]
        is_scale = (
            sum(bool(parse_span(label)) for label in self.labels[:20]) > len(heaviest[:20]) / 2
        )
        searched = heaviest[: 1 if is_scale else _MOST_CANDIDATES].tolist()
        doubts = []
        for level in dict.fromkeys(
            [*np.flatnonzero(self.named)[:200].tolist(), *searched, *marked]
        ):
            rank = int(np.flatnonzero(heaviest == level)[0])
            if found := self._explained(level, None if is_scale else rank):
                if found[0].sure:
                    return found
                doubts += found
        return doubts[:1]

    def _total(self, level: int, parts: Indices, sure: bool) -> Total:
        figures = self._beside(level)
        figure, summed = float(figures[level].sum()), float(figures[parts].sum())
        values = [self.values[part] for part in parts]
        return Total(self.name, self.values[level], values, sure, figure, summed)

    def _beside(self, level: int) -> Floats:
        """The cells in which a level stands beside others; if there are none, the margin."""
        present = self.figures > 0
        shared = present[level] & (present.sum(axis=0) > 1)
        return np.asarray(self.figures[:, shared] if shared.any() else self.sums[:, None], float)

    def _wider_bands(self) -> Iterator[Total]:
        """Bands that hold several others, such as `65 and over` beside `65-69`."""
        if all(as_number(label) is not None or not label for label in self.labels):
            return
        spans = [parse_span(label) or (np.nan, np.nan) for label in self.labels]
        lows, highs = np.array(spans).T
        for level, span in enumerate(spans):
            inside = (span[0] <= lows) & (highs <= span[1])
            inside[level] = False
            if not is_point(span) and inside.sum() > 1:
                total = self._total(level, np.flatnonzero(inside), True)
                if total.summed > 0.9 * total.figure:
                    yield total

    def _explained(self, level: int, rank: int | None) -> list[Total]:
        """Test a level against all the others, and with a `rank` against some of them."""
        figures = self._beside(level)
        own, sums = figures[level], figures.sum(axis=1)
        others = np.flatnonzero((sums > 0) & (np.arange(len(sums)) != level))
        named, marked = self.named[level], _MARKED.fullmatch(self.labels[level])
        prior = 1e-3 if named else 0.1 if marked else 1
        chance = prior * self._chance(own, figures[others], named)
        if len(others) < 3:  # One of three often has about half.
            chance *= 5 if len(others) == 2 else 200 if named else np.inf
        if chance < _DOUBTFUL or (named and len(others) > 1 and np.isfinite(chance)):
            return [
                self._total(level, others, bool(chance <= _SURE or (named and others[1:].size)))
            ]
        lighter = others[sums[others] < sums[level]]
        if rank is not None and len(lighter) > 1:
            for members in _subsets(lighter, level, sums, rank):
                miss = np.abs(members @ sums - sums[level])
                parts = np.flatnonzero(members[miss.argmin()])
                tries = max((miss < 0.1 * sums[level]).sum(), 1) * _SEARCHED * (1 + rank)
                chance = prior * tries * self._chance(own, figures[parts], False)
                if chance < _DOUBTFUL and len(parts) > 1:
                    return self._with_tier(level, parts, others, bool(chance < _SURE))
        ratio = sums[level] / sums[others].sum()
        # Suppressed cells leave a total above its parts.
        near = 0.97 < ratio < (1.5 if len(others) > 3 else 1.05)
        return [self._total(level, others, False)] if named and near and len(others) > 1 else []

    def _with_tier(self, level: int, parts: Indices, others: Indices, sure: bool) -> list[Total]:
        """If the rest add up to the same, then the parts are subtotals, as regions over states."""
        figures, rest = self._beside(level), np.setdiff1d(others, parts)
        if (
            len(rest) > len(parts)
            and self._chance(figures[level], figures[rest], False) < _DOUBTFUL
        ):
            return [self._total(part, rest, sure) for part in [level, *parts.tolist()]]
        return [self._total(level, parts, sure)]

    def _chance(self, own: Floats, parts: Floats, named: bool) -> float:
        """How often unrelated figures would add up so closely; infinite if these do not."""
        gaps = own - parts.sum(axis=0)
        slack = np.minimum(self.unit * (len(parts) + 1) / 2, 0.02 * own + self.unit * named)
        met = np.abs(gaps) <= slack + (0.002 if named else 1e-4) * own
        suppressed = (gaps > 0) & (parts == 0).any(axis=0)
        if not met.any() or (met | suppressed).mean() < 0.9:
            return np.inf
        percents = 50 * parts.sum(axis=1) / own.sum()
        if not named and np.abs(percents - percents.round()).max() < 1e-3:
            return 1.0  # Figures made from shares such as 50%, 30% and 20%.
        sizes, first = np.unique(own[met], return_index=True)
        closeness = np.abs(gaps[met][first]) + self.unit / 2 + 1e-9 * sizes
        # Cells are roughly in proportion, so each after the first says less.
        spread = np.append(np.full(len(sizes) - 1, 0.02), 0.1) * sizes + np.sqrt(sizes * self.unit)
        chance = np.minimum(closeness / spread, 1).prod()
        return float(min(chance * 2.0 ** min((~met).sum(), 60), 1))


def _subsets(lighter: Indices, level: int, sums: Floats, rank: int) -> Iterator[Floats]:
    """Yield families of sets of levels, the plainest first, as (sets, levels) of 0 and 1."""
    size, count = len(sums), len(lighter)

    def family(members: np.ndarray) -> Floats:
        sets = np.zeros((len(members), size))
        sets[:, lighter] = members
        return sets

    if count > 400:
        return
    # The rows just below it or just above it, and the largest.
    away, steps = lighter - level, np.arange(2, count + 1)[:, None]
    ranks = np.argsort(-sums[lighter], kind="stable").argsort()
    yield family(
        np.vstack([(away > 0) & (away <= steps), (away < 0) & (-away <= steps), ranks < steps])
    )
    for left in range(1, 4 if count <= 30 else 2) if rank < 3 else ():
        if count > left + 1:
            yield family(1 - np.eye(count)[list(combinations(range(count), left))].sum(axis=1))
    if count <= 14:
        yield family(np.arange(1, 2**count)[:, None] >> np.arange(count) & 1)


class SumRow(NamedTuple):
    """A record whose `value` in a column is the sum of all the other records'."""

    column: str
    value: float
    sure: bool


def find_sum_row(table: TableProfile) -> SumRow | None:
    """Find a row of sums among records, from an unweighted profile."""
    found = []
    for name, held in table.columns.items():
        if held is None or len(held.lows) < 2 or (rows := held.rows.sum()) < 5:
            continue
        top = held.highs.argmax()
        value = float(held.highs[top])
        gap = abs(2 * value - held.rows @ held.means)
        if held.rows[top] != 1 or value <= 0 or gap > (0.002 + 1e-9) * value:
            continue
        unit = _rounding_unit(np.append(held.lows, held.highs))
        if gap <= unit * rows**0.5 + 1e-9 * value:
            chance = float(gap + unit / 2) / (0.5 * value)
            found.append((rows < table.rows, chance, name, value))
    chance = math.prod(min(chance, 1) for _, chance, _, _ in found) * len(table.columns)
    if not found or chance > _DOUBTFUL / 5:
        return None
    _, _, name, value = min(found)
    return SumRow(name, value, bool(chance < _SURE / 10))
