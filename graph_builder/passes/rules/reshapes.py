"""Simplifies chains of reshapes, transposes and broadcasts."""

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size, at_least
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.sizes import shortest_target
from graph_builder.ir.node import Node
from graph_builder.ops import Trait, having
from graph_builder.ops.registry import operator as entry_of
from graph_builder.passes.queries import (
    Axes,
    any_call,
    fill_of,
    fits_into,
    inputs_of,
    ints_of,
    is_exclusive,
    made_by,
    same_op,
    small_constant,
)
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import keeps_shape
from graph_builder.passes.rules.typed_op import op
from graph_builder.rewrite.patterns import traced
from graph_builder.rewrite.rule import Function
from graph_builder.types import NUMPY_TYPES, Array

_RESHAPES = tuple(name for name in having(Trait.RESHAPES) if name != "Identity")  # which cleaning removes
_VIEWS = (*_RESHAPES, "Transpose", "Expand")
_REDUCTIONS = having(Trait.REDUCES)
_WINDOWED = having(Trait.SLIDING_WINDOW)
_SPREADING = ("Expand", "ConstantOfShape")


def _only_reshapes(node: Node | None) -> bool:
    """Whether a node's result is only another shape of its first input."""
    if node is None or node._op_type not in _VIEWS or node._domain or not node.inputs or node.inputs[0] is None:
        return False
    if node._op_type in _RESHAPES:
        return True
    old, new = node.inputs[0].shape, node.outputs[0].shape
    if old is None or new is None:
        return False
    if node._op_type == "Expand":
        return dims.same(new, (1,) * (len(new) - len(old)) + old)
    perm = node.attrs.get("perm", tuple(range(len(old)))[::-1])
    if not isinstance(perm, tuple):
        return False
    ones = [axis for axis, size in enumerate(old) if dims.same(size, 1)]
    moved = [axis for axis in perm if axis not in ones]
    return moved == sorted(moved)


def viewed(var: Var) -> Var | None:
    """The Var of which this one is only another shape."""
    node = made_by(var, *_VIEWS)
    return Var(emitter_of(var), node.inputs[0]) if node and node.inputs[0] and _only_reshapes(node) else None


def _added_axes(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that make one shape the other."""
    axes, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and dims.same(rest[0], size):
            del rest[0]
        elif dims.same(size, 1):
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def view_as(x: Var, shape: Sequence[Size]) -> Var | None:
    """`x` in another shape, in one node at most, that needs no shape computation. None if there is no such node."""
    if x.shape is not None:
        if dims.same(x.shape, tuple(shape)):
            return x
        if axes := _added_axes(x.shape, shape):
            return op.Unsqueeze(x, np.array(axes, np.int64))
        if axes := _added_axes(shape, x.shape):
            return op.Squeeze(x, np.array(axes, np.int64))
    target = shortest_target(x.shape, shape) if emitter_of(x).opset >= 5 else None
    return None if target is None else op.Reshape(x, np.array(target, np.int64))


def _may_merge(node: Node) -> bool:
    if not _only_reshapes(node):
        return False
    source, *others = [value.producer for value in node.inputs if value]
    return any(others) or keeps_shape(node) or _only_reshapes(source)


@rule(*map(any_call, _VIEWS), screen=_may_merge)
def merge_views(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    source = viewed(matched)
    if source is None or matched.shape is None:
        return None
    if dims.same(source.shape, matched.shape):
        return source
    earlier = viewed(source)
    merged = None if earlier is None else view_as(earlier, matched.shape)
    if merged is None and made_by(matched, "Reshape", "Expand") and len(operands) > 1 and operands[1].value.producer:
        return view_as(source, matched.shape)  # its target was computed, and need not be
    return merged


@rule(
    lambda x, shape, **attributes: op.Reshape(x, shape, **attributes),
    after=_RESHAPES,
)
def reshape_the_source(x: Var, shape: Var, **attributes: Any) -> Var | None:
    # A 0 in the target copies a size from the shape in between, so there must be none.
    copies = not attributes.get("allowzero") and not all(
        size is not None and (dims.same(size, -1) or at_least(size, 1)) for size in shape.value.content or [None]
    )
    source = None if copies or made_by(x, "Transpose", "Expand") else viewed(x)
    return None if source is None else op.Reshape(source, shape, **attributes)


@rule(lambda x, first=None, second=None: op.Transpose(op.Transpose(x, perm=first), perm=second), shared=True)
def merge_transposes(x: Var, first: Axes, second: Axes) -> Var | None:
    rank = len(first or second or x.shape or ())
    perm = [(first or range(rank)[::-1])[axis] for axis in second or range(rank)[::-1]]
    return x if perm == sorted(perm) else op.Transpose(x, perm=perm)


def _between_transposes(op_type: str) -> Function:
    def pattern(x: Var, first: Axes, second: Axes, **attributes: Any) -> Var:
        return op.Transpose(traced(op_type, op.Transpose(x, perm=first), **attributes), perm=second)

    return pattern


@rule(*map(_between_transposes, (*having(Trait.UNARY), "Cast")))
def drop_transposes_around(x: Var, first: Axes, second: Axes, *, matched: Var, **attributes: Any) -> Var | None:
    node = made_by(matched, "Transpose")
    if node is None or not first or not second or [first[axis] for axis in second] != sorted(first):
        return None
    return same_op(inputs_of(x, node)[0])(x, **attributes)


@rule(lambda x, fewer, back: op.Reshape(op.Transpose(op.Reshape(x, fewer), perm=(0, 2, 1)), back))
def transpose_in_place(x: Var, fewer: Var, back: Var, *, matched: Var) -> Var | None:
    """How PyTorch swaps the last two axes without knowing the rank. If a size is 0, only the final shape matters."""
    if x.ndim is None or x.ndim < 2 or not dims.same((fewer.value.content or ())[1:], x.shape[-2:]):
        return None
    perm = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return op.Transpose(x, perm=perm) if dims.same(matched.shape, tuple(x.shape[axis] for axis in perm)) else None


def _without(perm: Sequence[int], gone: Collection[int]) -> list[int]:
    """A perm between tensors that lack some axes, which are given by their place in the result."""
    kept = [axis for place, axis in enumerate(perm) if place not in gone]
    return [sorted(kept).index(axis) for axis in kept]


# TensorFlow runs a layer over one axis as a layer over two. These two rules bring the transposes between such layers
# to the same rank, where they can cancel.
@rule(lambda x, perm, axes: op.Squeeze(op.Transpose(x, perm=perm), axes=axes), after=("Transpose",))
def squeeze_before_transposing(x: Var, perm: Axes, axes: Axes) -> Var | None:
    if not perm or not axes or not made_by(x, *_WINDOWED):
        return None
    gone = {axis % len(perm) for axis in axes}
    return op.Transpose(op.Squeeze(x, axes=sorted(perm[axis] for axis in gone)), perm=_without(perm, gone))


@rule(lambda x, axes, perm: op.Transpose(op.Unsqueeze(x, axes=axes), perm=perm))
def unsqueeze_after_transposing(x: Var, axes: Axes, perm: Axes, *, matched: Var) -> Var | None:
    if not perm or not axes or not x.ndim or not any(node.op_type in _WINDOWED for node, _ in matched.value.uses):
        return None
    added = sorted(perm.index(axis % len(perm)) for axis in axes)
    return op.Unsqueeze(op.Transpose(x, perm=_without(perm, added)), axes=added)


def _keeps_order(node: Node) -> bool:
    perm = node.attrs.get("perm")
    return isinstance(perm, tuple) and len(perm) > 0 and list(perm) == sorted(perm)


@rule(lambda x, perm: op.Transpose(x, perm=perm), screen=_keeps_order)
def drop_plain_transpose(x: Var, perm: Sequence[int]) -> Var:
    return x


@rule(lambda x, shape: op.Expand(x, shape))
def expand_to_constant(x: Var, shape: Var, *, matched: Var) -> Var | None:
    """Expand's target needs only the sizes that change, and 1 for the others."""
    if shape.value.producer is None or x.shape is None or matched.shape is None:
        return None
    old = (1,) * (matched.ndim - x.ndim) + x.shape
    target = [1 if dims.same(before, after) else after for before, after in zip(old, matched.shape, strict=True)]
    return op.Expand(x, target) if all(isinstance(size, int) for size in target) else None


@rule(lambda x, first, second: op.Expand(op.Expand(x, first), second), shared=True)
def merge_expands(x: Var, first: Var, second: Var) -> Var | None:
    inner, outer = first.value.content, second.value.content
    return op.Expand(x, second) if inner and outer and None not in inner and fits_into(inner, outer) else None


@rule(lambda x, repeats: op.Tile(x, repeats))
def drop_single_tile(x: Var, repeats: Var) -> Var | None:
    return x if fill_of(repeats) == 1 else None


@rule(lambda x, repeats: op.Tile(x, repeats), since=8)
def expand_instead_of_tile(x: Var, repeats: Var) -> Var | None:
    """Where only axes of size 1 are repeated. An Expand can often be left to broadcasting."""
    counts = repeats.value.content
    if x.shape is None or counts is None or len(counts) != x.ndim:
        return None
    only_ones = all(dims.same(size, 1) or dims.same(count, 1) for size, count in zip(x.shape, counts, strict=True))
    return op.Expand(x, repeats) if only_ones else None


@rule(lambda x, shape, perm: op.Transpose(op.Expand(x, shape), perm=perm))
def transpose_before_expanding(x: Var, shape: Var, perm: Axes) -> Var | None:
    """For a vector, whose transpose is only a view."""
    if x.shape is None or not dims.same(shape.shape, (x.ndim,)) or sum(not dims.same(n, 1) for n in x.shape) > 1:
        return None
    order = list(perm or range(x.ndim)[::-1])
    return op.Expand(op.Transpose(x, perm=order), op.Gather(shape, np.array(order, np.int64)))


def _unexpanded(operand: Var) -> Var | Array | None:
    node = made_by(operand, *_SPREADING)
    if node is not None and node.op_type == "Expand":
        source: Var = inputs_of(operand, node)[0]
        return source
    fill = None if node is None else fill_of(operand)
    return None if fill is None else np.asarray(fill)


def _sizes_by_axis(x: Var | Array) -> Counter[Any]:
    """Axes count from the back, as in broadcasting."""
    return Counter(enumerate(reversed(x.shape)))


@rule(*map(any_call, having(Trait.BROADCASTS)), since=8, after=_SPREADING)
def leave_it_to_broadcasting(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    """An operand need not be expanded to sizes that the other operands have anyway."""
    if any(each.shape is None for each in (matched, *operands)):
        return None
    # For an inner size of 0, onnxruntime 1.23 gives too few matrices, and the zeros that replace them have the shape.
    if made_by(matched, "Where") and operands[0].ndim == 0 and made_by(operands[1], "MatMul"):
        return None
    new, wanted = list[Var | Array](operands), _sizes_by_axis(matched)
    supply = sum(map(_sizes_by_axis, operands), Counter[Any]())
    for index, operand in enumerate(operands):
        small = _unexpanded(operand)
        if small is not None and small.shape is not None:
            lost, gained = _sizes_by_axis(operand), _sizes_by_axis(small)
            if all(supply[size] - lost[size] + gained[size] for size in wanted):
                new[index] = small
                supply.subtract(lost)
                supply.update(gained)
    return None if all(map(operator.is_, new, operands)) else same_op(matched)(*new, **attributes)


@rule(
    *(any_call(name) for name in (*having(Trait.BROADCASTS | Trait.UNARY), "Cast") if entry_of("", name).is_exact),
    since=9,
    after=_SPREADING,
)
def compute_before_expanding(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    """What is done to a constant after it was expanded can be folded if it is done before."""
    spread, *others = [each for each in operands if each.ndim != 0 or small_constant(each) is None] or operands
    node, small = made_by(spread, *_SPREADING), _unexpanded(spread)
    if node is None or small is None or others or not is_exclusive(spread):
        return None
    # onnxruntime can cast to bfloat16 and the like, but cannot expand them.
    if (isinstance(small, Var) and small_constant(small) is None) or matched.elem_type not in NUMPY_TYPES:
        return None
    result = same_op(matched)(*(small if each is spread else each for each in operands), **attributes)
    return op.Expand(result, inputs_of(spread, node)[-1])


@rule(lambda shape, **fill: op.Shape(op.ConstantOfShape(shape, **fill)))
def shape_of_what_was_made(shape: Var, **fill: Any) -> Var:
    return shape


@rule(any_call("Unsqueeze"), after=_REDUCTIONS)
def keep_reduced_axes(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    reduced = operands[0]
    node, unsqueeze = made_by(reduced, *_REDUCTIONS), made_by(matched, "Unsqueeze")
    if not node or not unsqueeze or node.attrs.get("keepdims", 1) or not is_exclusive(reduced) or not matched.ndim:
        return None
    x, *rest = inputs_of(reduced, node)
    gone, added = ints_of(x, node, "axes"), ints_of(x, unsqueeze, "axes")
    if not gone or not added or x.ndim != matched.ndim or not all(isinstance(axis, int) for axis in (*gone, *added)):
        return None
    same = {axis % x.ndim for axis in gone} == {axis % x.ndim for axis in added}
    return same_op(reduced)(x, *rest, **node.attrs | {"keepdims": 1}) if same else None
