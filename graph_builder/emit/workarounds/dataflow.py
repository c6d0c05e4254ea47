"""Models what onnxruntime's optimizer may know about a value after its earlier passes.

In doubt, it is assumed to know.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from graph_builder.dims import Size, at_least
from graph_builder.infer import Inference
from graph_builder.infer.discontinuities import Discontinuities, Rounding
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has
from graph_builder.ops.call import UnknownError
from graph_builder.types import TensorType, Type

_Result = TypeVar("_Result")

MAY_BE_NO_OPS = {"Identity", "Dropout", "Cast", "CastLike", "Transpose", "Expand", "Slice"}  # transposes may cancel
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
# The operators that onnxruntime moves a Transpose across: those with one of these traits, and those listed.
_COMMUTES = Trait.UNARY | Trait.BROADCASTS | Trait.REDUCES | Trait.ALONG_AXIS | Trait.KEEPS_ROUNDING
_ALSO_COMMUTES = {*MAY_BE_NO_OPS, "Reshape", "Squeeze", "Unsqueeze", "Tile", "Gather", "DequantizeLinear"}


class Dataflow:
    """Dataflow queries on a model. Whole-model analyses run lazily, and most models never need them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._analyses: dict[object, Any] = {}

    def analysis(self, compute: Callable[["Dataflow"], _Result]) -> _Result:
        """The result of a whole-model analysis, which is computed once."""
        if compute not in self._analyses:
            self._analyses[compute] = compute(self)
        result: _Result = self._analyses[compute]
        return result

    @cached_property
    def opset(self) -> int:
        return self._inference.opset()

    def call(self, node: Node) -> Call:
        if (call := Call.of(node, self._inference)) is None:
            raise UnknownError
        return call

    def number(self, value: Value | None) -> Any:
        """The one element of a constant, or None."""
        if value is None or element_count(value._type) != 1:
            return None
        if value.content is not None:
            return value.content[0] if isinstance(value.content[0], (int, float)) else None
        tensor = constant_tensor(self.model, value)
        return tensor.numpy().item() if tensor else None

    def is_constant(self, value: Value) -> bool:
        """Whether it is an initializer after constant folding."""
        return value in self._folded if value.producer else self.model.is_fixed(value)

    def producer(self, value: Value | None, *op_types: str) -> Node | None:
        """The node that computes a value once the no-ops in between are gone, if it is of one of these types."""
        while value is not None and (node := value.producer) is not None and node.inputs and not node.domain:
            source = self.passed_on(node)
            if source is None or (node.op_type in op_types and node.op_type not in _NEUTRAL):
                return node if node.op_type in op_types else None
            value = source
        return None

    def may_be_transposed(self, value: Value) -> bool:
        """Whether a Transpose computes it, or may once transposes have been pushed down the graph."""
        return value.producer is not None and value in self._transposed

    def reaches_discontinuity(self, value: Value) -> bool:
        """Whether a rounding error in the value can reach a discontinuity, such as `Floor` or a comparison."""
        return self._discontinuities.near(value, Rounding.FUSED) is not None

    def passed_on(self, node: Node) -> Value | None:
        """The input that takes a node's place if that is removed as a no-op."""
        op_type, first = node.op_type, node.inputs[0]
        if op_type in ("Expand", "Slice"):
            return first if first and node.outputs and first.type is node.outputs[0].type else None
        if op_type in MAY_BE_NO_OPS:
            return first
        if op_type in _NEUTRAL and len(node.inputs) == 2:
            if self.number(node.inputs[1]) == _NEUTRAL[op_type]:
                return first
            if op_type in ("Add", "Mul") and self.number(first) == _NEUTRAL[op_type]:
                return node.inputs[1]
        return None

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self.model)

    @cached_property
    def _discontinuities(self) -> Discontinuities:
        return Discontinuities(self.model, self.model.graph)

    @cached_property
    def _folded(self) -> set[Value | None]:
        weights = (value for graph in all_graphs(self.model.graph) for value in graph.initializers.values())
        folded: set[Value | None] = {None, *filter(self.model.is_fixed, weights)}
        for node in RecursiveGraphIterator(self.model.graph):
            if folded.issuperset(reads(node) if node.subgraphs else node.inputs):
                folded.update(() if has(node, Trait.RANDOM) else node.outputs)
                continue
            for value in node.outputs:
                if _has_fixed_content(value):
                    folded.add(value)
        return folded

    @cached_property
    def _transposed(self) -> set[Value | None]:
        transposed: set[Value | None] = set()
        for node in RecursiveGraphIterator(self.model.graph):
            if node._op_type == "Transpose" or (
                not transposed.isdisjoint(node.inputs) and (node.op_type in _ALSO_COMMUTES or has(node, _COMMUTES))
            ):
                transposed.update(value for value in node.outputs if value.shape is None or len(value.shape) > 1)
        return transposed


@lru_cache(maxsize=4096)
def element_count(type_: Type | None) -> int | None:
    """A tensor's number of elements, or None unless it is static."""
    if not isinstance(type_, TensorType) or type_.shape is None:
        return None
    fixed = [size for size in type_.shape if type(size) is int]
    return math.prod(fixed) if len(fixed) == len(type_.shape) or 0 in fixed else None


@lru_cache(maxsize=4096)
def is_small(type_: Type | None) -> bool:
    return element_count(type_) in (0, 1)


def rank(value: Value | None) -> int | None:
    shape = value.shape if value else None
    return None if shape is None else len(shape)


def may_be_zero(size: Size | None) -> bool:
    return size is None or not at_least(size, 1)


def is_read_only_by(value: Value, op_type: str, position: int) -> bool:
    return not value.is_public() and all(node.op_type == op_type and index == position for node, index in value.uses)


def _has_fixed_content(value: Value) -> bool:
    return value.content is not None and all(isinstance(item, (int, float)) for item in value.content)
