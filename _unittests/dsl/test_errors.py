"""Each mistake raises at its call, and leaves the builder as it was. A call that might be right is never refused."""

import re

import numpy as np
import pytest
from oracle import snapshot

import graph_builder as gb


@gb.function
def endless(x):
    return endless(x) + 1


@gb.function
def squared(x):
    return x @ x


def setting(opset=18):
    g, leaked = gb.GraphBuilder(opset), []
    x, p = g.input("x", np.float32, ("b", "s", 6)), g.input("p", bool, ())
    g.output(gb.cond(p, lambda: leaked.append(x + 1) or leaked[0], lambda: x), "y")
    return {
        "np": np,
        "gb": gb,
        "op": gb.op,
        "endless": endless,
        "squared": squared,
        "g": g,
        "x": x,
        "p": p,
        "w": g.constant(np.ones((4, 6), np.float32), "w"),
        "i": g.input("i", np.int64, ("b",)),
        "image": g.input("image", np.float32, ("b", 3, 8, 8)),
        "unranked": g.input("unranked", np.float32, None),
        "foreign": gb.GraphBuilder().input("foreign", np.int64, ()),
        "leaked": leaked[0],
    }


MISTAKES = {
    ValueError: {
        "x @ w": "the inner sizes differ, 6 and 4",
        "x + np.ones(5)": "6 and 5 at axis -1 do not broadcast",
        "np.stack([x, w])": "the ranks differ",
        "w.reshape(5, 5)": "24 elements cannot take the shape [5, 5]",
        "w.reshape(-1, 5)": "do not divide by 5",
        "w.reshape(-2, -12)": "negative",
        "x.reshape(7)": "6*b*s elements",
        "x.squeeze(2)": "size 6, not 1",
        "x[::0]": "step cannot be 0",
        "x.with_shape(('b', 's', 7))": "cannot have the shape",
        "np.split(x, 4, 2)": "4 equal parts",
        "np.broadcast_to(w, (3,))": "does not broadcast to",
        "np.einsum('a1,ab->a', w, w)": "made of letters",
        "np.einsum('ab,bc', w, w)": "the sizes of 'b' differ, 6 and 4",
        "op.LSTM(x, np.ones((1, 8, 5)), np.ones((1, 8, 2)))": "W must have the shape [1, 8, 6], not [1, 8, 5]",
        "op.Resize(image, scales=[1, 1, 2, 2], mode='bilinear')": "Did you mean 'linear'?",
        "op.MaxPool(image, kernel_shape=[2, 2], auto_pad='valid')": "Did you mean 'VALID'?",
        "op.ConstantOfShape(i, value=[1, 2])": "must have one element",
        "gb.function(lambda v, *, n: v[:n])(w, n=x.shape[0])": "Pass the size as a positional argument",
        "op.Split(x, [1, 2], axis=2)": "does not split into [1, 2]",
        "op.Conv(image, np.ones((4, 2, 3, 3)))": "channels of X",
        "op.Conv(image, np.ones((4, 1, 3, 3)), group=3)": "do not divide into 3 groups",
        "op.Pad(x, [0] * 6, [1, 2])": "must be a scalar",
        "op.RMSNormalization(x, np.ones(5))": "RMSNormalization: scale has the shape [5]",
        "op.Pad(x, [0] * 6, mode='wrap')": "needs opset 19",
        "op.ScatterND(w, [[0]], np.ones((1, 6)), reduction='max2')": "cannot be 'max2'",
        "op.Gelu(x, approximate='tan')": "Did you mean 'tanh'?",
        "x + foreign": "from another builder",
        "np.concatenate([i, [1, foreign]])": "from another builder",
        "x[:foreign]": "from another builder",
        "op.Add(i, foreign)": "from another builder",
        "g.output(foreign)": "from another builder",
        "leaked + 1": "that is finished",
        "g.output(leaked, 'z')": "that is finished",
        "gb.cond(p, lambda: leaked, lambda: x)": "that is finished",
        "gb.function(lambda v: v + x)(w)": "uses 'x' from outside",
        "endless(x)": "ONNX has no recursion",
        "squared(w)": "the inner sizes differ",
        "x * gb.Dim('other')": "'other' is not known here",
        "op.Relu(x, outputs='y')": "'y' is given twice",
        "op.TopK(x, 1, outputs=['t', 't'])": "'t' is given twice",
        "g.constant(1.0, 'x')": "'x' is given twice",
        "g.input('x', np.float32, (2,))": "'x' is given twice",
        "g.output(x, 'y')": "replace=True",
        "gb.cond(w, lambda: x, lambda: -x)": "one element",
        "gb.while_loop(lambda c: c > 0, lambda c: c - 1, w)": "one element",
        "gb.scan(lambda c, v: (np.concatenate([c, c]), v), w, w)": "must keep its shape",
        "gb.scan(lambda c, v: (c, v), x, (w, np.ones(5)))": "lengths of the scanned inputs differ",
    },
    IndexError: {
        "x.sum(3)": "numpy.sum: axis 3 is out of range for rank 3",
        "op.Softmax(x, axis=-4)": "axis -4 is out of range",
        "x[:, :, 6]": "index 6 is out of range",
        "x[1:, 0, [1, -7]]": "index -7 is out of range",
        "x[:, x.shape[1]]": "index s is out of range",
        "x[0, 0, 0, 0]": "too many indices",
        "x[x]": "an index is an integer",
        "x[..., ...]": "one ellipsis",
        "x[..., np.array([True, False])]": "does not fit",
        "w[np.ones((4, 5), bool)]": "does not fit",
        "w[[0, 1], [0, 1, 2]]": "do not fit together",
        "op.GatherND(w, [[0, 9]])": "index 9 is out of range for axis 1",
        "op.TopK(x, 7)": "k is 7",
    },
    TypeError: {
        "op.Add(x, i)": "one type, not float32 and int64",
        "op.Add(i, 0.5)": "0.5 does not fit int64",
        "op.Sqrt(i)": "cannot be int64",
        "op.Reshape(x, [x.shape[0], g.var('unranked')])": "in a list of integers",
        "x & x": "numpy.bitwise_and: it is not defined for float32 and float32",
        "op.Concat([x, x], axis=0)": "unpack it with *",
        "x / np.sqrt(x.shape[1])": "make it one with g.constant(size)",
        "gb.while_loop(lambda c: None, lambda c: c, w)": "returns nothing",
        "np.split(x, x.shape[0])": "the number of sections must be a Python int",
        "x // 1j": "complex",
        "i**-1": "negative powers",
        "x[1.5]": "an index is an integer",
        "x.sum(1.5)": "an axis is a Python int",
        "x.argmax((0, 1))": "an axis is a Python int",
        "op.Softmax(x, axes=1)": "Did you mean 'axis'?",
        "op.Softmax(x, axis='a')": "must be an int",
        "op.Concat(x, x)": "the attribute 'axis' is missing",
        "op.Add(x)": "the input 'B' is missing",
        "op.Add(x, x, x)": "too many inputs",
        "op.Split(x, axis=2)": "number of parts is not known",
        "gb.ml.Scaler(x, scale=[1.0], ofset=[1.0])": "Did you mean 'offset'?",
        "bool(x)": "gb.cond",
        "len(x)": "no fixed length",
        "3 in w": "known only when the model runs",
        "np.asarray(x)": "no values until the model runs",
        "np.linalg.eig(x)": "use numpy.linalg.eigh",
        "np.add(x, 1, out=x)": "numpy.add is not supported on a Var with the argument 'out'",
        "gb.cond(p, lambda: x * 2, lambda: i + 1)": "the branches give different types",
        "gb.cond(p, lambda: (x, x), lambda: x)": "one structure",
        "gb.cond(p, lambda: {'a': x}, lambda: {'b': x})": "one structure",
        "gb.cond(p, x, x)": "takes functions",
        "gb.fori_loop(0, 3, lambda k, c: c.astype(int), x)": "changes its type",
        "gb.fori_loop(0, 3, lambda k, c: None, x)": "one structure",
        "gb.fori_loop(0, 3.0, lambda k, c: c, x)": "integers",
        "gb.scan(lambda c, v: c, x, x)": "must return a pair",
        "squared(x, x)": "too many positional arguments",
    },
    AttributeError: {"op.Softmaxx(x)": "Did you mean 'Softmax'?", "op.Scaler(x)": "g.ml"},
}


def go_on(names):
    """Builds on, with the constants, sizes and names that a failed call may have left traces of."""
    g, x = names["g"], names["x"]
    g.output(x.reshape(x.shape[1], x.shape[0], 6)[1:] * 2 + 1, "z")
    return snapshot(g)


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        pytest.param(source, error, words, id=source)
        for error, cases in MISTAKES.items()
        for source, words in cases.items()
    ],
)
def test_a_mistake_raises_and_leaves_no_trace(source, error, words):
    names = setting()
    with pytest.raises(error, match=re.escape(words)) as caught:
        eval(source, names)
    assert isinstance(caught.value, gb.GraphBuilderError)
    assert go_on(names) == go_on(setting())


def test_an_error_of_the_users_own_leaves_no_trace_either():
    names = setting()
    with pytest.raises(ZeroDivisionError):
        eval("gb.fori_loop(0, 2, lambda k, c: gb.cond(p, lambda: squared(w[:, :4]), lambda: 1 / 0), w)", names)
    assert go_on(names) == go_on(setting())


@pytest.mark.parametrize(
    "source",
    [
        *("x + x.swapaxes(0, 1)", "x + np.ones((5, 4, 1), 'f')", "x[100, -100]", "x.squeeze(0)", "x.reshape(2, 3)"),
        *("x.reshape(*x.shape[:2], 7)", "x.mT @ w", "np.split(x, 7, 1)[0]", "np.concatenate([x, w[None]])"),
        *("unranked @ w", "unranked.sum(9)", "unranked[0, 0, 0, 0]", "op.TopK(x, 99, axis=1)[0]", "x[i > 0]"),
        *("gb.cond(i > 0, lambda: x, lambda: w)", "op.Pad(x, [0, -3, 0, 0, 0, 0])", "np.broadcast_to(x, (2, 3, 6))"),
    ],
)
def test_a_call_that_might_be_right_is_accepted(source):
    assert eval(source, setting()).dtype == np.float32


def test_an_error_says_what_where_and_with_which_operands():
    g = gb.GraphBuilder()
    q, w = g.input("q", np.float32, ("batch", "seq", 64)), g.constant(np.ones((48, 64), np.float32), "w_k")
    with g.scope("layer3"), g.scope("attention"):
        with pytest.raises(gb.ShapeError) as in_op:
            q @ w
        with pytest.raises(gb.ShapeError) as in_numpy:
            q.mean(3)
    assert str(in_op.value).splitlines() == [
        "MatMul in scope 'layer3/attention': the inner sizes differ, 64 and 48.",
        "  A: q    float32[batch, seq, 64]",
        "  B: w_k  float32[48, 64]",
    ]
    assert str(in_numpy.value).splitlines() == [
        "numpy.mean in scope 'layer3/attention': axis 3 is out of range for rank 3.",
        "  0: q  float32[batch, seq, 64]",
    ]


@pytest.mark.parametrize("name", ["diag", "diagonal", "trace", "diff"])
@pytest.mark.parametrize("factor", [1, 1j])
def test_a_symbolic_size_for_a_plain_integer(name, factor):
    g = gb.GraphBuilder()
    a, n = g.input("a", np.float32, (3, 3)) * factor, g.input("b", np.float32, ("n",)).shape[0]
    with pytest.raises(gb.ShapeError, match=f"^numpy.{name} needs a plain integer") as caught:
        getattr(np, name)(a, n)
    assert "gb.cond" not in str(caught.value)


def test_an_if_in_a_callback_is_the_users_own():
    a = gb.GraphBuilder().input("a", np.float32, ("n", 3))
    with pytest.raises(gb.ShapeError, match=r"Give it to gb\.cond"):
        np.apply_over_axes(lambda x, axis: x.sum(axis) if a.shape[0] > 2 else x, a, [1])
