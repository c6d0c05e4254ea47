import pytest
from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import normalization

CENTERED = "ReduceMean Sub LayerNormalization"


def test_layer_normalization_is_fused():
    model = model_of(
        "float[maybe_zero, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)
        s = Sqrt(e)  y = Div(d, s)""",
    )
    assert_fires(normalization.layer_normalization, model, CENTERED)


def test_the_spelling_that_onnxruntime_fuses_by_itself_becomes_one_node():
    model = model_of(
        "float[maybe_zero, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)
        s = Sqrt(e)  n = Div(d, s)  a = Mul(n, w4)  y = Add(a, w4_b)""",
    )
    assert_fires(normalization.layer_normalization, model, "LayerNormalization")


def test_layer_normalization_keeps_nan_and_infinities():
    model = model_of(
        "float[8, 3] special",
        """m = ReduceMean(special, at_m1)  d = Sub(special, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)
        e = Add(v, tiny)  s = Sqrt(e)  y = Div(d, s)""",
    )
    assert_fires(normalization.layer_normalization, model, CENTERED)


def test_layer_normalization_keeps_its_digits_far_from_zero():
    model = model_of(
        "float[N, 4] u",
        """r = Round(u)  x = Add(r, far)  m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)
        v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  y = Div(d, s)""",
        "float far = {4096}",
    )
    assert_fires(normalization.layer_normalization, model, f"Round Add {CENTERED}")


def test_a_variance_over_another_axis_stays():
    model = model_of(
        "float[4, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_0)  e = Add(v, tiny)
        s = Sqrt(e)  y = Div(d, s)""",
    )
    assert_declines(normalization.layer_normalization, model)


def test_means_that_drop_their_axis_stay():
    model = model_of(
        "float[4, 4] x",
        """m = ReduceMean <keepdims = 0> (x, at_m1)  d = Sub(x, m)  p = Pow(d, two)
        v = ReduceMean <keepdims = 0> (p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  y = Div(d, s)""",
    )
    assert_declines(normalization.layer_normalization, model)


def test_rms_normalization_is_fused():
    model = model_of(
        "float[maybe_zero, 4] x",
        "p = Mul(x, x)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  y = Div(x, s)",
        opset=23,
    )
    assert_fires(normalization.rms_normalization, model, "RMSNormalization")


def test_rms_normalization_keeps_nan_and_infinities():
    model = model_of(
        "float[8, 3] special",
        """p = Mul(special, special)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)
        y = Div(special, s)""",
        opset=23,
    )
    assert_fires(normalization.rms_normalization, model, "RMSNormalization")


def test_rms_normalization_of_a_symbolic_axis_stays():
    model = model_of(
        "float[N, M] x",
        "p = Mul(x, x)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  y = Div(x, s)",
        opset=23,
    )
    assert_declines(normalization.rms_normalization, model)


def test_layer_normalization_takes_in_its_scale():
    model = model_of(
        "float[maybe_zero, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)
        s = Sqrt(e)  n = Div(d, s)  y = Mul(n, w1x4)""",
    )
    assert_fires(normalization.scale_of_layer_normalization, model, CENTERED)


def test_a_scale_by_row_stays_outside_layer_normalization():
    model = model_of(
        "float[4, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)
        s = Sqrt(e)  n = Div(d, s)  y = Mul(n, w4x1)""",
    )
    assert_declines(normalization.scale_of_layer_normalization, model)


def test_a_shared_core_serves_two_normalizations():
    model = model_of(
        "float[maybe_zero, 4] x",
        """m = ReduceMean(x, at_m1)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)
        s = Sqrt(e)  n = Div(d, s)  a = Mul(n, w4)  y = Add(a, w4_b)  b = Mul(n, w4_c)  z = Add(b, w4_d)""",
    )
    assert_fires(normalization.scale_and_bias_of_layer_normalization, model, "LayerNormalization LayerNormalization")


def test_a_second_scale_stays_outside():
    model = model_of("float[maybe_zero, 4] x", "n = LayerNormalization(x, w4)  a = Mul(n, w4_a)  y = Add(a, w4_b)")
    assert_declines(normalization.scale_and_bias_of_layer_normalization, model)


def test_rms_normalization_takes_in_its_scale():
    model = model_of(
        "float[maybe_zero, 4] x",
        """p = Mul(x, x)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  n = Div(x, s)  y = Mul(w4, n)""",
        opset=23,
    )
    assert_fires(normalization.scale_of_rms_normalization, model, "RMSNormalization")


def test_a_scale_that_adds_an_axis_stays_outside():
    model = model_of(
        "float[maybe_zero, 4] x",
        """p = Mul(x, x)  v = ReduceMean(p, at_m1)  e = Add(v, tiny)  s = Sqrt(e)  n = Div(x, s)
        y = Mul(w1x1x4, n)""",
        opset=23,
    )
    assert_declines(normalization.scale_of_rms_normalization, model)


def test_layer_normalization_takes_in_its_bias():
    model = model_of("float[maybe_zero, 4] x", "n = LayerNormalization(x, w4)  y = Add(n, w4_b)")
    assert_fires(normalization.bias_of_layer_normalization, model, "LayerNormalization")


def test_a_second_bias_stays_outside():
    model = model_of("float[maybe_zero, 4] x", "n = LayerNormalization(x, w4, w4_a)  y = Add(n, w4_b)")
    assert_declines(normalization.bias_of_layer_normalization, model)


def scaled_early(centering, product, axes="at_m1"):
    body = f"{centering}  p = Mul(d, d)  v = ReduceMean(p, {axes})  a = Add(v, tiny)  s = Sqrt(a)  {product}"
    return model_of("float[N, 4] special", body, opset=23)


@pytest.mark.parametrize(
    "product", ["g = Mul(w4, d)  y = Div(g, s)", "r = Reciprocal(s)  g = Mul(r, w4)  y = Mul(d, g)"]
)
@pytest.mark.parametrize(
    ("rule", "centering", "fused"),
    [
        (normalization.scaled_layer_normalization, "m = ReduceMean(special, at_1)  d = Sub(special, m)", CENTERED),
        (normalization.scaled_rms_normalization, "d = Identity(special)", "RMSNormalization"),
    ],
)
def test_a_scale_that_comes_before_the_division_is_taken_in(rule, centering, fused, product):
    assert_fires(rule, scaled_early(centering, product), fused)
    assert_declines(rule, scaled_early(centering, product, axes="at_0"))


KERAS = """m = ReduceMean(x, at_m1)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, at_m1)  e = Add(v, tiny)
    r = Sqrt(e)  i = Reciprocal(r)  f = Mul(i, w4)  a = Mul(x, f)  b = Mul(m, f)  c = Sub(w4_bias, b)  y = Add(a, c)"""


def test_the_layer_normalization_of_keras_is_fused():
    model = model_of("float[N, 3, 4] x", KERAS)
    assert_fires(normalization.layer_normalization_of_keras, model, CENTERED)


def test_a_variance_along_another_axis_than_the_mean_stays():
    model = model_of("float[N, 4, 4] x", KERAS.replace("(q, at_m1)", "(q, at_1)"))
    assert_declines(normalization.layer_normalization_of_keras, model)
