"""Which nodes work just as well on inputs whose axes are in another order, and what must then change in their call.

A `perm` always says how to get back: `old = Transpose(new, perm)`, so the old axis `a` is the new axis `perm[a]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graph_builder.dims import known_in, same
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has, operator_of
from graph_builder.ops.call import UnknownError
from graph_builder.types import DTYPES, is_integer

Perm = tuple[int, ...]
_BY_ELEMENT = ("Cast", "CastLike", "Clip")  # their other inputs are scalars, or only give a type
QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
_LISTS_BY_AXIS = {"Pad": ("pads",), "Tile": ("repeats",), "Resize": ("scales", "sizes")}
_FIRST_OPSET = 13  # of a Softmax that does not flatten its input


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


class Permutable(NamedTuple):
    """A call, with the arguments that speak of axes."""

    call: Call
    data: range  # the positions of the inputs whose axes are permuted
    axis_arguments: dict[str, int | list[int]]
    lists_by_axis: dict[str, list[float]]  # with one entry for each axis, or one run of such entries after another
    dropped: frozenset[int] = frozenset()  # the axes that the outputs lack

    @property
    def sums(self) -> bool:
        """Whether it may add in another order, and so round differently."""
        traits = operator_of(self.call.schema).traits
        mixes = traits & (Trait.REDUCES | Trait.ALONG_AXIS) and not traits & (Trait.MOVES | Trait.SELECTS_BY_ORDER)
        return bool(mixes) or self.call.schema.name in ("CumSum", "Resize")

    def output_perm(self, perm: Perm) -> Perm:
        kept = [new for old, new in enumerate(perm) if old not in self.dropped]
        return tuple(map(sorted(kept).index, kept))

    def suits(self, perm: Perm) -> bool:
        """Runtimes resize only the axes behind the first two in every mode."""
        if self.call.schema.name != "Resize":
            return True
        return all(same(self.call.shape()[old], self.call.output_shape()[old]) for old in inverse(perm)[:2])

    def transposes_inside(self, perm: Perm) -> int:
        """How many more it costs a runtime, which moves the axis of a Softmax to the end and back."""
        axis, last = self.axis_arguments.get("axis"), len(perm) - 1
        if not isinstance(axis, int) or self.call.schema.name not in ("Softmax", "LogSoftmax", "Hardmax"):
            return 0
        return 2 * ((perm[axis] != last) - (axis % len(perm) != last))

    def write(self, emitter: Emitter, data: Sequence[Value], perm: Perm) -> Sequence[Value]:
        """The call on permuted data."""
        call, rank = self.call, len(perm)
        changed: dict[str, object] = {name: np.take(perm, axes).tolist() for name, axes in self.axis_arguments.items()}
        for name, items in self.lists_by_axis.items():
            changed[name] = np.reshape(items, (-1, rank))[:, inverse(perm)].ravel().tolist()
        operands: list[object] = [*data, *call.inputs[len(data) :]]
        attrs = dict(call.attrs)
        for name, argument in changed.items():
            if (position := call.schema.positions.get(name)) is None:
                attrs[name] = argument
                continue
            like = call.operand("starts") or call.operand(name)  # a Slice's indices have one type
            operands += [None] * (position + 1 - len(operands))
            operands[position] = np.array(argument, DTYPES[like.elem_type] if like else np.int64)
        return emitter.call("", call.schema.name, operands, attrs, call.count)


def permutable(node: Node, emitter: Emitter) -> Permutable | None:
    call = None if node.domain or node in emitter.inference.problems else Call.of(node, emitter.inference)
    if call is None or "broadcast" in node.attrs or _compares_floats(node, call):
        return None
    try:
        for index in range(call.count):
            call.output_shape(index)
        found = _read(node, call, emitter.opset)
        for index in found.data if found else ():
            call.shape(index)
    except UnknownError:
        return None
    return found


def _compares_floats(node: Node, call: Call) -> bool:
    """What a runtime makes of a NaN in a search for extremes depends on the order in which it meets the elements."""
    searches = has(node, Trait.SELECTS_BY_ORDER) or node.op_type in ("ReduceMax", "ReduceMin", "ReduceLogSumExp")
    return searches and not is_integer(call.input_type(0))


def _read(node: Node, call: Call, opset: int) -> Permutable | None:
    first, everything = range(1), range(len(node.inputs))
    if has(node, Trait.UNARY) or node.op_type in _BY_ELEMENT:
        return Permutable(call, first, {}, {})
    if has(node, Trait.BROADCASTS) or node.op_type == "PRelu":
        return Permutable(call, everything, {}, {})
    if has(node, Trait.REDUCES):
        axes = call.get("axes") or ([] if call.attr("noop_with_empty_axes") else list(range(len(call.shape()))))
        if not axes or _normalizes(node, call, axes):
            return None
        return Permutable(call, first, {"axes": axes}, {}, _dropped(call, axes))
    if has(node, Trait.ALONG_AXIS) and (opset >= _FIRST_OPSET or has(node, Trait.MOVES) or "keepdims" in node.attrs):
        axis = call.attr("axis", 0)
        data = everything if node.op_type == "Concat" else first
        return Permutable(call, data, {"axis": axis}, {}, _dropped(call, [axis]))
    if node.op_type in QUANTIZING:
        return Permutable(call, first, {}, {}) if known_in(call.shape(1), ((), (1,))) else None
    if node.op_type == "CumSum":
        return Permutable(call, first, {"axis": call.get("axis")}, {})
    if node.op_type == "Gather" and len(call.shape(1)) <= 1:
        axis = call.axis(len(call.shape()))
        return Permutable(call, first, {"axis": axis}, {}, frozenset(() if call.shape(1) else [axis]))
    if node.op_type == "Slice":
        return Permutable(call, first, {"axes": call.get("axes") or list(range(len(call.get("starts"))))}, {})
    if node.op_type not in _LISTS_BY_AXIS or call.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    if axes := call.get("axes"):
        return Permutable(call, first, {"axes": axes}, {})
    lists = {name: items for name in _LISTS_BY_AXIS[node.op_type] if (items := call.get(name))}
    return Permutable(call, first, {}, lists) if lists else None


def _dropped(call: Call, axes: list[int]) -> frozenset[int]:
    return frozenset(() if call.attr("keepdims", 1) else call.axes(len(call.shape()), axes))


def _normalizes(node: Node, call: Call, axes: list[int]) -> bool:
    """Whether it is the variance of a layer normalization, which runtimes fuse only along the last axis."""
    rank = len(call.shape())
    if node.op_type != "ReduceMean" or call.axes(rank, axes) != [rank - 1]:
        return False
    sums = [reader.outputs[0] for reader, _ in node.outputs[0].uses if reader.op_type == "Add"]
    return any(reader.op_type == "Sqrt" for each in sums for reader, _ in each.uses)
