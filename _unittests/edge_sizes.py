"""Runs NumPy's calls with each size at 0, and with sizes that do not fit each other.

Where NumPy has a result the model must give it. Where NumPy raises, building or running must fail.
`python edge_sizes.py [WORD]` tries more dtypes and opsets than the tests do, on the calls that have the word in them.
"""

import operator
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.special
from differential import LINES, NAMES, SHAPES, assert_same, calls_of, flat, letters_of
from like_numpy import sample
from old_versions import numpy_is_no_oracle
from oracle import session

import graph_builder as gb
from graph_builder.dsl.var import apply

_MORE = (Path(__file__).parent / "numpy_functions" / "edge_calls.txt").read_text().splitlines()
CALLS = list(dict.fromkeys(call for line in (*LINES, *_MORE) if line and line[0] != "#" for call in calls_of(line)))
_SHAPES = {**SHAPES, "p": ("n", 3, 3), "sized": ("n",)}
_USUAL = {"n": 5, "m": 6, 3: 3, 4: 4}


def _changed(write, array, *args):
    def on_copy(array, *args):
        array = array.copy()
        write(array, *args)
        return array

    return (gb.trace(on_copy) if isinstance(array, gb.Var) else on_copy)(array, *args)


_NAMES = {
    **NAMES,
    "special": scipy.special,
    "changed": _changed,
    "setitem": lambda a, key, value: a.__setitem__(key, value),
    "iadd": operator.iadd,
    "parts": lambda z: (z.real, z.imag),
}


def _array(letter, shape, dtype):
    rng = np.random.default_rng(ord(letter[0]))
    if letter == "z":
        return np.resize(["ab", "", "a b", "12", " É."], shape)
    if letter in ("i", "k"):
        return rng.integers(0, 4, shape)
    array = sample(shape, "bool" if letter in ("b", "sized") else dtype, ord(letter[0]))
    return (array @ array.mT + np.eye(shape[-1])).astype(dtype) if letter == "p" and shape[1] == shape[2] else array


def _trials(letters, independent):
    """Shapes by letter: the usual ones, each size at 0 everywhere, and each single axis at a size of its own."""

    def shapes(sizes):
        return {letter: tuple(sizes[size] for size in _SHAPES[letter]) for letter in letters}

    used = dict.fromkeys(size for letter in letters for size in _SHAPES[letter])
    usual = shapes(_USUAL)
    trials = [usual, *(shapes({**_USUAL, size: 0}) for size in used), shapes(dict.fromkeys(_USUAL, 0))]
    for letter in letters if independent else ():
        for axis, size in enumerate(shape := usual[letter]):
            trials += [{**usual, letter: (*shape[:axis], own, *shape[axis + 1 :])} for own in (0, 1, size + 1)]
    return [trial for index, trial in enumerate(trials) if trial not in trials[:index]]


def _in_numpy(call, arrays):
    n = len(arrays.get("sized", ()))
    try:
        return [np.asarray(each) for each in flat(eval(call, {**_NAMES, **arrays, "n": n, "xp": np}))]
    except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError, RuntimeError):
        return None


def _built(call, arrays, shapes, opset, optimize):
    g = gb.GraphBuilder(opset)
    inputs = {key: g.input(key, object if key == "z" else arrays[key].dtype, shapes[key]) for key in arrays}
    anchor = next(iter(inputs.values()))
    names = {**_NAMES, **inputs, "made": lambda name, *args: apply(anchor, name, args)}
    names["n"] = inputs["sized"].shape[0] if "sized" in inputs else None
    names["xp"] = anchor.__array_namespace__() if "xp." in call else None
    for index, result in enumerate(flat(eval(call, names))):
        g.output(result, f"result{index}")
    return g.to_onnx(optimize=optimize)


def _declared(letters, how):
    def size(letter, axis, name):
        return f"size_{name}" if how == "shared" else f"{letter}_{axis}"

    return {letter: [size(letter, *each) for each in enumerate(_SHAPES[letter])] for letter in letters}


def _differences(call, how, dtype, opset, optimize, open_session):
    letters = letters_of([call], _SHAPES.keys() | {"n"})
    letters = ["sized" if letter == "n" else letter for letter in letters]
    model = runtime = None
    for shapes in _trials(letters, how == "independent"):
        arrays = {letter: _array(letter, shape, dtype) for letter, shape in shapes.items()}
        if numpy_is_no_oracle(call, arrays):
            continue
        expected = _in_numpy(call, arrays)
        try:
            if how == "fixed" or model is None:
                declared = shapes if how == "fixed" else _declared(letters, how)
                model, runtime = _built(call, arrays, declared, opset, optimize), None
        except gb.GraphBuilderError as error:
            if how != "fixed":  # some functions need fixed sizes, and say so
                return
            if expected is not None:
                yield f"{shapes}: refused: {error}"
            continue
        try:
            runtime = runtime or open_session(model)
            actual = runtime.run(None, {key: x.astype(object) if key == "z" else x for key, x in arrays.items()})
        except Exception as error:
            if expected is not None:
                yield f"{shapes}: fails: {str(error)[-150:]}"
            continue
        if expected is None:
            yield f"{shapes}: gives a result where NumPy raises"
            continue
        try:
            for found, wanted in zip(actual, expected, strict=True):
                assert_same(found, wanted, dtype)
        except AssertionError as error:
            yield f"{shapes}: differs: {error}"


def differences(call, how, dtype="float64", opset=21, optimize=False, open_session=lambda model: session(model, True)):
    """`how` declares the sizes: "fixed", "shared" between the operands, or "independent" for each axis."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [" ".join(each.split())[:300] for each in _differences(call, how, dtype, opset, optimize, open_session)]


if __name__ == "__main__":
    for each in (call for call in CALLS if any(word in call for word in sys.argv[1:] or [""])):
        for setting in [("float64", 21), ("float32", 23, True), ("int64", 17), ("uint8", 18)]:
            for declaration in ("fixed", "shared", "independent"):
                for difference in differences(each, declaration, *setting)[:1]:
                    print(each, declaration, *setting, difference, flush=True)
