import inspect
import pydoc

import numpy as np
import onnx
import pytest
from oracle import op_types, run

import graph_builder as gb


def names_in(domain):
    return {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain}


@pytest.mark.parametrize(("field", "domain"), [("op", ""), ("ml", "ai.onnx.ml")])
def test_dir_lists_every_operator_and_each_has_help(field, domain):
    for namespace in getattr(gb, field), getattr(gb.GraphBuilder(), field):
        assert {name for name in dir(namespace) if name[0].isupper()} == names_in(domain) | {"Initializer"}
        for name in names_in(domain):
            schema, operator = onnx.defs.get_schema(name, domain=domain), getattr(namespace, name)
            wanted = {*schema.attributes, *(formal.name for formal in schema.inputs)}
            assert wanted <= inspect.signature(operator).parameters.keys()
            assert all(f"    {each}:" in operator.__doc__ for each in wanted)


def test_help_shows_the_signature_with_defaults():
    text = pydoc.render_doc(gb.GraphBuilder().op.Softmax, renderer=pydoc.plaintext)
    assert "Softmax(input, *, axis=-1, outputs=None, name='')" in text
    assert "normalized exponential" in text


def test_help_works_on_a_namespace():
    assert "operators of one domain" in pydoc.render_doc(type(gb.op))
    assert "operators" in pydoc.render_doc(gb.GraphBuilder().op)


def test_dir_of_a_domain_lists_its_local_functions():
    @gb.function
    def twice(x):
        return x + x

    g = gb.GraphBuilder()
    twice(g.input("x", np.float32, (2,)))
    assert "twice" in dir(g.domain("local"))


def test_a_misspelt_operator_is_an_attribute_error_with_a_suggestion():
    with pytest.raises(AttributeError, match="Did you mean 'Softmax'"):
        _ = gb.op.Softmaxx
    with pytest.raises(AttributeError, match=r"It is in g\.ml"):
        _ = gb.GraphBuilder().op.Scaler
    assert not hasattr(gb.GraphBuilder().domain("mine"), "_repr_html_")


def test_names_give_names_and_vars_give_vars():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    assert type(g.op.Relu("x")) is str
    assert type(g.op.Relu(x)) is gb.Var
    assert type(g.op.Reshape("x", [x.shape[0], 1])) is gb.Var
    assert type(gb.op(g).Relu("x")) is gb.Var


def test_literals_alone_need_the_builder():
    with pytest.raises(gb.GraphError, match=r"gb\.op\(g\)\.Range"):
        gb.op.Range(0, 3, 1)
    with pytest.raises(TypeError, match="takes a builder"):
        gb.op("Range")
    g = gb.GraphBuilder()
    g.output(gb.op(g).Range(0, 3, 1), "y")
    assert run(g)[0].tolist() == [0, 1, 2]


def test_the_builder_is_found_in_a_list_or_a_keyword():
    g = gb.GraphBuilder()
    n = g.input("n", np.int64, ())
    g.output(gb.op.ConstantOfShape([n, 2]), "zeros")
    g.output(gb.op.Range(0, limit=n, delta=1), "range")
    assert [each.shape for each in run(g, n=np.array(3))] == [(3, 2), (3,)]


def test_make_node_calls_an_operator_by_its_name():
    g = gb.GraphBuilder()
    g.output(gb.op.make_node("Neg", g.input("x", np.float32, (2,))), "y")
    assert op_types(g) == ["Neg"]
