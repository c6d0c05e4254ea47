import onnx
import pytest
from oracle import parse

import graph_builder as gb
from graph_builder.infer.diagnosis import problems
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.serde.reader import Reader


def doubling(depth):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = [f"{header} f{i} (p) => (q) {{ t = local.f{i + 1}(p)  q = local.f{i + 1}(t) }}" for i in range(depth)]
    last = f"{header} f{depth} (p) => (q) {{ q = Relu(p) }}"
    return parse("(float[N] x) => (float[N] y) { y = local.f0(x) }", functions=" ".join([*calls, last]))


def test_each_call_counts_as_its_body():
    assert checked_inlined_size(Reader().model(doubling(10))) == 2**10


def test_calls_that_multiply_past_the_limit_are_neither_checked_nor_embedded():
    with pytest.raises(gb.LimitError, match="1,000,000"):
        list(problems(Reader().model(doubling(40))))
    g = gb.GraphBuilder(13)
    with pytest.raises(gb.LimitError, match="1,000,000"):
        g.embed(doubling(40), g.input("x", "float32", (2,)))


def test_inference_gives_up_on_calls_that_multiply_with_a_new_shape_each():
    model = doubling(40)
    model.functions[-1].node[0].CopyFrom(onnx.helper.make_node("Concat", ["p", "p"], ["q"], axis=0))
    y = gb.load(model).var("y")
    assert (y.dtype, y.ndim) == ("float32", 1)
