import pytest
from like_numpy import OPSETS, assert_expression


@pytest.mark.parametrize(
    "source",
    [
        "np.pad(x, 1), np.pad(y, ((1, 0), (2, 3)), constant_values=1), np.pad(y, ((x.shape[0], 0), (0, 0)))",
        "np.pad(x, ((0, 0), (2, 1), (1, 1)), constant_values=((0, 0), (1, 0), (0, 1)))",
        "[np.pad(x, ((0, 0), (2, 5), (1, 1)), mode) for mode in ('edge', 'reflect', 'wrap', 'symmetric')]",
        "np.tril(x), np.triu(x, 1), np.tril(y, -1), np.triu(y[:, 0]), np.tril(y, x.shape[0])",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "int16", "float16"), OPSETS)
