import itertools

import numpy as np
import pytest
from like_numpy import assert_same
from oracle import op_types, run, runtime
from random_programs import BranchingProgram, Program, inputs
from traced_like_numpy import assert_traces, build, compiled

import graph_builder as gb


@pytest.mark.parametrize("seed", range(36))
def test_a_random_program_agrees_with_numpy(seed):
    sizes = [(5,), (8, 11), (1, 2, 5)][seed % 3]
    program = Program(seed, sizes)
    g = gb.GraphBuilder(18)
    x, y = g.input("x", np.float64, ("n" if len(sizes) > 1 else 5, 4, 3)), g.input("y", np.int64, (6, 4))
    if min(sizes) == 8:
        g.assume(x.shape[0] >= 8)
    for index, result in enumerate(gb.trace(program.function())(x, y)):
        g.output(result, f"y{index}")
    model = g.to_onnx(optimize=seed % 4 == 0)
    for n in sizes:
        found = run(model, **dict(zip("xy", inputs(n), strict=True)))
        for actual, wanted in zip(found, program.function()(*inputs(n)), strict=True):
            np.testing.assert_array_equal(actual, np.asarray(wanted), program.source, strict=True)


@pytest.mark.parametrize("seed", range(11))
def test_a_random_program_with_branches_and_loops_agrees_with_numpy(seed):
    sizes = [(5,), (8, 11), (1, 2, 5), (2, 3, 5)][seed % 4]
    program, g = BranchingProgram(seed, sizes, blocks=2), gb.GraphBuilder(18)
    x, y = g.input("x", np.float64, ("n" if len(sizes) > 1 else 5, 4, 3)), g.input("y", np.int64, (6, 4))
    for index, result in enumerate(gb.trace(program.function())(x, y)):
        g.output(result, f"y{index}")
    session = runtime(g.to_onnx(optimize=seed % 3 == 0))
    for n, draw in itertools.product(sizes, range(program.DRAWS)):
        found = session.run(None, dict(zip("xy", inputs(n, draw), strict=True)))
        for actual, wanted in zip(found, program.function()(*inputs(n, draw)), strict=True):
            np.testing.assert_array_equal(actual, np.asarray(wanted), program.source, strict=True)


IN_PLACE = """
x[i % len(x), i] = np.arange(len(x))
x[:, [0, 0, 2]] += 1
x[1:] = x[:-1]
x[x > 0] = x[x > 0][::-1]
x[x[:, 0] > 0, 1:3] = 7
x[i[0]:, ::-2] = x[0, :2]
x[None, ..., 1] = i
x[:: abs(i[3]) + 1] += 1; v = x[i[4] :]; v -= 1; x[i[0] : i[1]] = 0; return x, v, x[:: -abs(i[2]) - 1]
m = x > 0; v = x[m] + 1; x *= 3; x[m] = v
m = x[:, 0] > 0; x[m] -= x[m].mean(0); x[~m, 1] = i[~m]; x[:, 0][m] = np.arange(m.sum())
m = i != 0; i[m] = 12 // i[m]; return i
x[0], x[1] = x[1], x[0]; x[1:] += x[:-1]; x[:4] += x[:4].T
i[:] = x[:, 0]; return i
i //= 2; i <<= 1; i ^= 5; return i
x @= np.ones((4, 4), np.float32); x **= 2
np.add(x, 1, x); np.multiply(x[0], 2, out=x, where=x > 0)
np.divmod(x, 2, out=(x, r := np.empty_like(x))); return x, r
np.sum(x, 1, None, x[:, 0]); np.cumsum(x, axis=1, out=x)
np.matmul(x.T, x, out=(square := np.ones((4, 4), np.float32))); return square
np.take(x, i, axis=0, out=x, mode="wrap"); np.round(x, 1, out=x)
np.subtract.at(x[0], i, 1.5); np.multiply.at(x[1], i, 2); np.minimum.at(x[2], i, x[:, 3] + 0)
np.negative.at(x[0], i); np.divide.at(x[1], i, 2.0)
np.bitwise_or.at(flags := np.zeros(4, np.int64), i, abs(i)); return flags
x.sort(); x.T[0].sort()
x.partition(1); return x[:, 1]
np.put(x, i * 9, [1, 2], mode="wrap"); x.put(i * 9, 5, "clip")
np.put_along_axis(x, x.argmax(0)[None], x[0] + 0, 0); np.put_along_axis(x, i, 3, None)
np.copyto(x, i[:, None], where=x < 0); np.copyto(i, 3); return x, i
np.putmask(x, x > 0, x**2); np.place(x, x < 0, i.astype('f4'))
x[:, 1].fill(x.max()); np.fill_diagonal(x, [1, 2])
np.fill_diagonal(x, 0, wrap=True)
y = np.log(x); z = np.nan_to_num(y, copy=False, nan=2); z += 1; return y
x.flat[3] = 0; x.flat[i + 4] = 1; return x, x.flat[1:5]
x.shape = (-1, 2); x[0] = 1
a, b = np.split(x, [1], axis=1); b += a
for column in x.T: column -= column.mean()
np.lib.stride_tricks.sliding_window_view(x, 2, 1, writeable=True)[:, ::2] *= -1
z = x + 1j; z.real *= 2; z.imag[0] = 5; z[1] = 1j; z[abs(z) > 3] *= 0.5j; z.T[2] += x[:, 0]; return z.real, z.imag
z = np.zeros(4, complex); np.add.at(z, i, x[:, 0] * 1j); z[1:3] += x[0, :2]; return z.real, z.imag
u = i.view(np.uint64); u += 1; return i
s = x[0, 0]; t = s; s += 1; v = x[0, 1, ...]; v += 1; return x, s, t
"""
PLAIN = """
a = np.zeros((3, 4)); row, column = a[1], a[:, ::-2]; row += x[0]; column[0] = x[1, :2]; return a, row, column
a = np.arange(24.0).reshape(2, 3, 4).T; b = a[1:, 0].T; a[2] = x[:3, :2]; return a, b, a.base
a = np.arange(12.0); b = a[1:11].reshape(2, 5)[:, ::2]; b[0] = x[0, :3]; return a, b
a = np.ones((4, 4), order="F"); d = a.diagonal(); a[1] = x[0]; return a, d
a = np.ones(4); y = x + a; a[0] = 5; z = x + a; a += 1; return y, z, a
a = np.ones(400); y = x[0, 0] * a; a[0] = 5; return y, x[0, 0] * a
a = np.arange(40.0); view = a[: len(x)]; a[0] = 9; return view, float(a[0]) + 1
a = np.arange(40.0); view = a[: len(x)]; view *= 2; return a
d = {"a": np.zeros(4), "b": np.ones(4)}; d["a"][:] = x[0]; return sum(d.values()), np.stack([*d.values()])
a = np.zeros(4); total = a.sum; a[0] = x[0, 0]; return total(), max(a), np.ndarray.mean(a)
a = np.zeros(4); same = a; a += x[0]; return a is same, np.asarray(a) is a, np.array(a) is a
table = np.arange(8.0); return table[i], table.take(i), table[:4].dot(x.T), table.clip(0, len(x)), table.flat[i]
"""


@pytest.mark.parametrize("body", (IN_PLACE.strip() + PLAIN).splitlines())
def test_a_change_in_place_is_numpys(body):
    assert_traces(compiled(body))


@pytest.mark.parametrize("opset", [13, 16])
def test_scattering_needs_no_recent_operator(opset):
    assert_traces(compiled("np.add.at(x[0], i, 1); np.maximum.at(x[1], i, x[:, 3] + 0)"), opset=opset)


def test_a_loop_over_a_plain_array_sees_what_it_writes():
    def function(x, i):
        a = np.ones(4)
        for at, value in enumerate(a[:-1]):
            a[at + 1] = value * x[0, at]
        return a

    assert_traces(function)


@pytest.mark.parametrize("derived", ["x[:, :2].reshape(-1)", "x.T.ravel()", "np.ascontiguousarray(x[:, 1:])"])
def test_what_is_a_view_for_one_row_and_a_copy_for_more_is_right_for_both(derived):
    assert_traces(compiled(f"y = {derived}; y += 1; x *= 2; y[0] = 5; return x, y"), sizes=(1, 2, 3))


def test_a_write_through_what_may_be_a_view_is_refused_only_if_it_matters():
    assert_traces(compiled("a = np.delete(x, 3, 1); b = a.ravel(); b += 1; return b"))
    with pytest.raises(gb.UnsupportedError, match="may or may not share memory"):
        build(compiled("a = np.delete(x, 3, 1); b = a.ravel(); b += 1; return a"))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("np.broadcast_to(x[0], x.shape)[0] = 1", ValueError),
        ("x.diagonal()[0] = 1", ValueError),
        ("x.flags.writeable = False; x[0] += 1", ValueError),
        ("i += 0.5", TypeError),
        ("i /= 2", TypeError),
        ("np.copyto(i, x[:, 0])", TypeError),
        ("x[0] += x[None]", ValueError),
        ("x[:, :2] = np.ones(3)", ValueError),
        ("x[:, 4] = 0", IndexError),
        ("x[:, [0, 4]] = 0", IndexError),
        ("x[0, 0, 0] = 0", IndexError),
        ("x[0.5] = 0", IndexError),
        ("x.sum()[...] = 0", TypeError),
    ],
)
def test_what_numpy_refuses_is_refused_with_the_same_kind_of_error(body, kind):
    with pytest.raises(kind):
        compiled(body)(np.ones((5, 4), np.float32), np.ones(5, np.int64))
    with pytest.raises(kind) as caught:
        build(compiled(body))
    assert isinstance(caught.value, gb.GraphBuilderError)


def test_the_callers_vars_and_arrays_do_not_change():
    g, table = gb.GraphBuilder(), np.zeros(3, np.float32)
    given = {"x": (x := g.input("x", np.float32, (3,)))}

    def function(arguments):
        arguments["x"] += 1
        table[:] = arguments["x"]
        return table

    g.output(gb.trace(function)(given), "y")
    g.output(given["x"] + 0, "z")
    assert given["x"] is x
    assert not table.any()
    assert [each.tolist() for each in run(g, x=np.ones(3, np.float32))] == [[2, 2, 2], [1, 1, 1]]


@pytest.mark.parametrize("made", ["np.empty_like(x)", "np.zeros((len(x), 4), np.float32)"])
@pytest.mark.parametrize("columns", ["range(4)", "(2, 0, 3, 1)"])
def test_filling_an_array_by_columns_is_one_concat(made, columns):
    g = build(compiled(f"out = {made}\nfor k in {columns}: out[:, k] = np.cos(x[:, k])\nreturn out"))
    types = op_types(g.to_onnx(optimize=True))
    assert types.count("Concat") == 1
    assert set(types) <= {"Concat", "Cos", "Gather", "Unsqueeze", "Slice", "Split", "Squeeze"}


@pytest.mark.parametrize(
    ("body", "types"),
    [
        ("x[x < 0] = 0.5", ["Less", "Where"]),
        ("x[x < 0] *= 0.1", ["Less", "Mul", "Where"]),
        ("x[x < 0] = np.exp(x[x < 0])", ["Exp", "Less", "Where"]),
        ("x[i > 0] = np.arange(4)", ["Greater", "Unsqueeze", "Where"]),
    ],
)
def test_a_masked_assignment_is_one_where(body, types):
    assert sorted(op_types(build(compiled(body)).to_onnx(optimize=True))) == types


def test_a_weight_that_is_used_again_is_stored_once():
    weight = np.random.default_rng(0).normal(size=(4, 100)).astype(np.float32)
    model = build(lambda x, i: [(x + k) @ weight for k in range(3)]).to_onnx()
    assert [list(each.dims) for each in model.graph.initializer].count([4, 100]) == 1


KEYS = ["1", "-1, ::2", "..., [0, 0, 3]", "i, i", "x > 0", "i > 0, 1:", "None, 1:-1", "i[0]", ":, i[:, None]"]


@pytest.mark.parametrize("key", KEYS)
def test_at_gives_a_changed_copy_of_a_var(key):
    ufuncs = {"set": None, "add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
    index = eval(f"lambda x, i: np.s_[{key}]")
    g = gb.GraphBuilder(18)
    x, i = g.input("x", np.float32, ("n", 4)), g.input("i", np.int64, ("n",))
    for method in ufuncs:
        g.output(getattr(x.at[index(x, i)], method)(0.5), method)
    feeds = {"x": np.arange(-8, 12, dtype=np.float32).reshape(5, 4), "i": np.array([0, 3, -1, 3, 1])}
    for found, ufunc in zip(run(g, **feeds), ufuncs.values(), strict=True):
        wanted = feeds["x"].copy()
        (ufunc.at if ufunc else np.ndarray.__setitem__)(wanted, index(**feeds), 0.5)
        assert_same(found, wanted)
