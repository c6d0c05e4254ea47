"""Keywords are followed, warned of, or refused. None changes NumPy's result and is passed over in silence."""

import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_same, sample
from oracle import run

import graph_builder as gb


def vector(dtype="float32"):
    g = gb.GraphBuilder(21)
    return g, g.input("x", dtype, ("n",))


@pytest.mark.parametrize("shape", [(90_000,), ("n",)])
def test_many_float16_values_do_not_overflow_their_count(shape):
    def function(x):
        return np.std(x, ddof=1), np.var(x), np.mean(x), np.nanstd(x, ddof=1), np.nanmean(x), np.mean(x, where=x < 99)

    def reference(x):
        return [result.astype(np.float16) for result in function(x.astype(np.float64))]

    assert_like_numpy(function, sample(90_000, "float16") + 3, shapes=[shape], reference=reference)


@pytest.mark.parametrize(
    ("source", "words", "same"),
    [
        ("np.nan_to_num(x, copy=False)", "cannot change a Var", "np.nan_to_num(x)"),
        ("np.sort(x, order='age')", "are ignored", "np.sort(x)"),
        ("np.argsort(x, kind='bogus')", "are ignored", "np.argsort(x)"),
        ("np.pad(x, 1, 'edge', constant_values=3)", "constant_values is ignored", "np.pad(x, 1, 'edge')"),
        ("np.zeros_like(x, device='cuda')", "device='cuda' is ignored", "np.zeros_like(x)"),
        ("np.clip(x, 0, 1, min=-1)", "given twice", "np.clip(x, 0, 1)"),
    ],
)
def test_a_doubtful_keyword_warns_and_gives_a_result(source, words, same):
    g, x = vector()
    with pytest.warns(UserWarning, match=words):
        g.output(eval(source, {"np": np, "x": x}), "y")
    values = np.array([2, np.nan, -1], np.float32)
    assert_same(run(g, x=values)[0], eval(same, {"np": np, "x": values}))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x.sum(0, None, x)", "the argument 'out'"),
        ("np.divide(x, x, out=np.zeros_like(x), where=x != 0)", "gb.trace"),
        ("np.ravel(x, 'K')", "no memory layout"),
        ("np.isin(x, [1], invert=n == 1)", "known only when the model runs"),
        ("np.linspace(0, x.sum(), 3, endpoint=n == 1)", "known only when the model runs"),
        ("np.put_along_axis(x, x.argsort(), 0, 0)", r"x.at\[index\].set"),
        ("np.add.at(x, [0], 1)", r"x.at\[index\].add"),
        ("np.strings.istitle(x.astype(str))", "numpy.strings.istitle is not supported"),
        ("np.save('unused.npy', x)", "x.example"),
    ],
)
def test_a_refusal_says_what_to_do(source, words):
    _, x = vector()
    with pytest.raises(gb.UnsupportedError, match=words):
        eval(source, {"np": np, "x": x, "n": x.shape[0]})


def test_a_function_without_advice_gets_the_nearest_name():
    def nanmedians(a): ...

    nanmedians.__module__, (_, x) = "numpy", vector()
    with pytest.raises(gb.UnsupportedError, match=r"nearest that works is np\.nanmedian\."):
        x.__array_function__(nanmedians, (), (x,), {})


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("np.bincount(x)", np.array([1, -1])),
        ("np.nanargmax(x)", np.array([np.nan])),
        ("np.histogram(x)[0]", np.array([np.inf, 0])),
        ("np.unravel_index(x, (2, 2))[0]", np.array([4])),
        ("np.quantile(x, x[0])", np.array([1.5])),
        ("np.convolve(x, np.ones(3, 'f'), 'same')", np.zeros(0, "f")),
    ],
)
def test_the_run_fails_where_numpy_raises(source, values):
    with pytest.raises(ValueError):
        eval(source, {"np": np, "x": values})
    g, x = vector(values.dtype)
    g.output(eval(source, {"np": np, "x": x}), "y")
    with pytest.raises(Exception, match=r"_needs?_"):
        run(g, x=values)
