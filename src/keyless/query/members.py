"""Questions that a file of members answers, with the population's table for everyone else.

The network draws membership given the shared columns. The data were gathered the other way round,
as two samples, so that is how their sampling error is taken.
"""

from dataclasses import replace

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.ordinal import NOT_ASKED
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.query.estimation import margin
from keyless.query.oversampling import with_implied_strata
from keyless.query.question import Question


def segment_holding(
    codebook: Codebook, provenance: Provenance, question: Question
) -> tuple[str, int] | None:
    """Return a file of members and its column of membership, if it is all that a question needs."""
    for record in codebook.tables:
        held = provenance.held.get(record.name, frozenset())
        if not question.columns <= held:
            continue
        own = [c for c in held if provenance.origin_of[c].tables == (record.name,)]
        if question.columns.intersection(own):
            # It is the one column that no file has.
            for column in (c for c in own if codebook.names[c] not in record.columns.values()):
                return record.name, column
    return None


def as_sampled(
    codebook: Codebook, network: Network, provenance: Provenance, question: Question
) -> Provenance:
    """Restate the origins by the strata that a question meets, such as members and the rest."""
    if not (found := segment_holding(codebook, provenance, question)):
        return with_implied_strata(network, provenance, question)
    table, segment = found
    last = next(origin for origin in reversed(provenance.origins) if origin.tables == (table,))
    members = next(record.effective_size for record in codebook.tables if record.name == table)
    shares = margin(network, provenance, segment, network.partition(segment))
    everyone = min(provenance.origin_of[c].size for c in provenance.origin_of[segment].given)
    # Any of the file's own columns tells the strata apart, by its level for those not asked.
    targets = {axis.column for axis in question.targets}
    own = question.columns.intersection([segment, *last.columns])
    telling = min(own, key=lambda column: (column in targets, column))
    labels = np.array(codebook.columns[telling].labels)
    is_other = labels == ("no" if telling == segment else NOT_ASKED)
    weights = shares / [everyone, members]
    # Groups that mix the strata have Kish's size. Otherwise members count one for one.
    size = float(1 / (shares @ weights if telling in targets else weights[1]))
    origin = replace(
        last,
        columns=tuple(sorted({*last.given, *last.columns})),
        given=(),
        size=size,
        inflation={telling: size * np.where(is_other, weights[0], weights[1])},
        gaps=(),
    )
    return Provenance({table: origin.columns}, (origin,))
