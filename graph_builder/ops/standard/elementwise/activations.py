"""Activation functions. Where one is not differentiable, its gradient is PyTorch's."""

import math

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import check_broadcasts_into
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.elementwise import (
    OnSizes,
    broadcast_from_an_axis,
    declare_unary,
    numpy_kernels,
    unary_gradients,
    unless_unordered,
)
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, known, new_at
from graph_builder.ops.registry import (
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    computes,
    declare,
    decomposes,
    gradient_of,
    has,
    infers,
    layout_of,
)
from graph_builder.ops.tensor_ops import only_where
from graph_builder.ops.trait_rules import all_axes, broadcast_axes, broadcast_layout, first_input_layout, on_first_input
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import DTYPES, Array, is_float, is_integer

_ON_SIZES: OnSizes = {
    "Relu": lambda a: dims.maximum(a, 0),
}

declare_unary("Relu LeakyRelu ThresholdedRelu Shrink Elu Selu Celu Gelu", _ON_SIZES)
declare_unary("Sigmoid HardSigmoid Swish HardSwish Softplus Softsign Mish", {})
declare(Trait.DISCONTINUOUS, "ThresholdedRelu", "Shrink")
declare(Trait.IGNORES_SIGNED_ZERO, "Sigmoid", "Softplus")
declare(Trait.WIDENS, "Relu", "Celu", "Clip")
declare(Trait.BOUNDED, "Sigmoid", "HardSigmoid", "Softsign")
declare(Trait.EXPONENTIAL, "Sigmoid", "Softplus")
declare(Trait.PROPAGATES_NAN, "Gelu", "Relu", "Sigmoid", "Swish")
declare(Trait.IDEMPOTENT, "Relu")
declare(Trait.KEEPS_SCALE, "Relu", "LeakyRelu")
declare(Trait.KEEPS_ROUNDING, "Clip", "PRelu")
choices("approximate", "none tanh", "Gelu", "GeGLU")
gone_at(7, "PRelu")(broadcast_from_an_axis)

numpy_kernels(Relu=lambda x: np.maximum(x, 0), ordered=True)
numpy_kernels(Sigmoid=lambda x: 1 / (1 + np.exp(-x)), rounds=True)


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
batch_axes_of("Clip")(all_axes)
batch_axes_of("PRelu")(broadcast_axes)
layout_of("Clip")(first_input_layout)
layout_of("PRelu")(broadcast_layout)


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


unary_gradients(
    Sigmoid=lambda op, dy, x, y: dy * (y * (1 - y)),
    Softplus=lambda op, dy, x, y: dy * op.Sigmoid(x),
    Softsign=lambda op, dy, x, y: dy / (op.Abs(x) + 1) / (op.Abs(x) + 1),
    HardSwish=lambda op, dy, x, y: op.Where(x < 3, only_where(x > -3, dy * (x / 3 + 0.5)), dy),
)

_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool")


@gradient_of("Relu")
def relu_gradient(call: Backward, dy: Operand) -> Gradients:
    """Mul is far faster than Where, but gives NaN for an infinite gradient, such as Sqrt's at 0. Layers give none."""
    y = call.output()
    readers = [node for node, _ in y.value.uses if not has(node, Trait.BOUNDED)]
    if any(node.op_type in _LAYERS for node in readers) and not any(
        has(node, Trait.UNARY) or node.op_type in ("Pow", "Div") for node in readers
    ):
        return dy * (y > 0).cast(dy.elem_type)
    return only_where(y > 0, dy)


@gradient_of("LeakyRelu")
def leaky_relu_gradient(call: Backward, dy: Operand) -> Gradients:
    return call.op.Where(call.input() > 0, dy, dy * call.attr("alpha"))


@gradient_of("Elu", "Selu", "Celu")
def exponential_unit_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x, alpha = call.op, call.input(), call.attr("alpha")
    below = op.Exp(x / alpha) if call.schema.name == "Celu" else op.Exp(x) * alpha
    derivative = op.Where(x > 0, 1, below)
    return dy * (derivative * call.attr("gamma") if call.schema.name == "Selu" else derivative)


@gradient_of("HardSigmoid")
def hard_sigmoid_gradient(call: Backward, dy: Operand) -> Gradients:
    y = call.output()
    return only_where((y > 0) & (y < 1), dy * call.attr("alpha"))


@gradient_of("ThresholdedRelu")
def thresholded_relu_gradient(call: Backward, dy: Operand) -> Gradients:
    return only_where(call.input() > call.attr("alpha"), dy)


@gradient_of("Shrink")
def shrink_gradient(call: Backward, dy: Operand) -> Gradients:
    return only_where(call.op.Abs(call.input()) > call.attr("lambd"), dy)


@gradient_of("Gelu")
def gelu_gradient(call: Backward, dy: Operand) -> Gradients:
    if call.attr("approximate") == "tanh":
        return None
    op, x = call.op, call.input()
    scaled = x * math.sqrt(0.5)
    return dy * ((op.Erf(scaled) + 1) * 0.5 + scaled * op.Exp(x * x * -0.5) * (1 / math.sqrt(math.pi)))
