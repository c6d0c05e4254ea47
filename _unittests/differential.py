"""Runs the lines of `numpy_functions/calls.txt` in NumPy and as models with a symbolic first axis, and compares.

The tests try a few dtypes on each line. `python differential.py [WORD]` tries all dtypes and several opsets on the
lines that have the word in them, which takes minutes.
"""

import ast
import re
import sys
import warnings
from operator import attrgetter
from pathlib import Path

import numpy as np
from like_numpy import DTYPES, assert_sizes_hold, sample
from old_versions import numpy_is_no_oracle
from oracle import runtime

import graph_builder as gb
from graph_builder.dsl.var import apply

_CALLS = Path(__file__).parent / "numpy_functions" / "calls.txt"
LINES = [line for line in _CALLS.read_text().splitlines() if line and line[0] != "#"]
# Of the dtype that is being tried, but for the indices `i` and `k`, the mask `b` and the strings `z`.
SHAPES = {
    **dict.fromkeys("xykb", ("n", 4)),
    **dict.fromkeys("vuiz", ("n",)),
    "t": ("n", 3, 4),
    "q": ("n", "n"),
    "w": ("m",),
    "s": (),
}
_OWN_DTYPES = {"i": "int64", "k": "int64", "b": "bool", "z": "object"}
_TEXTS = ["ab", "", "a b a", "12", " \tÉté. ", "AB", "-3", "ab", " ", "aab.", "日本 b\n"]
_ODD = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1.0, -1.0, 0.5, 2.5])
_TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-10}
NAMES = {"np": np, "sliding_window_view": np.lib.stride_tricks.sliding_window_view}
# `made` calls what NumPy cannot hand over to a Var by itself, as gb.trace does.
NAMES["made"] = lambda name, *args: getattr(np, name)[args[0]] if name in _INDEXED else attrgetter(name)(np)(*args)
_INDEXED = ("r_", "c_", "mgrid", "ogrid")


def _data(letter, dtype, n, odd):
    seed = ord(letter) + n
    shape, rng = [{"n": n, "m": 5}.get(size, size) for size in SHAPES[letter]], np.random.default_rng(seed)
    if letter == "z":
        return np.resize(_TEXTS, n)
    if letter in "ik":
        return rng.integers(0, 4, shape)
    array = sample(shape, _OWN_DTYPES.get(letter, dtype), seed)
    if odd == "extreme" and array.dtype.kind in "iu":
        info = np.iinfo(array.dtype)
        return np.asarray(
            rng.integers(info.min, info.max, shape, array.dtype)
            >> rng.integers(0, 2, shape, array.dtype) * (info.bits // 2 - 2)
        )
    if odd and array.dtype.kind == "f":
        array = np.where(rng.random(shape) < 0.4, rng.choice(_ODD[: 1 if odd == "nan" else None], shape), array)
        return array.astype(dtype)
    return array


def flat(result):
    return [leaf for item in result for leaf in flat(item)] if isinstance(result, (tuple, list)) else [result]


def _in_numpy(source, arrays, n):
    """None where NumPy raises, or is too old."""
    if numpy_is_no_oracle(source, arrays):
        return None
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return [np.asarray(each) for each in flat(eval(source, {**NAMES, **arrays, "n": n}))]
        except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError):
            return None


def assert_same(actual, expected, dtype):
    expected = expected.astype(object) if expected.dtype.kind == "U" else expected
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        tolerance = max(_TOLERANCES[expected.dtype.name], _TOLERANCES.get(dtype, 0))
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def _cases(call, dtype, fixed, extreme):
    """By size and kind of odd values, the results of NumPy, wherever it has some."""
    trials = [(7, None)] + ([] if fixed else [(0, None), (1, None), (2, None), (12, None)])
    if dtype[0] == "f":
        trials += [(7, "nan"), (7 if fixed else 11, "all")]
    trials = [(7, "extreme")] if extreme else trials
    cases = {trial: _in_numpy(call, _arrays(letters_of([call]), dtype, *trial), trial[0]) for trial in trials}
    return {trial: results for trial, results in cases.items() if results is not None}


def letters_of(calls, known=frozenset(SHAPES)):
    return sorted(known & set(re.findall(r"(?<!['\w.])[a-z](?![\w'=])", " ".join(calls))))


def _arrays(letters, dtype, n, odd):
    return {letter: _data(letter, dtype, n, odd) for letter in letters}


def _load(g, optimize):
    return runtime(g.to_onnx(optimize=optimize))


def _compare_in_one_model(cases, dtype, opset, fixed, optimize, load):
    g, letters, n = gb.GraphBuilder(opset), letters_of(cases), 7 if fixed else gb.Dim("n")
    shapes = {each: _data(each, dtype, 7, None).shape if fixed else SHAPES[each] for each in letters}
    inputs = {each: g.input(each, _OWN_DTYPES.get(each, dtype), shapes[each]) for each in letters}
    sized = g.input("sized", bool, (n,))
    names = {**NAMES, **inputs, "n": n, "made": lambda name, *args: apply(sized, name, args)}
    results = [(call, result) for call in cases for result in flat(eval(call, names))]
    outputs = [g.output(result, f"result{index}") for index, (_, result) in enumerate(results)]
    session = load(g, optimize)
    for size, odd in next(iter(cases.values())):
        arrays = _arrays(letters, dtype, size, odd)
        feeds = {name: array.astype(object) if name == "z" else array for name, array in arrays.items()}
        expected, call = [each for by_trial in cases.values() for each in by_trial[size, odd]], "the run"
        try:
            actual = session.run(None, {**feeds, "sized": np.zeros(size, bool)})
            for (call, _), var, found, wanted in zip(results, outputs, actual, expected, strict=True):  # noqa: B007
                assert_same(found, wanted, dtype)
                assert_sizes_hold(var.shape, wanted.shape, {"n": size, "m": 5})
        except Exception as error:
            raise AssertionError(f"{call} with n={size} and odd values {odd}: {error}") from error


def compare(calls, dtype, opset=21, fixed=False, optimize=False, extreme=False, load=_load):
    """Calls that NumPy can do at the same sizes share a model. Returns how many calls were compared."""
    groups = {}
    for call in calls:
        if cases := _cases(call, dtype, fixed, extreme):
            groups.setdefault(tuple(cases), {})[call] = cases
    for group in groups.values():
        _compare_in_one_model(group, dtype, opset, fixed, optimize, load)
    return sum(map(len, groups.values()))


def calls_of(line):
    tree = ast.parse(line, mode="eval").body
    return [ast.unparse(each) for each in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def _failure(calls, setting):
    try:
        compare(calls, *setting)
    except Exception as error:
        return " ".join(f"{type(error).__name__} {error}".split())[:400]


def _sweep(lines, settings):
    for calls in map(calls_of, lines):
        tried = settings if "z" not in letters_of(calls) else [("float32", 21), ("float32", 21, True, True)]
        failed = [setting for setting in tried if _failure(calls, setting)]
        for call in calls:
            found = {setting: failure for setting in failed if (failure := _failure([call], setting))}
            if found:
                where = ", ".join(" ".join(map(str, setting)) for setting in found)
                print(f"{call}: {where}\n    {next(iter(found.values()))}", flush=True)


if __name__ == "__main__":
    _sweep(
        [line for line in LINES if any(word in line for word in sys.argv[1:] or [""])],
        [*((dtype, 21) for dtype in DTYPES), ("float32", 24, False, True), ("float64", 18, True, True), ("int64", 18)],
    )
