import pytest
from like_numpy import OPSETS, assert_expression


@pytest.mark.parametrize(
    "source",
    [
        "np.zeros_like(x), np.ones_like(x, dtype=np.int32), np.full_like(x, 2.5)",
        "np.zeros_like(x, shape=(2, x.shape[0]))",
        "np.arange(x.shape[0], like=x), np.arange(1, x.shape[1], 2, like=x), np.arange(x.shape[1], 0, -1, like=x)",
        "np.arange(0, x.shape[0], 0.5, like=x), np.arange(x.shape[0], dtype=np.float32, like=x), np.arange(3, like=x)",
        "np.zeros((2, 3), like=x), np.ones((x.shape[0], 2), x.dtype, like=x), np.full(x.shape[1], 3, like=x)",
        "np.array([x.shape[:2], (1, 2)], like=x), np.array([[y.max(initial=0)], [0.5]], like=x)",
        "np.eye(x.shape[0], like=x), np.tri(*x.shape[:2], 1, like=x), np.array(x.shape, like=x)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "int8", "float16"), OPSETS)
