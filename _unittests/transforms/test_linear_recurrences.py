"""A loop over a linear recurrence is run by a prefix scan, and gives what the loop gives."""

import numpy as np
import onnx
import pytest
from oracle import run

import graph_builder as gb


def moving_average(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] = 0.1 * x[i] + 0.9 * out[i - 1]
    return out


def slow_tracker(x):
    level = x[0]
    for row in x:
        level = level + 1e-4 * (row - level)
    return level


def returns_by_episode(x):
    out, total = np.zeros_like(x), np.zeros_like(x[0])
    for i in reversed(range(len(x))):
        total = x[i] + np.where(x[i] > 1, 0, total) / 1.05
        out[i] = np.tanh(total)
    return out


def savings(x):
    wealth = np.ones_like(x[0])
    for row in x:
        wealth = wealth * (1 + row.max() / 100) - 0.5
    return wealth


def mean_and_variance(x):
    mean = variance = x[0] * 0
    for i in range(len(x)):
        variance = 0.9 * (variance + (x[i] - mean) ** 2 / 10)
        mean = mean + (x[i] - mean) / (i + 1)
    return variance + mean


def counted_changes(x):
    count, last = 0, x[0]
    for row in x:
        if row.sum() > last.sum():
            count += 1
        last = row
    return np.asarray(count)


def alternating(x):
    value = x[0]
    for row in x:
        value = row - value
    return value


def unstable_fixed_point(x):
    value = x[0] * 0 - 1
    for _ in range(len(x)):
        value = 3 * value + 2
    return value


def squashed(x):
    value = x[0]
    for row in x:
        value = np.tanh(value + row)
    return value


def coupled(x):
    level, trend = x[0], x[0]
    for row in x:
        level, trend = (row + level + trend) / 3, (level - trend) / 2
    return level


def mixed_elements(x):
    value = x[0]
    for row in x:
        value = value[::-1] / 2 + row
    return value


def thresholded(x):
    out, total = np.zeros_like(x), x[0] * 0
    for i in range(len(x)):
        total = total * 0.5 + x[i]
        out[i] = np.floor(total)
    return out


def stops_early(x):
    total = x[0] * 0
    for row in x:
        if row.max() > 2:
            break
        total = total / 2 + row
    return total


LINEAR = [
    moving_average,
    slow_tracker,
    returns_by_episode,
    savings,
    mean_and_variance,
    counted_changes,
    alternating,
    unstable_fixed_point,
]


def optimized(function, dtype, shape):
    g = gb.GraphBuilder(18)
    g.assume(gb.Dim("n") >= 1)
    g.output(gb.trace(function)(g.input("x", dtype, ("n", *shape))), "y")
    return gb.optimize(g if shape else g.to_onnx())


def is_scanned(model):
    return not any(node.op_type == "Loop" for node in model.graph.node)


def without_the_loop(model):
    """The last branch, which has the loop, makes no steps."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    last = [node for node in copy.graph.node if node.op_type == "If"][-1]
    (branch,) = (each.g for each in last.attribute if each.name == "else_branch")
    (negation,) = (node for node in branch.node if node.op_type == "Not")
    negation.op_type = "Identity"
    return copy


def check(model, function, x):
    with np.errstate(all="ignore"):
        expected = function(x)
    tolerance = 100 * np.finfo(x.dtype).eps
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(run(model, x=x)[0], expected, tolerance, tolerance * scale)


@pytest.mark.parametrize("function", LINEAR)
@pytest.mark.parametrize(("dtype", "shape"), [("float32", ()), ("float64", (2, 3))])
def test_a_scan_gives_what_the_loop_gives(function, dtype, shape):
    model, rng = optimized(function, dtype, shape), np.random.default_rng(0)
    assert is_scanned(model)
    for n in (1, 47, 48, 49, 64, 65):
        check(model, function, rng.normal(size=(n, *shape)).astype(dtype))
    x = rng.normal(size=(300, *shape)).astype(dtype)
    check(model if function is unstable_fixed_point else without_the_loop(model), function, x)
    for special in (np.inf, np.nan):
        x[100] = special
        check(model, function, x)


@pytest.mark.parametrize("function", [squashed, coupled, mixed_elements, thresholded, stops_early])
def test_other_loops_stay(function):
    model = optimized(function, "float64", (3,))
    assert not is_scanned(model)
    check(model, function, np.random.default_rng(0).normal(size=(100, 3)))


def test_a_sum_keeps_its_order():
    def total(x):
        value = x[0]
        for item in x:
            value += item
        return value

    model, x = optimized(total, "float32", ()), np.random.default_rng(0).normal(size=999).astype(np.float32) ** 9
    assert is_scanned(model)
    assert run(model, x=x)[0] == total(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_step_that_rounds_on_purpose_keeps_its_rounding(dtype):
    large = 1.5 / np.finfo(dtype).eps

    def whole_levels(x):
        out, level = np.zeros_like(x), x[0] * 0
        for i in range(len(x)):
            out[i] = level = (level * 0.9 + x[i] + large) - large
        return out

    x = np.random.default_rng(0).normal(0, 5, 200).astype(dtype)
    np.testing.assert_array_equal(run(optimized(whole_levels, dtype, ()), x=x)[0], whole_levels(x))


def test_optimizing_again_adds_no_scan():
    once = optimized(moving_average, "float32", ())
    assert onnx.printer.to_text(gb.optimize(once)).count("= Loop") == onnx.printer.to_text(once).count("= Loop")


def test_no_steps_give_the_initial_value():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, ("n",))
    g.output(gb.fori_loop(0, x.shape[0], lambda i, value: value / 2 + x[i], np.float32(7)), "y")
    model = gb.optimize(g.to_onnx())
    assert is_scanned(model)
    assert run(model, x=np.zeros(0, np.float32))[0] == 7
