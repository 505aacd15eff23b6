"""Networks to test inference on, and answers by brute force."""

import numpy as np

from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Rows


def plain(*tables):
    """Build a network from (parents, table) pairs."""
    return Network(tuple(Conditional((Term(p, np.array(t, float)),)) for p, t in tables))


def awkward(rng, columns=7):
    """Shuffled columns, constant ones, zeros, and from one to four terms a node."""
    sizes = rng.integers(1, 5, columns)
    order, nodes = rng.permutation(columns), {}
    for place, child in enumerate(order):
        terms, safe = [], rng.integers(sizes[child])
        for _ in range(rng.integers(1, 5)):
            parents = sorted(rng.permutation(order[:place])[: rng.integers(0, 4)].tolist())
            values = rng.gamma(1.0, 3.0, (*sizes[parents], sizes[child])) + 0.01
            if rng.random() < 0.2:
                values *= (rng.random(values.shape) < 0.6) | (np.arange(sizes[child]) == safe)
            terms.append(Term(tuple(parents), values))
        nodes[child] = Conditional(tuple(terms))
    return Network(tuple(nodes[child] for child in range(columns)))


def survey(rng, shared=7, own=15, levels=8, strength=0.5):
    """Shared columns, then two tables' own, each a logit on many earlier columns."""
    sizes = rng.integers(2, levels + 1, shared + 2 * own)
    nodes = []
    for child, size in enumerate(sizes):
        first = shared if child < shared + own else shared + own
        earlier = rng.permutation(np.arange(first, max(first, child)))[:5]
        parents = sorted([*range(min(child, shared)), *earlier.tolist()])
        terms = [Term((), np.exp(rng.normal(size=size)))]
        terms += [Term((p,), np.exp(rng.normal(0, strength, (sizes[p], size)))) for p in parents]
        nodes.append(Conditional(tuple(terms)))
    return Network(tuple(nodes))


def some_rows(rng, network, count):
    """Rows of levels, missing cells and bands, whether possible or not."""
    columns = tuple(c for c in range(len(network.sizes)) if rng.random() < 0.7)
    bands = {
        c: rng.random((2, network.sizes[c])) * (rng.random((2, network.sizes[c])) < 0.8)
        for c in columns
        if rng.random() < 0.4
    }
    codes = np.empty((len(columns), count), np.int16)
    for place, c in enumerate(columns):
        cells = rng.integers(0, network.sizes[c] + 2 * (c in bands), count)
        codes[place] = np.where(rng.random(count) < 0.3, -1, cells)
    return Rows(columns, codes, bands=bands)


def evidence_of(network, rows, row):
    return {
        c: np.vstack([np.eye(network.sizes[c]), *rows.bands.get(c, ())])[code]
        for c, code in zip(rows.columns, rows.codes[:, row], strict=True)
        if code >= 0
    }


def brute_force(network, targets, evidence):
    operands = []
    for child, node in enumerate(network.conditionals):
        operands += [node.expanded(), [*node.parents, child]]
    for column, likelihood in evidence.items():
        operands += [likelihood, [column]]
    table = np.einsum(*operands, list(targets))
    return table / table.sum() if table.sum() else table
