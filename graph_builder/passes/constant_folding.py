"""Constant folding. It goes through the graph once, in order, and infers each node from what was folded before it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from onnx import TensorProto

from graph_builder.dims import known_in, same
from graph_builder.infer import Inference
from graph_builder.infer.discontinuities import Discontinuities, Rounding
from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.splice import copy_body, inline, remove_if_unused
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has, operator
from graph_builder.ops.call import EXACT_TYPES
from graph_builder.passes.budget import Budget
from graph_builder.passes.evaluator import CannotRunError, by_kernel, by_runtime, most_bytes
from graph_builder.passes.implied_bounds import BOUNDING, ImpliedBounds
from graph_builder.passes.reviewed_versions import is_reviewed
from graph_builder.passes.weight_names import WeightNames
from graph_builder.passes.weight_views import ViewFolder, casts_floats, is_view
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import DTYPES, NUMPY_TYPES, Array

_QUANTIZED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
_INTEGERS = frozenset([int, bool])


def make_initializers(node: Node, tensors: Iterable[Tensor]) -> None:
    """Turns a node's outputs into initializers. They stay the values that they were, with their names and readers."""
    graph, sources = node.graph, reads(node)
    assert graph is not None
    node.discard()
    for value, tensor in zip(node.outputs, tensors, strict=True):
        value.producer, value._tensor = None, tensor
        if value._name:
            graph.initializers.add(value)
    graph.touch()
    if sources:
        remove_if_unused(sources)


def constants_to_initializers(root: Graph) -> None:
    for node in RecursiveGraphIterator(root):
        tensor = constant_of(node) if node._op_type == "Constant" and len(node.outputs) == 1 else None
        if tensor and not isinstance(tensor, SparseTensor):
            make_initializers(node, [tensor])


def fold_constants(
    inference: Inference, budget: Budget, names: WeightNames, inline_branches: bool, bounds: ImpliedBounds | None = None
) -> None:
    inference.declare_inputs(inference.root.inputs)
    with np.errstate(all="ignore"):
        _Folder(inference, budget, names, inline_branches, bounds).graph(inference.root)


class _Folder:
    def __init__(
        self,
        inference: Inference,
        budget: Budget,
        names: WeightNames,
        inline_branches: bool,
        bounds: ImpliedBounds | None,
    ) -> None:
        self._inference, self._budget, self._names, self._inline_branches = inference, budget, names, inline_branches
        self._bounds = bounds
        self._tensors: dict[tuple[object, ...], Tensor] = {}  # by type and content
        self._views = ViewFolder(inference, budget)
        # onnxruntime keeps float32 from one float16 node to the next, so a chain is rounded only at its end.
        self._unrounded: dict[Value, Array] = {}

    @cached_property
    def _steps(self) -> Discontinuities:
        return Discontinuities(self._inference.model, self._inference.root)

    def graph(self, graph: Graph) -> None:
        for value in graph.initializers.by_name.values():
            if not value.is_graph_input():
                self._inference.initializer(value)
        for node in graph:
            self._node(node)

    def _node(self, node: Node) -> None:
        if node.subgraphs and self._inline_branch(node):
            return
        self._inference.node(node)
        if node.subgraphs:
            for subgraph in node.subgraphs:
                self.graph(subgraph)
        elif self._bounds and node._op_type in BOUNDING:
            self._bounds.visit(node)
        if not node.outputs or node in self._inference.problems or node._op_type == "Constant":
            return
        tensors = None if node.subgraphs or node.outputs[0].content is None else self._from_contents(node)
        if tensors := tensors or self._computed(node):
            make_initializers(node, tensors)
            for value in node.outputs:
                if value.content is None and value.tensor:
                    self._inference.initializer(value)

    def _from_contents(self, node: Node) -> list[Tensor] | None:
        """The results of a node that inference knows in full, such as the `Shape` of a tensor of fixed size."""
        tensors = []
        for value in node.outputs:
            content = value.content
            if content is None or not _INTEGERS.issuperset(map(type, content)) or value.elem_type not in EXACT_TYPES:
                return None
            if (key := (value._type, content)) not in self._tensors:
                self._tensors[key] = Tensor(np.array(content, DTYPES[value.elem_type]).reshape(value.shape))
            tensors.append(self._tensors[key])
        return tensors

    def _inline_branch(self, node: Node) -> bool:
        condition = node.inputs[0] if node.op_type == "If" and not node.domain and node.inputs else None
        if not self._inline_branches or condition is None or not known_in(condition.content, ((True,), (False,))):
            return False
        branch = node.attrs.get("then_branch" if same(condition.content, (True,)) else "else_branch")
        if not isinstance(branch, Graph) or len(branch.outputs) != len(node.outputs):
            return False
        spliced = copy_body(branch, {})
        inline(node, spliced)
        for value in spliced.initializers:
            self._inference.initializer(value)
        for each in spliced.nodes:
            if each.graph is not None:
                self._node(each)
        return True

    def _computed(self, node: Node) -> list[Tensor] | None:
        model = self._inference.model
        if not node.subgraphs and not (node.inputs and (first := node.inputs[0]) and first._tensor):
            return None
        sources = reads(node)[:1] if node.op_type == "CastLike" else reads(node)
        if not all(map(model.constant, sources)) or not _is_foldable(self._inference, node, sources):
            return None
        size = most_bytes(node)
        if size is None or node in self._budget.spent_in_vain or self._views.would_bloat(node, size):
            return None
        if is_view(node) and is_reviewed(node.op_type, self._inference.opset()):
            tensors = self._views.views(node, size)
        else:
            tensors = self._evaluated(node, sources) if self._budget.grant(sources, size, [node]) else None
        for value in node.outputs if tensors else ():
            self._names.derive(value, sources)
        return tensors

    def _evaluated(self, node: Node, sources: list[Value]) -> list[Tensor] | None:
        arrays = self._results(node, sources)
        if arrays is None or _overflows_half(node, arrays[0]) or self._reaches_discontinuity(node, arrays):
            self._budget.spent_in_vain.add(node)
            return None
        return list(map(Tensor, arrays))

    def _results(self, node: Node, sources: list[Value]) -> list[Array] | None:
        entry = operator(node.domain, node.op_type)
        if entry.kernel is None or not is_reviewed(node.op_type, self._inference.opset()):
            return by_runtime(self._inference, node)
        inputs = [
            value.tensor.numpy() if value in sources and value and value.tensor else None for value in node.inputs
        ]
        try:
            if _computes_in_half(node):
                return self._in_single(node, inputs)
            arrays = by_kernel(self._inference, node, inputs)
        except CannotRunError:
            return None
        # An elementwise kernel declines only where runtimes differ, as for a NaN that is cast to an integer.
        if arrays is None and not has(node, Trait.UNARY | Trait.BROADCASTS | Trait.CASTS):
            return by_runtime(self._inference, node)
        return arrays

    def _in_single(self, node: Node, inputs: list[Array | None]) -> list[Array] | None:
        """Computes in float32. None if rounding to float16 loses over one ulp, or reaches a discontinuous op."""
        widened = [
            self._unrounded.get(value, x.astype(np.float32)) if value and x is not None and x.dtype == np.float16 else x
            for value, x in zip(node.inputs, inputs, strict=True)
        ]
        exact = by_kernel(self._inference, node, widened, wide=True)
        if exact is None:
            return None
        arrays = [array.astype(DTYPES[value.elem_type]) for array, value in zip(exact, node.outputs, strict=True)]
        for value, wide, array in zip(node.outputs, exact, arrays, strict=True):
            if array.dtype == np.float16 and not np.array_equal(array, wide, equal_nan=True):
                if not np.allclose(array, wide, 2**-10, 0, equal_nan=True) or self._steps.near(value, Rounding.FUSED):
                    return None
                self._unrounded[value] = wide
        return arrays

    def _reaches_discontinuity(self, node: Node, arrays: list[Array]) -> bool:
        """Whether a result's rounding depends on the runtime, and reaches a discontinuous operator such as Floor."""
        return not operator(node.domain, node.op_type).is_exact and any(
            array.dtype.kind == "f" and (array % 1 != 0).any() and self._steps.near(value, Rounding.FUSED)
            for array, value in zip(arrays, node.outputs, strict=True)
        )


def _computes_in_half(node: Node) -> bool:
    reads_half = any(value and value.elem_type == TensorProto.FLOAT16 for value in node.inputs)
    return reads_half and not has(node, Trait.MOVES) and node.op_type != "BitCast"


def _overflows_half(node: Node, result: Array) -> bool:
    """onnxruntime keeps single precision from one float16 op to the next, so a later op may bring it back in range."""
    computes = not has(node, Trait.MOVES | Trait.CASTS)
    return bool(computes and result.dtype == np.float16 and np.isinf(result).any())


def _is_foldable(inference: Inference, node: Node, sources: list[Value]) -> bool:
    elem_types = {value.elem_type for value in (*sources, *node.outputs) if value.name}
    if not inference.schema(node.domain, node.op_type) or inference.model.callee(node):
        return False
    if 0 in elem_types or "broadcast" in node.attrs or has(node, Trait.RANDOM):
        return False
    if has(node, Trait.MOVES) or casts_floats(node):
        return TensorProto.STRING not in elem_types
    return elem_types <= NUMPY_TYPES and not _dequantizes(node, sources)


def _dequantizes(node: Node, sources: list[Value]) -> bool:
    """Runtimes look for the quantized form of a weight, and of a bias, to compute in integers."""
    if not node.domain and not has(node, Trait.CASTS | Trait.DEQUANTIZES):
        return False
    widens = any(DTYPES[value.elem_type].itemsize > 1 for value in node.outputs if value.name)
    source = sources[0].tensor if sources else None
    is_quantized = source is not None and source.elem_type in _QUANTIZED and source.size > 1
    return (widens and is_quantized) or has(node, Trait.DEQUANTIZES)


def evaluate(inference: Inference, node: Node, inputs: list[Array | None]) -> list[Array] | None:
    """A typed node's results for these arrays, or None where no kernel can compute them reliably."""
    try:
        return by_kernel(inference, node, inputs)
    except CannotRunError:
        return None
