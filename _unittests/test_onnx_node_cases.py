"""Every layer against the test models that onnx ships. They take a while to collect, so they share this file."""

import functools

import numpy as np
import onnx
import pytest
from oracle import as_array, assert_close, assert_equivalent, case_feeds, failures, node_cases, reference, runtime

import graph_builder as gb
from graph_builder.ops.registry import all_operators
from graph_builder.types import SequenceType

RANDOM = ("bernoulli", "training_dropout", "random")


@functools.cache
def runnable():
    """The cases that onnxruntime runs, and that give the same results each time."""

    def runs(case):
        try:
            reference(case.model).run(None, case_feeds(case))
        except Exception:
            return False
        return not any(word in case.name for word in RANDOM)

    return [case for case in node_cases() if runs(case)]


def with_constant_inputs(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    del model.graph.input[:]
    feeds = case_feeds(case)
    for value in case.model.graph.input:
        if value.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
        else:
            model.graph.input.append(value)
    return model, feeds


def test_there_are_many():
    assert len(node_cases()) > 1500
    assert len(runnable()) > 1000


def test_each_comes_back_byte_for_byte():
    def check(case):
        before = case.model.SerializeToString()
        assert gb.GraphBuilder(case.model).to_onnx(optimize=False).SerializeToString() == before
        assert case.model.SerializeToString() == before

    assert failures(node_cases(), check) == {}


def assert_fits(var, expected):
    expected = as_array(expected)
    if isinstance(expected, list):
        assert var.type is None or not var.elem_type
        for item in expected if isinstance(var.type, SequenceType) and var.type.element else ():
            assert_shape_fits(var.type.element.shape, np.shape(item))
    elif expected is not None and var.dtype is not None:
        assert var.dtype == (object if expected.dtype.kind == "U" else expected.dtype)
        assert_shape_fits(var.shape, expected.shape)


def assert_shape_fits(inferred, actual):
    if inferred is not None:
        assert len(inferred) == len(actual)
        assert all(a == b for a, b in zip(inferred, actual, strict=True) if isinstance(a, int)), (inferred, actual)


@pytest.mark.parametrize("constant", [False, True])
def test_inference_never_contradicts_the_expected_outputs(constant):
    def check(case):
        g = gb.GraphBuilder(with_constant_inputs(case)[0] if constant else case.model)
        for output, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
            g.graph.value(output.name).declared = None
            g.graph.touch()
            assert_fits(g.var(output.name), expected)
        assert [error for node, error in g._emitter.inference.problems.items() if node.graph is g.graph] == []

    assert failures(node_cases(), check) == {}


def rebuilt(case, opset=None, constant=False):
    (node,), model = case.model.graph.node, case.model
    opsets = {each.domain: each.version for each in model.opset_import}
    g = gb.GraphBuilder(opsets if opset is None else opsets | {"": opset})
    feeds = case_feeds(case)
    inputs = {
        value.name: g.constant(feeds[value.name], value.name)
        if constant and value.type.HasField("tensor_type")
        else g.input(value.name, value.type)
        for value in model.graph.input
    }
    namespace = g.domain(node.domain) if node.domain else gb.op(g)
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    results = getattr(namespace, node.op_type)(*map(inputs.get, node.input), outputs=len(node.output), **attributes)
    results = dict(zip(node.output, results if isinstance(results, tuple) else [results], strict=True))
    return g, [g.output(results[value.name], value.name) for value in model.graph.output]


def single_nodes(cases):
    return [case for case in cases if len(case.model.graph.node) == 1]


@pytest.mark.filterwarnings("ignore:.*only recent releases")
def test_each_single_node_can_be_written_by_var():
    def check(case):
        g, outputs = rebuilt(case)
        for var, expected in zip(outputs, case.data_sets[0][1], strict=True):
            assert var.type is not None
            assert_fits(var, expected)
        if all(var.shape is not None or not var.elem_type for var in outputs):
            try:
                onnx.checker.check_model(g.to_onnx(), full_check=True)
            except gb.UnsupportedError:
                with pytest.raises(Exception, match=r"NOT_IMPLEMENTED|Kernel not found"):
                    reference(case.model)

    assert failures(single_nodes(node_cases()), check) == {}


@pytest.mark.filterwarnings("ignore:.*only recent releases")
@pytest.mark.parametrize("opset", [13, 17, 22])
def test_each_single_node_gives_the_same_at_an_older_opset_or_says_what_it_needs(opset):
    written = []

    def check(case):
        try:
            g, _ = rebuilt(case, opset, constant=True)
            model = g.to_onnx()
        except (gb.OpsetError, gb.DTypeError, gb.UnsupportedError) as error:
            assert "opset" in str(error)
            return
        try:
            older = runtime(model)
        except Exception as error:
            assert "NOT_IMPLEMENTED" in str(error)
            return
        feeds = case_feeds(case)
        half = any(getattr(feed, "dtype", None) == np.float16 for feed in feeds.values())
        expected = reference(case.model).run(None, feeds)
        assert_close(
            older.run(None, {name: feeds[name] for name in g.input_names}), expected, atol=2e-3 if half else 1e-4
        )
        written.append(case)

    cases = [case for case in single_nodes(runnable()) if case.model.opset_import[0].version > opset]
    # onnxruntime reports masked scores as the lowest float, not as -inf; and it refuses constant int32 axes in a Pad.
    cases = [case for case in cases if not case.name.endswith(("mask_causal", "negative_pad_axes"))]
    assert failures(cases, check) == {}
    assert len(written) > 0.7 * len(cases)


def test_optimizing_keeps_the_results():
    def check(case):
        assert_equivalent(case.model, gb.optimize(case.model), [case_feeds(case)])

    assert failures(runnable(), check) == {}


def test_folding_equals_onnxruntime_for_every_kernel():
    folded = set()

    def check(case):
        model, feeds = with_constant_inputs(case)
        try:
            runtime(model).run(None, feeds)
        except Exception:
            return
        optimized = gb.optimize(model)
        assert_equivalent(model, optimized, [feeds])
        if not optimized.graph.node:
            folded.update(node.op_type for node in model.graph.node)

    assert failures(runnable(), check) == {}
    # onnxruntime runs none of the cases for these, so test_kernels.py has some.
    kernels = {name for (domain, name), op in all_operators().items() if op.kernel and not domain}
    assert kernels - folded <= {"Gemm", "GatherND", "ScatterND"}


@pytest.mark.parametrize("opset", [11, 14, 23])
def test_converting_keeps_the_results_or_says_why_not(opset):
    converted = []

    def check(case):
        try:
            model = gb.optimize(case.model, opset=opset)
        except gb.OpsetError:
            return
        try:
            runtime(model)
        except Exception as error:
            assert "NOT_IMPLEMENTED" in str(error)
            return
        assert_equivalent(case.model, model, [case_feeds(case)])
        converted.append(case)

    cases = [case for case in runnable() if not case.name.endswith(("expanded", "mask_causal"))][opset % 5 :: 5]
    assert failures(cases, check) == {}
    assert len(converted) > 0.6 * len(cases)
