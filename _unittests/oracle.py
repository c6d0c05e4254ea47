"""What the tests share: models from text, onnxruntime as the oracle, and the sets of models that they go over."""

import functools
import itertools
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import graph_builder as gb

CASES = Path(__file__).parent / "cases"
VALID = sorted((CASES / "valid").glob("*.onnxtxt"))
INVALID = sorted((CASES / "invalid").glob("*.onnxtxt"))
EXPORTS = Path(os.environ.get("GRAPH_BUILDER_EXPORTS") or Path(__file__).parents[1] / "_models" / "small")
EXPORT_NAMES = [f"{net}_{how}" for net in ("bert", "llama", "resnet", "t5") for how in ("dynamo", "script")]
SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 1e30)
_ROUNDING = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-12}
_DIFFER = "onnxruntime's optimizations change the result"
onnxruntime.set_default_logger_severity(4)


def parse(graph, opset=18, functions="", ir_version=10):
    imports = f'"": {opset}' + (', "local": 1' if "local." in graph else "")
    imports += ', "com.microsoft": 1' if "com.microsoft." in graph else ""
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> g {graph} {functions}")


def read_case(path):
    return onnx.parser.parse_model(path.read_text())


def read_export(name):
    """A PyTorch export with its stored feeds. `make models` writes them."""
    path = EXPORTS / f"{name}.onnx"
    if not path.exists():
        pytest.skip("it needs the exported models")
    return onnx.load(path), [dict(np.load(file)) for file in sorted(EXPORTS.glob(f"{name}.*.npz"))]


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def case_feeds(case):
    pairs = zip(case.model.graph.input, case.data_sets[0][0], strict=True)
    return {value.name: np.asarray(x) if isinstance(x := as_array(data), np.generic) else x for value, data in pairs}


def session(model, optimized):
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def reference(model):
    """What a model that we did not write means. onnxruntime's own rewrites may get such a model wrong."""
    return session(model, optimized=False)


def sessions(model):
    """The default session, which users open, and one with onnxruntime's optimizations off."""
    return session(model, optimized=True), session(model, optimized=False)


class BothSessions:
    """Gives the default session's results, once they agree with those of the session without optimizations."""

    def __init__(self, model):
        self.default, self.unoptimized = sessions(model)
        self.get_inputs, self.get_outputs = self.default.get_inputs, self.default.get_outputs

    def run(self, names, feeds):
        results = self.default.run(names, feeds)
        assert_sessions_agree(results, self.unoptimized.run(names, feeds))
        return results


def runtime(model):
    """For every model that we wrote or changed."""
    return BothSessions(model)


def assert_sessions_agree(default, unoptimized):
    if isinstance(unoptimized, list):
        for a, b in zip(default, unoptimized, strict=True):
            assert_sessions_agree(a, b)
    elif isinstance(unoptimized, np.ndarray) and (tolerance := _ROUNDING.get(unoptimized.dtype.name)):
        largest = float(np.abs(unoptimized[np.isfinite(unoptimized)]).max(initial=0))
        np.testing.assert_allclose(default, unoptimized, tolerance, tolerance * largest, err_msg=_DIFFER, strict=True)
    else:
        np.testing.assert_equal(default, unoptimized, err_msg=_DIFFER, strict=True)


def run(model, **feeds):
    """The outputs of a model, or of a builder's, which must also pass the checker."""
    if isinstance(model, gb.GraphBuilder):
        model = model.to_onnx()
        onnx.checker.check_model(model, full_check=True)
    return runtime(model).run(None, feeds)


def trial_feeds(model):
    """Four sets of inputs. Names ask for edge cases: the sizes `one_or_N` and `maybe_zero`, and the input `special`."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    trials = []
    for trial, usual in enumerate((3, 5, 1, 6)):
        rng, odd, feeds = np.random.default_rng(trial), trial % 2 == 1, {}
        edge = {"one_or_N": 1, "maybe_zero": 0} if not odd else {}
        for position, value in enumerate(model.graph.input):
            if value.name in defaults and (not odd or model.ir_version < 4):
                continue
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            shape = [
                dim.dim_value
                if dim.HasField("dim_value")
                else edge.get(dim.dim_param, usual + position * (not dim.dim_param))
                for dim in value.type.tensor_type.shape.dim
            ]
            if value.name == "special":
                data = np.resize(SPECIAL, shape)
            elif dtype.kind == "b":
                data = np.full(shape, odd)
            else:
                data = (
                    rng.normal(0, 2, shape)
                    if dtype.kind == "f"
                    else rng.integers(-9 * (value.name == "signed"), 10, shape)
                )
            feeds[value.name] = np.asarray(data, dtype)
        trials.append(feeds)
    return trials


def assert_close(actual, expected, rtol=1e-3, atol=1e-4):
    if isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected)
        for a, b in zip(actual, expected, strict=True):
            assert_close(a, b, rtol, atol)
    elif isinstance(expected, dict) or expected is None:
        assert actual == expected
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_equivalent(before, after, trials=None):
    """The optimizer's contract: the same interface and results, a valid model, and no large growth."""

    def interface(model):
        return [
            [(v.name, v.type.tensor_type.elem_type) for v in side] for side in (model.graph.input, model.graph.output)
        ]

    assert interface(after) == interface(before)
    assert after.ByteSize() <= 1.1 * before.ByteSize() + 2**20
    onnx.checker.check_model(after)
    if after == before:  # it was only handed on, and is not ours to mend
        return
    if "DequantizeLinear" in op_types(before):  # the default session rounds the activations too
        pairs = zip(sessions(before), sessions(after), strict=True)
    else:
        pairs = [(reference(before), runtime(after))]
    for (original, rewritten), feeds in itertools.product(pairs, trials or trial_feeds(before)):
        assert_close(rewritten.run(None, feeds), original.run(None, feeds))


def assert_optimizes_safely(model, trials=None, **options):
    optimized = gb.optimize(model, **options)
    assert_equivalent(model, optimized, trials)
    return optimized


def op_types(model):
    model = model.to_onnx() if isinstance(model, gb.GraphBuilder) else model
    return [node.op_type for node in model.graph.node]


def snapshot(g):
    return g.to_onnx(optimize=False).SerializeToString()


def failures(items, check):
    """What `check` raises for each item, by name. One test then reports them all."""
    found = {}
    for item in items:
        try:
            check(item)
        except Exception as error:
            found[item.name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return found


def assert_consistent(root):
    """The IR's invariants: producers, uses, owners and flags agree with the nodes and the containers."""
    graphs = []
    nodes = list(gb.ir.RecursiveGraphIterator(root, enter_graph_handler=graphs.append))
    uses = {}
    for node in nodes:
        for index, value in enumerate(node.inputs):
            uses.setdefault(value, set()).add((node, index))
    for graph in graphs:
        assert len(graph) == len(list(graph)) and all(node.graph is graph for node in graph)
        defined = {*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)}
        assert set(graph.names.values()) == {value for value in defined if value.name}
        for value in defined:
            assert value.graph is graph and (not value.name or graph.value(value.name) is value)
            assert value.producer is None or value in value.producer.outputs
            assert set(value.uses) == uses.get(value, set())
            assert value.is_graph_input() == (value in graph.inputs)
            assert value.is_graph_output() == (value in graph.outputs)
            assert value.is_initializer() == (graph.initializers.get(value.name) is value)
