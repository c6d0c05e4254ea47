import numpy as np
import onnx
import pytest
from oracle import assert_close, op_types, parse, run, snapshot

import graph_builder as gb
from graph_builder import op

X = np.linspace(-40, 40, 12, dtype=np.float32).reshape(3, 4)


@gb.operator("tests.custom")
def SoftCap(x, *, limit=30.0):  # noqa: N802
    """Keeps x within the limit."""
    return np.tanh(x / limit) * limit


@gb.operator("tests.custom")
def Voxelize(points, *, size):  # noqa: N802
    return np.float32, (points.shape[0], size, size)


@gb.operator("tests.custom")
def Halves(x, scale=None, *, swap=False):  # noqa: N802
    first, second = np.split(x if scale is None else x * scale, 2, axis=-1)
    return (second, first) if swap is True else (first, second)


@gb.operator("tests.other", version=3)
def CappedSum(*terms, limits=(1.0, 2.0)):  # noqa: N802
    return sum(SoftCap(term, limit=limit) for term, limit in zip(terms, limits, strict=True))


def start(dtype=np.float32, shape=("n", 4)):
    g = gb.GraphBuilder()
    return g, g.input("x", dtype, shape)


def computed(g, x, **options):
    return list(g.run({"x": x}, **options).values())


def test_a_call_writes_one_node_and_no_function():
    g, x = start()
    y = g.output(SoftCap(x, limit=5), "y")
    model = g.to_onnx()
    assert (y.dtype, y.shape) == (np.float32, x.shape)
    assert [(node.domain, node.op_type) for node in model.graph.node] == [("tests.custom", "SoftCap")]
    assert model.graph.node[0].attribute[0].f == 5 and not model.functions
    assert {each.domain: each.version for each in model.opset_import}["tests.custom"] == 1
    assert_close(computed(g, X), [np.tanh(X / 5) * 5])


def test_a_call_by_name_is_inferred_too():
    g, _ = start()
    assert g.get_shape(g.make_node("SoftCap", ["x"], ["y"], domain="tests.custom")) == ("n", 4)
    assert len(g.domain("tests.custom").Halves("x")) == 2
    assert "Keeps x within" in g.domain("tests.custom").SoftCap.__doc__


@pytest.mark.parametrize(
    ("write", "error", "words"),
    [
        (lambda x: SoftCap(x, limt=2.0), gb.SignatureError, "Did you mean 'limit'"),
        (lambda x: SoftCap(x, limit="high"), gb.SignatureError, "must be a float"),
        (lambda x: SoftCap(x, x), gb.SignatureError, "too many inputs"),
        (lambda x: SoftCap(x, outputs=2), gb.SignatureError, "1 outputs, not 2"),
        (lambda x: Voxelize(x), gb.SignatureError, "'size' is missing"),
        (lambda x: Halves(x, np.ones(3, np.float32)), gb.ShapeError, "Halves"),
        (lambda x: CappedSum(x), gb.SignatureError, "its function raised ValueError"),
    ],
)
def test_a_wrong_call_raises_and_leaves_nothing(write, error, words):
    g, x = start()
    g.output(-x, "y")
    before = snapshot(g)
    with pytest.raises(error, match=words):
        write(x)
    assert snapshot(g) == before


def test_outputs_optional_inputs_and_literals():
    g, x = start(np.float64)
    for index, each in enumerate([*Halves(x), *Halves(x, 0.1, swap=True)]):
        assert each.shape == (x.shape[0], 2)
        g.output(each, f"y{index}")
    data = X.astype(np.float64)
    assert_close(computed(g, data), [data[:, :2], data[:, 2:], data[:, 2:] * 0.1, data[:, :2] * 0.1], 1e-12, 0)


def test_types_only():
    g, x = start()
    y = g.output(Voxelize(x[1:], size=8), "y")
    assert (y.dtype, y.shape) == (np.float32, (x[1:].shape[0], 8, 8))
    before = snapshot(g)
    with pytest.raises(gb.UnsupportedError, match=r"Voxelize.*no body"):
        g.expand()
    assert snapshot(g) == before
    with pytest.raises(gb.RunError, match="Voxelize"):
        computed(g, X)


def test_a_loaded_model_is_inferred_verified_and_folded():
    g, x = start()
    g.output(SoftCap(x) + SoftCap(g.constant(X[0]), limit=2.0), "y")
    model = g.to_onnx(optimize=False)
    del model.graph.value_info[:]
    assert gb.load(model).get_shape(model.graph.node[0].output[0]) == ("n", 4)
    optimized = gb.optimize(model, verify=True, skip=["select_instructions"])
    assert op_types(optimized) == ["SoftCap", "Add"]
    assert_close(computed(gb.load(optimized), X), [np.tanh(X / 30) * 30 + np.tanh(X[0] / 2) * 2])


def test_expand_goes_through_bodies_branches_and_functions():
    @gb.function
    def twice(x):
        return SoftCap(SoftCap(x))

    g, x = start()
    y = g.output(gb.cond(x.sum() < 1, lambda: CappedSum(x, twice(x)), lambda: x), "y")
    expected = computed(g, X)
    capped = np.tanh(np.tanh(X / 30)) * 30
    assert_close(expected, [np.tanh(X) + np.tanh(capped / 2) * 2])
    g.expand()
    g.output(-y, "z")
    model = g.to_onnx()
    assert [each.domain for each in model.opset_import] == [""] and not model.functions
    assert_close(run(g, x=X), [expected[0], -expected[0]])


def test_expand_takes_only_the_named_domains():
    g, x = start()
    g.output(CappedSum(x, Voxelize(x, size=4)[:, 0]), "y")
    g.expand("tests.other")
    assert "Voxelize" in op_types(g) and not {"CappedSum", "SoftCap"} & set(op_types(g))
    with pytest.warns(UserWarning, match="Did you mean 'tests.custom'"):
        g.expand("tests.custon")


def test_it_stands_in_patterns_and_replacements():
    fuse = gb.Rule(lambda x: np.tanh(x / 4.0) * 4.0, lambda x: SoftCap(x, limit=4.0))
    g, x = start()
    g.output(np.tanh(x / 4.0) * 4.0, "y")
    fused = gb.optimize(g.to_onnx(), rules=[fuse], verify=True)
    assert op_types(fused) == ["SoftCap"]
    clip = gb.Rule(lambda x, limit: SoftCap(x, limit=limit), lambda x, limit: op.Clip(x, -limit, limit))
    assert_close(run(gb.optimize(fused, rules=[clip]), x=X), [np.clip(X, -4, 4)])


def test_defining_again_replaces():
    g, x = start()
    for count in (2, 3):

        @gb.operator("tests.again")
        def Repeated(x):  # noqa: N802
            return np.concatenate([x] * count, axis=1)  # noqa: B023

        y = Repeated(x)
        assert y.shape[1] == 4 * count
        assert_close(computed(g, X, fetch=[y]), [np.tile(X, count)])


def test_a_model_keeps_the_version_that_it_imports():
    models = []
    for version in (1, 2):

        def Scaled(x, *, by=float(version)):  # noqa: N802
            return x * by

        g, x = start()
        g.output(gb.operator("tests.versions", version)(Scaled)(x), "y")
        models.append(g.to_onnx())
    assert [computed(gb.load(model), X)[0][0, 0] for model in models] == [-40, -80]


def test_random_bodies_are_not_merged():
    @gb.operator("tests.random")
    def Noisy(x):  # noqa: N802
        return x + op.RandomNormalLike(x)

    g, x = start()
    g.output(Noisy(x) - Noisy(x) + Noisy(g.constant(X[0])), "y")
    assert op_types(gb.optimize(g.to_onnx())).count("Noisy") == 3


def test_a_local_function_of_the_same_name_wins():
    text = '<domain: "tests.custom", opset_import: ["": 18]> SoftCap (a) => (b) { b = Concat<axis = 1>(a, a) }'
    model = parse("(float[N, 4] x) => (float[N, M] y) { t = tests.custom.SoftCap(x) y = Neg(t) }", functions=text)
    model.opset_import.append(onnx.helper.make_opsetid("tests.custom", 1))
    assert gb.load(model).get_shape("t") == ("N", 8)
    assert_close(computed(gb.load(model), X), run(model, x=X))
    assert_close(run(gb.optimize(model), x=X), run(model, x=X))


def test_generated_source_needs_no_definition():
    g, x = start()
    g.output(Voxelize(x, size=2), "y")
    assert "output_types" in gb.to_code(g.to_onnx())


def test_bad_definitions_are_refused():
    with pytest.raises(gb.SignatureError, match="needs a domain"):
        gb.operator(lambda x: x)
    with pytest.raises(gb.SignatureError, match="the standard's"):
        gb.operator("")
    with pytest.raises(gb.SignatureError, match="cannot be an op type"):
        gb.operator("tests.bad")(lambda x: x)

    @gb.operator("tests.bad")
    def Endless(x):  # noqa: N802
        return Endless(x)

    with pytest.raises(gb.LimitError, match="no recursion"):
        Endless(start()[1])


def test_with_arrays_it_is_the_function():
    assert_close(SoftCap(X, limit=2.0), np.tanh(X / 2) * 2)
    with pytest.raises(gb.GraphError, match="no body"):
        Voxelize(X, size=2)


def test_a_body_may_be_traced_and_may_call_a_local_function():
    capped = gb.function(lambda x: SoftCap(x), name="capped")

    @gb.operator("tests.traced")
    @gb.trace
    def FirstColumn(x):  # noqa: N802
        y = np.zeros((len(x), 2), np.float32)
        y[:, 1] = capped(x)[:, 0]
        return y

    g, x = start()
    g.output(FirstColumn(x), "y")
    expected = [np.tanh(X[:, :1] / 30) * np.float32([0, 30])]
    assert_close(computed(g, X), expected)
    g.expand()
    assert {node.domain for node in g.to_onnx().graph.node} == {""}
    assert_close(run(g, x=X), expected)
