"""A Python object that a traced condition chooses is used as it would be in each run."""

import enum

import numpy as np
import pytest
from like_numpy import assert_same, in_numpy
from oracle import run
from traced_like_numpy import build, compiled

import graph_builder as gb


class Side(enum.Enum):
    LEFT, RIGHT, BOTH = 1, 2, 3


class Gain:
    def __init__(self, factor):
        self.factor = factor


class Result(tuple):
    def __new__(cls, value, *, unit):
        made = super().__new__(cls, (value,))
        vars(made)["unit"] = unit
        return made


def side_of(x):
    if x[0, 0] > 0:
        return Side.LEFT
    return Side.RIGHT if x[0, 1] > 0 else Side.BOTH


def first_or_none(x):
    return x[0] if len(x) > 3 and x[0, 0] > 0 else None


def function_of(body):
    function = compiled(body)
    function.__globals__.update(globals(), LOW=Gain(2), HIGH=Gain(3))
    return function


def assert_on_all_paths(function):
    model = build(function).to_onnx(optimize=True)
    for n in (2, 5):
        for signs in np.ndindex(2, 2, 2):
            x, i = np.arange(1, 4 * n + 1, dtype=np.float32).reshape(n, 4), np.arange(n) % 4
            x[0, :3] *= 1 - 2 * np.float32(signs)
            for found, wanted in zip(run(model, x=x, i=i), in_numpy(function, x.copy(), i.copy()), strict=True):
                assert_same(found, wanted)


@pytest.mark.parametrize(
    "body",
    [
        "f = np.max if x[0, 0] > 0 else np.min; return f(x, axis=0) + f(x)",
        "return {'a': np.abs, 'b': np.negative}['a' if len(x) > 3 else 'b'](x)",
        "x[:, 1 : -1 if len(x) % 2 else None] *= 2",
        "end = None if x[0, 0] > 0 else 2\nreturn x[:end].sum()",
        "s = side_of(x)\nif s == Side.LEFT: return x\nif s is Side.BOTH: x += 1\nreturn x * s.value",
        "return x * (side_of(x) in (Side.LEFT, Side.BOTH)), len(side_of(x).name)",
        "row = first_or_none(x)\nif row is not None and row[1] > 0: row *= 2",
        "row = first_or_none(x); return isinstance(row, np.ndarray), x[1] if row is None else row",
        "gain = LOW if x[0, 0] > 0 else HIGH; return x * gain.factor, gain is LOW",
        "return np.pad(x, 1, 'edge' if x[0, 0] > 0 else 'wrap' if x[0, 1] > 0 else 'constant')",
        "items = (x,) if x[0, 0] > 0 else (x, -x, x * 2); return np.concatenate(items).sum(0), len(items)",
        "text = 'a' if x[0, 0] > 0 else ''\ntext += 'bb' if x[0, 1] > 0 else ''\nreturn len(text) if text else -1",
        "g = Gain(np.abs if x[0, 0] > 0 else np.square); return g.factor(x)",
        "f = np.abs if x[0, 0] > 0 else np.square\nfor k in range(len(x)): x[k] = f(x[k] - 2)",
        "mode = 'a' if x[0, 0] > 0 else 'b'\nif x[0, 1] > 0: mode = 'c'\nreturn mode == 'a', mode == 'b', mode == 'c'",
        "key = 'a' if x[0, 0] > 0 else 'b'\ntry: return {'a': x}[key]\nexcept KeyError: return -x",
        "total = 0.0\nif x[0, 0] > 0: total += x.sum(0)\nreturn x + total, np.ndim(total)",
        "y = x.astype(np.int32) if len(x) > 3 else x[0]; return (y * 2).sum().astype(float)",
        "r = Result(x.sum(), unit=x.max()) if x[0, 0] > 0 else Result(x.min(), unit=-x.max()); return r[0], r.unit",
        "for k, f in enumerate((np.abs if x[0, 0] > 0 else np.negative, np.sin)): x[k] = f(x[k])",
        "return [f(x) for f in (np.abs if x[0, 0] > 0 else np.negative, np.sin)]",
        "f = {'a': np.abs}.get('a' if x[0, 0] > 0 else 'b')\nif f: return f(x)\nreturn -x",
        "with np.errstate(all='ignore'): x = (np.abs if x[0, 0] > 0 else np.negative)(x)",
        "return np.apply_along_axis(lambda r: np.zeros(2, 'f') if r[0] > 0 else (r[1], r[2]), 1, x)",
    ],
)
def test_it_is_used_as_in_each_run(body):
    assert_on_all_paths(function_of(body))


def test_a_check_fails_with_the_message_that_was_chosen():
    g = build(
        compiled("what = 'large' if x.max() > 9 else 'small'\nif abs(x).max() > 9: raise ValueError(f'too {what}')")
    )
    for value, word in ((10, "large"), (-10, "small")):
        with pytest.raises(gb.RunError, match=f"too.{word}"):
            g.run({"x": np.full((1, 4), value, np.float32), "i": np.zeros(1, np.int64)})


def test_choices_in_a_row_cost_no_more_than_their_sum():
    def size(count):
        body = "\n".join(f"x = (np.sin if x[0, {k % 4}] > 0 else np.cos)(x)" for k in range(count))
        return build(compiled(body)).to_onnx().ByteSize()

    assert size(12) < 4 * size(4)


@pytest.mark.parametrize("use", ["return y", "x *= 2; x += y + 1", "return str.upper(*[y]) == 'A'"])
def test_where_it_cannot_be_split_the_error_names_both_lines(use):
    with pytest.raises(gb.UnsupportedError, match=r"(?s)'y' is .*<string>:2.*<string>:3"):
        build(compiled(f"if x[0, 0] > 0: y = 'a'\nelse: y = x\n{use}"))


def test_an_empty_short_cut_takes_the_dtype_of_other_results():
    g = build(compiled("if len(x) == 0: return np.empty((0, 4))\nreturn x * 2"))
    for n in (0, 3):
        x = np.ones((n, 4), np.float32)
        assert_same(*run(g, x=x, i=np.arange(n)), x * 2)


def test_an_empty_short_cut_of_another_rank_fails_the_runs_that_use_it():
    function = compiled("y = np.empty(0) if len(x) == 0 else x * 2\nreturn y.ndim + x")
    assert_on_all_paths(function)
    with pytest.raises(gb.RunError, match="empty"):
        build(function).run({"x": np.ones((0, 4), np.float32), "i": np.arange(0)})


def test_a_tuple_with_attributes_is_returned_with_vars_for_them():
    g = gb.GraphBuilder()
    result = gb.trace(lambda x: Result(x.sum(), unit=x.max() * 2))(g.input("x", np.float32, ("n",)))
    g.output(result[0] + result.unit, "y")
    assert g.run({"x": np.float32([1, 2])})["y"] == 7
