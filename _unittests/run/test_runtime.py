import sys
from contextlib import suppress

import numpy as np
import pytest
from oracle import assert_close, parse, reference, sessions
from random_calls import CALLS, declare_outputs, random_model

import graph_builder as gb
from graph_builder.builder.sources import own_model
from graph_builder.run import isolation
from graph_builder.run.runtime import Runtime, _reason

ONES = np.ones(2)


def test_run_shows_the_default_session_and_constants_keep_their_meaning():
    model = parse("""(double[N] x) => (double[N] y, double[2] z) <double k = {0.999999999}, double[2] w = {1, 1}> {
        a = Abs(x)  t = Mul(a, k)  y = Floor(t)  u = Mul(w, k)  z = Floor(u) }""")
    default, unoptimized = (each.run(None, {"x": ONES}) for each in sessions(model))
    assert default[0].tolist() != unoptimized[0].tolist()
    g = gb.load(model)
    assert_close([g.run({"x": ONES})["y"], g.get_constant("z")], [default[0], unoptimized[1]])


@pytest.mark.parametrize(
    "function", [lambda x: np.floor(abs(x) * (1 - 1e-9)), lambda x: np.log(abs(x - 1) + 1e-200), lambda x: x[:1][1:]]
)
@pytest.mark.parametrize("wrap", [lambda function: function, gb.function])
def test_a_built_model_runs_with_the_workarounds_that_it_is_exported_with(function, wrap):
    g = gb.GraphBuilder()
    y = g.output(wrap(function)(g.input("x", np.float64, ("n",), example=ONES)), "y")
    assert_close([g.run({"x": ONES})["y"], y.example], [function(ONES)] * 2)
    assert gb.verify(g, g, {"x": ONES}) == {"y": 0}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("FAIL : /a/b.h:12 ns::Status ns::f(const ns::T*, std::function<void(int)>) const x > 0 was false. Why", ""),
        ("FAIL : C:\\a\\b.cc:12 void ns::A<T>::g(int) [with T = float] x > 0 was false. Why", ""),
        ("FAIL : b.cc:12 x > 0 was false. Why", ""),
        ("FAIL : " + "name " * 500 + "x > 0 was false. Why", "..."),
    ],
)
def test_an_error_keeps_the_reason(message, expected):
    found = _reason(message)
    assert found.startswith("FAIL : ") and found.endswith("x > 0 was false. Why") and len(found) < 1000
    assert expected in found and "ns::" not in found


def test_the_reason_for_a_real_failure_comes_through():
    g = gb.load(parse("(float[N] x) => (float[2, 2] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }"))
    with pytest.raises(gb.RunError, match=r"Input shape:\{3\}, requested shape:\{2,2\}"):
        g.run({"x": np.ones(3, np.float32)})


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return sys.exit, (1,)


def test_the_end_of_the_isolated_process_is_an_error_and_the_next_call_works():
    runtime = Runtime(own_model(parse("(double[N] x) => (double[N] y) { y = Neg(x) }")), isolated=True)
    with pytest.raises(gb.RunError, match="crashed"):
        runtime.run({"x": Fatal()})
    failure, results = runtime.run_each([{}, {"x": ONES}])
    assert isinstance(failure, gb.RunError)
    assert_close(results, [-ONES])
    assert len(isolation._workers) == 1


SUSPECTS = "AveragePool LpPool MaxPool BatchNormalization DFT GridSample RoiAlign Slice Squeeze QuantizeLinear"


@pytest.mark.parametrize("op_type", sorted({*SUSPECTS.split()} & CALLS.keys()))
def test_the_reference_evaluator_is_right_or_refuses(monkeypatch, op_type):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    compared = 0
    for seed in range(40):
        try:
            model, feeds = random_model(op_type, (13, 19, 23)[seed % 3], seed)
            if not all(each.size for each in feeds.values()):
                continue
            expected = reference(model).run(None, feeds)
        except Exception:  # the call is not valid at this opset
            continue
        declare_outputs(model, expected)
        with suppress(gb.RunError):
            assert_close(list(gb.load(model).run(feeds).values()), expected, 2e-2, 2e-2)
            compared += 1
    assert compared


def test_the_reference_evaluator_saturates_and_names_what_it_refuses(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    g, ones = gb.GraphBuilder(), np.ones((2, 1, 2), np.float32)
    y = gb.op(g).QuantizeLinear(np.float32([1e12, -np.inf, 3]), np.float32(1), np.uint8(0))
    assert g.run({}, y)[y.name].tolist() == [255, 0, 3]
    with pytest.raises(gb.RunError, match=r"ConvTranspose with group wrong\. pip install onnxruntime"):
        g.run({}, gb.op(g).ConvTranspose(ones.reshape(1, 2, 2), ones, group=2))
