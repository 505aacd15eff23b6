"""The records of a network that goes by level, which keyless.infer.packed fills in."""

from typing import Annotated, Any

from keyless.kernels.arrays import record

# One for each column, then one of a single level: the pivot of a step that sums nothing out.
NODE = record(
    # Its terms, their axes, its factor for a band, and where its bands start among the values.
    "levels first_level first_term end_term first_axis end_axis likelihood bands answer_stride "
    # The current row, and the planner's notes.
    "code state value place mark degree "
    # Lists of columns, stored by position: children first, and unknown.
    "upward placed",
    "score",
    "has_zeros wanted changed needed reached kept",
)
# The terms, then a likelihood for each node, then room for the steps of a plan.
FACTOR = record(
    # A step's inputs are a list linked by `next`. Each has room for the product up to itself.
    # `signature` has a bit for each of its columns, modulo 64.
    "start first_axis end_axis next partial inputs pivot end_outer ones end signature",
    "cost",
    "normalises changed",
)
# `resume` is the first input of a step that has this axis; `guide` is a place among the guides.
AXIS = record("column stride resume guide")

Nodes = Annotated[Any, NODE, 1]
Factors = Annotated[Any, FACTOR, 1]
Axes = Annotated[Any, AXIS, 1]
