import gc
import weakref

import numpy as np
import pytest
from like_numpy import assert_like_numpy, sample

import graph_builder as gb

STANDARD = """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh
bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays
broadcast_shapes broadcast_to can_cast ceil clip complex128 complex64 concat conj copysign cos cosh count_nonzero
cumulative_prod cumulative_sum diff divide e empty empty_like equal exp expand_dims expm1 eye finfo flip float32 float64
floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype
isfinite isin isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan negative newaxis
nextafter nonzero not_equal ones ones_like permute_dims pi positive pow prod real reciprocal remainder repeat reshape
result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all unique_counts
unique_inverse unique_values unstack var vecdot where zeros zeros_like __array_api_version__ __array_namespace_info__"""


def namespace():
    x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    return x, x.__array_namespace__()


def test_it_has_the_standards_names():
    _, xp = namespace()
    assert [name for name in STANDARD.split() if not hasattr(xp, name)] == []
    assert set(np.fft.__all__) <= set(dir(xp.fft))
    assert set(np.linalg.__all__) <= set(dir(xp.linalg))


@pytest.mark.parametrize(
    "source",
    [
        "xp.acos(xp.tanh(x)), xp.pow(x, 2), xp.atan2(x, x + 1), xp.concat([x, x], axis=None)",
        "xp.permute_dims(x, (1, 0)), xp.matrix_transpose(x), xp.vecdot(x, x, axis=0)",
        "xp.var(x, axis=0, correction=1), xp.cumulative_sum(x, axis=1, include_initial=True), xp.clip(x, min=0)",
        "xp.zeros(x.shape, dtype=x.dtype, device=x.device), xp.arange(x.shape[0]), xp.eye(x.shape[0], k=1)",
        "xp.full((x.shape[0], 2), 1.5), xp.linspace(0, 1, 5), xp.asarray([1, 2], dtype=xp.int8), xp.ones_like(x)",
        "xp.sort(x, axis=0, stable=True), *xp.unique_counts(x > 0), *xp.nonzero(x > 0), *xp.unstack(x, axis=1)",
        "xp.astype(x, xp.int32), xp.reshape(x, (-1,), copy=True), xp.expand_dims(x, axis=0), xp.from_dlpack(x)",
        "xp.linalg.solve(x.mT @ x, x[0, :]), xp.linalg.vector_norm(x, axis=0), xp.linalg.svdvals(x)",
        "xp.abs(xp.fft.rfft(x)), xp.real(xp.astype(x, xp.complex128) * 1j), xp.fft.fftfreq(x.shape[0])",
        "(y := xp.asarray(x)) / y.shape[0] ** 0.5, y * (1 / (y.shape[0] - 1))",
    ],
)
def test_like_numpys_namespace(source):
    def function(x):
        return eval(f"[{source}]", {"x": x, "xp": x.__array_namespace__()})

    assert_like_numpy(function, sample((6, 4), "float64"), shapes=[("n", 4)])


def test_sorting_in_descending_order_is_stable():
    def function(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, descending=True), xp.argsort(x, axis=0, descending=True)

    def reference(x):
        return -np.sort(-x), np.argsort(-x, stable=True), np.argsort(-x, 0, stable=True)

    assert_like_numpy(function, sample((6, 9), "int64") // 4, shapes=[("n", 9)], reference=reference)


def test_assignment_reaches_views_and_spares_copies():
    def function(x):
        xp = x.__array_namespace__()
        y = xp.asarray(x, copy=True)
        column, flat, picked = y[:, 1], xp.reshape(y, (-1,)), y[xp.asarray([0, 1])]
        reordered = xp.reshape(y.T, (-1,))
        column += 1
        y[y < 0] = 0
        flat[0] = 7
        y.T[2] *= 2
        picked[0] = 9
        reordered[1] = 5
        return x, y, column, flat, picked, reordered

    assert_like_numpy(function, sample((3, 4)), shapes=[("n", 4)])


def test_only_values_that_follow_from_constants_can_be_looked_at():
    x, xp = namespace()
    labels = xp.asarray([3, 1, 3])
    assert xp.unique_values(labels).shape == (2,)
    assert (float(xp.mean(labels * 3.0)), bool(xp.any(labels > 3))) == (7, False)
    for look in (bool, float, int, np.asarray):
        with pytest.raises(gb.UnsupportedError):
            look(xp.sum(x))
    with pytest.raises(gb.UnsupportedError):
        float(xp.asarray(x).shape[0])


def test_errors():
    x, xp = namespace()
    with pytest.raises(gb.SignatureError, match="2019"):
        x.__array_namespace__(api_version="2019.12")
    with pytest.raises(gb.UnsupportedError, match="cuda"):
        xp.zeros(3, device="cuda")
    with pytest.raises(gb.SignatureError, match="copy"):
        xp.asarray(x, dtype=xp.int8, copy=False)


def test_a_namespace_does_not_keep_its_builder_alive():
    g = gb.GraphBuilder()
    xp, alive = g.input("x", np.float32, ("n",)).__array_namespace__(), weakref.ref(g)
    del g
    gc.collect()
    assert alive() is None
    with pytest.raises(gb.GraphError, match="no longer exists"):
        xp.zeros(3)
