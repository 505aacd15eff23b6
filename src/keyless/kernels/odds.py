"""Passes over rows for fitting products of terms."""

import numpy as np

from keyless.kernels.arrays import Codes2, Floats1, Floats2, Indices1, Indices2, Places2
from keyless.kernels.jit import kernel
from keyless.kernels.lanes import LANES, add, load

_BATCH = 128


@kernel
def place_in_cells(codes: Codes2, axes: Indices2, starts: Indices1, out: Places2) -> None:
    """Find each row's cell in each group. An axis is a group, a line of `codes` and its levels."""
    cells = np.empty(_BATCH, np.uint32)
    for first in range(0, len(out), _BATCH):
        count, axis = min(_BATCH, len(out) - first), 0
        for group in range(out.shape[1]):
            for row in range(count):
                cells[row] = 0
            while axis < len(axes) and axes[axis, 0] == group:
                line, levels = np.uint64(axes[axis, 1]), np.uint32(axes[axis, 2])
                for row in range(count):
                    cells[row] = cells[row] * levels + np.uint16(
                        codes[line, np.uint64(first + row)]
                    )
                axis += 1
            start = np.uint32(starts[group])
            for row in range(count):
                out[np.uint64(first + row), group] = cells[row] + start


@kernel
def scatter(cells: Places2, values: Floats2, out: Floats2) -> None:
    """Add each row's values to each of its cells."""
    levels = values.shape[1]
    whole = levels - levels % LANES
    for row in range(cells.shape[0]):
        for level in range(0, whole, LANES):
            lanes = load(values, row * levels + level)
            for term in range(cells.shape[1]):
                add(out, cells[row, term] * levels + level, lanes)
        for rest in range(np.uint64(whole), np.uint64(levels)):
            value = values[row, rest]
            for term in range(cells.shape[1]):
                out[cells[row, term], rest] += value


@kernel
def below_greatest(values: Floats2, most: float, out: Floats2) -> None:
    """Take each row's greatest value from all of its values, leaving none under `-most`."""
    for row in range(len(values)):
        greatest = values[row, 0]
        for level in range(1, values.shape[1]):
            greatest = max(greatest, values[row, level])
        for level in range(values.shape[1]):
            out[row, level] = max(values[row, level] - greatest, -most)


@kernel
def gather(cells: Places2, values: Floats1, out: Floats1) -> None:
    """Add to each row the values of its cells."""
    for row in range(cells.shape[0]):
        for term in range(cells.shape[1]):
            out[row] += values[cells[row, term]]
