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
        with pytest.warns(UserWarning, match=f"no kernel for '{model.graph.node[0].op_type}"):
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
