import numpy as np
import pytest
from like_numpy import sample
from onnx.reference import ReferenceEvaluator
from oracle import run

import graph_builder as gb
from graph_builder.dims import substitute


@pytest.mark.parametrize(("op_type", "gates", "outputs"), [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)])
@pytest.mark.parametrize(("layout", "direction"), [(0, "bidirectional"), (1, "forward")])
def test_the_sizes_are_those_of_a_run(op_type, gates, outputs, layout, direction):
    g, count = gb.GraphBuilder(18), 1 + (direction == "bidirectional")
    x = g.input("x", np.float32, ("a", "b", 3))
    weights = sample((count, gates * 7, 3)), sample((count, gates * 7, 7)), sample((count, gates * 14))
    results = getattr(gb.op, op_type)(x, *weights, hidden_size=7, layout=layout, direction=direction, outputs=outputs)
    shapes = [tuple(substitute(size, {"a": 4, "b": 5}) for size in g.output(var).shape) for var in results]
    feeds = {"x": sample((4, 5, 3))}
    # onnxruntime does not run the layout that has the batch first.
    found = ReferenceEvaluator(g.to_onnx()).run(None, feeds) if layout else run(g, **feeds)
    assert shapes == [array.shape for array in found]
