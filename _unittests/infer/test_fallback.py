import numpy as np
import pytest

import graph_builder as gb


def test_symbols_pass_through_the_inference_of_onnx():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("batch size", "seq", 4))
    doubled = np.concatenate([x, x], 1)
    assert gb.op.QuantizeLinear(doubled, 0.5).shape == ("batch size", "2*seq", 4)


def test_a_refusal_that_is_only_for_a_symbolic_size_does_not_count():
    words = gb.GraphBuilder().input("words", str, ("rows", "columns"))
    assert gb.op.StringNormalizer(words).ndim == 2


def test_a_refusal_that_holds_for_any_size_counts():
    words = gb.GraphBuilder().input("words", str, (2, "columns"))
    with pytest.raises(gb.ShapeError):
        gb.op.StringNormalizer(words)


def test_no_size_is_made_up_beside_an_unknown_rank():
    g = gb.GraphBuilder(23)
    q, k = g.input("q", np.float32, (1, 2, 3, 4)), g.input("k", np.float32, None)
    assert [var.shape for var in gb.op.Attention(q, k, k, outputs=4)] == [None] * 4
    assert gb.op.NonZero(k).ndim == 2
