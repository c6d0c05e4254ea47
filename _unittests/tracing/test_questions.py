"""What libraries ask about an array or a size has NumPy's answer."""

import logging
from collections import abc

import numpy as np
import pytest
from traced_like_numpy import assert_traces, build, compiled

import graph_builder as gb

ARRAYS = "x x[1:] x[::2] x[1::2] x[:,0] x[:,1] x.T x[::-1] x[:2] x[2:] x.copy() x.ravel()[3:] x[0,0] i x[:0]".split()
KNOWN = [
    "np.may_share_memory(x, x), np.may_share_memory(x, x + 1), np.shares_memory(x, np.zeros(3))",
    "np.may_share_memory(x, [1]), np.may_share_memory(np.asarray(x, np.float64), x)",
    "np.ma.isMaskedArray(x), np.ma.isMA(x), np.ma.is_masked(x), np.ma.getmask(x) is np.ma.nomask",
    "np.iterable(x), np.iterable(x.sum()), np.iterable(len(x)), np.iterable(np.asarray(x.sum()))",
    "[x.flags[name] for name in 'ALIGNED A W C_CONTIGUOUS WRITEBACKIFCOPY BEHAVED CARRAY'.split()]",
    "(x + 1).flags.owndata, x[1:].flags.owndata, x[:, 0].flags.aligned, x[0].flags.fortran, x[0].flags.forc",
    "[hasattr(each, name) for each in (x, x.sum(), len(x), float(x[0, 0])) for name in names]",
    "[getattr(each, name, None) is None for each in (x, len(x)) for name in 'name value values origin ndim'.split()]",
    "[isinstance(a, b) for a in (x, x.sum(), len(x)) for b in (abc.Iterable, abc.Sized, abc.Hashable, int | float)]",
    "np.broadcast(x, x[0]).shape == x.shape, np.finfo(x.sum()).bits == 32, x.__len__() == len(i)",
    "math.isnan(len(x)), math.isinf(x.size), math.isfinite(len(x)), np.isnan(len(x)), np.isfinite(i[0])",
    "len(set([x.shape, (x + 1).shape])) == 1, len(set([len(x), len(i), len(x) + 1])) == 2",
    "isinstance(set([len(x)]), set), type(frozenset([len(x)])) is frozenset, set([len(x)]) == set([len(i)])",
    "'%d rows' % len(x), '%5.2f%% of %s' % (x.sum(), 'x'), '%(n)d' % {'n': len(x)}, '%*d' % (3, len(x))",
    "f'{len(x):d} {x.mean():.3f}', '{:>4}'.format(len(x)), str(x.shape), repr(x), np.array2string(x)",
]
NAMES = "__len__ __iter__ __index__ shape dtype tobytes name value read write at index type __name__ real".split()


@pytest.mark.parametrize("source", KNOWN)
def test_it_is_answered_while_the_model_is_built(source):
    answers = []
    function = compiled(f"names = {NAMES}\nanswers.append([bool(a) for a in gb.tree.leaves([{source}])])")
    function.__globals__.update(answers=answers, abc=abc)
    build(function)
    function(np.ones((5, 4), np.float32), np.arange(5))
    assert [each is True for each in answers[0]] == answers[1]
    assert {type(each) for each in answers[0]} == {bool}


@pytest.mark.parametrize("function", ["may_share_memory", "shares_memory"])
def test_views_overlap_as_in_numpy(function):
    pairs = ", ".join(f"np.{function}({a}, {b})" for at, a in enumerate(ARRAYS) for b in ARRAYS[at % 3 :: 3])
    assert_traces(compiled(f"return np.array([{pairs}])"), sizes=(1, 2, 5))


def test_views_of_a_plain_array_overlap_after_it_was_written_to():
    body = "a = np.zeros(8); b, c, d = a[:4], a[4:], a[3:5]; b[:] = x[0]"
    assert_traces(compiled(f"{body}\nreturn np.array([np.shares_memory(b, c), np.shares_memory(c, d)])"))


@pytest.mark.parametrize(
    "source",
    [
        "return len(set([len(x), 5, 8])), len(set([x.shape, (5, 4)])), len(set([i[0], i[1], i[2]]))",
        "seen = set(); seen.add(x.shape); seen.add((x * 2).shape); return len(seen), seen.pop()[0]",
        "cache = {}; cache[x.shape] = x * 2; return cache[x.shape], cache.get((x + 1).shape), len(cache)",
        "return dict(zip([len(x), len(x) + 1], [x, -x]))[len(i)], (4, 5, 6, 7)[i[0]]",
        "counts = {}\nfor a in (x, i): counts[len(a)] = counts.get(len(a), 0) + 1\nreturn counts[len(x)]",
        "return set([len(x)]) == {5}, set([len(x)]) <= {5, 6}, max(set([len(x), len(x) + 1]))",
    ],
)
def test_sets_and_dicts_take_traced_keys(source):
    assert_traces(compiled(source))


def test_a_cache_from_outside_keeps_no_traced_key():
    cache = {}
    build(lambda x, i: cache.setdefault(x.shape, x))
    assert cache == {}


@pytest.mark.parametrize("source", ["len(str(len(x)))", "f'{len(x)}' == '5'", "int('%d' % len(x))", "{5: 1}[len(x)]"])
def test_what_only_the_run_decides_is_not_answered(source):
    with pytest.raises(gb.GraphBuilderError):
        build(compiled(f"return x * ({source})"))


def test_a_size_can_be_logged(caplog):
    build(lambda x, i: logging.getLogger("rows").warning("%d rows of %d", *x.shape) or x)
    assert caplog.messages == ["n rows of 4"]


def test_a_refusal_that_a_library_wraps_comes_out_as_it_was():
    with pytest.raises(gb.UnsupportedError, match="tobytes"):
        build(compiled("try: x.tobytes()\nexcept Exception as error: raise ValueError('no') from error"))


@pytest.mark.parametrize("function", ["cbrt", "sinc", "arctan", "expm1"])
def test_a_composite_is_assigned_through_a_mask(function):
    assert_traces(compiled(f"x[x > 0] = np.{function}(x[x > 0])"))


def test_squeeze_keeps_a_symbolic_axis_and_the_run_fails_where_numpy_would_remove_it():
    function = compiled("return x[:, :1].squeeze()")
    assert_traces(function, sizes=(0, 2, 5))
    with pytest.raises(gb.RunError, match="squeeze"):
        build(function).run({"x": np.ones((1, 4), np.float32), "i": np.zeros(1, np.int64)})


def test_an_object_gives_numpy_its_traced_array():
    class Wrapper:
        def __init__(self, array):
            self.array = array

        def __array__(self, dtype=None, copy=None):
            return self.array.__array__()

    assert_traces(lambda x, i: (np.asarray(Wrapper(x)) * 2, np.sum(Wrapper(x))))


def test_numbers_do_not_become_an_array_of_objects_which_would_be_strings():
    with pytest.raises(gb.UnsupportedError, match="objects"):
        build(compiled("return x.astype(object) + x.astype(object)"))


def test_vectorize_takes_keywords_and_exclusions():
    assert_traces(compiled("return np.vectorize(lambda a, b, c: a * b + c[1], excluded=['c'])(x, b=x[0], c=[2, 3])"))


def test_math_and_cmath_take_traced_numbers():
    body = "import cmath; z = complex(x[0, 0], 1)"
    assert_traces(compiled(f"{body}\nreturn math.lgamma(len(x)), *math.frexp(len(x)), cmath.phase(cmath.exp(z))"))


def test_an_integer_is_compared_by_the_range_of_its_dtype():
    assert_traces(compiled("if int(i.astype(np.uint8).min()) < 0: x.tobytes()\nif int(i[0]) < 0: x += 1"))


def test_a_handler_for_an_invalid_result_is_replaced_by_a_check():
    function = compiled("try:\n  with np.errstate(divide='raise'): return 1 / x\nexcept FloatingPointError: pass")
    g, i = build(function), np.arange(1)
    np.testing.assert_array_equal(g.run({"x": np.full((1, 4), 2, np.float32), "i": i})["y0"], 0.5)
    with pytest.raises(gb.RunError, match=r"finite|divide"):
        g.run({"x": np.zeros((1, 4), np.float32), "i": i})


def test_fromiter_takes_a_symbolic_count():
    assert_traces(compiled("return np.fromiter((row.max() for row in x), np.float64, count=len(x))"))


@pytest.mark.parametrize(
    "body",
    [
        "return np.vectorize(lambda a, b: (a * b, a.max()), signature='(n),()->(n),()')(x, x[:2, :1])",
        "z = x.view(np.complex64); z *= 1j; return x, z.view(np.float32)",
        "k = (i * 1001).astype(np.int16)[:, None].repeat(4, 1); k.view(np.uint8)[:, 1] += 1; return k.view(np.int64)",
        "for row, gain in zip(x, [2.0] * len(x)): row *= gain\nreturn x, np.array((3,) * (len(x) - 2))",
        "return np.round(x * 99, len(x) - 6), np.round(i * 37, i[0])",
        "last = np.array([None])\nfor row in x: last = row * 2",
    ],
)
def test_idioms_of_libraries(body):
    assert_traces(compiled(body))


@pytest.mark.parametrize(
    ("body", "bad", "message"),
    [
        ("return np.asarray_chkfinite(x)", np.nan, "infs or NaNs"),
        ("with np.errstate(invalid='raise'): return np.sqrt(x), x / 0", -1, "invalid value encountered in sqrt"),
        ("with np.errstate(divide='raise'): return np.log(x), np.exp(x * 999)", 0, "divide by zero"),
        ("with np.errstate(over='raise'): x *= x", 1e30, "overflow"),
        ("return np.vectorize(lambda v: 0 if v < 0 else v)(x)", -1, "otypes"),
        ("return np.vectorize(lambda v: max(0, v))(x)", -1, "otypes"),
    ],
)
def test_the_run_fails_where_numpy_raises_or_changes_its_dtype(body, bad, message):
    g, feeds = build(compiled(body)), {"x": np.full((2, 4), 0.5, np.float32), "i": np.arange(2)}
    g.run(feeds)
    feeds["x"][0, 0] = bad
    with pytest.raises(gb.RunError, match=message):
        g.run(feeds)
