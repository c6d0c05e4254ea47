import pytest
from like_numpy import OPSETS, assert_expression


@pytest.mark.parametrize(
    "source",
    [
        "x @ y.T, y.T @ x, x.swapaxes(1, 2) @ x, np.vecdot(x, y)",
        "x @ y[0], y[0] @ y.T",
        "np.einsum('abk,ck->abc', x, y), np.einsum('...k->...', x), np.einsum('ji', y), np.einsum('ii', y @ y.T)",
        "np.dot(x, y.T), np.dot(y, 2), np.outer(y, y), np.tensordot(x, y), np.inner(x, y)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "int8", "int64", "float16", "float64"), OPSETS)
