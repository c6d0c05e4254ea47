"""What the methods on float64 matrices share: the layout for loops, exact scaling, and the batching rule."""

import math

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl import namespaces
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import constant
from graph_builder.ops.registry import Results
from graph_builder.ops.tensor_ops import spread
from graph_builder.ops.transform_calls import Batch


def on_stacks(call: Batch) -> Results:
    """For an operator whose inputs broadcast along their leading axes. What the rows share is factored once."""
    rank = max(map(len, call.shapes()))
    results = call.again(*(call.aligned(index, rank) for index in range(len(call.inputs))))
    return [spread(each, (call.size, *call.output_shape(index))) for index, each in enumerate(results)]


def indices(like: Var, stop: Size, start: Size = 0) -> Var:
    """Computed by the model, so that the file does not grow with the matrix."""
    steps: Var = namespaces.op(like).Range(start, stop, 1)
    return steps


def identity(like: Var, n: Size) -> Var:
    at = indices(like, n)
    return (at[:, None] == at).astype(np.float64)


def batch_last(a: Var) -> Var:
    """The layout inside the loops. Runtimes are fast along the last axis, and a batch is often the longest one."""
    return xp.moveaxis(a, (-2, -1), (0, 1))


def batch_first(a: Var, axes: int = 2) -> Var:
    return xp.moveaxis(a, range(axes), range(-axes, 0))


def for_batch(x: Var, batch_axes: int) -> Var:
    """With axes of size 1 where `batch_last` has the batch."""
    return x[(..., *[None] * batch_axes)]


def as_float(condition: Var) -> Var:
    return condition.astype(np.float64)


def sign_of(x: Var) -> Var:
    """1 or -1, and never 0."""
    return 1 - 2 * as_float(x < 0)


def unit_of(a: Var, axes: list[int]) -> Var:
    """A power of two near the largest entry. Dividing by it is exact, and keeps squares from overflowing."""
    largest = op.ReduceMax(abs(a), axes=axes, keepdims=1)
    return op.Pow(constant(a, 2.0), op.Round(op.Log(op.Min(op.Max(largest, 1e-300), 1e300)) / math.log(2)))
