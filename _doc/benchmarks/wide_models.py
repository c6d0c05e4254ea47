"""Loading and inferring models that are wide in one way, all of unknown sizes, at one count and at four times that. A
ratio near 4 is linear growth. The garbage collector is off.
"""

import gc
import time
from collections.abc import Callable, Sequence

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from reports import Report, table

import graph_builder as gb


def _info(name: str, shape: Sequence[int | None] | None = None, elem_type: int = TensorProto.FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, elem_type, shape)


def _model(nodes: list[NodeProto], inputs: list[ValueInfoProto]) -> ModelProto:
    graph = helper.make_graph(nodes, "wide", inputs, [_info(name) for name in nodes[-1].output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def _variadic(count: int, op_type: str, axis: int | None = None) -> ModelProto:
    inputs = [_info(f"x{count}_{index}", [None, None]) for index in range(count)]
    return _model([helper.make_node(op_type, [each.name for each in inputs], ["y"], axis=axis)], inputs)


def _padded_and_flattened(rank: int) -> ModelProto:
    """Its size is a product of sums, which has two to the power of the rank terms."""
    nodes = [
        helper.make_node("Constant", [], ["pads"], value_ints=[1] * 2 * rank),
        helper.make_node("Pad", [f"x{rank}", "pads"], ["padded"]),
        helper.make_node("Flatten", ["padded"], ["y"]),
    ]
    return _model(nodes, [_info(f"x{rank}", [None] * rank)])


def _shifting_loop(count: int) -> ModelProto:
    """The first carry grows, and each passes to the next, so that a change takes `count` rounds to reach the last."""
    olds, news = ([f"{word}{index}" for index in range(count)] for word in ("old", "new"))
    nodes = [helper.make_node("Concat", olds[:1] * 2, news[:1], axis=0), helper.make_node("Not", ["go"], ["on"])]
    nodes += [helper.make_node("Identity", [old], [new]) for old, new in zip(olds, news[1:], strict=False)]
    trips, go, on = _info("trips", [], TensorProto.INT64), *(_info(name, [], TensorProto.BOOL) for name in ("go", "on"))
    counter = _info("counter", [], TensorProto.INT64)
    body = helper.make_graph(nodes, "body", [counter, go, *map(_info, olds)], [on, *map(_info, news)])
    loop = helper.make_node("Loop", ["trips", "", *["x"] * count], [f"y{index}" for index in range(count)], body=body)
    return _model([loop], [trips, _info("x", [2])])


MODELS: dict[str, tuple[Callable[[int], ModelProto], int]] = {
    "inputs of a Concat": (lambda count: _variadic(count, "Concat", axis=0), 1000),
    "inputs of a Sum": (lambda count: _variadic(count, "Sum"), 250),
    "axes": (_padded_and_flattened, 8),
    "carries of a Loop": (_shifting_loop, 250),
}


def _seconds(model: ModelProto) -> float:
    gc.collect()
    gc.disable()
    started = time.process_time()
    assert gb.load(model).graph.outputs[0].type
    seconds = time.process_time() - started
    gc.enable()
    return seconds


def report() -> Report:
    rows = []
    for name, (make, count) in MODELS.items():
        # Sizes are cached by their names, so each round has one more.
        small, large = (min(_seconds(make(size + more)) for more in range(3)) for size in (count, 4 * count))
        rows.append([name, f"{count:,}", f"{1000 * small:.1f}", f"{large / small:.1f}"])
    return Report([table(["what grows", "count", "ms", "ratio"], rows)])
