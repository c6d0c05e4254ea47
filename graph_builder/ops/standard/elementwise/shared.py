"""Ops that work on each element: their result has the broadcast shape of their inputs."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Dim, at_least
from graph_builder.errors import DTypeError
from graph_builder.ops.argument_rules import choices, follows_the_data
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import Compute, Trait, computes, declare, infers
from graph_builder.types import Array, elem_name

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
UNARY = tuple(_UNARY.split())
_BINARY = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mod Mul Or Pow Sub Sum Where Xor"""
BROADCASTING = tuple(_BINARY.split())
declare(Trait.UNARY, *UNARY)
declare(Trait.BROADCASTS, *BROADCASTING)
declare(Trait.COMMUTATIVE, *"Add Mul And Or Xor Equal Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor".split())
declare(Trait.STEP, *"Floor Ceil Round Equal Less Greater LessOrEqual GreaterOrEqual Sign Mod".split())
declare(Trait.KEEPS_DIGITS, *"Add Sub Mul Div Neg Abs Min Max".split())
declare(Trait.STEP, "ThresholdedRelu", "Shrink")
declare(Trait.BLIND_TO_SIGN, *"Exp Cos Cosh Abs Sigmoid Softplus Log IsNaN IsInf".split())
declare(Trait.BLIND_TO_SIGN, "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
declare(Trait.WIDENS, *"Add Sub Mul Div Mod Relu Max Min Equal Less Greater IsInf IsNaN Round Celu".split())
declare(Trait.WRAPS, "Add", "Sub", "Mul", "Div", "Mod")
declare(Trait.MOVES, "Identity", "Where")
declare(Trait.RESHAPES, "Identity")
declare(Trait.BOUNDED, *"Sigmoid HardSigmoid Tanh Erf Softsign Sign Sin Cos Atan Asinh Log".split())
declare(Trait.GROWS, "Exp", "Sinh", "Cosh", "Pow")
declare(Trait.SINGULAR, *"Log Sqrt Reciprocal Div Mod Pow Tan Asin Acos Acosh Atanh".split())
declare(Trait.KEEPS_SCALE, "Add", "Relu", "LeakyRelu", "Identity")
choices("approximate", "none tanh", "Gelu", "GeGLU")
choices("direction", "LEFT RIGHT", "BitShift")
follows_the_data("Pow")


def _divide(a: Any, b: Any) -> Any:
    """Integer Div truncates, which is Python's // only for numbers of one sign."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None
    if dims.same(b, 0):
        return None
    return a // b if at_least(a, 0) and at_least(b, 0) else dims.divide_exactly(a, b)


def _compare(a: Any, b: Any) -> bool | None:
    return True if at_least(a, b) else False if at_least(b - 1, a) else None


def are_equal(a: Any, b: Any) -> bool | None:
    return True if dims.same(a, b) else False if dims.differ(a, b) else None


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": lambda a, b: None if dims.same(b, 0) else a % b,
    "Neg": operator.neg,
    "Abs": abs,
    "Relu": lambda a: dims.maximum(a, 0),
    "Min": dims.minimum,
    "Max": dims.maximum,
    "Sum": lambda *items: reduce(operator.add, items),
    "Equal": are_equal,
    "GreaterOrEqual": _compare,
    "LessOrEqual": lambda a, b: _compare(b, a),
    "Greater": lambda a, b: _compare(a, b + 1),
    "Less": lambda a, b: _compare(b, a + 1),
    "Not": operator.not_,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Where": lambda test, a, b: a if dims.same(a, b) else None if test is None else a if test else b,
}


def fitted(item: Any, elem_type: int) -> Any:
    """An element, unless it would overflow. Sizes are taken to fit in 32 bits."""
    limit = 2**31 if elem_type == TensorProto.INT32 else 2**63
    if isinstance(item, Dim):
        return item if len(str(item)) < 200 and all(abs(factor) < 2**31 for factor in item.terms.values()) else None
    return item if item is None or -limit <= item < limit else None


def _content(call: Call) -> Array | None:
    name = call.schema.name
    if name not in _ON_SIZES or call.content() is None or call.attrs.get("fmod"):
        return None
    arrays = [array for index in range(len(call.inputs)) if (array := call.array(index)) is not None]
    if len(arrays) < len(call.inputs):
        return None
    spread = np.broadcast_arrays(*arrays)
    items = [
        None if None in column and name != "Where" else fitted(_ON_SIZES[name](*column), call.elem_types[0])
        for column in zip(*(array.flat for array in spread), strict=True)
    ]
    return np.fromiter(items, object)


@infers(*UNARY)
def unary(call: Call) -> Fact:
    return call.result(call.shape(), _content(call))


@infers(*BROADCASTING, since=7)
def broadcasting(call: Call) -> Fact:
    if (
        call.schema.name == "Mod"
        and call.schema.since < 28
        and not call.attr("fmod")
        and "float" in elem_name(call.elem_types[0])
    ):
        raise DTypeError("floats need fmod=1 before opset 28.")
    return call.result(broadcast_shapes(*call.shapes()), _content(call))


def unless_unordered(compute: Compute) -> Compute:
    """Runtimes differ on which of nothing, or of NaN and a number, is larger."""
    return lambda call, *arrays: (
        compute(call, *arrays) if all(a is None or (a.size and (a == a).all()) for a in arrays) else None
    )


def _applying(function: Callable[..., Any]) -> Compute:
    return lambda call, *arrays: function(*arrays)


_EXACT: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Reciprocal": np.reciprocal, "IsNaN": np.isnan,
    "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Not": np.logical_not,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor, "BitwiseNot": np.invert,
    "Where": np.where, "Identity": np.asarray, "Sum": lambda *arrays: reduce(np.add, arrays),
}  # fmt: skip
_ORDERING: dict[str, Callable[..., Any]] = {
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
}
_ROUNDED: dict[str, Callable[..., Any]] = {
    "Exp": np.exp, "Log": np.log, "Sin": np.sin, "Cos": np.cos, "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf, otypes=[float]), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip
for _name, _function in (_EXACT | _ROUNDED).items():
    computes(_name, rounds=_name in _ROUNDED)(_applying(_function))
for _name, _function in _ORDERING.items():
    computes(_name)(unless_unordered(_applying(_function)))


@computes("Div")
def div_kernel(call: Call, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None  # Div truncates


@computes("Mod")
def mod_kernel(call: Call, a: Array, b: Array) -> Array | None:
    fmod = call.attr("fmod")
    if not b.all() or (a.dtype.kind == "f" and not fmod) or (fmod and np.any(abs(a.astype(float)) > 2**53)):
        return None
    result: Array = np.fmod(a, b) if fmod else np.mod(a, b)
    return result


@computes("Pow", rounds=True)
def pow_kernel(call: Call, x: Array, y: Array) -> Array | None:
    result: Array = np.power(x.astype(np.float64), y.astype(np.float64))
    exact = call.dtype.kind == "f" or ((result % 1 == 0) & (abs(result) < 2**31)).all()
    return result if exact else None


@infers("Identity")
def identity(call: Call) -> Fact:
    value = call.operand(0)
    return Fact(value.type if value else None, call.content())
