"""What a network's relations leave open to one column, given what some rows hold."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from keyless.core.linear import LinearForm
from keyless.core.network import Network
from keyless.core.rows import Floats, Rows

# The rounding of sums of floats, relative to their terms.
_SLACK = 1e-11


def open_levels(
    network: Network, child: int, rows: Rows, known: Collection[int]
) -> NDArray[np.bool_]:
    """Return (rows, levels) for a column that is not binned. A row with no way out keeps all."""
    allowed = np.ones((len(rows), network.sizes[child]), bool)
    for form, rest in _rests(network, child, rows, known):
        slack = _SLACK * np.maximum(np.abs(rest[:, None]), 1)
        allowed &= ~(rest[:, None] + form.amounts[child] > slack)
    return allowed | ~allowed.any(axis=1, keepdims=True)


def open_range(
    network: Network, child: int, rows: Rows, known: Collection[int]
) -> tuple[Floats, Floats]:
    """Return the least and the greatest value for a binned number, on its own decimal places."""
    low, high = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    for form, rest in _rests(network, child, rows, known):
        if (weight := form.weights[child]) > 0:
            high = np.fmin(high, -rest / weight)
        else:
            low = np.fmax(low, -rest / weight)
    numbers = network.scales[child].numbers
    assert numbers
    if numbers.decimals is None:
        return low, np.maximum(low, high)
    scale = 10.0**numbers.decimals
    first, last = np.ceil(low * scale - 1e-4) / scale, np.floor(high * scale + 1e-4) / scale
    low, high = (np.where(first <= last, on, off) for on, off in ((first, low), (last, high)))
    return low + 0.0, np.maximum(low, high) + 0.0


def _rests(
    network: Network, child: int, rows: Rows, known: Collection[int]
) -> Iterator[tuple[LinearForm, Floats]]:
    """Yield each relation of a column, with the least that its other columns can add.

    That is NaN, and binds nothing, where one of them is a word.
    """
    for form in (form for form in network.relations if child in form.columns):
        rest = np.full(len(rows), form.constant)
        for column in sorted(form.columns - {child}):
            least = _least(network, form, column)
            if column not in known:
                rest = rest + least
                continue
            part, codes = form.part(rows, column), rows[column]
            numbered = len(network.scales[column].lows) if column in form.weights else 0
            is_open = (codes < numbered) | (codes >= network.sizes[column])
            rest = rest + np.where(is_open & np.isnan(part), least, part)
        yield form, rest


def _least(network: Network, form: LinearForm, column: int) -> float:
    if column in form.amounts:
        return float(np.nanmin(form.amounts[column]))
    numbers = network.scales[column].numbers
    assert numbers
    return 0.0 if form.weights[column] > 0 and numbers.least >= 0 else -np.inf
