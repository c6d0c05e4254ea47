import copy
import pickle

import numpy as np
import onnx
import onnx.inliner
import pytest
from oracle import VALID, assert_close, assert_equivalent, op_types, parse, read_case, run, runtime, snapshot

import graph_builder as gb
from graph_builder.passes import cleanup

X = np.array([-1, 2], np.float32)


def started(shape=(2,)):
    g = gb.GraphBuilder(18)
    g.make_tensor_input("x", np.float32, shape)
    return g


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
@pytest.mark.parametrize("how", ["default", "folded", "inlined"])
def test_a_valid_case_stays_equivalent(path, how):
    model = onnx.inliner.inline_local_functions(read_case(path)) if how == "inlined" else read_case(path)
    g = gb.GraphBuilder(model)
    if how == "folded":
        g.constant_folding()
    if how != "default":
        g.optimize(check_order=True)
    assert_equivalent(model, g.to_onnx())


def test_exporting_leaves_the_builder_as_it_is():
    g = started()
    spare, alias = g.op.Exp("x"), g.op.Identity("x")
    g.make_tensor_output(g.op.Abs(alias))
    assert op_types(g) == ["Abs"]
    g.make_tensor_output(g.op.Add(spare, alias))
    assert_close(run(g, x=X), [abs(X), np.exp(X) + X])


def test_after_optimizing_a_name_stands_for_its_value_or_says_that_it_was_removed():
    g = started()
    spare, renamed = g.op.Exp("x"), g.op.Abs("x")
    g.make_tensor_output(g.op.Identity(renamed, outputs="y"))
    g.optimize()
    with pytest.raises(ValueError, match="removed"):
        g.op.Neg(spare)
    g.make_tensor_output(g.op.Neg(renamed))
    g.make_tensor_output(renamed)
    assert_close(run(g, x=X), [abs(X), -abs(X), abs(X)])


def test_a_loaded_value_behind_a_new_output_is_exported_with_its_shape():
    g = gb.GraphBuilder(parse("(float[2] x) => (float[2] y) { t = Abs(x)  y = Neg(t) }"))
    g.make_tensor_output(g.op.Identity("t", outputs="z"), np.float32)
    assert_close(run(g, x=X), [-abs(X), abs(X)])


def test_an_unknown_rank_is_exported_without_a_shape():
    g = started(None)
    g.make_tensor_output(g.op.Abs("x"), np.float32)
    model = g.to_onnx()
    assert not model.graph.output[0].type.tensor_type.HasField("shape")
    assert_close(runtime(model).run(None, {"x": X}), [abs(X)])


@pytest.mark.parametrize("declared_first", [False, True])
def test_a_wrong_output_shape_warns_on_the_users_line_and_is_corrected(declared_first):
    g = started()
    steps = [lambda: g.op.Abs("x", outputs="y"), lambda: g.make_tensor_output("y", np.float32, (3, 1))]
    with pytest.warns(UserWarning, match=r"'y'.*\[3, 1\].*\[2\]") as caught:
        for step in steps[::-1] if declared_first else steps:
            step()
        g.to_onnx()
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(run(g, x=X), [abs(X)])


@pytest.mark.parametrize("second", [lambda g: g.op.Neg("x", outputs="t"), lambda g: g.make_initializer(X, "t")])
@pytest.mark.parametrize("call", ["check_order", "to_onnx", "remove_unused", "remove_identity_nodes"])
def test_a_name_given_twice_waits_for_a_check(second, call):
    g = started()
    g.make_tensor_output(g.op.Abs("x", outputs="t"))
    second(g)
    with pytest.raises(gb.OrderError, match="'t' is defined twice"):
        getattr(g, call)()


@pytest.mark.parametrize("distance", [0, 2])
def test_a_mistake_that_a_forward_reference_hid_is_raised_at_export(distance):
    g, name = started(), "late"
    for _ in range(distance):
        name = g.op.Abs(name)
    g.make_tensor_output(g.op.MatMul(name, np.ones((3, 3), np.float32)), np.float32)
    g.op.Neg("x", outputs="late")
    g.sort()
    with pytest.raises(gb.ShapeError, match="MatMul"):
        g.to_onnx()


def test_the_pass_that_breaks_the_order_is_named(monkeypatch):
    def faulty(graph):
        first, second = graph
        second.move_before(first)

    monkeypatch.setattr(cleanup, "remove_unused", faulty)
    g = gb.GraphBuilder(parse("(float[2] x) => (float[2] y) { t = Abs(x)  y = Neg(t) }"))
    with pytest.raises(gb.OrderError, match=r"'remove_unused' broke the order.*'t'"):
        g.optimize(check_order=True)


def test_a_failed_optimization_leaves_the_builder_usable_and_as_it_was():
    def refuse(x):
        raise KeyError("from the rule")

    g = gb.GraphBuilder(18)
    y = gb.op.Abs(gb.op.Identity(g.input("x", np.float32, (2,))))
    g.output(y, "y")
    before, nodes = snapshot(g), copy.deepcopy(g.nodes)
    with pytest.raises(Exception, match="from the rule"):
        g.optimize(rules=[gb.Rule(lambda x: gb.op.Abs(x), refuse)])
    assert snapshot(g) == before and g.nodes == nodes
    g.output(-y, "z")
    assert_close(run(g, x=X), [abs(X), -abs(X)])


def test_a_deep_copy_is_built_on_apart():
    g = started()
    name = g.op.Abs("x")
    twin = copy.deepcopy(g)
    g.make_tensor_output(name)
    twin.make_tensor_output(twin.op.Neg(twin.op.Abs(name)))
    assert (op_types(g), op_types(twin), len(g.nodes)) == (["Abs"], ["Abs", "Abs", "Neg"], 1)


def test_a_builder_can_be_pickled():
    g = started()
    name = g.op.Abs("x")
    twin = pickle.loads(pickle.dumps(g))
    twin.make_tensor_output(twin.op.Neg(name))
    assert_close(run(twin, x=X), [-abs(X)])


def test_folding_by_call_takes_a_large_weight_and_leaves_every_name_usable():
    g, weight = started(), np.arange(10**6, dtype=np.float32).reshape(-1, 2)
    computed = g.op.MatMul("x", g.op.Transpose(name := g.make_initializer(weight)))
    size = g.op.Shape(computed)
    g.constant_folding()
    assert [node.op_type for node in g.nodes] == ["MatMul"]
    g.make_tensor_output([computed, size, name])
    assert_close(run(g, x=X), [weight @ X, np.array(weight.shape[:1]), weight])
