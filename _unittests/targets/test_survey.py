"""Whole models in the runtimes that they are exported for. Each is right, or is refused at export, and few are.

`make test` runs a sample, and `make test-large` all of them.
"""

from functools import cache

import numpy as np
import pytest
from differential import LINES, calls_of, compare
from like_numpy import in_numpy, sample
from oracle import EXPORT_NAMES, read_export, reference
from real_runtimes import REAL_RUNTIMES, InRuntime, run_each
from routines import ROUTINES

import graph_builder as gb

# The runtime, and the target. With none, a model must be right in the oldest release that we allow, and in the web's.
SETTINGS = [
    *((each, each) for each in REAL_RUNTIMES),
    ("onnxruntime-1.23", None),
    ("onnxruntime-web", None),
]
pytestmark = pytest.mark.filterwarnings("ignore:openvino computes float64 in float32")
everywhere = pytest.mark.parametrize(("runtime", "target"), SETTINGS)


def assert_right(runtime, model, trials, expected):
    """The first feeds come again last, since a runtime may plan its memory by an earlier run."""
    found = run_each(runtime, model, [*trials, trials[0]])
    for results, wanted in zip(found, [*expected, expected[0]], strict=True):
        for a, b in zip(results, wanted, strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            if b.dtype.kind == "f":
                np.testing.assert_allclose(a, b, 2e-3, 2e-4 * np.abs(b[np.isfinite(b)]).max(initial=0.5))
            else:
                np.testing.assert_array_equal(a, b)


def outcomes(names, check):
    """The names that are refused, and what goes wrong with the others."""
    refused, wrong = {}, {}
    for name in names:
        try:
            check(name)
        except gb.UnsupportedError as error:
            refused[name] = str(error)[:200]
        except AssertionError as error:
            wrong[name] = " ".join(str(error).split())[:300]
    return refused, wrong


def report(failures):
    return "\n".join(f"{name:.80}: {failure}" for name, failure in failures.items())


@cache
def traced(name, opset):
    routine = ROUTINES[name]
    trials = [routine.feeds(n) for n in (9, 14)]
    return routine.traced(opset), trials, [in_numpy(routine.function, *map(np.copy, each.values())) for each in trials]


def check_routine(runtime, target, name, opset=21, optimize=False):
    g, trials, expected = traced(name, opset)
    assert_right(runtime, gb.optimize(g, target=target) if optimize else g.to_onnx(target=target), trials, expected)


@everywhere
def test_some_routines(runtime, target):
    refused, wrong = outcomes(list(ROUTINES)[::7], lambda name: check_routine(runtime, target, name))
    assert not wrong and not refused, report(wrong | refused)


@pytest.mark.large
@everywhere
@pytest.mark.parametrize(("opset", "optimize"), [(18, False), (21, False), (23, False), (21, True)])
def test_all_routines(runtime, target, opset, optimize):
    refused, wrong = outcomes(ROUTINES, lambda name: check_routine(runtime, target, name, opset, optimize))
    assert not wrong and len(refused) <= 0.03 * len(ROUTINES), report(wrong | refused)


@pytest.mark.large
@pytest.mark.parametrize(("runtime", "target"), [each for each in SETTINGS if each[0] != "openvino"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8", "uint64"])
def test_all_calls_of_numpy(runtime, target, dtype):
    """On empty arrays, NaN and infinities too."""

    def check(line):
        compare(
            calls_of(line),
            dtype,
            load=lambda g, optimize: InRuntime(runtime, g.to_onnx(optimize=optimize, target=target)),
        )

    refused, wrong = outcomes(LINES, check)
    assert not wrong and not refused, report(wrong | refused)


def attention_block():
    g, weights = gb.GraphBuilder(23), [sample((16, 16), seed=seed) / 8 for seed in range(4)]
    x = g.input("x", np.float32, ("batch", "length", 16))
    normalized = gb.op.RMSNormalization(x, np.ones(16, np.float32))
    heads = gb.op.Attention(*(normalized @ w for w in weights[:3]), is_causal=1, q_num_heads=2, kv_num_heads=2)
    y = g.output(gb.op.Gelu(heads @ weights[3]) + x, "y")
    g.output(gb.grad(np.sin(y).sum(), x), "slopes")
    return g, [{"x": sample(shape)} for shape in ((2, 5, 16), (1, 7, 16))]


def check_model(runtime, target, g, trials, optimize):
    session = reference(g.to_onnx(optimize=False, target="onnxruntime"))
    model = gb.optimize(g, target=target) if optimize else g.to_onnx(target=target)
    assert_right(runtime, model, trials, [session.run(None, feeds) for feeds in trials])


@everywhere
@pytest.mark.parametrize("optimize", [False, True])
def test_attention_and_its_gradient(runtime, target, optimize):
    check_model(runtime, target, *attention_block(), optimize)


@pytest.mark.large
@everywhere
@pytest.mark.parametrize("name", EXPORT_NAMES)
@pytest.mark.parametrize("form", ["optimized", "from opset 23", "gradient", "optimized gradient"])
def test_an_export(runtime, target, name, form):
    model, trials = read_export(name)
    g = gb.load(gb.optimize(model, opset=23) if form == "from opset 23" else model)
    if "gradient" in form:
        weights = [each.name for each in model.graph.initializer if each.data_type == 1 and len(each.dims) > 1]
        loss = np.sin(g.var(model.graph.output[0].name)).sum()
        for index, slopes in enumerate(gb.grad(loss, [g.var(each) for each in weights[::3]])):
            g.output(slopes, f"slopes{index}")
    check_model(runtime, target, g, trials, optimize="optimized" in form)
