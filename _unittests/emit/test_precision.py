"""float64 in an operator that the runtime has in float32 only."""

import numpy as np
import pytest
from like_numpy import sample
from oracle import assert_close, op_types, run

import graph_builder as gb

KERNEL = np.ones((1, 1, 2, 2), np.float32)
IMAGE = sample((1, 1, 4, 4)).astype(np.float64) + 1e-9


def built(call, dtype):
    g = gb.GraphBuilder()
    g.output(call(g.input("image", dtype, IMAGE.shape)), "y")
    return g


def window_sums(x):
    return x[..., :-1, :-1] + x[..., 1:, :-1] + x[..., :-1, 1:] + x[..., 1:, 1:]


def test_float64_from_promotion_of_float32_is_narrowed():
    g, image = (
        built(lambda x: gb.op.Conv(x - np.zeros(4), KERNEL).astype(np.float32), np.float32),
        IMAGE.astype(np.float32),
    )
    assert "Conv" in op_types(g)
    assert_close(run(g, image=image), [window_sums(image)], 1e-6, 1e-6)


@pytest.mark.parametrize("image", [IMAGE, (abs(IMAGE) * 50).astype(np.uint8)])
def test_other_float64_keeps_its_digits(image):
    g = built(lambda x: gb.op.Conv(x / 255, KERNEL), image.dtype)
    assert_close(run(g, image=image), [window_sums(image / 255)], 1e-14, 1e-16)


def test_what_cannot_keep_its_digits_is_refused_with_the_cause():
    g = built(lambda x: gb.op.LpPool(x / 255, kernel_shape=[2, 2]), np.uint8)
    with pytest.raises(gb.UnsupportedError, match=r"float64, ever since 'image' \(uint8\)"):
        g.to_onnx()


def test_by_name_float64_is_written_as_it_is_told():
    g = gb.GraphBuilder()
    g.make_tensor_output(g.op.Erf(g.make_tensor_input("x", np.float64, (2,))), np.float64)
    assert op_types(g) == ["Erf"]
