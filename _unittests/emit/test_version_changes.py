"""Each operator is converted across each of its versions, in both directions, and onnxruntime compares the results."""

import warnings
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from oracle import assert_close, case_feeds, failures, node_cases, reference, runtime
from random_calls import CALLS, declare_outputs, random_model

import graph_builder as gb
from graph_builder.passes.legalization import convert_with_warnings, legalized
from graph_builder.schemas import history, operator_names
from graph_builder.serde.in_memory import to_proto
from graph_builder.serde.reader import Reader
from graph_builder.targets import NEWEST, find_target

TRIES = 4


def boundaries(op_type):
    """The opsets at which an operator came, changed or went."""
    return [schema.since for schema in history("", op_type) if 7 < schema.since <= find_target(NEWEST).opsets[""]]


def converted_alike(model, feeds, expected, opset):
    """The converted model. None if that was refused, or if a warning said rightly that it would not run."""
    subject = Reader().model(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            convert_with_warnings(subject, opset)
        except gb.OpsetError:
            return None
        after = to_proto(legalized(subject))
    onnx.checker.check_model(after, full_check=True)
    if caught:
        with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
            runtime(after)
        return None
    tolerance = 1e-2 if any(getattr(feed, "dtype", None) == np.float16 for feed in feeds.values()) else 1e-4
    assert_close(runtime(after).run(None, feeds), expected, 10 * tolerance, tolerance)
    return after


def results_if_valid(model, feeds):
    try:
        expected = reference(model).run(None, feeds)
        if not model.graph.output[0].HasField("type"):
            declare_outputs(model, expected)
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return None
    return expected


def test_random_calls_cross_each_version():
    outcomes = []

    def check(crossing):
        op_type, source, target, seed = crossing.name
        model, feeds = random_model(op_type, source, seed)
        if (expected := results_if_valid(model, feeds)) is not None:
            outcomes.append(converted_alike(model, feeds, expected, target) is not None)

    crossings = [
        SimpleNamespace(name=(op_type, source, target, TRIES * source + attempt))
        for op_type in CALLS
        for since in boundaries(op_type)
        for source, target in ((since - 1, since), (since, since - 1))
        if onnx.defs.has(op_type, source)
        for attempt in range(TRIES)
    ]
    with np.errstate(all="ignore"):
        assert failures(crossings, check) == {}
    assert len(outcomes) > 1200
    assert np.mean(outcomes) > 0.9


def test_the_other_operators_cross_each_version_with_a_case_of_onnx():
    """A case is written for a recent version. It is taken down one version at a time, and back up after each step."""
    others = {op_type for op_type in operator_names("") if op_type not in CALLS and boundaries(op_type)}
    crossed = set()

    def check(case):
        model, feeds, op_type = onnx.ModelProto(), case_feeds(case), case.model.graph.node[-1].op_type
        model.CopyFrom(case.model)
        model.ir_version = min(model.ir_version, 10)
        own = model.opset_import[0].version
        stops = [
            opset for opset in sorted({*boundaries(op_type), *(n - 1 for n in boundaries(op_type))}) if opset <= own
        ]
        expected = None
        while op_type not in crossed and stops and expected is None:
            model.opset_import[0].version = stops[-1]  # onnxruntime may lack the newest versions
            if (expected := results_if_valid(model, feeds)) is None:
                stops.pop()
        if expected is None:
            return
        crossed.add(op_type)
        for newer, older in pairwise(reversed(stops)):
            if (model := converted_alike(model, feeds, expected, older)) is None:
                return
            converted_alike(model, feeds, expected, newer)

    cases = [case for case in node_cases() if len(case.model.graph.node) == 1 and "random" not in case.name]
    cases = [case for case in cases if case.model.graph.node[0].op_type in others - {"Bernoulli"}]
    assert failures(cases, check) == {}
    assert len(crossed) > 0.7 * len(others)


@pytest.mark.parametrize(("source", "target", "more"), [(10, 9, ", ceil_mode=1, count_include_pad=1"), (19, 18, "")])
@pytest.mark.parametrize(("declared", "size", "converts"), [(6, 6, True), (7, 7, False), ("n", 8, False)])
def test_an_average_pool_is_refused_where_same_padding_can_be_negative(source, target, more, declared, size, converts):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": {source}]> pool (float[1, 1, {declared}] x) => (float[1, 1, m] y) {{
            y = AveragePool<kernel_shape=[2], strides=[4], auto_pad="SAME_UPPER"{more}>(x)
        }}"""
    )
    feeds = {"x": np.arange(size, dtype=np.float32).reshape(1, 1, size)}
    assert (converted_alike(model, feeds, reference(model).run(None, feeds), target) is not None) == converts


@pytest.mark.parametrize("is_known", [True, False])
def test_log_sum_exp_of_integers_converts_only_with_known_axes(is_known):
    more, constants = ("", "<int64[1] axes = {1}>") if is_known else (", int64[1] axes", "")
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 18]> total (int64[1, 6] x{more}) => (int64[a, b] y) {constants} {{
            y = ReduceLogSumExp(x, axes)
        }}"""
    )
    feeds = {"x": np.array([[1, -1, 2, 2, 1, 0]])} | ({} if is_known else {"axes": np.array([1])})
    assert (converted_alike(model, feeds, reference(model).run(None, feeds), 17) is not None) == is_known
