"""The Reduce operators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least
from graph_builder.errors import OpsetError
from graph_builder.ops.argument_rules import canonicalizes
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.elementwise import unless_unordered
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import again, axes_from_the_front, known, new_at, put
from graph_builder.ops.registry import (
    Compute,
    Layout,
    Results,
    Trait,
    body_of,
    computes,
    costs,
    declare,
    gradient_of,
    infers,
    layout_of,
    legalizes,
)
from graph_builder.ops.tensor_ops import only_where, product_of_others, spread, wide
from graph_builder.ops.trait_rules import reduced_axes, reduction_layout
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import Array, is_float, is_integer

_KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)
declare(Trait.REDUCES, *REDUCTIONS)
declare(Trait.IGNORES_SIGNED_ZERO, "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceSum", "ReduceMean")
declare(Trait.WIDENS, "ReduceMax", "ReduceMin")
declare(Trait.SINGULAR | Trait.LOGARITHMIC, "ReduceLogSum")
declare(Trait.GROWS, "ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2")
declare(Trait.KEEPS_SINGLE_ELEMENT, "ReduceSum", "ReduceMean", "ReduceProd")
new_at(11, *REDUCTIONS)(axes_from_the_front)
_MOST_HALVINGS = 32
_ON_SIZES: dict[str, Callable[[Any], Any]] = {
    "ReduceProd": math.prod,
    "ReduceSum": sum,
    "ReduceMax": lambda items: dims.maximum(*items),
    "ReduceMin": lambda items: dims.minimum(*items),
}


@infers(*REDUCTIONS)
def reduce(call: Call) -> Fact:
    source, given, keep = call.operand(0), call.sizes("axes"), call.attr("keepdims")
    if not given and call.attr("noop_with_empty_axes"):
        return call.result(call.shape())
    if not given and not keep and source and source.shape is None:
        return call.result([])
    shape = call.shape()
    if given and not all(isinstance(axis, int) for axis in given):
        return call.result([None] * (len(shape) - (0 if keep else len(given))))
    axes = {call.axis(len(shape), axis) for axis in given or range(len(shape))}
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]
    items, combine = call.content(), _ON_SIZES.get(call.schema.name)
    small = items and all(isinstance(item, dims.Dim) or (type(item) is int and abs(item) < 2**15) for item in items)
    total = combine(items) if combine and small and len(axes) == len(shape) else None
    return call.result(sizes, None if total is None or (isinstance(total, int) and abs(total) >= 2**31) else (total,))


@canonicalizes(*REDUCTIONS)
def no_empty_attribute(call: Call) -> None:
    if call.attrs.get("axes") == ():
        del call.attrs["axes"]


@new_at(13, "ReduceSum")
@new_at(18, *(name for name in REDUCTIONS if name != "ReduceSum"))
def reduce_nothing(call: Call) -> Results:
    """Even along no axis, some reductions square their input or take its logarithm."""
    if (axes := call.operand("axes")) and dims.same(axes.shape, (0,)):
        put(call, "axes", None)
    if not call.attrs.pop("noop_with_empty_axes", 0) or call.operand("axes"):
        return None
    return call.op.one(call.schema.name, call.op.Unsqueeze(call.input(), [0]), axes=[0], keepdims=0)


@body_of("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
def by_a_plain_sum(call: Call) -> Results:
    """onnx's own bodies overflow in integers where the kernels do not, and take the root of float64 in float32."""
    op, x = call.op, call.input()
    if is_integer(x.elem_type):
        _check_known_axes(call)
    if call.schema.name != "ReduceL2" or x.elem_type != TensorProto.DOUBLE:
        return None
    return op.Sqrt(op.ReduceSum(x * x, call.optional("axes"), **call.attrs))


@body_of("ReduceMean")
def mean_of_integers(call: Call) -> Results:
    op, x = call.op, call.input()
    if x.elem_type != TensorProto.INT64:
        return None
    total = op.ReduceSum(x, call.optional("axes"), **call.attrs)
    return total / op.Max(op.Size(x) / op.Max(op.Size(total), 1), 1)


@body_of("ReduceProd")
def product_by_halving(call: Call) -> Results:
    """A tree reduction. It has enough levels for any size that is not known, and the last ones cost little."""
    op, x = call.op, call.input()
    if x.elem_type != TensorProto.DOUBLE:
        return None
    axes, sizes = reduced_axes(call), x.shape
    for axis in axes:
        size, pads = sizes[axis], [int(each == len(sizes) + axis) for each in range(2 * len(sizes))]
        x = x if at_least(size, 1) else op.Pad(x, pads, 1)
        for _ in range(max(size - 1, 0).bit_length() if isinstance(size, int) else _MOST_HALVINGS):
            x = op.Pad(x, pads, 1)
            x = op.Slice(x, [0], [-1], [axis], [2]) * op.Slice(x, [1], [2**62], [axis], [2])
    keeps = call.attr("keepdims")
    return x.reshape(*(1 if axis in axes else size for axis, size in enumerate(sizes) if keeps or axis not in axes))


def _check_known_axes(call: Call) -> None:
    if call.op.opset < 18 and call.operand("axes") and known(call, "axes") is None:
        raise OpsetError("axes that are known only when the model runs need opset 18.")


@legalizes("ReduceLogSumExp")
def has_a_kernel(call: Call, has_kernel: bool) -> bool:
    """Without one, runtimes take onnx's body, which overflows."""
    return has_kernel


@body_of("ReduceLogSumExp")
def log_sum_exp(call: Call) -> Results:
    """onnx's own body overflows, since it does not subtract the maximum first."""
    _check_known_axes(call)
    op, x, axes = call.op, call.input(), call.optional("axes")
    if not is_float(x.elem_type):
        return None
    top = op.ReduceMax(x, axes, **call.attrs | {"keepdims": 1})
    shift = op.Where(op.Abs(top) < math.inf, top, 0)
    return op.Log(op.ReduceSum(op.Exp(x - shift), axes, **call.attrs)) + op.ReduceSum(shift, axes, **call.attrs)


@new_at(12, "ReduceMax", "ReduceMin")
def extremes_of_int8(call: Call) -> Results:
    """The extreme of no elements is a limit of the type, which a cast from a wider type would wrap around."""
    x, shape = call.input(), call.input().value.shape or [None]
    if x.elem_type != TensorProto.INT8 or all(size is not None and at_least(size, 1) for size in shape):
        return None
    wider = again(call, x.cast(TensorProto.INT32), axes=call.get("axes"))
    return call.op.Clip(wider, -128, 127).cast(x.elem_type)


def _reducing(function: Callable[..., Any], floats_only: bool = False) -> Compute:
    def kernel(call: Call, x: Array, *rest: Array) -> Array | None:
        axes = tuple(call.get("axes", ()))
        if (not axes and call.attr("noop_with_empty_axes")) or not x.size or (floats_only and call.dtype.kind != "f"):
            return None
        result: Array = function(x.astype(np.float64), axis=axes or None, keepdims=bool(call.attr("keepdims")))
        if call.dtype.kind in "fb":
            return result
        largest = max(np.abs(x, dtype=np.float64).sum(), np.max(abs(result)))
        return result if largest < min(2**53, np.iinfo(call.dtype).max) else None

    return kernel


computes("ReduceMax")(unless_unordered(_reducing(np.max)))
computes("ReduceMin")(unless_unordered(_reducing(np.min)))
computes("ReduceSum", rounds=True)(_reducing(np.sum))
computes("ReduceProd", rounds=True)(_reducing(np.prod))
computes("ReduceMean", rounds=True)(_reducing(np.mean, floats_only=True))
computes("ReduceL2", rounds=True)(_reducing(lambda x, **where: np.sqrt(np.sum(x * x, **where)), floats_only=True))


@costs(*REDUCTIONS)
def one_for_each_input_element(call: Call) -> Size:
    return math.prod(call.shape())


def _axes_of(call: Call) -> list[int] | Operand:
    try:
        return reduced_axes(call)
    except UnknownError:
        if call.input().value.shape is None and not call.sizes("axes"):
            return call.op.Range(0, call.op.Size(call.op.Shape(call.input())), 1)
        return call.optional("axes") or list(call.attr("axes"))


def _total(call: Call, x: Operand) -> Operand:
    """The sum along the same axes, which stay."""
    axes = _axes_of(call)
    return call.op.ReduceSum(x, axes=axes) if axes else x


def _kept(call: Call, y: Operand) -> Operand:
    """What has the shape of the result, as it is with `keepdims`."""
    axes = _axes_of(call)
    return y if call.attr("keepdims") or not axes or y.value.shape == () else call.op.Unsqueeze(y, axes)


def _for_each(call: Call, dy: Operand) -> Operand:
    x = call.input()
    return (
        call.op.Expand(dy, call.op.Shape(x)) if x.value.shape is None or dy.value.shape is None else spread(dy, x.shape)
    )


@gradient_of("ReduceSum")
def reduce_sum_gradient(call: Backward, dy: Operand) -> Gradients:
    return _for_each(call, _kept(call, dy))


@gradient_of("ReduceMean")
def reduce_mean_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x, axes = call.op, call.input(), _axes_of(call)
    if isinstance(axes, list) and x.value.shape is not None:
        count = op.literal(math.prod(x.shape[axis] for axis in axes), wide(dy).elem_type)
    else:
        count = (op.Size(x) / op.Max(op.Size(dy), 1)).cast(wide(dy).elem_type)
    return _for_each(call, _kept(call, (wide(dy) / count).cast(dy.elem_type)))


@gradient_of("ReduceMax", "ReduceMin")
def reduce_extreme_gradient(call: Backward, dy: Operand) -> Gradients:
    """Elements that tie share the gradient."""
    ties = call.op.Equal(call.input(), _kept(call, call.output()))
    return only_where(ties, (wide(_kept(call, dy)) / _total(call, wide(ties.cast(dy.elem_type)))).cast(dy.elem_type))


@gradient_of("ReduceL1")
def reduce_l1_gradient(call: Backward, dy: Operand) -> Gradients:
    return _kept(call, dy) * call.op.Sign(call.input())


@gradient_of("ReduceL2")
def reduce_l2_gradient(call: Backward, dy: Operand) -> Gradients:
    norm = _kept(call, call.output())
    return _kept(call, dy) * (call.input() / call.op.Where(norm > 0, norm, math.inf))


@gradient_of("ReduceSumSquare")
def reduce_sum_square_gradient(call: Backward, dy: Operand) -> Gradients:
    return _kept(call, dy * 2) * call.input()


@gradient_of("ReduceLogSum")
def reduce_log_sum_gradient(call: Backward, dy: Operand) -> Gradients:
    return _for_each(call, _kept(call, dy) / _total(call, call.input()))


@gradient_of("ReduceLogSumExp")
def reduce_log_sum_exp_gradient(call: Backward, dy: Operand) -> Gradients:
    """The weights are divided by their sum, which makes up for the rounding of a large result."""
    weights = call.op.Exp(call.input() - _kept(call, call.output()))
    return weights * (_kept(call, dy) / _total(call, weights))


@gradient_of("ReduceProd")
def reduce_prod_gradient(call: Backward, dy: Operand) -> Gradients:
    axes = _axes_of(call)
    if not axes:
        return dy
    product = partial(call.op.ReduceProd, axes=axes)
    return _kept(call, dy) * product_of_others(call.input(), product, partial(_total, call))


@layout_of("ReduceMax", "ReduceMin", "ReduceLogSumExp")
def layout_of_integers(call: Call) -> Layout | None:
    """In runtimes, the maximum of floats with a NaN among them depends on the order of the elements."""
    return reduction_layout(call) if is_integer(call.input_type(0)) else None
