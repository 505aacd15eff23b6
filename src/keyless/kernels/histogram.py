"""Counting a family's cells in one pass over rows."""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

BLOCK = 2048
LANES = 8


@kernel
def histogram(
    codes: NDArray[np.int16],
    mass: NDArray[np.float64],
    sizes: NDArray[np.int64],
    family: NDArray[np.int64],
    lanes: int,
    cell: NDArray[np.uint32],
    out: NDArray[np.float64],
) -> None:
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
