import numpy as np
import pytest
from oracle import parse

import graph_builder as gb

FIELDS = {"doc_string": "é\n", "producer_name": "me", "producer_version": "1.2", "model_version": 3, "ir_version": 9}


@pytest.mark.parametrize("start", [18, parse("(float x) => (float y) { y = Abs(x) }")])
def test_fields_are_set_exported_and_read_again(start):
    g = gb.GraphBuilder(start)
    for name, value in (FIELDS | {"name": "net"}).items():
        setattr(g, name, value)
    g.metadata["licence"] = "MIT"
    model = g.to_onnx()
    again = gb.GraphBuilder(model)
    for holder in (model, again):
        assert {name: getattr(holder, name) for name in FIELDS} == FIELDS
    assert (model.graph.name, again.name, again.metadata) == ("net", "net", {"licence": "MIT"})


@pytest.mark.parametrize(("name", "value"), [("name", 1), ("doc_string", None), ("model_version", 2**70)])
def test_what_a_proto_cannot_hold_is_refused_at_once(name, value):
    with pytest.raises(gb.DTypeError, match=name):
        setattr(gb.GraphBuilder(), name, value)


@pytest.mark.parametrize(
    ("start", "opsets"), [(None, {"": 21}), (np.int64(13), {"": 13}), ({"my": 2, "": 9}, {"my": 2, "": 9})]
)
def test_a_builder_starts_from_opsets(start, opsets):
    assert {entry.domain: entry.version for entry in gb.GraphBuilder(start).to_onnx().opset_import} == opsets


@pytest.mark.parametrize("start", [0, 1000, True, {"": "18"}, {"my": 0}, {1: 1}])
def test_an_impossible_opset_is_refused(start):
    with pytest.raises(gb.OpsetError):
        gb.GraphBuilder(start)


def test_a_changed_opset_holds_for_the_next_call_and_spares_the_dict_that_was_given():
    given = {"": 13}
    g = gb.GraphBuilder(given)
    x = g.make_tensor_input("x", np.float32, (2,))
    g.op.ReduceMax(x, axes=[0])
    g.opsets[""] = 18
    g.op.ReduceMax(x, axes=[0])
    assert ([len(node.input) for node in g.nodes], given) == ([1, 2], {"": 13})
