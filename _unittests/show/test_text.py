import numpy as np
import onnx
import pytest
from oracle import INVALID, VALID, parse, read_case

import graph_builder as gb
from graph_builder.show.tables import byte_size, table


def test_each_node_is_a_line_with_its_type():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, ("batch", 4))
    h = gb.op.MatMul(x, g.constant(np.ones((4, 500), np.float32), "w"), outputs="h")
    g.output(gb.op.Cast(gb.op.Mul(h, g.constant(0.5, "half"), outputs="m"), to=np.int64), "y")
    assert g.to_text().splitlines() == [
        "graph (opset 18): 1 input, 3 nodes, 2 initializers, 1 output",
        "input x: float32[batch, 4]",
        "initializer w: float32[4, 500], 8.0 kB",
        "initializer half: float32[] = 0.5",
        "h: float32[batch, 500] = MatMul(x, w)",
        "m: float32[batch, 500] = Mul(h, half)",
        "y: int64[batch, 500] = Cast(m, to=int64)",
        "output y: int64[batch, 500]",
    ]


def test_subgraphs_are_indented_and_functions_follow():
    graph = """(bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = a () => (t) { t = local.leaky(x) }, else_branch = b () => (e) { e = Neg(x) }> }"""
    function = '<domain: "local", opset_import: ["": 18]> leaky <k: float = 0.5> (v) => (w) '
    text = gb.load(parse(graph, functions=function + "{ w = LeakyRelu<alpha: float = @k>(v) }")).to_text()
    assert "y: float32[2] = If(c)\n  then_branch:\n    t: float32[2] = local.leaky(x)\n" in text
    assert "function local.leaky(k=0.5)\n  input v\n  w = LeakyRelu(v, alpha=@k)\n" in text


@pytest.mark.parametrize("path", VALID + INVALID, ids=lambda path: path.stem)
def test_every_node_is_shown_even_in_a_model_that_is_out_of_order(path):
    model = read_case(path)
    text = gb.load(model).to_text()
    assert all(f"{node.op_type}(" in text for node in model.graph.node)


def test_control_characters_are_spelled_out():
    g = gb.GraphBuilder()
    g.name = "\x1b[2J"
    g.output(-g.input("two\nlines", np.float32, ("a\rb",)), "y")
    assert all(line.isprintable() for line in g.to_text().split("\n"))
    assert r"input two\nlines: float32[a\rb]" in g.to_text()


def test_a_weight_whose_data_is_broken_is_shown_by_size():
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2], raw_data=b"abc")
    assert "initializer w: float32[2], 8 B" in gb.load(model).to_text()


def test_a_table_aligns_its_columns():
    assert table([["op", "n"], ["MatMul", "120"]]) == "op        n\nMatMul  120"
    assert [byte_size(count) for count in (999, 1500, 2_500_000, 3 * 10**9)] == ["999 B", "1.5 kB", "2.5 MB", "3.0 GB"]


def test_a_report_is_a_table_in_text_and_in_html():
    g = gb.GraphBuilder()
    g.output(np.exp(g.input("x", np.float32, (2,))), "y")
    report = g.optimize(rules=[gb.Rule(lambda x: gb.op.Exp(x), lambda x: gb.op.Relu(x), name="<b>&")])
    assert any(line.split()[:2] == ["<b>&", "1"] for line in str(report).splitlines())
    assert "&lt;b&gt;&amp;</td>" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
