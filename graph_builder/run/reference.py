"""onnx-array-api's extended reference evaluator, for where onnxruntime is not installed.

It gets a copy of the model without what it is known to get wrong: old versions of ops such as `Softmax`, which it
gives their newest meaning; a `Loop` with no condition, of which it runs no trip; and local functions, whose defaults
it ignores and which it cannot call from a subgraph. onnxruntime's operators come as their bodies. A few
kernels are replaced, and a call that it would compute wrongly is refused.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, inliner
from onnx.reference.op_run import OpRun
from onnx.reference.ops.aionnxml import op_tree_ensemble_regressor
from onnx.reference.ops.op_quantize_linear import QuantizeLinear_25
from onnx_array_api.reference import ExtendedReferenceEvaluator

from graph_builder.emit.expansion import expand, is_standard
from graph_builder.emit.opsets.conversion import convert_opset
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.errors import RunError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ops.standard.tensor.slices import python_slice
from graph_builder.serde.in_memory import to_proto
from graph_builder.serde.reader import Reader
from graph_builder.types import Array

# The evaluator implements these operators only from this opset on, and gives older ones the same meaning or fails.
_FIRST_OPSETS = {"BatchNormalization": 15, "RoiAlign": 16, "DequantizeLinear": 19, "DFT": 20, "GridSample": 20}
_POOLING = {"ceil_mode": 0, "auto_pad": "NOTSET"}
_RECURRENT = {"clip": None, "activations": None, "input_forget": 0}
# For each operator, the attributes that the evaluator gets right at one value only.
_MISCOMPUTED: dict[str, Mapping[str, object]] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _POOLING),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], _RECURRENT),
    "ConvTranspose": {"group": 1},
    "Resize": {"keep_aspect_ratio_policy": "stretch"},
}


def reference_evaluator(proto: ModelProto) -> Any:
    model = Reader().model(proto)
    expand(model, lambda node: not is_standard(model, node) and not model.callee(node))
    for node in list(model.nodes()):
        _make_defaults_explicit(model, node)
    if model.functions:
        model = Reader().model(inliner.inline_local_functions(to_proto(model)))
    lowest = max([FIRST_LOWERED, *(_FIRST_OPSETS.get(node.op_type, 0) for node in model.nodes())])
    if model.opsets.get("", lowest) < lowest:
        convert_opset(model, lowest)
    for node in model.nodes():
        _refuse_if_miscomputed(node)
    return ExtendedReferenceEvaluator(to_proto(model), new_ops=[QuantizeLinear, Slice, Squeeze, TreeEnsembleRegressor])


def _refuse_if_miscomputed(node: Node) -> None:
    harmless = _MISCOMPUTED.get(node.op_type, {})
    causes = [name for name, right in harmless.items() if node.attrs.get(name, right) != right]
    if node.op_type.endswith("Pool") and set(node.attrs.get("dilations", ())) - {1}:
        causes.append("dilations")
    if node.op_type in ("RNN", "GRU", "LSTM") and any(node.inputs[4:5]):
        causes.append("sequence_lens")
    if causes and not node.domain:
        raise RunError(f"it may get {node.op_type} with {causes[0]} wrong. pip install onnxruntime.")


class QuantizeLinear(QuantizeLinear_25):
    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        """Clips first: the evaluator's kernel goes through int32, which wraps around where it should saturate."""
        x, scale, *zero_point = inputs
        if not zero_point or zero_point[0] is None or zero_point[0].dtype.kind in "iu":
            with np.errstate(over="ignore"):
                bound = np.abs(scale).max(initial=0) * np.float32(2**17)
            x = np.clip(x, -bound, bound).astype(x.dtype)
        return super()._run(x, scale, *zero_point, **attributes)


class Slice(OpRun):
    def _run(self, data: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> tuple[Array]:
        key = [slice(None)] * data.ndim
        for index, axis in enumerate(range(len(starts)) if axes is None else axes):
            start, end, step = int(starts[index]), int(ends[index]), 1 if steps is None else int(steps[index])
            if step < 0 and end in (2**31 - 1, 2**63 - 1):  # onnxruntime takes these for the end in either direction
                end = -(2**63)
            key[axis] = python_slice(data.shape[axis], start, end, step)
        return (data[tuple(key)],)


class Squeeze(OpRun):
    def _run(self, data: Array, axes: Any = None) -> tuple[Array]:
        return (np.squeeze(data, None if axes is None else tuple(np.ravel(axes)) or None),)


class TreeEnsembleRegressor(op_tree_ensemble_regressor.TreeEnsembleRegressor):
    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Array]:
        """The evaluator's kernel reads no tensor attribute, needs a way for NaN, and gives its input's dtype."""
        for name in ("base_values", "nodes_values", "target_weights"):
            if (tensor := attributes.pop(f"{name}_as_tensor", None)) is not None:
                attributes[name] = tensor
        if attributes.get(name := "nodes_missing_value_tracks_true") is None:
            attributes[name] = [0] * len(attributes["nodes_modes"])
        (result,) = super()._run(*inputs, **attributes)  # type: ignore[no-untyped-call]
        return (result.astype(np.float32),)


def _make_defaults_explicit(model: Model, node: Node) -> None:
    """Makes explicit what a node leaves to a default: a function's attributes, and a Loop's condition."""
    if callee := model.callee(node):
        for name, default in callee.parameters.items():
            if default is not None:
                node.attributes.setdefault(name, default)
    elif node.op_type == "Loop" and node.inputs[1:2] == (None,):
        always = Node("Constant", [], {"value": np.array(True)})
        always.insert_before(node)
        node.replace_input(1, always.outputs[0])
