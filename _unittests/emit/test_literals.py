import numpy as np
import pytest
from oracle import assert_close, op_types, run

import graph_builder as gb

op = gb.op


def test_a_literal_takes_the_type_that_the_schema_asks_for():
    g = gb.GraphBuilder()
    x = g.input("x", np.float16, ("n", 2))
    results = op.Mul(x, 2), op.Clip(x, 0, 1.5), op.Where([True, False], x, np.zeros(2)), op.Gather(x, 0, axis=1)
    for result in (*results, op.Pow(x, 2), op.Add(x, x.shape[0]), op.Add(x, [x.shape[0], 0.5])):
        g.output(result)
    expected = [[2, 6]], [[1, 1.5]], [[1, 0]], [1], [[1, 9]], [[2, 4]], [[2, 3.5]]
    assert_close(run(g, x=np.float16([[1, 3]])), [np.float16(each) for each in expected])


def test_constants_are_shared_only_when_their_bits_are_equal():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ())
    for zero in (0.0, -0.0, 0, -0.0):
        g.output(op.Div(x, zero))
    assert run(g, x=np.ones((), np.float32)) == [np.inf, -np.inf, np.inf, -np.inf]
    assert len(g.to_onnx().graph.initializer) == 2


def test_a_small_array_may_be_changed_after_the_call():
    g, buffer = gb.GraphBuilder(), np.zeros(2, np.float32)
    x = g.input("x", np.float32, (2,))
    for step in (1, 2, 3):
        buffer[:] = step
        x = x + buffer
    g.output(x)
    assert_close(run(g, x=np.zeros(2, np.float32)), [np.float32([6, 6])])


def test_literals_alone_need_the_builder():
    g = gb.GraphBuilder()
    assert (op(g).Range(0, 3, 1).dtype, op(g).Range(0, 3, 0.5).dtype) == (np.int64, np.float32)
    with pytest.raises(gb.GraphError, match=r"gb\.op\(g\)\.Range"):
        op.Range(0, 3, 1)


def test_a_size_is_computed_once():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.int64, ("a", "b"))
    size = x.shape[0] * x.shape[1]
    g.output((x + size) * size)
    assert op_types(g) == ["Shape", "Gather", "Gather", "Mul", "Add", "Mul"]


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_any_size_can_be_computed_when_the_model_runs(opset):
    g = gb.GraphBuilder(opset)
    a, b = g.input("x", np.float32, ("a", "b")).shape
    sizes = [a - 2 * b, (a - b) // 3, (a - 7) % 3, a // (b + 1), -a * a, a.min(b, 2).max(1), gb.dims.broadcast(a, b)]
    g.output(g.constant(sizes))
    for point in ({"a": 0, "b": 1}, {"a": 1, "b": 5}, {"a": 4, "b": 4}):
        (found,) = run(g, x=np.zeros((point["a"], point["b"]), np.float32))
        assert found.tolist() == [eval(str(size), dict(point)) for size in sizes]


def test_a_symbol_stays_usable_after_its_axis_was_renamed():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    picked = x[x > 0]
    (count,) = picked.shape
    found = picked.value.producer.inputs[1].producer.inputs[0]
    g.var(found.name).with_shape((1, "positives"))
    g.output(g.constant(count))
    assert run(g, x=np.float32([1, -1, 2])) == [2]


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_weights_of_a_normalization_follow_its_data(dtype, opset):
    g = gb.GraphBuilder(opset)
    x = g.input("x", dtype, ("n", 2))
    g.output(op.RMSNormalization(x, np.full(2, 3.0)))
    g.output(op.RMSNormalization(x, [3, 3]))
    g.output(op.BatchNormalization(x, np.full(2, 3.0), [0, 0], np.zeros(2), [4.0, 4.0]))
    assert_close(run(g, x=dtype([[2, -2]])), [dtype([[3, -3]])] * 3)


def test_a_number_can_fill_a_shape():
    g = gb.GraphBuilder()
    g.output(op(g).ConstantOfShape(g.input("x", np.float32, ("n",)).shape, value=1.5))
    assert_close(run(g, x=np.zeros(2, np.float32)), [np.float32([1.5, 1.5])])
