"""Each body, and the inference beside it, against onnxruntime's own kernel."""

from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from oracle import assert_close, reference, runtime

import graph_builder as gb

RNG = np.random.default_rng(0)
B, S, P, HEADS, SIZE = 2, 3, 5, 4, 16  # batch, new and past length
HIDDEN = HEADS * SIZE


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def bytes_of(*shape, dtype=np.uint8):
    return RNG.integers(0, 60, shape).astype(dtype)


def case(op_type, *inputs, outputs=1, domain="com.microsoft", **attrs):
    given = "".join("-" if each is None else str(each.ndim) for each in inputs)
    label = "-".join([op_type, given, *(f"{name}={value}" for name, value in attrs.items())])
    return pytest.param(domain, op_type, inputs, outputs, attrs, id=label)


def activations():
    x = normal(B, S, 8)
    yield from (case("Gelu", x), case("BiasGelu", x, normal(8)), case("FastGelu", x), case("FastGelu", x, normal(8)))
    yield from (case("QuickGelu", x), case("QuickGelu", x, alpha=1.0), case("QuickGelu", x, alpha=-0.5))


def products():
    for trans_a, trans_b, batch_a, batch_b in product((0, 1), repeat=4):
        a, b = normal(B, *[(4, 6), (6, 4)][trans_a]), normal(B, *[(6, 7), (7, 6)][trans_b])
        a, b = (each.swapaxes(0, 1) if swap else each for each, swap in ((a, batch_a), (b, batch_b)))
        yield case("FusedMatMul", a, b, transA=trans_a, transB=trans_b, transBatchA=batch_a, transBatchB=batch_b)
    yield case("FusedMatMul", normal(B, 4, 6), normal(7, 6), transB=1, alpha=0.25)
    yield case("FusedMatMul", normal(6), normal(7, 6), transA=1, transB=1)
    yield case("TransposeMatMul", normal(6, 4), normal(6, 7), transA=1)
    a, b, c = normal(B, 6), normal(7, 6), normal(7)
    for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"):
        yield case("FusedGemm", a, b, c, transB=1, alpha=0.5, beta=2.0, activation=name)
    for name in ("LeakyRelu", "Elu", "ThresholdedRelu"):
        yield case("FusedGemm", a, b.T, activation=name, activation_alpha=0.3)
    yield case("FusedGemm", a, b.T, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4)
    yield case("FusedGemm", a, b.T, activation="Selu", activation_alpha=0.3, activation_gamma=1.4)
    x, w = normal(B, 4, 6, 6), normal(6, 2, 3, 3)
    yield case("FusedConv", x, w, group=2, strides=[2, 1], activation="Relu")
    yield case("FusedConv", x, w, normal(6), normal(B, 6, 6, 6), group=2, pads=[1] * 4, activation="Tanh")
    for name, parameters in {"Clip": [0.0, 2.0], "LeakyRelu": [0.2], "HardSigmoid": [0.2, 0.6]}.items():
        yield case("FusedConv", x, w, normal(6), group=2, activation=name, activation_params=parameters)


def quantized():
    scale, zero, w = np.float32(0.05), np.uint8(7), bytes_of(6, 7)
    yield case("QuantizeLinear", normal(B, 6), np.array(scale), np.array(zero))
    yield case("QuantizeLinear", normal(B, 6), np.full(6, scale), np.full(6, 3, np.int8), axis=1)
    yield case("DequantizeLinear", bytes_of(B, 6), np.array(scale), np.array(zero))
    yield case("DynamicQuantizeMatMul", normal(B, S, 6), w, np.array([scale]))
    yield case("DynamicQuantizeMatMul", normal(B, 6), w, normal(7), bytes_of(7), normal(7))
    yield case(
        "MatMulIntegerToFloat", bytes_of(B, 6), w, np.array([scale]), normal(7), np.array([zero]), None, normal(7)
    )


def packed_products():
    def random_bytes(*shape):
        return RNG.integers(0, 256, shape, np.uint8)

    for bits, (depth, count) in product((2, 4, 8), [(64, 4), (37, 3)]):
        given = normal(B, S, depth), random_bytes(7, count, 2 * bits), normal(7, count) / 2**bits
        zeros, sizes = random_bytes(7, -(-count * bits // 8)), {"K": depth, "N": 7, "bits": bits, "block_size": 16}
        yield case("MatMulNBits", *given, **sizes)
        yield case("MatMulNBits", *given, zeros, None, normal(7), **sizes)
        yield case("MatMulNBits", given[0][0, 0], given[1], given[2].ravel(), zeros.ravel(), **sizes)
        if bits == 4:
            yield case("MatMulNBits", *given, normal(7, count) + 8, **sizes)
            yield case("MatMulNBits", *given, normal(7, count), ints(RNG.permutation(depth) // 16), **sizes)


def normalizations():
    x, gamma, beta = normal(B, S, 8), normal(8), normal(8)
    yield case("SimplifiedLayerNormalization", x, gamma, domain="", epsilon=0.1)
    yield case("SimplifiedLayerNormalization", x, normal(S, 8), domain="", axis=1, outputs=2)
    for skip in (normal(B, S, 8), normal(1, S, 8), normal(S, 8)):
        yield case("SkipLayerNormalization", x, skip, gamma)
    yield case("SkipLayerNormalization", x, x[::-1], gamma, beta, normal(8), epsilon=0.1, outputs=["y", "", "", "sum"])
    yield case("SkipLayerNormalization", x[0], x[1], gamma, None, beta)
    yield case("SkipSimplifiedLayerNormalization", x, x[::-1], gamma)
    yield case("SkipSimplifiedLayerNormalization", x, x[::-1], gamma, beta, outputs=["y", "", "", "sum"])
    ids, mask, tables = ints([[1, 4, 2], [0, 3, 3]]), ints([[1, 1, 0], [1, 1, 1]]), (normal(5, 8), normal(9, 8))
    yield case("EmbedLayerNormalization", ids, None, *tables, None, gamma, beta, outputs=2)
    yield case("EmbedLayerNormalization", ids, 1 - mask, *tables, normal(2, 8), gamma, beta, mask, outputs=3)
    yield case("EmbedLayerNormalization", ids, None, *tables, None, gamma, beta, mask, ids[:1] + 2, outputs=2)


def masks(total):
    padded = ints(np.arange(total) < [[total - 1], [total]])
    return [None, padded, padded[:, None].repeat(S, 1), ints([total - 1, total]), ints([total, total - 1, 1, 0])]


def attention():
    x, w, bias, past = normal(B, S, 8), normal(8, 3 * HIDDEN) / 4, normal(3 * HIDDEN), normal(2, B, HEADS, P, SIZE)
    for mask, causal in product(masks(S), (0, 1)):
        yield case("Attention", x, w, bias, mask, num_heads=HEADS, unidirectional=causal)
    for mask in masks(P + S)[:2]:
        yield case("Attention", x, w, bias, mask, past, num_heads=HEADS, unidirectional=1, outputs=2)
    yield case("Attention", x, w, bias, None, None, normal(1, HEADS, S, S), num_heads=HEADS, scale=0.5)
    yield case("Attention", x, w, bias, masks(S)[1], num_heads=HEADS, mask_filter_value=-1.0)
    yield case("Attention", x, w, bias, num_heads=HEADS, qkv_hidden_sizes=[48, 48, 96])


def multi_head_attention():
    q, k, v, cache = normal(B, S, HIDDEN), normal(B, P, HIDDEN), normal(B, P, 32), normal(B, HEADS, P, SIZE)
    name, bias, heads = "MultiHeadAttention", normal(3 * HIDDEN), {"num_heads": HEADS}
    for mask in masks(P)[:4]:
        yield case(name, q, k, v, None, mask, **heads)
    yield case(name, q, k, v, normal(2 * HIDDEN + 32), None, normal(B, 1, S, P), scale=0.3, **heads)
    yield case(name, q, q[::-1], q, bias, unidirectional=1, **heads)
    yield case(name, q, k, k[::-1], unidirectional=1, **heads)
    yield case(name, q, cache, cache[::-1], **heads)
    yield case(name, q, cache, cache[::-1], bias, **heads)
    for causal, length in product((0, 1), (1, S)):
        new = q[:, :length]
        yield case(
            name, new, -new, new, bias, None, None, cache, cache[::-1], unidirectional=causal, outputs=3, **heads
        )


def group_query_attention():
    name, heads = "GroupQueryAttention", {"num_heads": HEADS, "kv_num_heads": 2, "outputs": 3}
    q, k, v, cache = normal(B, S, HIDDEN), normal(B, S, 32), normal(B, S, 32), normal(B, 2, P, SIZE)
    tables = [function(normal(12, SIZE // 2)) for function in (np.cos, np.sin)]
    prompt = (q, k, v, None, None, ints([S - 1] * B), ints(S))
    step = (q[:, :1], k[:, :1], v[:, :1], cache, cache[::-1], ints([P, P - 2]), ints(P + 1))
    more = (q[:1], k[:1], v[:1], cache[:1], cache[1:], ints([P + S - 1]), ints(P + S))
    for inputs in (prompt, step, more):
        (batch, length), total = inputs[0].shape[:2], int(inputs[-1])
        for attrs in ({}, {"scale": 0.4}, {"softcap": 1.5}, {"local_window_size": 2}, {"smooth_softmax": 1}):
            yield case(name, *inputs, **attrs, **heads)
        for interleaved in (0, 1):
            yield case(name, *inputs, *tables, do_rotary=1, rotary_interleaved=interleaved, **heads)
        yield case(name, *inputs, None, None, None, normal(batch, 1, length, total), normal(HEADS), **heads)
        yield case(name, np.concatenate(inputs[:3], axis=2), None, None, *inputs[3:], **heads)
    yield case(name, *step, *tables, ints([[7], [2]], np.int64), do_rotary=1, **heads)
    if onnxruntime.__version__.startswith("1.32."):  # a batch takes several tokens after its prompt
        yield case(
            name, q, k, v, cache, cache[::-1], ints([P + S - 1] * B), ints(P + S), *[None] * 9, ints([S] * B), **heads
        )


def rotary_embedding():
    tables, ids = [function(normal(12, 4)) for function in (np.cos, np.sin)], ints([[3, 1, 2], [0, 9, 4]], np.int64)
    for x, positions, interleaved in product((normal(B, S, 24), normal(B, 4, S, 8)), (ids, ids[0, :1]), (0, 1)):
        yield case("RotaryEmbedding", x, positions, *tables, interleaved=interleaved)
    yield case("RotaryEmbedding", normal(B, S, 24), ids, *tables, num_heads=2, rotary_embedding_dim=8)


def others():
    yield case("Trilu", normal(B, 4, 5), ints(1, np.int64), upper=0)
    yield case("GridSample", normal(B, 1, 4, 5), normal(B, 3, 3, 2), padding_mode="border")
    yield case("GridSample", normal(B, 1, 4, 5), normal(B, 3, 3, 2), mode="bicubic")


FAMILIES = (activations, products, quantized, packed_products, normalizations, attention, multi_head_attention)
FAMILIES += (group_query_attention, rotary_embedding, others)


@pytest.mark.parametrize(("domain", "op_type", "inputs", "outputs", "attrs"), [c for each in FAMILIES for c in each()])
@pytest.mark.parametrize(("opset", "sizes"), [(16, {B: "batch", S: "seq"}), (23, {})], ids=["symbolic", "fixed"])
def test_body_and_inference_agree_with_the_kernel(domain, op_type, inputs, outputs, attrs, opset, sizes):
    g = gb.GraphBuilder(opset)
    feeds = {f"in{index}": np.array(each) for index, each in enumerate(inputs) if each is not None}
    for name, array in feeds.items():
        shape = [
            sizes.get(size, size) if size == (B, S, 0)[min(axis, 2)] else size for axis, size in enumerate(array.shape)
        ]
        g.input(name, array.dtype, shape)
    names = outputs if isinstance(outputs, list) else [f"out{index}" for index in range(outputs)]
    operands = [f"in{index}" * (each is not None) for index, each in enumerate(inputs)]
    g.make_node(op_type, operands, names, domain=domain, **attrs)
    results = [g.output(g.var(name), name) for name in filter(None, names)]
    expected = reference(g.to_onnx()).run(None, feeds)
    known = {name: size for size, name in sizes.items()}
    for var, array in zip(results, expected, strict=True):
        assert var.dtype == array.dtype and var.ndim == array.ndim
        for size, actual in zip(var.shape, array.shape, strict=True):
            is_unknown = isinstance(size, gb.Dim) and not size.symbols <= known.keys()
            assert (is_unknown and op_type == "GroupQueryAttention") or eval(str(size), {}, known) == actual
    g.expand()
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert_close(runtime(model).run(None, feeds), expected)
