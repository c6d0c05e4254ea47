import pytest
from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import no_ops


def test_times_one_goes():
    model = model_of("float[8] special", "a = Mul(one, special)  b = Div(a, one)  y = Exp(b)")
    assert_fires(no_ops.drop_times_one, model, "Exp")


def test_times_one_stays_when_it_broadcasts():
    model = model_of("float[one_or_N] x", "y = Mul(x, ones)", "float[1, 1] ones = {1}")
    assert_declines(no_ops.drop_times_one, model)


def test_one_over_x_stays():
    model = model_of("float[N] x", "y = Div(one, x)")
    assert_declines(no_ops.drop_times_one, model)


def test_times_a_default_of_one_stays():
    model = model_of("float[N] x, float k", "y = Mul(x, k)", "float k = {1}")
    assert_declines(no_ops.drop_times_one, model)


def test_plus_zero_goes():
    model = model_of("float[8] special", "a = Add(special, zero)  y = Exp(a)")
    assert_fires(no_ops.drop_plus_zero, model, "Exp")


def test_plus_computed_zeros_goes():
    model = model_of("float[maybe_zero, 4] x", "s = Shape(x)  k = ConstantOfShape(s)  a = Add(k, x)  y = Exp(a)")
    assert_fires(no_ops.drop_plus_zero, model, "Exp")


def test_plus_zero_stays_before_a_division_that_shows_its_sign():
    model = model_of("float[8] special", "a = Add(special, zero)  b = Neg(a)  y = Div(one, b)")
    assert_declines(no_ops.drop_plus_zero, model)


@pytest.mark.parametrize("rest", ["y = Identity(a)", "y = Neg(a)", "b = Mul(a, two)  y = Transpose(b)"])
def test_plus_zero_stays_where_an_output_shows_its_sign(rest):
    assert_declines(no_ops.drop_plus_zero, model_of("float[8] special", f"a = Add(special, zero)  {rest}"))


def test_minus_zero_goes():
    model = model_of("float[8] special", "a = Sub(special, zero)  y = Reciprocal(a)")
    assert_fires(no_ops.drop_minus_zero, model, "Reciprocal")


def test_minus_a_negative_zero_stays():
    model = model_of("float[8] special", "a = Sub(special, minus_zero)  y = Reciprocal(a)")
    assert_declines(no_ops.drop_minus_zero, model)


def test_two_negations_go():
    model = model_of("float[8] special", "a = Neg(special)  b = Neg(a)  c = Max(b, b)  y = Exp(c)")
    assert_fires(no_ops.drop_no_op, model, "Exp")


def test_xor_with_itself_is_no_identity():
    model = model_of("bool[N] x", "y = Xor(x, x)")
    assert_declines(no_ops.drop_no_op, model)


def test_a_second_relu_goes():
    model = model_of("float[8] special", "a = Relu(special)  y = Relu(a)")
    assert_fires(no_ops.drop_repeated, model, "Relu")


def test_floor_of_ceil_stays():
    model = model_of("float[8] special", "a = Ceil(special)  y = Floor(a)")
    assert_declines(no_ops.drop_repeated, model)


def test_dropout_goes():
    model = model_of("float[N] x", "a, mask = Dropout(x, half)  y = Exp(a)")
    assert_fires(no_ops.drop_dropout, model, "Exp")


def test_dropout_stays_while_its_mask_is_read():
    model = model_of("float[N] x", "y, z = Dropout(x, half)")
    assert_declines(no_ops.drop_dropout, model)


def test_dropout_stays_if_an_input_may_turn_it_on():
    model = model_of("float[N] x, bool on", "y = Dropout(x, zero, on)")
    assert_declines(no_ops.drop_dropout, model)


def test_a_decided_where_goes():
    model = model_of("float[N] x", "a = Where(yes, x, zero)  y = Exp(a)", "bool yes = {1}")
    assert_fires(no_ops.drop_decided_where, model, "Exp")


def test_a_decided_where_stays_when_it_broadcasts():
    model = model_of("float[N] x, float[2, N] u", "y = Where(yes, x, u)", "bool yes = {1}")
    assert_declines(no_ops.drop_decided_where, model)


def test_a_long_chain_of_plus_zeros_goes():
    body = " ".join(f"v{i + 1} = Add(v{i}, zero)" for i in range(900))
    assert_fires(no_ops.drop_plus_zero, model_of("float[N] v0", f"{body}  y = Exp(v900)"), "Exp")


def test_a_mean_of_single_elements_goes():
    model = model_of("float[8, 1, 1] special", "a = ReduceMean(special, at_m1_m2)  y = Exp(a)")
    assert_fires(no_ops.drop_reduction_of_single_elements, model, "Exp")


def test_a_mean_over_an_axis_that_may_be_longer_stays():
    model = model_of("float[2, one_or_N] x", "y = ReduceMean(x, at_1)")
    assert_declines(no_ops.drop_reduction_of_single_elements, model)


def test_the_first_power_of_floats_goes():
    assert_fires(no_ops.drop_first_power, model_of("float[N] special", "a = Pow(special, one)  y = Neg(a)"), "Neg")


def test_the_first_power_of_integers_stays():
    assert_declines(no_ops.drop_first_power, model_of("int64[N] x", "a = Add(x, n9007199254740993)  y = Pow(a, n1)"))
