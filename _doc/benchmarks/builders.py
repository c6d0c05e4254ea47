"""One model, written with each tool: a block of ten ops, repeated, and exported as a `ModelProto`."""

import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import graph_builder as gb

FLOAT = onnx.TensorProto.FLOAT


class Block(NamedTuple):
    matrix: NDArray[Any]
    bias: NDArray[Any]
    halves: NDArray[Any]
    whole: NDArray[Any]


def make_blocks(nodes: int, varied: bool = False) -> list[Block]:
    """Each block is 8 wide or, if `varied`, has one of 32 widths, so that a pair of them seldom comes back."""
    rng, count = np.random.default_rng(0), nodes // 10 + 1
    widths = (2 * rng.integers(1, 33, count)).tolist() if varied else [8] * count
    return [
        Block(rng.random((a, b), np.float32), rng.random(b, np.float32), np.array([0, 2, b // 2]), np.array([0, b]))
        for a, b in itertools.pairwise(widths)
    ]


def write_blocks(op: Any, x: Any, blocks: list[Any]) -> Any:
    for matrix, bias, halves, whole in blocks:
        hidden = op.Relu(op.Add(op.MatMul(x, matrix), bias))
        turned = op.Exp(op.Transpose(op.Reshape(hidden, halves), perm=[0, 2, 1]))
        gate = op.Reshape(op.Transpose(turned, perm=[0, 2, 1]), whole)
        x = op.Add(op.Mul(gate, hidden), hidden)
    return x


def input_shape(blocks: list[Block]) -> tuple[str, int]:
    return "batch", len(blocks[0].matrix)


def _weight_names(i: int) -> list[str]:
    return [f"{field}{i}" for field in Block._fields]


def _write_nodes(make_node: Callable[..., Any], x: str, i: int) -> list[Any]:
    """Block `i`, whose result is named `y{i}`."""
    matrix, bias, halves, whole = _weight_names(i)
    a, b, c, d, e, f, g, h, j, y = [f"{letter}{i}" for letter in "abcdefghjy"]
    return [
        make_node("MatMul", [x, matrix], [a]),
        make_node("Add", [a, bias], [b]),
        make_node("Relu", [b], [c]),
        make_node("Reshape", [c, halves], [d]),
        make_node("Transpose", [d], [e], perm=[0, 2, 1]),
        make_node("Exp", [e], [f]),
        make_node("Transpose", [f], [g], perm=[0, 2, 1]),
        make_node("Reshape", [g, whole], [h]),
        make_node("Mul", [h, c], [j]),
        make_node("Add", [j, c], [y]),
    ]


def with_helper(blocks: list[Block]) -> onnx.ModelProto:
    nodes, weights, x = [], [], "x"
    for i, block in enumerate(blocks):
        weights += [numpy_helper.from_array(array, name) for array, name in zip(block, _weight_names(i), strict=True)]
        nodes += _write_nodes(helper.make_node, x, i)
        x = f"y{i}"
    source = helper.make_tensor_value_info("x", FLOAT, input_shape(blocks))
    result = helper.make_tensor_value_info(x, FLOAT, ("batch", len(blocks[-1].bias)))
    graph = helper.make_graph(nodes, "blocks", [source], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def with_helper_and_inference(blocks: list[Block]) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(with_helper(blocks))


def _with_names(g: Any, blocks: list[Block], op: Any = None) -> Any:
    g.make_tensor_input("x", FLOAT, input_shape(blocks))
    g.make_tensor_output(write_blocks(op or g.op, "x", blocks), FLOAT, ("batch", len(blocks[-1].bias)))
    return g.to_onnx()


def by_name(blocks: list[Block]) -> Any:
    return _with_names(gb.GraphBuilder(18), blocks)


def by_var(blocks: list[Block]) -> onnx.ModelProto:
    g = gb.GraphBuilder(18)
    g.output(write_blocks(g.op, g.input("x", np.float32, input_shape(blocks)), blocks), "y")
    return g.to_onnx()


def by_make_node(blocks: list[Block]) -> Any:
    g, x = gb.GraphBuilder(18), "x"
    g.make_tensor_input(x, FLOAT, input_shape(blocks))
    for i, block in enumerate(blocks):
        for array, name in zip(block, _weight_names(i), strict=True):
            g.make_initializer(array, name)
        x = _write_nodes(g.make_node, x, i)[-1]
    g.make_tensor_output(x, FLOAT, ("batch", len(blocks[-1].bias)))
    return g.to_onnx()


def in_numpy(blocks: list[Block]) -> onnx.ModelProto:
    g = gb.GraphBuilder(18)
    x: Any = g.input("x", np.float32, input_shape(blocks))
    for matrix, bias, _, _ in blocks:
        hidden = np.maximum(x @ matrix + bias, 0)
        turned = np.exp(hidden.reshape(hidden.shape[0], 2, len(bias) // 2).transpose(0, 2, 1))
        x = turned.transpose(0, 2, 1).reshape(hidden.shape[0], len(bias)) * hidden + hidden
    g.output(x, "y")
    return g.to_onnx()


class _Peeking:
    """The operators of a converter that looks at the last node, and counts the nodes, after each call."""

    def __init__(self, g: gb.GraphBuilder) -> None:
        self._g = g

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def call(*inputs: Any, **attributes: Any) -> str:
            getattr(self._g.op, op_type)(*inputs, **attributes)
            assert len(self._g.nodes)
            return self._g.nodes[-1].output[0]

        return call


def by_name_peeking(blocks: list[Block]) -> Any:
    g = gb.GraphBuilder(18)
    return _with_names(g, blocks, _Peeking(g))


def with_onnx_array_api(blocks: list[Block]) -> Any:
    from onnx_array_api.graph_api import GraphBuilder

    return _with_names(GraphBuilder(18), blocks)


def _with_ir_graph(blocks: list[Block], operators: Callable[[Any], Any]) -> Any:
    import onnx_ir as ir

    x = ir.val("x", ir.DataType.FLOAT, input_shape(blocks))
    weights = [[ir.val(f"w{i}_{k}", const_value=ir.tensor(a)) for k, a in enumerate(b)] for i, b in enumerate(blocks)]
    graph = ir.Graph([x], [], nodes=[], initializers=[*itertools.chain(*weights)], opset_imports={"": 18}, name="g")
    graph.outputs.append(write_blocks(operators(graph), x, weights))
    return ir.to_proto(ir.Model(graph, ir_version=8))


def with_onnxscript(blocks: list[Block]) -> Any:
    import onnxscript

    return _with_ir_graph(blocks, lambda graph: onnxscript.GraphBuilder(graph).op)


def with_onnx_ir(blocks: list[Block]) -> Any:
    import onnx_ir as ir

    class Operators:
        def __init__(self, graph: Any) -> None:
            self._tape = ir.tape.Tape(graph)

        def __getattr__(self, op_type: str) -> Callable[..., Any]:
            return lambda *inputs, **attributes: self._tape.op(op_type, inputs, attributes)

    return _with_ir_graph(blocks, Operators)


def with_spox(blocks: list[Block]) -> Any:
    import spox
    import spox.opset.ai.onnx.v18 as functions

    used = ("Add", "Exp", "MatMul", "Mul", "Relu", "Reshape", "Transpose")
    op = SimpleNamespace(**{name: getattr(functions, name.lower()) for name in used})
    x = spox.argument(spox.Tensor(np.float32, input_shape(blocks)))
    weights = [[functions.const(array) for array in block] for block in blocks]
    return spox.build({"x": x}, {"y": write_blocks(op, x, weights)})


BASELINE = "onnx.helper + infer_shapes"
BUILDERS: dict[str, Callable[[list[Block]], Any]] = {
    "graph_builder, by name": by_name,
    "graph_builder, by Var": by_var,
    "graph_builder, in NumPy's spelling": in_numpy,
    "graph_builder, by make_node": by_make_node,
    "graph_builder, reading g.nodes": by_name_peeking,
    "onnx.helper": with_helper,
    BASELINE: with_helper_and_inference,
    "onnx-ir": with_onnx_ir,
    "onnxscript": with_onnxscript,
    "onnx-array-api": with_onnx_array_api,
    "spox": with_spox,
}
