import numpy as np
import pytest
from oracle import VALID, read_case

import graph_builder as gb
from graph_builder.serde import writer


def assert_same_both_ways(g, monkeypatch):
    fast = g.to_onnx(optimize=False).SerializeToString()
    with monkeypatch.context() as patch:
        patch.setattr(writer, "Wire", lambda *arguments: None)
        assert fast == g.to_onnx(optimize=False).SerializeToString()


@pytest.mark.parametrize("stem", ["v", "größe", "名" * 50, "n" * 120, "n" * 127, "n" * 20_000], ids=len)
def test_the_fast_path_writes_the_bytes_of_the_plain_one(stem, monkeypatch):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (stem, 4))
    for index in range(12):
        x = gb.op.Clip(gb.op.LeakyRelu(x, alpha=0.5, outputs=[f"{stem}{index}"]), None, 3.0).T
        if index % 5 == 0:
            with g.scope("block"):
                x = gb.cond(x.sum() > 0, lambda x=x: -abs(x), lambda x=x: x)
            g.set_shape(x.name, x.shape)
    g.output(x, "y")
    assert_same_both_ways(g, monkeypatch)


def test_scopes_metadata_and_other_domains(monkeypatch):
    g = gb.GraphBuilder(18)
    x = gb.op.Neg(gb.op.Neg(g.input("x", np.float32, (2, 2))))
    for index in range(12):
        with g.scope(f"layer{index // 2}" * (index % 3 + 1) ** 3):
            x = gb.ml.Binarizer(gb.op.Neg(gb.op.Neg(x)), threshold=0.5)
            x.value.producer.metadata.update({"größe": "é" * 20 * index} if index % 2 else {})
    g.output(x, "y")
    assert_same_both_ways(g, monkeypatch)


def test_metadata_that_is_no_string_is_refused():
    g = gb.GraphBuilder()
    y = g.output(gb.op.Neg(gb.op.Neg(g.input("x", np.float32, (2,)))))
    y.value.producer.metadata["depth"] = 3
    with pytest.raises(gb.GraphError, match="strings only"):
        g.to_onnx()


def test_more_nodes_than_one_stretch(monkeypatch):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (2,))
    for _ in range(9000):
        x = gb.op.Neg(x)
    g.output(x, "y")
    assert_same_both_ways(g, monkeypatch)


def test_loaded_models(monkeypatch):
    for path in VALID:
        assert_same_both_ways(gb.load(read_case(path)), monkeypatch)
