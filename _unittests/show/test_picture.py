import random
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from oracle import EXPORT_NAMES, INVALID, VALID, read_case, read_export, snapshot

import graph_builder as gb
from graph_builder.show.boxes import MOST_BOXES

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = ["</svg><script>", 'a"b', "\\N\\", "&lt;&", "]]>-->", 'charset="x"', "charset=", "}{;->", "名前", "<b>", " "]


def texts(g, kind=None):
    """The lines of text in the picture, or in its nodes, edges or clusters."""
    root = ElementTree.fromstring(g.to_svg())
    groups = [group for group in root.iter(f"{SVG}g") if group.get("class") == kind] if kind else [root]
    return [text.text.strip() for group in groups for text in group.iter(f"{SVG}text")]


def start():
    g = gb.GraphBuilder(18)
    return g, g.input("x", np.float32, ("batch", 8))


def chain(x, length):
    for _ in range(length):
        x = gb.op.Relu(x)
    return x


def test_ops_shapes_weights_scopes_and_subgraphs_are_drawn():
    g, x = start()
    with g.scope("layer0"):
        h = x @ g.constant(np.ones((8, 500), np.float32), "w")
        y = gb.cond(g.input("flag", bool, ()), lambda: h * 0.5, lambda: np.tanh(h))
    g.output(y, "y")
    before = snapshot(g)
    assert {"x", "MatMul", "w: float32[8, 500], 16.0 kB", "Mul", "B: 0.5", "Tanh", "If", "y"} <= {*texts(g, "node")}
    assert {*texts(g, "edge")} == {"float32[batch, 8]", "float32[batch, 500]", "bool[]"}
    assert sorted(texts(g, "cluster")) == ["else_branch", "layer0", "then_branch"]
    assert snapshot(g) == before


def test_a_box_tells_the_name_of_its_value_under_the_pointer():
    g, x = start()
    gb.op.Relu(x, outputs="hidden")
    titles = [title.text for title in ElementTree.fromstring(g.to_svg()).iter(f"{SVG}title")]
    assert sorted(titles) == ["hidden: float32[batch, 8]", "x: float32[batch, 8]"]


@pytest.mark.parametrize("name", HOSTILE)
def test_any_name_stays_text(name):
    g = gb.GraphBuilder()
    x = g.input(name, np.float32, (name,))
    with g.scope(name.replace("/", "")):
        g.domain("mine").make_node(name, x, note=name)
    root = ElementTree.fromstring(g.to_svg())
    assert {each.tag.removeprefix(SVG) for each in root.iter()} <= {"svg", "g", "title", "text", "path", "polygon"}
    if name.strip():
        assert texts(g, "node").count(name) == 2
        assert texts(g, "edge") == [f"float32[{name}]"]
        assert texts(g, "cluster") == [name.replace("/", "")]


def test_control_characters_and_long_names_are_tamed():
    g = gb.GraphBuilder()
    g.output(-g.input("a\n\0\x1b\ufffe", np.float32, (2,)), "y" * 100_000)
    assert r"a\n\x00\x1b\ufffe" in texts(g)
    assert len(g.to_svg()) < 5000


@pytest.mark.parametrize("path", VALID[::3] + INVALID, ids=lambda path: path.stem)
def test_a_small_model_is_drawn_in_full(path):
    model = read_case(path)
    assert {node.op_type for node in model.graph.node} - {"Constant"} <= {*texts(gb.load(model), "node")}


def test_an_empty_builder_has_a_picture():
    assert texts(gb.GraphBuilder(), "node") == []


def test_a_large_graph_folds_its_scopes():
    g, x = start()
    for layer in range(12):
        with g.scope(f"layer{layer}"):
            with g.scope("first"):
                x = chain(x @ np.ones((8, 8), np.float32), 99)
            with g.scope("second"):
                x = chain(x, 100)
    assert texts(g, "node").count("100 nodes, 256 B") == texts(g, "node").count("second") == 12
    assert "layer11" in texts(g, "cluster")


def test_a_long_row_of_nodes_between_scopes_is_folded_too():
    g, x = start()
    x = np.exp(chain(x, 400))
    for name in "ab":
        with g.scope(name):
            x = chain(x, 2)
    assert texts(g, "node")[1:] == ["Relu … Exp", "401 nodes", "a", "2 nodes", "b", "2 nodes"]


def test_a_large_subgraph_is_closed():
    g, x = start()
    gb.cond(x.sum() > 0, lambda: chain(x, 300), lambda: -x)
    assert {"If", "then_branch: 300 nodes"} <= {*texts(g, "node")}


def test_a_large_graph_without_scopes_is_summarized():
    g, x = start()
    g.output(chain(x, 1000), "<y>")
    assert {"Relu  1,000", "output <y>: float32[batch, 8]"} <= {*texts(g)}
    assert "Relu  1,000" in g._repr_mimebundle_()["text/plain"]


def test_a_graph_too_tangled_to_lay_out_quickly_is_summarized():
    (g, x), choose = start(), random.Random(0).choice
    values = [x]
    for _ in range(140):
        values.append(values[-1] + choose(values))
    assert "Add  140" in texts(g)


@pytest.mark.parametrize("name", EXPORT_NAMES[1:4])
def test_an_export_has_a_picture_of_bounded_size(name):
    svg = gb.load(read_export(name)[0]).to_svg()
    assert "batch" in svg
    assert svg.count('class="node"') <= MOST_BOXES


def test_jupyter_gets_a_picture_and_text():
    g, x = start()
    g.output(-x, "y")
    assert g._repr_mimebundle_() == {"image/svg+xml": g.to_svg(), "text/plain": g.to_text()}


def test_without_the_plot_extra_jupyter_gets_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    g, _ = start()
    assert g._repr_mimebundle_() == {"text/plain": g.to_text()}
    with pytest.raises(gb.GraphBuilderError, match="plot extra: pip install pygraphviz"):
        g.to_svg()


def test_a_loop_shows_what_is_carried():
    g, x = start()
    g.output(gb.fori_loop(0, 3, lambda _, total: np.tanh(total), x), "y")
    assert texts(g, "edge").count("carried") == 1
    assert [text for text in texts(g, "node") if text.startswith("carries") and text.endswith("float32[batch, 8]")]
