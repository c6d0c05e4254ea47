"""The time of a loss with its gradient for all weights, over that of the loss alone. The weights are inputs, as in
training. PyTorch runs the same networks eagerly: the loss under `no_grad`, and then with `autograd.grad`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from harness import best_seconds, cpu_seconds, session
from reports import Headline, Report, table

import graph_builder as gb


class WithVars:
    relu, softmax, gelu, transpose = gb.op.Relu, gb.op.Softmax, gb.op.Gelu, staticmethod(np.transpose)

    @staticmethod
    def conv(x: Any, w: Any, b: Any, stride: int) -> Any:
        return gb.op.Conv(x, w, b, pads=[1] * 4, strides=[stride] * 2)

    @staticmethod
    def pool(x: Any) -> Any:
        return gb.op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])

    @staticmethod
    def norm(x: Any, scale: Any, bias: Any) -> Any:
        return gb.op.LayerNormalization(x, scale, bias)


class WithTorch:
    def __init__(self) -> None:
        import torch

        f = torch.nn.functional
        self.relu, self.gelu, self.transpose = f.relu, f.gelu, torch.permute
        self.softmax, self.pool = lambda x: f.softmax(x, -1), lambda x: f.max_pool2d(x, 2)
        self.conv = lambda x, w, b, stride: f.conv2d(x, w, b, stride, 1)
        self.norm = lambda x, scale, bias: f.layer_norm(x, x.shape[-1:], scale, bias)


def mlp(f: Any, x: Any, weight: Callable[..., Any]) -> Any:
    for size in (1024, 1024, 1024):
        x = f.relu(x @ weight(x.shape[1], size) + weight(size))
    return x @ weight(1024, 10)


def convolutional(f: Any, x: Any, weight: Callable[..., Any]) -> Any:
    for channels, stride, pools in ((32, 1, False), (64, 1, True), (64, 1, False), (128, 2, False), (128, 1, False)):
        x = f.relu(f.conv(x, weight(channels, x.shape[1], 3, 3), weight(channels), stride))
        x = f.pool(x) if pools else x
    return x.mean((2, 3)) @ weight(128, 10)


def transformer(f: Any, x: Any, weight: Callable[..., Any]) -> Any:
    batch, length, width = x.shape
    for _ in range(2):
        h = f.norm(x, weight(width), weight(width))
        q, k, v = ((h @ weight(width, width)).reshape(batch, length, 4, width // 4) for _ in "qkv")
        scores = f.softmax(f.transpose(q, (0, 2, 1, 3)) @ f.transpose(k, (0, 2, 3, 1)) * 0.125)
        x = x + f.transpose(scores @ f.transpose(v, (0, 2, 1, 3)), (0, 2, 1, 3)).reshape(x.shape) @ weight(width, width)
        h = f.gelu(f.norm(x, weight(width), weight(width)) @ weight(width, 4 * width) + weight(4 * width))
        x = x + h @ weight(4 * width, width)
    return x


NETWORKS = {
    "MLP of 4 layers, 256 rows": (mlp, (256, 784)),
    "5 convolutions and a pool, 16 images of 32 by 32": (convolutional, (16, 3, 32, 32)),
    "transformer of 2 layers, 8 by 128 tokens of 256": (transformer, (8, 128, 256)),
}


def models(
    network: Callable[..., Any], shape: tuple[int, ...]
) -> tuple[onnx.ModelProto, onnx.ModelProto, dict[str, Any]]:
    """The loss, the loss with its gradients, and the feeds."""
    rng, g = np.random.default_rng(0), gb.GraphBuilder(21)
    feeds = {"x": rng.normal(size=shape).astype(np.float32)}
    weights: list[gb.Var] = []

    def weight(*sizes: int) -> Any:
        name = f"w{len(weights)}"
        feeds[name] = rng.normal(0, 0.05, sizes).astype(np.float32)
        weights.append(g.input(name, np.float32, sizes))
        return weights[-1]

    loss = g.output((network(WithVars, g.input("x", np.float32, shape), weight) ** 2).mean(), "loss")
    alone = g.to_onnx()
    for index, gradient in enumerate(gb.grad(loss, weights)):
        g.output(gradient, f"dw{index}")
    return alone, g.to_onnx(), feeds


def compare(network: Callable[..., Any], shape: tuple[int, ...]) -> tuple[list[str], float]:
    """The cells of a row, and the time of our gradient over that of PyTorch's."""
    import torch

    torch.set_num_threads(1)
    *protos, feeds = models(network, shape)
    alone, both = map(session, protos)
    x, *weights = (torch.tensor(array, requires_grad=name != "x") for name, array in feeds.items())

    def loss() -> Any:
        rest = iter(weights)
        return (network(WithTorch(), x, lambda *_: next(rest)) ** 2).mean()

    pairs = zip(both.run(None, feeds)[1:], torch.autograd.grad(loss(), weights), strict=True)
    error = max(np.linalg.norm(ours - theirs.numpy()) / np.linalg.norm(theirs) for ours, theirs in pairs)
    a, b, c, d = best_seconds(
        lambda: alone.run(None, feeds),
        lambda: both.run(None, feeds),
        torch.no_grad()(loss),
        lambda: torch.autograd.grad(loss(), weights),
    )
    return [f"{a * 1e3:.0f} ms", f"{b / a:.1f}", f"{c * 1e3:.0f} ms", f"{d / c:.1f}", f"{error:.0e}"], b / d


def writing_times(layers: int) -> Any:
    """Each run has a new builder."""

    def seconds() -> tuple[float, float]:
        g = gb.GraphBuilder()
        x, w = g.input("x", np.float32, ("n", 8)), g.input("w", np.float32, (8, 8))

        def chain(h: Any) -> Any:
            for _ in range(layers):
                h = h + np.tanh(h @ w) * 0.5
            return h

        y = chain(x).sum()
        return cpu_seconds(lambda: gb.grad(y, [x, w])), cpu_seconds(lambda: gb.vmap(chain)(x))

    return np.min([seconds() for _ in range(2)], axis=0)


def report() -> Report:
    header = ["network", "loss", "ratio", "PyTorch's loss", "PyTorch's ratio", "gradients differ by"]
    results = {name: compare(*each) for name, each in NETWORKS.items()}
    small, large = writing_times(250), writing_times(2500)
    return Report(
        [
            table(header, ([name, *cells] for name, (cells, _) in results.items())),
            f"For a chain of 1,000 nodes, `gb.grad` takes {small[0]:.2f} s, and `gb.vmap` {small[1]:.2f} s. "
            f"For 10,000, they take {large[0]:.2f} and {large[1]:.2f} s.",
        ],
        [Headline("running a loss with its gradient", "PyTorch", [ratio for _, ratio in results.values()])],
    )
