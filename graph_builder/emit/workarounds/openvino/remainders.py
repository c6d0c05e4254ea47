"""The remainder of floats, which OpenVINO computes as `a - trunc(a / b) * b`, with the rounding errors of each step."""

import math

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, replacement
from graph_builder.emit.workarounds.openvino.index_checks import checked
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators
from graph_builder.types import is_float

_RADIX = 2.0**12  # float32 holds the product of two such digits
_DIGITS = 4


@works_around("Mod", inputs=2, fault="rounded remainders", stage=Stage.FLOATS)
def rounded_remainder(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """Nothing is rounded if the divisor is a power of two."""
    divisor = flow.number(b)
    is_exact = not is_float(a.elem_type) or (divisor and abs(math.frexp(divisor)[0]) == 0.5)
    return None if is_exact else replacement(_long_division)


def _long_division(op: Operators, a: Operand, b: Operand) -> Operand:
    """Each digit of the quotient is right or 1 too high, which the next one makes up for. No step rounds the rest."""
    dividend, divisor = (op.Abs(x.cast(TensorProto.FLOAT)) for x in (a, b))
    high = _leading_half(divisor)
    rest, low, inverse = dividend, divisor - high, op.Reciprocal(divisor)
    for place in (_RADIX**power for power in reversed(range(_DIGITS))):
        times = op.Floor(rest * inverse * (1 / place) + 2.0**-8) * place
        rest = rest - times * high - times * low
    rest = op.Where(rest < 0, rest + divisor, rest)
    is_too_long = (dividend * _RADIX**-_DIGITS > divisor) & (dividend < math.inf) & (divisor > 0)
    rest = checked(rest, is_too_long, "the quotient of a remainder needs more than 48 bits")
    return op.Where(dividend < divisor, a, (rest * op.Sign(a).cast(TensorProto.FLOAT)).cast(a.elem_type))


def _leading_half(x: Operand) -> Operand:
    """Veltkamp's splitting, scaled down so that it does not overflow."""
    scaled = x * (1 / _RADIX)
    total = x + scaled
    return (total - (total - scaled)) * _RADIX
