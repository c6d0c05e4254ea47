"""Activity analysis: which values need a gradient."""

from collections.abc import Collection, Iterable

from onnx import TensorProto

from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.ops.registry import Trait, has
from graph_builder.transforms.dependence import Dependence, control_kind, find_within
from graph_builder.types import DTYPES, is_float, is_integer


class ActiveValues(Dependence):
    """The floats that are differentiable functions of the sources, and their quantized forms."""

    def __init__(self, model: Model, sources: Iterable[Value], stop: Collection[Value]) -> None:
        super().__init__(sources)
        self._model, self._stop = model, stop

    def passes(self, node: Node, is_fed: bool) -> bool:
        return is_fed and not has(node, Trait.ZERO_GRADIENT | Trait.SHAPE_ONLY)

    def takes(self, value: Value) -> bool:
        return value not in self._stop and (not value.elem_type or is_float(value.elem_type) or self._is_code(value))

    def _is_code(self, value: Value) -> bool:
        """Whether integers come from a quantizer. Other integers, such as indices, have the gradient 0."""
        node = value.producer
        if not is_integer(value.elem_type):
            return False
        if node is None or control_kind(node):  # it is passed into or out of a subgraph
            return True
        if has(node, Trait.SELECTS_BY_ORDER) and value.elem_type == TensorProto.INT64:
            return False
        reads_codes = any(each in self and is_integer(each.elem_type) for each in reads(node))
        return reads_codes or find_within(self._model, node, lambda each: has(each, Trait.QUANTIZES)) is not None


def is_quantized(value: Value) -> bool:
    """For an active value: whether its type is too coarse to hold a gradient."""
    return bool(value.elem_type) and (is_integer(value.elem_type) or DTYPES[value.elem_type].itemsize == 1)
