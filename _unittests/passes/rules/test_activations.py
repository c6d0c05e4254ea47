import pytest
from rewriting import assert_declines, assert_fires, model_of, optimized

from graph_builder.passes.rules import activations


def test_gelu_is_fused():
    model = model_of(
        "float[8] special",
        "a = Div(special, root)  e = Erf(a)  p = Add(e, one)  m = Mul(special, p)  y = Mul(m, half)",
        "float root = {1.4142135}",
        opset=20,
    )
    assert_fires(activations.gelu, model, "Gelu")


def test_gelu_needs_its_opset():
    model = model_of(
        "float[8] special",
        "a = Div(special, root)  e = Erf(a)  p = Add(e, one)  m = Mul(special, p)  y = Mul(m, half)",
        "float root = {1.4142135}",
        opset=19,
    )
    assert_declines(activations.gelu, model)


def test_gelu_with_another_constant_stays():
    model = model_of(
        "float[8] special",
        "a = Div(special, root)  e = Erf(a)  p = Add(e, one)  m = Mul(special, p)  y = Mul(m, half)",
        "float root = {1.4}",
        opset=20,
    )
    assert_declines(activations.gelu, model)


def test_gelu_whose_constant_adds_an_axis_stays():
    model = model_of(
        "float[8] special",
        "a = Div(special, root)  e = Erf(a)  p = Add(e, one)  m = Mul(special, p)  y = Mul(m, half)",
        "float[1, 1] root = {1.4142135}",
        opset=20,
    )
    assert_declines(activations.gelu, model)


def test_gelu_by_tanh_is_fused():
    model = model_of(
        "float[8] special",
        """c = Pow(special, three)  k = Mul(c, cubic)  s = Add(special, k)  a = Mul(s, slope)  t = Tanh(a)
        p = Add(t, one)  h = Mul(special, half)  y = Mul(h, p)""",
        "float cubic = {0.044715}, float slope = {0.7978846}",
        opset=20,
    )
    assert_fires(activations.gelu_by_tanh, model, "Gelu")


def test_gelu_by_tanh_with_another_constant_stays():
    model = model_of(
        "float[8] special",
        """c = Pow(special, three)  k = Mul(c, cubic)  s = Add(special, k)  a = Mul(s, slope)  t = Tanh(a)
        p = Add(t, one)  h = Mul(special, half)  y = Mul(h, p)""",
        "float cubic = {0.05}, float slope = {0.7978846}",
        opset=20,
    )
    assert_declines(activations.gelu_by_tanh, model)


def test_hard_swish_is_fused():
    model = model_of(
        "float[8] special", "a = Add(special, three)  c = Clip(a, zero, six)  m = Mul(special, c)  y = Div(m, six)"
    )
    assert_fires(activations.hard_swish, model, "HardSwish")


def test_hard_swish_is_fused_whichever_comes_first():
    model = model_of(
        "float[8] special", "a = Add(special, three)  c = Clip(a, zero, six)  d = Div(c, six)  y = Mul(special, d)"
    )
    assert_fires(activations.hard_swish, model, "HardSwish")


def test_hard_sigmoid_with_its_default_slope_is_no_hard_swish():
    model = model_of("float[8] special", "h = HardSigmoid(special)  y = Mul(special, h)")
    assert_declines(activations.hard_swish, model)


def test_hard_sigmoid_is_fused():
    model = model_of("float[8] special", "a = Add(special, three)  c = Clip(a, zero, six)  y = Div(c, six)")
    assert_fires(activations.hard_sigmoid, model, "HardSigmoid")


def test_hard_sigmoid_of_integers_stays():
    model = model_of("int64[N] signed", "a = Add(signed, n3)  c = Clip(a, n0, n6)  y = Div(c, n6)")
    assert_declines(activations.hard_sigmoid, model)


def test_mish_is_fused():
    model = model_of("float[8] special", "s = Softplus(special)  t = Tanh(s)  y = Mul(t, special)")
    assert_fires(activations.mish, model, "Mish")


def test_mish_of_two_values_stays():
    model = model_of("float[N] x, float[N] u", "s = Softplus(x)  t = Tanh(s)  y = Mul(t, u)")
    assert_declines(activations.mish, model)


def test_swish_stays_apart_since_that_is_faster():
    model = model_of("float[8] special", "s = Sigmoid(special)  y = Mul(special, s)", opset=24)
    assert optimized(model)[1] == set()


@pytest.mark.parametrize(
    "product",
    [
        "p = Add(e, one)  h = Div(special, two)  y = Mul(h, p)",
        "p = Add(e, one)  h = Div(p, two)  y = Mul(h, special)",
        "h = Mul(e, half)  p = Add(h, half)  y = Mul(special, p)",
    ],
)
def test_gelu_is_found_wherever_it_is_halved(product):
    body = f"a = Div(special, root)  e = Erf(a)  {product}"
    assert_fires(activations.gelu, model_of("float[N, 4] special", body, "float root = {1.4142135}", 20), "Gelu")
