"""For single ops, the calls that mean the same at an older opset, where no function body of onnx says it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim, at_least, differ
from graph_builder.emit.draft import Draft
from graph_builder.emit.literals import input_values
from graph_builder.emit.signature import Arguments, check_complete, fit, static_value
from graph_builder.emit.sizes import axis_size
from graph_builder.errors import ShapeError
from graph_builder.ir.value import Value
from graph_builder.ops.axes import normalize_axes, normalize_axis
from graph_builder.ops.reductions import REDUCTIONS
from graph_builder.schemas import Schema, history
from graph_builder.tensors import Tensor
from graph_builder.types import TensorType

Lowering = Callable[["Draft", Schema, Arguments, int], Sequence[Value] | None]
LOWERINGS: dict[str, Lowering] = {}


def _lowers(*op_types: str) -> Callable[[Lowering], Lowering]:
    """A lowering returns the call's results, or else adjusts the arguments and returns None."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register


def _data(emitter: Draft, schema: Schema, call: Arguments) -> Value:
    """The first input, as a value."""
    check_complete(schema, Arguments(call.operands, dict.fromkeys(schema.attributes)))
    call.operands[0] = value = input_values(emitter, schema, call.operands[:1])[0]
    assert value is not None
    return value


@_lowers("Shape")
def _shape_range(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    if not call.newer:
        return None
    bounds = [call.newer.get("start", 0)], [call.newer.get("end", np.iinfo(np.int64).max)]
    return [emitter.op("Slice", emitter.op("Shape", *call.operands), *bounds)]


@_lowers("Swish")
def _swish(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """onnxruntime has no kernel for it, and can use its function body only at the opset that it came with."""
    if emitter.opset <= schema.since or count != 1:
        return None
    x, alpha = _data(emitter, schema, call), call.attrs.get("alpha", 1.0)
    emitter.expansions += 1
    return [emitter.op("Mul", x, emitter.op("Sigmoid", x if alpha == 1 else emitter.op("Mul", x, alpha)))]


@_lowers("Split")
def _split_evenly(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    if len(call.operands) > 1 or "split" in call.attrs:
        return
    if schema.since >= 18:
        call.attrs.setdefault("num_outputs", count)
        return
    if count < 1 or call.newer.get("num_outputs", count) != count:
        return
    x, axis = _data(emitter, schema, call), call.attrs.get("axis", 0)
    total: Any = None if x.shape is None else x.shape[normalize_axis(axis, len(x.shape))]
    # Without `num_outputs`, the call is also the older Split, which is kept wherever its parts may be equal.
    is_explicit = call.newer.pop("num_outputs", None)
    if total is not None and (total % count == 0 or not (is_explicit or differ(total % count, 0))):
        return
    if total is not None:
        size = (total + count - 1) // count
        parts = [size] * (count - 1) + [total - size * (count - 1)]
    elif is_explicit:
        total = axis_size(emitter, x, axis, rank=1)
        chunk = emitter.op("Div", emitter.op("Add", total, count - 1), count)
        parts = [chunk] * (count - 1) + [emitter.op("Sub", total, emitter.op("Mul", chunk, count - 1))]
    else:
        return
    vars(call).update(vars(fit(schema, call.operands, call.attrs | {"split": parts})))


@_lowers("Reshape")
def _reshape_without_allowzero(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """Without `allowzero`, a 0 copies an axis. A symbolic size is taken not to be 0: the manual lists this limit."""
    if not call.newer or len(call.operands) < 2:
        return None
    x, target = input_values(emitter, schema, call.operands)
    assert x is not None
    assert target is not None
    sizes = target.content
    if sizes is None or None in sizes:
        return None
    emitter.inference.rule_facts(history("", "Reshape")[-1], (x, target), {"allowzero": 1}, count)
    if any(size == 0 and (x.shape or ())[axis : axis + 1] != (0,) for axis, size in enumerate(sizes)):
        zeros = emitter.op("ConstantOfShape", target)  # an empty tensor has nothing but its shape
        return [emitter.cast(zeros, x.elem_type)] if x.elem_type and -1 not in sizes else None
    result = emitter.op("Reshape", x, target)
    if any(isinstance(size, Dim) for size in sizes) and all(at_least(size, 0) for size in sizes):
        emitter.with_type_stated(result, TensorType(x.elem_type, sizes))
    return [result]


@_lowers(*REDUCTIONS)
def _reduce_nothing(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    if "axes" not in schema.attributes:
        return None
    if call.attrs.get("axes") == ():
        del call.attrs["axes"]
    if "axes" in call.newer or not call.newer.pop("noop_with_empty_axes", 0) or "axes" in call.attrs:
        return None
    lone = emitter.op("Unsqueeze", _data(emitter, schema, call), [0])
    return [emitter.op(schema.name, lone, axes=[0], keepdims=0)]


@_lowers("Pad")
def _pad_all_axes(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    if "axes" not in call.newer or len(call.operands) < 2:
        return
    shape, axes, pads = _data(emitter, schema, call).shape, static_value(call.newer["axes"]), call.operands[1]
    if shape is not None and axes is not None:
        listed = normalize_axes(np.ravel(axes).tolist(), len(shape))
        picks = [
            listed.index(axis) + side if axis in listed else -1
            for side in (0, len(listed))
            for axis in range(len(shape))
        ]
        known = pads if isinstance(pads, (list, tuple)) else static_value(pads)
        if known is None:
            call.operands[1] = emitter.op("Gather", emitter.op("Concat", pads, [0], axis=0), picks)
        else:
            call.operands[1] = [[*known, 0][pick] for pick in picks]
        del call.newer["axes"]


@_lowers("Resize")
def _resize_all_axes(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    if "axes" not in call.newer or (call.operands[1:2] and call.operands[1] is not None):
        return
    shape, given = _data(emitter, schema, call).shape, call.operands[-1]
    known = (
        given
        if isinstance(given, (list, tuple))
        else given.content
        if isinstance(given, Value) and given.content
        else static_value(given)
    )
    if shape is not None and known is not None and len(call.operands) > 2 and None not in list(known):
        full: list[Any] = list(shape) if len(call.operands) == 4 else [1.0] * len(shape)
        for axis, item in zip(normalize_axes(call.newer.pop("axes"), len(shape)), known, strict=False):
            full[axis] = item
        call.operands[-1] = full


@_lowers("AveragePool", "LpPool")
def _pool_without_dilations(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    if "dilations" in call.newer and np.all(np.equal(call.newer["dilations"], 1)):
        del call.newer["dilations"]


@_lowers("MeanVarianceNormalization")
def _default_axes(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    """onnx's checker refuses the op unless its axes are spelled out."""
    call.attrs.setdefault("axes", schema.default("axes"))


@_lowers("ConstantOfShape")
def _fill_as_vector(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    if isinstance(fill := call.attrs.get("value"), Tensor) and fill.shape != (1,):
        if fill.size != 1:
            raise ShapeError(f"the attribute 'value' must have one element, not {fill.size}.")
        call.attrs["value"] = Tensor(fill.numpy().reshape(1))


@_lowers("GridSample")
def _grid_sample_modes(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    mode = call.attrs.get("mode")
    if mode in ("linear", "cubic", "bilinear", "bicubic"):
        call.attrs["mode"] = "bi" * (schema.since < 20) + mode.removeprefix("bi")


@_lowers("RoiAlign")
def _roi_align_modes(emitter: Draft, schema: Schema, call: Arguments, count: int) -> None:
    """Version 10 has no attribute for it, and always behaves as "output_half_pixel"."""
    name = "coordinate_transformation_mode"
    if call.newer.get(name) == "output_half_pixel":
        del call.newer[name]


@_lowers("LayerNormalization")
def _layer_normalization(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """onnx's own body takes the variance as E[x²] - E[x]², which loses its digits where the mean is large."""
    if emitter.opset >= schema.since:
        return None
    check_complete(schema, call)
    inputs = input_values(emitter, schema, call.operands)
    x, scale, *bias = inputs
    if x is None or not x.elem_type:
        return None
    emitter.inference.rule_facts(schema, inputs, call.attrs, count)
    axis, op = call.attrs.get("axis", -1), emitter.op
    if axis >= 0 and x.shape is None:
        return None
    axes = list(range(axis - len(x.shape or ()) if axis >= 0 else axis, 0))
    stash_type = call.attrs.get("stash_type", TensorProto.FLOAT)
    stashed = emitter.cast(x, x.elem_type if x.elem_type == TensorProto.DOUBLE else stash_type)
    mean = op("ReduceMean", stashed, axes=axes)
    centered = op("Sub", stashed, mean)
    variance = op("ReduceMean", op("Mul", centered, centered), axes=axes)
    deviation = op("Sqrt", op("Add", variance, call.attrs.get("epsilon", 1e-5)))
    y = op("Mul", emitter.cast(op("Div", centered, deviation), x.elem_type), scale)
    emitter.expansions += 1
    statistics = [emitter.cast(value, stash_type) for value in (mean, op("Reciprocal", deviation))]
    return [op("Add", y, *bias) if bias else y, *statistics][:count]
