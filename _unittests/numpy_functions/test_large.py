"""Long inputs take other paths than short ones, and none of them may build a table of n by m."""

import numpy as np
import pytest
from like_numpy import assert_like_numpy, sample


@pytest.mark.parametrize(
    "source",
    [
        "np.searchsorted(np.sort(x), y), np.interp(y, np.unique(x), np.unique(x) ** 2), np.isin(i, i[::2] + 1)",
        "np.bincount(i), *np.histogram(x, 50_000), np.digitize(x, np.linspace(-3, 3, 50_000)), np.repeat(x, i % 3)",
        "np.median(x), np.percentile(x, [1, 50]), np.partition(x, 700)[700], np.sort(np.partition(x, -5)[-5:])",
        "np.convolve(x, y[:40], 'same'), np.maximum.accumulate(x), np.cumprod(1 + x / 1e6).astype('f')",
    ],
)
def test_equals_numpy_where_a_table_would_take_80_gigabytes(source):
    arrays = (
        sample(100_000, "float64", 1),
        sample(100_000, "float64", 2),
        np.random.default_rng(0).integers(0, 10**5, 10**5),
    )
    assert_like_numpy(eval(f"lambda x, y, i: ({source})", {"np": np}), *arrays, shapes=[("n",)] * 3)
