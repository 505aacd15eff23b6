"""The C-ordered arrays that kernels take. Each name ends in its number of dimensions.

A kernel that is annotated with these alone can be compiled before it is called.
"""

from typing import Annotated, Any, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats1 = Annotated[Any, np.float64, 1]
Floats2 = Annotated[Any, np.float64, 2]
Floats3 = Annotated[Any, np.float64, 3]
Singles2 = Annotated[Any, np.float32, 2]
Indices1 = Annotated[Any, np.int64, 1]
Indices2 = Annotated[Any, np.int64, 2]
Codes1 = Annotated[Any, np.int16, 1]
Codes2 = Annotated[Any, np.int16, 2]
Places1 = Annotated[Any, np.uint32, 1]
Places2 = Annotated[Any, np.uint32, 2]
Words2 = Annotated[Any, np.uint64, 2]
Bytes1 = Annotated[Any, np.uint8, 1]
Bytes2 = Annotated[Any, np.uint8, 2]
Halves1 = Annotated[Any, np.int32, 1]
Outcomes1 = Annotated[Any, np.int8, 1]
Flags2 = Annotated[Any, np.bool_, 2]


def record(integers: str = "", reals: str = "", flags: str = "", places: str = "") -> np.dtype[Any]:
    """Return the type of a record, given the names of its fields of each kind."""
    kinds = (("i8", integers), ("f8", reals), ("u8", places), ("?", flags))
    return np.dtype([(name, kind) for kind, names in kinds for name in names.split()], align=True)


def plain(array: NDArray[Any], kind: DTypeLike = np.float64) -> NDArray[Any]:
    """Return the one kind of array that a kernel is compiled for."""
    array = np.ascontiguousarray(array, kind)
    return array if array.flags.writeable else array.copy()


def example(annotation: Any) -> Any:
    """Return an empty value of an array's, a number's or a tuple's type."""
    if get_origin(annotation) is Annotated:
        _, kind, dimensions = get_args(annotation)
        return np.empty((0,) * dimensions, kind)
    if get_origin(annotation) is tuple:
        return tuple(map(example, get_args(annotation)))
    return annotation(*map(example, getattr(annotation, "__annotations__", {}).values()))
