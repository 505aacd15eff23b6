"""Counting a family's cells in one pass over rows."""

import numpy as np

from keyless.kernels.arrays import Codes2, Floats1, Indices1, Places1
from keyless.kernels.jit import kernel

BLOCK = 2048
LANES = 8


@kernel
def histogram(
    codes: Codes2, mass: Floats1, sizes: Indices1, family: Indices1, lanes: int, cell: Places1,
    out: Floats1,
) -> None:  # fmt: skip
    """Add to `out`, flat (lanes, the family's cells).

    Rows take turns among the lanes, a power of two, so that a run in one cell does not wait on its
    own sum. `mass` is empty when each row counts once, and `cell` is scratch space for BLOCK rows.
    Unsigned indices spare a test for negative ones.
    """
    rows = codes.shape[1]
    weighted = len(mass) > 0
    for start in range(0, rows, BLOCK):
        base = np.uint64(start)
        length = np.uint64(min(BLOCK, rows - start))
        for i in range(length):
            cell[i] = np.uint32(i) & np.uint32(lanes - 1)
        for column in family:
            size = np.uint32(sizes[column])
            for i in range(length):
                cell[i] = cell[i] * size + np.uint32(codes[column, base + i])
        for i in range(length):
            out[cell[i]] += mass[base + i] if weighted else 1.0
