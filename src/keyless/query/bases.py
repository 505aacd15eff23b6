"""How many rows stand behind each group of an answer."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.estimand import Sums
from keyless.query.question import Question, Total

THIN = 30


def is_thin(rows: Floats) -> NDArray[np.bool_]:
    return np.asarray(rows.round() < THIN)


def rows_behind(
    provenance: Provenance, question: Question, sums: Sums, group: Total, chance: float
) -> Floats:
    """Return each group's effective rows (Kish's), in the table involved that has fewest.

    A table that lacks the group's columns is taken to hold its share of the group.
    """
    origins = {provenance.origin_of[c] for c in question.columns} or provenance.origins[:1]
    found = (chance * _rows(origin, question, sums, group) for origin in origins)
    return reduce(np.minimum, found)


def _rows(complete: Origin, question: Question, sums: Sums, group: Total) -> Floats:
    origin = complete.answering(question.columns)
    size, factors = origin.size, {}
    for column in origin.inflation.keys() & question.columns:
        partition, inflation = question.partitions[column], origin.inflation[column]
        if column in group.axes:
            factors[column] = inflation[partition.levels, None]
        elif column in question.evidence:
            met = partition.by_level(question.evidence[column])
            size /= float(met @ inflation / max(met.sum(), 1e-300)) + 1e-300
    noise = sums(group * Total(factors=factors)) if factors else sums(group)
    return np.asarray(size * sums(group) ** 2 / np.maximum(noise, 1e-300))
