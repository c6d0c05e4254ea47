"""No inferred size or content contradicts a run in onnxruntime, and no call that runs is refused."""

import itertools
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort
from oracle import EXPORT_NAMES, VALID, read_case, read_export, reference, trial_feeds

import graph_builder as gb
from graph_builder.dims import substitute, symbols_of

REFUSALS = (ort.Fail, ort.InvalidArgument, ort.RuntimeException, ort.InvalidGraph, ort.NotImplemented)
FAR = 2**63 - 1


def showing_everything(model):
    shown = onnx.ModelProto()
    shown.CopyFrom(model)
    del shown.graph.value_info[:], shown.graph.output[:]
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for n in model.graph.node for name in n.output if name)
    return shown


def assert_inference_holds(g, arrays):
    """Each symbol has one size throughout a run, and each expression is what its symbols make it."""
    assert [error for node, error in g._emitter.inference.problems.items() if node.graph is g.graph] == []
    tensors = [(g.graph.value(name), array) for name, array in arrays.items() if isinstance(array, np.ndarray)]
    claims = []
    for value, array in tensors:
        assert g.var(value.name).dtype in (None, array.dtype), value
        if value.shape is not None:
            assert len(value.shape) == array.ndim, value
            claims += [(value, *pair) for pair in zip(value.shape, array.shape, strict=True)]
        if value.content is not None:
            claims += [(value, *pair) for pair in zip(value.content, array.ravel().tolist(), strict=True)]
    symbols = {}
    for _, size, true in claims:
        if isinstance(size, gb.Dim) and size.atom and size.atom.name:
            symbols.setdefault(size.atom.name, true)
    for value, size, true in claims:
        found = substitute(size, symbols) if isinstance(size, gb.Dim) else size
        assert found is None or found == true or true != true, (value, size, true, symbols)


class RandomModel:
    """A few nodes that rearrange `x[a, b, c]`, with arguments that are numbers or are computed from its shape."""

    def __init__(self, seed):
        self.random, self.nodes, self.weights = random.Random(seed), [], []
        self.shape = [self.random.choice([name, name, name, 1, 4]) for name in "abc"]
        self.last = "x"
        for _ in range(self.random.choice([1, 1, 2, 3])):
            self.last = self.random.choice(self.calls())()

    def proto(self):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        graph = helper.make_graph(self.nodes, "g", [x], [], self.weights)
        return showing_everything(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10))

    def node(self, op_type, *inputs, count=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, names, outputs, **attributes))
        return outputs[-1]

    def constant(self, data):
        self.weights.append(numpy_helper.from_array(np.asarray(data), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def size(self, *numbers, depth=2):
        pick = self.random.choice
        kind = pick(["number", "axis", "axis", "sum"] if depth else ["number", "axis"])
        if kind == "number":
            return self.constant([pick(numbers or range(-3, 4))])
        if kind == "axis":
            return self.node("Gather", self.node("Shape", pick(["x", self.last])), [pick([0, 1, -1])])
        op_type = pick(["Add", "Sub", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Where", "Neg", "Abs"])
        a = self.size(depth=depth - 1)
        if op_type in ("Neg", "Abs"):
            return self.node(op_type, a)
        b = [pick([2, 3, -2])] if op_type in ("Div", "Mod") else self.size(depth=depth - 1)
        if op_type == "Where":
            return self.node("Where", self.node(pick(["Equal", "Less", "GreaterOrEqual"]), a, b), [1], b)
        return self.node(op_type, a, b)

    def sizes(self, count, *numbers):
        return self.node("Concat", *(self.size(*numbers) for _ in range(count)), axis=0)

    def window(self):
        pick = self.random.choice
        padding = pick([{"pads": [pick([0, 1]), pick([0, 1])]}, {"auto_pad": pick(["SAME_UPPER", "VALID"])}, {}])
        return {"strides": [pick([1, 2, 3])], "dilations": [pick([1, 1, 2])], **padding}

    def calls(self):
        x, node, pick, size, sizes = self.last, self.node, self.random.choice, self.size, self.sizes
        axis, bounds = pick([0, 1, 2, -1]), (-FAR, -4, -1, 0, 1, 2, FAR)
        kernel = np.ones((4, 4, pick([1, 2, 3])), np.float32)
        return [
            *[lambda: node("Slice", x, size(*bounds), size(*bounds), [axis], [pick([1, 1, 2, -1, -2])])] * 4,
            *[lambda: node("Reshape", x, sizes(pick([1, 2, 3]), -1, -1, 0, 1, 2), allowzero=pick([0, 0, 1]))] * 4,
            lambda: node("Expand", x, sizes(pick([1, 3]), 1, 1, 2)),
            lambda: node("Tile", x, sizes(3, 0, 1, 2)),
            lambda: node("Pad", x, sizes(2), "", [axis]),
            lambda: node("Add", x, node("Transpose", "x", perm=self.random.sample(range(3), 3))),
            lambda: node("MatMul", x, node("Transpose", "x", perm=self.random.sample(range(3), 3))),
            lambda: node("Einsum", x, "x", equation=pick(["abc,acd->abd", "...c,...c", "abc,cba->b"])),
            lambda: node("Concat", x, node("Transpose", "x", perm=self.random.sample(range(3), 3)), axis=axis),
            lambda: node("Split", x, count=(count := pick([2, 3])), num_outputs=count, axis=axis),
            lambda: node("Split", x, sizes(2, 0, 1), count=2, axis=axis),
            lambda: node("Squeeze", x, *pick([[], [[axis]]])),
            lambda: node("Flatten", x, axis=axis),
            lambda: node("Gather", x, size(), axis=axis),
            lambda: node("TopK", x, size(1, 2), count=2, axis=axis),
            lambda: node("ReduceSum", x, [abs(axis)], keepdims=pick([0, 1])),
            lambda: node("ConstantOfShape", sizes(3, 0, 1, 2)),
            lambda: node("Cast", node("NonZero", x), to=1),
            lambda: node(
                "Cast", node("Range", *(node("Squeeze", s) for s in (size(), size())), pick([1, 2, -2])), to=1
            ),
            lambda: node("Conv", x, kernel, **self.window()),
            lambda: node("ConvTranspose", x, kernel, **self.window()),
            lambda: node("MaxPool", x, kernel_shape=[pick([2, 3])], ceil_mode=pick([0, 1]), **self.window()),
            lambda: node("AveragePool", x, kernel_shape=[pick([2, 3])], ceil_mode=pick([0, 1]), **self.window()),
            lambda: node("Resize", x, "", np.array([1, 1, pick([0.5, 0.6, 1.5, 2])], np.float32)),
        ]


def is_specified(node, arrays):
    """onnxruntime also runs a few calls that the specification gives no meaning."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    x, y = arrays.get(node.input[0]), arrays[node.output[0]]
    if node.op_type == "Concat" and x is not None:
        others = {tuple(np.delete(arrays.get(name, x).shape, attributes["axis"])) for name in node.input}
        return len(others) == 1
    if node.op_type.endswith("Pool"):
        reach = (attributes["kernel_shape"][0] - 1) * attributes["dilations"][0] + 1
        return x.shape[2] + sum(attributes.get("pads", ())) >= reach
    if node.op_type == "Reshape" and -1 in (target := arrays[node.input[1]]):
        return np.array(y.shape)[target != -1].all()
    return True


def check_random_model(seed):
    """Returns the number of runs that onnxruntime completed."""
    source = RandomModel(seed)
    model, runs = source.proto(), 0
    try:
        session = reference(model)
    except REFUSALS:
        return 0
    g = gb.GraphBuilder(model)
    for shape in itertools.product(*([size] if isinstance(size, int) else (0, 1, 2, 4, 5) for size in source.shape)):
        feeds = {"x": np.ones(shape, np.float32)}
        try:
            results = session.run(None, feeds)
        except REFUSALS:
            continue
        arrays = feeds | dict(zip((output.name for output in model.graph.output), results, strict=True))
        if all(is_specified(node, arrays) for node in model.graph.node):
            assert_inference_holds(g, arrays)
            runs += 1
    return runs


def test_random_models():
    assert sum(map(check_random_model, range(150))) > 2000


def assert_sound(model, trials):
    shown = showing_everything(model)
    g, session = gb.GraphBuilder(shown), reference(shown)
    for feeds in trials:
        results = zip((output.name for output in shown.graph.output), session.run(None, feeds), strict=True)
        assert_inference_holds(g, feeds | dict(results))
    return g


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_tricky_models(path):
    model = read_case(path)
    assert_sound(model, trial_feeds(model))


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_exports_get_shapes_in_the_symbols_of_their_inputs(name):
    g = assert_sound(*read_export(name))
    declared = symbols_of(size for value in g.graph.inputs for size in value.shape)
    values = [value for node in g.graph for value in node.outputs]
    exact = [value for value in values if value.shape is not None and symbols_of(value.shape) <= declared]
    assert len(exact) >= 0.99 * len(values)


def test_integer_constants_may_have_more_axes_than_numpy_broadcasts():
    ones = gb.GraphBuilder().constant(np.ones((1,) * 33, np.int64))
    assert gb.op.Add(ones, ones).shape == (1,) * 33


@pytest.mark.parametrize("key", [slice(2**31, None), slice(2**32), slice(-(2**31), None), slice(5, -(2**32))])
def test_a_symbolic_size_may_be_longer_than_an_int32_counts(key):
    (size,) = gb.GraphBuilder().input("x", bool, ("n",))[key].shape
    assert [substitute(size, {"n": n}) for n in (7, 2**33)] == [len(range(n)[key]) for n in (7, 2**33)]
