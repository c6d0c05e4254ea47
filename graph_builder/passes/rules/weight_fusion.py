"""Folds scales, biases, batch normalization and padding into convolutions and matrix multiplications.

Only in single and double precision, where rounding the new weights costs no more than the ops themselves did.
"""

from itertools import permutations
from typing import Any

import numpy as np

from graph_builder.dims import known_in, same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.passes.context import Context
from graph_builder.passes.queries import (
    fill_of,
    inputs_of,
    ints_of,
    is_exclusive,
    like_node,
    made_by,
    small_constant,
)
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import may_be_filled, reads_a_constant
from graph_builder.passes.rules.typed_op import op
from graph_builder.types import Array, DType

_BIASED = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization")
_LAYERS = (*_BIASED, "MatMul")
_MOST_CANCELLED = 1e3
_MOST_GAIN = 1e8  # of a layer's sums over its inputs, so that inputs up to 1e30 overflow neither before nor after
_LARGEST_BIAS = 1e4  # that a factor may bring about; where the sum cancels it, only its rounding error is left


def _is_precise(x: Var) -> bool:
    return x.dtype is not None and x.dtype.kind == "f" and x.dtype.itemsize >= 4


def _channel_axis(y: Var) -> int:
    return -1 if made_by(y, "MatMul") else 1


def _per_channel(y: Var, operand: Var) -> Array | None:
    """A constant as one number for each channel of `y`, if that is all that it varies by."""
    array = small_constant(operand)
    if array is None or y.ndim is None or y.ndim < max(array.ndim, 2):
        return None
    axis = _channel_axis(y)
    channels, sizes = y.shape[axis], [1] * (y.ndim - array.ndim) + list(array.shape)
    fits = isinstance(channels, int) and same(array.size, sizes[axis]) and known_in(sizes[axis], (1, channels))
    return np.broadcast_to(array.ravel(), channels).astype(np.float64) if fits else None


def _fold_affine(context: Context, y: Var, scale: Array | None, shift: Array | None) -> Var | None:
    """The layer that computes `y`, changed to give `y * scale + shift`."""
    node = made_by(y, *_LAYERS)
    if node is None or len(node.outputs) > 1 or not is_exclusive(y) or not _is_precise(y):
        return None
    # Infinite inputs tell a factor of 0 inside a sum from one outside it.
    if (scale is not None and not (np.isfinite(scale).all() and scale.all())) or (
        shift is not None and not np.isfinite(shift).all()
    ):
        return None
    operands: list[Any] = [*inputs_of(y, node), None]
    x, weight, bias, *rest = operands[: max(len(node.inputs), 3)]
    attrs, model = dict(node.attrs), emitter_of(y).model
    changed = [each for each in (weight if scale is not None else None, bias) if each is not None]
    tensors = [model.constant(each.value) for each in changed]
    if (
        not all(tensors)
        or (node.op_type == "MatMul" and (shift is not None or weight.ndim != 2))
        or not attrs.get("spatial", 1)
    ):
        return None
    size = sum(tensor.nbytes for tensor in tensors if tensor)
    if bias is not None and same(bias.shape[1:], (1,)):  # a Gemm's column of biases would become a whole matrix
        size += bias.constant.nbytes * max(each.size for each in (scale, shift) if each is not None)
    if not context.budget.grant([each.value for each in changed], size, [node]):
        return None
    offset = None if bias is None else bias.constant.astype(np.float64) * attrs.pop("beta", 1.0)
    if scale is not None:
        old = weight.constant
        new = _scaled_weight(node.op_type, attrs, old, scale)
        if not _has_room(old, new, scale.size, attrs.get("alpha", 1.0)) or _inflates(offset, scale, shift):
            return None
        weight = _cast(new, weight.dtype)
        offset = None if offset is None else offset * scale
    if shift is not None:
        # Adding a large number and taking it off again is a way to round.
        if offset is not None and (abs(shift) > _MOST_CANCELLED * (abs(offset + shift) + 1)).any():
            return None
        offset = shift if offset is None else offset + shift
        attrs.pop("beta", None)
    bias = None if offset is None else _cast(offset, y.dtype if bias is None else bias.dtype)
    if weight is None or (offset is not None and bias is None):
        return None
    result = like_node(y, node, [x, weight, *([] if bias is None else [bias]), *rest], attrs)
    assert result.value.producer is not None
    for before, after in zip(node.inputs[1:3], result.value.producer.inputs[1:3], strict=False):
        if before and after and after is not before and len(after.uses) == 1:
            context.weight_names.derive(after, [before])
    return result


def _has_room(old: Array, new: Array, channels: int, alpha: float) -> bool:
    """A factor inside a sum may overflow terms that would have cancelled, or rescue a sum that had overflowed."""
    largest = max(float(np.abs(each).max(initial=0)) for each in (old, new))
    return largest * max(abs(alpha), 1) * old.size <= _MOST_GAIN * channels


def _inflates(bias: Array | None, scale: Array, shift: Array | None) -> bool:
    before = np.zeros(()) if bias is None else bias
    after = before * scale + (0.0 if shift is None else shift)
    return bool((abs(after) > np.maximum(abs(before), _LARGEST_BIAS)).any())


def _cast(array: Array, dtype: DType) -> Array | None:
    """None if a number overflows or vanishes."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    return result if np.isfinite(result).all() and np.count_nonzero(result) == np.count_nonzero(array) else None


def _scaled_weight(op_type: str, attrs: dict[str, Any], weight: Array, scale: Array) -> Array:
    if op_type == "ConvTranspose":
        groups = attrs.get("group", 1)
        grouped = weight.reshape(groups, -1, *weight.shape[1:])
        return (grouped * scale.reshape(groups, 1, -1, *[1] * (weight.ndim - 2))).reshape(weight.shape)
    first = op_type == "Conv" or attrs.get("transB")
    return weight * (scale.reshape(-1, *[1] * (weight.ndim - 1)) if first else scale)


@rule(
    lambda y, scale, bias, mean, var, **attributes: op.BatchNormalization(y, scale, bias, mean, var, **attributes),
    since=7,
    after=_LAYERS,
    rounding=Rounding.REGROUPED,
)
def fold_batch_normalization(
    y: Var, scale: Var, bias: Var, mean: Var, var: Var, *, matched: Var, context: Context, **attributes: Any
) -> Var | None:
    node, arrays = matched.value.producer, [small_constant(each) for each in (scale, bias, mean, var)]
    if node is None or len(node.outputs) > 1 or attributes.get("training_mode") or not attributes.get("spatial", 1):
        return None
    if any(array is None for array in arrays) or (made_by(y, "MatMul") and y.ndim != 2):
        return None
    gain, offset, center, variance = (np.asarray(array, np.float64) for array in arrays)
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + attributes.get("epsilon", 1e-5))
        return _fold_affine(context, y, factor, offset - center * factor)


@rule(lambda y, factor: y * factor, since=7, screen=reads_a_constant, after=_LAYERS, rounding=Rounding.REGROUPED)
def fold_mul_into_weights(y: Var, factor: Var, *, context: Context) -> Var | None:
    scale = _per_channel(y, factor) if made_by(y, *_LAYERS) else None
    return None if scale is None else _fold_affine(context, y, scale, None)


@rule(lambda y, divisor: y / divisor, since=7, screen=reads_a_constant, after=_LAYERS, rounding=Rounding.REGROUPED)
def fold_div_into_weights(y: Var, divisor: Var, *, context: Context) -> Var | None:
    scale = _per_channel(y, divisor) if made_by(y, *_LAYERS) else None
    return None if scale is None or not scale.all() else _fold_affine(context, y, 1 / scale, None)


@rule(
    lambda biased, factor: biased * factor,
    since=7,
    screen=reads_a_constant,
    after=("Add",),
    rounding=Rounding.REGROUPED,
)
def fold_mul_into_biased_product(biased: Var, factor: Var, *, context: Context) -> Var | None:
    node = made_by(biased, "Add")
    for y, term in permutations(inputs_of(biased, node)) if node and is_exclusive(biased) else ():
        scale, shift = (_per_channel(y, each) if made_by(y, "MatMul") else None for each in (factor, term))
        bias = (
            None if scale is None or shift is None or _inflates(shift, scale, None) else _cast(shift * scale, y.dtype)
        )
        if bias is not None and (scaled := _fold_affine(context, y, scale, None)) is not None:
            return op.Add(scaled, bias)
    return None


@rule(lambda y, term: y + term, since=7, screen=reads_a_constant, after=_BIASED, rounding=Rounding.REGROUPED)
def fold_add_into_bias(y: Var, term: Var, *, context: Context) -> Var | None:
    shift = _per_channel(y, term) if made_by(y, *_LAYERS) else None
    return None if shift is None else _fold_affine(context, y, None, shift)


@rule(lambda y, term: y - term, since=7, screen=reads_a_constant, after=_BIASED, rounding=Rounding.REGROUPED)
def fold_sub_into_bias(y: Var, term: Var, *, context: Context) -> Var | None:
    shift = _per_channel(y, term) if made_by(y, *_LAYERS) else None
    return None if shift is None else _fold_affine(context, y, None, -shift)


@rule(
    lambda x, w, b, **attributes: op.Conv(x, w, b, **attributes),
    lambda x, w, b, **attributes: op.ConvTranspose(x, w, b, **attributes),
    screen=lambda node: len(node.inputs) > 2 and may_be_filled(node.inputs[2], 0),
)
def drop_zero_bias(x: Var, w: Var, b: Var, *, matched: Var, **attributes: Any) -> Var | None:
    node = matched.value.producer
    return like_node(x, node, [x, w], node.attrs) if node and fill_of(b) == 0 else None


def _widths(x: Var, pad: Node, rank: int) -> Array | None:
    """What a Pad adds before each axis, and after it. None if that is not known, or if it cuts something off."""
    pads, axes = ints_of(x, pad, "pads") or (), ints_of(x, pad, "axes")
    axes = tuple(range(rank)) if axes is None else axes
    if not pads or len(pads) != 2 * len(axes) or not all(isinstance(size, int) and size >= 0 for size in pads):
        return None
    if not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        return None
    widths = np.zeros((2, rank), np.int64)
    widths[:, axes] = np.reshape(pads, (2, -1))
    return widths


@rule(lambda padded, w, b=None, **attributes: op.Conv(padded, w, b, **attributes), after=("Pad",))
def fold_pad_into_conv(padded: Var, w: Var, b: Var | None, **attributes: Any) -> Var | None:
    # A pool's own padding is not zeros, so this holds for Conv alone.
    node = made_by(padded, "Pad")
    if (
        node is None
        or node.attrs.get("mode", "constant") != "constant"
        or attributes.pop("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    ):
        return None
    operands: list[Any] = [*inputs_of(padded, node), None, None, None]
    x, _, fill = operands[:3]
    widths = _widths(x, node, w.ndim or 0)
    if widths is None or widths[:, :2].any() or node.attrs.get("value") or (fill is not None and fill_of(fill) != 0):
        return None
    spatial = widths[:, 2:].ravel().tolist()
    attributes["pads"] = [
        own + more for own, more in zip(attributes.get("pads") or [0] * len(spatial), spatial, strict=True)
    ]
    return op.Conv(x, w, b, **attributes)
