import re
import runpy
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = """\
import numpy as np

import graph_builder as gb

w = np.ones((64, 64), np.float32)
g = gb.GraphBuilder(18)


def by_var(x: gb.Var) -> gb.Var:
    values, indices = gb.op.TopK(g.op.Relu(x), 2, axis=-1)
    return gb.op.LayerNormalization(gb.op.Cast(values, to=np.float32), w[0], epsilon=1e-6)


def by_name(x: str) -> str:
    first, second = g.op.Split(x, axis=1, outputs=2)
    joined = g.op.Concat(g.op.Sub(1, first), second, axis=1)
    return g.ml.Scaler(g.op.ReduceSum(g.op.MatMul(x, w), axes=[1], keepdims=False), offset=[0.5], scale=w[0])


x = g.input("x", np.float32, ("batch", "seq", 64))
keys = np.concatenate([x, x @ w], axis=1)
batch, total, _ = keys.shape
g.output(gb.op.Gelu(keys.reshape(batch, total, 4, 16)[:, -1] * 0.5), "y")
g.output(np.tanh(x) + np.sum(x), "t")
gb.op(g).Range(0, 3, 1)
g.op.Softmaxx(x)  # Softmaxx
gb.op.Reluu(x)  # Reluu
g.ml.Scalar(x)  # Scalar
g.op.Softmax("x", axes=1)  # axes
gb.op.LeakyRelu(x, alfa=0.1)  # alfa
gb.ml.Scaler(x, offsets=[1.0])  # offsets
gb.op.Softmax(x, axis="last")  # axis
gb.op.Concat(x, x)  # axis
"""


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the stub is generated from onnx 1.24")
def test_the_stub_is_fresh(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / ".ci")
    generator = runpy.run_path(str(ROOT / ".ci" / "generate_stubs.py"))
    assert generator["TARGET"].read_text() == generator["stubs"]()


def test_mypy_flags_each_slip_and_nothing_else(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    options = ["--config-file=", "--strict", "--follow-imports=silent", "--ignore-missing-imports"]
    report, _, _ = api.run([*options, f"--cache-dir={tmp_path / 'cache'}", str(script)])
    errors = {int(number): message for number, message in re.findall(r"script\.py:(\d+): error: (.*)", report)}
    slips = {number: line.split("# ")[1] for number, line in enumerate(SCRIPT.splitlines(), 1) if "# " in line}
    assert errors.keys() == slips.keys(), report
    assert all(f'"{word}"' in errors[number] for number, word in slips.items()), report
