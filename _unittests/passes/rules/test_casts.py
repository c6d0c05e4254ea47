import pytest
from oracle import op_types, parse
from rewriting import assert_declines, assert_fires, model_of

import graph_builder as gb
from graph_builder.passes.rules import casts


def test_a_cast_to_the_same_type_goes():
    model = model_of("float[N] x", "a = Cast <to = 1> (x)  y = Exp(a)")
    assert_fires(casts.drop_cast_to_same_type, model, "Exp")


def test_a_cast_to_another_type_stays():
    model = model_of("float[N] x", "y = Cast <to = 11> (x)")
    assert_declines(casts.drop_cast_to_same_type, model)


def test_cast_like_becomes_cast():
    model = model_of("float[N] x, double[N] u", "a = Exp(u)  y = CastLike(x, a)")
    assert_fires(casts.cast_to_known_type, model, "Cast")


def test_a_cast_to_a_wider_type_and_back_goes():
    model = model_of("float[8] special", "a = Cast <to = 11> (special)  b = Cast <to = 1> (a)  y = Exp(b)")
    assert_fires(casts.merge_casts, model, "Exp")


def test_a_cast_through_an_integer_stays():
    model = model_of("float[N] x", "a = Cast <to = 6> (x)  y = Cast <to = 1> (a)")
    assert_declines(casts.merge_casts, model)


def test_a_cast_of_large_integers_through_double_stays():
    model = model_of(
        "int64[N] x", "b = Add(x, big)  a = Cast <to = 11> (b)  y = Cast <to = 7> (a)", "int64 big = {9007199254740993}"
    )
    assert_declines(casts.merge_casts, model)


def test_a_cast_through_unsigned_stays():
    model = model_of("int32[N] signed", "a = Cast <to = 12> (signed)  y = Cast <to = 7> (a)")
    assert_declines(casts.merge_casts, model)


def test_cast_like_stays_where_the_type_is_not_known():
    model = parse("(float[N] x, int32[N] u) => (float[N] y) { a = com.microsoft.Novel(x)  y = CastLike(u, a) }")
    assert op_types(gb.optimize(model)) == ["Novel", "CastLike"]


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div"])
def test_one_operation_needs_no_float64(op_type):
    body = f"a = Cast <to = 11> (x)  b = {op_type}(a, c)  y = Cast <to = 1> (b)"
    assert_fires(casts.compute_in_float32, model_of("float[N, 2] x", body, "double[2] c = {3, 0.375}"), op_type)
    assert_declines(casts.compute_in_float32, model_of("float[N, 2] x", body, "double[2] c = {3, 0.1}"))
    assert_declines(casts.compute_in_float32, model_of("int32[N, 2] x", body, "double[2] c = {3, 0.375}"))
