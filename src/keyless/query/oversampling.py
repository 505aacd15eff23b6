"""Over-sampling by a number, as it shows in the classes that the number decides, or the reverse.

An origin puts the unevenness of its weights down to one of the two, which a question may not name.
"""

from dataclasses import replace
from functools import partial

from keyless.core.network import Network
from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats
from keyless.infer.joint import joint
from keyless.query.kept import kept
from keyless.query.question import Question


def with_implied_strata(network: Network, provenance: Provenance, question: Question) -> Provenance:
    """Give each such column of a question the mean inflation of its unnamed counterpart."""
    pairs = {
        form.columns
        for form in network.relations
        if len(form.columns) == 2 and len(form.columns & network.scales.keys()) == 1
    }
    if not pairs:
        return provenance

    def restated(origin: Origin) -> Origin:
        inflation = dict(origin.inflation)
        for pair in sorted(map(sorted, pairs)):
            named, other = sorted(pair, key=lambda column: column not in question.columns)
            # The ranges already go by the levels of shared columns.
            is_unseen = other not in question.columns and other not in provenance.shared
            if named in question.columns and is_unseen and inflation.keys() >= {named, other}:
                shares = kept(
                    network, ("joint", named, other), partial(_shares, network, named, other)
                )
                inflation[named] = (
                    inflation[named] * (shares @ inflation.pop(other)) / shares.sum(1)
                )
        return (
            origin
            if len(inflation) == len(origin.inflation)
            else replace(origin, inflation=inflation)
        )

    origins = tuple(map(restated, provenance.origins))
    is_same = all(new is old for new, old in zip(origins, provenance.origins, strict=True))
    return provenance if is_same else replace(provenance, origins=origins)


def _shares(network: Network, *columns: int) -> Floats:
    return joint(network, columns, {}).shares + 1e-300
