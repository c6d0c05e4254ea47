"""What the elementwise families share: shape inference, and tables of kernels and gradients."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Dim
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import put
from graph_builder.ops.registry import Compute, Trait, computes, declare, gradient_of, infers
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import Array

# By op type, the function that inference applies to the elements of a shape tensor, which are ints, bools or Dims.
OnSizes: TypeAlias = Mapping[str, Callable[..., Any]]
# `(op, dy, x, y)`: from the gradient of the output, the input and the output, to the gradient of the input.
UnaryGradient: TypeAlias = Callable[[Operators, Operand, Operand, Operand], Operand]


def are_equal(a: Any, b: Any) -> bool | None:
    return True if dims.same(a, b) else False if dims.differ(a, b) else None


def fitted(item: Any, elem_type: int) -> Any:
    """An element of a shape tensor, or None if it would overflow. Sizes are taken to fit in 32 bits."""
    limit = 2**31 if elem_type == TensorProto.INT32 else 2**63
    if isinstance(item, Dim):
        return item if len(str(item)) < 200 and all(abs(factor) < 2**31 for factor in item.terms.values()) else None
    return item if item is None or -limit <= item < limit else None


def _content(call: Call, on_sizes: OnSizes) -> Array | None:
    name = call.schema.name
    if name not in on_sizes or call.content() is None or call.attrs.get("fmod"):
        return None
    arrays = [array for index in range(len(call.inputs)) if (array := call.array(index)) is not None]
    if len(arrays) < len(call.inputs):
        return None
    spread = np.broadcast_arrays(*arrays)
    items = [
        None if None in column and name != "Where" else fitted(on_sizes[name](*column), call.elem_types[0])
        for column in zip(*(array.flat for array in spread), strict=True)
    ]
    return np.fromiter(items, object)


def unless_unordered(compute: Compute) -> Compute:
    """Makes a kernel decline empty arrays and NaN, for which runtimes give different maxima and minima."""
    return lambda call, *arrays: (
        compute(call, *arrays) if all(a is None or (a.size and (a == a).all()) for a in arrays) else None
    )


def infer_broadcast(call: Call, on_sizes: OnSizes) -> Fact:
    return call.result(broadcast_shapes(*call.shapes()), _content(call, on_sizes))


def declare_unary(op_types: str, on_sizes: OnSizes) -> None:
    """Gives the trait and the inference to these operators, whose names are separated by spaces."""
    declare(Trait.UNARY, *op_types.split())
    infers(*op_types.split())(lambda call: call.result(call.shape(), _content(call, on_sizes)))


def declare_broadcasting(op_types: str, on_sizes: OnSizes) -> None:
    """As `declare_unary`, for operators that broadcast their inputs."""
    declare(Trait.BROADCASTS, *op_types.split())
    infers(*op_types.split(), since=7)(lambda call: infer_broadcast(call, on_sizes))


def numpy_kernels(*, rounds: bool = False, ordered: bool = False, **functions: Callable[..., Any]) -> None:
    """Registers functions of the input arrays, by op type. With `ordered`, they decline NaN and empty arrays."""

    def kernel(call: Call, *arrays: Array) -> Any:
        return functions[call.schema.name](*arrays)

    computes(*functions, rounds=rounds)(unless_unordered(kernel) if ordered else kernel)


def unary_gradients(**rules: UnaryGradient) -> None:
    @gradient_of(*rules)
    def gradient(call: Backward, dy: Operand) -> Gradients:
        return rules[call.schema.name](call.op, dy, call.input(), call.output())


def operands_of(call: Call) -> list[Operand]:
    return [call.input(index) for index in range(len(call.inputs))]


def broadcast_from_an_axis(call: Call) -> None:
    """Before opset 7, the attributes `broadcast` and `axis` align the second input with the first."""
    call.attrs.pop("broadcast", None)
    axis = call.attrs.pop("axis", 1 if call.schema.name == "PRelu" else None)
    if axis is not None:
        rank, own = len(call.shape()), len(call.shape(1))
        if (spare := rank - axis % rank - own) > 0:
            put(call, call.schema.input(1).name, call.op.Unsqueeze(call.input(1), list(range(own, own + spare))))
