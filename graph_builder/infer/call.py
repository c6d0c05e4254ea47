"""What an inference rule sees and returns, and the registry of rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Dim, Size
from graph_builder.errors import OutOfRangeError, ShapeError
from graph_builder.ir.value import Value
from graph_builder.schemas import Schema
from graph_builder.tensors import Tensor
from graph_builder.types import Array, TensorType, Type

if TYPE_CHECKING:
    from graph_builder.infer.engine import Inference

MAX_CONTENT = 64
EXACT_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)
_MOST_AXES = 32  # that NumPy broadcasts
_LONGEST_SIZE = 240  # characters; a longer expression helps nobody, and gets a fresh symbol

Content: TypeAlias = tuple[Any, ...]  # ints, bools and Dims, with None for an unknown element; or one float
Sizes: TypeAlias = tuple[Size, ...]


class Fact(NamedTuple):
    """What is known about one output. A size of None becomes a fresh symbol."""

    type: Type | None
    content: Content | None = None


class UnknownError(Exception):
    """Raised inside a rule that lacks a rank or a constant. onnx's own inference then has a try."""


def content_of(tensor: Tensor) -> Content | None:
    tracked = MAX_CONTENT if tensor.elem_type in EXACT_TYPES else 1 if tensor.elem_type in _FLOAT_TYPES else -1
    return tuple(tensor.numpy().ravel().tolist()) if tensor.size <= tracked and tensor.is_readable else None


@dataclass(slots=True)
class Call:
    schema: Schema
    inputs: Sequence[Value | None]
    attrs: dict[str, Any]
    count: int  # of outputs
    elem_types: list[int]  # of the outputs, where the schema's type constraints decide them
    inference: Inference
    memoizable: bool = True

    def operand(self, key: int | str) -> Value | None:
        index = key if isinstance(key, int) else self.schema.positions.get(key, len(self.inputs))
        return self.inputs[index] if index < len(self.inputs) else None

    def shape(self, key: int | str = 0) -> Sizes:
        value = self.operand(key)
        if value is None or not isinstance(value.type, TensorType) or value.type.shape is None or value.type.has_gaps:
            raise UnknownError
        return value.type.shape  # type: ignore[return-value]

    def shapes(self) -> list[Sizes]:
        return [self.shape(index) for index in range(len(self.inputs))]

    def ranked(self, key: int | str, least: int, most: float | None = None) -> Sizes:
        """An input's shape, which must have `least` axes, or between `least` and `most`."""
        shape = self.shape(key)
        if not least <= len(shape) <= (most or least):
            name = key if isinstance(key, str) else self.schema.input(key).name
            wanted = least if most is None else f"at least {least}" if most == math.inf else f"{least} to {most}"
            raise ShapeError(f"{name} must have rank {wanted}, not {len(shape)}.")
        return shape

    def attr(self, name: str, default: Any = None) -> Any:
        value = self.attrs.get(name, self.schema.default(name))
        if value is None and name in self.schema.attributes and self.schema.attributes[name].required:
            raise UnknownError
        return default if value is None else value

    def sizes(self, name: str, expected: int | None = None) -> Content | None:
        """The list that an attribute or an input of this name holds, or None if the call has neither.

        An input whose length is not known is taken to have the `expected` one.
        """
        if name in self.attrs:
            value = self.attrs[name]
            return value if isinstance(value, tuple) else (value,)
        value = self.operand(name)
        if value is None or value.content is not None:
            return value.content if value else None
        length = math.prod(self.shape(name))
        length = expected if expected is not None and isinstance(length, Dim) else length
        if not isinstance(length, int) or length > MAX_CONTENT:
            raise UnknownError
        return (None,) * length

    def check_scalar(self, name: str) -> None:
        value = self.operand(name)
        if value and any(size is not None and dims.differ(size, 1) for size in value.shape or ()):
            raise ShapeError(f"{name} must be a scalar.")

    def scalar(self, name: str) -> Any:
        """The one element of an input, or None if it is not known."""
        self.check_scalar(name)
        value = self.operand(name)
        return value.content[0] if value and value.content else None

    def array(self, index: int) -> Array | None:
        """An input's content as an array of objects, if it is tracked."""
        value = self.operand(index)
        if value is None or value.content is None or value.elem_type not in EXACT_TYPES:
            return None
        shape = self.shape(index)
        return np.fromiter(value.content, object).reshape(shape) if len(shape) <= _MOST_AXES else None

    def content(self, index: int = 0) -> Content | None:
        value = self.operand(index)
        return value.content if value else None

    def constant(self, name: str) -> Array | None:
        """A constant input's values, whatever their type. The result of a rule that asks is not memoised."""
        self.memoizable = False
        tensor = self.inference.small_constant(self.operand(name))
        return tensor.numpy() if tensor else None

    def axis(self, rank: int, axis: int | None = None) -> int:
        """An axis counted from the front; by default, the attribute `axis`."""
        return normalize_axis(self.attr("axis", 0) if axis is None else axis, rank)

    def axes(self, rank: int, axes: Iterable[int]) -> list[int]:
        return normalize_axes(axes, rank)

    def result(
        self, shape: Iterable[Size | None] | None, content: Any = None, *, output: int = 0, elem_type: int = 0
    ) -> Fact:
        if shape is not None:
            shape = [None if isinstance(size, Dim) and len(str(size)) > _LONGEST_SIZE else size for size in shape]
        if isinstance(content, np.ndarray):
            content = tuple(content.ravel().tolist()) if content.size <= MAX_CONTENT else None
        if content is not None and (
            shape is None or len(content) > MAX_CONTENT or not all(type(n) is int for n in shape)
        ):
            content = None
        return Fact(TensorType(elem_type or self.elem_types[output], shape), content)

    def results(self, *shapes: Iterable[Size | None] | None) -> list[Fact]:
        """One fact for each output. The last shape serves for any further ones."""
        return [self.result(shapes[min(index, len(shapes) - 1)], output=index) for index in range(self.count)]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OutOfRangeError(f"axis {axis} is out of range for rank {rank}.")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {found} name one axis twice.")
    return found


def same_size(sizes: Iterable[Size], what: str) -> Size:
    """The size that all of these must be, in its plainest spelling."""
    distinct = list(dict.fromkeys(sizes))
    best = min(distinct, key=lambda size: (not isinstance(size, int), len(str(size))))
    for size in distinct:
        if dims.differ(best, size):
            first, second = sorted((best, size), key=distinct.index)
            raise ShapeError(f"{what} differ, {first} and {second}.")
    return best


def broadcast_shapes(*shapes: Sequence[Size | None]) -> list[Size | None]:
    rank = max(map(len, shapes))
    result: list[Size | None] = []
    for axis in range(-rank, 0):
        column = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1))
        if len(column) < 2:
            result.append(column[0] if column else 1)
            continue
        known = [size for size in column if size is not None]
        fixed = [size for size in known if dims.differ(size, 1)]
        if any(dims.differ(a, b) for a in fixed for b in fixed):
            raise ShapeError(f"the sizes {' and '.join(map(str, fixed))} at axis {axis} do not broadcast.")
        result.append(same_size(fixed, "") if fixed else dims.broadcast(*known) if known == column else None)
    return result


def check_broadcasts_into(shape: Sizes, target: Sequence[Size | None], name: str) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(b is not None and dims.differ(a, 1) and dims.differ(a, b) for a, b in pairs):
        raise ShapeError(f"{name} has the shape {list(shape)}, which does not broadcast to {list(target)}.")


Rule: TypeAlias = Callable[[Call], Fact | list[Fact]]
_R = TypeVar("_R", bound=Rule)
RULES: dict[tuple[str, str], tuple[int, Rule]] = {}


def infers(*op_types: str, since: int = 1, domain: str = "") -> Callable[[_R], _R]:
    """Registers a rule for ops, from the version `since` on."""

    def register(rule: _R) -> _R:
        RULES.update({(domain, op_type): (since, rule) for op_type in op_types})
        return rule

    return register


def rule_for(schema: Schema) -> Rule | None:
    since, rule = RULES.get((schema.domain, schema.name), (0, None))
    return rule if schema.since >= since else None
