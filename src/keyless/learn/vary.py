"""Networks that other samples of the same size could have given."""

import numpy as np

from keyless.core.network import Conditional, Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows, no_evidence
from keyless.infer.rows import draw
from keyless.learn.cells import expected
from keyless.learn.match import matched, totals

_ROWS = 20_000


def vary(network: Network, provenance: Provenance, seed: int) -> Network:
    """Draw parameters from about their sampling distribution, by a parametric bootstrap.

    Rows are simulated from the network and weighted to each table's effective size. Their
    expected counts get that size's noise, and the terms are refitted to them.
    """
    sizes = network.sizes
    columns = tuple(range(len(sizes)))
    codes = draw(network, columns, no_evidence(_ROWS), seed)
    random = np.random.default_rng(seed % 2**63)
    nodes = list(network.conditionals)
    for origin in provenance.origins:
        for child in origin.columns:
            terms = nodes[child].terms
            count = min(_ROWS, 20_000_000 // sizes[child])
            mass = np.full(count, origin.size_for(child) / count)
            rows = Rows(columns, codes[:, :count], mass, mass)
            # Gamma counts have a count's mean and variance, and are never negative.
            noisy = random.gamma(expected(rows, sizes, terms, mass))
            held, targets = totals(rows, sizes, terms, mass[:, None]), []
            for target, total in zip(totals(rows, sizes, terms, noisy), held, strict=True):
                targets.append(target + 1e-3 * total / sizes[child])
                targets[-1] *= total / (targets[-1].sum(axis=1, keepdims=True) + 1e-300)
            nodes[child] = Conditional(matched(rows, sizes, terms, targets, 3, 0.02))
    return Network(tuple(nodes))
