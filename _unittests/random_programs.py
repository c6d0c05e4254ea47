"""Random programs of views, copies, assignments and in-place operators, with branches and loops, as source text."""

import random
import re
import warnings

import numpy as np

START = ["a = x", "b = y", "c = np.arange(24.0).reshape(2, 3, 4)", "d = np.zeros((len(x), 3))"]


def inputs(n, draw=0):
    rng = np.random.default_rng(n + 100 * draw)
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
        return self._write(a, b)

    def _write(self, a, b):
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


class BranchingProgram(Program):
    """A few plain statements, and then branches and loops that write to their arrays, rebind them, and leave early.

    A name keeps its dtype and its rank. `log` is a list that they append to, and `count` a Python int.
    """

    DRAWS = 3

    def __init__(self, seed, sizes, blocks=3):
        super().__init__(seed, sizes, length=4)
        self._plain = list(self.lines)
        self.lines += ["log, count = [x[0, 0, 0]], 0"]
        for _ in range(blocks):
            tries = ([*self.lines, *self._compound(depth=0, indices=())] for _ in range(30))
            self.lines = next(filter(self._runs, tries), self.lines)

    @property
    def source(self):
        return self._source(self.lines)

    def _source(self, lines):
        return "\n    ".join(["def program(x, y):", *lines, self._return()])

    def _return(self):
        return f"return {', '.join(self._arrays)}, x, np.array(log), count"

    def _runs(self, lines):
        """Whether NumPy runs them on all inputs, with results of one type that are small enough to be exact."""
        exec(self._source(lines), names := {"np": np})
        types = [(np.ndim(a), a.dtype) for a in self._arrays.values()]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                runs = [names["program"](*inputs(n, draw)) for n in self._sizes for draw in range(self.DRAWS)]
        except (ValueError, IndexError, TypeError, Warning):
            return False
        is_small = all(np.size(a) < 5000 and np.abs(a).max(initial=0) < 1e9 for results in runs for a in results)
        return is_small and all([(np.ndim(a), a.dtype) for a in results[:-3]] == types for results in runs)

    def _condition(self, indices):
        a, row, column = self._name(), self._random.randrange(6), self._random.randrange(4)
        simple = self._pick(
            *[f"y[{row}, {column}] > 0"] * 3,
            *[f"{a}.sum() % 2 == 0"] * 2,
            *(f"({a} > 5).any()", f"len(x) > {self._pick(1, 2, 8)}", "len(x) % 2", "count % 2", "len(log) > 2"),
            *(each for k in indices for each in (f"{k} % 2 == 0", f"{k} > 0", f"y[{k} % 6, {column}] < 0")),
        )
        if self._random.random() < 0.2:
            return f"{self._pick('', 'not ')}{simple} {self._pick('and', 'or')} {self._condition(indices)}"
        return simple

    def _compound(self, depth, indices):
        k, a = f"k{depth}", self._name()
        if self._random.random() < 0.5:
            lines = [f"if {self._condition(indices)}:", *self._block(depth, indices)]
            for header in self._pick([], [], ["else:"], [f"elif {self._condition(indices)}:", "else:"]):
                lines += [header, *self._block(depth, indices)]
            return lines
        header = self._pick(
            *[[f"for {k} in range(len(x)):"]] * 2,
            *[[f"for {k} in range({self._pick('', '1, ')}len({a})):"]] * 3,
            [f"for {k} in range(len({a}) - 1, -1, -{self._pick(1, 2)}):"],
            [f"for {k} in range({self._pick(2, 3, 20, 'y[0, 1] % 4')}):"],
            [f"for {k}, row in enumerate({a}):", f"    row {self._pick('+= 1', '*= -1', '= row + 1')}"],
            [f"{k} = -1", f"while {k} < y[1, 1] % 3:", f"    {k} += 1"],
        )
        return [*header, *self._block(depth, (*indices, k), a)]

    def _block(self, depth, indices, rows=None):
        lines = []
        for _ in range(self._random.randint(1, 3)):
            if depth < 2 and self._random.random() < 0.25:
                lines += self._compound(depth + 1, indices)
            elif rows and self._arrays[rows].ndim and self._random.random() < 0.5:
                k = indices[-1]
                value = self._pick(k, f"{rows}[{k} - 1] + 1", f"-{rows}[{k}]", f"{rows}[0]", f"y[{k} % 6].sum()")
                lines.append(f"{rows}[{k}] {self._pick('=', '=', '+=')} {value}")
            else:
                lines.append(self._simple())
        if self._random.random() < 0.25:
            leave = self._pick(self._return(), *["break", "continue"] * bool(indices))
            at = self._random.randint(0, len(lines)) if not any(line.endswith(":") for line in lines) else len(lines)
            lines[at:at] = [f"if {self._condition(indices)}:", f"    {leave}"]
        return [f"    {line}" for line in lines]

    def _simple(self):
        """A statement that could also stand before all branches, so that it is valid on a path that no input takes."""
        while True:
            a, b = self._name(), self._name()
            if self._random.random() < 0.2:
                return self._pick("count += 1", "count = count * 2 % 7", f"log.append(np.float64({a}.sum()))")
            line = self._pick(self._write(a, b), self._write(a, b), f"{a} = {self._derived(self._pick(a, b))}")
            line = re.sub(r"concatenate\(\[(\w+), \w+\]", r"concatenate([\1, \1[:1]]", line)  # a loop would double it
            try:
                outcomes = [self._run([*self._plain, line], n)[a] for n in self._sizes]
            except (ValueError, IndexError, TypeError, Warning):
                continue
            old = self._arrays[a]
            if all((type(new), new.ndim, new.dtype) == (type(old), old.ndim, old.dtype) for new in outcomes):
                return line
