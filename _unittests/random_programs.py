"""Random programs of views, copies, assignments and in-place operators, as source text."""

import random
import warnings

import numpy as np

START = ["a = x", "b = y", "c = np.arange(24.0).reshape(2, 3, 4)", "d = np.zeros((len(x), 3))"]


def inputs(n):
    rng = np.random.default_rng(n)
    return rng.integers(-9, 10, (n, 4, 3)).astype(np.float64), rng.integers(-9, 10, (6, 4))


class Program:
    """It grows by statements that NumPy can run at each of the sizes."""

    def __init__(self, seed, sizes, length=14):
        self._random, self._sizes, self.lines = random.Random(seed), sizes, list(START)
        self._arrays = self._run(self.lines, max(sizes))
        while len(self.lines) < len(START) + length:
            line = self._statement()
            try:
                outcomes = [self._run([*self.lines, line], n) for n in sorted(sizes)]
            except (ValueError, IndexError, TypeError, Warning):
                continue
            if len({tuple((np.ndim(a), a.dtype) for a in arrays.values()) for arrays in outcomes}) == 1:
                self.lines.append(line)
                self._arrays = outcomes[-1]

    @property
    def source(self):
        return "\n    ".join(["def program(x, y):", *self.lines, f"return {', '.join(self._arrays)}"])

    def function(self):
        exec(self.source, names := {"np": np})
        return names["program"]

    def _run(self, lines, n):
        x, y = inputs(n)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec("\n".join(lines), {"np": np, "x": x, "y": y}, arrays := {})
        return arrays

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _slice(self):
        start, stop = (self._pick("", "", "", 0, 1, 2, -1, -2, -7, 5, "len(x) // 2") for _ in range(2))
        return f"{start}:{stop}{self._pick('', '', '', ':2', ':-1', ':-2')}" if self._random.random() < 0.7 else ":"

    def _key(self, name, fancy=False):
        rank = self._arrays[name].ndim
        items = [
            self._pick(self._slice(), self._slice(), self._slice(), "0", "-1", "1", "y[0, 0] % 2")
            for _ in range(self._random.randint(0, rank))
        ]
        for _ in range(self._random.randint(1, 2) if fancy and items else 0):
            index = self._pick("[1, 0]", "[0, -1]", "[[0], [1]]", "y[1, :2] % 2", "[0, 0]", "True")
            items[self._random.randrange(len(items))] = index
        for extra in ("None", "..."):
            if self._random.random() < 0.2:
                items.insert(self._random.randint(0, len(items)), extra)
        if fancy and self._random.random() < 0.4:
            return self._pick(f"{name} > 0", f"{name} % 2 == 0", f"{name}[..., 0] < 1", f":, {name}[0] > 0")
        return ", ".join(items) or "..."

    def _derived(self, a):
        axes = self._random.sample(range(self._arrays[a].ndim), self._arrays[a].ndim)
        axis = self._pick(0, -1, 1)
        return self._pick(
            *(f"{a}[{self._key(a)}]" for _ in range(12)),
            *(f"{a}[{self._key(a, fancy=True)}]" for _ in range(4)),
            *(f"{a}.T", f"{a}.T", f"{a}.transpose({axes})", f"{a}.swapaxes(0, -1)", f"np.moveaxis({a}, 0, -1)"),
            *(
                f"{a}.reshape(-1)",
                f"{a}.reshape(-1, 2)",
                f"{a}.reshape(len({a}), -1)",
                f"{a}.reshape(2, -1, order='F')",
            ),
            *(f"{a}.ravel()", f"{a}.flatten()", f"{a}.view()", f"np.expand_dims({a}, {axis})", f"{a}.real"),
            *(f"np.flip({a}, {axis})", f"np.rot90({a})", f"np.atleast_2d({a})", f"np.array_split({a}, 2, {axis})[1]"),
            *(f"{a}.copy()", f"np.copy({a})", f"np.array({a})", f"np.asarray({a})", f"np.ascontiguousarray({a})"),
            *(f"{a}.astype(float)", f"{a}.astype(float, copy=False)", f"np.asfortranarray({a})", a),
            *(f"{a} + 1", f"{a} * {self._name()}", f"{a}.sum({axis})", f"np.zeros_like({a})", f"np.sort({a}, {axis})"),
            *(f"np.concatenate([{a}, {a}])", f"np.where({a} > 0, {a}, 1)", f"{a}.diagonal()"),
            f"np.einsum('ii->i', {a}[:2, :2])",
        )

    def _name(self):
        return self._pick(*self._arrays)

    def _statement(self):
        a, b = self._name(), self._name()
        if self._random.random() < 0.5:
            return f"v{len(self.lines)} = {self._derived(a)}"
        key = self._key(a, fancy=self._random.random() < 0.35)
        value = self._pick(3, -1, "len(x)", "y[2, 1]", f"{b}.sum() % 5", self._derived(b), f"{a}[{key}] * 2")
        value = self._pick(value, value, f"{a}[{key}][::-1].copy()", f"np.flip({a}[{key}]) + 1")
        operator = self._pick("+=", "-=", "*=")
        return self._pick(
            *[f"{a}[{key}] = {value}"] * 8,
            *[f"{a}[{key}] {operator} {value}"] * 5,
            *[f"{a} {operator} {value}"] * 3,
            *(f"{a}.fill(2)", f"{a}.sort({self._pick(0, -1)})", f"np.add.at({a}, np.s_[{key}], 2)"),
            *(f"np.negative({a}, out={a})", f"np.add({b}, 1, out={a}, where={a} > 0)", f"np.clip({a}, -3, 3, {a})"),
            *(f"np.copyto({a}, {value})", f"np.putmask({a}, {a} < 0, [1, 2])", f"np.place({a}, {a} < 0, [5, 6])"),
            *(f"{a}.put([0, -1], y[3, :2])", f"np.fill_diagonal({a}, y[0, 1])", f"{a}[...].flat[::2] = y[4] + 1"),
        )
