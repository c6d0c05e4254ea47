import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from traced_like_numpy import assert_traces, build


def backwards(x, i):
    line = np.concatenate([x[::-1, 0], x[1:, 1]])
    return as_strided(line[len(x) - 1 :], (len(x), len(x)), (-4, 4))


def between_the_elements(x, i):
    return as_strided(x[1:, 1], (len(x) - 1, 2), (16, 4))


def written_backwards(x, i):
    as_strided(x[2], (3,), (-8,))[:] = 7
    return x


def frames(x, i):
    part = x.T[1:, 1:]
    return as_strided(part, (3, part.shape[1] - 2, 3), (*part.strides, part.strides[1]))[:, ::2]


@pytest.mark.parametrize("function", [backwards, between_the_elements, written_backwards, frames])
def test_strides_reach_what_they_do_in_numpy(function):
    assert_traces(function, least=4)


def test_only_the_frames_that_are_kept_are_gathered():
    def function(x, i):
        y = x.ravel()
        return as_strided(y, (len(y) - 7, 8), y.strides * 2).T[:, ::4]

    assert_traces(function)
    nodes = build(function).to_onnx(optimize=True).graph.node
    assert [node.op_type for node in nodes][-3:] == ["Gather", "Reshape", "Transpose"]
