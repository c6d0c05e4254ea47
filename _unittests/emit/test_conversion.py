import onnx
import pytest
from oracle import assert_close, op_types, parse, reference, runtime, trial_feeds

import graph_builder as gb
from graph_builder.emit.opsets.conversion import convert_opset
from graph_builder.serde.in_memory import to_proto
from graph_builder.serde.reader import Reader


def case(body, opset, weights="", dtype="float"):
    """A model from x[2, 4, 3, 3] to y. onnx's inference declares y."""
    model = parse(
        f"({dtype}[2, 4, 3, 3] signed) => ({dtype}[] y) <{weights}> {{ x = Identity(signed)  {body} }}", opset
    )
    model = onnx.shape_inference.infer_shapes(model)
    if not model.graph.output[0].type.tensor_type.HasField("shape"):
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [None] * 4))
    return model


def converted(proto, opset):
    model = Reader().model(proto)
    convert_opset(model, opset)
    return to_proto(model)


SCALES = "float[4] s = {1, 1, 2, 1.5}"
CONVERTIBLE = [
    # An attribute that became an input, in each direction
    ("y = ReduceMean <axes = [1, -1]> (x)", 11, "", (7, 18)),
    ("y = ReduceSum <keepdims = 0> (x, a)", 18, "int64[1] a = {-2}", (9, 11)),
    ("a = Constant <value_ints = [0, -1]> ()  y = Unsqueeze(x, a)", 18, "", (7, 11)),
    ("u = Unsqueeze <axes = [1]> (x)  y = Squeeze <axes = [1]> (u)", 9, "", (13,)),
    ("y = Clip <min = -1.0> (x)", 9, "", (13,)),
    ("y = Clip(x, , m)", 13, "float m = {1}", (9,)),
    ("y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 2.0> (x)", 9, "", (18,)),
    ("y = Slice <starts = [1], ends = [3], axes = [1]> (x)", 9, "", (13,)),
    ("y, i = TopK <k = 2> (x)", 9, "", (13,)),
    ("z, y = Split <axis = 1> (x)", 11, "", (18,)),
    ("z, y = Split <axis = -1, num_outputs = 2> (x)", 18, "", (9, 13)),
    # A change of meaning
    ("y = Softmax(x)", 11, "", (9, 13, 18)),
    ("y = Softmax <axis = 1> (x)", 13, "", (9, 11)),
    ("y = LogSoftmax(x)", 13, "", (9, 11)),
    ("y = Hardmax <axis = 2> (x)", 11, "", (13,)),
    ('y = Upsample <mode = "linear"> (x, s)', 9, SCALES, (7, 10, 11, 18)),
    ("y = Resize(x, s)", 10, "float[4] s = {1, 1, 0.7, 0.4}", (11, 13)),
    ('y = Resize <mode = "linear"> (x, , s)', 18, SCALES, (11,)),
    ("y, mask = Dropout <ratio = 0.3> (x)", 7, "", (10, 13)),
    ("y = Dropout <seed = 1> (x, r, t)", 13, "float r = {0.3}, bool t = {0}", (9, 11)),
    ("y = GroupNormalization <num_groups = 2> (x, w, w)", 18, "float[2] w = {2, 3}", (17, 21)),
    # What the older opset lacks
    ("y = Gelu(x)", 20, "", (9, 11, 18)),
    ("y = LayerNormalization(x, w)", 17, "float[3] w = {1, 2, 3}", (9, 11)),
    ("y = Flatten <axis = -1> (x)", 13, "", (9,)),
    ("f = Flatten(x)  y = Gemm <transB = 1> (f, f)", 13, "", (9,)),
    ("y = Pow(x, n)", 15, "int64 n = {3}", (11,)),
    ("y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)", 19, "", (11,)),
    ("q = QuantizeLinear <axis = 0> (x, s)  y = DequantizeLinear(q, s)", 13, "float s = {0.1}", (10,)),
]


@pytest.mark.parametrize(
    ("body", "source", "weights", "target"), [(*row[:3], target) for row in CONVERTIBLE for target in row[3]]
)
def test_conversion_keeps_the_results(body, source, weights, target):
    before = case(body, source, weights)
    after, feeds = converted(before, target), trial_feeds(before)[0]
    assert after.opset_import[0].version == target
    onnx.checker.check_model(after, full_check=True)
    assert_close(runtime(after).run(None, feeds), reference(before).run(None, feeds))


def test_a_window_that_starts_in_the_padding_is_not_counted_at_an_older_opset():
    before = case("y = MaxPool <kernel_shape = [1, 1], strides = [3, 3], ceil_mode = 1> (x)", 22)
    after, feeds = converted(before, 21), trial_feeds(before)[0]
    onnx.checker.check_model(after, full_check=True)
    assert_close(runtime(after).run(None, feeds), reference(before).run(None, feeds))


def test_integers_are_compared_where_min_max_and_clip_do_not_take_them():
    weights = "int64 low = {-3}, int64 high = {9007199254740993}"
    before = case("a = Max(x, low, x)  b = Min(a, high)  c = Clip(x, high)  y = Sub(c, b)", 13, weights, "int64")
    feeds = trial_feeds(before)[0]
    assert_close(runtime(converted(before, 11)).run(None, feeds), reference(before).run(None, feeds))


def test_a_broadcast_from_an_axis_becomes_numpys():
    before = case("y = Add <broadcast = 1, axis = 1> (x, b)", 6, "float[4] b = {1, 2, 3, 4}")
    feeds = trial_feeds(before)[0]
    expected = feeds["signed"] + onnx.numpy_helper.to_array(before.graph.initializer[0])[:, None, None]
    assert_close(runtime(converted(before, 13)).run(None, feeds), [expected])


@pytest.mark.parametrize("target", [11, 21])
def test_nodes_in_branches_are_converted(target):
    before = parse(
        """(bool c, float[N, 4] x) => (float[N, 1] y) <int64[1] a = {1}> {
            y = If(c) <then_branch = t () => (float[N, 1] p) { p = ReduceSum(x, a) },
                       else_branch = e () => (float[N, 1] q) { q = ReduceMax <axes = [1]> (x) }> }""",
        13,
    )
    after = converted(before, target)
    onnx.checker.check_model(after, full_check=True)
    for feeds in trial_feeds(before)[:2]:
        assert_close(runtime(after).run(None, feeds), reference(before).run(None, feeds))


def test_a_converted_node_keeps_its_name_its_words_and_the_name_of_its_result():
    before = case("[mean] m = ReduceMean <axes = [1]> (x)  y = Neg(m)", 13)
    before.graph.node[1].doc_string = "words"
    node = converted(before, 18).graph.node[1]
    assert (node.name, node.doc_string, node.output) == ("mean", "words", ["m"])


def test_a_node_that_nothing_reads_does_not_stand_in_the_way():
    assert op_types(converted(case("unused = Trilu(x)  y = Neg(x)", 18), 7)) == ["Identity", "Neg"]


@pytest.mark.parametrize(
    ("body", "source", "weights", "target", "words"),
    [
        ("s = Shape(x)  a = Cast <to = 7> (x)  y = ReduceSum(x, a)", 13, "", 11, "ReduceSum.*needs opset 13"),
        ("b = Cast <to = 16> (x)  y = Cast <to = 1> (b)", 13, "", 11, "bfloat16"),
        ("y = Dropout(x, r, t)", 13, "float r = {0.3}, bool t = {1}", 11, "training"),
        ("y = Resize(x, , s)", 13, SCALES, 10, "coordinates"),
        ("y = Sum(x, b)", 13, "float b = {1}", 7, "broadcasting"),
        ("q = Cast <to = 2> (x)  y = DequantizeLinear(q, s)", 13, SCALES, 10, "each channel"),
        ("y = Neg(x)", 13, "", 6, "from 7"),
        ("y = Neg(x)", 999, "", 13, "opset 999"),
    ],
)
def test_what_cannot_be_converted_is_named(body, source, weights, target, words):
    model = parse(f"(float[2, 4, 3, 3] x) => (float[] y) <{weights}> {{ {body} }}", source)
    with pytest.raises(gb.OpsetError, match=words) as caught:
        converted(model, target)
    assert "\n" not in str(caught.value)
