import numpy as np
import pytest
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

bn = pytest.importorskip("bottleneck")

NAMES = "nansum nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nanmedian median ss anynan allnan nanrankdata"


def with_gaps(shape, dtype, seed):
    x = (noise(shape) * 3).round().astype(int).astype(dtype)
    if x.dtype.kind == "f":
        x[1::3, ::2] = x[2::4, 1] = np.nan
    return x


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int16"])
def test_values_and_types(name, dtype):
    function = getattr(bn, name)

    def on_each_axis(x):
        return function(x), function(x, 0), function(x, axis=-1), function(x[0], axis=0) * np.ones(5, np.float32)

    assert_like_scipy(on_each_axis, ("n", 5), sizes=[7, 1, 12], dtype=dtype, make=with_gaps, tolerance=1e-6)


@pytest.mark.parametrize("name", NAMES.split())
def test_infinities_and_rows_of_nan(name):
    x = np.array([[np.nan, -np.inf, np.nan], [np.nan, np.inf, np.inf], [np.inf, np.nan, 1], [np.nan] * 3])
    traced = Traced(lambda x: getattr(bn, name)(x, axis=1), [float], [("n", 3)])
    traced.check(x[:3] if "arg" in name else x)
    if "arg" in name:
        with pytest.raises(Exception, match="NaN"):
            traced(x)


def test_degrees_of_freedom_and_no_elements():
    def moments(x):
        return bn.nanstd(x, ddof=1), bn.nanvar(x, 0, 2), bn.nanmean(x), bn.nansum(x), bn.nanmedian(x)

    assert_like_scipy(moments, ("n",), sizes=[5, 2, 1, 0])


def test_gradients_and_batches():
    assert_transforms(lambda x: bn.nanmean(x, 0) / bn.nanstd(x, ddof=1), noise((6, 2)))
