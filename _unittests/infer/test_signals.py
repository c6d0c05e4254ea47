import numpy as np
import pytest
from like_numpy import sample
from oracle import run

import graph_builder as gb
from graph_builder.dims import substitute


@pytest.mark.parametrize("keywords", [{"window": np.ones(8)}, {"frame_length": 8, "onesided": 0}])
def test_the_frames_of_a_short_time_transform_are_counted(keywords):
    g = gb.GraphBuilder(18)
    y = g.output(gb.op.STFT(g.input("x", np.float32, (2, "n", 1)), 3, **keywords))
    for n in range(8, 15):
        assert tuple(substitute(size, {"n": n}) for size in y.shape) == run(g, x=sample((2, n, 1)))[0].shape
