import numpy as np
import pytest
from like_numpy import OPSETS, assert_expression, assert_like_numpy, sample
from oracle import op_types


@pytest.mark.parametrize(
    "source",
    [
        "x.reshape(-1), x.reshape(-1, 2), x.flatten(), x.reshape(x.shape[1], x.shape[0], 4)",
        "x.reshape(2, 2, *x.shape[:2])",
        "x.reshape(x.shape[0], -1), x.reshape(x.shape[0], x.shape[1], -1, 2)",
        "x.reshape(-1, x.shape[1])",
        "x.T, x.mT, np.moveaxis(x, 0, -1), np.transpose(x, (1, -1, 0)), x.transpose(np.array([1, 0, 2]))",
        "np.expand_dims(x, (0, -1)), np.squeeze(x[:, :, :1], 2), np.flip(x), np.flip(x, 1), np.swapaxes(x, 0, 1)",
        "np.broadcast_to(y, x.shape), np.broadcast_to(y, (2, *y.shape)), *np.broadcast_arrays(x, y)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "float16"), OPSETS[1:])


@pytest.mark.parametrize("opset", OPSETS)
def test_reshape_works_out_the_rest_as_a_dim(opset):
    def function(x):
        return x.reshape(-1, 2, 3), x.reshape(x.shape[1], -1)

    g = assert_like_numpy(function, sample((2, 5, 6)), opset=opset, shapes=[("a", "b", 6)])
    assert [value.shape for value in g.graph.outputs] == [("a*b", 2, 3), ("b", "6*a")]


def test_splitting_heads_needs_no_shape_nodes():
    g = assert_like_numpy(lambda x: x.reshape(*x.shape[:2], 2, 3), sample((0, 5, 6)), opset=13, shapes=[("a", "b", 6)])
    assert op_types(g) == ["Reshape"]


def test_sizes_may_be_vars():
    assert_like_numpy(
        lambda x, n, shape: (x.reshape(n, -1), x.reshape(shape)), sample((2, 6)), *map(np.array, (3, [4, 3]))
    )
