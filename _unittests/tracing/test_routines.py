import itertools

import numpy as np
import pytest
from like_numpy import in_numpy
from oracle import run
from routines import ROUTINES


@pytest.mark.parametrize(("name", "opset"), list(zip(ROUTINES, itertools.cycle([21, 18, 23]))))
def test_a_routine_gives_numpys_results_at_two_sizes(name, opset):
    routine = ROUTINES[name]
    model = routine.traced(opset).to_onnx()
    for n in (9, 14):
        feeds = routine.feeds(n)
        expected = in_numpy(routine.function, *(array.copy() for array in feeds.values()))
        for found, wanted in zip(run(model, **feeds), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
