import numpy as np
import onnxruntime
import pytest
from oracle import run, runtime

import graph_builder as gb

KERNEL = np.ones((1, 1, 2, 2), np.float32)


def start(dtype=np.uint8):
    g = gb.GraphBuilder()
    return g, g.input("image", dtype, (1, 1, 4, 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gb.op.Conv(x / 255, KERNEL),
        lambda x: gb.op.Conv((x / 255 - 0.5) * 2, KERNEL.astype(np.float64)),
        lambda x: gb.op.ConvTranspose(x.astype(np.float32) - np.zeros(4), KERNEL),
        lambda x: gb.op.GlobalAveragePool(x / 255),
    ],
)
def test_float64_from_promotion_is_refused_where_the_model_would_not_load(call):
    with pytest.raises(gb.UnsupportedError, match=r"float64.*ever since '.*' \((uint8|float32)\)"):
        call(start()[1])


def test_by_name_float64_from_promotion_warns():
    g, x = start()
    with pytest.warns(UserWarning, match=r"float64.*ever since 'image' \(uint8\)") as caught:
        g.make_tensor_output(g.op.Erf((x * 0.5).name), np.float64)
    assert caught[0].filename == __file__
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
        runtime(g.to_onnx())


def test_by_name_widening_a_weight_for_a_float64_input_warns():
    g, _ = start(np.float64)
    with pytest.warns(UserWarning, match="W had to be widened, because 'image' is float64"):
        g.op.Conv("image", KERNEL)


def test_float64_that_runs_or_was_asked_for_does_not_warn():
    g, x = start()
    g.output(gb.op.MatMul(x / 255, np.ones((4, 2), np.float32)), "y")
    g.output(gb.op.Conv(x.astype(np.float32) / 255, KERNEL), "z")
    assert [y.dtype for y in run(g, image=np.ones((1, 1, 4, 4), np.uint8))] == [np.float64, np.float32]
    assert gb.op.Erf(start(np.float64)[1]).dtype == np.float64
