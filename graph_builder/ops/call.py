"""`Call`: the view of a node, or of a node to be, that an operator's inference, kernel and other rules get."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Dim, Size
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.axes import Sizes, normalize_axes, normalize_axis
from graph_builder.ops.operands import Operand, Operators, Writer
from graph_builder.schemas import Schema
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES, Array, DType, TensorType, Type

MAX_CONTENT = 64
EXACT_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)
_MOST_AXES = 32  # that NumPy broadcasts
_LONGEST_SIZE = 240  # characters; a longer expression helps nobody, and gets a fresh symbol

Content: TypeAlias = tuple[Any, ...]  # ints, bools and Dims, with None for an unknown element; or one float


class Fact(NamedTuple):
    """What is known about one output. A size of None becomes a fresh symbol."""

    type: Type | None
    content: Content | None = None


class UnknownError(Exception):
    """Raised by a rule that needs a rank or a constant that is not known. Inference then falls back to onnx's."""


def has_content(tensor: Tensor) -> bool:
    """Whether inference propagates the values of a tensor of this type and shape."""
    tracked = MAX_CONTENT if tensor.elem_type in EXACT_TYPES else 1 if tensor.elem_type in _FLOAT_TYPES else -1
    return tensor.size <= tracked


def content_of(tensor: Tensor) -> Content | None:
    return tuple(tensor.numpy().ravel().tolist()) if has_content(tensor) and tensor.is_readable else None


class InferenceContext(Protocol):
    """What a call needs from the inference of the model that it is in."""

    opsets: dict[str, int]
    carried: dict[Graph, Sequence[Type | None]]

    def schema(self, domain: str, op_type: str) -> Schema | None: ...

    def small_constant(self, value: Value | None) -> Tensor | None: ...

    def subgraph(self, graph: Graph, input_types: Sequence[Type | None]) -> list[Type | None]: ...


@dataclass(slots=True)
class Call:
    """Inputs and attributes are asked for by name, whichever of the two the opset makes them.

    Inference gets a call without `outputs`. A kernel's has `arrays`, and a part that writes nodes has a `writer`.
    """

    schema: Schema
    inputs: Sequence[Value | None]
    attrs: dict[str, Any]
    count: int  # of outputs
    elem_types: list[int]  # of the outputs, where the schema's type constraints decide them
    inference: InferenceContext
    outputs: Sequence[Value] = ()
    arrays: Sequence[Array | None] = ()
    writer: Writer | None = None
    memoizable: bool = True

    @classmethod
    def of(
        cls, node: Node, inference: InferenceContext, writer: Writer | None = None, arrays: Sequence[Array | None] = ()
    ) -> Call | None:
        """The call that a typed node makes, or None if its operator has no schema."""
        schema, outputs = inference.schema(node.domain, node.op_type), node.outputs
        if schema is None:
            return None
        elem_types = [value.elem_type for value in outputs]
        return cls(schema, node.inputs, node.attrs, len(outputs), elem_types, inference, outputs, arrays, writer)

    @property
    def op(self) -> Operators:
        assert self.writer is not None
        return Operators(self.writer)

    def input(self, key: int | str = 0) -> Operand:
        """An input that the call must have, to write nodes with."""
        value = self.operand(key)
        if value is None:
            raise UnsupportedError(f"{self.schema.name} lacks its input {key!r}.")
        return self.op.wrap(value)

    def optional(self, key: int | str) -> Operand | None:
        return self.input(key) if self.operand(key) else None

    def output(self, index: int = 0) -> Operand:
        return self.op.wrap(self.outputs[index])

    def output_shape(self, index: int = 0) -> Sizes:
        return _known_shape(self.outputs[index])

    @property
    def dtype(self) -> DType:
        """Of the first output."""
        return DTYPES[self.elem_types[0]]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute or a constant input, as Python numbers. Raises `UnknownError` for an input that is computed."""
        position, value = self.schema.positions.get(name, len(self.inputs)), self.operand(name)
        if value is None:
            return self.attr(name, default)
        array = self.arrays[position] if self.arrays else self.constant(name)
        if array is None and value.content is not None and all(isinstance(item, int) for item in value.content):
            array = np.reshape(value.content, [int(size) for size in self.shape(name)])
        if array is None:
            raise UnknownError
        return array.tolist()

    def operand(self, key: int | str) -> Value | None:
        index = key if isinstance(key, int) else self.schema.positions.get(key, len(self.inputs))
        return self.inputs[index] if index < len(self.inputs) else None

    def shape(self, key: int | str = 0) -> Sizes:
        return _known_shape(self.operand(key))

    def input_type(self, key: int | str, default: int = 0) -> int:
        """An input's element type, or `default` if the call leaves it out."""
        value = self.operand(key)
        return value.elem_type if value else default

    def shapes(self) -> list[Sizes]:
        return list(map(_known_shape, self.inputs))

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


def _known_shape(value: Value | None) -> Sizes:
    type_ = value and value._type
    if not isinstance(type_, TensorType) or type_.shape is None or type_.has_gaps:
        raise UnknownError
    return type_.shape  # type: ignore[return-value]
