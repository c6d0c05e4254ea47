import cProfile
import pstats

import pytest
from wide_models import MODELS

import graph_builder as gb


def calls_to_infer(model):
    """Unlike a time, this is the same on every machine."""
    with cProfile.Profile() as profile:
        assert gb.load(model).graph.outputs[0].shape is not None
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", MODELS)
def test_the_work_of_loading_grows_linearly(name):
    make, count = MODELS[name]
    count = 8 if name == "axes" else count // 4
    calls_to_infer(make(2))  # reads the schemas
    assert calls_to_infer(make(4 * count)) < 6 * calls_to_infer(make(count))
