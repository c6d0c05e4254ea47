"""NumPy as the oracle for gb.trace: a function runs on arrays, and is traced once and run at two sizes."""

import math
import textwrap

import numpy as np
from like_numpy import assert_same, in_numpy, listed, sample
from oracle import run

import graph_builder as gb


def build(function, least=None, opset=21):
    """The function gets the floats `x[n, 4]` and the indices `i[n]`, which lie between -4 and 3."""
    g = gb.GraphBuilder(opset)
    x, i = g.input("x", np.float32, ("n", 4)), g.input("i", np.int64, ("n",))
    if least:
        g.assume(x.shape[0] >= least)
    for index, result in enumerate(listed(gb.trace(function)(x, i))):
        g.output(result, f"y{index}")
    return g


def assert_traces(function, sizes=(5, 8), least=None, opset=21, reference=None):
    model = build(function, least, opset).to_onnx()
    for n in sizes:
        x, i = sample((n, 4), seed=n), sample((n,), "int64", n) % 8 - 4
        expected = in_numpy(reference or function, x.copy(), i.copy())
        for found, wanted in zip(run(model, x=x, i=i), expected, strict=True):
            assert_same(found, wanted)


def compiled(body):
    """A function of `x` and `i` that has no source file. Unless it says otherwise, it returns `x`."""
    lines = textwrap.indent(textwrap.dedent(body).strip() + "\nreturn x", "    ")
    exec(f"def function(x, i):\n{lines}", names := {"np": np, "math": math, "gb": gb})
    return names["function"]
