"""Other people's code, traced as it is installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from traced_like_numpy import assert_traces, build

import graph_builder as gb

pytest.importorskip("scipy")


@pytest.mark.parametrize("setting", [{}, {"SCIPY_ARRAY_API": "1"}], ids=["numpy", "array api"])
def test_scipy_scikit_learn_and_einops_take_a_free_batch(setting):
    pytest.importorskip("einops")
    pytest.importorskip("sklearn", minversion="1.9")
    script = Path(__file__).with_name("traced_libraries.py")
    environment = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"}
    environment |= {**setting, "PYTHONPATH": os.pathsep.join(map(str, script.parents[1:3]))}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr


def test_compiled_code_is_refused_by_name():
    from scipy import linalg, spatial, special

    for name, function in {
        "Delaunay": lambda x: spatial.Delaunay(x),
        "drotg": lambda x: linalg.blas.drotg(x[0, 0], x[0, 1]),
        "struve": lambda x: special.struve(1, x),
    }.items():
        with pytest.raises(gb.UnsupportedError, match=f"{name}.* is compiled code"):
            build(lambda x, i, function=function: function(x))


def test_compiled_code_does_not_read_a_plain_array_that_was_written_to():
    from scipy import linalg

    def function(x, i):
        plain = np.zeros(4)
        plain[:] = x[0]
        return linalg.blas.drot(plain, plain, 1.0, 0.0)

    with pytest.raises(gb.UnsupportedError, match="drot"):
        build(function)


def test_compiled_code_takes_and_overwrites_a_traced_array_of_constants():
    from scipy import linalg

    def function(x, i):
        known = np.full_like(x[0], 2, np.float64)
        linalg.blas.dscal(3.0, known)
        return x * known

    assert_traces(function)


def test_the_guide_runs_as_it_is_written():
    pytest.importorskip("sklearn")
    guide, names = (Path(__file__).parents[2] / "_doc" / "libraries.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(code, names)
    x = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    np.testing.assert_allclose(names["g"].run({"x": x})["kernel"], names["rbf_kernel"](x), 1e-5)
    with pytest.raises(gb.RunError, match="contains NaN"):
        names["g"].run({"x": x * np.nan})
