import itertools

import numpy as np
import pytest
from like_numpy import in_numpy
from oracle import run
from routines import ROUTINES

import graph_builder as gb


@pytest.mark.parametrize(("name", "opset"), list(zip(ROUTINES, itertools.cycle([21, 18, 23]))))
def test_a_routine_gives_numpys_results_at_any_size_and_optimized(name, opset):
    routine = ROUTINES[name]
    traced = routine.traced(opset).to_onnx()
    for n, model in ((9, traced), (14, traced), (11, gb.optimize(traced))):
        feeds = routine.feeds(n)
        expected = in_numpy(routine.function, *(array.copy() for array in feeds.values()))
        for found, wanted in zip(run(model, **feeds), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
