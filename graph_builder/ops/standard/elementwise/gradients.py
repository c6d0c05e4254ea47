"""The gradients of the operators in `elementwise`. At a kink they are PyTorch's."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from onnx import TensorProto

from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.registry import Trait, declare, gradient_of, has
from graph_builder.ops.tensor_ops import only_where
from graph_builder.ops.transform_calls import Backward, Gradients, Selected

declare(Trait.FLAT, "Floor", "Ceil", "Round", "Sign")

_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool")


def _cosine(x: Operand) -> Operand:
    """In float64, onnxruntime 1.23 has Sin and no Cos."""
    if x.elem_type != TensorProto.DOUBLE:
        return x.op.Cos(x)
    half = x.op.Sin(x * 0.5)
    return 1 - half * half * 2


# From the operators, the gradient of the result, the input and the result.
_UNARY: dict[str, Callable[[Operators, Operand, Operand, Operand], Operand]] = {
    "Neg": lambda op, dy, x, y: -dy,
    "Abs": lambda op, dy, x, y: dy * op.Sign(x),
    "Reciprocal": lambda op, dy, x, y: -(dy * y) * y,
    "Sqrt": lambda op, dy, x, y: dy / (y * 2),
    "Exp": lambda op, dy, x, y: dy * y,
    "Expm1": lambda op, dy, x, y: dy * op.Exp(x),
    "Log": lambda op, dy, x, y: dy / x,
    "Log1p": lambda op, dy, x, y: dy / (x + 1),
    "Sin": lambda op, dy, x, y: dy * _cosine(x),
    "Cos": lambda op, dy, x, y: -dy * op.Sin(x),
    "Tan": lambda op, dy, x, y: dy * (y * y + 1),
    "Asin": lambda op, dy, x, y: dy / op.Sqrt((1 - x) * (1 + x)),
    "Acos": lambda op, dy, x, y: -dy / op.Sqrt((1 - x) * (1 + x)),
    "Atan": lambda op, dy, x, y: dy / (x * x + 1),
    "Sinh": lambda op, dy, x, y: dy * op.Cosh(x),
    "Cosh": lambda op, dy, x, y: dy * op.Sinh(x),
    "Tanh": lambda op, dy, x, y: dy * (1 - y * y),
    "Asinh": lambda op, dy, x, y: dy / op.Cosh(y),
    "Acosh": lambda op, dy, x, y: dy / (op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    "Atanh": lambda op, dy, x, y: dy / ((1 - x) * (1 + x)),
    "Erf": lambda op, dy, x, y: dy * op.Exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "Sigmoid": lambda op, dy, x, y: dy * (y * (1 - y)),
    "Softplus": lambda op, dy, x, y: dy * op.Sigmoid(x),
    "Softsign": lambda op, dy, x, y: dy / (op.Abs(x) + 1) / (op.Abs(x) + 1),
    "HardSwish": lambda op, dy, x, y: op.Where(x < 3, only_where(x > -3, dy * (x / 3 + 0.5)), dy),
}


@gradient_of(*_UNARY)
def unary_gradient(call: Backward, dy: Operand) -> Gradients:
    return _UNARY[call.schema.name](call.op, dy, call.input(), call.output())


@gradient_of("Relu")
def relu_gradient(call: Backward, dy: Operand) -> Gradients:
    """Mul is much faster than Where, but makes NaN of an infinite slope, such as Sqrt's at 0. A layer has none."""
    y = call.output()
    if any(node.op_type in _LAYERS for node, _ in y.value.uses) and not any(
        has(node, Trait.UNARY) or node.op_type in ("Pow", "Div") for node, _ in y.value.uses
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
    slope = op.Where(x > 0, 1, below)
    return dy * (slope * call.attr("gamma") if call.schema.name == "Selu" else slope)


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


@gradient_of("Add", "Sum")
def sum_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy] * len(call.inputs)


@gradient_of("Mean")
def mean_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy / len(call.inputs)] * len(call.inputs)


@gradient_of("Sub")
def difference_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy, -dy if call.wants(1) else None]


@gradient_of("Mul")
def product_gradient(call: Backward, dy: Operand) -> Gradients:
    a, b = call.input(0), call.input(1)
    if a.value is b.value:
        return [dy * 2 * a, None]
    return [dy * b if call.wants(0) else None, dy * a if call.wants(1) else None]


@gradient_of("Div")
def quotient_gradient(call: Backward, dy: Operand) -> Gradients:
    share = dy / call.input(1)
    return [share, -(share * call.output()) if call.wants(1) else None]


@gradient_of("Mod")
def remainder_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy, dy * call.op.Round((call.output() - call.input(0)) / call.input(1)) if call.wants(1) else None]


@gradient_of("Pow")
def power_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x = call.op, call.input(0)
    power, (fixed, *others) = call.input(1).cast(x.elem_type), call.content(1) or (None,)
    if isinstance(fixed, (int, float)) and not others and not call.wants(1):
        lowered = x if fixed == 2 else x * x if fixed == 3 else op.Pow(x, float(fixed - 1))
        return [None if fixed == 0 else dy if fixed == 1 else dy * fixed * lowered, None]
    base = op.Where(op.Equal(x, 0) & ~(power < 0), 1, x)
    return [
        dy * op.Where(op.Equal(power, 0), 0, power * op.Pow(x, power - 1)) if call.wants(0) else None,
        dy * call.output() * op.Log(base) if call.wants(1) else None,
    ]


@gradient_of("Max", "Min")
def extreme_gradient(call: Backward, dy: Operand) -> Gradients:
    """Inputs that tie share the gradient."""
    ties = [call.op.Equal(call.input(index), call.output()) for index in range(len(call.inputs))]
    share = dy / call.op.Max(reduce(operator.add, (tie.cast(dy.elem_type) for tie in ties)), 1)
    return [Selected(share, tie, taken=True) for tie in ties]


@gradient_of("Where")
def choice_gradient(call: Backward, dy: Operand) -> Gradients:
    return [None, Selected(dy, call.input(0), taken=True), Selected(dy, call.input(0), taken=False)]
