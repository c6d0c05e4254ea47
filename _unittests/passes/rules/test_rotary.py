import pytest
from oracle import op_types
from rewriting import assert_declines, assert_fires, model_of, optimized

from graph_builder.passes.rules import rotary


def test_a_rotation_is_fused():
    model = model_of(
        "float[maybe_zero, 2, S, 4] x, float[S, 2] angles",
        """both = Concat <axis = -1> (angles, angles)  c = Cos(both)  s = Sin(both)
        low, high = Split <axis = -1> (x, at_2_2)  n = Neg(high)  r = Concat <axis = -1> (n, low)
        a = Mul(x, c)  b = Mul(r, s)  y = Add(a, b)""",
        opset=23,
    )
    assert_fires(
        rotary.rotary_embedding,
        model,
        "Concat Cos Sin Slice Unsqueeze Shape Shape Concat Expand Slice Unsqueeze Expand RotaryEmbedding",
    )


def test_tables_whose_halves_may_differ_stay():
    model = model_of(
        "float[N, 2, S, 4] x, float[S, 4] c, float[S, 4] s",
        """low, high = Split <axis = -1> (x, at_2_2)  n = Neg(high)  r = Concat <axis = -1> (n, low)
        a = Mul(x, c)  b = Mul(r, s)  y = Add(a, b)""",
        opset=23,
    )
    assert_declines(rotary.rotary_embedding, model)


def test_a_rotation_the_other_way_stays():
    model = model_of(
        "float[maybe_zero, 2, S, 4] x, float[S, 2] angles",
        """both = Concat <axis = -1> (angles, angles)  c = Cos(both)  s = Sin(both)
        high, low = Split <axis = -1> (x, at_2_2)  n = Neg(high)  r = Concat <axis = -1> (n, low)
        a = Mul(x, c)  b = Mul(r, s)  y = Add(a, b)""",
        opset=23,
    )
    assert_declines(rotary.rotary_embedding, model)


def test_a_rotation_by_halves_is_fused():
    model = model_of(
        "float[N, 2, S, 4] x, float[N, 1, S, 2] c, float[N, 1, S, 2] s",
        """low, high = Split <axis = -1> (x, at_2_2)  a = Mul(low, c)  b = Mul(high, s)  d = Mul(low, s)
        e = Mul(high, c)  p = Sub(a, b)  q = Add(d, e)  y = Concat <axis = -1> (p, q)""",
        opset=23,
    )
    assert_fires(rotary.rotary_embedding_by_halves, model, "Squeeze Squeeze RotaryEmbedding")


def test_a_rotation_with_the_heads_last_is_fused():
    model = model_of(
        "float[1, S, 2, 4] x, float[S, 1, 2] c, float[S, 1, 2] s",
        """low, high = Split <axis = -1> (x, at_2_2)  a = Mul(low, c)  b = Mul(high, s)  d = Mul(low, s)
        e = Mul(high, c)  p = Sub(a, b)  q = Add(d, e)  y = Concat <axis = -1> (p, q)""",
        opset=23,
    )
    assert_fires(rotary.rotary_embedding_by_halves, model, "Transpose Reshape Reshape RotaryEmbedding Transpose")


def test_tables_for_each_head_stay():
    model = model_of(
        "float[N, 2, 3, 4] x, float[2, 3, 2] c, float[2, 3, 2] s",
        """low, high = Split <axis = -1> (x, at_2_2)  a = Mul(low, c)  b = Mul(high, s)  d = Mul(low, s)
        e = Mul(high, c)  p = Sub(a, b)  q = Add(d, e)  y = Concat <axis = -1> (p, q)""",
        opset=23,
    )
    assert_declines(rotary.rotary_embedding_by_halves, model)


def test_a_rotation_of_the_first_features_is_one_op():
    model = model_of(
        "float[N, 2, S, 6] x, float[N, S, 2] c, float[N, S, 2] s",
        """head, tail = Split <axis = 3> (x, at_4_2)  r = RotaryEmbedding(head, c, s)
        y = Concat <axis = 3> (r, tail)""",
        opset=23,
    )
    assert_fires(rotary.rotate_a_part, model, "RotaryEmbedding")


def test_a_rotation_of_the_last_features_stays():
    model = model_of(
        "float[N, 2, S, 6] x, float[N, S, 2] c, float[N, S, 2] s",
        """tail, head = Split <axis = 3> (x, at_2_4)  r = RotaryEmbedding(head, c, s)
        y = Concat <axis = 3> (r, tail)""",
        opset=23,
    )
    assert_declines(rotary.rotate_a_part, model)


LANES = "even = Slice(x, at_0, at_end, at_3, at_2)  odd = Slice(x, at_1, at_end, at_3, at_2) "


@pytest.mark.parametrize(("index", "fuses"), [("at_0_0_1_1", True), ("at_0_1_0_1", False)])
def test_an_interleaved_rotation_needs_each_angle_twice_in_a_row(index, fuses):
    body = f"both = Gather <axis = 1> (angles, {index})  c = Cos(both)  s = Sin(both) {LANES}"
    body += """n = Neg(odd)  first = Unsqueeze(n, at_m1)  second = Unsqueeze(even, at_m1)
        pairs = Concat <axis = -1> (first, second)  r = Reshape(pairs, at_0_0_0_4)
        a = Mul(x, c)  b = Mul(r, s)  y = Add(a, b)"""
    result, _ = optimized(model_of("float[N, 2, S, 4] x, float[S, 2] angles", body, opset=23))
    assert ("RotaryEmbedding" in op_types(result)) == fuses


def test_a_rotation_of_pairs_as_complex_numbers_is_fused():
    body = """a = Mul(even, c)  b = Mul(odd, s)  d = Mul(even, s)  e = Mul(odd, c)  p = Sub(a, b)  q = Add(d, e)
        first = Unsqueeze(p, at_m1)  second = Unsqueeze(q, at_m1)  pairs = Concat <axis = -1> (first, second)
        y = Reshape(pairs, at_0_0_0_4)"""
    model = model_of("float[N, 2, S, 4] x, float[N, 1, S, 2] c, float[N, 1, S, 2] s", LANES + body, opset=23)
    assert_fires(rotary.interleaved_rotary_embedding_by_pairs, model, "Squeeze Squeeze RotaryEmbedding")
