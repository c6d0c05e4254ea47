import pytest
from like_numpy import OPSETS, assert_expression


@pytest.mark.parametrize(
    "source",
    [
        "np.concatenate([x, x], 1), np.concatenate([x, y[None]]), np.concatenate([x, y], None)",
        "np.concatenate([y, np.ones((2, 4))]), np.stack([x, x], -1)",
        "np.vstack([y, y]), np.hstack([y, y]), np.stack(y.T, 1)",
        "*np.split(x, 2, -1), *np.split(x, [1, 3], 2), *np.split(x, [1], 1), *np.array_split(x, 3, 1)",
        "np.split(x, 2, 0)",
        "np.roll(x, 1, 1), np.roll(x, -5), np.roll(x, (1, 2), (0, 2))",
        "np.tile(x, 2), np.tile(y, (2, 1, 3)), np.tile(x, (0, 1)), np.tile(y, (x.shape[0], 1))",
        "np.repeat(x, 2, 1), np.repeat(x, 3), x.repeat(0, 0), np.repeat(x, [1, 0, 2, 3], -1)",
        "np.repeat(y, x.shape[0], 0)",
        "np.repeat(i.ravel(), abs(i).ravel())",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "uint16", "float16"), OPSETS[::-1])
