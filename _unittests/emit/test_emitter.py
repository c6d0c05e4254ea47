import random

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from oracle import snapshot

import graph_builder as gb


class Forgetful(dict):
    """Stands for each cache of checked calls, and keeps nothing."""

    def __setitem__(self, key, value):
        pass

    @property
    def bindings(self):
        return self


def without_caches(g):
    g._emitter.checked = g._emitter.inference._checked = g._emitter.inference._memo = Forgetful()
    return g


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
    planned, plain = gb.GraphBuilder(opset), without_caches(gb.GraphBuilder(opset))
    assert snapshot(build(planned)) == snapshot(build(plain))
    assert planned._emitter.checked


def calls_of_many_shapes(g, seed):
    """Makes each call with several shapes, dtypes and literals, of which many are wrong. Returns the messages."""
    rng, op, messages = random.Random(seed), gb.op, []
    arrays = [np.array(each, dtype) for each in (0.0, -0.0, [0], [1]) for dtype in (np.float32, np.int32, np.int64)]
    tensors = [*arrays, *map(numpy_helper.from_array, arrays), numpy_helper.from_array(arrays[0], "named")]
    calls = [
        lambda x, n: op.Add(x, np.ones(n, rng.choice([np.float32, np.float64, np.int64]))),
        lambda x, n: op.Mul(rng.choice([n, n / 2, 2**63, True, x.shape[0], [n], np.float32(n)]), x),
        lambda x, n: op.Reshape(x, rng.choice([[-1, n], [x.shape[0], -1], np.array([n, -1]), np.array([n], np.int32)])),
        lambda x, n: op.Reshape(x, shape=[-1, 2]),
        lambda x, n: op.ReduceSum(x, rng.choice([None, n, [n - 1], np.array([n - 2])]), keepdims=0),
        lambda x, n: op.ReduceMax(x, rng.choice([[n - 1], np.array([n - 2])])),
        lambda x, n: op.ReduceMax(x, axes=[1]),
        lambda x, n: op.Clip(x, rng.choice([None, n]), max=3),
        lambda x, n: op.Clip(x, n, None),
        lambda x, n: op.Transpose(x, perm=[1, 0]),
        lambda x, n: op.Split(x, [1] * n, axis=-1),
        lambda x, n: op.TopK(x, n),
        lambda x, n: op.Concat(x, x, axis=1),
        lambda x, n: op.Dropout(x, outputs=n),
        lambda x, n: op.NonZero(x),
        lambda x, n: op.Gelu(x),
        lambda x, n: op.Div(x, op(g).Constant(value=rng.choice(tensors))),
        lambda x, n: op.Reshape(x, op(g).Constant(value_ints=[n, -1])),
        lambda x, n: op.Div(x, op(g).Constant(value_float=rng.choice([0.0, -0.0]))),
        lambda x, n: op.ConstantOfShape(op.Shape(x), value=rng.choice(tensors)),
        lambda x, n: op.Pad(x, [0, n] * x.ndim, value=rng.choice(tensors)),
    ]
    for index in range(900):
        dtype = rng.choice([np.float32, np.float32, np.int64, np.bool_, TensorProto.BFLOAT16])
        x = g.input(f"x{index}", dtype, [rng.choice([1, 2, 3, "n"]) for _ in range(rng.randint(1, 3))])
        try:
            rng.choice(calls)(x, rng.randint(1, 3))
        except gb.GraphBuilderError as error:
            messages.append(repr(error))
    return messages


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_a_signature_that_was_checked_before_gives_what_the_plain_way_does(opset):
    planned, plain = gb.GraphBuilder(opset), without_caches(gb.GraphBuilder(opset))
    messages = calls_of_many_shapes(planned, opset)
    assert messages == calls_of_many_shapes(plain, opset)
    assert 50 < len(messages) < 700
    assert snapshot(planned) == snapshot(plain)
    assert any(planned._emitter.checked.bindings.values())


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
