import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from oracle import (
    CASES,
    assert_close,
    assert_equivalent,
    op_types,
    parse,
    read_case,
    reference,
    run,
    runtime,
    snapshot,
    trial_feeds,
)
from random_calls import declare_outputs
from rewriting import named_constants

import graph_builder as gb


def embedded(model, opset):
    g = gb.GraphBuilder(opset)
    g.output(g.embed(model, *(g.input(value.name, value.type) for value in model.graph.input)), "y")
    return g.to_onnx()


@pytest.mark.parametrize("convert", [lambda model, opset: gb.optimize(model, opset=opset), embedded])
@pytest.mark.parametrize("path", sorted((CASES / "convert").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_each_case_does_what_its_first_line_says(path, convert):
    opset, how = re.match(r"# to (\d+)(.*?):", path.read_text()).groups()
    model = read_case(path)
    if how == ", or refuse":
        with pytest.raises(gb.OpsetError, match=model.graph.node[0].op_type):
            convert(model, int(opset))
    elif how == ", with a warning":
        with pytest.warns(UserWarning, match=f"no kernel for {model.graph.node[0].op_type}"):
            convert(model, int(opset))
    else:
        after = convert(model, int(opset))
        onnx.checker.check_model(after, full_check=True)
        for feeds in trial_feeds(model):
            assert_close(runtime(after).run(None, feeds), reference(model).run(None, feeds))


@pytest.mark.parametrize(
    "call",
    [
        "Affine <alpha = 2.0, beta = -1.0> (x)",
        "Scale <scale = 3.0> (x)",
        "ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (x)",
        "ScaledTanh <alpha = 2.0, beta = 0.5> (x)",
        "ParametricSoftplus <alpha = 2.0, beta = 0.5> (x)",
        "Crop <border = [1, 2, 0, 1]> (x)",
        "Crop <border = [1, 0, 0, 0], scale = [2, 3]> (x)",
        "DynamicSlice(x, one, three, three)",
        "ThresholdedRelu <alpha = 0.5> (x)",
        "MeanVarianceNormalization <across_channels = 1> (x)",
        "MeanVarianceNormalization <normalize_variance = 0> (x)",
    ],
)
@pytest.mark.parametrize("opset", [9, 13])
def test_a_retired_operator_is_written_in_standard_ones(call, opset):
    weights = "<int64[1] one = {1}, int64[1] three = {3}>"
    model = parse(f"(float[1, 2, 5, 5] x) => (float[?, ?, ?, ?] y) {weights} {{ y = {call} }}", 8, ir_version=4)
    after, feeds = gb.optimize(model, opset=opset), trial_feeds(model)[0]
    assert all(onnx.defs.has(name, opset) for name in op_types(after))
    assert_close(runtime(after).run(None, feeds), reference(model).run(None, feeds))


def test_a_computed_constant_becomes_an_attribute_even_without_folding():
    model = parse(
        "(float[N] x) => (float[?] y) <int64[2] p = {0, 1}, float[2] v = {2, 3}> "
        "{ s = ReduceProd <keepdims = 0> (v)  y = Pad(x, p, s) }",
        13,
    )
    after = embedded(model, 10)
    assert op_types(after) == ["Pad"]
    assert_equivalent(model, after)


@pytest.mark.parametrize(
    ("source", "own", "target", "version"), [(21, 10, 13, 7), (21, 10, 8, 4), (13, 7, 21, 10), (13, 10, 14, 10)]
)
def test_the_ir_version_follows_the_opset(source, own, target, version):
    model = parse("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }", source, ir_version=own)
    assert gb.optimize(model, opset=target).ir_version == version


def with_function(graph, function, opset):
    return parse(graph, opset, f'<domain: "local", opset_import: ["": {opset}]> {function}')


@pytest.mark.parametrize(
    ("model", "opset"),
    [
        (
            with_function(
                "(float[1, 1, 4, 4] x, float[1, 2, 2, 2] at) => (float[1, 1, 2, 2] y) "
                '{ y = local.f <how = "bicubic"> (x, at) }',
                "f <how> (a, b) => (c) { c = GridSample <mode: string = @how> (a, b) }",
                16,
            ),
            20,
        ),
        (
            with_function(
                "(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = local.f(x) }",
                "f <along> (a) => (c) { c = Softmax <axis: int = @along> (a) }",
                12,
            ),
            13,
        ),
        (
            with_function(
                "(int8[N] signed) => (int8[N] y) { y = local.f(signed) }", "f (a) => (c) { c = Relu(a) }", 14
            ),
            13,
        ),
    ],
)
def test_a_function_is_inlined_where_only_its_calls_can_be_converted(model, opset):
    after = embedded(model, opset)
    assert not after.functions
    assert_equivalent(model, after)


def test_a_short_mask_of_attention_closes_the_other_keys():
    model = parse(
        "(float[1, 2, 3, 4] q, float[1, 2, 5, 4] k, float[3, 2] m) => (float[1, 2, 3, 4] y) "
        "{ y = Attention(q, k, k, m) }",
        24,
    )
    feeds = trial_feeds(model)[0]
    assert_close(run(gb.optimize(model, opset=23), **feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (float[8] y) <int64 n = {8}> { y = HammingWindow(n) }",
        "(float[2] x) => (float[8] y) <int64 n = {8}> { y = HammingWindow <alpha = 0.6, periodic = 0> (n) }",
        "(float[2, 3] x) => (float[2, 3] y) { y = MeanVarianceNormalization <axes = [1], epsilon = 0.5> (x) }",
        "(float[2, 3, 4] x, float[5, 3] w, float[5] c) => (float[2, 4, 5] y) "
        "{ y = Gemm <transA = 1, transB = 1, alpha = 2.0> (x, w, c) }",
        "(float[3] x, float[3, 2] w) => (float[2] y) { y = Gemm(x, w) }",
        "(float[5] x) => (float[5] y) { e = Expm1(x)  y = Log1p(e) }",
    ],
)
def test_what_opset_29_brought_is_kept_at_an_older_one(graph):
    model = parse(graph, 29)
    feeds = trial_feeds(model)[0]
    assert_close(run(gb.optimize(model, opset=21), **feeds), ReferenceEvaluator(model).run(None, feeds))


def test_a_window_keeps_its_old_coefficients_at_opset_29():
    model = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }", 17)
    with pytest.warns(UserWarning, match="runs opsets up to"):
        after = gb.optimize(model, opset=29)
    feeds = {"n": np.array(8)}
    assert_close(ReferenceEvaluator(after).run(None, feeds), run(model, **feeds))


def test_a_warning_names_a_random_operator_that_loses_its_kernel():
    model = parse("(float[2] x) => (float[2] y) { y = RandomNormalLike(x) }", 18)
    with pytest.warns(UserWarning, match="RandomNormalLike"):
        after = gb.optimize(model, opset=22)
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        runtime(after)


def test_swish_is_written_out_where_its_function_no_longer_runs():
    model = parse("(float[N] x) => (float[N] y) { y = Swish <alpha = 2.0> (x) }", 24)
    assert_equivalent(model, gb.optimize(model, opset=25))


@pytest.mark.parametrize(("last", "opset"), [('Einsum <equation = "ij->ji"> (r)', 11), ("RandomNormalLike(r)", 22)])
def test_a_conversion_that_fails_leaves_the_export_as_it_was(last, opset):
    body = f"s = Softmax <axis = 0> (x)  c = local.f(s)  r = ReduceMean <axes = [1]> (c)  e = {last}"
    body += "  y = Softmax <axis = 0> (e)"
    model = with_function(f"(float[2, 3] x) => (float[?, ?] y) {{ {body} }}", "f (a) => (b) { b = Relu(a) }", 13)
    g = gb.GraphBuilder(model)
    with pytest.raises((gb.OpsetError, UserWarning)):
        g.optimize(opset=opset)
    assert snapshot(g) == model.SerializeToString()


FAR = np.array([[800.1, 790.3, 1 / 3], [-900.7, -np.inf, -901.1]])


@pytest.mark.parametrize(
    ("call", "x", "source", "target"),
    [
        ("MeanVarianceNormalization <axes = [1]> (x)", np.float32([[2, 2], [0, 1e-9]]), 13, 8),
        ("RMSNormalization(x, x)", FAR[:1], 23, 21),
        ("LayerNormalization(x, x)", FAR[:1] * 1e-6, 17, 16),
        ("ReduceLogSumExp(x, at_1)", FAR, 18, 28),
        ("Clip(x, third)", np.array([np.inf, 0.1]), 13, 10),
        ("Pad(x, at_1_1, eighth)", np.array([0.1]), 13, 10),
        ("Pow(x, n16777217)", np.float32([-1, 1]), 15, 11),
        ("Pow(x, n2)", np.array([5, 2**31 + 3]), 15, 11),
        ("Pow(x, n3)", np.array([-5, 2**20 + 3]), 15, 11),
        ("Sign(x)", np.float32([np.nan, -np.inf, 0]), 13, 8),
        ("ReduceMax(x)", np.zeros(0, np.int8), 13, 11),
        ("ReduceMin(x)", np.zeros(0, np.int8), 18, 10),
        ("Range(n0, x, n1)", np.array(2**24 + 1), 11, 10),
        *(
            (f"{kind}Window <output_datatype = 11> (x)", np.array(400), 17, 16)
            for kind in ("Hann", "Hamming", "Blackman")
        ),
    ],
)
def test_a_conversion_keeps_every_digit(call, x, source, target):
    model = one_call(call, source, x=x)
    (expected,) = reference(model).run(None, {"x": x})
    assert_close(run(gb.optimize(model, opset=target), x=x), [expected], 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("call", "feeds", "source", "target"),
    [
        ("Pad(x, at_1_1, third)", {"x": FAR[0]}, 13, 10),
        ("ReduceLogSumExp(x, axes)", {"x": FAR, "axes": np.array([1])}, 18, 17),
        ("ReduceL2(x, axes)", {"x": np.int32([60000]), "axes": np.array([0])}, 18, 17),
    ],
)
def test_a_conversion_that_would_change_values_is_refused(call, feeds, source, target):
    with pytest.raises(gb.OpsetError, match=call.partition("(")[0]):
        gb.optimize(one_call(call, source, **feeds), opset=target)


def one_call(call, opset, **feeds):
    model = parse(f"() => () <double third = {{0.3333333333}}, double eighth = {{0.125}}> {{ y = {call} }}", opset)
    model.graph.initializer.extend(named_constants(call))
    for name, x in feeds.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )
    model.graph.output.add(name="y")
    declare_outputs(model, reference(model).run(None, feeds))
    return model


@pytest.mark.parametrize(("source", "target"), [(23, 21), (24, 25), (25, 23), (25, 21)])
def test_a_mask_of_the_lowest_float_keeps_its_effect(source, target):
    model = parse("(float[1, 2, 3, 4] q, float[3, 3] m) => (float[1, 2, 3, 4] y) { y = Attention(q, q, q, m) }", source)
    feeds = trial_feeds(model)[0]
    feeds["m"][0] = feeds["m"][1, 1] = np.finfo(np.float32).min
    assert_equivalent(model, gb.optimize(model, opset=target), [feeds])


def test_a_mask_that_broadcasts_is_converted_to_one_that_the_kernel_takes():
    inputs = "float[B, 2, S, 4] q, float[B, 1, 1, S] m"
    model = parse(f"({inputs}) => (float[B, 2, S, 4] y) {{ y = Attention(q, q, q, m) }}", 25)
    assert_equivalent(model, gb.optimize(model, opset=23))


def test_masked_scores_that_would_be_reported_otherwise_are_refused():
    call = "y, k, v, s = Attention <is_causal = 1, qk_matmul_output_mode = 2> (q, q, q, , q, q)"
    model = parse(f"(float[1, 2, 3, 4] q) => (float[1, 2, 3, 6] s) {{ {call} }}", 23)
    with pytest.raises(gb.OpsetError, match="masked scores"):
        gb.optimize(model, opset=21)
