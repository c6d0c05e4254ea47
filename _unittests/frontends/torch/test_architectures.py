"""Whole models, converted with free sizes, optimized, and run at other sizes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from oracle import run

import graph_builder as gb

torch, _ = pytest.importorskip("torch"), pytest.importorskip("transformers")
from like_torch import never_exported  # noqa: E402, F401

ARCHITECTURES = runpy.run_path(Path(__file__).parents[3] / "_doc" / "benchmarks" / "architectures.py")


def assert_right_at(g, case, sizes):
    model = gb.optimize(g)
    for batch, length in sizes:
        inputs = case.inputs(batch, length)
        wanted = case.module(**inputs)[0].detach().numpy()
        found = run(model, **{name: each.numpy() for name, each in inputs.items()})[0]
        np.testing.assert_allclose(found, wanted, atol=1e-4 * abs(wanted).max(), strict=True)


@pytest.mark.usefixtures("never_exported")
@pytest.mark.parametrize("name", ARCHITECTURES["SMALL"])
def test_a_module(name):
    case = ARCHITECTURES["small"](name)
    g = gb.from_torch(case.module, (), case.inputs(2, 8), dynamic_shapes=case.free, opset=23)
    assert_right_at(g, case, [(3, 19), (1, 1)])


@pytest.mark.parametrize("name", ["llama", "hubert", "convnextv2"])
def test_a_program(name):
    case = ARCHITECTURES["small"](name)
    free = {key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for key, axes in case.free.items()}
    program = torch.export.export(case.module, (), case.inputs(2, 8), dynamic_shapes=free)
    assert_right_at(gb.from_torch(program), case, [(3, 19), (1, 2)])


@pytest.mark.large
def test_a_model_past_two_gigabytes(tmp_path):
    module = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(9)))
    x = torch.randn(2, 8192)
    g = gb.from_torch(module, x)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize()
    g.save(tmp_path / "large.onnx")
    np.testing.assert_allclose(run(tmp_path / "large.onnx", input=x.numpy())[0], module(x).detach(), atol=1e-5)
