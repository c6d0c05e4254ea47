"""What version adapters share to convert a call from one opset to another.

A change gets the call in the source opset's form, and `call.op.opset` is the target. It either writes the results,
or edits `call.attrs`, `call.inputs`, `call.count` or `call.schema` and returns None. Else it raises `OpsetError`.

What it writes is read as opsets from 13 on mean it, and is converted in its turn. So a change that writes its own
operator must return None when it meets that call. Attributes that become inputs, and the reverse, need no change.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, divide_exactly, minimum, same
from graph_builder.ops.axes import normalize_axis
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Write, changed_at
from graph_builder.types import DTYPES, TensorType


def new_at(since: int, *op_types: str) -> Callable[[Write], Write]:
    """Emulates a feature that an opset added, for downward conversion and for calls newer than the builder."""
    return changed_at(since, *op_types, upward=False)


def gone_at(since: int, *op_types: str) -> Callable[[Write], Write]:
    """Emulates a feature that an opset removed, for upward conversion."""
    return changed_at(since, *op_types, downward=False)


def again(call: Call, *inputs: object, **changed: object) -> Operand:
    """The same operator on other inputs, with some attributes changed. None leaves one out."""
    return call.op.one(call.schema.name, *inputs, **(call.attrs | changed))


def put(call: Call, name: str, argument: object) -> None:
    """Sets an attribute or an input, whichever the call's version has. None leaves it out."""
    if name not in call.schema.positions:
        call.attrs = {key: value for key, value in (call.attrs | {name: argument}).items() if value is not None}
        return
    position = call.schema.positions[name]
    inputs = [*call.inputs, *[None] * (position + 1 - len(call.inputs))]
    if argument is not None and not isinstance(argument, Operand):
        argument = call.op.literal(argument)
    inputs[position] = None if argument is None else argument.value
    while inputs and inputs[-1] is None:
        inputs.pop()
    call.inputs = inputs


def known(call: Call, name: str) -> list[float] | None:
    """The elements of an argument, or None if the call lacks it or computes it when the model runs."""
    try:
        found = call.get(name)
    except UnknownError:
        return None
    return None if found is None else list(np.ravel(found).tolist())


def holds(elem_type: int, numbers: Sequence[float]) -> bool:
    """Whether a float type holds each of these numbers exactly."""
    with np.errstate(over="ignore"):
        rounded = np.array(numbers, np.float64).astype(DTYPES[elem_type]).astype(np.float64).tolist()
    return all(new == old or math.isnan(old) for new, old in zip(rounded, numbers, strict=True))


def is_needed(call: Call, index: int) -> bool:
    """Whether anything reads this output, or may yet."""
    return index < call.count and (not call.outputs or call.outputs[index].is_needed())


def from_the_front(call: Call, axis: int, added: int = 0) -> int:
    """An axis of the first input, with `added` more axes. Only a negative one needs the rank to be known."""
    return axis if axis >= 0 else axis + len(call.shape()) + added


def axis_from_the_front(call: Call) -> None:
    """The change of many operators at opset 11, which brought negative axes."""
    if "axis" in call.attrs:
        call.attrs["axis"] = from_the_front(call, call.attrs["axis"])


def axes_from_the_front(call: Call) -> None:
    if axes := call.get("axes"):
        put(call, "axes", [from_the_front(call, axis) for axis in np.ravel(axes).tolist()])


def size_along(x: Operand, axis: int) -> Operand:
    """The size of an axis, as a scalar. The rank need not be known."""
    size = x.value.shape[normalize_axis(axis, len(x.value.shape))] if x.value.shape else None
    return x.op.literal(size) if isinstance(size, int) else x.op.Gather(x.op.Shape(x), axis)


def filled(shape: Operand, fill: object, elem_type: int) -> Operand:
    return shape.op.ConstantOfShape(shape, value=np.full(1, fill, DTYPES[elem_type]))


def _survives_as_zero(size: Size | None, copied: Sequence[Size | None]) -> bool:
    """Whether an entry of a Reshape's target is never 0, or only where the size that it then copies is 0 too."""
    if size is None or same(size, -1) or at_least(size, 1):
        return size is not None
    return any(
        same(old, size) or (old is not None and not same(size, 0) and divide_exactly(old, size) is not None)
        for old in copied
    )


def _zeros_and_ones(target: Operand) -> Operand | list[Size]:
    """0 for each size of 0 in a Reshape's target, and 1 for any other."""
    sizes = target.value.content
    if sizes is not None and all(same(size, -1) or (size is not None and at_least(size, 0)) for size in sizes):
        return [*(1 if same(size, -1) else minimum(size, 1) for size in sizes), 1]
    # A Cast to bool would not do, since onnx's inference takes every Cast to keep the values.
    return (~target.op.Equal(target, 0)).cast(TensorProto.INT64)


def reshape_exactly(x: Operand, target: Operand) -> Operand:
    """A Reshape in which a size of 0 is 0, at any opset. Before opset 14, a 0 copies the input's size."""
    op, old, new = x.op, x.value.shape or (), target.value.content
    if op.opset >= 14:
        return op.Reshape(x, target, allowzero=1)
    if new is None or not all(_survives_as_zero(size, old[axis : axis + 1]) for axis, size in enumerate(new)):
        # Each axis that is to be empty is made empty first. This leaves any other tensor as it is.
        x = op.Expand(op.Reshape(x, [-1]), _zeros_and_ones(target))
    result = op.Reshape(x, target)
    if new is not None and all(size is not None and at_least(size, 0) for size in new):
        op.writer.with_type_stated(result.value, TensorType(x.elem_type, new))
    return result
