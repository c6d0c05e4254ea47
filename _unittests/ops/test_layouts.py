import numpy as np
import pytest
from onnx import defs, helper
from oracle import assert_close, op_types, reference, runtime
from random_calls import CALLS, declare_outputs, random_model

import graph_builder as gb
from graph_builder.ops import operator
from graph_builder.ops.trait_rules import broadcast_layout, first_input_layout, layout_rule

OPSET = 21
RULES = {name: layout_rule(operator("", name)) for name in CALLS if defs.has(name, OPSET)}
# Hardmax ranks floats, which keep their layout. onnxruntime 1.23 fails on some random calls of the others.
LEFT_OUT = ("Hardmax", "Pad", "Resize")
# Elementwise operators share two rules, so a few stand for all.
TESTED = [name for name, rule in RULES.items() if rule not in (None, first_input_layout, broadcast_layout)]
TESTED = [*(name for name in TESTED if name not in LEFT_OUT), "Relu", "Cast", "Clip", "Add", "PRelu"]


def between_transposes(op_type, opset, seed):
    """A random call between two transposes that undo each other, its feeds and its results. None if it cannot run."""
    model, feeds = random_model(op_type, opset, seed)
    if not feeds["in0"].size:  # onnxruntime 1.23 crashes on some of those
        return None
    try:
        results = reference(model).run(None, feeds)
    except Exception:  # onnxruntime's errors have no common base
        return None
    graph, rank = model.graph, feeds["in0"].ndim
    if rank < 2 or any(result.ndim != rank for result in results):
        return None
    perm = np.roll(np.arange(rank), 1 + seed % (rank - 1)).tolist()
    back, (node,) = np.argsort(perm).tolist(), graph.node
    feeds["in0"], results = feeds["in0"].transpose(back).copy(), [result.transpose(back) for result in results]
    (x,) = [value for value in graph.input if value.name == "in0"]
    x.CopyFrom(helper.make_tensor_value_info("in0", x.type.tensor_type.elem_type, feeds["in0"].shape))
    declare_outputs(model, results)
    node.input[0], node.output[:] = "inner", [f"inner_{name}" for name in node.output]
    graph.node.insert(0, helper.make_node("Transpose", ["in0"], ["inner"], perm=perm))
    graph.node.extend(helper.make_node("Transpose", [f"inner_{y.name}"], [y.name], perm=back) for y in graph.output)
    return model, feeds, results


@pytest.mark.parametrize("op_type", TESTED)
def test_transposes_move_across_an_operator_by_its_layout(op_type):
    cancelled = 0
    for model, feeds, expected in filter(None, (between_transposes(op_type, OPSET, seed) for seed in range(400))):
        optimized = gb.optimize(model)
        assert_close(runtime(optimized).run(None, feeds), expected)
        cancelled += "Transpose" not in op_types(optimized) and op_type in op_types(optimized)
        if cancelled == 3:
            break
    assert cancelled == 3
