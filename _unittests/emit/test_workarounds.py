"""Each pattern that a release of onnxruntime miscompiles. `make test-oldest` runs them in the oldest one."""

import contextlib
import itertools
import random

import numpy as np
import onnx
import pytest
from oracle import assert_sessions_agree, op_types, parse, reference, run, runtime

import graph_builder as gb
from graph_builder.cli.main import main
from graph_builder.dims import substitute

pytestmark = pytest.mark.old_runtime

NORM = """m = ReduceMean(x, last)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, last)  e = Add(v, eps)
          s = Sqrt(e)  q = Div(d, s)  t = Mul(q, w)  y = Add(t, w)"""
RMS = "p = Pow(x, two)  v = ReduceMean(p, last)  e = Add(v, eps)  s = Sqrt(e)  q = Div(x, s)  y = Mul(q, w)"
NORM_CONSTANTS = "int64[1] last = {-1}, T two = {2}, T eps = {0.1}, T[4] w = {1, 2, 3, 4}"

# The inputs, the constants and the nodes. T is the element type.
PATTERNS = {
    "plus tiny": ("double", "T[3] x", "T c = {1e-200}", "z = Sub(x, x)  y = Add(z, c)"),
    "minus tiny": ("double", "T[3] x", "T[1] c = {1e-60}", "z = Sub(x, x)  y = Sub(z, c)"),
    "times almost one": ("double", "T[N] x", "T c = {0.999999999}", "y = Mul(c, x)"),
    "over almost one": ("double", "T x", "T c = {1.000000001}", "y = Div(x, c)"),
    "folded to almost one": ("double", "T[3] x", "T c = {-0.999999999}", "d = Neg(c)  y = Mul(x, d)"),
    "sign of zero": ("float double", "T[3] x", "T c = {0}", "z = Mul(x, c)  a = Add(z, c)  y = Reciprocal(a)"),
    "empty backwards": (
        "float",
        "T[0, 3] x",
        "int64[1] s = {-1}, int64[1] e = {-99}, int64[1] a = {0}",
        "r = Slice(x, s, e, a, s)  d = Shape(r)  y = ConstantOfShape(d)",
    ),
    "chosen divisor": ("float", "T[3] x, T[3] z", "", "c = Less(x, z)  w = Where(c, x, z)  y = Reciprocal(w)"),
    "plus empty": ("float int64", "T[3, 1] x", "T[0] c = {}", "y = Add(x, c)"),
    "expand to empty": ("float int32", "T[N, 1] x", "int64[2] s = {1, 0}", "y = Expand(x, s)"),
    "expand the last axis to empty": ("float", "T[2, 3, 1] x", "int64[1] s = {0}", "y = Expand(x, s)"),
    "pad of one axis between transposes": (
        "float int64",
        "T[N, 3] x",
        "int64[2] p = {1, 2}, int64[1] a = {0}",
        't = Transpose <perm = [1, 0]> (x)  u = Pad(t, p, "", a)  y = Transpose <perm = [1, 0]> (u)',
    ),
    "pad of permuted axes between transposes": (
        "float",
        "T[2, 3, 4] x",
        "int64[6] p = {1, 2, 3, 0, 0, 1}, int64[3] a = {1, 0, 2}",
        't = Transpose <perm = [1, 2, 0]> (x)  u = Pad(t, p, "", a)  y = Transpose <perm = [2, 0, 1]> (u)',
    ),
    "transposed times vector": ("float double float16", "T[4, 3] x, T[4] v", "", "t = Transpose(x)  y = MatMul(t, v)"),
    "transposed stack times vector": (
        "float",
        "T[N, 4, 3] x, T[4] v",
        "",
        "t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(t, v)",
    ),
    "pushed transposes times vector": (
        "float",
        "T[4, 3] x, T[4, 3] z, T[4] v",
        "",
        "a = Transpose(x)  b = Transpose(z)  s = Add(a, b)  y = MatMul(s, v)",
    ),
    "transposed product": (
        "double",
        "T[4, 3] x, T[2, 4] w",
        "",
        "a = Transpose(x)  b = Transpose(w)  y = MatMul(a, b)",
    ),
    "transposed stacks": ("double", "T[2, 4, 3] x", "", "t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(x, t)"),
    "transposed batch": (
        "float16",
        "T[N, 3, 2] input",
        "T[2, 1] w = {15360, 16384}, T[1] b = {15360}",
        "t = Transpose <perm = [1, 0, 2]> (input)  p = MatMul(t, w)  y = Add(b, p)",
    ),
    "transposed empty batch": (
        "float",
        "T[zero, 3, 4] x, T[3, 4, 2] w",
        "",
        "t = Transpose <perm = [1, 0, 2]> (x)  y = MatMul(t, w)",
    ),
    "transposed empty stack": (
        "float",
        "T[1, 5, 4] x, T[5, zero, 4] w",
        "",
        "t = Transpose <perm = [0, 2, 1]> (w)  y = MatMul(x, t)",
    ),
    "transposed stack with no inner size": (
        "float",
        "T[3, zero, 40] x",
        "",
        "t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(t, x)",
    ),
    "transposed stack of no matrices": (
        "float",
        "T[0, 3, 4] x, T[3, 3] w",
        "",
        "t = Transpose <perm = [0, 2, 1]> (x)  y = MatMul(t, w)",
    ),
    "transpose in order": ("float", "T[3, 3] x", "", "t = Transpose <perm = [0, 1]> (x)  y = Gemm(t, x)"),
    "factor that keeps the range": (
        "float",
        "T[2, 2] x",
        "T big = {1e25}, T small = {1e-25}",
        "a = Mul(x, big)  b = Add(a, x)  c = Mul(b, small)  y = MatMul(c, b)",
    ),
    "product over zero": ("float double", "T[2, 2] x", "T c = {0}", "p = MatMul(x, x)  y = Div(p, c)"),
    "product over a number before a step": (
        "float",
        "T[3, 1] x",
        "T[1, 1] w = {41}, T c = {41}",
        "r = Ceil(x)  p = MatMul(r, w)  q = Div(p, c)  y = Floor(q)",
    ),
    "bias after an empty product": (
        "float",
        "T[2, 3, 0] x, T[0, 3] w, T[3] b",
        "",
        "p = MatMul(x, w)  y = Add(p, b)",
    ),
    "integer reciprocal": ("int64 int32", "T[9] x, T[9] w", "T c = {1}", "q = Div(c, x)  y = Mul(q, w)"),
    "reciprocal with axes": ("float", "T[3] x", "T[1, 1] c = {1}", "q = Div(c, x)  y = Mul(q, x)"),
    "swish": ("double", "T[3] x", "", "s = Sigmoid(x)  y = Mul(x, s)"),
    "swish with axes": ("float", "T x", "T[1] c = {1.702}", "a = Mul(x, c)  s = Sigmoid(a)  y = Mul(x, s)"),
    "clipped relu": (
        "double int32",
        "T[5] x",
        "T a = {1}, T b = {3}",
        "r = Relu(x)  i = Identity(r)  y = Clip(i, a, b)",
    ),
    "padded pool": (
        "float",
        "T[1, 1, 5] x",
        "int64[6] s = {0, 0, 2, 0, 0, 2}",
        "a = Abs(x)  n = Neg(a)  p = Pad(n, s)  y = MaxPool <kernel_shape = [3]> (p)",
    ),
    "window past the input": (
        "float",
        "T[1, 1, 8] x",
        "",
        "p = MaxPool <kernel_shape = [1], strides = [4], ceil_mode = 1> (x)  s = Shape(p)  y = Cast <to = 1> (s)",
    ),
    "range that counts down": (
        "float",
        "T[N] x",
        "int64 m = {-1}",
        "n = Size(x)  k = Add(n, m)  r = Range(k, m, m)  y = Gather(x, r)",
    ),
    "range from the end": (
        "float",
        "T[N] x",
        "int64 a = {-2}, int64 c = {1}",
        "n = Size(x)  r = Range(a, n, c)  y = Gather(x, r)",
    ),
    "empty reshape": (
        "float",
        "T[0, 3, N] x",
        "int64[3] c = {0, 1, 3}",
        "n = Shape <start = 2> (x)  s = Concat <axis = 0> (c, n)  y = Reshape(x, s)",
    ),
    "fixed shape after a computed one": (
        "float",
        "T[N, 2] x, T[2, N] z",
        "int64[1] c = {10}",
        "s = Shape(z)  r = Reshape(x, s)  y = Reshape(r, c)",
    ),
    "normalization in float64": ("double", "T[4, 4] x", NORM_CONSTANTS, NORM),
    "rms in float64": ("double", "T[4, 4] x", NORM_CONSTANTS, RMS),
    "fourth moment": ("float", "T[4, 4] x", NORM_CONSTANTS.replace("{2}", "{4}"), NORM),
    "mean minus x": ("float", "T[4, 4] x", NORM_CONSTANTS, NORM.replace("Sub(x, m)", "Sub(m, x)")),
    "deviation over x": ("float", "T[4, 4] x", NORM_CONSTANTS, NORM.replace("Div(d, s)", "Div(s, d)")),
    "epsilon first": ("float", "T[4, 4] x", NORM_CONSTANTS, NORM.replace("Add(v, eps)", "Add(eps, v)")),
    "epsilon by column": ("float", "T[4, 4] x", NORM_CONSTANTS, RMS.replace("Add(v, eps)", "Add(v, w)")),
    "dropped axis": ("float", "T[4, 4] x", NORM_CONSTANTS, RMS.replace("ReduceMean", "ReduceMean <keepdims = 0>")),
    "one scale": ("float", "T[4, 4] x", NORM_CONSTANTS.replace("[4] w = {1, 2, 3, 4}", "[1] w = {2}"), NORM),
    "sum normalized over two axes": (
        "float",
        "T[2, 3, 4] x, T[2, 3, 4] z",
        "T[3, 4] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6}",
        "s = Add(x, z)  y = LayerNormalization <axis = 1> (s, w, w)",
    ),
}
CASES = [(name, elem) for name, (elems, *_) in PATTERNS.items() for elem in elems.split()]


def pattern(name, elem, opset=18):
    """With nodes before and after it, since onnxruntime leaves alone what touches the model's interface."""
    _, inputs, constants, body = PATTERNS[name]
    first = "x = Neg(input)" if " x" in inputs else ""
    text = f"({inputs.replace(' x', ' input')}) => (T[] out) <{constants}> {{ {first}  {body}  out = Neg(y) }}"
    model = parse(text.replace("<> ", "").replace("T[", f"{elem}[").replace("T ", f"{elem} "), opset)
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        shape = [{"N": 5, "zero": 0, "": dim.dim_value}[dim.dim_param] for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feeds[value.name] = np.asarray(
            rng.normal(0, 2, shape) if dtype.kind == "f" else rng.integers(2, 9, shape), dtype
        )
    return model, feeds


def embedded(model):
    g = gb.GraphBuilder(model.opset_import[0].version)
    g.output(g.embed(model, *(g.input(value.name, value.type) for value in model.graph.input)), "out")
    return g


@pytest.mark.parametrize("write", [lambda model: embedded(model).to_onnx(), gb.optimize], ids=["built", "optimized"])
@pytest.mark.parametrize(("name", "elem"), CASES)
def test_a_pattern_keeps_its_meaning_in_the_default_session(name, elem, write):
    model, feeds = pattern(name, elem)
    assert_sessions_agree(runtime(write(model)).run(None, feeds), reference(model).run(None, feeds))


@pytest.mark.parametrize(("name", "elem"), CASES)
def test_a_workaround_is_written_once_and_leaves_the_builder_alone(name, elem):
    g = embedded(pattern(name, elem)[0])
    text, model = g.to_text(), g.to_onnx()
    assert g.to_text() == text
    assert op_types(embedded(model).to_onnx(optimize=False)) == op_types(model)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_model_that_is_only_loaded_stays_as_it_is(name):
    model, _ = pattern(name, PATTERNS[name][0].split()[0])
    assert gb.load(model).to_onnx(optimize=False) == model


@pytest.mark.parametrize("write", [gb.optimize, lambda model: embedded(model).to_onnx()])
@pytest.mark.parametrize(
    "middle",
    [
        "q = QuantizeLinear <block_size = 2> (t, s)  m = Cast <to = 1> (q)",
        "q = Cast <to = 2> (t)  m = DequantizeLinear <block_size = 2> (q, s)",
    ],
)
def test_blocks_between_transposes_keep_their_scales(middle, write):
    body = f"t = Transpose(x)  {middle}  y = Transpose(m)"
    model = parse(f"(float[4, 2] x) => (float[4, 2] y) <float[2, 2] s = {{1, 2, 3, 4}}> {{ {body} }}", 21)
    feeds = {"x": np.arange(12, 108, 12, dtype=np.float32).reshape(4, 2)}
    assert_sessions_agree(runtime(write(model)).run(None, feeds), reference(model).run(None, feeds))


def test_each_way_out_has_the_workarounds(tmp_path):
    model, feeds = pattern("transposed times vector", "float")
    expected, g = reference(model).run(None, feeds), embedded(model)
    assert_sessions_agree([g.run(feeds)["out"]], expected)
    g.save(tmp_path / "saved.onnx")
    onnx.save(model, tmp_path / "given.onnx")
    assert main(["optimize", str(tmp_path / "given.onnx"), "-o", str(tmp_path / "optimized.onnx")]) == 0
    for name in ("saved.onnx", "optimized.onnx"):
        assert_sessions_agree(runtime(tmp_path / name).run(None, feeds), expected)


@pytest.mark.parametrize("wrap", ["function", "half a function", "branch"])
def test_a_pattern_is_found_in_functions_and_branches(wrap):
    g = gb.GraphBuilder()
    x, v = g.input("x", np.float32, (4, 3)), g.input("v", np.float32, (4,))

    def product(x, v):
        return gb.op.MatMul(x if wrap == "half a function" else x.T, v)

    if wrap == "branch":
        g.output(gb.cond(v[0] > 0, lambda: product(x, v), lambda: x[0]), "y")
    else:
        g.output(gb.function(product)(x.T if wrap == "half a function" else x, v), "y")
    a, b = np.arange(12, dtype=np.float32).reshape(4, 3), np.float32([1, 2, 3, 5])
    assert run(g, x=a, v=b)[0].tolist() == (a.T @ b).tolist()


def test_usual_layers_stay_as_they_are_written():
    g = gb.GraphBuilder(18)
    x, w = g.input("x", np.float32, ("batch", "length", 4)), np.float32([1, 2, 3, 4])
    x = x / gb.op.Sqrt(gb.op.ReduceMean(gb.op.Pow(x, 2.0), [-1]) + 1e-5) * w
    x = gb.op.Softmax(gb.op.MatMul(x, x.mT) / 3) @ (x * gb.op.Sigmoid(x))
    g.output(gb.function(lambda x: gb.op.LayerNormalization(x + x, w, w))(x), "y")
    model = g.to_onnx()
    assert op_types(model) == [node.op_type for node in g.graph] and len(model.functions) == 1


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("reader", ["1 / {}", "np.signbit({})", "np.copysign(x, {})", "(-{}) ** -1"])
def test_where_keeps_the_sign_of_a_zero_that_is_read(reader, dtype, optimize):
    branches = ["z", "z[0]", "-z[:, None]", "2.0", "0.0", "-0.0", "np.where(x > 1, z, -z)"]
    cases = itertools.product(["x < 0", "~(x < 0)", "x[0] < 0", "x[0] > 0"], branches, branches)
    sources = [
        reader.format(f"np.where({c}, {a}, {b})") for c, a, b in random.Random(reader + dtype).sample([*cases], 40)
    ]
    arrays = {"x": np.array([-1, 2, -3, 1, -1, 2], dtype), "z": np.array([-0.0, -0.0, 0, 0, np.inf, -2], dtype)}
    g = gb.GraphBuilder()
    inputs = {name: g.input(name, dtype, ("n",)) for name in arrays}
    for index, source in enumerate(sources):
        g.output(eval(source, {"np": np, **inputs}), f"y{index}")
    for source, found in zip(sources, run(g.to_onnx(optimize=optimize), **arrays), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(found, eval(source, {"np": np, **arrays}), err_msg=source)


def test_a_where_that_is_not_divided_by_or_guards_a_divisor_stays():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    g.output(np.where(x < 0, x * 2, x) ** 2.5 / np.where(x == 0, 1, x), "y")
    assert op_types(g) == [node.op_type for node in g.graph]


@pytest.mark.parametrize("key", ["[::-1]", "[::-2, ::-1]", "[-1::-1, 1:]", "[3:0:-1]", ".T[:, ::-1]"])
def test_an_empty_axis_stays_empty_backwards(key):
    g, x = gb.GraphBuilder(), np.ones((0, 3), np.int64)
    y = -eval(f"x{key}", {"x": g.input("x", x.dtype, x.shape)})
    g.output(gb.op.Shape(y), "shape")
    assert tuple(*run(g, x=x)) == eval(f"x{key}").shape


def test_a_float64_factor_is_kept_from_the_product():
    """The web's build would round it to float32."""
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, (3, 3))
    g.output(x @ x / 3, "y")
    assert op_types(g) == ["MatMul", "Reshape", "Div"]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("fused", [False, True])
def test_grouped_attention_takes_a_mask_for_each_head(groups, fused):
    def attend(q, k, mask):
        k = np.repeat(k, 4 // groups, axis=1) if groups > 1 else k
        scores = q @ k.mT * np.float32(8**-0.5) + mask
        if isinstance(q, gb.Var):
            return gb.op.Softmax(scores) @ k
        return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ k

    rng, g = np.random.default_rng(0), gb.GraphBuilder(23)
    feeds = {
        name: rng.random((2, *shape), np.float32)
        for name, shape in zip("qkm", [(4, 3, 8), (groups, 3, 8), (4, 3, 3)], strict=True)
    }
    q, k, mask = (g.input(name, np.float32, x.shape) for name, x in feeds.items())
    g.output(attend(q, k, mask) if fused else gb.op.Attention(q, k, k, mask), "y")
    assert_sessions_agree(run(gb.optimize(g), **feeds), [attend(*feeds.values())])


def test_a_range_past_the_end_fails_as_in_numpy():
    g = gb.GraphBuilder()
    x, n = g.input("x", np.float32, (4,)), g.input("n", np.int64, ())
    g.output(gb.op.Gather(x, gb.op.Range(0, n, 1)), "y")
    with pytest.raises(gb.RunError, match="out of data bounds"):
        g.run({"x": np.ones(4, np.float32), "n": np.int64(5)})


def test_every_node_has_a_name_of_its_own():
    g = gb.GraphBuilder(18)
    x = g.op.Neg(g.make_tensor_input("x", "float32", ()), outputs="first")
    x = g.op.Neg(g.op.Neg(x, name="first", outputs="second"), outputs="first_2")
    g.make_tensor_output(x)
    assert [node.name for node in g.to_onnx().graph.node] == ["first_3", "first", "first_2"]


def random_graph(seed):
    """A few operators that onnxruntime rewrites, on operands that are constant, transposed, scalar or empty."""
    pick, rng, op = random.Random(seed), np.random.default_rng(seed), gb.op
    g, feeds = gb.GraphBuilder(pick.choice([13, 18, 21])), {}
    dtype = pick.choice([np.float32, np.float64])

    def operand(*shape):
        array, kind = np.asarray(rng.normal(0, 2, shape), dtype), pick.randrange(4) if feeds else 1
        if kind == 0:
            return g.constant(array)
        is_transposed = kind == 3 and len(shape) > 1
        feeds[name := f"x{len(feeds)}"] = array = array.mT.copy() if is_transposed else array
        x = g.input(name, dtype, [f"n{size}" if pick.random() < 0.3 else size for size in array.shape])
        return x.mT if is_transposed else x

    def scalar():
        return np.full([1] * pick.choice([0, 0, 1, 2]), pick.choice([1, 2, 0.3, 1 - 1e-9, -1]), dtype)

    steps = [
        lambda x, shape: pick.choice([op.Relu, op.Neg, op.Identity, lambda x: x * op.Sigmoid(x)])(x),
        lambda x, shape: pick.choice([op.Add, op.Mul, op.Sub, op.Div])(*pick.sample([x, scalar()], 2)),
        lambda x, shape: pick.choice([op.Add, op.Mul])(x, operand(*shape)),
        lambda x, shape: op.Transpose(x, perm=pick.sample(range(len(shape)), len(shape))),
        lambda x, shape: op.MatMul(x, operand(shape[-1], *pick.choice([(), (2,), (3,)]))),
        lambda x, shape: op.MatMul(operand(*pick.choice([(), (2,)]), shape[-2]), x),
        lambda x, shape: op.Clip(x, dtype(-1), dtype(2)),
        lambda x, shape: op.Expand(x, [pick.choice([1, 2]) if size == 1 else 1 for size in shape]),
        lambda x, shape: op.Gather(x, op.Range(g.constant(x.shape[0] - 1), -1, -1)),
        lambda x, shape: op.Concat(*(op.Slice(x, [at], [at + 1], [-1]) for at in range(shape[-1])[::-1]), axis=-1),
    ]
    x = operand(*(pick.randint(1, 4) for _ in range(pick.randint(2, 4))))
    for step in pick.choices(steps, k=5):
        with contextlib.suppress(IndexError, gb.GraphBuilderError):
            x = step(x, [int(substitute(size, {f"n{n}": n for n in range(5)})) for size in x.shape])
    g.output(-x, "y")
    return g, feeds


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_the_sessions_agree_on_random_graphs(first):
    for seed in range(first, first + 100):
        g, feeds = random_graph(seed)
        model = g.to_onnx()
        assert_sessions_agree(run(model, **feeds), reference(model).run(None, feeds))


def test_a_slice_without_axes_keeps_its_steps():
    g = gb.GraphBuilder(21)
    x = g.input("x", np.float32, ("n",))
    g.output(-gb.op.Slice(-x, [0], [2**63 - 1], None, [3]))
    g.output(gb.grad(x[::3].sum(), x))
    taken, gradient = run(g, x=np.arange(7, dtype=np.float32))
    assert (taken.tolist(), gradient.tolist()) == ([0, 3, 6], [1, 0, 0, 1, 0, 0, 1])


@pytest.mark.parametrize("axis", [0, 1, 2, -3])
@pytest.mark.parametrize("indices", [1, [1, 0, -1], [[0], [1]]])
def test_gathered_slices_keep_all_their_strings(axis, indices):
    g = gb.GraphBuilder(21)
    g.output(gb.op.Gather(g.input("x", object, ("n", 2, "m")), np.array(indices), axis=axis), "y")
    x = np.array([*"abcdefghijkl"], object).reshape(2, 2, 3)
    assert run(g, x=x)[0].tolist() == np.take(x, indices, axis).tolist()


@pytest.mark.parametrize("count", [0, 3])
def test_slices_of_strings_are_gathered_whole(count):
    g = gb.GraphBuilder(21)
    g.output(gb.op.Gather(g.input("words", str, (2, "n")), 1), "row")
    words = np.array([["a", "b", "c"], ["d", "e", "f"]], object)[:, :count]
    assert run(g, words=words)[0].tolist() == words[1].tolist()
