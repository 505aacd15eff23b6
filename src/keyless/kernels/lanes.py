"""Arithmetic on four numbers at once, for loops over a child's levels.

Those loops are too short for the compiler to vectorise. A place counts the elements of a
C-ordered array of floats, whatever its shape, and is not checked.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from keyless.kernels.arrays import plain

LANES = 4

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)
_intrinsic: Callable[[Any], Any] = intrinsic


class _Lanes(types.Type):
    """numba's name for a vector register."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(partial(models.PrimitiveModel, be_type=_VECTOR))


def in_lanes(count: int) -> int:
    """Round up to whole lanes."""
    return count + -count % LANES


def padded(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return a copy of a matrix, whose lines are filled up to whole lanes with zeros."""
    found = np.zeros((len(values), in_lanes(values.shape[1])))
    found[:, : values.shape[1]] = values
    return found


def blank(lines: int, width: int) -> NDArray[np.float64]:
    """Return zeros to add to. They start on a cache line, so that no lanes straddle two."""
    room = np.zeros(lines * width + 8)
    return room[-room.ctypes.data % 64 // 8 :][: lines * width].reshape(lines, width)


def as_lanes(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return a matrix in whole lanes, for reading. It is copied only if it has to be."""
    return padded(values) if values.shape[1] % LANES else plain(values)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    if (kind.dtype, kind.layout) != (types.float64, "C"):
        raise TypeError(f"Lanes cannot be taken from an {kind}.")
    # Loops in lanes gain nothing from being unrolled or vectorised, which is slow to compile.
    builder.function.attributes.add("optsize")
    builder.function.attributes.add("noinline")
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [place]), _VECTOR.as_pointer())


def _vector(builder: Any, value: Any) -> Any:
    """Take lanes as they are, and a number in every lane."""
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


@_intrinsic
def every(typing: Any, number: Any) -> Any:
    """Put a number in every lane."""
    return _LANES(types.float64), lambda context, builder, _, given: _vector(builder, *given)


@_intrinsic
def total(typing: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        a, b, c, d = (builder.extract_element(*given, _INDEX(lane)) for lane in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(lanes), emit


@_intrinsic
def load(typing: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *given), align=8)

    return _LANES(array, types.intp), emit


@_intrinsic
def store(typing: Any, array: Any, place: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> None:
        pointer = _pointer(context, builder, array, *given[:2])
        builder.store(_vector(builder, given[2]), pointer, align=8)

    return types.none(array, types.intp, lanes), emit


@_intrinsic
def add(typing: Any, array: Any, place: Any, lanes: Any) -> Any:
    """Add to the array in place."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> None:
        pointer = _pointer(context, builder, array, *given[:2])
        lanes = builder.fadd(builder.load(pointer, align=8), _vector(builder, given[2]))
        builder.store(lanes, pointer, align=8)

    return types.none(array, types.intp, lanes), emit


def _operation(instruction: str) -> Any:
    def operation(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
            return getattr(builder, instruction)(*(_vector(builder, each) for each in given))

        return _LANES(first, second), emit

    operation.__name__ = operation.__qualname__ = instruction
    return _intrinsic(operation)


plus, minus, times = map(_operation, ("fadd", "fsub", "fmul"))
