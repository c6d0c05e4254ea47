"""A query that may see no key has a result that does not depend on it, so its gradient is 0."""

import numpy as np
import onnx
import onnxruntime
import pytest
from oracle import op_types, run
from transform_oracle import assert_gradient, build, normal, with_gradient

import graph_builder as gb
from graph_builder import op

LOWEST = np.finfo(np.float32).min
VISIBLE = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
FEEDS = {name: normal(1, 2, 3, 4, seed=seed, dtype=np.float32) for seed, name in enumerate("qkv")}


def mask_of(closed):
    return VISIBLE if closed is False else np.where(VISIBLE, 0, closed).astype(np.float32)


def assert_right(model, feeds):
    for name in "qkv":
        assert_gradient(model, feeds, name, tries=1)
    (gradient,) = run(with_gradient(model, "q"), **feeds)
    assert np.isfinite(gradient).all() and not gradient[..., 0, :].any() and gradient[..., 1:, :].all()


@pytest.mark.parametrize("opset", [17, 21, 23, 24])
@pytest.mark.parametrize("closed", [False, -np.inf, LOWEST, -1e9])
@pytest.mark.parametrize("attributes", [{}, {"softmax_precision": 11, "is_causal": 1}])
def test_the_attention_operator(opset, closed, attributes):
    feeds = FEEDS | {"mask": mask_of(closed)}
    model = build(lambda q, k, v, mask: op.Attention(q, k, v, mask, **attributes), feeds, opset, symbolic=False)
    if opset >= 23 and onnxruntime.__version__.startswith("1.23."):  # it lacks opset 24, and zeros for closed rows
        pytest.skip("it needs a newer onnxruntime")
    assert_right(model, feeds)


def by_hand(q, k, v, mask):
    weights = op.Softmax(q @ op.Transpose(k, perm=[0, 1, 3, 2]) * 0.5 + mask, axis=-1)
    return op.Where(op.IsNaN(weights), 0, weights) @ v


@pytest.mark.parametrize("closed", [-np.inf, LOWEST])
@pytest.mark.parametrize("fused", [False, True])
def test_attention_as_exporters_write_it(closed, fused):
    feeds = FEEDS | {"mask": mask_of(closed)}
    g = gb.GraphBuilder(23)
    q, k, v = (g.input(name, np.float32, ("batch", 2, "length", 4)) for name in "qkv")
    g.output(by_hand(q, k, v, g.input("mask", np.float32, ("length", "length"))), "y")
    model = gb.optimize(g, assume_finite=True) if fused else g.to_onnx()
    assert ("Attention" in op_types(model)) == fused
    assert_right(model, feeds)


def test_a_second_derivative_is_finite():
    feeds = FEEDS | {"mask": VISIBLE}
    model = build(lambda *xs: op.Attention(*xs, softmax_precision=onnx.TensorProto.DOUBLE), feeds, symbolic=False)
    assert_gradient(with_gradient(model, "q"), feeds, "k", tries=1)


def multi_head(domain, q, k, v, bias, **attributes):
    return domain.MultiHeadAttention(q, k, v, None, None, bias, num_heads=2, **attributes)


def causal_multi_head(*arguments):
    return multi_head(*arguments, unidirectional=1)


def grouped(domain, q, k, v, bias):
    inputs = q, k, v, None, None, np.int32([2]), np.int32(3), None, None, None, bias
    return domain.GroupQueryAttention(*inputs, num_heads=2, kv_num_heads=2, outputs=3)[0]


@pytest.mark.parametrize(
    ("attention", "closed"), [(multi_head, LOWEST), (causal_multi_head, LOWEST), (grouped, LOWEST), (grouped, -np.inf)]
)
def test_onnxruntimes_attentions_with_a_bias_that_closes_a_row(attention, closed):
    g = gb.GraphBuilder(21)
    feeds = {name: normal(1, 3, 16, seed=seed, dtype=np.float32) for seed, name in enumerate("qkv")}
    q, k, v = (g.input(name, np.float32, (1, 3, 16)) for name in "qkv")
    g.output(attention(g.domain("com.microsoft"), q, k, v, mask_of(closed)[None, None]), "y")
    if attention is grouped and run(g.to_onnx(), **feeds)[0][0, 0].any():
        pytest.skip("this onnxruntime gives no zeros for a closed row")
    assert_right(g.to_onnx(), feeds)
