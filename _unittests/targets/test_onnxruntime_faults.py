"""What older releases of onnxruntime get wrong or lack, and that export mends it. The newest release is the oracle."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from like_numpy import sample
from oracle import assert_close, op_types, parse, reference
from real_runtimes import RealRuntimeError, run_each

import graph_builder as gb
from graph_builder.targets import find_target
from graph_builder.targets.onnxruntime import RELEASES

pytestmark = pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.32."), reason="its oracle is onnxruntime 1.32"
)
ODD = np.float32([np.nan, np.inf, -np.inf, 0, 49, 1e-40, -2.5, 1] * 2)
IMAGE = sample((1, 2, 5, 7))


def case(graph, opset=21, **feeds):
    return parse(graph, opset), {name: np.asarray(feed) for name, feed in feeds.items()}


def pool(call, opset=21):
    return case(f"(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {{ y = {call} (x) }}", opset, x=IMAGE)


# By fault. The last release that has it gets the first case wrong.
FAULTS = {
    "approximate square roots": [
        case("(float[n] x) => (float[n] y) { r = Sqrt(x)  y = Ceil(r) }", x=ODD),
        case("(float16[n] x) => (float16[n] y) { y = Sqrt(x) }", x=ODD.astype(np.float16)),
    ],
    "logarithms of subnormal numbers": [
        case("(float[n] x) => (float[n] y) { y = Log(x) }", x=ODD),
        case("(double[n] x) => (double[n] y) { y = Log(x) }", x=[1e-310, 1e308, 0, 2] * 4),
    ],
    "extremes that drop NaN": [
        case(
            f"({name}[n] x, {name}[n, 1] z) => ({name}[n, n] y, {name}[n, n] w) {{ y = Max(x, z)  w = Min(z, x, z) }}",
            x=ODD.astype(name.replace("double", "float64")),
            z=ODD.astype(name.replace("double", "float64"))[:, None],
        )
        for name in ("float16", "double")
    ]
    + [case("(float[n] x) => (float[n] y) <float c = {1}> { a = Max(c, x)  y = Min(a, c) }", x=ODD)],
    "Erf that drops NaN": [case("(float[n] x) => (float[n] y) { y = Erf(x) }", x=ODD)],
    "negative axes of empty tensors": [
        case(f"(float[n, 3] x) => ({result}[n, 1] y) <int64[1] a = {{-1}}> {{ y = {call} }}", x=sample((0, 3)))
        for result, call in (("float", "ReduceSum(x, a)"), ("int64", "ArgMax <axis = -1> (x)"))
    ],
    "extremes of no elements": [
        case(
            f"({name}[n, 3] x) => ({name}[1, 3] y) <int64[1] a = {{0}}> {{ y = {op_type}(x, a) }}",
            x=sample((0, 3), dtype),
        )
        for name, dtype, op_type in [
            ("float", "float32", "ReduceMax"),
            ("uint8", "uint8", "ReduceMax"),
        ]
    ],
    "empty inner axes": [
        case(f"(float[3, n] x, float[n, 4] z, float[4] b) => (float[3, 4] y) {{ {body} }}", **feeds)
        for body in ("y = Gemm (x, z, b)", "p = MatMul(x, z)  y = Add(p, b)")
        for feeds in ({"x": sample((3, n)), "z": sample((n, 4)), "b": sample(4)} for n in (0, 2))
    ],
    "beta beside an empty inner axis": [
        case(
            "(float[3, n] x, float[3] b) => (float[3, 3] y) { y = Gemm <beta = 2.0, transB = 1> (x, x, b) }",
            x=sample((3, 0)),
            b=sample(3),
        )
    ],
    "reductions along no axis": [
        case("(float[n, 3] x) => (float[n, 3] y) { y = ReduceL1 <noop_with_empty_axes = 1> (x) }", x=sample((n, 3)))
        for n in (0, 2)
    ],
    "windows that start in the padding": [
        pool("MaxPool <ceil_mode = 1, kernel_shape = [1, 1], dilations = [2, 2], strides = [3, 4]>", 18),
        pool(
            "MaxPool <ceil_mode = 1, kernel_shape = [2, 2], dilations = [2, 1], pads = [0, 0, 1, 1], strides = [3, 2]>"
        ),
        pool(
            "MaxPool <ceil_mode = 1, kernel_shape = [2, 2], dilations = [2, 1], pads = [0, 0, 1, 1], strides = [3, 2]>",
            23,
        ),
        pool("LpPool <ceil_mode = 1, kernel_shape = [1, 2], strides = [3, 4]>"),
    ],
    "averages past the padding": [
        pool(f"AveragePool <ceil_mode = 1, count_include_pad = 1, {window}>", 18)
        for window in (
            "kernel_shape = [2, 2], strides = [2, 2]",
            "kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 1, 1]",
        )
    ],
    "quantization in blocks": [
        case(
            """(float[2, 4] x) => (float[2, 4] y) <float[2, 2] s = {0.1, 0.01, 0.3, 2}, int8[2, 2] z = {1, -2, 3, 0}>
            { q = QuantizeLinear <block_size = 2> (x, s, z)  y = DequantizeLinear <block_size = 2> (q, s, z) }""",
            x=sample((2, 4)),
        )
    ],
    "factors that add axes to a MatMul": [
        case(f"(float[3] x, float[3, 3] w) => (float[1, 3] y) <float[1, 1] c = {{3}}> {{ {body} }}", **feeds)
        for body in ("p = MatMul(w, x)  q = Div(p, c)  y = Neg(q)", "p = Mul(x, c)  q = MatMul(p, w)  y = Neg(q)")
        for feeds in [{"x": sample(3), "w": sample((3, 3))}]
    ],
    "BatchNormalization in a MatMul": [
        case(
            f"""(float[n, 2, 2] x) => (float[n, 2, 2] y) <float[2, 2] w = {{1, 2, 3, 5}}, float[2] v = {{1, 2}}>
            {{ p = MatMul(x, w)  t = {between}(p)  y = BatchNormalization(t, v, v, v, v) }}""",
            x=sample((3, 2, 2)),
        )
        for between in ("Identity", "Transpose <perm = [0, 2, 1]>")
    ],
    "results that nothing reads": [
        case(
            f"(int64[64] x) => (int64[64] y) <int64 at = {{0}}, int64[1] k = {{64}}> {{ {body} }}",
            x=sample(64, "int64"),
        )
        for body in (
            "a = CumSum(x, at)  b = Sub(a, x)  unread = Sub(x, b)  d = CumSum(a, at)  y = Sub(d, b)",
            "a = Sub(x, x)  unread, b = TopK(x, k)  c = Sub(b, x)  d = Sub(b, b)  y = Sub(d, c)",
            "values, y = TopK(x, k)  unread = Shape(values)",
        )
    ],
    "Attention of opset 24 at opset 25": [
        case(
            "(float[1, 2, 3, 4] q, float[3] m) => (float[1, 2, 3, 4] y) { y = Attention(q, q, q, m) }",
            25,
            q=sample((1, 2, 3, 4)),
            m=sample(3),
        )
    ],
}
CASES = [(fault, index) for fault, cases in FAULTS.items() for index in range(len(cases))]
# The runtime, and the target.
SETTINGS = [(f"onnxruntime-{each}",) * 2 for each in ("1.18", "1.20", "1.23", "web")] + [("onnxruntime-web", None)]


def assert_right(runtime, model, source, feeds):
    """In two runs, since the second has a plan for the memory."""
    assert_close(run_each(runtime, model, [feeds, feeds]), [reference(source).run(None, feeds)] * 2, atol=1e-6)


def built(model):
    g = gb.GraphBuilder(model.opset_import[0].version)
    results = g.embed(model, *(g.input(value.name, value.type) for value in model.graph.input))
    for value, result in zip(model.graph.output, results if isinstance(results, tuple) else [results], strict=True):
        g.output(result, value.name)
    return g


@pytest.mark.parametrize(("fault", "index"), CASES)
def test_export_avoids_a_fault(fault, index):
    source, feeds = FAULTS[fault][index]
    for runtime, target in SETTINGS:
        model = built(source).to_onnx(optimize=False, target=target)
        onnx.checker.check_model(model, full_check=True)
        assert_right(runtime, model, source, feeds)
        assert op_types(gb.load(model).to_onnx(optimize=False, target=target)) == op_types(model)
    assert op_types(gb.load(source).to_onnx(optimize=False, target="onnxruntime")) == op_types(source)


@pytest.mark.large
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_listed_up_to_the_last_release_that_has_it(fault):
    source, feeds = FAULTS[fault][0]
    *_, last = (each for each in RELEASES if fault in find_target(f"onnxruntime-1.{each}").faults)
    with pytest.raises((AssertionError, RealRuntimeError)):
        assert_right(f"onnxruntime-1.{last}", source, source, feeds)
    for runtime in (f"onnxruntime-1.{each}" for each in RELEASES):
        for source, feeds in FAULTS[fault]:
            assert_right(runtime, gb.load(source).to_onnx(optimize=False, target=runtime), source, feeds)


def test_a_value_of_which_only_the_shape_is_read_stays_in_use():
    """1.18 would take the shape from the input instead, and be left with a result that nothing reads."""
    model = parse("(float[n] x) => (int64[1] a, int64[1] b) { a = Shape(x)  y = Neg(x)  b = Shape(y) }")
    exported = gb.load(model).to_onnx(optimize=False, target="onnxruntime-1.18")
    assert {node.op_type for node in exported.graph.node if "y" in node.input} == {"Shape", "Reshape"}
    assert_right("onnxruntime-1.18", exported, model, {"x": ODD})


def test_no_value_is_read_for_its_type():
    """1.18 would fuse the Transpose into the MatMul, and keep it for the CastLike."""
    source, feeds = case(
        """(float[n, 4] x) => (float[4, 4] y) <double half = {0.5}>
        { t = Transpose(x)  scale = CastLike(half, t)  scaled = Mul(t, scale)  y = MatMul(scaled, x) }""",
        x=sample((3, 4)),
    )
    exported = gb.load(source).to_onnx(optimize=False, target="onnxruntime-1.18")
    assert "CastLike" not in op_types(exported)
    assert_right("onnxruntime-1.18", exported, source, feeds)


def test_an_empty_product_is_not_fused_with_its_bias():
    graph = "(float[2, n] x, float[n, n] w) => (float[2, n] y) { p = MatMul(x, w)  y = Add(p, x) }"
    source, feeds = case(graph, x=sample((2, 0)), w=sample((0, 0)))
    assert_right("onnxruntime-1.18", built(source).to_onnx(target="onnxruntime-1.18"), source, feeds)


@pytest.mark.parametrize(("attribute", "is_kept"), [("", True), (", softcap = 2.0", False)])
def test_an_operator_that_has_grown_since_a_release_is_written_as_its_body(attribute, is_kept):
    source, feeds = case(
        f"""(float[1, 3, 16] q) => (float[1, 3, 16] y) <int32[1] last = {{2}}, int32 total = {{3}}> {{
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2 {attribute}>
            (q, q, q, "", "", last, total) }}""",
        q=sample((1, 3, 16)),
    )
    model = gb.load(source).to_onnx(target="onnxruntime-1.18")
    assert ("GroupQueryAttention" in op_types(model)) == is_kept
    assert_right("onnxruntime-1.18", model, source, feeds)


@pytest.mark.parametrize("runtime", ["onnxruntime-1.23", "onnxruntime-1.32", "onnxruntime-web"])
def test_a_loop_stacks_strings(runtime):
    model = parse("""(string[n] x, int64 trips) => (int64 total, string[?, n] all, int64[?] steps, string[?] each)
        <int64 zero = {0}> { total, all, steps, each = Loop(trips, "", zero) <body = body (int64 i, bool go, int64 sum)
        => (bool on, int64 more, string[n] whole, int64 step, string one)
        { on = Identity(go)  more = Add(sum, i)  whole = Identity(x)  step = Identity(i)  one = Gather(x, i) }> }""")
    x = np.array(["a" * 50, "b", "Zoë"], object)
    none, three = run_each(runtime, built(model).to_onnx(), [{"x": x, "trips": np.array(n)} for n in (0, 3)])
    assert_close(three, [np.array(3), np.stack([x] * 3), np.arange(3), x])
    assert [len(each) for each in none[1:]] == [0, 0, 0]


@pytest.mark.parametrize("runtime", ["onnxruntime-1.18", "onnxruntime-1.20", "onnxruntime-1.23"])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("sizes", [("h", "w"), (7, 6)])
def test_pools_that_round_up_declare_the_sizes_that_they_have(runtime, dilation, sizes):
    """A runtime lets values of the same declared shape share a buffer."""
    g = gb.GraphBuilder(19)
    x = g.input("x", np.float32, (1, 2, *sizes))
    for index, (size, stride, pad) in enumerate(itertools.product((2, 3), (2, 3), (0, 1))):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2}
        g.output(-gb.op.MaxPool(x, ceil_mode=1, **window), f"largest{index}")
        g.output(-gb.op.AveragePool(x, ceil_mode=1, count_include_pad=1, **window), f"mean{index}")
    trials = [{"x": sample((1, 2, h, w))} for h, w in ((7, 6), (8, 9), (5, 10))[: 3 if "h" in sizes else 1]]
    session = reference(g.to_onnx(target="onnxruntime"))
    for model in (g.to_onnx(target=runtime), gb.optimize(g.to_onnx(), target=runtime)):
        assert_close(run_each(runtime, model, trials), [session.run(None, each) for each in trials])


def test_gelu_and_normalizations_keep_the_form_that_is_fused():
    model = parse("""(float[n, 4] x) => (float[n, 4] y) <float half = {0.5}, float one = {1}, float two = {2},
        float root = {1.4142135}, int64[1] last = {1}> {
        d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  g = Mul(m, half)
        p = Pow(g, two)  v = ReduceMean(p, last)  w = Add(v, half)  s = Sqrt(w)  y = Div(g, s) }""")
    assert op_types(gb.load(model).to_onnx(optimize=False, target="onnxruntime-1.18")) == op_types(model)


@pytest.mark.parametrize(("runtime", "target"), [*SETTINGS, ("onnxruntime-1.23", None)])
def test_a_float_is_truncated_before_it_is_narrowed(runtime, target):
    g, x = gb.GraphBuilder(), np.tile([-5.5, 0.4, 300.7, -1, 2.0**33 + 1], 8)
    chains = [(np.int64, to) for to in (bool, np.uint8, np.int16, np.uint32, np.int32)]
    given = g.input("x", x.dtype, ("n",))
    for index, (middle, to) in enumerate(chains):
        g.output(np.tile((given + index).astype(middle).astype(to), 2), f"y{index}")
    expected = [np.tile((x + index).astype(middle).astype(to), 2) for index, (middle, to) in enumerate(chains)]
    assert_close(run_each(runtime, g.to_onnx(target=target), [{"x": x}])[0], expected)


def test_resize_keeps_the_aspect_ratio_along_axes_from_the_end():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, IMAGE.shape)
    g.output(gb.op.Resize(x, sizes=[7, 15], axes=[-1, 2], keep_aspect_ratio_policy="not_smaller"), "y")
    expected = IMAGE.repeat(3, 2).repeat(3, 3)
    assert_close(g.run({"x": IMAGE})["y"], expected)
    assert_close(run_each("onnxruntime-1.23", g.to_onnx(), [{"x": IMAGE}]), [[expected]])


LARGE = np.uint64([0, 1, 2, 3, 2**32 + 1, 2**63 - 1, 2**63, 2**63 + 5, 2**64 - 2, 2**64 - 1])
WITHOUT_A_KERNEL = [
    case("(uint64[n, 1] a, uint64[m] b) => (uint64[n, m] y) { y = Div(a, b) }", a=LARGE[:, None], b=LARGE[1:]),
    *(
        case(f"({name}[{sizes}] x) => ({name}[] y) <int64[2] a = {{0, -1}}> {{ y = {call} }}", x=sample(shape, dtype))
        for name, dtype, op_type in (("double", "float64", "ReduceProd"), ("int64", "int64", "ReduceMean"))
        for call in (f"{op_type}(x, a)", f"{op_type} <keepdims = 0> (x)")
        for sizes, shape in (("n, 2, m", (5, 2, 1)), ("7, 2, 4", (7, 2, 4)), ("n, 2, m", (3, 2, 9)))
    ),
    case("(double[n, 2] x) => (double[1, 2] y) <int64[1] a = {0}> { y = ReduceProd(x, a) }", x=np.ones((0, 2))),
    *(
        case(
            f"(int64[n, 3] x) => (int64[] y) {{ y = ArgMin <axis = -1, keepdims = {n % 2}> (x) }}",
            x=sample((n, 3), "int64"),
        )
        for n in (0, 1, 4)
    ),
    *(
        case(
            f"""(float[2, 2, 5, 3] cache, float[2, 2, n, 3] new, int64[2] at) => (float[2, 2, 5, 3] y)
            {{ y = TensorScatter <mode = "{mode}"> (cache, new, at) }}""",
            24,
            cache=sample((2, 2, 5, 3)),
            new=sample((2, 2, 2, 3), seed=1),
            at=at,
        )
        for mode, at in (("linear", [0, 3]), ("circular", [4, 7]))
    ),
]


@pytest.mark.parametrize(("source", "feeds"), WITHOUT_A_KERNEL)
def test_a_body_stands_in_for_a_kernel(source, feeds):
    model = gb.load(source).to_onnx(target="onnxruntime-1.18")
    assert_close(run_each("onnxruntime-1.18", model, [feeds])[0], reference(source).run(None, feeds), 1e-14, 0)


@pytest.mark.parametrize(("target", "opset"), [(None, 23), ("onnxruntime-1.23", 22)])
@pytest.mark.parametrize("rest", ["s", "s, z", "v, u"])
def test_quantizing_at_opset_23_runs_in_1_23(rest, target, opset):
    constants = "float s = {0.02}, int8 z = {-3}, float[2] v = {0.5, 0.01}, uint8[2] u = {100, 7}"
    result = "int8" if "z" in rest else "uint8"
    graph = f"(float[n, 2] x) => ({result}[n, 2] y) <{constants}> {{ y = QuantizeLinear(x, {rest}) }}"
    source, feeds = case(graph, 23, x=np.concatenate([sample((30, 2)), np.float32([[0.25, np.inf], [0.75, -np.inf]])]))
    model = built(source).to_onnx(target=target)
    assert (model.opset_import[0].version, "QuantizeLinear" in op_types(model)) == (opset, bool(target))
    assert_right("onnxruntime-1.23", model, source, feeds)
