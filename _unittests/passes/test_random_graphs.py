"""The contract on seeded random graphs, which are made of the ops that rules and passes look for."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import assert_close, reference, runtime

import graph_builder as gb
from graph_builder.passes.rules import gathers, no_ops, reshapes, slices, weight_fusion

# N, M and K in each trial. A node is kept only if onnxruntime runs it on all of them.
SIZES = [(3, 2, 3), (1, 4, 1), (2, 1, 1), (0, 2, 0)]
SHAPES = [("N", 4), ("N", "M", 4), ("K", 1), (2, 3), ("N", 2, "M", 4), (4,), ("M",), (1, 2, 3, 3)]
END = 2**63 - 1


class RandomGraph:
    """Grows a model one step at a time. Numbers are small multiples of 1/2, so that rounding decides no comparison."""

    shapes = SHAPES

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.choose([9, 11, 13, 14, 18, 21])
        self.nodes, self.initializers, self.values = [], [], {}
        self.sizes = SIZES if seed % 2 else SIZES[:-1]
        self.inputs = [helper.make_tensor_value_info(name, 1, self.choose(self.shapes)) for name in "abc"]
        self.feeds = [{value.name: self.feed(value, sizes) for value in self.inputs} for sizes in self.sizes]
        self.values = {name: [feeds[name] for feeds in self.feeds] for name in "abc"}
        for _ in range(24):
            self.try_step()

    def choose(self, items):
        return items[self.rng.integers(len(items))]

    def feed(self, value, sizes):
        named = dict(zip("NMK", sizes, strict=True))
        array = self.numbers([dim.dim_value or named[dim.dim_param] for dim in value.type.tensor_type.shape.dim])
        if sizes == SIZES[1] and value.name == "a":
            array.flat[:3] = [np.nan, np.inf, -np.inf]
        return array

    def numbers(self, shape, dtype=np.float32):
        return np.asarray(self.rng.integers(-6, 7, shape) / 2).astype(dtype)

    def constant(self, array, dtype=None):
        self.initializers.append(numpy_helper.from_array(np.asarray(array, dtype), f"k{len(self.initializers)}"))
        return self.initializers[-1].name

    def ints(self, *items):
        return self.constant(items, np.int64)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """Keywords that are inputs at this opset become constants."""
        schema = onnx.defs.get_schema(op_type, self.opset)
        moved = [self.ints(*attributes.pop(name)) for name in list(attributes) if name not in schema.attributes]
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, [*inputs, *moved], names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, outputs, nodes=None, inputs=None):
        graph = helper.make_graph(nodes or self.nodes, "g", inputs or self.inputs, outputs, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def steps(self):
        often = [self.binary, self.binary, self.view, self.view]
        return [self.unary, *often, self.cut, self.by_shape, self.layer, self.reduce, self.branch]

    def try_step(self):
        count, names = len(self.nodes), list(self.values)
        x = names[-1] if self.rng.random() < 0.7 else self.choose(names)
        try:
            y = self.choose(self.steps())(x, self.values[x][0])
            session = reference(self.model([helper.make_empty_tensor_value_info(y)]))
            results = [session.run(None, feeds)[0] for feeds in self.feeds]
        except Exception:
            results = None
        if results and results[0].size <= 512 and len({result.ndim for result in results}) == 1:
            self.values[y] = results
        else:
            del self.nodes[count:]

    def axis(self, x):
        return int(self.rng.integers(-x.ndim * (self.opset >= 11), x.ndim))

    def unary(self, name, x):
        if self.rng.random() < 0.6:
            return self.node(self.choose(["Neg", "Abs", "Relu", "Floor", "Identity", "Not", "Dropout"]), name)
        if self.rng.random() < 0.4 and self.opset >= 11:
            return self.node("Clip", name, *(self.constant(self.numbers((), x.dtype)) for _ in range(2)))
        finite = self.node("Cast", self.node("Less", name, self.constant(1, x.dtype)), to=self.choose([1, 6, 7]))
        return self.choose([finite, self.node("Cast", name, to=self.choose([1, 11, 11, 9]))])

    def operand(self, x):
        shape = [self.choose([1, size]) for size in x.shape[self.rng.integers(x.ndim + 1) :]]
        shape = self.choose([[], [], [1], shape, shape, [2, *[1] * x.ndim]])
        others = [name for name, arrays in self.values.items() if arrays[0].dtype == x.dtype]
        filled = np.full(shape, self.choose([0, 1, 1, 2, -1]), x.dtype)
        return self.choose([self.constant(filled), self.constant(self.numbers(shape, x.dtype)), self.choose(others)])

    def binary(self, name, x):
        operands = [name, self.operand(x)][:: self.choose([1, -1])]
        if self.rng.random() < 0.2:
            test = self.choose([self.node("Greater", name, self.operand(x)), self.operand(x.astype(bool))])
            return self.node("Where", test, *operands)
        return self.node(self.choose(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum", "And"]), *operands)

    def view(self, name, x):
        target = [self.choose([0, 0, 1, size]) for size in x.shape[: self.rng.integers(x.ndim + 1)]]
        target.insert(self.choose([len(target), len(target), 0]), -1)
        spread = [self.choose([1, 2]) if size == 1 else 1 for size in (1, *x.shape)][self.rng.integers(2) :]
        return self.choose(
            [
                lambda: self.node("Reshape", name, self.ints(*target)),
                lambda: self.node("Transpose", name, perm=self.rng.permutation(x.ndim).tolist()),
                lambda: self.node("Transpose", name),
                lambda: self.node("Unsqueeze", name, axes=[int(self.rng.integers(x.ndim + 1))]),
                lambda: self.node("Squeeze", name, axes=[x.shape.index(1)]),
                lambda: self.node("Flatten", name, axis=self.axis(x)),
                lambda: self.node("Expand", name, self.ints(*spread)),
                lambda: self.node("Tile", name, self.ints(*spread[-x.ndim :])),
            ]
        )()

    def cut(self, name, x):
        axis, bound = self.axis(x), partial(self.choose, [0, 0, 1, 2, -1, -2, 3, END])
        half = partial(self.node, "Slice", name, axes=[axis])
        steps = {"steps": [self.choose([1, 1, 2, -1])]} if self.opset >= 10 else {}
        return self.choose(
            [
                lambda: self.node("Slice", name, starts=[bound()], ends=[bound()], axes=[axis], **steps),
                lambda: self.node("Slice", name, starts=[bound()], ends=[END], axes=[axis]),
                lambda: self.join(axis, name, self.choose([name, self.unary(name, x)])),
                lambda: self.node("Gather", name, self.ints(*self.choose([[0], [0, 1], [1, 0], [-1]])), axis=axis),
                lambda: self.node("Pad", name, pads=[self.choose([0, 0, 1]) for _ in range(2 * x.ndim)]),
                lambda: self.join(axis, half(starts=[0], ends=[1]), half(starts=[1], ends=[END])),
                lambda: self.join(axis, *self.node("Split", name, split=[1, x.shape[axis] - 1], axis=axis, outputs=2)),
            ]
        )()

    def join(self, axis, *parts):
        return self.node("Concat", *parts[:: self.choose([1, -1])], axis=axis)

    def size(self, name, axis):
        return self.node("Gather", self.node("Shape", name), self.constant(axis, np.int64))

    def by_shape(self, name, x):
        other = self.choose(list(self.values))
        sizes = [self.node("Unsqueeze", self.size(name, axis), axes=[0]) for axis in self.rng.permutation(x.ndim)]
        one, axis = partial(self.constant, dtype=np.int64), self.axis(x)
        fill = numpy_helper.from_array(np.full(1, self.choose([0, 1, 2]), x.dtype))
        product = self.node("Mul", sizes[0], sizes[-1])
        end = self.node(self.choose(["Sub", "Div", "Add"]), sizes[0], self.ints(2))
        return self.choose(
            [
                lambda: self.node("Reshape", name, self.node("Concat", *sizes, axis=0)),
                lambda: self.node("Reshape", name, self.node("Concat", product, *sizes[1:-1], self.ints(1), axis=0)),
                lambda: self.node("Reshape", name, self.node("Shape", other)),
                lambda: self.node("Expand", self.choose([name, self.operand(x)]), self.node("Shape", other)),
                lambda: self.node("ConstantOfShape", self.node("Shape", name), value=fill),
                lambda: self.node("Slice", name, self.ints(0), end, self.ints(axis)),
                lambda: self.node("Gather", name, self.node("Range", one(0), self.size(other, 0), one(1)), axis=axis),
                lambda: self.node("Concat", *sizes, end, axis=0),
            ]
        )()

    def layer(self, name, x):
        def weights(*shape):
            return self.constant(self.numbers(shape))

        variance = self.constant(np.full(x.shape[1:2], 3, np.float32))
        statistics = [weights(*x.shape[1:2]) for _ in range(3)]
        return self.choose(
            [
                lambda: self.node("MatMul", name, weights(x.shape[-1], 3)),
                lambda: self.node(
                    "Gemm", self.node("Flatten", name), weights(3, x.shape[-1]), weights(3), transB=1, beta=2.0
                ),
                lambda: self.node("Conv", name, weights(2, x.shape[1], *[1] * (x.ndim - 2)), weights(2)),
                lambda: self.node("BatchNormalization", name, *statistics, variance, epsilon=1.0),
            ]
        )()

    def reduce(self, name, x):
        return self.node("ReduceSum", name, axes=[self.axis(x)], keepdims=self.choose([0, 1]))

    def branch(self, name, x):
        assert self.opset >= 11  # before, both branches had to give one shape
        branches = {}
        for side in ("then_branch", "else_branch"):
            count = len(self.nodes)
            result = self.node("Flatten", self.choose([self.binary, self.view, self.by_shape])(name, x), axis=0)
            info = helper.make_tensor_value_info(result, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            branches[side] = helper.make_graph(self.nodes[count:], side, [], [info])
            self.nodes[count:] = [
                helper.make_node("Identity", [name], [f"gap{i}"]) for i in range(count, len(self.nodes))
            ]
        return self.node("If", self.node("Equal", self.size(name, 0), self.constant(x.shape[0], np.int64)), **branches)

    def finished(self):
        names = list(self.values)[3:]
        chosen = dict.fromkeys([*names[-1:], *names[::4]])
        arrays = {name: self.values[name][0] for name in chosen}
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in arrays.items()}
        return self.model([helper.make_tensor_value_info(n, types[n], [None] * arrays[n].ndim) for n in chosen])


class TransposedGraph(RandomGraph):
    """Mostly ops that work in any order of axes, between transposes that undo each other."""

    shapes = (("N", 2, 3, 4), ("N", 3, 3, 3), (2, 2, 2, 2), ("N", "M", 3), (3, 3, 3))

    def steps(self):
        return [*[self.turn] * 4, self.unary, self.binary, self.binary, self.cut, *[self.along] * 3, self.by_shape]

    def turn(self, name, x):
        last_to_second = [0, x.ndim - 1, *range(1, x.ndim - 1)]
        return self.node("Transpose", name, perm=self.choose([last_to_second, np.argsort(last_to_second).tolist()]))

    def along(self, name, x):
        axis, keep = self.axis(x), self.choose([0, 1, 1])
        half = self.constant(0.5, np.float32)
        twice = [self.choose([1, 1, 2]) for _ in x.shape]
        pads, mode = self.rng.integers(0, 2, 2 * x.ndim).tolist(), self.choose(["constant", "edge", "reflect"])
        finite = self.node("Where", self.node("Less", name, self.constant(9, x.dtype)), name, self.constant(0, x.dtype))
        return self.choose(
            [
                lambda: self.node("ReduceSum", name, axes=[axis], keepdims=keep),
                lambda: self.node("ReduceSum", name, axes=[1, 2], keepdims=keep),
                lambda: self.node("ReduceMax", finite, axes=[axis], keepdims=keep),
                lambda: self.node("Cast", self.node("ArgMax", finite, axis=axis, keepdims=keep), to=1),
                lambda: self.node("Mul", name, self.node("ReduceSum", name, axes=[0], keepdims=0)),
                lambda: self.node("Gather", name, self.constant(0, np.int64), axis=axis),
                lambda: self.node("Pad", name, pads=pads, mode=mode),
                lambda: self.node("Tile", name, self.ints(*twice)),
                lambda: self.node("Resize", name, "", self.constant(twice, np.float32)),
                lambda: self.node("CumSum", name, self.constant(axis, np.int64)),
                lambda: self.node("DequantizeLinear", self.node("QuantizeLinear", finite, half), half),
                lambda: self.node("Squeeze", self.turn(self.pool(finite, x), x), axes=[self.choose([1, 2])]),
                lambda: self.pool(self.turn(self.node("Unsqueeze", finite, axes=[1]), x[None]), x[None]),
                lambda: self.node("PRelu", name, self.operand(x)),
                lambda: self.node("Slice", self.sort(finite, axis), starts=[0], ends=[2], axes=[axis]),
            ]
        )()

    def pool(self, name, x):
        return self.node("MaxPool", name, kernel_shape=[1] * (x.ndim - 2), strides=[3] * (x.ndim - 2))

    def sort(self, name, axis):
        count = self.node("Unsqueeze", self.size(name, axis), axes=[0])
        return self.choose(self.node("TopK", name, count, axis=axis, outputs=2))


@pytest.mark.parametrize(
    ("kind", "seed"), [(RandomGraph, n) for n in range(60)] + [(TransposedGraph, n) for n in range(30)]
)
def test_a_random_graph_keeps_its_results(kind, seed):
    graph = kind(seed)
    model = graph.finished()
    optimized = gb.optimize(model, opset=None if seed % 3 else 23)
    onnx.checker.check_model(optimized)
    before, after = reference(model), runtime(optimized)
    for feeds in graph.feeds:
        assert_close(after.run(None, feeds), before.run(None, feeds))
    assert len(optimized.graph.node) <= len(model.graph.node) or not seed % 3


@pytest.mark.parametrize("seed", range(100, 130))
def test_the_screens_hide_no_match_from_a_rule(seed, monkeypatch):
    model = RandomGraph(seed).finished()
    screened = gb.optimize(model)
    rules = [gathers.drop_whole_gather, reshapes.merge_views, slices.simplify_concat, weight_fusion.drop_zero_bias]
    for rule in (*rules, no_ops.drop_times_one, no_ops.drop_plus_zero, no_ops.drop_no_op):
        monkeypatch.setattr(rule, "screen", None)
    assert gb.optimize(model) == screened
