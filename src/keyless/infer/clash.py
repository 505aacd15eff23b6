"""Saying which part of some evidence cannot hold."""

from collections.abc import Mapping

import numpy as np

from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.rows import Floats
from keyless.errors import listed
from keyless.infer.joint import joint


def clash(codebook: Codebook, network: Network, evidence: Mapping[int, Floats]) -> str:
    """Word a part of impossible evidence that is still impossible, and has nothing to spare."""
    for spare in list(evidence):
        rest = {column: shares for column, shares in evidence.items() if column != spare}
        if not joint(network, [], rest).shares.any():
            evidence = rest
    parts = []
    for position, shares in evidence.items():
        column = codebook.columns[position]
        labels = listed((column.labels[level] for level in np.flatnonzero(shares)), 4)
        beyond = f"a value of {column.name} that no table shows"
        parts.append(f"{column.name} = {labels}" if labels else beyond)
    return " with ".join(parts)
