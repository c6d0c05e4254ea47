"""Transforms keep the order of growth: the sizes of the values that they write are counted, and never timed."""

import math

import numpy as np
import pytest
from oracle import runtime
from transform_oracle import assert_batches, assert_gradient, assert_transforms, build, normal

import graph_builder as gb

op = gb.op


def reading(read):
    """A loop whose step `i` adds up what it reads."""
    return lambda x: gb.fori_loop(0, x.shape[0], lambda i, c: np.sin(c + read(x, i).sum()), x[0, 0])


def writing(write, start=np.cos):
    """A loop that carries an array, which `write(out, i, row)` changes."""

    def step(x, i, state):
        row = np.sin(state[1] + x[i])
        return write(state[0], i, row), row

    return lambda x: gb.fori_loop(0, x.shape[0], lambda i, state: step(x, i, state), (start(x), x[0]))[0]


def while_reading(x):
    return gb.while_loop(lambda s: s[0] < x.shape[0], lambda s: (s[0] + 1, np.sin(s[1] + x[s[0]])), (0, x[0]))[1]


def scan_reading(x):
    return gb.scan(lambda c, i: (np.sin(c * x[i]), c), x[0], np.arange(x.shape[0], like=x) // 2)[1]


def carried_unchanged(x):
    return gb.fori_loop(0, x.shape[0], lambda i, s: (s[0], np.sin(s[1] + s[0][i])), (x * x, x[0]))[1]


def scan_writing(x):
    def step(state, row):
        out, i = state
        return (out.at[i // 2].set(np.sin(row)), i + 1), row * 2

    (out, _), doubled = gb.scan(step, (x, np.int64(0)), x, reverse=True)
    return out * doubled


def nested(x):
    return gb.fori_loop(0, x.shape[0], lambda i, c: gb.fori_loop(0, 2, lambda j, d: np.sin(d + x[i, j]), c), x[0, 0])


@gb.trace
def in_branches(x):
    c = x[0]
    for i in range(1, x.shape[0]):
        if i % 3 == 0:
            c = np.sin(c - x[i])
        elif i % 3 == 1:
            c = c * x[i - 1 : i + 1].sum(0) / 4
    return c


@gb.trace
def recurrence(x):
    out = x.copy()
    for i in range(2, x.shape[0]):
        out[i] += np.sin(out[i - 1] * out[i - 2])
    return out


@gb.trace
def autoregression(x):
    out = x.copy()
    for i in range(3, x.shape[0]):
        out[i] += np.sin(np.array([0.2, 0.3, 0.5]) @ out[i - 3 : i])
    return out


def while_updating(x):
    def step(state):
        i, out = state
        return i + 1, out.at[i].set(np.sin(out[i - 1] + out[i]))

    return gb.while_loop(lambda state: state[0] < x.shape[0], step, (1, x))[1]


def updating_rows(x):
    return gb.fori_loop(2, x.shape[0] - 1, lambda i, a: a.at[i].set(np.sin(a[i - 3] * a[i - 1] + a[i + 1])), x)


@gb.trace
def while_writing(x):
    out, i = np.zeros_like(x), int(x[0, 0] > 100)
    while i < x.shape[0]:
        out[i] = np.sin(x[i])
        i += 2
    return out


@gb.trace
def conditional_writes(x):
    out, c = x * 2, x[0]
    for i in range(x.shape[0]):
        c = np.sin(c + x[i])
        if i % 3:
            out[i // 2] = c
    return out


def scan_updating(x):
    def step(out, i):
        return out.at[i].set(np.sin(out[i // 2] * out[i])), out[i] ** 2

    return np.add(*gb.scan(step, x, np.arange(x.shape[0], like=x)))


def from_constants(x):
    """Reads of a carried constant at a constant place, of which inference knows the first values."""

    def step(i, state):
        out, places = state
        row = np.sin(out[0] * x[places[1]] + x[i])
        return out.at[i % 2].set(row), places.at[i % 2].set((places[1] + i) % 5)

    return gb.fori_loop(0, x.shape[0], step, (np.ones((8, 3), x.dtype), np.arange(8)))[0]


def sharing_a_start(x):
    def step(i, state):
        a, b = state
        return a.at[i].set(np.sin(b[i // 2] * x[i])), b.at[-i].set(a[i - 1] * b[i])

    return np.multiply(*gb.fori_loop(0, x.shape[0], step, (x, x)))


@gb.trace
def dynamic_programming(x):
    table = x * x
    for i in range(1, x.shape[0]):
        for j in range(1, x.shape[1]):
            table[i, j] = np.sin(x[i, j] + table[i - 1, j] * table[i // 2, j - 1])
    return table


def filled_in_nested_loops(x):
    def fill(i, out):
        return gb.fori_loop(0, 2, lambda j, out: out.at[i, j].set(np.sin(x[i, j] * x[i - 1, j])), out)

    return gb.fori_loop(0, x.shape[0], fill, x * 2)


LINEAR = {
    "row": reading(lambda x, i: x[i]),
    "from the end": reading(lambda x, i: x[-1 - i] * x[0]),
    "element": reading(lambda x, i: x[i, 1] * x[i, i % 2 - 1]),
    "column": lambda x: reading(lambda _, i, t=x.T: t[:, i])(x),
    "flat": reading(lambda x, i: x.reshape(-1)[2 * i]),
    "window": reading(lambda x, i: x[i : i + 3] ** 2),
    "window before the start": reading(lambda x, i: x[i - 2 : i + 1]),
    "window with steps": reading(lambda x, i: x[2 * i : 2 * i + 5 : 2]),
    "block": reading(lambda x, i: x[i : i + 2, i % 3 : i % 3 + 2] ** 2),
    "indices": reading(lambda x, i: x[np.stack([i, i // 2, i, -i])] ** 2),
    "coordinates": reading(lambda x, i: x[np.stack([i, i // 2]), np.array([0, -1])]),
    "along an axis": reading(lambda x, i: op.GatherElements(x, np.stack([i, -i, i // 2])[None])),
    "while": while_reading,
    "scan": scan_reading,
    "nested": nested,
    "branches": in_branches,
    "carried unchanged": carried_unchanged,
    "recurrence": recurrence,
    "autoregression": autoregression,
    "while that updates": while_updating,
    "update": updating_rows,
    "set": writing(lambda out, i, row: out.at[i].set(row)),
    "set again": writing(lambda out, i, row: out.at[i // 2].set(row).at[-i].set(row * row)),
    "set a column": writing(lambda out, i, row: out.at[:, i // 2].set(row), lambda x: x.T),
    "add": writing(lambda out, i, row: op.ScatterND(out, (i // 2).reshape(1, 1), row[None], reduction="add")),
    "scan that sets": scan_writing,
    "while that sets": while_writing,
}
# Each step of these copies the carried array, as it does without the gradient. No tape holds those copies.
LINEAR_IN_MEMORY = {
    "read and set": writing(lambda out, i, row: out.at[i].set(np.sin(out[i // 2] * row))),
    "set an element": writing(lambda out, i, row: out.at[i, 1].set(row[0] * out[i - 1, 1])),
    "multiply a window": writing(lambda out, i, row: out.at[i : i + 2].set(np.sin(out[i : i + 2] * row))),
    "from constants": from_constants,
    "sharing a start": sharing_a_start,
    "nested writes": filled_in_nested_loops,
    "conditional": conditional_writes,
    "scan that reads and sets": scan_updating,
}
DENSE = {
    "dynamic programming": dynamic_programming,
    "all before": reading(lambda x, i: x[:i]),
    "to the end": reading(lambda x, i: x[i:-1]),
    "backward": reading(lambda x, i: x[i::-2]),
    "row and whole": reading(lambda x, i: x[i] * x.T.sum()),
    "mask": reading(lambda x, i: x[np.nonzero(np.arange(x.shape[0], like=x) <= i)[0]]),
    "reads all of it": writing(lambda out, i, row: out.at[i].set(row * np.sin(out.sum(0)))),
    "multiplies": writing(lambda out, i, row: op.ScatterND(out, (i // 2).reshape(1, 1), row[None], reduction="mul")),
}
LOOPS = LINEAR | LINEAR_IN_MEMORY | DENSE


def largest(nodes):
    """The most elements that one of their outputs has, where a size that inference cannot tell counts as 1."""
    shapes = (value.shape or () for node in nodes if node.op_type != "Reshape" for value in node.outputs)
    return max((math.prod(size for size in shape if isinstance(size, int)) for shape in shapes), default=0)


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("symbolic", [False, True])
def test_the_gradient_of_a_loop_that_indexes(name, symbolic):
    feeds = {"x": normal(9, 3)}
    assert_gradient(build(LOOPS[name], feeds, symbolic=symbolic), feeds, "x", optimize=symbolic)


@pytest.mark.parametrize("name", ["row", "branches", "set again", "read and set"])
def test_it_composes_with_the_transforms(name):
    feeds = {"x": normal(6, 3)}
    assert_transforms(build(LOOPS[name], feeds), feeds)


@pytest.mark.parametrize("name", ["indices", "window", "set again"])
def test_it_needs_no_scatter_that_adds(name):
    feeds = {"x": normal(7, 3, dtype=np.float32)}
    assert_gradient(build(LOOPS[name], feeds, opset=13), feeds, "x")


@pytest.mark.parametrize("name", LINEAR | LINEAR_IN_MEMORY)
def test_it_grows_linearly(name):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (2000, 3))
    y = LOOPS[name](x)
    forward = set(gb.ir.RecursiveGraphIterator(g.graph))
    g.output(gb.grad(y.sum(), x))
    nodes = [node for node in gb.ir.RecursiveGraphIterator(g.graph) if node not in forward]
    assert largest(nodes) <= 5 * x.size
    loops = [node for node in nodes if node.op_type in ("Loop", "Scan")]
    in_steps = largest(node for loop in loops for node in gb.ir.RecursiveGraphIterator(loop.attrs["body"]))
    assert 0 < in_steps <= (20 if name in LINEAR else x.size)


@pytest.mark.parametrize("length", [5, 3000])
def test_rows_that_each_read_their_own_places(length):
    g = gb.GraphBuilder()
    x, places = g.input("x", np.float32, (length, 2)), g.input("places", np.int32, (2, 3))

    def slope(own):
        return gb.grad(gb.fori_loop(0, 3, lambda i, total: total + x[own[i], 1] * 2, x[0, 0]), x)

    g.output(gb.vmap(slope)(places), "slopes")
    feeds = {"x": np.ones((length, 2), np.float32), "places": np.int32([[1, -1, 1], [-length, 2, length - 1]])}
    expected = np.zeros((2, length, 2))
    expected[:, 0, 0] = 1
    np.add.at(expected, (np.arange(2)[:, None], feeds["places"], 1), 2)
    np.testing.assert_array_equal(runtime(g.to_onnx()).run(None, feeds)[0], expected)


@pytest.mark.parametrize("index", [-3001, 3000])
def test_an_index_outside_a_long_row_fails_the_run(index):
    g = gb.GraphBuilder()
    x, places = g.input("x", np.float32, (3, 3000)), g.input("places", np.int64, (3,))
    g.output(gb.vmap(lambda row, place: row[place])(x, places), "picked")
    with pytest.raises(Exception, match=r"(?i)out of"):
        g.run({"x": np.ones((3, 3000), np.float32), "places": np.array([0, index, 0])})


@pytest.mark.parametrize("rows", [0, 4])
def test_a_loop_that_never_reads_or_writes(rows):
    g = gb.GraphBuilder()
    x, trips = g.input("x", np.float32, ("n", "m")), g.input("trips", np.int64, ())

    def step(i, state):
        row = gb.cond(i < 0, lambda: x[i] * x[i : i + 2].sum(), lambda: state[1])
        return state[0], row

    row = gb.fori_loop(0, 3, step, (x, x.sum(0)))[1]
    out = gb.fori_loop(0, trips, lambda i, out: out.at[i].set(x[i]).at[:, i].set(1), x * 2)
    same = gb.fori_loop(0, trips, lambda i, out: out.at[i].set(x[i]), x * 4)
    g.output(gb.grad(row.sum() + out.sum() + same.sum(), x), "slope")
    (slope,) = runtime(g.to_onnx()).run(None, {"x": np.ones((rows, 3), np.float32), "trips": np.array(0)})
    np.testing.assert_array_equal(slope, np.full((rows, 3), 7))


TABLE = np.linspace(-3, 3, 600, dtype=np.float32)


def place(v, count=30):
    return (np.abs(v) * 1000).astype(np.int64) % count


LOOKUPS = {
    "interp": lambda t, v: np.interp(v, t, t * t),
    "interp of a number": lambda t, v: np.interp(v[0], t, t * t),
    "searchsorted": lambda t, v: np.searchsorted(t, v),
    "digitize": lambda t, v: np.digitize(v, t),
    "isin": lambda t, v: np.isin(place(v), (t * 2).astype(np.int64)),
    "take": lambda t, v: np.take(t, place(v)),
    "columns": lambda t, v: t.reshape(2, 300)[:, place(v)],
    "coordinates": lambda t, v: t.reshape(20, 30)[place(v, 20), place(v)],
    "take_along_axis": lambda t, v: np.take_along_axis(t.reshape(2, 300), place(v)[:, None], 1),
    "take_along_axis 0": lambda t, v: np.take_along_axis(t.reshape(300, 2), place(v)[None], 0),
    "GatherND": lambda t, v: op.GatherND(t.reshape(2, 300), place(v)[:, None], batch_dims=1),
    "matrix times row": lambda t, v: t.reshape(20, 30) @ np.tile(v, 15),
    "row times matrices": lambda t, v: np.tile(v, 15) @ t.reshape(2, 30, 10),
    "matrices times row": lambda t, v: t.reshape(2, 10, 30) @ np.tile(v, 15),
    "einsum": lambda t, v: np.einsum("ijk,k->j", t.reshape(2, 10, 30), np.tile(v, 15)),
    "Gemm": lambda t, v: op.Gemm(t.reshape(20, 30), np.tile(v, 15)[None], transB=1),
    "GridSample": lambda t, v: op.GridSample(t.reshape(1, 1, 20, 30), v.reshape(1, 1, 1, 2) / 3),
    "in a loop": lambda t, v: gb.while_loop(lambda s: s < 1, lambda s: s + t[place(s)] ** 2 / 9, v[0]),
    "carried": lambda t, v: gb.while_loop(
        lambda s: s[1] < 1, lambda s: (s[0], s[1] + s[0][place(s[1])] ** 2 / 9), (t, v[0])
    )[1],
    "polyval": lambda t, v: np.polyval(t / 600, np.sin(v)),
    "solve": lambda t, v: np.linalg.solve(t[:400].reshape(20, 20) / 50 + np.eye(20, dtype=np.float32), np.tile(v, 10)),
    "gradient": lambda t, v: gb.grad(np.interp(v, t, t * t).sum(), v),
    "in a branch": lambda t, v: gb.cond(v[0] > 0, lambda: np.interp(v, t, t), lambda: np.interp(v, t, -t)),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_vmap_does_not_copy_a_shared_table(name):
    rows = [{"t": TABLE, "v": normal(2, seed=seed, dtype=np.float32)} for seed in range(3)]
    assert assert_batches(build(LOOKUPS[name], rows[0], symbolic=False), rows, ["v"])[1] == []
    g = gb.GraphBuilder()
    table, v = g.input("t", np.float32, TABLE.shape), g.input("v", np.float32, (1000, 2))
    gb.vmap(lambda row: LOOKUPS[name](table, row))(v)
    assert largest(gb.ir.RecursiveGraphIterator(g.graph)) <= 1000 * 60
