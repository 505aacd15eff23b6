"""A question's totals, from whichever engine suits it."""

from math import prod
from typing import NamedTuple

import numpy as np

from keyless.core.network import Network
from keyless.core.partition import Partition
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.errors import LimitError
from keyless.query.controls import calibrated, controlled
from keyless.query.estimand import Estimand, Influence, Sums
from keyless.query.footing import consulted
from keyless.query.inference import LevelEngine
from keyless.query.question import EVERYONE, ZERO, Axis, Question
from keyless.query.simulation import SimulationEngine
from keyless.query.tabulation import Tabulation

# The cells that stay within 2 GB until they are a frame, with ranges and without.
_MOST_CELLS = {True: 2_000_000, False: 10_000_000}
_NOBODY = 1e-30


class Estimate(NamedTuple):
    """Totals among those who meet the evidence, and the draws that they are worth; 0 if exact.

    `batches` gives the same totals in each independent part of a simulation, along a first axis.
    """

    engine: LevelEngine
    sums: Sums
    draws: float
    batches: Sums | None = None

    def noise(self, influence: Influence) -> Floats:
        """Return the variance that simulation leaves in a figure."""
        if not self.draws:
            return ZERO
        centre = influence.mean(self.sums)
        if self.batches is None:
            scatter = influence.square(lambda _, __, both: self.sums(both)) - centre**2
            return np.asarray(np.maximum(scatter, 0) / self.draws)
        each = influence.mean(self.batches) - centre * self.batches(EVERYONE)
        return np.asarray(each.var(axis=0, ddof=1, keepdims=True) / len(each))


class Chance(NamedTuple):
    """The share of the population that meets some evidence, and its simulation error."""

    share: float
    relative_variance: float


def estimated(network: Network, provenance: Provenance, question: Question) -> Estimate:
    """Sum exactly where that is quick, and otherwise count in simulated rows."""
    network = consulted(network, provenance, question.columns)
    engine = LevelEngine(network, question)
    if not engine.is_quick:
        size = max((origin.size for origin in provenance.origins), default=0)
        origins = (provenance.origin_of[c] for c in question.columns if provenance.origins)
        observed = min((origin.size for origin in origins), default=0)
        engine = SimulationEngine(network, question, size=size, observed=observed)
    table = calibrated(engine.table(controlled(question, provenance)), question, provenance)
    values = {c: Tabulation.of(question, table.columns, v).shares for c, v in table.values.items()}
    met = 1.0
    if not question.evidence.keys().isdisjoint(table.columns):
        met = Tabulation.of(question, table.columns, table.shares)(EVERYONE).item() or 1.0

    def tabulated(shares: Floats, count: int = 1) -> Tabulation:
        found = Tabulation.of(question, table.columns, shares, [count, *[1] * len(question.axes)])
        return found.with_means(values) if values else found

    batches = None if table.batches is None else tabulated(table.batches / met, len(table.batches))
    return Estimate(engine, tabulated(table.shares / met), table.draws, batches)


def margin(network: Network, provenance: Provenance, column: int, partition: Partition) -> Floats:
    """Return the population's share in each part of a column."""
    axis = Axis(column, ("",) * len(partition))
    question = Question((axis,), (), (), {}, {column: partition})
    return estimated(network, provenance, question).sums(question.group).ravel()


def chance_of(network: Network, provenance: Provenance, question: Question) -> Chance:
    """Find the chance of a question's evidence by the chain rule, which serves for rare too."""
    share, noise, earlier = 1.0, 0.0, dict[int, Floats]()
    for column in (column for column in network.order if column in question.evidence):
        met = question.evidence[column]
        partitions = {c: question.partitions[c] for c in (*earlier, column)}
        step = Question((Axis(column, ("",), met[:, None]),), (), (), dict(earlier), partitions)
        estimate = estimated(network, provenance, step)
        found = min(estimate.sums(step.group).item(), 1)
        if (share := share * found) < _NOBODY:
            break
        noise += estimate.noise(Influence([step.group], [np.full(1, 1 / found)])).item()
        earlier[column] = met
    return Chance(share, noise)


def refuse_large(estimand: Estimand, has_ranges: bool) -> None:
    """Refuse a question whose table would not fit in memory, before any of it is made."""
    question, last = estimand.question, estimand.last_axis
    parts = {c: len(question.partitions[c]) for c in (*question.axes, *question.amounts)}
    cells = max(prod(parts.values()), prod(question.shape)) * (last.size if last else 1)
    # Ranges tabulate some of the evidence too, though in fewer arrays.
    met = (len(question.partitions[c]) for c in question.evidence if c not in parts)
    if cells * (max(min(prod(met), 500) / 2, 1) if has_ranges else 1) > _MOST_CELLS[has_ranges]:
        alone = ", or for the estimate alone (uncertainty=False, --no-uncertainty)"
        raise LimitError(
            f"The answer would take a table of {cells:,} cells, which is too many to hold in 2 GB. "
            f"Ask about fewer columns at a time{alone * (cells <= _MOST_CELLS[False])}."
        )
