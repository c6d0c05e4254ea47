"""What holds for the builder as a whole: its cost, and what it leaves alone in the process."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graph_builder as gb


def started():
    g = gb.GraphBuilder(18)
    g.make_tensor_input("v0", np.float32, ("N",))
    return g


def link(g, i):
    return g.make_node("Identity" if i % 3 == 0 else "Neg", [f"v{i}"], [f"v{i + 1}"])


def chain(length, order=iter):
    g = started()
    for i in order(range(length)):
        link(g, i)
    g.make_tensor_output(f"v{length}")
    g.sort()
    g.check_order()
    g.optimize(check_order=True)
    return g.to_onnx()


def backwards(length):
    return chain(length, reversed)


def converter(after_each):
    def convert(length):
        g = started()
        for i in range(length):
            after_each(g, link(g, i))
        g.make_tensor_output(f"v{length}")
        return g.to_onnx()

    convert.__name__ = after_each.__name__
    return convert


@converter
def reading_the_last_node(g, name):
    g.nodes[-1].doc_string = f"{len(g.nodes)} of {g.get_shape(name)} after {g.nodes[0].op_type}"


@converter
def replacing_the_last_node(g, name):
    g.nodes.append(onnx.helper.make_node("Elu", g.nodes.pop().input, [name]))
    g.update_node(g.nodes[len(g.nodes) - 1], alpha=2.0)
    g.set_shape(name, g.get_shape(name))


@converter
def failing_and_carrying_on(g, name):
    with pytest.raises(gb.DTypeError):
        g.op.Not(name)
    assert g.nodes[-2:][-1].output == [name]


@converter
def asking_for_constants(g, name):
    weight = g.unique_name("w")
    g.initializers_dict[weight] = g.get_constant(g.op.Constant(value_floats=[1.0]))
    g.op.Add(name, weight)
    g.initializers_dict[weight] = np.ones(1, np.float32)
    assert weight in g.constants_ and not g.is_constant(name)


@converter
def declaring_every_value(g, name):
    g.outputs.append(onnx.helper.make_tensor_value_info(g.op.Identity(name), 1, ["N"]))
    assert g.rank(name) == 1


def editing_each_loaded_node(length):
    g = gb.GraphBuilder(chain(length))
    for node in g.nodes:
        node.op_type = "Elu"
        g.update_node(node, alpha=2.0)
    for node in g.nodes[::2]:
        g.nodes.insert(g.nodes.index(node), onnx.helper.make_node("Abs", node.input, [node.output[0] + "_abs"]))
    return g.to_onnx()


def inserting_at_one_place(length):
    anchor = gb.ir.Node("Abs", [])
    graph = gb.ir.Graph(nodes=[anchor, gb.ir.Node("Abs", [])])
    for _ in range(length):
        (node := gb.ir.Node("Abs", [])).insert_after(anchor)
        assert anchor.is_before(node)
    return graph


def lines_run(work, length):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work(length)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize(
    "work",
    [
        chain,
        backwards,
        reading_the_last_node,
        replacing_the_last_node,
        failing_and_carrying_on,
        asking_for_constants,
        declaring_every_value,
        editing_each_loaded_node,
        inserting_at_one_place,
    ],
)
def test_four_times_the_nodes_take_about_four_times_the_steps(work):
    work(3)
    assert lines_run(work, 400) < 5.2 * lines_run(work, 100)


def test_a_chain_far_longer_than_the_stack_is_deep_needs_no_recursion():
    length = 6 * sys.getrecursionlimit()
    g = gb.GraphBuilder(backwards(length))
    assert len(g.graph.clone()) == len(gb.ir.extract(g.graph, ["v0"], g.graph.outputs)) == length * 2 // 3
    assert not g.is_constant(f"v{length}")


def test_builders_in_threads_give_what_they_give_alone():
    def build(seed):
        g = gb.GraphBuilder(13 + seed)
        name = g.make_tensor_input("x", np.float32, ("N", 1))
        for i in range(100):
            with g.scope(f"layer{seed}"):
                name = g.op.Concat(g.op.Identity(name), g.op.ReduceMax(name, axes=[1]) if i % 2 else "x", axis=1)
        g.make_tensor_output(name)
        return g.to_onnx().SerializeToString()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(build, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(build, range(8)))


def test_the_collector_and_the_recursion_limit_are_left_alone(monkeypatch):
    def refuse(*args):
        pytest.fail("a setting of the process was changed")

    for name in ("disable", "enable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, refuse)
    monkeypatch.setattr(sys, "setrecursionlimit", refuse)
    assert len(gb.optimize(backwards(30)).graph.node) <= 1


def test_importing_and_building_load_no_extra():
    code = """if True:
        import sys, graph_builder as gb
        g = gb.GraphBuilder()
        g.output(gb.op.Identity(g.input("x", "float32", ("N",)) + 1), "y")
        g.to_onnx()
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "onnx" in loaded
    assert loaded.isdisjoint({"onnxruntime", "pygraphviz", "scipy", "sympy", "onnx_array_api", "matplotlib"})


def test_several_values_are_not_one_output():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (3,))
    with pytest.raises(gb.SignatureError, match="takes one value"):
        g.output((x, -x))
