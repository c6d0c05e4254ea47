"""Matrix multiplications: MatMul, its integer forms, and Gemm."""

import math
from collections.abc import Iterator
from functools import partial

from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.ops.axes import Sizes, broadcast_shapes, check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.elementwise import broadcast_from_an_axis
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, new_at, put
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    computes,
    costs,
    declare,
    decomposes,
    gradient_of,
    infers,
    weights_of,
)
from graph_builder.ops.tensor_ops import sum_to, swap_last
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.IGNORES_SIGNED_ZERO, "MatMul", "Gemm")
gone_at(7, "Gemm")(broadcast_from_an_axis)


@infers("MatMul")
def matmul(call: Call) -> Fact:
    a, b = call.ranked(0, 1, math.inf), call.ranked(1, 1, math.inf)
    same_size([a[-1], b[-2 if len(b) > 1 else 0]], "the inner sizes")
    return call.result([*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())])


@computes("MatMul", rounds=True)
def matmul_kernel(call: Call, a: Array, b: Array) -> Array:
    return a @ b


@costs("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul_cost(call: Call) -> Size:
    return 2 * math.prod(call.output_shape()) * call.shape()[-1]


@infers("Gemm", since=7)
def gemm(call: Call) -> Fact:
    a = call.ranked(0, 2) if call.schema.since < 29 else call.ranked(0, 1, math.inf)
    *rows, inner_a = (*a[:-2], *a[-2:][::-1]) if call.attr("transA") else a
    inner_b, columns = call.ranked(1, 2)[:: -1 if call.attr("transB") else 1]
    same_size([inner_a, inner_b], "the inner sizes")
    if call.operand(2):
        check_broadcasts_into(call.shape(2), (*rows, columns), "C")
    return call.result([*rows, columns])


@computes("Gemm", rounds=True)
def gemm_kernel(call: Call, a: Array, b: Array, c: Array | None = None) -> Array | None:
    a = a.mT if call.attr("transA") else a
    result: Array = call.attr("alpha") * (a @ (b.T if call.attr("transB") else b))
    if c is not None and call.attr("beta"):
        result = result + call.attr("beta") * c
    return result if call.dtype.kind == "f" else None


@new_at(11, "Gemm")
def required_bias(call: Call) -> None:
    if not call.operand("C"):
        put(call, "C", call.op.literal([0], call.input_type(0)))


@new_at(29, "Gemm")
def only_matrices(call: Call) -> Results:
    a, b, c, rank = call.input(), call.input(1), call.optional("C"), len(call.shape())
    if rank == 2:
        return None
    if call.attr("transA") and rank > 1:
        a = a.transpose(*range(rank - 2), rank - 1, rank - 2)
    y, alpha, beta = a @ (b.transpose(1, 0) if call.attr("transB") else b), call.attr("alpha"), call.attr("beta")
    y = y if alpha == 1 else y * alpha
    return y if c is None or not beta else y + (c if beta == 1 else c * beta)


@costs("Gemm")
def gemm_cost(call: Call) -> Size:
    inner = call.shape(1)[-1 if call.attr("transB") else 0]
    return math.prod(call.output_shape()) * (2 * inner + bool(call.operand(2)))


def _as_matrices(a: Sizes, b: Sizes) -> tuple[Sizes, Sizes]:
    return (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b


@gradient_of("MatMul")
def matmul_gradient(call: Backward, dy: Operand) -> Gradients:
    left, right = _as_matrices(call.shape(0), call.shape(1))
    a, b = call.input(0).reshape(*left), call.input(1).reshape(*right)
    dy = dy.reshape(*dy.shape[: max(len(left), len(right)) - 2], left[-2], right[-1])
    da = sum_to(dy @ swap_last(b), left).reshape(*call.shape(0)) if call.wants(0) else None
    if not call.wants(1):
        return da
    if len(right) == 2:  # one MatMul for the whole batch, and no sum after it
        rows = math.prod(left[:-1])
        a, dy = a.reshape(rows, left[-1]), dy.reshape(rows, right[-1])
    return [da, sum_to(swap_last(a) @ dy, right).reshape(*call.shape(1))]


@batching_of("MatMul")
def batched_matmul(call: Batch) -> Results:
    (left, right), size = _as_matrices(call.shape(0), call.shape(1)), call.size
    if not call.is_batched(1) and len(right) == 2:
        return call.rows(0) @ call.input(1)
    if not call.is_batched(0) and len(left) == 2 and len(call.shape(1)) == 1:
        return call.rows(1) @ (swap_last(call.input(0)) if len(call.shape(0)) == 2 else call.input(0))
    rank = max(len(left), len(right))
    a, b = (
        call.rows(index).reshape(size, *[1] * (rank - len(shape)), *shape)
        if call.is_batched(index)
        else call.input(index).reshape(*shape)
        for index, shape in enumerate((left, right))
    )
    return (a @ b).reshape(size, *call.output_shape())


@batch_axes_of("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul_axes(call: Call) -> Iterator[BatchAxis]:
    """The axes of the batch, and then the rows and the columns."""
    second = 3 if call.schema.name == "QLinearMatMul" else 1
    if any(
        value and not dims.same(math.prod(call.shape(i)), 1)
        for i, value in enumerate(call.inputs)
        if i not in (0, second)
    ):
        return
    a, b, gap = len(call.shape(0)), len(call.shape(second)), [None] * (second - 1)
    batch = max(a, b, 2) - 2
    for axis in range(batch):
        yield BatchAxis([axis - batch - 2 + a, *gap, axis - batch - 2 + b], [axis], broadcasts=(0, second))
    if a > 1:
        yield BatchAxis([a - 2], [batch])
    if b > 1:
        yield BatchAxis([None, *gap, b - 1], [batch + (a > 1)])


@decomposes("MatMulInteger")
def integer_matmul_in_double(call: Call) -> Results:
    """float64 holds each sum exactly, and runtimes multiply it much faster than integers."""
    if len((call.operand(2) and call.shape(2)) or ()) > 0 and not dims.same(math.prod(call.shape(2)), 1):
        return None
    a, b = (call.input(index).cast(TensorProto.DOUBLE) for index in range(2))
    a, b = (x - zero.cast(x.elem_type) if (zero := call.optional(2 + index)) else x for index, x in enumerate((a, b)))
    return (a @ b).cast(TensorProto.INT64).cast(TensorProto.INT32)  # past int32, it wraps around


@gradient_of("Gemm")
def gemm_gradient(call: Backward, dy: Operand) -> Gradients:
    a, b, trans_a, trans_b = call.input(0), call.input(1), call.attr("transA"), call.attr("transB")
    product = partial(call.op.Gemm, alpha=call.attrs.get("alpha"))
    da = product(b, dy, transA=trans_b, transB=1) if trans_a else product(dy, b, transB=int(not trans_b))
    db = product(dy, a, transA=1, transB=trans_a) if trans_b else product(a, dy, transA=int(not trans_a))
    return [da, db, _times(sum_to(dy, call.shape(2)), call.attr("beta")) if call.wants(2) else None]


def _times(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else x * factor


@batch_axes_of("Gemm")
def rows_and_columns(call: Call) -> Iterator[BatchAxis]:
    bias = len(call.shape(2)) if call.operand(2) else 0
    yield BatchAxis([int(bool(call.attr("transA"))), None, bias - 2], [0], broadcasts=[2])
    yield BatchAxis([None, int(not call.attr("transB")), bias - 1], [1], broadcasts=[2])


@decomposes("Gemm")
def gemm_as_matmul(call: Call) -> Results:
    a, b = (swap_last(call.input(name)) if call.attr(f"trans{name}") else call.input(name) for name in "AB")
    product, bias = _times(a @ b, call.attr("alpha")), call.optional(2)
    return product if bias is None else product + _times(bias, call.attr("beta"))


@weights_of("MatMul")
def matmul_weights(call: Call) -> dict[int, int]:
    return {1: -1, 0: -2}


@weights_of("Gemm")
def gemm_weights(call: Call) -> dict[int, int]:
    return {1: 0 if call.attr("transB") else 1, 0: 1 if call.attr("transA") else 0}
