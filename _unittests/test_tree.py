"""Nested values, alone and as the arguments, carries and results of everything that takes a function."""

import collections
import dataclasses
import functools
import types
from typing import Any, NamedTuple

import numpy as np
import pytest
from oracle import assert_close, op_types, run

import graph_builder as gb
from graph_builder import tree

X = np.float32([[0.5, -1, 2], [1.5, 0.25, -0.75]])


@dataclasses.dataclass
class Plain:
    a: Any
    b: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    a: Any
    b: Any
    label: str = "frozen"
    heads: int = 3
    shape: tuple = (3, 1)
    activation: Any = np.tanh
    nothing: Any = None


@dataclasses.dataclass(init=False)
class OwnInit:
    a: Any
    b: Any = dataclasses.field(init=False)
    unset: Any = dataclasses.field(init=False)

    def __init__(self, both):
        self.a, self.b = both


class Pair(NamedTuple):
    a: Any
    b: Any


class Registered:
    def __init__(self, a, b, unit="m"):
        self.a, self.b, self.unit = a, b, unit


tree.register(Registered, lambda r: ((r.a, r.b), r.unit), lambda unit, parts: Registered(*parts, unit))


def fields(value):
    return value.a, value.b


# How to put two real arrays into a value, and how to get them out.
KINDS = {
    "tuple": (lambda a, b: (a, b), tuple),
    "list with None": (lambda a, b: [a, None, [b]], lambda v: (v[0], v[2][0])),
    "dict": (lambda a, b: {"z": a, 1: b}, lambda v: (v["z"], v[1])),
    "named tuple": (Pair, fields),
    "dataclass": (Plain, fields),
    "frozen": (Frozen, lambda v: (v.a.reshape(v.shape).ravel() if v.label == "frozen" else None, v.b)),
    "own init": (lambda a, b: OwnInit((a, b)), fields),
    "namespace": (lambda a, b: types.SimpleNamespace(a=a, b=b), fields),
    "registered": (Registered, fields),
    "complex": (lambda a, b: a + 1j * b, lambda z: (z.real, z.imag)),
    "mixed": (lambda a, b: {"s": Plain(Pair(a + 1j * b, None), "text")}, lambda v: KINDS["complex"][1](v["s"].a.a)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def start():
    g = gb.GraphBuilder()
    return g, g.input("x", np.float32, ("n", 3))


def assert_gives(g, results, expected):
    for result in results:
        g.output(result)
    assert_close(run(g, x=X), [np.asarray(each) for each in expected])


def stepping(kind):
    pack, unpack = KINDS[kind]

    def step(value):
        a, b = unpack(value)
        return pack(a * b, a - b)

    return step


def repeated(function, count, value):
    return functools.reduce(lambda value, _: function(value), range(count), value)


def as_operator(step):
    @gb.operator("nested.domain")
    def Step(value):  # noqa: N802
        return step(value)

    return Step


USES = {  # each applies a function twice
    "cond": lambda f, v, x: gb.cond(x.sum() > 0, lambda v: f(f(v)), lambda v: v, v),
    "cond on a size": lambda f, v, x: gb.cond(x.shape[0] == 1, lambda: v, lambda: f(f(v))),
    "fori_loop": lambda f, v, x: gb.fori_loop(0, x.shape[0], lambda i, v: f(v), v),
    "while_loop": lambda f, v, x: gb.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1])), (0, v))[1],
    "scan": lambda f, v, x: gb.scan(lambda v, row: (f(v), None), v, x)[0],
    "function": lambda f, v, x: repeated(gb.function(f), 2, v),
    "operator": lambda f, v, x: repeated(as_operator(f), 2, v),
    "trace": lambda f, v, x: gb.trace(lambda v: f(f(v)))(v),
    "loop in a trace": lambda f, v, x: gb.trace(lambda v: gb.fori_loop(0, 2, lambda i, v: f(v), v))(v),
}


@each_kind
@pytest.mark.parametrize("use", USES)
def test_a_value_goes_in_and_comes_out(kind, use):
    (pack, unpack), (g, x), step = KINDS[kind], start(), stepping(kind)
    given = pack(x[0], x[1])
    result = USES[use](step, given, x)
    assert type(result) is type(given)
    a, b = unpack(result)
    slope = gb.grad((a + 2 * b).sum(), x)
    g.output(a), g.output(b), g.output(slope)
    if use == "operator":
        g.expand()
    p, q = X
    slopes = [2 * p * q - q * q + 2 * (q - 1), p * p - 2 * p * q + 2 * (p + 1)]
    assert_close(run(g, x=X), [*unpack(step(step(pack(*X)))), np.stack(slopes)])


@each_kind
def test_rows_are_scanned_stacked_and_mapped(kind):
    (pack, unpack), (g, x), step = KINDS[kind], start(), stepping(kind)
    unpack = fields if kind == "frozen" else unpack
    stacked = gb.scan(lambda _, row: (None, step(row)), None, pack(x, x + 1))[1]
    mapped = gb.vmap(step)(pack(x, x + 1))
    assert_gives(g, [*unpack(stacked), *unpack(mapped)], [X * (X + 1), -np.ones_like(X)] * 2)


@each_kind
def test_a_derivative_has_the_structure_of_x(kind):
    (pack, unpack), (g, x) = KINDS[kind], start()
    value = pack(x[0], x[1])
    a, b = unpack(value)
    slopes, rows = gb.grad((a * a * b).sum(), value), gb.jacobian(a * b, value)
    assert type(slopes) is type(rows) is type(value)
    seeded = gb.grad(pack(a * b, a * 3), x, seed=pack(X[0], X[1]))
    rows = fields(rows) if kind == "frozen" else unpack(rows)
    p, q = X
    expected = [2 * p * q, p * p, np.diag(q), np.diag(p), np.stack([p * q + 3 * q, p * p])]
    assert_gives(g, [*unpack(slopes), *rows, seeded], expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda x, w: w,
        lambda x, w: w + x,
        lambda x, w: x + 1j * x,
        lambda x, w: x * (1 + 2j),
        lambda x, w: x + 1j,
        lambda x, w: x.astype(np.complex64),
        lambda x, w: np.conj(w),
        lambda x, w: np.sqrt(w),
        lambda x, w: 1 / w,
    ],
)
def test_the_gradient_for_a_complex_array_counts_its_own_uses_only(make):
    g, x = start()
    w = x + 1j * (x * x)
    z = make(x, w)
    others = x.sum() if z is w else x.sum() + w.real.sum() + w.imag.sum()
    slope = gb.grad((z.real**2 + 3 * z.imag).sum() + others, z)
    assert_gives(g, [slope.real, slope.imag], [2 * make(X, X + 1j * (X * X)).real, np.full_like(X, 3)])


def test_a_complex_result_is_differentiated_as_in_pytorch():
    g, x = start()
    z, seed = x[0] + 1j * x[1], np.complex64([1, 2j, 1 - 1j])
    slope, rows = gb.grad(z * z, z, seed=seed), gb.jacobian({"wave": np.exp(1j * (t := x[0]))}, [t])["wave"][0]
    wanted = np.conj(2 * (X[0] + 1j * X[1])) * seed, np.diag(1j * np.exp(1j * X[0]))
    assert_gives(g, [slope.real, slope.imag, rows.real, rows.imag], [p for z in wanted for p in (z.real, z.imag)])
    with pytest.raises(gb.ShapeError, match="real scalar"):
        gb.grad(z.sum(), z)
    with pytest.raises(gb.DTypeError, match="two Jacobians"):
        gb.jacobian(z * z, z)


@pytest.mark.parametrize("init", [0, 0j, np.zeros(3, np.complex64), np.zeros(3, np.float32)])
def test_a_constant_or_real_carry_becomes_complex(init):
    g, x = start()
    total = gb.fori_loop(0, 2, lambda i, z: z * 1j + x[i].sum() * (1 + 2j), init)
    chosen = gb.cond(x.sum() > 0, lambda: x, lambda: x * 1j)
    wanted = np.complex64((init * 1j + X[0].sum() * (1 + 2j)) * 1j + X[1].sum() * (1 + 2j))
    assert_gives(g, [total.real, total.imag, chosen.real, chosen.imag], [wanted.real, wanted.imag, X, 0 * X])


@dataclasses.dataclass
class State:
    x: Any
    step: int = 0
    steps_so_far: int = 0
    rate: float = 0.5
    is_training: bool = True

    def __post_init__(self):
        self.double = self.x * 2

    @functools.cached_property
    def total(self):
        return self.x.sum()


def advance(state):
    if state.is_training:
        state.x = state.x * state.rate + state.double + state.total
    state.steps_so_far += state.step
    state.step += 1
    state.__dict__.pop("total")
    return state


def test_a_number_in_a_dataclass_is_carried_only_if_the_body_changes_it():
    g, x = start()
    given = State(x)
    last = gb.while_loop(lambda s: s.step < 3, advance, given)
    wanted = repeated(advance, 3, State(X))
    assert (last.rate, last.is_training, given.step, given.x) == (0.5, True, 0, x)
    branch = gb.cond(x.sum() < 0, advance, lambda s: s, given)
    assert_gives(g, [last.x, last.step, last.steps_so_far, branch.x, branch.step], [wanted.x, 3, 3, X, 0])


def test_a_trace_passes_on_the_numbers_of_a_dataclass_that_it_leaves_alone():
    _, x = start()
    result = gb.trace(lambda s: dataclasses.replace(s, b=7))(Frozen(x, 2))
    assert (result.heads, result.shape) == (3, (3, 1)) and isinstance(result.b, gb.Var)


def test_dicts_match_by_key_and_keep_their_order():
    g, x = start()
    last = gb.fori_loop(0, 1, lambda i, d: {"a": d["a"] + 1, "b": d["b"] * 3}, collections.OrderedDict(b=x, a=-x))
    assert type(last) is collections.OrderedDict and list(last) == ["b", "a"]
    assert_gives(g, last.values(), [X * 3, 1 - X])


def test_the_axes_of_vmap_are_nested_as_the_values_are():
    g, x = start()
    axes = Frozen(1, None), None
    result = gb.vmap(lambda s, z: Plain(s.a * s.b, z * s.a), axes, Plain(0, 1))(Frozen(x, x[:, 0]), x[:, 1] * 1j)
    assert_gives(g, [result.a, result.b.imag], [X.T * X[:, 0], X * X[:, 1:2]])


def test_an_operator_of_nested_values_is_one_node_with_its_own_gradient():
    @gb.operator("nested.domain")
    def Mix(pair, scale):  # noqa: N802
        return {"sum": (pair.a + pair.b) * scale, "turned": pair.a * 1j}

    @Mix.gradient
    def slopes(dy, pair, scale):
        return Pair(dy["turned"].imag * 5, None), dy["sum"].sum()

    g, x = start()
    scale = g.constant(np.float32(2))
    results = Mix(Pair(x, x), scale)
    g.output(results["sum"], "y")
    assert op_types(g.to_onnx()) == ["Mix"] and Mix(Pair(X, X), X)["sum"].shape == X.shape
    for slope in gb.grad(results["sum"].sum() + results["turned"].imag.sum(), (x, scale)):
        g.output(slope)
    loaded = gb.GraphBuilder(g.to_onnx())
    loaded.expand()
    assert_close(run(loaded, x=X), [4 * X, np.full_like(X, 5), np.float32(6)])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lambda x: (x, x), lambda x: (x, x, x), "a tuple of 2 and a tuple of 3"),
        (lambda x: ((x, x), x), lambda x: (x, (x, x)), r"at \[0\] are a tuple of 2 and a single value"),
        (lambda x: {"k": Plain(x, x)}, lambda x: {"k": Plain(x, None)}, r"at \['k'\]\.b are a single value and None"),
        (lambda x: {"a": x}, lambda x: {"b": x}, "a dict of 'a' and a dict of 'b'"),
        (lambda x: Plain(x, x), lambda x: {"a": x, "b": x}, "a Plain of 'a', 'b' and a dict"),
        (lambda x: Frozen(x, x), lambda x: Frozen(x, x, "other"), r"at \.label: 'frozen' and 'other'"),
        (lambda x: Plain(x, x), lambda x: Plain(x, "x"), r"differ at \.b"),
        (lambda x: Registered(x, x), lambda x: Registered(x, x, "s"), "with 'm' and .* with 's'"),
    ],
)
def test_two_structures_that_differ_are_named(first, second, message):
    g, x = start()
    with pytest.raises(gb.SignatureError, match=message):
        gb.cond(x.sum() > 0, lambda: first(x), lambda: second(x))
    count = len(g.nodes)
    with pytest.raises(gb.SignatureError, match=message):
        gb.fori_loop(0, 2, lambda i, carry: second(-x), first(x))
    assert len(g.nodes) == count


def test_an_unchanged_container_stays_the_same_object():
    value = [Frozen(1, [2]), slice(3), collections.deque([-4])]
    changed = tree.map_leaves(lambda leaf: 4 if leaf == -4 else leaf, value)
    assert changed[0] is value[0] and changed[2] == collections.deque([4]) and value[2][0] == -4
    assert tree.unflatten(value, tree.leaves(value))[0].b is not value[0].b
