"""Rewrites the calls on which onnxruntime gives wrong results, fails or crashes where a size is 0."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, broadcast, known_in, maximum, minimum, same
from graph_builder.dsl.empty_guards import is_positive, unless_zero, zeros
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.standard.reductions import REDUCTIONS
from graph_builder.ops.tensor_ops import typed
from graph_builder.types import Type

Write: TypeAlias = Callable[[Sequence[Any], dict[str, Any]], Sequence[Value]]
Results: TypeAlias = Sequence[Value] | None


@dataclass
class PendingCall:
    """A call of a standard operator, which `write(operands, keywords)` adds as it is."""

    emitter: Emitter
    operands: Sequence[Any]
    keywords: dict[str, Any]
    write: Write
    positive: Sequence[Size | None]  # the sizes that the branches around the cursor have found to be above 0

    @property
    def op(self) -> Operators:
        return Operators(writer_for(self.emitter))

    def tensors(self) -> list[Operand]:
        """The operands of known rank."""
        return [self.op.wrap(each) for each in self.operands if isinstance(each, Value) and each.shape is not None]

    def argument(self, position: int, name: str, default: object = None) -> Any:
        given = (*self.operands[position : position + 1], self.keywords.get(name))
        return next((each for each in given if each is not None), default)

    def may_be_zero(self, size: Size) -> bool:
        return not is_positive(self.emitter, size, self.positive)


def write_for_any_size(op_type: str, call: PendingCall) -> Sequence[Value]:
    rule = _RULES.get(op_type)
    xs = call.tensors() if rule else []
    if rule and xs and xs[0].value is call.operands[0] and any(call.may_be_zero(n) for x in xs for n in x.shape):
        return rule(call, *xs) or call.write(call.operands, call.keywords)
    return call.write(call.operands, call.keywords)


def _guarded(call: PendingCall, sizes: Iterable[Size], new_size: object = 0) -> Results:
    """If one of these sizes is 0, the results are zeros. `new_size` is that of an axis which inference cannot tell."""
    count = math.prod(dict.fromkeys(filter(call.may_be_zero, sizes)))
    if same(count, 1):
        return None

    def without_the_call(types: Sequence[Type | None]) -> list[Value]:
        size = call.emitter.cast(new_size, TensorProto.INT64) if isinstance(new_size, Value) else 0
        return [zeros(call.emitter, type_, size) for type_ in types]

    write = partial(call.write, call.operands, call.keywords)
    return unless_zero(call.emitter, call.op.literal(count), write, without_the_call)


def _matmul(call: PendingCall, a: Operand, b: Operand | None = None) -> Results:
    """onnxruntime 1.23 broadcasts no 1 against a 0, and leaves an empty sum with a vector uninitialized."""
    op = call.op
    if b is None or (a.ndim == 1 and b.ndim < 3):
        return None
    if 1 in (a.ndim, b.ndim):
        a, b, axis = (a, op.Unsqueeze(b, [1]), a.ndim - 1) if b.ndim == 1 else (op.Unsqueeze(a, [0]), b, b.ndim - 2)
        return [op.Squeeze((_matmul(call, a, b) or call.write([a.value, b.value], {}))[0], [axis]).value]
    if a.ndim >= b.ndim and all(same(size, 1) for size in b.shape[:-2]) and not _transpose_behind(a):
        return None  # it is computed as one product of matrices
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape[:-2] for x in (a, b))
    shape = [*map(broadcast, left, right), a.shape[-2], b.shape[-1]]
    # If the right matrices are empty, the result gets the batch of the left operand, unless that has the lower rank.
    area = math.prod(b.shape[-2:]) if a.ndim >= b.ndim or any(map(call.may_be_zero, right)) else 1
    targets = _broadcast_if_empty(call, left, right, area), _broadcast_if_empty(call, right, left, 1)
    if _transpose_behind(a) or _transpose_behind(b):
        # Fused with a Transpose, it also leaves all but the first of its empty sums uninitialized.
        has_empty_sums = not is_positive(call.emitter, a.shape[-1], [*call.positive, *shape])
        return _guarded_with_transposes(call, a, b) if left and (has_empty_sums or any(targets)) else None
    a, b = (op.Expand(x, [*target, 1, 1]) if target else x for x, target in zip((a, b), targets, strict=True))
    return [typed(op.wrap(call.write([a.value, b.value], {})[0]), shape).value]


def _broadcast_if_empty(call: PendingCall, own: Sequence[Size], other: Sequence[Size], area: Size) -> list[Size] | None:
    """The sizes to expand to, if any. A 1 takes the size that it meets if that, or the area, is 0. Else it stays 1."""
    sizes: list[Size] = [1] * len(own)
    for axis, size in enumerate(other):
        if at_least(1, own[axis]) and not known_in(size, (1, own[axis])):
            once = minimum(size, 1) if call.may_be_zero(size) and same(own[axis], 1) else 1
            sizes[axis] = maximum(once, size - size * area) if call.may_be_zero(area) else once
    return None if all(same(size, 1) for size in sizes) else sizes


def _transpose_behind(x: Operand) -> Node | None:
    """The node that gives x by swapping the last two axes, which onnxruntime fuses into a product."""
    node, swap = x.value.producer, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return node if node and node.op_type == "Transpose" and list(node.attrs.get("perm", ())) == swap else None


def _guarded_with_transposes(call: PendingCall, *xs: Operand) -> Results:
    """They are written again in the branch, so that they still fuse."""

    def inside(x: Operand) -> Operand:
        node = _transpose_behind(x)
        return x if node is None else call.op.Transpose(*node.inputs, **node.attrs)

    product = replace(call, write=lambda *_: call.write([inside(x).value for x in xs], {}))
    return _guarded(product, (size for x in xs for size in x.shape))


def _reduction(call: PendingCall, x: Operand, *others: Operand) -> Results:
    """onnxruntime 1.23 does not reduce an empty tensor along a negative axis."""
    if not any(map(call.may_be_zero, x.shape)):
        return None
    name = "axis" if "axis" in call.keywords else "axes"
    axes = _numbers(given := call.argument(1, name, ()))
    if axes is None:
        return call.write([x.value], call.keywords | {name: call.op.Mod(given, x.ndim).value})
    if min(axes, default=0) >= 0:
        return None
    axes = [axis % x.ndim for axis in axes]
    return call.write([x.value], call.keywords | {name: axes[0] if name == "axis" else axes})


def _pad(call: PendingCall, x: Operand, *others: Operand) -> Results:
    """onnxruntime does not wrap an empty tensor around, even where the empty axis gets no border."""
    if call.keywords.get("mode") != "wrap":
        return None
    pads, axes = _numbers(call.argument(1, "pads")), _numbers(call.argument(3, "axes", range(x.ndim)))
    if pads is None or axes is None:
        return None
    padded = {axis % x.ndim for axis, amount in zip(axes * 2, pads, strict=True) if amount}
    return _guarded(call, (size for axis, size in enumerate(x.shape) if axis not in padded))


def _numbers(argument: Any) -> list[int] | None:
    """The integers in an argument, or None if they are computed when the model runs."""
    items = argument.content if isinstance(argument, Value) else np.ravel(argument).tolist()
    return list(items) if items is not None and all(isinstance(item, int) for item in items) else None


_NEED_A_BATCH = ("Attention", "GroupNormalization", "LinearAttention", "SoftmaxCrossEntropyLoss", "TfIdfVectorizer")
_RULES: dict[str, Callable[..., Results]] = {
    "MatMul": _matmul,
    "Pad": _pad,
    # Without channels, onnxruntime 1.23 leaves the result uninitialized. In a gradient they may be the batch.
    **dict.fromkeys(("Conv", "ConvTranspose"), lambda call, x, *rest: _guarded(call, x.shape[1:2] * (len(rest) == 1))),
    "Einsum": lambda call, *xs: _guarded(call, (size for x in xs for size in x.shape)),
    **dict.fromkeys((*REDUCTIONS, "ArgMax", "ArgMin"), _reduction),
    **dict.fromkeys(("TopK", "OneHot"), lambda call, x, *_: _guarded(call, x.shape, *call.operands[1:2])),
    **dict.fromkeys(("LSTM", "GRU"), lambda call, x, *_: _guarded(call, [x.shape[not call.keywords.get("layout")]])),
    **dict.fromkeys(_NEED_A_BATCH, lambda call, x, *_: _guarded(call, x.shape[:1])),
}
