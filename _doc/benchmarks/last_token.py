"""SmolLM2-135M reads a prompt of 128 tokens, as it was exported and with logits for the last token only, as in the
[recipe](recipes/generating.md). onnxruntime has its optimizations on and one thread. The two take turns, and the
best of five rounds counts.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from harness import cpu_seconds, table
from models import folder

import graph_builder as gb


def report() -> str:
    original = folder("published") / "smollm.onnx"
    feeds = dict(np.load(original.with_suffix(".test.0.npz")))
    g = gb.load(original)
    head = g.graph.outputs[0].producer
    assert head is not None and head.inputs[0] is not None
    hidden = g.var(head.inputs[0].name)
    g.replace(hidden, hidden[:, -1:])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as scratch:
        g.save(Path(scratch, "last.onnx"))
        sessions = [onnxruntime.InferenceSession(path, options) for path in (original, Path(scratch, "last.onnx"))]
        every, last = (each.run(["logits"], feeds)[0] for each in sessions)
        np.testing.assert_allclose(last, every[:, -1:], atol=1e-3)
        before, after = np.min(
            [[cpu_seconds(partial(each.run, None, feeds)) for each in sessions] for _ in range(5)], axis=0
        )
    row = [f"{before * 1e3:.0f}", f"{after * 1e3:.0f}", f"{after / before:.2f}"]
    return table(["every token, ms", "the last, ms", "ratio"], [row])
