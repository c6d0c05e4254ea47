import numpy as np
import pytest
from like_numpy import assert_like_numpy, listed, sample

import graph_builder as gb

UNARY = """negative conjugate absolute sign square reciprocal sqrt exp exp2 expm1 log log1p log2 log10 sinh cosh sin cos
    tanh tan arcsin arccos arctan arcsinh arccosh arctanh rint angle real imag isnan isinf isfinite iscomplex""".split()
EXPRESSIONS = [
    "x * 1j, 1j - x, np.exp(2j * x), x.astype(complex), x.astype(np.int32) * 1j, x + np.array([1j, 2, 3])",
    "z + w, z - x, x - z[0], z[0] + x, z * w, z / w, x / z, 2 / z, z / 2, z * np.float64(2), z * x.shape[0]",
    "z**2, z**-3, z**0.5, z**0, 2**z, x**1j, (z / 4) ** w, (0 * z) ** 1.5",
    "z == w, z != z, z < w, z >= z, np.maximum(z, w), np.isclose(z, z + 1e-7), np.isclose(z, w).all(), z.astype(bool)",
    "z[::-1, 1], z[x > 0], z[[0, 2]], z.T, z.reshape(-1), np.roll(z, 1, 0), np.tril(z), z[None].squeeze(0)",
    "np.concatenate([x, z]), np.stack([z, w], -1), *np.split(z, 3, axis=1)",
    "np.where(x > 0, z, 1), np.where(x > 0, x, 1j), np.pad(z, 1), np.pad(z, 1, constant_values=2), np.diff(z)",
    "z.sum(0), z.sum(initial=1), z.mean(), z.cumsum(1), z.var(0), z.std(ddof=1), (z / 3).prod(1), z.any(), z.trace()",
    "z @ w.T, x @ z.T, np.outer(z[0], w[1]), np.vecdot(z, w), np.einsum('ij,kj,kl->il', z, w, x), z.dot(x[0])",
    "np.zeros_like(z), np.ones_like(z), np.full_like(z, 2j), np.zeros(3, complex, like=x), np.ones_like(x, 'D')",
    "np.zeros_like(x, dtype=np.complex64), np.polyval([1, 2, 3], z), *np.broadcast_arrays(z[0], x), z.round(1)",
]


def in_parts(function):
    """The function with real results only, as a model's are."""

    def split(*arrays):
        results = listed(function(*arrays))
        return [part for z in results for part in ((z.real, z.imag) if z.dtype.kind == "c" else (z,))]

    return split


@pytest.mark.parametrize(("dtype", "names"), [("float32", UNARY[2::4]), ("float64", UNARY)])
def test_ufuncs(dtype, names):
    function = in_parts(lambda x, y: [getattr(np, name)(x + 1j * y) for name in names])
    assert_like_numpy(function, sample(12, dtype, 1) / 2, sample(12, dtype, 2) / 2, shapes=[("n",)] * 2)


def test_both_sides_of_the_branch_cuts():
    def function(x):
        z = x.astype(complex)
        return [f(side) for f in (np.sqrt, np.log, np.arcsin, np.arccos, np.arccosh) for side in (z, z.conj())]

    assert_like_numpy(in_parts(function), np.array([-3.0, -0.5, 0.5, 2.0]))


@pytest.mark.parametrize(("dtype", "extreme"), [("float32", 1e30), ("float64", 1e300)])
def test_squares_neither_overflow_nor_underflow(dtype, extreme):
    def function(x):
        z = x * (3 + 4j)
        return abs(z) / x, z / (z * 2), abs(0 * z) == 0

    assert_like_numpy(in_parts(function), np.array([extreme, 1 / extreme, 1], dtype))


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_expressions(source):
    def function(x, y):
        return eval(f"[{source}]", {"np": np, "x": x, "z": x + 1j * y, "w": y / 2 - 0.5j * x[::-1]})

    assert_like_numpy(in_parts(function), sample((4, 3), seed=1) / 2, sample((4, 3), seed=2), shapes=[("n", 3)] * 2)


def test_a_cast_to_real_warns_as_numpy_does():
    x = gb.GraphBuilder().input("x", np.float32, (3,))
    with pytest.warns(np.exceptions.ComplexWarning):
        assert (x * 1j).astype(np.float64).dtype == np.float64


def test_a_complex_array_is_no_input_or_output():
    g = gb.GraphBuilder()
    z = g.input("x", np.float32, (3,)) * 1j
    with pytest.raises(gb.GraphBuilderError, match=r"\.real and \.imag"):
        g.output(z)
    with pytest.raises(gb.GraphBuilderError, match=r"real \+ 1j \* imag"):
        g.input("z", np.complex64, (3,)) * 2


def test_what_is_not_supported_says_so_and_writes_nothing():
    g = gb.GraphBuilder()
    z = g.input("x", np.float32, (3,)) * 1j
    count = len(g.nodes)
    for call in (np.floor, np.median, lambda z: np.pad(z, 1, "maximum"), lambda z: np.average(z, weights=z)):
        with pytest.raises(gb.UnsupportedError, match="complex array"):
            call(z)
    assert len(g.nodes) == count
