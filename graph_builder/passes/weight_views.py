"""Constant folding of a weight's transposes, reshapes, slices and casts, which neither reads nor duplicates it.

What is left unfolded costs no time in a run: runtimes fold it when they load the model.
"""

import math
from typing import Any

from onnx import TensorProto

from graph_builder.infer import Inference
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has, operator
from graph_builder.ops.call import UnknownError
from graph_builder.passes.budget import Budget
from graph_builder.passes.evaluator import most_bytes
from graph_builder.tensors import Tensor, TensorView
from graph_builder.types import DTYPES

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_FLOATS = (*_HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)
_LARGEST_LITERAL = 1  # in elements; rules look for such numbers, so their casts are folded
_SMALLEST_LAZY = 2**16  # in bytes
_SMALL_PART = 8  # a slice of at most one such part of a weight may be stored beside it


def casts_floats(node: Node) -> bool:
    source = node.inputs[0] if has(node, Trait.CASTS) else None
    return source is not None and source.elem_type in _FLOATS and node.outputs[0].elem_type in _FLOATS


def is_view(node: Node) -> bool:
    """Whether a node of constants takes a view of a large one."""
    tensor = node.inputs[0].tensor if node.inputs and node.inputs[0] else None
    is_large = tensor is not None and tensor.is_plain and tensor.nbytes >= _SMALLEST_LAZY
    return is_large and (has(node, Trait.VIEWS) or casts_floats(node))


class ViewFolder:
    """For one pass over a graph. It is asked about nodes that read only constants, and give `size` bytes."""

    def __init__(self, inference: Inference, budget: Budget) -> None:
        self._inference, self._budget = inference, budget
        self._partitioned: dict[Value, bool] = {}

    def would_bloat(self, node: Node, size: int) -> bool:
        """Whether folding a node would store a weight in a wider type, or a second time."""
        source = node.inputs[0] if has(node, Trait.VIEWS) or casts_floats(node) else None
        if source is None or source.tensor is None:
            return False
        stored = source.tensor.nbytes
        if source.elem_type in _HALVES and casts_floats(node) and size > stored:
            return source.tensor.size > _LARGEST_LITERAL
        return size > max(self._budget.step, stored // _SMALL_PART) and not self._replaces(source, stored)

    def views(self, node: Node, size: int) -> list[Tensor] | None:
        """The results of a node for which `is_view` holds, or None if it fails or the file would grow too much."""
        source, *others = node.inputs
        kernel = operator(node.domain, node.op_type).kernel
        assert source is not None and source.tensor is not None and kernel is not None
        is_free = size <= source.tensor.nbytes and self._replaces(source, source.tensor.nbytes)
        if not is_free and not self._budget.grant([source], size, [node], is_lazy=True):
            return None
        arrays: list[Any] = [TensorView.of(source.tensor)]
        arrays += [each.tensor.numpy() if each and each.tensor else None for each in others if not casts_floats(node)]
        try:
            results: Any = (call := Call.of(node, self._inference, arrays=arrays)) and kernel.compute(call, *arrays)
        except (ValueError, IndexError, UnknownError):
            return None
        listed = zip(results if isinstance(results, list) else [results], node.outputs, strict=True)
        views = [view.astype(DTYPES[value.elem_type or source.elem_type]) for view, value in listed]
        return [view if view.nbytes >= _SMALLEST_LAZY else Tensor(view.numpy()) for view in views]

    def _replaces(self, source: Value, stored: int) -> bool:
        """Whether a weight is freed: it has one reader, or only views that together are no larger than it."""
        if source.is_public() or len(source.uses) == 1:
            return not source.is_public()
        if source not in self._partitioned:
            readers = [node for node, _ in source.uses if not has(node, Trait.SHAPE_ONLY)]
            sizes = (most_bytes(node) if self._is_constant_view(node) else None for node in readers)
            self._partitioned[source] = sum(math.inf if size is None else size for size in sizes) <= stored
        return self._partitioned[source]

    def _is_constant_view(self, node: Node) -> bool:
        return has(node, Trait.VIEWS) and all(map(self._inference.model.constant, filter(None, node.inputs)))
