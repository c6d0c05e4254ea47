"""The share of the main graph's computed values whose shape is made only of integers and the inputs' symbols, after the
model's own `value_info` and output shapes are removed. The models are those of the section on loading. In piper, many
sizes depend on the data.
"""

import re
import statistics
from collections.abc import Callable
from typing import Any

import onnx
from models import samples
from reports import Report, table

import graph_builder as gb

Shapes = dict[str, Any]  # by name: sizes as ints, texts or None, or None for an unknown rank


def declared_shapes(model: onnx.ModelProto) -> Shapes:
    return {
        value.name: [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output)
        if (tensor := value.type.tensor_type).HasField("shape")
    }


def with_graph_builder(model: onnx.ModelProto) -> Shapes:
    return {value.name: value.shape for node in gb.load(model).graph for value in node.outputs}


def with_onnx_shape_inference(model: onnx.ModelProto) -> Shapes:
    import onnx_ir as ir
    from onnx_shape_inference import infer_symbolic_shapes

    return declared_shapes(ir.to_proto(infer_symbolic_shapes(ir.from_proto(model), warn_on_missing=False)))


TOOLS: dict[str, Callable[[onnx.ModelProto], Shapes]] = {
    "graph_builder": with_graph_builder,
    "onnx.shape_inference": lambda model: declared_shapes(onnx.shape_inference.infer_shapes(model, data_prop=True)),
    "onnx-shape-inference": with_onnx_shape_inference,
}


def share_known(model: onnx.ModelProto, shapes: Shapes) -> float:
    def words(size: object) -> set[str]:
        return set(re.findall(r"[A-Za-z_]\w*(?![\w(])", str(size)))

    inputs = declared_shapes(model)
    symbols = {word for value in model.graph.input for size in inputs[value.name] if size for word in words(size)}
    computed = [shapes.get(name) for node in model.graph.node for name in node.output if name]
    return sum(shape is not None and all(words(size) <= symbols for size in shape) for shape in computed) / len(
        computed
    )


def report() -> Report:
    shares: dict[str, dict[str, float]] = {tool: {} for tool in TOOLS}
    for name, sample in samples().items():
        model = onnx.load(sample.path)
        model.graph.ClearField("value_info")
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        for tool, infer in TOOLS.items():
            shares[tool][name] = share_known(model, infer(model))
    rows = []
    for tool, found in shares.items():
        worst = ", ".join(
            f"{name} ({found[name]:.0%})" for name in sorted(found, key=found.__getitem__)[:2] if found[name] < 1
        )
        rows.append([tool, f"{statistics.median(found.values()):.0%}", worst])
    return Report([table(["tool", "median", "the worst"], rows)])
