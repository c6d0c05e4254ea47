import pytest
from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import arithmetic


def test_a_sum_of_two_is_an_add():
    model = model_of("float[N] x", "y = Sum(x, two)")
    assert_fires(arithmetic.add_instead_of_sum, model, "Add")


def test_a_sum_of_three_stays():
    model = model_of("float[N] x", "y = Sum(x, two, x)")
    assert_declines(arithmetic.add_instead_of_sum, model)


def test_a_negated_test_swaps_the_choices():
    model = model_of("float[N] x, bool[N] t", "u = Not(t)  y = Where(u, x, two)")
    assert_fires(arithmetic.swap_negated_where, model, "Where")


def test_a_negated_choice_is_no_negated_test():
    model = model_of("bool[N] t", "u = Not(t)  f = Cast <to = 1> (u)  y = Where(t, f, two)")
    assert_declines(arithmetic.swap_negated_where, model)


def test_constant_choices_take_in_a_factor():
    model = model_of("bool[N] t", "a = Where(t, zero, lowest)  y = Mul(a, two)")
    assert_fires(arithmetic.scale_both_choices, model, "Where")


def test_a_computed_choice_takes_in_no_factor():
    model = model_of("float[N] x, bool[N] t", "a = Where(t, x, one)  y = Mul(a, two)")
    assert_declines(arithmetic.scale_both_choices, model)


def test_times_a_reciprocal_root_is_a_division():
    model = model_of("float[8] special", "r = Sqrt(special)  i = Reciprocal(r)  y = Mul(special, i)")
    assert_fires(arithmetic.divide_by_root, model, "Sqrt Div")


def test_times_a_reciprocal_that_may_overflow_stays():
    model = model_of("float[8] special", "i = Reciprocal(special)  y = Mul(special, i)")
    assert_declines(arithmetic.divide_by_root, model)


def test_plus_a_negation_is_a_subtraction():
    model = model_of("float[8] special", "a = Neg(special)  y = Add(a, two)")
    assert_fires(arithmetic.subtract_instead, model, "Sub")


def test_plus_a_negation_that_is_an_output_stays():
    model = model_of("float[8] special", "z = Neg(special)  y = Add(z, two)")
    assert_declines(arithmetic.subtract_instead, model)


def test_integers_are_added_once_even_if_they_overflow():
    model = model_of("int32[N] signed", "a = Add(signed, big)  y = Add(a, big)", "int32 big = {2147483647}")
    assert_fires(arithmetic.add_integers_once, model, "Add")


def test_floats_are_added_twice_since_the_first_sum_rounds():
    model = model_of("float[N] x", "a = Add(x, big)  y = Add(a, back)", "float big = {1e10}, float back = {-1e10}")
    assert_declines(arithmetic.add_integers_once, model)


def test_relu_goes_into_clip():
    model = model_of("float[8] special", "a = Relu(special)  y = Clip(a, minus_one, six)")
    assert_fires(arithmetic.merge_relu_into_clip, model, "Clip")


def test_relu_stays_after_a_clip_to_negative_numbers():
    model = model_of("float[8] special", "a = Clip(special, lowest, minus_one)  y = Relu(a)")
    assert_declines(arithmetic.merge_relu_into_clip, model)


def test_clips_that_do_not_overlap_become_one():
    model = model_of("float[8] special", "a = Clip(special, zero, one)  y = Clip(a, two, six)")
    assert_fires(arithmetic.merge_clips, model, "Clip")


def test_clips_with_attributes_become_one():
    model = model_of(
        "float[8] special", "a = Clip <min = 0.0, max = 2.0> (special)  y = Clip <min = 1.0, max = 6.0> (a)", opset=9
    )
    assert_fires(arithmetic.merge_clips, model, "Clip")


def test_a_clip_with_crossed_bounds_stays():
    model = model_of("float[8] special", "a = Clip(special, two, one)  y = Clip(a, zero, six)")
    assert_declines(arithmetic.merge_clips, model)


def test_min_of_max_is_a_clip():
    model = model_of("float[8] special", "a = Max(special, zero)  y = Min(six, a)")
    assert_fires(arithmetic.clip_instead, model, "Clip")


def test_max_of_min_with_crossed_bounds_is_no_clip():
    model = model_of("float[8] special", "a = Min(special, one)  y = Max(a, two)")
    assert_declines(arithmetic.clip_instead, model)


def test_a_bound_that_is_nan_makes_no_clip():
    model = model_of("float[8] special", "a = Max(special, nan)  y = Min(a, two)")
    assert_declines(arithmetic.clip_instead, model)


def test_two_factors_become_one():
    model = model_of("float[8] special", "a = Mul(special, two)  y = Mul(three, a)")
    assert_fires(arithmetic.multiply_once, model, "Mul")


def test_factors_stay_apart_where_the_first_overflows():
    model = model_of(
        "float[8] special", "a = Mul(special, big)  y = Mul(a, small)", "float big = {1e20}, float small = {1e-19}"
    )
    assert_declines(arithmetic.multiply_once, model)


def test_factors_stay_apart_before_a_floor():
    model = model_of("float[N] x", "a = Mul(x, three)  b = Mul(a, six)  y = Floor(b)")
    assert_declines(arithmetic.multiply_once, model)


@pytest.mark.parametrize(
    ("rule", "body", "leaving"),
    [
        (arithmetic.min_instead, "t = Less(a, b)  y = Where(t, a, b)", "Min"),
        (arithmetic.min_instead, "t = Greater(a, b)  y = Where(t, b, a)", "Min"),
        (arithmetic.max_instead, "t = Greater(a, b)  y = Where(t, a, b)", "Max"),
        (arithmetic.max_instead, "t = Less(a, b)  y = Where(t, b, a)", "Max"),
    ],
)
def test_a_choice_by_order_is_an_extreme_only_for_plain_integers(rule, body, leaving):
    assert_fires(rule, model_of("int32[N, 3] a, int32[3] b", body), leaving)
    assert_fires(rule, model_of("int64 a, int64 b", body), leaving)
    assert_declines(rule, model_of("int64[N] a, int64[N] b", body))
    assert_declines(rule, model_of("float[N] a, float[N] b", body))
