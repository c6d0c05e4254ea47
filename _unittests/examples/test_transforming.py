import re
from pathlib import Path

import numpy as np
import pytest
import train_digits

import graph_builder as gb


def test_the_guide_runs():
    guide, names = (Path(__file__).parents[2] / "_doc" / "transforms.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(code, names)
    assert names["image"].shape[0] == gb.Dim("batch")


def test_onnxruntime_alone_learns_the_digits(tmp_path):
    train_digits.training_step().save(tmp_path / "step.onnx")
    assert train_digits.train(tmp_path / "step.onnx") > 0.95


def test_the_picture_is_bright_where_the_model_looks(tmp_path):
    image = pytest.importorskip("PIL.Image")
    import saliency

    g = gb.GraphBuilder()
    g.output(g.input("pixels", np.float32, (1, 3, 224, 224))[:, :, :50, :50].mean(axis=(2, 3)), "scores")
    g.save(tmp_path / "corner.onnx")
    saliency.main(str(tmp_path / "picture.png"), tmp_path / "corner.onnx")
    heat = np.asarray(image.open(tmp_path / "picture.png"))[:, 224:]
    assert heat[:50, :50].min() > 250
    assert not heat[50:].any()
