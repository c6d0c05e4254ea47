"""Rewrites one node for transposed inputs, by its operator's `Layout`.

A `perm` always leads back: `old = Transpose(new, perm)`, so the old axis `a` is the new axis `perm[a]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has, operator
from graph_builder.ops.call import UnknownError
from graph_builder.ops.registry import Layout
from graph_builder.ops.trait_rules import layout_rule
from graph_builder.types import DTYPES, is_integer

Perm = tuple[int, ...]
_FIRST_OPSET = 13  # of a Softmax that does not flatten its input


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


class Permutable(NamedTuple):
    """A call that a transpose can be moved across."""

    call: Call
    layout: Layout

    def output_perm(self, perm: Perm) -> Perm:
        kept = [new for old, new in enumerate(perm) if old not in self.layout.dropped]
        return tuple(map(sorted(kept).index, kept))

    def suits(self, perm: Perm) -> bool:
        leading = inverse(perm)[: self.layout.fixed_leading_axes]
        return all(same(self.call.shape()[old], self.call.output_shape()[old]) for old in leading)

    def transposes_inside(self, perm: Perm) -> int:
        """How many more transposes the runtime's kernel does after the change."""
        axis, last = self.layout.axis_arguments.get("axis"), len(perm) - 1
        if not isinstance(axis, int) or not self.layout.prefers_last_axis:
            return 0
        return 2 * ((perm[axis] != last) - (axis % len(perm) != last))

    def write(self, emitter: Emitter, data: Sequence[Value], perm: Perm) -> Sequence[Value]:
        """The call on permuted data."""
        call, layout = self
        changed = {name: np.take(perm, axes).tolist() for name, axes in layout.axis_arguments.items()}
        for name, items in layout.per_axis_arguments.items():
            changed[name] = np.reshape(items, (-1, len(perm)))[:, inverse(perm)].ravel().tolist()
        operands: list[object] = [*data, *call.inputs[len(data) :]]
        attrs = dict(call.attrs)
        for name, argument in changed.items():
            if (position := call.schema.positions.get(name)) is None:
                attrs[name] = argument
                continue
            operands += [None] * (position + 1 - len(operands))
            operands[position] = np.array(argument, DTYPES[_elem_type_at(call, position)])
        return emitter.call("", call.schema.name, operands, attrs, call.count)


def _elem_type_at(call: Call, position: int) -> int:
    """An input that the call leaves out gets the type of one with the same type variable, or else int64."""
    variable = call.schema.input(position).variable
    alike = (value for at, value in enumerate(call.inputs) if value and call.schema.input(at).variable == variable)
    return call.input_type(position) or next((value.elem_type for value in alike if variable), TensorProto.INT64)


def permutable(node: Node, emitter: Emitter) -> Permutable | None:
    rule = None if node.domain or node in emitter.inference.problems else layout_rule(operator("", node.op_type))
    call = Call.of(node, emitter.inference) if rule else None
    if call is None or rule is None or _keeps_its_layout(node, call, emitter.opset):
        return None
    try:
        for index in range(call.count):
            call.output_shape(index)
        layout = rule(call)
        if layout is None or _is_layer_variance(node, call, layout):
            return None
        for index in layout.data:
            call.shape(index)
    except UnknownError:
        return None
    return Permutable(call, layout)


def _keeps_its_layout(node: Node, call: Call, opset: int) -> bool:
    # Where a runtime ranks a NaN depends on the order in which it meets the elements.
    ranks_floats = has(node, Trait.SELECTS_BY_ORDER) and not is_integer(call.input_type(0))
    may_flatten = opset < _FIRST_OPSET and not has(node, Trait.MOVES) and "keepdims" not in node.attrs
    return "broadcast" in node.attrs or ranks_floats or (may_flatten and has(node, Trait.ALONG_AXIS))


def _is_layer_variance(node: Node, call: Call, layout: Layout) -> bool:
    """Whether it is the variance of a layer normalization, which runtimes fuse only along the last axis."""
    rank = len(call.shape())
    if node.op_type != "ReduceMean" or call.axes(rank, np.ravel(layout.axis_arguments["axes"]).tolist()) != [rank - 1]:
        return False
    sums = [reader.outputs[0] for reader, _ in node.outputs[0].uses if reader.op_type == "Add"]
    return any(reader.op_type == "Sqrt" for each in sums for reader, _ in each.uses)
