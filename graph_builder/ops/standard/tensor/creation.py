"""Constant, ConstantOfShape, EyeLike and Range, which create tensors, and Shape and Size."""

import math

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least, differ
from graph_builder.errors import DTypeError, ShapeError, SignatureError
from graph_builder.ir.constants import constant_attribute
from graph_builder.ops.argument_rules import canonicalizes
from graph_builder.ops.call import EXACT_TYPES, MAX_CONTENT, Call, Fact, content_of
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import (
    filled,
    new_at,
)
from graph_builder.ops.registry import (
    Results,
    Trait,
    batching_of,
    body_of,
    computes,
    costs,
    declare,
    gradient_of,
    infers,
)
from graph_builder.ops.size_arguments import is_small, output_sizes, target_sizes
from graph_builder.ops.tensor_ops import full, iota, spread, sum_to
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import Array, elem_name, is_float

declare(Trait.MOVES, "ConstantOfShape")
declare(Trait.SHAPE_ONLY | Trait.IGNORES_SIGNED_ZERO, "Shape", "Size")
declare(Trait.DISCONTINUOUS, "Range")
declare(Trait.WIDENS, "Range")


@infers("Constant")
def constant(call: Call) -> Fact:
    tensor = constant_attribute(call.attrs)
    if tensor is None:
        raise SignatureError("it takes exactly one attribute, such as value=.")
    content = None if isinstance(tensor, SparseTensor) else content_of(tensor)
    # The memo would keep a weight alive, and would take -0.0 for 0.0.
    call.memoizable = content is not None and call.attrs.keys().isdisjoint(("value_float", "value_floats"))
    return Fact(tensor.type, content)


@new_at(12, "Constant")
def only_tensors(call: Call) -> None:
    tensor = constant_attribute(call.attrs)
    if tensor and not isinstance(tensor, SparseTensor):
        call.attrs = {"value": tensor}


@new_at(11, "Constant")
def only_dense_tensors(call: Call) -> None:
    if "sparse_value" in call.attrs:
        call.attrs = {"value": Tensor(call.attrs["sparse_value"].numpy())}


@new_at(9, "Constant")
def only_floats(call: Call) -> Results:
    tensor = constant_attribute(call.attrs)
    return call.op.literal(tensor) if tensor and not is_float(tensor.elem_type) else None


@infers("ConstantOfShape")
def constant_of_shape(call: Call) -> Fact:
    fill = call.attrs.get("value")
    elem_type = fill.elem_type if fill else TensorProto.FLOAT
    if fill and fill.size != 1:
        raise ShapeError(f"value must have one element, not {fill.size}.")
    if elem_type not in call.schema.output(0).elem_types:
        raise DTypeError(f"it cannot make {elem_name(elem_type)} at this opset.")
    shape = target_sizes(call, "input")
    one = content_of(fill) if fill and elem_type in EXACT_TYPES and is_small(shape) else None
    return call.result(shape, one and one * math.prod(shape), elem_type=elem_type)


@computes("ConstantOfShape")
def constant_of_shape_kernel(call: Call, shape: Array) -> Array:
    return np.broadcast_to(call.attrs["value"].numpy().reshape(()) if call.attrs else 0, output_sizes(call))


@canonicalizes("ConstantOfShape")
def fill_as_vector(call: Call) -> None:
    if isinstance(fill := call.attrs.get("value"), Tensor) and fill.shape != (1,):
        if fill.size != 1:
            raise ShapeError(f"the attribute 'value' must have one element, not {fill.size}.")
        call.attrs["value"] = Tensor(fill.numpy().reshape(1))


@body_of("ConstantOfShape")
def expanded_fill(call: Call) -> Results:
    fill = call.attr("value")
    return call.op.Expand(fill.numpy().reshape(()) if fill else np.zeros((), np.float32), call.input())


@computes("EyeLike")
def eye_kernel(call: Call, x: Array) -> Array:
    return np.eye(x.shape[0], x.shape[1], call.attr("k"))


@costs("Constant", "Shape", "Size")
def no_arithmetic(call: Call) -> Size:
    return 0


@infers("Shape")
def shape_of(call: Call) -> Fact:
    sizes = call.shape()[call.attr("start") : call.attr("end")]
    return call.result([len(sizes)], sizes)


@new_at(15, "Shape")
def sliced_shape(call: Call) -> Results:
    start, end = call.attr("start"), call.attr("end", np.iinfo(np.int64).max)
    if not start and "end" not in call.attrs:
        return None
    return call.op.Slice(call.op.Shape(call.input()), [start], [end])


@infers("Size")
def element_count(call: Call) -> Fact:
    return call.result([], (math.prod(call.shape()),))


@infers("Range")
def range_of(call: Call) -> Fact:
    if any(differ(math.prod(shape), 1) for shape in call.shapes()):
        raise ShapeError("start, limit and delta must be scalars.")
    start, limit, delta = ((call.content(index) or (None,))[0] for index in range(3))
    if dims.same(delta, 0):
        raise ShapeError("delta cannot be 0.")
    if start is None or limit is None or delta is None:
        return call.result([None])
    if isinstance(delta, float):
        steps = (limit - start) / delta
        # Runtimes differ in the precision that they divide in, which matters next to a whole number.
        clear = math.isfinite(steps) and (
            all(map(float.is_integer, (start, limit, delta))) or abs(steps - round(steps)) > 1e-3
        )
        return call.result([max(math.ceil(steps), 0) if clear and abs(steps) < 2**14 else None])
    if at_least(delta, 0):
        length = dims.maximum((limit - start + delta - 1) // delta, 0)
    elif at_least(0, delta):
        length = dims.maximum((start - limit - delta - 1) // -delta, 0)
    else:
        return call.result([None])
    listed = isinstance(length, int) and length <= MAX_CONTENT
    return call.result([length], tuple(start + delta * step for step in range(length)) if listed else None)


@computes("Range")
def range_kernel(call: Call, start: Array, limit: Array, delta: Array) -> Array | None:
    first, step = start.item(), delta.item()
    # With fractions, it matters whether a runtime multiplies or adds up.
    is_exact = first * 8 % 1 == step * 8 % 1 == 0 and abs(first) < 2**19
    return first + step * np.arange(output_sizes(call)[0]) if is_exact else None


@body_of("Range")
def range_by_counting(call: Call) -> Results:
    """The indices that NonZero finds in a vector of ones are 0, 1, 2 and so on. onnx's own body is a Loop."""
    op, (start, limit, delta) = call.op, map(call.input, range(3))
    steps = op.Ceil((limit - start).cast(TensorProto.DOUBLE) / delta.cast(TensorProto.DOUBLE))
    ones = filled(op.Reshape(op.Max(steps, 0).cast(TensorProto.INT64), [1]), True, TensorProto.BOOL)
    return start + delta * op.Squeeze(op.NonZero(ones), [0]).cast(start.elem_type)


declare(Trait.ZERO_GRADIENT, "EyeLike")


@batching_of("EyeLike")
def batched_eye(call: Batch) -> Results:
    (eye,) = call.again(full(call.op, call.shape(), 0, call.input_type(0)))
    return spread(eye, (call.size, *call.shape()))


@gradient_of("Range")
def range_gradient(call: Backward, dy: Operand) -> Gradients:
    steps = iota(call.op, dy.shape[0]).cast(dy.elem_type)
    return [sum_to(dy, call.shape(0)), None, sum_to(dy * steps, call.shape(2))]
