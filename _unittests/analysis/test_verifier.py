import numpy as np
import pytest
from oracle import EXPORT_NAMES, parse, read_export
from rewriting import model_of

import graph_builder as gb

X = "float[N, 4] x"


def test_equal_models_give_their_largest_differences():
    differences = gb.verify(
        model_of(X, "y = Div(x, three)  z = Neg(x)"), model_of(X, "t = Div(one, three)  y = Mul(x, t)  z = Neg(x)")
    )
    assert differences["z"] == 0 < differences["y"] < 1e-6


@pytest.mark.parametrize(
    ("inputs", "first", "second", "message"),
    [
        (X, "y = Relu(x)", "y = Abs(x)", "'y' differs by up to"),
        (X, "y = Identity(x)", "y = Mul(x, near)", "'y' differs"),
        (X, "y = Mul(x, zero)", "s = Shape(x)  y = ConstantOfShape(s)", "with NaN and infinities"),
        (X, "y = Identity(x)", "y = Slice(x, at_0, at_4)", "has the shapes"),
        (X, "y = Flatten(x)", "s = Squeeze(x)  y = Flatten(s)", r"x\[1, 4\]"),
        (X, "y = Identity(x)", "y = Reshape(x, at_5_4)", "the second model fails"),
        (X, "y = Neg(x)", "z = Neg(x)", "the outputs differ"),
        (X, "y = Neg(x)", "y = Cast <to = 11> (x)", "the outputs differ"),
        ("int64[N] x", "y = Mod(x, n3)", "y = Mod <fmod = 1> (x, n3)", "'y' differs"),
        ("float[N] x, bool c", "y = Where(c, x, one)", "y = Identity(x)", "'y' differs"),
        (
            "float[N] x, float near",
            "y = Mul(x, near)",
            "k = Constant <value_float = 1.01> ()  y = Mul(x, k)",
            "differs",
        ),
        ("int64[N] x, int64 step", "y = Mul(x, step)", "y = Mul(x, n2)", "differs"),
        ("float[N] x, int64 n", "k = Cast <to = 1> (n)  y = Add(x, k)", "y = Add(x, one)", "differs"),
    ],
)
def test_a_difference_is_found(inputs, first, second, message):
    constants = "int64 step = {2}" if "step" in inputs else "float near = {1.01}"
    with pytest.raises(gb.VerificationError, match=message):
        gb.verify(model_of(inputs, first, constants), model_of(inputs, second, constants))


def test_given_feeds_are_the_only_ones():
    first, second = model_of(X, "y = Relu(x)"), model_of(X, "y = Abs(x)")
    ones = np.ones((2, 4), np.float32)
    assert gb.verify(first, second, {"x": ones}) == {"y": 0}
    with pytest.raises(gb.VerificationError) as raised:
        gb.verify(first, second, [{"x": ones}, {"x": -ones}])
    assert raised.value.differences == {"y": 1}


@pytest.mark.parametrize("feeds", [[], {}, {"u": np.ones(1)}, {"x": np.ones(3, np.float32)}, [np.ones(3)], 3])
def test_unusable_feeds_are_an_error(feeds):
    model = model_of(X, "y = Neg(x)")
    with pytest.raises(gb.VerificationError, match="feeds"):
        gb.verify(model, model, feeds)


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, k)",
        "a = Abs(x)  n = Neg(a)  y = Sqrt(n)",
        "y = RandomUniformLike(x)",
    ],
)
def test_a_model_that_made_up_inputs_say_nothing_about_asks_for_feeds(body):
    model = parse(f"(float[N] x) => (float[M] y) <int64[1] k = {{1009}}> {{ {body} }}")
    with pytest.raises(gb.VerificationError, match="give feeds="):
        gb.verify(model, model)


def test_a_model_that_does_not_load_is_an_error():
    model = parse("(float[N] x) => (float[N] y) { y = local.Unknown(x) }")
    with pytest.raises(gb.VerificationError, match="does not load"):
        gb.verify(model, model)


def test_made_up_token_ids_cover_their_table():
    body = "i = Cast <to = 6> (ids)  y = Gather(w50x2, i)"
    assert gb.verify(model_of("int64[B, S] ids", body), model_of("int64[B, S] ids", body)) == {"y": 0}
    with pytest.raises(gb.VerificationError):
        gb.verify(
            model_of("int64[B, S] ids", body), model_of("int64[B, S] ids", "i = Min(ids, n30)  y = Gather(w50x2, i)")
        )


def test_made_up_masks_have_padding():
    inputs = "int64[B, S] attention_mask"
    with pytest.raises(gb.VerificationError):
        gb.verify(model_of(inputs, "y = Identity(attention_mask)"), model_of(inputs, "y = Max(attention_mask, n1)"))


def test_made_up_sizes_follow_their_expressions():
    inputs = 'float[past] a, float[seq] b, float["past + seq"] c'
    model = parse(f"({inputs}) => (float[T] y) {{ t = Concat <axis = 0> (a, b)  y = Add(t, c) }}")
    assert gb.verify(model, model) == {"y": 0}


def test_a_made_up_mask_spans_the_cache():
    inputs = "float[B, S] x, float[B, 1, P, 1] past, float[B, T] mask"
    body = "flat = Flatten(past)  all = Concat <axis = 1> (flat, x)  y = Concat <axis = 0> (all, mask)"
    model = parse(f"({inputs}) => (float[C, T] y) {{ {body} }}")
    assert gb.verify(model, model) == {"y": 0}


def test_sequences_and_strings_are_made_up():
    model = parse(
        "(seq(float[N]) s, string[N] t) => (seq(float[N]) y, string[N] z) { y = Identity(s)  z = Identity(t) }"
    )
    assert gb.verify(model, model) == {"y": 0, "z": 0}


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_real_models_run_on_made_up_inputs(name):
    model, _ = read_export(name)
    assert max(gb.verify(model, gb.optimize(model, opset=23)).values()) < 1e-3


@pytest.mark.parametrize("declared", ["N, M", "?, ?"])
def test_made_up_sizes_are_those_that_either_model_fixes(declared):
    general = model_of(f"float[{declared}] x", "y = Relu(x)")
    fixed, wrong = (model_of("float[11, M] x", body) for body in ("y = Relu(x)", "y = Abs(x)"))
    assert gb.verify(general, fixed) == gb.verify(fixed, general) == {"y": 0}
    with pytest.raises(gb.VerificationError, match=r"differs .* x\[11, "):
        gb.verify(general, wrong)


def test_a_fixed_size_reaches_the_expressions_that_mention_it():
    inputs = 'float[past] a, float[seq] b, float["past + seq"] c'
    model = parse(f"({inputs}) => (float[T] y) {{ t = Concat <axis = 0> (a, b)  y = Add(t, c) }}")
    g = gb.load(model)
    g.specialize(past=13)
    assert gb.verify(model, g) == {"y": 0}


def test_a_tolerance_bounds_the_relative_error():
    first, second = (model_of(X, body, "float near = {1.01}") for body in ("y = Identity(x)", "y = Mul(x, near)"))
    assert gb.verify(first, second, tolerance=0.011)["y"] > 0
    with pytest.raises(gb.VerificationError, match=r"relative error is 0\.01, and the tolerance is 0\.009"):
        gb.verify(first, second, tolerance=0.009)


def test_a_tolerance_may_be_stricter_than_rounding():
    first, second = model_of(X, "y = Div(x, three)"), model_of(X, "t = Div(one, three)  y = Mul(x, t)")
    with pytest.raises(gb.VerificationError, match="tolerance is 0"):
        gb.verify(first, second, tolerance=0)


def test_no_tolerance_excuses_other_integers():
    first, second = (model_of("int64[N] x", body) for body in ("y = Add(x, n1000)", "y = Add(x, n1001)"))
    with pytest.raises(gb.VerificationError):
        gb.verify(first, second, tolerance=0.1)


@pytest.mark.parametrize("tolerance", [-1, float("nan"), "0.1", True])
def test_a_tolerance_is_a_number(tolerance):
    with pytest.raises(gb.SignatureError, match="tolerance="):
        gb.verify(model_of(X, "y = Neg(x)"), model_of(X, "y = Neg(x)"), tolerance=tolerance)


def test_rounding_follows_the_lowest_precision_inside():
    def through(elem_type, factor):
        body = f"s = Mul(x, k)  h = Cast <to = {elem_type}> (s)  y = Cast <to = 1> (h)"
        return model_of(X, body, f"float k = {{{factor}}}")

    assert gb.verify(through(10, 1.0), through(10, 1.002))["y"] > 1e-3
    for first, second in [(through(11, 1.0), through(11, 1.002)), (through(10, 1.0), through(10, 1.1))]:
        with pytest.raises(gb.VerificationError):
            gb.verify(first, second)


CHAOS = "  p = Mul(t, huge)  y = Sin(p)"


def test_a_sensitive_model_is_compared_before_it_becomes_so():
    bodies = "t = Div(x, three)", "third = Div(one, three)  t = Mul(x, third)"
    with pytest.warns(UserWarning, match="too sensitive .* before 'y'"):
        assert gb.verify(*(model_of(X, body + CHAOS, "float huge = {1e7}") for body in bodies))["y"] > 0.1


def test_sensitivity_does_not_hide_an_earlier_fault():
    with pytest.raises(gb.VerificationError, match="before that 't' differs"):
        gb.verify(*(model_of(X, body + CHAOS, "float huge = {1e7}") for body in ("t = Div(x, three)", "t = Neg(x)")))


def test_the_edge_of_a_step_is_no_sensitivity():
    bodies = (f"t = Neg(x)  c = {op}(t, zero)  y = Cast <to = 1> (c)" for op in ("Greater", "GreaterOrEqual"))
    with pytest.raises(gb.VerificationError, match="'y' differs"):
        gb.verify(*(model_of(X, body) for body in bodies), {"x": np.zeros((2, 4), np.float32)})


# onnxruntime's optimizer takes the factor for 1, and drops it.
DROPPED = "(double[N] x) => (double[N] y) <double k = {0.999999999}> { a = Abs(x)  t = Mul(a, k)  y = Floor(t) }"
KEPT = "(double[N] x) => (double[N] y) <double k = {-0.999999999}> { n = Neg(x)  t = Mul(n, k)  y = Floor(t) }"
ONES = {"x": np.ones(2)}


def test_the_second_model_must_be_right_in_the_default_session_too():
    with pytest.raises(gb.VerificationError, match="default session, the output 'y' differs by up to 1"):
        gb.verify(parse(KEPT), parse(DROPPED), ONES)
    assert gb.compare(parse(KEPT), parse(DROPPED), ONES).outputs["y"].absolute == 1


def test_the_second_model_is_not_blamed_for_what_the_default_session_makes_of_the_first():
    assert gb.verify(parse(DROPPED), parse(KEPT), ONES) == {"y": 0}
    with pytest.warns(UserWarning, match="change the results of both"):
        assert gb.verify(parse(DROPPED), parse(DROPPED), ONES) == {"y": 0}


def test_empty_inputs_are_tried_where_the_original_takes_them():
    bodies = "y = Identity(x)", "s = Shape(x)  t = Max(s, n1)  y = Reshape(x, t)"
    first, second = (model_of("float[N, M] x", body) for body in bodies)
    with pytest.raises(gb.VerificationError, match=r"fails .* x\[0, 5\]"):
        gb.verify(first, second)
    assert gb.verify(second, first) == {"y": 0}


def test_no_empty_input_is_tried_against_an_assumption():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    g.assume(x.shape[0] >= 1)
    g.output(gb.cond(x.shape[0] > 0, lambda: x.sum(), lambda: x.sum() + 1), "y")
    assert gb.verify(g, gb.optimize(g)) == {"y": 0}


@pytest.mark.parametrize("seed", range(12))
def test_made_up_inputs_are_long_enough_for_any_stack_of_windows(seed):
    def stack(last):
        rng, g, axes = np.random.default_rng(seed), gb.GraphBuilder(), 1 + seed % 2
        h = g.input("x", np.float32, ("n", 1, *[("h", "w"), (None, None)][seed % 3 == 0][:axes]))
        if seed % 4 == 0:  # inference loses the length here
            h = gb.op.Reshape(h, np.maximum(gb.op.Shape(h), h.min().astype(np.int64) * 0))
        for _ in range(3):
            size, step = (int(rng.integers(9, 400) ** (1 / axes)), int(rng.integers(2, 12) ** (1 / axes)))
            options = {"kernel_shape": [size] * axes, "strides": [step + 1] * axes}
            kernel = np.full((1, 1, *[size] * axes), 1 / size, np.float32)
            h = gb.op.Conv(h, kernel, **options) if rng.random() < 0.6 else gb.op.AveragePool(h, **options)
        g.output(last(h), "y")
        return g

    with pytest.raises(gb.VerificationError, match="'y' differs"):
        gb.verify(stack(np.negative), stack(np.exp))
