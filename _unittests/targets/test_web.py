"""The target "onnxruntime-web"."""

import numpy as np
import pytest
from like_numpy import sample
from oracle import assert_close, case_feeds, failures, node_cases, parse, reference
from real_runtimes import RealRuntimeError, run

import graph_builder as gb
from graph_builder.targets.web import BUILT_FROM

WEB = "onnxruntime-web"


@pytest.mark.large
def test_it_runs_what_the_release_that_it_is_built_from_runs():
    compared = []

    def check(case):
        feeds = case_feeds(case)
        try:
            model = gb.load(case.model).to_onnx(optimize=False, target=WEB)
            expected = run(BUILT_FROM, model, feeds)
        except (gb.UnsupportedError, RealRuntimeError):
            return
        if not any("float8" in str(x.dtype) or x.dtype.kind == "V" for x in (*feeds.values(), *expected)):
            assert_close(run(WEB, model, feeds), expected, 2e-3, 1e-3)
            compared.append(case)

    cases = [
        case for case in node_cases() if not any(word in case.name for word in ("bernoulli", "training", "random"))
    ]
    found = failures(cases, check)
    assert not found, "\n".join(map(str, found.items()))
    assert len(compared) > 1000


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }",
        "(bfloat16[2] y) => (float[2] x) { x = Cast <to = 1> (y) }",
    ],
)
def test_what_javascript_cannot_pass_is_refused(graph):
    with pytest.raises(gb.UnsupportedError, match=r"'y' is .*, which onnxruntime-web cannot take or give"):
        gb.load(parse(graph)).to_onnx(target=WEB)


@pytest.mark.parametrize("target", [WEB, None])
@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(x)  n = Size(s)  axes = Range(two, n, one)  y = ReduceMean(x, axes)",
        'y = AveragePool <auto_pad = "SAME_LOWER", ceil_mode = 1, kernel_shape = [1, 1], strides = [2, 3]> (x)',
    ],
)
def test_a_shape_that_onnxruntime_infers_wrongly(body, target):
    source = parse(f"(float[1, 2, 6, 6] x) => (float[] y) <int64 one = {{1}}, int64 two = {{2}}> {{ {body} }}", 21)
    g, feeds = gb.GraphBuilder(21), {"x": sample((1, 2, 6, 6))}
    g.output(g.embed(source, g.input("x", np.float32, (1, 2, 6, 6))), "y")
    assert_close(run(WEB, g.to_onnx(optimize=False, target=target), feeds), reference(source).run(None, feeds))


def test_sequences_and_bfloat16_run_inside_a_model():
    model = parse("""(float[2] x) => (float[4] y) {
        b = Cast <to = 16> (x)  f = Cast <to = 1> (b)
        s = SequenceConstruct(f, x)  y = ConcatFromSequence <axis = 0> (s)
    }""")
    exported = gb.load(model).to_onnx(optimize=False, target=WEB)
    assert_close(run(WEB, exported, {"x": np.float32([1, 2])}), [np.float32([1, 2, 1, 2])])
