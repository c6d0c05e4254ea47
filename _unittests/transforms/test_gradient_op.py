"""The standard's `Gradient` node is expanded into nodes that run."""

import numpy as np
import onnx
import pytest
from oracle import assert_close, op_types, run

import graph_builder as gb

DOMAIN = "ai.onnx.preview.training"
GRADIENT = f"{DOMAIN}.Gradient"
A, B = np.float32([1, 2, 3]), np.float32([0.5, -1, 2])
FORWARD = "h = Mul(a, a) p = Mul(h, b) y = ReduceSum<keepdims=0>(p)"
FUNCTION = f"""<domain: "local", opset_import: ["": 17, "{DOMAIN}": 1]> slope (a, b) => (d) {{
    {FORWARD} d = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, b) }}"""
CASES = {
    "plain": (f'{FORWARD} d = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, b)', 2 * A * B),
    "omitted": (f'{FORWARD} "", d = {GRADIENT}<xs=["a", "b"], y="y">(a, b)', A * A),
    "fewer": (f'{FORWARD} d = {GRADIENT}<xs=["b", "a"], y="y">(b, a)', A * A),
    "intermediate": (f'{FORWARD} d = {GRADIENT}<xs=["h"], zs=["b"], y="y">(h, b)', B),
    "elsewhere": (f'{FORWARD} e = Exp(b) d = {GRADIENT}<xs=["a"], zs=["b"], y="y">(e, a)', 2 * np.exp(B) * A),
    "twice": (f'{FORWARD} d = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, a)', 2 * A * A),
    "first": (f'd = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, b) {FORWARD}', 2 * A * B),
    "vector": (f'{FORWARD} d = {GRADIENT}<xs=["a"], zs=["b"], y="p">(a, b)', 2 * A * B),
    "unrelated": (f'{FORWARD} d = {GRADIENT}<xs=["b"], zs=["a"], y="h">(b, a)', 0 * A),
    "second": (
        f"""{FORWARD} d = {GRADIENT}<xs=["a"], zs=["b"], y="first">(b, a)
        first = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, b)""",
        2 * A,
    ),
    "function": ("h = local.slope(a, a) d = local.slope(b, h)", 2 * B * 2 * A * A),
    "branch": (
        f"""{FORWARD} c = Constant<value = bool {{1}}>() d = If(c) <
        then_branch = t () => (float[n] u) {{ u = {GRADIENT}<xs=["a"], zs=["b"], y="y">(b, a) }},
        else_branch = e () => (float[n] v) {{ v = Identity(a) }}>""",
        2 * A * B,
    ),
}


def model_of(nodes):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "{DOMAIN}": 1, "local": 1]>
        m (float[n] a, float[n] b) => (float[n] d) {{ {nodes} }} {FUNCTION if "local" in nodes else ""}""")


def expanded(model, *domains):
    g = gb.load(model)
    g.expand(*domains)
    return g.to_onnx()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("route", [expanded, lambda m: expanded(m, DOMAIN), lambda m: expanded(gb.optimize(m))])
def test_it_gives_the_gradient(name, route):
    nodes, expected = CASES[name]
    model = route(model_of(nodes))
    onnx.checker.check_model(model, full_check=True)
    assert DOMAIN not in [each.domain for each in model.opset_import]
    assert_close(run(model, a=A, b=B), [expected])


def test_the_forward_pass_is_shared_and_what_nothing_needs_goes():
    types = op_types(expanded(model_of(f'e = Exp(a) y = Mul(e, b) d = {GRADIENT}<xs=["a"], zs=["b"], y="y">(a, b)')))
    assert types.count("Exp") == 1
    assert "ReduceSum" not in op_types(expanded(model_of(CASES["plain"][0])))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('<xs=["a"], y="nothing">(a)', "does not have"),
        ('<xs=["a"], zs=["b"], y="y">(a)', "takes 2 inputs"),
        ('<xs=["a", "a"], y="y">(a, b)', "twice"),
        ('<xs=["a"], y="d">(a)', "its own result"),
    ],
)
def test_a_malformed_node_is_refused_and_stays(node, message):
    g = gb.load(model_of(f"{FORWARD} d = {GRADIENT}{node}"))
    with pytest.raises(gb.GraphBuilderError, match=message):
        g.expand()
    assert [each.op_type for each in g.graph] == ["Mul", "Mul", "ReduceSum", "Gradient"]
