import numpy as np
import pytest
from oracle import op_types
from rewriting import model_of, optimized


def size(name, of, axis):
    return f"{name}_s = Shape({of})  {name}_g = Gather({name}_s, n{axis})  {name} = Unsqueeze({name}_g, at_0) "


def test_sizes_that_one_tensor_has_in_a_row_are_one_node():
    body = size("b", "x", 0) + "e = Exp(x) " + size("m", "e", 1) + "t = Concat <axis = 0> (b, m)  y = Expand(two, t)"
    assert op_types(optimized(model_of("float[N, maybe_zero, 4] x", body))[0]) == ["Shape", "Expand"]


def test_a_size_is_read_once_from_whichever_tensor():
    body = size("a", "x", 0) + size("b", "u", 1) + "y = Expand(two, a)  z = Expand(three, b)"
    assert op_types(optimized(model_of("float[N, 4] x, float[2, N] u", body))[0]) == ["Shape", "Expand", "Expand"]


def test_sizes_that_only_broadcast_together_are_not_shared():
    body = "s = Add(x, u) " + size("a", "x", 0) + size("b", "s", 0) + "y = Expand(two, a)  z = Expand(three, b)"
    assert op_types(optimized(model_of("float[one_or_N] x, float[M] u", body))[0]).count("Shape") == 2


def test_the_test_for_minus_one_before_an_expand_goes():
    body = size("a", "x", 0) + "t = Concat <axis = 0> (a, at_m1)  same = Equal(t, at_m1_m1) "
    body += "k = Where(same, at_1_1, t)  y = Expand(w1x4, k)"
    assert op_types(optimized(model_of("float[maybe_zero] x", body))[0]) == ["Shape", "Concat", "Expand"]


def test_a_convolution_tells_that_its_input_is_long_enough():
    """The target's `(n - 4) / 2 + 1` is the convolution's length only if the difference is not negative."""
    body = """c = Conv <strides = [2]> (x, w1x1x4)  n = Shape <start = 2> (x)  d = Sub(n, at_4)  h = Div(d, at_2)
        k = Add(h, at_1)  t = Concat <axis = 0> (at_1_1, k)  y = Reshape(c, t)"""
    trials = [{"x": np.ones((1, 1, size), np.float32)} for size in (4, 5, 9)]
    result, _ = optimized(model_of("float[1, 1, N] x", body), trials)
    assert op_types(result) == ["Conv"]


@pytest.mark.parametrize("skip", [[], ["implied_sizes"]])
def test_a_bound_serves_the_nodes_before_its_convolution_too(skip):
    body = """n = Shape <start = 2> (x)  d = Sub(n, at_4)  h = Div(d, at_2)  k = Add(h, at_1)
        c = Conv <strides = [2]> (x, w1x1x4)  m = Shape <start = 2> (c)  fits = Equal(k, m)  y = Where(fits, c, one)"""
    trials = [{"x": np.ones((1, 1, size), np.float32)} for size in (4, 5, 9)]
    result, _ = optimized(model_of("float[1, 1, N] x", body), trials, skip)
    assert (op_types(result) == ["Conv"]) is not bool(skip)
