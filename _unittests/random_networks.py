"""Seeded networks of the usual layers, in all their spellings, for quantizing."""

import random

import numpy as np

import graph_builder as gb

F = np.float32


def random_network(seed):
    """A model at an opset from 14 to 23, feeds to calibrate it on, and another to measure it."""
    network = _Network(seed)
    (network.of_images if seed % 2 else network.of_rows)()
    return network.g.to_onnx(), [network.feed() for _ in range(3)], network.feed()


class _Network:
    def __init__(self, seed):
        self.pick, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.opset = 14 + seed // 2 % 10
        self.g = gb.GraphBuilder(self.opset)
        self.op = gb.op(self.g)

    def weight(self, *shape, depth=1):
        return (self.rng.normal(size=shape) / depth**0.5).astype(F)

    def near_one(self, *shape):
        return self.rng.uniform(0.5, 1.5, shape).astype(F)

    def input(self, shape, vocabulary=0):
        """Its first size is symbolic or not."""
        stated = ("N", *shape[1:]) if len(shape) > 1 and self.pick([0, 1]) else shape
        self.feed = lambda: {"x": self.rng.integers(vocabulary, size=shape) if vocabulary else self.weight(*shape)}
        return self.g.input("x", np.int64 if vocabulary else F, stated)

    def activation(self, x):
        op = self.op
        gelu = lambda x: x * (op.Erf(x / F(2**0.5)) + 1) * 0.5  # noqa: E731
        clipped, swish = lambda x: op.Clip(x, F(0), F(6)), lambda x: x * op.Sigmoid(x)
        return self.pick([op.Relu, op.Relu, op.Tanh, op.LeakyRelu, op.HardSwish, op.Identity, gelu, clipped, swish])(x)

    def of_rows(self):
        width, front = self.pick([32, 48, 64, 70]), self.pick([(), (24,), (24,), (3, 9), (3, 9), (1, 20), (2, 3, 5)])
        table = self.weight(50, width) if len(front) == 2 and self.pick([0, 1]) else None
        x = self.input((*front, width)) if table is None else self.op.Gather(table, self.input(front, 50))
        blocks = [self.perceptron, self.gated, self.tied, self.branch, self.loop]
        blocks += [self.attention, self.recurrent] * (len(front) == 2)
        for _ in range(self.pick([1, 2, 3])):
            x = x + self.pick(blocks)(self.normalized(x))
        self.g.output(self.dense(x, self.pick([10, 33])) if table is None else x @ table.T, "y")

    def normalized(self, x):
        scale, bias, kind = self.near_one(x.shape[-1]), self.weight(x.shape[-1], depth=25), self.pick(range(4))
        if kind < 2 and self.opset >= 17:
            return self.op.LayerNormalization(x, scale, *[bias][:kind])
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + F(1e-5)) * scale if kind < 3 else x

    def dense(self, x, width):
        w, bias = self.weight(width, x.shape[-1], depth=x.shape[-1]), self.weight(width, depth=25)
        if x.ndim == 2 and self.pick([0, 1]):
            return self.op.Gemm(x, w, bias, transB=1, alpha=self.pick([1.0, 0.5]))
        y = x @ (self.op.Transpose(w) if self.pick([0, 1]) else w.T.copy())
        return y + bias if self.pick([0, 1]) else y

    def perceptron(self, x):
        return self.dense(self.activation(self.dense(x, self.pick([37, 64, 96, 128]))), x.shape[-1])

    def gated(self, x):
        return self.dense(self.activation(self.dense(x, 64)) * self.dense(x, 64), x.shape[-1])

    def tied(self, x):
        w = self.op.Identity(self.weight(x.shape[-1], self.pick([x.shape[-1], 32]), depth=x.shape[-1]))
        return self.activation(x @ w) @ self.op.Transpose(w)

    def branch(self, x):
        return gb.cond(abs(x).sum() > 1, lambda: self.perceptron(x), lambda: self.dense(x, x.shape[-1]))

    def loop(self, x):
        return gb.fori_loop(0, 2, lambda _, h: np.tanh(self.dense(h, x.shape[-1])), x)

    def attention(self, x):
        q, k, v = (self.dense(x, 32).reshape(*x.shape[:2], 2, 16).transpose(0, 2, 1, 3) for _ in range(3))
        y = self.op.Softmax(q @ k.transpose(0, 1, 3, 2) * 0.25) @ v
        return self.dense(y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], 32), x.shape[-1])

    def recurrent(self, x):
        (cell, gates), width = self.pick([(self.op.GRU, 3), (self.op.LSTM, 4)]), x.shape[-1]
        weights = (self.weight(1, gates * width, width, depth=width) for _ in range(2))
        return cell(x, *weights, hidden_size=width)[0][:, 0]

    def of_images(self):
        sizes = self.pick([(32,), (12, 12), (12, 12), (16, 8), (4, 8, 8)])
        x = self.activation(self.convolved(self.input((self.pick([1, 3]), self.pick([3, 8]), *sizes)), 16))
        blocks = [self.residual, self.residual, self.separable, self.joined, self.excited, self.pooled, self.pointwise]
        blocks += [self.by_batch_size, self.halves]
        for _ in range(self.pick([1, 2, 3])):
            x = self.pick(blocks)(x)
        if self.pick([0, 1]):
            self.g.output(self.dense(self.op.Flatten(self.op.GlobalAveragePool(x)), 10), "y")
        else:
            self.g.output(self.convolved(x, 8, strides=[self.pick([1, 2])] * len(sizes)), "y")

    def convolved(self, x, channels, size=None, group=1, **attributes):
        size, rank, each = size or self.pick([1, 3, 3]), x.ndim - 2, x.shape[1] // group
        w = self.weight(channels, each, *[size] * rank, depth=each * size**rank)
        w *= self.near_one(channels, *[1] * (rank + 1))
        bias = [self.weight(channels, depth=25)] * self.pick([0, 1])
        y = self.op.Conv(x, w, *bias, group=group, pads=[size // 2] * 2 * rank, **attributes)
        if self.pick([0, 0, 0, 1]):
            scale, shift = self.near_one(channels), self.weight(channels, depth=25)
            return self.op.BatchNormalization(y, scale, shift, -shift, scale**2)
        return y

    def residual(self, x):
        return self.activation(x + self.convolved(self.activation(self.convolved(x, 24)), x.shape[1]))

    def separable(self, x):
        return self.convolved(self.activation(self.convolved(x, x.shape[1], 3, self.pick([2, x.shape[1]]))), 16)

    def joined(self, x):
        return self.op.Concat(x, self.activation(self.convolved(x, 8)), axis=1)

    def excited(self, x):
        return x * self.op.Sigmoid(self.convolved(self.op.GlobalAveragePool(x), x.shape[1], 1))

    def pooled(self, x):
        twos = [2] * (x.ndim - 2)
        y = self.convolved(self.pick([self.op.MaxPool, self.op.AveragePool])(x, kernel_shape=twos, strides=twos), 16)
        if self.pick([0, 1]):
            return self.op.Resize(y, None, F([1, 1, *twos]))
        return self.op.ConvTranspose(y, self.weight(16, 16, *twos, depth=16), strides=twos)

    def by_batch_size(self, x):
        extra = np.broadcast_to(self.op.Identity(self.weight(1, 8, *x.shape[2:])), (x.shape[0], 8, *x.shape[2:]))
        return self.op.Concat(x, extra, axis=1)

    def halves(self, x):
        first, second = np.split(self.convolved(x, 32), 2, axis=1)
        return first + self.activation(second)

    def pointwise(self, x):
        return x + np.moveaxis(self.perceptron(self.normalized(np.moveaxis(x, 1, -1))), -1, 1)
