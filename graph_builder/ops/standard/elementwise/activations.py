"""Activations that take more than their data. The plain ones are in `elementwise`."""

import math

import numpy as np
from onnx import TensorProto

from graph_builder.ops.axes import check_broadcasts_into
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import (
    gone_at,
    known,
    new_at,
)
from graph_builder.ops.registry import (
    Results,
    Trait,
    batching_of,
    body_of,
    computes,
    declare,
    decomposes,
    gradient_of,
    infers,
    lanes_of,
)
from graph_builder.ops.standard.elementwise.shared import unless_unordered
from graph_builder.ops.tensor_ops import only_where
from graph_builder.ops.trait_rules import all_axes, broadcast_axes, on_first_input
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import DTYPES, Array, is_float, is_integer

declare(Trait.KEEPS_DIGITS, "Clip", "PRelu")
declare(Trait.WIDENS, "Clip")


@infers("Clip")
def with_scalars(call: Call) -> list[Fact]:
    for formal in call.schema.inputs[1:]:
        call.check_scalar(formal.name)
    return call.results(call.shape())


@computes("Clip")
@unless_unordered
def clip_kernel(call: Call, x: Array, *bounds: Array) -> Array:
    limits = np.finfo(call.dtype) if call.dtype.kind == "f" else np.iinfo(call.dtype)
    result: Array = np.minimum(np.maximum(x, call.get("min", limits.min)), call.get("max", limits.max))
    return result


@new_at(12, "Clip")
def clip_integers(call: Call) -> Results:
    """onnxruntime has no older kernel for float64 either."""
    return (
        _clip_by_extremes(call) if is_integer(call.input_type(0)) or call.input_type(0) == TensorProto.DOUBLE else None
    )


@new_at(11, "Clip")
def bounds_as_attributes(call: Call) -> Results:
    """Attributes hold constants in float32. onnxruntime refuses them where they cross."""
    bounds = {name: known(call, name) for name in ("min", "max") if call.operand(name)}
    numbers = {name: bound[0] for name, bound in bounds.items() if bound}
    if len(numbers) < len(bounds) or TensorProto.DOUBLE in map(call.input_type, bounds):
        return _clip_by_extremes(call)
    if numbers.get("min", -math.inf) > numbers.get("max", math.inf):
        numbers["min"] = numbers["max"]
    call.inputs, call.attrs = call.inputs[:1], numbers
    return None


def _clip_by_extremes(call: Call) -> Operand:
    x, low, high = call.input(), call.optional("min"), call.optional("max")
    if is_float(x.elem_type):  # a bound that is left out is the largest finite number
        limit = call.op.literal(np.finfo(DTYPES[x.elem_type]).max, x.elem_type)
        low, high = low or -limit, high or limit
    x = x if low is None else call.op.Max(x, low)
    return x if high is None else call.op.Min(x, high)


@gone_at(11, "Clip")
def bounds_of_float32(call: Call) -> None:
    """The attributes' defaults were the limits of float32, whatever the type of the data."""
    if call.input_type(0) == TensorProto.DOUBLE:
        call.attrs |= {name: call.attr(name) for name in ("min", "max")}


@infers("PRelu", since=7)
def prelu(call: Call) -> Fact:
    check_broadcasts_into(call.shape(1), call.shape(), "slope")
    return call.result(call.shape())


@body_of("Swish")
def swish(call: Call) -> Results:
    x, alpha = call.input(), float(call.attr("alpha"))
    return x * call.op.Sigmoid(x if alpha == 1 else x * alpha)


batching_of("Clip")(on_first_input)
lanes_of("Clip")(all_axes)
lanes_of("PRelu")(broadcast_axes)


@gradient_of("Clip")
def clip_gradient(call: Backward, dy: Operand) -> Gradients:
    return only_where(call.op.Equal(call.input(), call.output()), dy)


@decomposes("Clip")
def clip_by_choosing(call: Call) -> Results:
    """Unlike with Max and Min, an element that is on a bound keeps its whole gradient."""
    x, low, high = call.input(), call.optional("min"), call.optional("max")
    x = x if low is None else call.op.Where(x < low.reshape(), low.reshape(), x)
    return x if high is None else call.op.Where(x > high.reshape(), high.reshape(), x)


@decomposes("PRelu")
def prelu_by_choosing(call: Call) -> Results:
    x = call.input()
    return call.op.Where(x > 0, x, x * call.input(1))
