"""The error of a figure that the fit pulled away from what its table shows.

A weak tie is shrunk or left out, and a small group then gets much the figure of everyone. The
squared bias is estimated by the squared gap to the table's own figure, less the variance of that
figure (Gonzalez and Waksberg, 1973). Variance plus bias is then the larger of the two.
"""

from math import prod

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import ROUNDING, Crosstabs, Provenance
from keyless.core.rows import Floats
from keyless.query.estimand import Influence
from keyless.query.estimation import estimated
from keyless.query.question import EVERYONE, ZERO, Axis, Question
from keyless.query.tabulation import Tabulation

_MOST_CELLS = 4096


def squared_gap(
    network: Network, provenance: Provenance, question: Question, influence: Influence
) -> Floats:
    """Return the squared gap between a figure and its table's, net of the counts' rounding."""
    columns = sorted(question.columns)
    parts = {column: question.partitions[column] for column in columns}
    counted = _counted(provenance, columns)
    if counted is None or prod(map(len, parts.values())) > _MOST_CELLS:
        return ZERO
    axes = tuple(Axis(column, ("",) * len(parts[column])) for column in columns)
    whole = Question(axes, (), (), {}, parts)
    fitted = estimated(network, provenance, whole).sums(whole.group)
    fitted = fitted.reshape([len(own) for own in parts.values()])
    cells = np.ix_(*(counted.classes_of(column)[parts[column].levels] for column in columns))
    seen = counted.pair(*columns) / counted.size
    expected = np.zeros_like(seen)
    np.add.at(expected, cells, fitted)
    within = fitted / (expected[cells] + 1e-300)
    chance = max(Tabulation.of(question, columns, fitted)(EVERYONE).item(), 1e-40)
    gap = influence.mean(Tabulation.of(question, columns, within * (seen - expected)[cells]))
    rounding = Tabulation.of(question, columns, within * (ROUNDING / counted.size) ** 2 / 12)
    return np.asarray((gap**2 - influence.square(lambda _, __, both: rounding(both))) / chance**2)


def _counted(provenance: Provenance, columns: list[int]) -> Crosstabs | None:
    """Return the stored counts of a pair, if they are of all the rows that the population is."""
    if len(columns) != 2 or provenance.published or not provenance.origins:
        return None
    first = provenance.origins[0]
    counted = provenance.crosstabs.get(first.tables[0])
    if counted is None or len(first.tables) > 1 or counted.size < 0.99 * first.size:
        return None
    return counted if set(columns) <= set(counted.columns) else None
