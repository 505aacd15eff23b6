"""Counting a family's cells, alone and against each candidate parent, in one pass over rows."""

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.jit import kernel

BLOCK = 4096


@kernel
def histogram(
    codes: NDArray[np.int16],
    mass: NDArray[np.float64],
    sizes: NDArray[np.int64],
    family: NDArray[np.int64],
    candidates: NDArray[np.int64],
    cell: NDArray[np.uint32],
    out: NDArray[np.float64],
) -> None:
    """Add to `out`, flat (1 + the candidates' levels, the family's cells).

    Its first line is the family alone. `mass` is empty when each row counts once, and `cell`
    is scratch space for BLOCK rows. Unsigned indices spare numba's test for negative ones.
    """
    rows = codes.shape[1]
    for start in range(0, rows, BLOCK):
        length = min(BLOCK, rows - start)
        cells = 1
        for i in range(length):
            cell[i] = 0
        for column in family:
            levels = codes[column, start:]
            size = np.uint32(sizes[column])
            for i in range(length):
                cell[i] = cell[i] * size + np.uint32(levels[i])
            cells *= sizes[column]
        weights = mass[start:]
        weighted = len(mass) > 0
        for i in range(length):
            out[cell[i]] += weights[i] if weighted else 1.0
        offset = cells
        for column in candidates:
            levels = codes[column, start:]
            table = out[offset:]
            for i in range(length):
                table[np.uint32(levels[i] * cells + cell[i])] += weights[i] if weighted else 1.0
            offset += sizes[column] * cells
