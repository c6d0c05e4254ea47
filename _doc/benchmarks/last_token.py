"""SmolLM2-135M reads a prompt of 128 tokens, before and after the [recipe](recipes/generating.md) changes it."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_seconds, session
from models import feeds, folder
from reports import Report

import graph_builder as gb


def report() -> Report:
    original = folder("published") / "smollm.onnx"
    prompt = feeds(original, "test")[0]
    g = gb.load(original)
    head = g.graph.outputs[0].producer
    assert head is not None and head.inputs[0] is not None
    hidden = g.var(head.inputs[0].name)
    g.replace(hidden, hidden[:, -1:])
    with tempfile.TemporaryDirectory() as scratch:
        g.save(Path(scratch, "last.onnx"))
        sessions = [session(path) for path in (original, Path(scratch, "last.onnx"))]
        every, last = (each.run(["logits"], prompt)[0] for each in sessions)
        np.testing.assert_allclose(last, every[:, -1:], atol=1e-3)
        before, after = best_seconds(*(partial(each.run, None, prompt) for each in sessions))
    return Report([f"With logits for the last token only, it takes {after / before:.2f} of {before * 1e3:.0f} ms."])
