import numpy as np
import pytest
from oracle import snapshot

import graph_builder as gb


class Forgetful(dict):
    def __setitem__(self, key, value):
        pass


def build(g):
    x = g.input("x", np.float32, ("batch", 4))
    for alpha, perm in [(0.0, [1, 0]), (-0.0, (1, 0)), (0.0, [0, 1])] * 2:
        h = gb.op.LeakyRelu(gb.op.Add(x, np.ones(4, np.float32)), alpha=alpha)
        h = gb.op.Mul(gb.op.Reshape(gb.op.Transpose(h, perm=perm), np.array([-1, 4])), np.ones(4))
        g.output(gb.op.NonZero(gb.op.Gelu(h)))
        for bound in (alpha, 1, True, None, np.float32(2), np.array(2, np.float32), np.array(2.5)):
            gb.op.Clip(x, bound, max=3)
            gb.op.Clip(x.astype(np.float64), bound, bound)
        gb.op.Pad(gb.op.Unsqueeze(x, perm), [0, 0, 0, 1] * 2, alpha)
        gb.op.Unsqueeze(x, np.array(perm))
        gb.op.Where(x > 0, alpha, np.full(4, len(g.nodes), np.float32))
        gb.op.Resize(x, None, np.array([1, 2 + perm[0]], np.float32))
        g.op.ReduceMax("x", axes=[1], outputs=[g.unique_name("largest")])
    return g


@pytest.mark.parametrize("opset", [13, 18, 21])
def test_a_call_that_was_checked_before_writes_what_the_plain_way_does(opset):
    planned, plain = gb.GraphBuilder(opset), gb.GraphBuilder(opset)
    plain._emitter.checked = Forgetful()
    assert snapshot(build(planned)) == snapshot(build(plain))
    assert planned._emitter.checked


def test_equal_calls_never_share_a_fresh_symbol():
    sizes = [value.shape[1] for value in build(gb.GraphBuilder(18)).graph.outputs]
    assert len(set(sizes)) == 6


def test_a_scope_prefixes_names_and_is_recorded_on_the_nodes():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (2,))
    with g.scope("layer0"), g.scope("mlp"):
        y = gb.op.Relu(x + 1, outputs="hidden")
    g.output(-y)
    assert y.name == "layer0/mlp/hidden"
    assert [node.metadata.get("namespace") for node in g.graph] == ["layer0/mlp", "layer0/mlp", None]


def test_another_domain_is_imported_and_typed_as_stated():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 4))
    y = g.domain("com.microsoft", 1).Gelu(x, output_types=(np.float32, x.shape))
    assert g.output(y.sum(1)).shape == ("n",)
    assert {each.domain: each.version for each in g.to_onnx().opset_import} == {"": 21, "com.microsoft": 1}
