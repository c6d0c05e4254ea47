"""Each operator's rules, on onnx's node test cases and on random calls. The tests marked `large` take all cases."""

import functools
from collections import defaultdict

import numpy as np
import pytest
from oracle import case_feeds, node_cases, reference
from random_calls import CALLS
from transform_survey import batching_outcomes, gradient_outcomes, random_cases, survey, with_constants

EXTENTS = [2, pytest.param(None, marks=pytest.mark.large)]


def departs(found, specified):
    """onnxruntime is no oracle where its result has another shape than onnx's, or the lowest float for -inf."""
    are_floats = all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in (found, specified))
    return are_floats and not np.array_equal(np.isinf(found), np.isinf(specified))


@functools.cache
def cases(most):
    """At most so many for each operator. Of those, every other one has its axes and sizes as constants."""
    found = defaultdict(list)
    for case in node_cases():
        op_type = case.model.graph.node[0].op_type
        if len(case.model.graph.node) == 1 and "training" not in case.name and len(found[op_type]) != most:
            try:
                feeds = case_feeds(case)
                results = reference(case.model).run(None, feeds)
            except Exception:
                continue
            if any(map(departs, results, case.data_sets[0][1])):
                continue
            both = [with_constants(case.model, feeds), (case.model, feeds)]
            found[op_type] += [(case.name, *each) for each in ([both[len(found[op_type]) % 2]] if most else both)]
    return [case for each in found.values() for case in each]


def assert_mostly_right(outcomes, least):
    assert [each["wrong"] for each in outcomes.values() if "wrong" in each] == []
    assert sum(each.keys() == {"right"} for each in outcomes.values()) >= least


@pytest.mark.parametrize("most", EXTENTS)
def test_gradients_of_the_node_cases(most):
    assert_mostly_right(survey(cases(most), gradient_outcomes), 125)


@pytest.mark.filterwarnings("ignore:.*only recent releases of onnxruntime run it")
@pytest.mark.parametrize("most", EXTENTS)
def test_batches_of_the_node_cases(most):
    assert_mostly_right(survey(cases(most), functools.partial(batching_outcomes, every_input=True)), 155)


def test_random_calls_at_any_opset():
    calls = list(random_cases(CALLS, 2))
    assert_mostly_right(survey(calls, gradient_outcomes), 50)
    assert_mostly_right(survey(calls, functools.partial(batching_outcomes, axis=1)), 50)
