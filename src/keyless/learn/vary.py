"""Networks that other samples of the same size could have given."""

from collections.abc import Collection

import numpy as np

from keyless.core.network import Conditional, Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows, no_evidence
from keyless.infer.rows import draw
from keyless.learn.cells import expected
from keyless.learn.distinct import distinct
from keyless.learn.match import matched, totals
from keyless.threads import parallel_map

_ROWS = 20_000


def vary(network: Network, provenance: Provenance, seed: int, wanted: Collection[int]) -> Network:
    """Draw parameters from about their sampling distribution, by a parametric bootstrap.

    Rows are simulated from the network and weighted to each table's effective size. Their
    expected counts get that size's noise, and the terms are refitted to them. Only the `wanted`
    columns and their ancestors vary.
    """
    sizes = network.sizes
    columns = tuple(range(len(sizes)))
    codes = draw(network, columns, no_evidence(_ROWS), seed)
    nodes = dict(enumerate(network.conditionals))

    def varied(child: int) -> Conditional:
        terms = nodes[child].terms
        count = min(_ROWS, 20_000_000 // sizes[child])
        mass = np.full(count, provenance.origin_of[child].size_for(child) / count)
        rows = Rows(columns, codes[:, :count], mass, mass).select(nodes[child].parents)
        # A sum of gamma counts is one too, so rows with the same parents can be merged.
        rows = distinct(rows)
        mass = rows.mass
        # Gamma counts have a count's mean and variance, and are never negative.
        random = np.random.default_rng([seed % 2**63, child])
        noisy = random.gamma(expected(rows, sizes, terms, mass))
        held, targets = totals(rows, sizes, terms, mass[:, None]), []
        for target, total in zip(totals(rows, sizes, terms, noisy), held, strict=True):
            targets.append(target + 1e-3 * total / sizes[child])
            targets[-1] *= total / (targets[-1].sum(axis=1, keepdims=True) + 1e-300)
        return Conditional(matched(rows, sizes, terms, targets, 3, 0.02))

    children = sorted(network.ancestry(wanted) & provenance.origin_of.keys())
    nodes |= zip(children, parallel_map(varied, children), strict=True)
    return Network(tuple(nodes.values()))
