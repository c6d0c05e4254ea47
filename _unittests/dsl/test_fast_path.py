"""The fast path of NumPy's spelling writes what the plain path writes."""

import subprocess
import sys

import numpy as np
import pytest

import graph_builder as gb
from graph_builder.dsl.fast_path import OPERATORS
from graph_builder.dsl.var import apply


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPERATORS)
def test_both_paths_write_the_same_model(name, dtype):
    ufunc = getattr(np, name)

    def build(call):
        g = gb.GraphBuilder()
        x = g.input("x", dtype, (3, 3))
        others = [x, np.eye(3, dtype=dtype), np.eye(3, dtype=int)] + [0.1, -3, 1e300, 2**40 + 1] * (name != "matmul")
        calls = [(x,)] if ufunc.nin == 1 else [pair for other in others for pair in ((x, other), (other, x))]
        for index, operands in enumerate(calls):
            g.output(call(x, operands), f"y{index}")
        return g.to_onnx()

    assert build(lambda x, operands: ufunc(*operands)) == build(lambda x, operands: apply(x, name, operands))


def test_a_layer_loads_few_of_numpys_modules():
    code = """if True:
        import sys, numpy as np, graph_builder as gb
        def loaded(): return sum(name.startswith("graph_builder.numpy.") for name in sys.modules)
        x = gb.GraphBuilder().input("x", np.float32, ("n", 2))
        np.exp(x @ np.eye(2, dtype="f") + 1)
        assert loaded() == 0
        (x > 0).reshape(-1)
        assert 0 < loaded() < 13, loaded()
    """
    subprocess.run([sys.executable, "-c", code], check=True)
