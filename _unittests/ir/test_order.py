import random
import re

import numpy as np
import onnx
import pytest
from oracle import INVALID, VALID, assert_equivalent, op_types, parse, read_case, run, trial_feeds

import graph_builder as gb

CAUSES = {"cycle": "cycle", "later": "defined later", "twice": "defined twice", "": "never defined"}


def header(path):
    name, sortable = re.match(r"# names: (\w+); sortable: (yes|no)", path.read_text()).groups()
    return name, sortable == "yes"


@pytest.mark.parametrize("path", INVALID, ids=lambda path: path.stem)
@pytest.mark.parametrize("call", ["check_order", "to_onnx", "optimize"])
def test_the_error_names_the_value_and_the_cause(path, call):
    g = gb.GraphBuilder(read_case(path))
    with pytest.raises(RuntimeError, match=f"'{header(path)[0]}") as error:
        getattr(g, call)()
    assert isinstance(error.value, gb.OrderError)
    assert next(cause for word, cause in CAUSES.items() if word in path.stem) in str(error.value)


@pytest.mark.parametrize("path", INVALID, ids=lambda path: path.stem)
def test_sorting_mends_what_reordering_can(path):
    model = read_case(path)
    g = gb.GraphBuilder(model)
    if header(path)[1]:
        g.sort()
        assert len(run(g, **trial_feeds(model)[0])) == len(model.graph.output)
    else:
        with pytest.raises(gb.OrderError):
            g.sort()
            g.check_order()
        assert list(g.nodes) == list(model.graph.node)


@pytest.mark.parametrize(
    ("case", "place"),
    [("defined-later-read-in-branch", "'u' (Neg) in 'y/then_branch"), ("defined-later-in-function", "function 'F'")],
)
def test_the_error_says_where_the_node_is(case, place):
    with pytest.raises(gb.OrderError, match=re.escape(place)):
        gb.GraphBuilder(read_case(INVALID[0].with_stem(case))).check_order()


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_a_valid_model_is_in_order_and_sorting_leaves_it(path):
    model = read_case(path)
    g = gb.GraphBuilder(model)
    g.check_order()
    g.sort()
    assert g.to_onnx(optimize=False) == model


def test_omitted_inputs_and_a_subgraphs_own_initializers_are_in_order():
    g = gb.GraphBuilder(
        parse("""(float[2] x, bool c) => (float[2] y) { y = If(c) <
            then_branch = t () => (float[2] u) <float top = {1}> { u = Clip(x, "", top) },
            else_branch = e () => (float[2] u) <float top = {2}> { u = Clip(x, "", top) }>
        }""")
    )
    g.check_order()
    np.testing.assert_array_equal(run(g, x=np.array([0, 5], np.float32), c=np.array(False))[0], [0, 2])


def test_sorting_is_stable():
    g = gb.GraphBuilder(
        parse("(float x) => (float y) { a = Abs(x)  y = Sum(a, b, c, d)  d = Neg(x)  c = Exp(x)  b = Sin(x) }")
    )
    g.sort()
    assert op_types(g) == ["Abs", "Neg", "Exp", "Sin", "Sum"]


@pytest.mark.parametrize("case", ["identity-read-in-branch", "used-only-in-subgraph", "function-attributes"])
def test_a_model_shuffled_at_every_depth_sorts_into_an_equivalent_one(case):
    model, shuffled = (read_case(VALID[0].with_stem(case)) for _ in range(2))
    rng, pending = random.Random(1), [shuffled.graph, *shuffled.functions]
    for graph in pending:
        graph.node.sort(key=lambda _: rng.random())
        pending += [a.g for node in graph.node for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
    g = gb.GraphBuilder(shuffled)
    g.sort()
    assert_equivalent(model, g.to_onnx())


def test_a_value_is_not_replaced_by_another_that_takes_its_name():
    g = gb.GraphBuilder(parse("(float x) => (float y) { y = Abs(x) }"))
    g.graph.inputs[0] = gb.ir.Value("x")
    with pytest.raises(gb.OrderError, match=r"'x'.*another value has its name"):
        g.check_order()
