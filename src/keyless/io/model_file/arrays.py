"""Arrays, which lie end to end in one block, and which the manifest refers to."""

from math import prod
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from keyless.core.rows import Floats

Index = Annotated[int, Meta(ge=0)]
FLOAT = np.dtype("<f8")


class Array(Struct, forbid_unknown_fields=True):
    """An array of any floats, infinite and NaN included. Subclasses allow fewer."""

    start: Index
    shape: tuple[Index, ...]

    def allows(self, values: Floats) -> bool:
        return True

    @property
    def size(self) -> int:
        return prod(self.shape)

    def within(self, block: Floats) -> Floats:
        values = block[self.start : self.start + self.size].reshape(self.shape)
        if not self.allows(values):
            raise ValueError(f"the array at {self.start} is not {type(self).__name__}")
        return values


class Finite(Array):
    def allows(self, values: Floats) -> bool:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)


class NonNegative(Finite):
    def allows(self, values: Floats) -> bool:
        return super().allows(values) and not np.count_nonzero(values < 0)


class ArrayBlock:
    """Gathers arrays, after the `size` floats that something else holds."""

    def __init__(self, size: int = 0) -> None:
        self.size, self._parts = size, [np.empty(0, FLOAT)]

    def add(self, values: ArrayLike) -> Array:
        array = np.asarray(values, FLOAT)
        self._parts.append(array.ravel())
        self.size += array.size
        return Array(self.size - array.size, array.shape)

    def floats(self) -> Floats:
        block = np.concatenate(self._parts)
        # Processors differ in the bits that they give a NaN.
        block[np.isnan(block)] = np.nan
        return block
