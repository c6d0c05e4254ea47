"""Writes a training step, with its Adam optimizer, as one ONNX file. onnxruntime alone then learns the digits."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import graph_builder as gb

SHAPES = {"w1": (64, 64), "b1": (64,), "w2": (64, 10), "b2": (10,)}


def training_step(rate: float = 0.01) -> gb.GraphBuilder:
    """For each input that is part of the state, such as `w1`, there is an output such as `next_w1`."""
    g = gb.GraphBuilder()
    images, labels = g.input("images", np.float32, ("batch", 64)), g.input("labels", np.int64, ("batch",))
    weights = {name: g.input(name, np.float32, shape) for name, shape in SHAPES.items()}
    scores = gb.op.Relu(images @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]
    g.output(scores.argmax(axis=1), "guesses")
    loss = g.output(gb.op.SoftmaxCrossEntropyLoss(scores, labels), "loss")
    step = g.output(g.input("step", np.float32, ()) + 1, "next_step")
    for name, gradient in gb.grad(loss, weights).items():
        mean = 0.9 * g.input(f"mean_{name}", np.float32, SHAPES[name]) + 0.1 * gradient
        square = 0.999 * g.input(f"square_{name}", np.float32, SHAPES[name]) + 0.001 * gradient**2
        change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        g.output(weights[name] - rate * change, f"next_{name}")
        g.output(mean, f"next_mean_{name}")
        g.output(square, f"next_square_{name}")
    return g


def train(path: Path, epochs: int = 20) -> float:
    """Returns the share of unseen digits that it gets right. Nothing here needs graph_builder."""
    session, rng = onnxruntime.InferenceSession(str(path)), np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    images, unseen, labels, answers = train_test_split((images / 16).astype(np.float32), labels, random_state=0)
    state: dict[str, Any] = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()[2:]}
    state |= {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in SHAPES.items()}
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(images)), 20):
            feeds = state | {"images": images[rows], "labels": labels[rows]}
            state = dict(zip(state, session.run([f"next_{name}" for name in state], feeds), strict=True))
    (guesses,) = session.run(["guesses"], state | {"images": unseen, "labels": answers})
    return float(np.mean(guesses == answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/training_step.onnx")
        training_step().save(file)
        print(f"{train(file):.1%} of the unseen digits are right")
