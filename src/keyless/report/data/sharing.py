"""Inference for many questions without evidence, which share their simulated rows and strata."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import Codes, Floats, Rows
from keyless.infer.joint import Joint
from keyless.learn.counts import count
from keyless.query.inference import EFFORT, Inference

Result = TypeVar("Result")

_COPIED_ROWS = 16_384
_MOST_COUNTED_CELLS = 4000


class Remembering(Inference):
    """Reads small tables off one simulated population, and does all else only once."""

    listing = 0

    def __init__(self, population: Rows, drawn: int) -> None:
        self.population, self.drawn = population, drawn
        self._known: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = work()
        found: Result = self._known[key]
        return found

    def joint(
        self,
        network: Network,
        targets: Sequence[int],
        evidence: Mapping[int, Floats],
        effort: float | None = None,
    ) -> Joint:
        ordered, exact = sorted(targets), super().joint

        def work() -> Joint:
            if not ordered or prod(network.sizes[c] for c in ordered) > _MOST_COUNTED_CELLS:
                return exact(network, ordered, evidence, effort)
            size = len(self.population)
            return Joint(count(self.population, network.sizes, ordered) / size, size)

        shares, draws = self._once(("joint", *ordered), work)
        return Joint(shares.transpose([ordered.index(target) for target in targets]), draws)

    def draw(self, network: Network, columns: Sequence[int], rows: Rows) -> Codes:
        exact = super().draw
        return self._once(("draw", *columns, _key(rows)), lambda: exact(network, columns, rows))

    def posterior(
        self, network: Network, targets: Sequence[int], rows: Rows, effort: float
    ) -> Floats:
        exact = super().posterior
        key = "posterior", *targets, _key(rows)
        return self._once(key, lambda: exact(network, targets, rows, effort))


class Counting(Remembering):
    """Also counts each stratum's shares from copies of it.

    That is precise enough for sampling noise, but would narrow the bounds between two tables.
    """

    def posterior(
        self, network: Network, targets: Sequence[int], rows: Rows, effort: float
    ) -> Floats:
        if network.ancestry(rows.columns) != set(rows.columns):
            return super().posterior(network, targets, rows, effort)
        copies = max(_COPIED_ROWS // len(rows), 32)
        shape = len(rows), *(network.sizes[target] for target in targets)
        cells = np.arange(len(rows)).repeat(copies)

        def completed() -> Codes:
            return Inference().draw(network, self.population.columns, rows.take(cells))

        codes = self._once(("copies", _key(rows)), completed)
        places = np.ravel_multi_index((cells, *np.maximum(codes[list(targets)], 0)), shape)
        shares = np.bincount(places, None, prod(shape)).reshape(shape) / copies
        if len(targets) != 2:
            return np.asarray(shares, float)
        # A rare cell of a pair gets too few copies, so it is scaled to the larger population's.
        whole = self.joint(network, targets, {}).shares
        shares = shares + whole / copies
        held = np.tensordot(rows.mass / rows.effective_size, shares, 1)
        shares *= whole / (held + 1e-300)
        return np.asarray(shares / shares.sum(axis=(1, 2), keepdims=True))


class Linking(Counting):
    """Counts only in the strata that get less than full effort, which serve no bounds."""

    def posterior(
        self, network: Network, targets: Sequence[int], rows: Rows, effort: float
    ) -> Floats:
        way = Counting if effort < EFFORT else Remembering
        return way.posterior(self, network, targets, rows, effort)


def _key(rows: Rows) -> Hashable:
    return rows.columns, len(rows), rows.codes.tobytes()
