"""A question's totals, from whichever engine suits it."""

from collections.abc import Mapping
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
from keyless.query.inference import NOBODY, LevelEngine, chain_rule
from keyless.query.question import EVERYONE, ONE, ZERO, Axis, Question
from keyless.query.simulation import SimulationEngine
from keyless.query.tabulation import Tabulation

# The cells that stay within 2 GB until they are a frame, with ranges and without.
_MOST_CELLS = {True: 2_000_000, False: 10_000_000}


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
        each = each - np.add.reduce(each) / len(each)
        return np.asarray(np.add.reduce(each * each, keepdims=True) / (len(each) * (len(each) - 1)))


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
    columns, shares, batches = table.columns, table.shares, table.batches
    if not question.evidence.keys().isdisjoint(columns):
        met = Tabulation.of(question, columns, shares)(EVERYONE).item() or 1.0
        shares, batches = shares / met, None if batches is None else batches / met
    sums = Tabulation.of(question, columns, shares)
    each = None if batches is None else Tabulation.of(question, columns, batches, [len(batches)])
    if table.values:
        means = {c: Tabulation.of(question, columns, v).shares for c, v in table.values.items()}
        sums, each = sums.with_means(means), each and each.with_means(means)
    return Estimate(engine, sums, table.draws, each)


def margin(network: Network, provenance: Provenance, column: int, partition: Partition) -> Floats:
    """Return the population's share in each part of a column."""
    axis = Axis(column, ("",) * len(partition))
    question = Question((axis,), (), (), {}, {column: partition})
    return estimated(network, provenance, question).sums(question.group).ravel()


def chance_of(network: Network, provenance: Provenance, question: Question) -> Chance:
    """Find the chance of a question's evidence."""
    noises = []

    def step(column: int, earlier: Mapping[int, Floats]) -> float:
        axis = Axis(column, ("",), question.evidence[column][:, None])
        partitions = {c: question.partitions[c] for c in (*earlier, column)}
        asked = Question((axis,), (), (), earlier, partitions)
        estimate = estimated(network, provenance, asked)
        if (found := min(estimate.sums(asked.group).item(), 1.0)) >= NOBODY:
            noises.append(estimate.noise(Influence([asked.group], [ONE / found])).item())
        return float(found)

    return Chance(chain_rule(network, question.evidence, step), sum(noises))


def refuse_large(estimand: Estimand, has_ranges: bool) -> None:
    """Refuse a question whose table would not fit in memory, before any of it is made."""
    question, last = estimand.question, estimand.last_axis
    parts = met = 1
    for column in question.tabulated:
        parts *= len(question.partitions[column])
    # Ranges tabulate some of the evidence too, though in fewer arrays.
    for column in question.evidence.keys() - question.tabulated if has_ranges else ():
        met *= len(question.partitions[column])
    cells = max(parts, prod(question.shape)) * (last.size if last else 1)
    if cells * max(min(met, 500) / 2, 1) > _MOST_CELLS[has_ranges]:
        alone = ", or for the estimate alone (uncertainty=False, --no-uncertainty)"
        raise LimitError(
            f"The answer would take a table of {cells:,} cells, which is too many to hold in 2 GB. "
            f"Ask about fewer columns at a time{alone * (cells <= _MOST_CELLS[False])}."
        )
