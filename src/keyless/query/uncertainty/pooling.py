"""What pooling across small areas takes out of the variance of one area's figure."""

from dataclasses import replace

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Origin, Provenance
from keyless.infer.joint import joint
from keyless.query.question import Question


def pooled_area(provenance: Provenance, question: Question) -> int | None:
    """Return the column of areas, if a question is about one column in single, whole areas."""
    conditions = question.columns.difference(question.measured)
    if len(conditions) != 1 or len(question.measured) != 1:
        return None
    (area,), (child,) = conditions, question.measured
    if child not in provenance.area_variances.get(area, ()):
        return None
    if area in question.axes:
        return area if question.axes[area].members is None else None
    return area if np.count_nonzero(question.evidence[area]) == 1 else None


def with_pooling(
    origin: Origin, network: Network, provenance: Provenance, question: Question
) -> Origin:
    """Scale each area's variance to that of its shrunken figure (Fay and Herriot's)."""
    area = pooled_area(provenance, question)
    if area is None or question.measured[0] not in origin.columns:
        return origin
    inflation = origin.inflation.get(area, np.ones(1))
    rows = origin.size * joint(network, [area], {}).shares / (inflation + 1e-300)
    signal = rows * provenance.area_variances[area][question.measured[0]]
    return replace(origin, inflation={**origin.inflation, area: inflation * signal / (1 + signal)})
