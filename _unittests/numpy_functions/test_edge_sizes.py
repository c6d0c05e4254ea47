"""Every call of `calls.txt` and `edge_calls.txt` on empty arrays, and on sizes that do not fit together."""

import re

import pytest
from edge_sizes import CALLS, differences

pytestmark = pytest.mark.old_runtime

_RAISES = "gives a result where NumPy raises"
# By the start of a call, the differences that are known, as patterns.
_KNOWN = {
    # NumPy's own code trips over an empty array. The model gives the empty result.
    r"np\.strings\.|np\.median\(t|np\.linalg\.tensorinv": rf"[(,] ?0\b.*{_RAISES}",
    r"np\.(quantile|percentile)|changed\(setitem, x, np.s_\[:, 0": rf"('x': \(0, 0\)|'i': \(0,\)).*{_RAISES}",
    # On an empty array NumPy skips a check that it otherwise makes, or gives a result of another rank or dtype.
    r"np\.(bincount|einsum\('ii|cov.*weights|histogram\(v, np|unstack)|x\.compress": r"[(,] ?0\b.*(fails|refused)",
    r"np\.(nanpercentile|poly\(|linalg\.pinv)": r"[(,] ?0\b.*differs",
    # NumPy changes its rule for a size of 1, so that size must be a fixed one.
    r"np\.(cov|corrcoef|insert)|changed\(np\.put_along_axis": r"[(,] ?1\b.*fails",
}
_GROUPS = 16


def _is_known(call, difference):
    return any(re.match(start, call) and re.search(pattern, difference) for start, pattern in _KNOWN.items())


@pytest.mark.parametrize("group", range(_GROUPS))
@pytest.mark.parametrize(("how", "dtype"), [("fixed", "float64"), ("shared", "int64"), ("independent", "float32")])
def test_the_model_gives_numpys_result_or_fails_where_numpy_raises(how, dtype, group):
    found = {
        call: unknown
        for call in CALLS[group::_GROUPS]
        if how == "fixed" or not call.startswith("np.poly(")  # NumPy iterates over its argument
        if (unknown := [each for each in differences(call, how, dtype) if not _is_known(call, each)])
    }
    assert not found
