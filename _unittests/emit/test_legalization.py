"""A valid call by Var runs in onnxruntime at every opset, or is refused. One by name is written as it is told."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from like_numpy import sample
from oracle import assert_close, failures, op_types, parse, reference, run, runtime
from random_calls import CALLS, random_model

import graph_builder as gb
from graph_builder import op
from graph_builder.targets import find_target

OPSETS = [opset for opset in (21, 23, 24, 25) if opset <= onnx.defs.onnx_opset_version()]


def built(opset, function, arrays, symbolic=False):
    """With `symbolic`, each size has a name of its own, so that nothing is known about it."""
    g = gb.GraphBuilder(opset)
    inputs = [
        g.input(f"x{at}", x.dtype, [f"n{at}_{axis}" for axis in range(x.ndim)] if symbolic else x.shape)
        for at, x in enumerate(arrays)
    ]
    results = function(*inputs)
    for at, y in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(y, f"y{at}")
    return g


def results(opset, function, *arrays, symbolic=False):
    return run(built(opset, function, arrays, symbolic), **{f"x{at}": x for at, x in enumerate(arrays)})


def attended(q, k, v, mask):
    weights = np.exp(q @ k.swapaxes(2, 3) / 2 + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float32)


Q, K, V = sample((2, 4, 3, 4)), sample((2, 4, 5, 4), seed=1), sample((2, 4, 5, 4), seed=2)
MASKS = sorted({shape[rank:] for shape in itertools.product((1, 2), (1, 4), (1, 3), (1, 5)) for rank in range(5)})


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("opset", OPSETS)
def test_attention_takes_each_mask_that_broadcasts(opset, symbolic):
    for at, shape in enumerate(MASKS):
        mask = np.asarray(np.random.default_rng(at).normal(size=shape), np.float32)
        mask = np.asarray((mask > 0) | (mask == mask.max(-1, keepdims=True))) if at % 2 and shape else mask
        keys = shape[-1] if opset >= 24 and shape else 5  # a short mask closes the other keys
        expected = attended(Q, K[:, :, :keys], V[:, :, :keys], mask)
        assert_close(results(opset, op.Attention, Q, K, V, mask, symbolic=symbolic), [expected])


@pytest.mark.parametrize("opset", OPSETS)
def test_a_short_mask_runs_from_opset_24_and_is_refused_before(opset):
    mask = sample((2, 1, 1, 2))
    if opset < 24:
        with pytest.raises(gb.ShapeError, match="attn_mask"):
            built(opset, op.Attention, [Q, K, V, mask])
    else:
        assert_close(results(opset, op.Attention, Q, K, V, mask), [attended(Q, K[:, :, :2], V[:, :, :2], mask)])


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda q, k, m: op.Attention(q, q, q, m, k, k, outputs=3), [Q, K, sample((2, 1, 1, 8))]),
        (lambda q, k: op.Attention(q, k, k, outputs=4, is_causal=1, qk_matmul_output_mode=2), [Q, K]),
        (lambda q, k, m: op.Attention(q, k, k, m, softcap=0.5), [Q, K, sample((5,))]),
        (lambda q, m: op.Attention(q, q, q, m, q_num_heads=2, kv_num_heads=2), [Q[0], sample((4, 1, 1, 3))]),
        *((op.RotaryEmbedding, [Q, sample(shape), sample(shape)]) for shape in [(1, 3, 2), (2, 1, 2), (1, 1, 2)]),
        *(
            (op.RotaryEmbedding, [Q, sample((9, 2)), sample((9, 2), seed=1), np.array(ids)])
            for ids in ([[0, 4, 2]], [[1], [8]])
        ),
        *((op.LayerNormalization, [Q, sample(shape), sample(shape)]) for shape in [(1,), (3, 4), (2, 1, 1, 4)]),
        (op.RMSNormalization, [Q, sample((3, 1))]),
        (lambda x, w, r: op.GRU(x, w, r, hidden_size=1, layout=1, outputs=2), [Q[0], Q[0, :1], Q[0, :1, :, :1]]),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_kernel_takes_what_the_body_does(function, arrays, symbolic):
    expected = results(13, function, *arrays)
    for opset in OPSETS:
        assert_close(results(opset, function, *arrays, symbolic=symbolic), expected)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (op.Attention, [Q[:0], K[:0], V[:0]]),
        (op.Attention, [Q, K[:, :, :0], V[:, :, :0]]),
        (op.RotaryEmbedding, [Q, sample((2, 2)), sample((2, 2), seed=1), np.array([[0, 1, 0]] * 2)]),
        (op.LayerNormalization, [Q[..., :0], Q[0, 0, 0, :0]]),
    ],
)
def test_fixed_sizes_that_a_kernel_refuses_run(function, arrays):
    assert_close(results(23, function, *arrays), results(16, function, *arrays))


@pytest.mark.parametrize("opset", [13, *OPSETS])
def test_erf_and_gelu_keep_float64(opset):
    x = np.concatenate([np.linspace(-7, 7, 57), [1e-200, 30]])
    erf = np.vectorize(math.erf)
    assert_close(results(opset, op.Erf, x), [erf(x)], 1e-14, 0)
    assert_close(results(opset, op.Gelu, x), [x * (1 + erf(x / math.sqrt(2))) / 2], 1e-7, 1e-7)


def test_a_mask_that_turns_out_not_to_broadcast_is_named_in_the_error():
    arrays = [Q, K, V, sample((2, 5))]
    with pytest.raises(gb.RunError, match="attn_mask"):
        built(23, op.Attention, arrays, symbolic=True).run({f"x{at}": x for at, x in enumerate(arrays)})


def test_a_call_that_the_kernel_takes_is_one_node():
    assert op_types(built(23, op.Attention, [Q, K, V, sample((3, 5))])) == ["Attention"]
    assert op_types(built(23, op.HardSwish, [Q])) == ["HardSwish"]


def test_a_call_without_a_kernel_is_refused_at_export_with_its_line():
    g = gb.GraphBuilder(22)
    g.output(op.Bernoulli(g.input("x", np.float32, (2,))), "y")
    before = g.to_text()
    with pytest.raises(gb.UnsupportedError, match=r"(?s)'y' \(Bernoulli\).*test_legalization.py:\d+.*op.Bernoulli\(g"):
        g.to_onnx()
    assert g.to_text() == before


def test_by_name_the_node_is_written_as_it_is_told_whatever_came_before():
    g = gb.GraphBuilder(23)
    x, mask = g.input("x", np.float32, Q.shape), g.input("mask", np.float32, (3,))
    op.Attention(x, x, x, mask)
    g.op.Attention("x", "x", "x", "mask")
    g.output(op.Attention(x, x, x, mask), "y")
    assert [node.op_type for node in g.graph] == ["Attention"] * 3
    assert op_types(g.to_onnx(optimize=False)) == ["Expand", "Attention", "Attention", "Expand", "Attention"]


@pytest.mark.parametrize("call", ["RandomNormalLike(x)", "Attention(x, x, x, x)"])
def test_generated_code_keeps_a_call_that_would_be_legalized(call):
    model = parse(f"(float[1, 1, S, T] x) => (float[1, 1, S, T] y) {{ y = {call} }}", 23)
    exec(gb.to_code(model), names := {})
    assert op_types(names["build"]()) == op_types(model)


@pytest.mark.filterwarnings("ignore:.*only recent releases")
def test_random_calls_load_or_are_refused():
    loaded = []

    def check(case):
        op_type, opset, seed = case.name
        model, _ = random_model(op_type, opset, seed)
        (node,), g = model.graph.node, gb.GraphBuilder(opset)
        values = {each.name: g.input(each.name, each.type) for each in model.graph.input}
        values |= {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        try:
            ys = getattr(op(g), op_type)(*map(values.get, node.input), outputs=len(node.output), **attributes)
            g.output(ys[0] if isinstance(ys, tuple) else ys, "y")
            exported = g.to_onnx()
        except gb.UnsupportedError:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                reference(model)
        except gb.GraphBuilderError:
            pass  # the call is not valid
        else:
            loaded.append(runtime(exported))

    cases = [
        SimpleNamespace(name=(op_type, opset, opset + seed))
        for op_type in CALLS
        for opset in (18, 23, min(find_target("onnxruntime").opsets[""], onnx.defs.onnx_opset_version()))
        if onnx.defs.has(op_type, opset) and op_type != "Reshape"  # which may be given both 0 and -1
        for seed in (0, 100, 200)
    ]
    with np.errstate(all="ignore"):
        assert failures(cases, check) == {}
    assert len(loaded) > len(cases) / 2


@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_regions_are_aligned_where_the_runtime_has_no_kernel(ratio, mode):
    def aligned(x, regions):
        how = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
        return op.RoiAlign(x, regions, [1, 0, 1], coordinate_transformation_mode=mode, **how)

    arrays = sample((2, 3, 6, 5)), np.float32([[1, 2, 9, 11], [-5, -4, 3, 30], [4, 4, 4.5, 4]])
    assert_close(results(23, aligned, *arrays, symbolic=True)[0], results(21, aligned, *arrays)[0])
