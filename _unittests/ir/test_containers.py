import operator
import random

import numpy as np
import pytest
from oracle import assert_consistent, parse, run

import graph_builder as gb
from graph_builder.ir import Graph, Node, Value

CHANGES = [
    lambda values, a, b: values.append(a),
    lambda values, a, b: values.extend(iter([a, b])),
    lambda values, a, b: values.insert(-1, a),
    lambda values, a, b: values.remove(a),
    lambda values, a, b: values.pop(),
    lambda values, a, b: values.pop(1),
    lambda values, a, b: values.clear(),
    lambda values, a, b: values.reverse(),
    lambda values, a, b: values.sort(key=lambda value: value.name),
    lambda values, a, b: operator.setitem(values, 2, a),
    lambda values, a, b: operator.setitem(values, slice(1, 3), [b]),
    lambda values, a, b: operator.setitem(values, slice(None, None, 2), [a, b]),
    lambda values, a, b: operator.delitem(values, 0),
    lambda values, a, b: operator.delitem(values, slice(None, None, 2)),
    lambda values, a, b: operator.iadd(values, [a]),
    lambda values, a, b: operator.imul(values, len(values) % 3),
]


def outcome(change, *args):
    try:
        return change(*args)
    except (ValueError, IndexError) as error:
        return type(error)


@pytest.mark.parametrize(("side", "flag"), [("inputs", Value.is_graph_input), ("outputs", Value.is_graph_output)])
def test_a_tracked_list_acts_as_a_list_and_keeps_owners_and_flags(side, flag):
    rng, graph, plain, values = random.Random(0), Graph(), [], list(map(Value, "abcde"))
    for _ in range(1500):
        change, pair = rng.choice(CHANGES), rng.sample(values, 2)
        assert outcome(change, getattr(graph, side), *pair) == outcome(change, plain, *pair)
        assert getattr(graph, side) == plain
        assert [(flag(v), v.graph) for v in values] == [(True, graph) if v in plain else (False, None) for v in values]


def test_a_value_keeps_its_owner_until_its_last_role_ends():
    graph, w = Graph(), Value("w", tensor=gb.ir.Tensor(np.ones(2)))
    graph.inputs, graph.outputs, graph.initializers = [w], [w], {"w": w}
    graph.inputs.clear()
    del graph.initializers["w"]
    assert (w.graph, w.is_graph_input(), w.is_initializer()) == (graph, False, False)
    graph.outputs.pop()
    assert w.graph is None
    assert Graph([w]).value("w") is w


@pytest.mark.parametrize(
    "add",
    [
        lambda graph, value: graph.inputs.extend([Value("fine"), value]),
        lambda graph, value: graph.outputs.append(value),
        lambda graph, value: graph.initializers.update(x=value),
    ],
)
def test_a_value_of_another_graph_is_refused_and_nothing_changes(add):
    owner, other = Graph([x := Value("x")]), Graph()
    with pytest.raises(ValueError, match="one owner"):
        add(other, x)
    assert x.graph is owner
    assert not (other.inputs or other.outputs or other.initializers or other.names)


def test_a_computed_value_is_neither_input_nor_initializer():
    graph = Graph(nodes=[node := Node("RandomNormal", [], outputs=["r"])])
    with pytest.raises(ValueError, match="is computed"):
        graph.inputs.append(node.outputs[0])
    with pytest.raises(ValueError, match="is computed"):
        graph.initializers["r"] = np.ones(2)


def test_an_initializer_is_stored_under_its_own_name():
    graph, old, new = Graph(), Value("w"), Value()
    with pytest.raises(ValueError, match="Rename"):
        graph.initializers["other"] = old
    graph.initializers["w"] = old
    graph.initializers["w"] = new
    assert (old.graph, old.is_initializer(), new.name) == (None, False, "w")
    assert graph.initializers.copy() == {"w": new}
    graph.initializers.clear()
    assert new.graph is None


def test_arrays_replace_the_data_while_iterating_and_give_inputs_defaults():
    g = gb.GraphBuilder(parse("(float[1] x) => (float[1] y) <float[1] a = {1}, float[1] b = {2}> { y = Sum(x, a, b) }"))
    for name, value in g.graph.initializers.items():
        g.graph.initializers[name] = value.tensor.numpy() * 10
    g.graph.initializers["x"] = np.array([4], np.float32)
    assert list(g.graph.initializers) == ["a", "b", "x"]
    assert_consistent(g.graph)
    assert run(g) == [34]


def test_reordering_a_loaded_models_outputs_is_exported():
    g = gb.GraphBuilder(parse("(float[1] x) => (float[1] y, float[1] z) { y = Abs(x)  z = Neg(x) }"))
    g.graph.outputs.reverse()
    assert [output.name for output in g.to_onnx().graph.output] == ["z", "y"]
