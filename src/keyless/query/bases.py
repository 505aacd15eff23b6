"""How many rows stand behind each group of an answer."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.query.estimand import Sums
from keyless.query.question import Question, Total, product
from keyless.query.uncertainty.calibration import published_in

THIN = 30


def is_thin(rows: Floats) -> NDArray[np.bool_]:
    return np.asarray(rows.round() < THIN)


def rows_behind(
    provenance: Provenance, question: Question, sums: Sums, group: Total, chance: float
) -> Floats:
    """Return each group's effective rows (Kish's), in the table involved that has fewest.

    A table that lacks the group's columns is taken to hold its share of the group.
    """
    if (table := published_in(provenance, question)) and table.people:
        return np.asarray(table.people * chance * sums(group))
    origins = {provenance.origin_of[c] for c in question.columns} or provenance.origins[:1]
    found = (chance * _rows(origin, question, sums, group) for origin in origins)
    return reduce(np.minimum, found)


def _rows(complete: Origin, question: Question, sums: Sums, group: Total) -> Floats:
    origin = complete.answering(question.columns)
    covered: dict[int, Floats] = {}
    for gap in origin.gaps:
        if len(gap.columns) == 1 and question.columns.intersection(gap.children):
            covered[gap.columns[0]] = covered.get(gap.columns[0], 1) * gap.known

    def share(*factors: Mapping[int, Floats]) -> Floats:
        """The group's share under some factors by level. Levels of evidence count alike."""
        scale, by_part = 1.0, {}
        for column in question.columns & {column for held in factors for column in held}:
            partition = question.partitions[column]
            factor = product(held[column] for held in factors if column in held)
            if column in group.axes or column in question.amounts:
                by_part[column] = factor[partition.levels, None]
            elif column in question.evidence:
                met = partition.by_level(question.evidence[column])
                scale *= float(met @ factor / max(met.sum(), 1e-300))
        return scale * sums(group * Total(factors=by_part) if by_part else group)

    noise = share(covered, origin.inflation)
    return np.asarray(origin.size * share(covered) ** 2 / np.maximum(noise, 1e-300))
