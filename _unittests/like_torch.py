"""Compares what `gb.from_torch` gives with PyTorch."""

import numpy as np
import pytest
import torch
from oracle import run
from torch.utils import _pytree

import graph_builder as gb
from graph_builder.frontends.torch import driver
from graph_builder.interop import native


def as_array(item):
    """A complex tensor crosses a model's boundary as pairs of reals."""
    tensor = torch.as_tensor(item, dtype=torch.float64 if type(item) is float else None)
    return native(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).copy()


def cloned(args):
    return _pytree.tree_map_only(torch.Tensor, torch.clone, args)


def assert_runs_like_torch(model, fn, args, rtol=1e-4, atol=1e-5):
    tensors = [leaf for leaf in _pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
    feeds = {value.name: as_array(tensor) for value, tensor in zip(model.graph.input, tensors, strict=True)}
    with torch.no_grad():
        expected = [as_array(leaf) for leaf in _pytree.tree_leaves(fn(*cloned(args))) if leaf is not None]
    for found, wanted in zip(run(model, **feeds), expected, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted)
        else:
            np.testing.assert_allclose(found.astype(np.float64), wanted.astype(np.float64), rtol, atol)


def assert_like_torch(fn, *args, free=None, others=(), opset=21, **tolerances):
    """`free` is `dynamic_shapes`, and `others` has more tuples of arguments. Returns the model."""
    model = gb.from_torch(fn, cloned(args), dynamic_shapes=free, opset=opset).to_onnx()
    for each in (args, *others):
        assert_runs_like_torch(model, fn, each, **tolerances)
    return model


@pytest.fixture(params=["traced", "exported"])
def both_captures(request, monkeypatch):
    """Runs a test as it is, and with every module sent through torch.export."""
    if request.param == "exported":
        monkeypatch.setattr(driver, "capture", lambda *_: None)


@pytest.fixture
def never_exported(monkeypatch):
    monkeypatch.setattr(torch.export, "export", None)
