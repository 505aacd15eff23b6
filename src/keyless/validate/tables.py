"""The model against each table: its margins and pairs, hidden columns, and coverage."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from keyless._util.threads import cached
from keyless.codebook import Codebook
from keyless.core.provenance import ROUNDING, Provenance
from keyless.core.rows import Floats, Rows
from keyless.core.statistics import total_variation
from keyless.errors import listed
from keyless.learn.counts import count
from keyless.validate.coarsening import indicators
from keyless.validate.findings import Coverage, Rebuilt, Reproduced
from keyless.validate.importance import fine_classes, partners
from keyless.validate.link import Link
from keyless.validate.simulation import pair_like, shaped_like, unrelated, with_margins_of


class TableCheck:
    """One table's counts, beside simulated rows that have its mix of the shared columns."""

    def __init__(self, codebook: Codebook, provenance: Provenance, population: Rows, name: str):
        self.codebook, self.provenance, self.population = codebook, provenance, population
        self.name, self.counts = name, provenance.crosstabs[name]
        self.own = [c for c in self.counts.columns if provenance.origin_of[c].tables == (name,)]

    @cached
    def rows(self) -> Rows:
        inherited = [column for column in self.counts.columns if column not in self.own]
        sizes = self.codebook.sizes
        return shaped_like(self.population, sizes, self.counts, inherited, bool(self.own))

    def reproduced(self) -> Iterator[Reproduced]:
        """Compare what the rows were not raked to. A bridge has only its pairs to compare."""
        names, sizes, counts = self.codebook.names, self.codebook.sizes, self.counts
        for column in self.own:
            merge = indicators(counts.classes_of(column))
            drawn = count(self.rows, sizes, [column]) @ merge / self.rows.effective_size
            if (held := counts.margin(column) @ merge).any():
                error = total_variation(held / held.sum(), drawn)
                yield Reproduced(self.name, names[column], None, error, self._noise(drawn))
        for a, b in combinations(counts.columns, 2):
            if (held := counts.pair(a, b)).any() and (
                a in self.own or b in self.own or not self.own
            ):
                drawn = pair_like(self.rows, sizes, counts, a, b)
                error = total_variation(held / held.sum(), drawn)
                yield Reproduced(self.name, names[a], names[b], error, self._noise(drawn))

    def rebuilt(self) -> Iterator[Rebuilt]:
        """Hide each shared column, and fetch it back from the table that shares most."""
        names, counts, held = self.codebook.names, self.counts, self.provenance.held
        done: set[int] = set()
        for other in partners(self.provenance, self.name):
            shared = sorted(held[self.name] & held[other])
            hidden = [c for c in shared if c in counts.columns and c not in done]
            own = [column for column in counts.columns if column not in shared]
            if len(shared) < 2 or not hidden or not own:
                continue
            done.update(hidden)
            through = fine_classes(self.codebook, self.population, shared)
            link = Link(self.rows, through, {c: counts.classes_of(c) for c in hidden + own})
            for column in hidden:
                matched = link.matched([column], own, link.without([column]))
                ends = np.cumsum([counts.pair(column, c).shape[1] for c in own])
                for pair, table in zip(
                    product([column], own), np.hsplit(matched, ends[:-1]), strict=True
                ):
                    if not _varies(counts.pair(*pair)):
                        continue
                    truth = counts.pair(*pair) / counts.pair(*pair).sum()
                    # The margins are known in a real fusion, so only the association is scored.
                    free = float(np.prod(1 - 1 / np.array(truth.shape)))
                    yield Rebuilt(
                        self.name, names[column], names[pair[1]],
                        total_variation(truth, with_margins_of(table, truth)),
                        total_variation(truth, unrelated(truth)),
                        self._noise(truth, free),
                    )  # fmt: skip

    def coverage(self) -> Coverage:
        known, lacks = np.ones(len(self.population)), []
        for origin in self.provenance.origins:
            for gap in origin.gaps if origin.tables[0] == self.name else ():
                if len(gap.columns) == 1 and gap.children == origin.columns:
                    column = self.codebook.columns[gap.columns[0]]
                    known *= gap.known[self.population[gap.columns[0]]]
                    labels = (column.labels[level] for level in np.flatnonzero(gap.known == 0))
                    lacks.append(f"{column.name} {listed(labels, 4)}")
        outside = float(1 - known.mean())
        return Coverage(self.name, outside, self.counts.empty, "; ".join(dict.fromkeys(lacks)))

    def _noise(self, shares: Floats, free: float | None = None) -> float:
        """The distance that sampling, rounding and simulation would give a perfect model."""
        size = self.counts.size
        variance = shares * (1 - shares if free is None else free)
        variance = variance * (1 / size + 1 / self.rows.effective_size)
        rounding = np.minimum(ROUNDING**2 / 12, shares * size) / size**2
        return float(np.sqrt(np.maximum(variance + rounding, 0) * 2 / np.pi).sum() / 2)


def _varies(counts: Floats) -> bool:
    return all(np.count_nonzero(counts.sum(axis)) > 1 for axis in (0, 1))
