"""What OpenVINO gets wrong, and that export mends or refuses it. onnxruntime and NumPy are the oracles."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from like_numpy import sample
from oracle import op_types, parse, reference
from real_runtimes import RealRuntimeError, run, run_each

import graph_builder as gb
from graph_builder.cli.main import main
from graph_builder.targets import find_target

pytestmark = pytest.mark.filterwarnings("ignore:openvino computes float64 in float32")

RNG = np.random.default_rng(0)
ODD = np.float32([np.nan, np.inf, -np.inf, 0, 49, 0.25, -2.5, 1])
LARGE = (2**30 + RNG.permutation(64)).astype(np.int32) * RNG.choice(np.int32([-1, 1]), 64)
NEAR = LARGE + RNG.integers(-1, 2, 64, np.int32)
SMALL = RNG.integers(1, 1000, 64, np.int32) * RNG.choice(np.int32([-1, 1]), 64)
WORDS = RNG.integers(0, 2**32, (2, 64), np.uint32)
TIES = RNG.integers(0, 5, (2, 2500)).astype(np.float32)
NAMES = {"float32": "float", "float64": "double"}


def case(nodes, opset=21, fixed=False, constants=None, **feeds):
    """The outputs are the values whose names start with y. The inputs' first sizes are free, unless `fixed`."""
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    sizes = {
        name: [str(n) if fixed or axis else f"n{n}" for axis, n in enumerate(x.shape)] for name, x in feeds.items()
    }
    inputs = [
        f"{NAMES.get(x.dtype.name, x.dtype.name)}[{', '.join(sizes[name])}] {name}".replace("[]", "")
        for name, x in feeds.items()
    ]
    model = parse(f"({', '.join(inputs)}) => () {{ {nodes} }}", opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in (constants or {}).items())
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name.startswith("y")
    )
    return model, feeds


def tied(nodes, shape=(8, 8), x=(5, 8), **constants):
    return case(nodes, constants={"w": sample(shape) / 4, **constants}, x=sample(x, seed=1))


SCAN = """Scan <num_scan_inputs = 1, %s body = step (float[3] sum, float[3] row) => (float[3] next, float[3] out)
    { next = Add(sum, row)  out = %s }> (first, x)"""
# By fault. OpenVINO gets the first case wrong, or fails on it.
FAULTS = {
    "weights cached by address": [
        tied("a = Gemm <transB = 1> (x, w)  b = Sin(a)  y = MatMul(b, w)"),
        tied("t = Transpose(w)  a = MatMul(x, w)  b = Sin(a)  c = MatMul(b, t)  d = Sin(c)  y = MatMul(d, t)"),
        tied("v = Reshape(w, s)  a = MatMul(x, w)  b = Gemm <transB = 1> (x, v)  y = Add(a, b)", (8, 4), s=[4, 8]),
        tied('a = Einsum <equation = "ij,kj->ik"> (x, w)  b = Sin(a)  y = MatMul(b, w)'),
        tied(
            "t = Transpose <perm = [0, 2, 1]> (w)  a = MatMul(x, t)  b = Sin(a)  y = MatMul(b, w)", (2, 8, 8), (2, 5, 8)
        ),
        tied("a = Conv(x, w)  b = Sin(a)  y = ConvTranspose(b, w)", (16, 16, 3, 3), (2, 16, 5, 5)),
        tied(
            "u = Cast <to = 1> (h)  v = Cast <to = 1> (h)  a = Gemm <transB = 1> (x, u)  b = Sin(a)  y = MatMul(b, v)",
            h=sample((8, 8), "float16"),
        ),
    ],
    "32-bit integers": [
        case(
            "y = Equal(a, b)  y1 = Less(a, b)  y2 = GreaterOrEqual(a, b)  c = Less(b, z)  y3 = Where(c, a, b)",
            constants={"z": np.int32(0)},
            a=LARGE,
            b=NEAR,
        ),
        case("y = Div(a, b)  y1 = Mod(a, b)  y2 = Mod <fmod = 1> (a, b)  y3 = Div(a, c)", a=LARGE, b=SMALL, c=NEAR),
        case("y = Div(a, b)  y1 = Mod(a, b)", a=LARGE.astype(np.int64), b=SMALL.astype(np.int64)),
        case("y = ReduceMax(a)  y1 = ReduceMin <keepdims = 0> (a)  y2 = Clip(a, c)", constants={"c": NEAR[0]}, a=LARGE),
        case(
            "y = Clip(a, low, high)  m = Min(a, high)  y1 = Max(m, low)",
            constants={"low": LARGE.min() + 9, "high": LARGE.max() - 9},
            a=LARGE,
        ),
        case("w = Cast <to = 7> (a)  y = ReduceSum(w)", a=RNG.integers(0, 256, (3, 70_000), np.uint8)),
        case("y = MatMul(a, b)  y1 = Pow(b, c)", constants={"c": np.int32(3)}, a=LARGE >> 16, b=SMALL),
        *(
            case(
                f"c = Cast <to = {to}> (a)  s = Add(c, c)  q = Div(s, d)  y = Cast <to = 6> (q)",
                opset,
                constants={"d": np.array(7, dtype)},
                a=LARGE + 1000 * SMALL,
            )
            for to, dtype, opset in ((2, "uint8", 21), (3, "int8", 14), (4, "uint16", 14), (5, "int16", 21))
        ),
        case(
            """y = Less(a, b)  y1 = Max(a, b)  y2 = Div(a, k)  y3 = Mod(a, b)  y4 = Cast <to = 11> (a)
            y5 = BitShift <direction = "RIGHT"> (a, k)  y6 = Mod(a, k)  y7 = Where(y, a, b)
            c = Mod(b, many)  y8 = BitShift <direction = "RIGHT"> (a, c)
            y9 = BitShift <direction = "LEFT"> (a, c)""",
            constants={"k": np.uint32(7), "many": np.uint32(32)},
            a=WORDS[0],
            b=WORDS[1],
        ),
        *(
            case(
                "c = Less(z, x)  w = Where(c, s, x)  y = Equal(w, s)  y1 = Less(w, s)  y2 = LessOrEqual(s, w)",
                constants={"s": sentinel, "z": 0},
                x=LARGE.astype(np.int64),
            )
            for sentinel in (2**63 - 1, -(2**63), 2**40)
        ),
        case("y = BitwiseXor(a, c)  y1 = Mul(a, c)", constants={"c": np.uint32(0xEDB88320)}, a=WORDS[0]),
    ],
    "float64 converted carelessly": [
        case("r = ReduceSum(x, a)  y = Div(r, k)", constants={"a": [1], "k": 3.0}, x=sample((5, 3, 9), "float64")),
        case("s = Add(x, c)  y = Cast <to = 1> (s)", constants={"c": -np.inf}, x=[1.0, 2.0]),
        case("s = Sub(x, z)  y = Cast <to = 1> (s)  y1 = IsInf(x)", x=[np.inf, 1.0, -np.inf], z=[np.inf, 2.0, 1.0]),
        case("s = Max(x, c)  y = Less(x, s)", constants={"c": 1e-300}, x=[0.0, 2.0]),
    ],
    "floored constant quotients": [
        case("d = Div(p, q)  y = Add(d, x)", constants={"p": p, "q": SMALL}, x=SMALL) for p in (SMALL[::-1], LARGE)
    ]
    + [
        case(
            "s = Shape(x)  u = Sub(s, k)  d = Div(u, q)  g = Gather(d, i)  n = Neg(g)  y = Expand(q, n)",
            constants={"k": 10, "q": 2, "i": [1]},
            x=sample((3, 5)),
        )
    ],
    "rounded remainders": [
        case("y = Mod <fmod = 1> (a, b)", a=np.array([1, 4e4, -0.7], dtype), b=np.array([0.1, 3, 0.1], dtype))
        for dtype in ("float32", "float16")
    ],
    "NaN compares as greater": [case("y = Greater(a, b)  y1 = GreaterOrEqual(b, a)", a=ODD, b=ODD[::-1])],
    "lost NaNs": [
        case(
            "y = Max(a, b)  y1 = Min(b, a)  y2 = Relu(a)  y3 = Exp(a)  y4 = Clip(a, c)",
            constants={"c": ODD[3]},
            a=ODD,
            b=ODD[::-1],
        ),
        case("y = Cast <to = 9> (a)  y1 = Mod <fmod = 1> (b, a)  y2 = HardSigmoid(a)", a=ODD, b=ODD[::-1]),
        case("y = Softmax(a)  y1 = LogSoftmax(a)", a=np.float32([[1, np.nan, 2], [1, 2, 3]])),
    ],
    "finite extremes": [
        case(
            "y = ReduceMax(a, k)  y1 = ReduceMin(a, k)",
            constants={"k": [1]},
            a=np.float32([[-np.inf] * 2, [np.inf] * 2, [1, 2]]),
        )
    ],
    "division by a reciprocal": [
        case("q = Div(a, b)  y = Floor(q)", a=np.arange(1, 200, dtype="f") * 7, b=np.arange(1, 200, dtype="f")),
        case("q = Div(a, c)  y = Cast <to = 7> (q)", constants={"c": np.float32(41)}, a=np.arange(200, dtype="f") * 41),
    ],
    "unstable sorts": [
        case(f"y, y1 = TopK <largest = {largest}, axis = {axis}> (x, k)", fixed=fixed, constants={"k": [k]}, x=x)
        for k, largest, axis, fixed, x in (
            (2500, 0, 1, False, TIES),
            (3, 1, -1, False, TIES),
            (100, 1, 0, False, TIES.T),
            (10, 1, 1, True, TIES[:, :100]),
        )
    ]
    + [case("y, y1, y2, y3 = Unique(x)", x=x) for x in (np.zeros(0, np.int64), TIES, SMALL.astype(np.int64) % 9)],
    "closed Scan bodies": [
        case(f"twice = Add(first, first)  y, y1 = {SCAN % (attributes, out)}", first=sample((3,)), x=sample(shape))
        for attributes, out, shape in (
            ("", "Mul(next, twice)", (4, 3)),
            ("scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],", "Mul(row, twice)", (3, 5)),
            ("scan_output_directions = [1],", "Mul(row, twice)", (4, 3)),
        )
    ],
    "loops of no steps": [
        case(
            f"""y = Loop <body = step (int64 i, bool go, float[?] old) => (bool on, float[?] new)
            {{ on = Identity(go)  new = {new} }}> (n, going, x)""",
            n=n,
            going=True,
            x=ODD[3:],
        )
        for new, n in (("Neg(x)", 0), ("Concat <axis = 0> (x, x)", 0), ("Concat <axis = 0> (x, x)", 2))
    ]
    + [
        case(
            """no = Not(yes)  y = Loop <body = step (int64 i, bool go, float[5] old) => (bool on, float[5] new)
            { on = Not(go)  new = Add(old, x) }> ("", no, x)""",
            fixed=True,
            constants={"yes": True},
            x=ODD[3:],
        )
    ],
    "IsInf fused without its attributes": [
        case("q = Reciprocal(x)  y = IsInf(q)  y1 = IsInf <detect_negative = 0> (x)", x=ODD)
    ],
    "Abs sunk into a Concat": [case("c = Concat <axis = 0> (a, a)  m = Abs(c)  y = Add(m, c)", a=sample((5,)))],
    "empty constants read as scalars": [
        case("y = Gather(x, e)", constants={"e": np.zeros(0, np.int64)}, x=ODD),
        case(
            "s = Slice(x, a, a)  y = Gather <axis = 1> (s, i)",
            fixed=True,
            constants={"a": [1], "i": 0},
            x=sample((6, 4), "int64"),
        ),
    ],
    "partial kernels": [
        case("y = DFT(x)", x=sample((2, 3, 6, 2))),
        case("y = DFT <onesided = 1> (x)", x=sample((2, 7, 1))),
        case("k = Size(z)  y = DFT <onesided = 1> (x, k, a)", constants={"a": 0}, x=sample((7, 3, 1)), z=sample((10,))),
        case("y = DFT <onesided = 1, inverse = 1> (x)", x=sample((2, 5, 2))),
        case("y = STFT(x, step, w)", constants={"step": 3, "w": sample((8,))}, x=sample((2, 20, 1))),
        case("v = Reshape(w, s)  y = Conv(x, v)", constants={"s": [1, 1, -1]}, x=sample((2, 1, 9)), w=sample((3,))),
        case("y = MatMul(x, w)", constants={"w": sample((2, 8, 4))}, x=sample((5, 8))),
        case("t = Transpose(a)  p = MatMul(t, a)  y = Relu(p)", a=sample((0, 4))),
        case("y = MatMul(x, w)", constants={"w": sample((3, 2, 8, 4))}, x=sample((2, 5, 8))),
        case(
            "y = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1], "
            "ceil_mode = 1, count_include_pad = 1> (x)",
            x=sample((2, 1, 6)),
        ),
        case("v, i = TopK(x, k)  y = Cast <to = 9> (v)", constants={"k": [2]}, x=np.int32([0, 1, 0])),
        case(
            "y = NonMaxSuppression(boxes, scores, most)",
            constants={"most": [9]},
            boxes=np.float32([[[0, 0, 1, 1], [0, 1, 1, 2], [0, 0.5, 1, 1.5]]]),
            scores=np.float32([[[3, 2, 1]]]),
        ),
        case("t = Transpose(a)  y = MatMul(t, a)", a=np.zeros((0, 4), np.int64)),
        case(
            'y = ConvTranspose <strides = [2], auto_pad = "SAME_UPPER"> (x, w)',
            constants={"w": sample((4, 2, 3))},
            x=sample((2, 4, 7)),
        ),
        case(
            "y = ConvTranspose <strides = [2], output_shape = [14]> (x, w)",
            constants={"w": sample((4, 2, 3))},
            x=sample((2, 4, 7)),
        ),
        case("y = GlobalLpPool <p = 3> (x)", x=sample((2, 4, 7))),
        case("y = Pad(x, p)", constants={"p": [-1, 2, 1, -1]}, x=sample((3, 4))),
        case("y, y1, y2 = Split <num_outputs = 3> (x)", x=ODD),
        case("y = Softmax <axis = 1> (x)", 11, x=sample((2, 3, 4))),
        case("y = Compress(x, c)", x=sample((2, 3)), c=[True, False, True, True]),
        case("y = PRelu(x, s)", constants={"s": sample((3,))}, x=sample((2, 3, 3))),
        case("y = MaxPool <kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1> (x)", 22, x=sample((1, 1, 2, 2))),
        case("n = Size(x)  y = Range(c, n, c)  y1 = Range(n, c, d)", constants={"c": 3, "d": -1}, x=ODD[:1]),
    ],
}


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, 1e-4, 1e-4) if b.dtype.kind == "f" else np.testing.assert_array_equal(a, b)


def expected_of(model, feeds):
    installed = f"onnxruntime-{onnxruntime.__version__.rpartition('.')[0]}"
    return reference(gb.load(model).to_onnx(optimize=False, target=installed)).run(None, feeds)


@pytest.mark.parametrize(
    ("fault", "index"), [(fault, index) for fault in FAULTS for index in range(len(FAULTS[fault]))]
)
def test_export_mends_a_fault(fault, index):
    model, feeds = FAULTS[fault][index]
    expected = expected_of(model, feeds)
    assert fault in find_target("openvino").faults
    assert_same(run("openvino", gb.load(model).to_onnx(target="openvino"), feeds), expected)
    if index == 0:
        with pytest.raises(AssertionError):
            assert_same(run("openvino", model, feeds), expected)


def calling_a_function():
    model, feeds = case("t = local.leaky <slope = 0.5> (x)  y = local.leaky(t)", x=sample((6,)))
    model.opset_import.add(domain="local", version=1)
    model.functions.append(
        onnx.parser.parse_function("""<domain: "local", opset_import: ["": 21]>
        leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""")
    )
    return model, feeds


def quantizing(attributes, shape):
    constants = {"s": np.abs(sample(shape)) / 9 + 0.01, "z": sample(shape, "int8")}
    return case(f"y = QuantizeLinear <{attributes}> (x, s, z)", constants=constants, x=sample((4, 6)))


BIASED = {"constants": {"c": sample((4,))}, "a": sample((3, 5)), "b": sample((4, 5))}
BROKEN_ON_ANY_FEEDS = {
    "a local function": calling_a_function(),
    "a constant quotient": FAULTS["floored constant quotients"][0],
    "the default sampling ratio": case(
        "y = RoiAlign <output_height = 2, output_width = 2> (x, r, b)",
        constants={"r": np.float32([[0, 0, 4, 5], [1, 1, 3, 3]]), "b": [0, 1]},
        x=sample((2, 3, 7, 6)),
    ),
    "a bias of free columns": case("y = Gemm <transB = 1> (a, b, c)", **BIASED),
    "a scale of free columns": case("t = Transpose(b)  p = MatMul(a, t)  r = Relu(p)  y = Mul(r, c)", **BIASED),
    "a bias after Einsum": case('p = Einsum <equation = "ij,kj->ik"> (a, b)  y = Add(p, c)', **BIASED),
    "no columns of bytes": case(
        "y = MatMulInteger(a, b)", constants={"b": sample((5, 0), "uint8")}, a=sample((3, 5), "uint8")
    ),
    "no columns": case("y = Gemm(a, b, c)", constants={"c": sample((0,))}, a=sample((3, 5)), b=sample((5, 0))),
    "no rows": case(
        "p = MatMul(a, b)  y = Add(p, c)",
        fixed=True,
        constants={"b": sample((5, 4), "int64"), "c": sample((4,), "int64")},
        a=sample((0, 5), "int64"),
    ),
    "scales of free rows": quantizing("axis = 0", (4,)),
    "blocks of free rows": quantizing("axis = 0, block_size = 2", (2, 6)),
    "uneven blocks": quantizing("axis = 1, block_size = 4", (4, 2)),
    "no nodes": (parse("(float[8] x) => (float[0, 3] y) <float[0, 3] y = {}> {}", 21), {"x": ODD}),
    "an empty Constant": case("y = Constant <value = float[0, 3] {}> ()", x=ODD),
    "a Dropout of an input": case("d = Dropout(x)  y = Neg(d)", x=ODD),
    "a mask of a free size": case("n = Neg(x)  y, y1 = Dropout(n)", x=ODD),
    "antialiasing on a free size": case(
        'y = Resize <mode = "linear", antialias = 1, axes = [0, 1]> (x, , s)',
        constants={"s": np.float32([0.6, 1.7])},
        x=sample((7, 6)),
    ),
    "a kept aspect ratio": case(
        """y = Resize <mode = "cubic", coordinate_transformation_mode = "half_pixel_symmetric",
        keep_aspect_ratio_policy = "not_larger"> (x, , , s)""",
        constants={"s": [4, 9]},
        x=sample((7, 6)),
    ),
}


def passes_the_check(model, folder):
    onnx.save(model, folder / "model.onnx")
    return not main(["check", str(folder / "model.onnx"), "--target", "openvino"])


@pytest.mark.parametrize("name", BROKEN_ON_ANY_FEEDS)
def test_the_check_fails_until_export_has_mended_a_model(name, tmp_path):
    model, feeds = BROKEN_ON_ANY_FEEDS[name]
    model = gb.load(model).to_onnx(optimize=False, target="onnxruntime")
    fitted = gb.load(model).to_onnx(target="openvino")
    assert_same(run("openvino", fitted, feeds), expected_of(model, feeds))
    assert not passes_the_check(model, tmp_path) and passes_the_check(fitted, tmp_path)


def test_strides_are_taken_only_from_the_convolution_that_is_mended():
    model, feeds = case(
        "a, b = Split <axis = 1, num_outputs = 2> (x)  "
        "y = Conv <strides = [2]> (b, w)  y1 = Conv <strides = [2]> (x, v)",
        constants={"w": sample((3, 2, 1)), "v": sample((3, 4, 2))},
        x=sample((2, 4, 8)),
    )
    g, expected = gb.load(model), expected_of(model, feeds)
    mended = g.to_onnx(target="openvino")
    assert "Slice" in op_types(mended)
    for each in (mended, g.to_onnx()):
        assert_same(reference(each).run(None, feeds), expected)


def test_an_einsum_of_no_terms_is_zero():
    model, feeds = case('y = Einsum <equation = "ij,jk"> (a, b)', constants={"b": sample((0, 4))}, a=sample((3, 0)))
    assert_same(run("openvino", gb.load(model).to_onnx(target="openvino"), feeds), [np.zeros((3, 4), np.float32)])


def test_an_input_that_dropout_reads_keeps_its_name():
    model, _ = BROKEN_ON_ANY_FEEDS["a Dropout of an input"]
    assert "Dropout" not in op_types(gb.load(model).to_onnx(target="openvino"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (case("y = Squeeze(x)", x=sample((2, 1, 3)))[0], "the rank of every value"),
        (case("y = Unsqueeze(x, a)", fixed=True, x=ODD, a=[1])[0], "the rank of every value"),
        (case("y = ReduceSum <keepdims = 0> (x, a)", x=ODD, a=[0])[0], "the rank of every value"),
        (case("w = Where(c, s, x)  y = Equal(w, t)", constants={"s": 2**40, "t": 2**41}, c=True, x=1)[0], "32 bits"),
    ],
)
def test_what_has_no_right_form_is_refused(model, message):
    with pytest.raises(gb.UnsupportedError, match=message):
        gb.load(model).to_onnx(target="openvino")


def test_a_remainder_of_floats_is_exact_or_fails_the_run():
    rng, count = np.random.default_rng(1), 20_000
    b = np.float32(rng.normal(size=count) * 10.0 ** rng.integers(-15, 15, count))
    multiples = b * np.float32(rng.integers(0, 9000, count))
    dividends = np.float32(b * rng.normal(size=count) * 2.0 ** rng.integers(-3, 45, count)), multiples
    model = exported(np.fmod, b, b)
    for a in (*dividends, np.nextafter(multiples, np.float32(0))):
        np.testing.assert_array_equal(run("openvino", model, feeds_of(a, b))[0], np.fmod(a, b))
    with pytest.raises(RealRuntimeError, match="more_than_48_bits"):
        run("openvino", model, feeds_of(np.float32([1e30]), np.float32([3])))


@pytest.mark.parametrize("size", [8, 32])
def test_a_gradient_through_a_square_weight_needs_no_target(size):
    g, w, given = gb.GraphBuilder(), sample((size, size)) / 4, sample((5, size), seed=1)
    x = g.input("x", np.float32, ("n", size))
    g.output(gb.grad(np.sin(x @ w).sum(), x), "y")
    for model in (g.to_onnx(), gb.optimize(g)):
        assert_same(run("openvino", model, {"x": given}), [np.cos(given @ w) @ w.T])


@pytest.mark.parametrize(
    "model",
    [
        tied("a = Gemm <transB = 1> (x, w)  b = Sin(a)  y = MatMul(b, w)", (20, 8))[0],
        tied("i = ArgMax <axis = 1, keepdims = 0> (x)  a = Gather(w, i)  y = Gemm <transB = 1> (a, w)")[0],
        tied("a = MatMul(x, w)  b = Sin(a)  y = MatMul(b, w)")[0],
    ],
)
def test_a_weight_is_not_copied_without_need(model):
    weights = gb.load(model).to_onnx(target="openvino").graph.initializer
    assert sum(len(each.dims) == 2 for each in weights) == 1


def test_a_network_gets_no_repairs_past_its_first_layer():
    model, _ = tied("a = MatMul(x, w)  b = Relu(a)  y = Softmax(b)", (32, 32), (5, 32))
    assert op_types(gb.load(model).to_onnx(target="openvino")) == ["MatMul", "Relu", "Softmax"]


def exported(function, *arrays, optimize=False):
    g = gb.GraphBuilder()
    inputs = [g.input(f"x{i}", x.dtype, (f"n{i}", *x.shape[1:])) for i, x in enumerate(arrays)]
    results = gb.trace(function)(*inputs)
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(result, f"y{index}")
    return gb.optimize(g, target="openvino") if optimize else g.to_onnx(target="openvino")


def feeds_of(*arrays):
    return {f"x{index}": x for index, x in enumerate(arrays)}


def asserting(x):
    assert x.min() > 0, "only positive numbers"
    return np.log(x)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (asserting, [ODD[4:6]], [ODD[4:7]], "only_positive_numbers"),
        (np.linalg.cholesky, [np.float32([[2, 1], [1, 2]])], [np.float32([[1, 2], [2, 1]])], "not_positive_definite"),
        (lambda x: x[5], [ODD], [ODD[:5]], "out_of_range"),
        (lambda x, i: x[i], [ODD, np.array([7, -8])], [ODD, np.array([-9])], "out_of_range"),
        (lambda x, i: x[i, i], [TIES, np.array([1])], [TIES, np.array([2])], "out_of_range"),
        (lambda i: i * i, [np.array([40_000])], [np.array([50_000])], "more_than_32_bits"),
        (lambda i: i.sum(), [np.array([2**30, 5])], [np.array([2**30] * 3)], "more_than_32_bits"),
        (lambda i: i + 1, [np.array([2**30])], [np.array([2**40])], "the input 'x0' needs more"),
    ],
)
def test_a_check_fails_the_run(function, good, bad, message, optimize):
    model = exported(function, *good, optimize=optimize)
    assert_same(run("openvino", model, feeds_of(*good)), [np.asarray(function(*good))])
    with pytest.raises(RealRuntimeError, match=message):
        run("openvino", model, feeds_of(*bad))


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda i: i + 2**40, np.int64, "more than 32 bits"),
        (lambda i: (i * 1103515245 + 12345) % 1000, np.int64, "more than 32 bits"),
        (lambda i: i % 1_000_000_007 * 31, np.int64, "more than 32 bits"),
        (lambda i: np.where(i > 0, i, 2**62), np.int64, "more than 32 bits"),
        (lambda x: x * 1e100, np.float64, "beyond the range of float32"),
    ],
)
def test_what_needs_more_bits_is_refused_on_its_line(function, dtype, message):
    with pytest.raises(gb.UnsupportedError, match=rf"(?s){message}.*test_openvino\.py"):
        exported(function, np.ones(3, dtype))


COLLINEAR = np.float64([[1, 2, 3], [2, 4, 6], [1, 0, 1], [3, 1, 4], [0, 5, 5]])


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda a: (np.linalg.pinv(a), np.linalg.matrix_rank(a), np.linalg.lstsq(a, a[:, 0])[0]), COLLINEAR),
        (lambda a: (np.linalg.eigvalsh(a.T @ a) / 100, np.linalg.svd(a, compute_uv=False)), COLLINEAR),
        (lambda a: np.linalg.eigvalsh(a.T @ a), np.float64([[1, 1], [1, 1], [1, 0], [0, 1]])),  # equal on the diagonal
        (lambda a: a[:2] * 1e10 / (len(a) * (len(a) ** 2 - 1)), TIES[0]),
        (lambda a: (np.argsort(a, kind="stable"), np.sort(a)), np.tile(ODD, 5)),
        (lambda a: (a.sum(1).argmax(), a.sum(1).max(), np.sort(a.sum(1))), RNG.integers(0, 256, (4, 9), np.uint8)),
        (lambda a: (np.where(a > 0, a, np.iinfo(np.int64).max).min(), a[a < 0].max(), 1 << a % 20), SMALL.astype(int)),
    ],
)
def test_our_own_forms_need_no_more_than_32_bits(function, x):
    expected = function(x)
    found = run("openvino", exported(function, x), feeds_of(x))
    assert_same(found, list(map(np.asarray, expected if isinstance(expected, tuple) else [expected])))


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_sequences_of_several_lengths_run_at_fixed_sizes(op_type, gates, direction):
    shape = (1 + (direction == "bidirectional"), 3 * gates)
    model, feeds = case(
        f'y, y1 = {op_type} <hidden_size = 3, direction = "{direction}"> (x, w, r, , n)',
        fixed=True,
        constants={"w": sample((*shape, 6)) / 4, "r": sample((*shape, 3)) / 4},
        x=sample((3, 4, 6)),
        n=np.int32([1, 2, 3, 2]),
    )
    assert_same(run("openvino", gb.load(model).to_onnx(target="openvino"), feeds), expected_of(model, feeds))


def test_sequences_of_several_lengths_fail_the_run_on_free_sizes():
    weights = {"w": sample((1, 3, 6)) / 4, "r": sample((1, 3, 3)) / 4}
    model, feeds = case(
        "y = RNN <hidden_size = 3> (x, w, r, , n)", constants=weights, x=sample((4, 2, 6)), n=np.int32([4, 4])
    )
    fitted = gb.load(model).to_onnx(target="openvino")
    assert_same(run("openvino", fitted, feeds), expected_of(model, feeds))
    with pytest.raises(RealRuntimeError, match="ignores_sequence_lens"):
        run("openvino", fitted, feeds | {"n": np.int32([4, 2])})


def test_the_session_keeps_to_the_files_interface():
    model, feeds = case("y = Dropout(a)  y1 = Cast <to = 11> (b)  y2 = Not(c)", a=ODD, unread=ODD, b=ODD, c=True)
    assert_same(run("openvino", model, feeds), [ODD, ODD.astype(np.float64), np.array(False)])


def test_the_results_of_one_run_outlive_the_next():
    model, _ = case("y = Neg(x)", x=ODD)
    first, second = run_each("openvino", model, [{"x": ODD}, {"x": ODD + 1}])
    assert_same([*first, *second], [-ODD, -ODD - 1])


def test_without_the_package_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(gb.RunError, match="pip install --no-deps openvino"):
        find_target("openvino").open(case("y = Neg(x)", x=ODD)[0].SerializeToString())
