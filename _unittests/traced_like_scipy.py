"""SciPy as the oracle: a function is traced at fixed sizes and at free ones, and the models run beside it."""

import warnings

import numpy as np
from oracle import runtime

import graph_builder as gb
from graph_builder.tree import leaves

_TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-11}


def noise(shape, dtype="float64", seed=0):
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind in "biu":
        return np.asarray(rng.integers(-9 * (kind == "i"), 2 if kind == "b" else 10, shape), dtype)
    return np.asarray(rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "c" else 0), dtype)


def _parts(items):
    return [part for x in items for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


class Traced:
    """The model of a function, called as the function is. A complex array is two of its inputs or outputs."""

    def __init__(self, function, dtypes, shapes, optimize=False):
        g, arguments = gb.GraphBuilder(21), []
        for index, (dtype, shape) in enumerate(zip(map(np.dtype, dtypes), shapes, strict=True)):
            real = g.input(f"x{index}", np.zeros((), dtype).real.dtype, shape)
            arguments.append(real + 1j * g.input(f"i{index}", real.dtype, shape) if dtype.kind == "c" else real)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self.results = [each for each in leaves(gb.trace(function)(*arguments)) if each is not None]
        for index, part in enumerate(_parts(self.results)):
            g.output(part, f"y{index}")
        self.function, self.model = function, g.to_onnx(optimize=optimize)
        self.session = runtime(self.model)

    def __call__(self, *arrays):
        feeds = {f"x{index}": np.array(x.real) for index, x in enumerate(arrays)}
        feeds |= {f"i{index}": np.array(x.imag) for index, x in enumerate(arrays) if x.dtype.kind == "c"}
        found = iter(self.session.run(None, feeds))
        return [
            np.stack([next(found), next(found)], -1).view(each.dtype)[..., 0] if each.dtype.kind == "c" else next(found)
            for each in self.results
        ]

    def check(self, *arrays, tolerance=None):
        """The tolerance is relative to the largest of a result, and by default that of the narrowest float."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            expected = [np.asarray(x) for x in leaves(self.function(*map(np.copy, arrays))) if x is not None]
        widths = [x.real.itemsize for x in (*arrays, *expected) if x.dtype.kind in "fc"]
        tolerance = tolerance or _TOLERANCES[min(widths, default=8)]
        for found, wanted in zip(self(*arrays), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "fc":
                largest = float(abs(wanted[np.isfinite(wanted)]).max(initial=0))
                np.testing.assert_allclose(found, wanted, 0, tolerance * largest + 1e-14)
            else:
                np.testing.assert_array_equal(found, wanted)


def assert_like_scipy(function, *shapes, sizes=(), dtype="float64", make=noise, tolerance=None, free=True):
    """`shapes` name their free sizes "n" and "m". Each of `sizes` is n, or n and m; the first is fixed too."""
    dtypes = [dtype] * len(shapes) if isinstance(dtype, str) else dtype

    def arrays(size):
        given = dict(zip("nm", np.atleast_1d(size).tolist(), strict=False))
        return [
            make(tuple(given.get(each, each) for each in shape), dtype, seed)
            for seed, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
        ]

    first = arrays(sizes[0] if sizes else ())
    Traced(function, dtypes, [x.shape for x in first]).check(*first, tolerance=tolerance)
    if sizes and free:
        traced = Traced(function, dtypes, shapes, optimize=True)
        for size in sizes:
            traced.check(*arrays(size), tolerance=tolerance)


def assert_transforms(function, *arrays):
    """`gb.grad` against central differences, and `gb.vmap` against a loop. The first axis of each array is free."""
    weights = noise(np.shape(function(*arrays)), seed=9)
    g = gb.GraphBuilder(21)
    shapes = [(f"n{len(x)}", *x.shape[1:]) if index == 0 else x.shape for index, x in enumerate(arrays)]
    inputs = [g.input(f"x{index}", np.float64, shape) for index, shape in enumerate(shapes)]
    stacks = [g.input(f"s{index}", np.float64, ("rows", *shape)) for index, shape in enumerate(shapes)]
    for each in gb.grad((gb.trace(function)(*inputs) * weights).sum(), inputs):
        g.output(each)
    g.output(gb.vmap(gb.trace(function))(*stacks))
    stacked = [np.stack([x, 0.99 * x]) for x in arrays]
    feeds = {f"{name}{index}": x for name, each in (("x", arrays), ("s", stacked)) for index, x in enumerate(each)}
    *gradients, batched = runtime(g.to_onnx()).run(None, feeds)
    np.testing.assert_allclose(batched, [function(*row) for row in zip(*stacked, strict=True)], 1e-9, 1e-9)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * noise(gradient.shape, seed=index)
        up, down = (function(*(x + sign * step if i == index else x for i, x in enumerate(arrays))) for sign in (1, -1))
        np.testing.assert_allclose((gradient * step).sum(), ((up - down) * weights).sum() / 2, 1e-5, 1e-13)
