import pytest
from rewriting import assert_declines, assert_fires, model_of

from graph_builder.passes.rules import slices


def test_a_slice_of_everything_goes():
    model = model_of("float[maybe_zero, 4] x", "a = Slice(x, at_0, at_end, at_0)  y = Exp(a)")
    assert_fires(slices.drop_whole_slice, model, "Exp")


def test_a_slice_that_reverses_stays():
    model = model_of("float[maybe_zero, 4] x", "y = Slice(x, at_m1, at_m9, at_1, at_m1)")
    assert_declines(slices.drop_whole_slice, model)


def test_a_slice_that_only_short_inputs_fit_in_stays():
    model = model_of("float[N] x", "y = Slice(x, at_0, at_5)")
    assert_declines(slices.drop_whole_slice, model)


def test_two_slices_are_one():
    model = model_of("float[N] x", "a = Slice(x, at_1, at_5)  y = Slice(a, at_1, at_end, at_0, at_2)")
    assert_fires(slices.merge_slices, model, "Slice")


def test_a_slice_from_the_end_of_a_slice_stays():
    model = model_of("float[N] x", "a = Slice(x, at_1, at_4)  y = Slice(a, at_m2, at_end)")
    assert_declines(slices.merge_slices, model)


def test_a_split_into_one_part_goes():
    model = model_of("float[maybe_zero, 4] x", "a = Split <axis = 1> (x, at_4)  y = Exp(a)")
    assert_fires(slices.drop_whole_split, model, "Exp")


def test_the_first_of_two_parts_stays():
    model = model_of("float[maybe_zero, 4] x", "y, rest = Split <axis = 1> (x, at_3_1)")
    assert_declines(slices.drop_whole_split, model)


def test_nested_concats_are_one():
    model = model_of(
        "float[maybe_zero, 4] x",
        """a = Concat <axis = 1> (x, x)  e = Exp(x)  b = Concat <axis = -1> (e, a)  y = Concat <axis = 1> (b, e)""",
    )
    assert_fires(slices.simplify_concat, model, "Exp Concat")


def test_parts_in_their_order_are_the_whole():
    model = model_of(
        "float[maybe_zero, 4] x",
        """a = Slice(x, at_0, at_1, at_1)  b = Slice(x, at_1, at_9, at_1)  c = Concat <axis = 1> (a, b)
        y = Exp(c)""",
    )
    assert_fires(slices.simplify_concat, model, "Exp")


def test_parts_joined_along_another_axis_stay():
    model = model_of("float[4, 4] x", "a, b = Split <axis = 1> (x, at_2_2)  y = Concat <axis = 0> (a, b)")
    assert_declines(slices.simplify_concat, model)


def test_concats_along_two_axes_stay():
    model = model_of("float[maybe_zero, 4] x", "a = Concat <axis = 1> (x, x)  y = Concat <axis = 0> (a, a)")
    assert_declines(slices.simplify_concat, model)


def test_a_pad_of_nothing_goes():
    model = model_of("float[N] x", "a = Pad(x, at_0_0, two)  y = Exp(a)")
    assert_fires(slices.drop_empty_pad, model, "Exp")


def test_a_pad_that_shifts_stays():
    model = model_of("float[N] x", "y = Pad(x, at_1_m1)")
    assert_declines(slices.drop_empty_pad, model)


def test_a_slice_that_is_one_part_of_a_concat_is_that_part():
    model = model_of(
        "float[maybe_zero, 4] x", "e = Exp(x)  c = Concat <axis = 1> (x, e)  y = Slice(c, at_4, at_end, at_m1)"
    )
    assert_fires(slices.slice_out_of_concat, model, "Exp")


@pytest.mark.parametrize("bounds", ["at_2, at_6, at_1", "at_0, at_8, at_1, at_2", "at_0, at_1, at_0"])
def test_a_slice_across_the_parts_of_a_concat_stays(bounds):
    model = model_of("float[2, 4] x", f"e = Exp(x)  c = Concat <axis = 1> (x, e)  y = Slice(c, {bounds})")
    assert_declines(slices.slice_out_of_concat, model)


@pytest.mark.parametrize("first", ["at_m5, at_end", "at_1, at_m1", "at_m6, at_5"])
@pytest.mark.parametrize("second", ["at_m2, at_end, at_1", "at_1, at_m1, at_1, at_2", "at_m9, at_9, at_1, at_3"])
def test_slices_of_a_fixed_size_merge_from_either_end(first, second):
    model = model_of("float[N, 7] x", f"a = Slice(x, {first}, at_1)  y = Slice(a, {second})")
    assert_fires(slices.merge_slices, model, "Slice")
