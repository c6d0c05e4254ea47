import ast
import runpy
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from oracle import EXPORT_NAMES, VALID, assert_equivalent, op_types, parse, read_case, read_export, snapshot

import graph_builder as gb
from graph_builder.builder.sources import own_model
from graph_builder.show.code import to_code
from graph_builder.show.code.archive import write_weights

HOSTILE = [
    "class",
    "g",
    "np",
    "op",
    "build",
    "weights",
    "None",
    "a'b\"c",
    '"""',
    "a\nb\\",
    "</svg>",
    "0",
    "名前",
    "{x}",
]
HOSTILE += ["A", "a", "a_2", "a.2", "__debug__", "bytes", "\0", "x" * 300, "x" * 301, "add_1", "cst_2", "_onx_add_1"]
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
ALL_TYPES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def built(source):
    scope = {}
    exec(source, scope)
    return scope["build"]()


def rebuilt(model):
    return built(gb.to_code(model)).to_onnx(optimize=False)


def assert_comes_back(model, trials=None):
    source = gb.to_code(model)
    assert_equivalent(model, built(source).to_onnx(), trials)
    return source


def holding(tensor, opset):
    info = helper.make_tensor_value_info("y", tensor.data_type, tensor.dims)
    graph = helper.make_graph([helper.make_node("Identity", [tensor.name], ["y"])], "g", [], [info], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_each_case_comes_back(path):
    assert_comes_back(read_case(path))


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_each_export_comes_back(name):
    assert_comes_back(*read_export(name))


def test_the_source_reads_as_a_person_would_write_it():
    model = parse(
        """(bool c, float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {1, -0.1}, float half = {0.5}> {
            h = MatMul(x, w)
            y = If(c) <then_branch = a () => (t) { t = Mul(h, half) }, else_branch = b () => (e) { e = local.soft(h) }>
        }""",
        functions=f"{LOCAL} soft (v) => (s) {{ s = Softmax<axis = 0>(v) }}",
    )
    assert assert_comes_back(model).splitlines()[8:] == [
        "    op = gb.op(g)",
        "",
        "    @gb.function",
        "    def soft(v):",
        "        return op.Softmax(v, axis=0)",
        "",
        '    c = g.input("c", np.bool_, ())',
        '    x = g.input("x", np.float32, ("N", 2))',
        '    w = g.constant(np.array([[1.0], [-0.1]], np.float32), "w")',
        "    h = x @ w",
        "",
        "    def y_then_branch():",
        "        return h * 0.5",
        "",
        "    def y_else_branch():",
        "        return soft(h)",
        "",
        "    y = gb.cond(c, y_then_branch, y_else_branch)",
        "",
        '    g.output(y, "y")',
        "    return g",
    ]


@pytest.mark.parametrize("opset", [11, 18])
def test_any_name_is_safe(opset):
    g = gb.GraphBuilder(opset)
    g.name = g.doc_string = g.producer_name = "\n".join(HOSTILE)
    g.metadata = {name: name for name in HOSTILE}
    previous = g.make_tensor_input("import os\n", np.float32, ("a'b\"\n", 70))
    for number, name in enumerate(HOSTILE):
        weight = g.make_initializer(np.full(70, number, np.float32), f"{name}/")
        previous = g.make_node("Add", [previous, weight], [name])
        g.make_tensor_output(name)
    model = g.to_onnx()
    again = built(assert_comes_back(model))
    assert (again.name, again.doc_string, again.metadata) == (g.name, g.doc_string, g.metadata)
    assert again.to_onnx().graph.input == model.graph.input


@pytest.mark.parametrize("name", [*HOSTILE[:14], "name", "outputs", "self", "opset", "make_node", "_x"])
def test_any_op_domain_attribute_and_function_name_is_safe(name):
    model = parse("(float[2] x) => (float[2] y) { y = local.f(x) }", functions=f"{LOCAL} f (v) => (w) {{ w = Neg(v) }}")
    model.graph.node[0].op_type = model.functions[0].name = model.functions[0].doc_string = name
    assert [function.name for function in built(assert_comes_back(model)).to_onnx().functions] == [name]
    custom = helper.make_node(name, ["x"], ["z"], domain=name)
    custom.attribute.append(helper.make_attribute(name, name))
    model.graph.node.append(custom)
    model.opset_import.add(domain=name, version=1)
    node = rebuilt(model).graph.node[-1]
    assert (node.op_type, node.domain, node.attribute) == (name, name, custom.attribute)


@pytest.mark.parametrize("size", [16, 256])
@pytest.mark.parametrize("elem_type", ALL_TYPES, ids=TensorProto.DataType.Name)
def test_constants_of_each_type_keep_their_bits(elem_type, size):
    dtype, rng = helper.tensor_dtype_to_np_dtype(elem_type), np.random.default_rng(elem_type)
    bits = rng.integers(0, 2 if dtype.kind == "b" else 256, size * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        special = np.resize([np.nan, -0.0, np.inf, -np.inf, 0.1, 7.038531e-26, 1e-45, 3], size).astype(dtype)
    for array in bits, special, special[:0], special[1]:
        tensor = numpy_helper.from_array(np.asarray(array), "w")
        assert rebuilt(holding(tensor, 25)).graph.initializer[0] == tensor


def test_small_constants_are_spelled_out():
    tensor = numpy_helper.from_array(np.array([np.nan, -0.0, 1.5, -np.inf], ml_dtypes.bfloat16), "w")
    assert "np.array([np.nan, -0.0, 1.5, -np.inf], ml_dtypes.bfloat16)" in gb.to_code(holding(tensor, 18))


@pytest.mark.parametrize("opset", [11, 18])
def test_strings_keep_their_bytes(opset):
    tensor = TensorProto(name="w", data_type=TensorProto.STRING, dims=[2, 20])
    tensor.string_data.extend([b"\xff\0", b"", "é\n'\"".encode(), b"a\0"] * 10)
    assert rebuilt(holding(tensor, opset)).graph.initializer[0] == tensor


@pytest.mark.parametrize("opset", [11, 18])
def test_attributes_of_each_kind_come_back(opset):
    tensor = numpy_helper.from_array(np.float16([1, -0.0]))
    type_ = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.INT32, ("n", 2)))
    values = {"i": 2**62, "f": 0.1, "s": b"\xff", "t": tensor, "p": type_, "ints": list(range(100)), "one": [1.0]}
    values |= {"floats": [0.1 * n for n in range(100)], "odd": [np.inf, -0.0], "texts": ["é", ""], "ts": [tensor]}
    model = parse("(float[2] x) => (float[2] y) { y = local.Custom(x) }", opset)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in values.items())
    assert rebuilt(model).graph.node[0].attribute == model.graph.node[0].attribute
    model.graph.node[0].attribute.add(name="none", type=onnx.AttributeProto.FLOATS)
    assert rebuilt(model).graph.node[0].attribute == model.graph.node[0].attribute


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (float[2] x, float[1] w, float[2] y, float[2] y) <float[1] w = {1}> { y = Neg(x) }",
        "(int64[4] signed) => (int64[4] y) <int64 k = {2}> { d = Div(signed, k)  y = Sub(d, k) }",
        "(int32[4] x) => (int32[4] y) <int64 k = {2}, int32 one = {1}> { p = Pow(x, k)  y = Add(p, one) }",
        "(float16[4] x) => (float16[4] y) { k = Constant<value_float = 2.5>()  a = Abs(x)  y = Pow(a, k) }",
        "(double[2] x) => (double[2] y) <double k = {0.1}> { y = Mul(x, k) }",
        "(float[4] x) => (float[N] y) { t = com.microsoft.Gelu(x)  u = Add(t, t)  y = Neg(u) }",
        "(float[4] x) => (float[4] y) <float[9] t> { t = Neg(x)  y = Add(t, t) }",
        "() => (int64[2] y) { y = Constant<value_ints = [1, 2]>() }",
        """(bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
            t = If(c) <then_branch = a () => (float[2] u) { u = Add(x, w) },
                       else_branch = b () => (float[2] u) <float[2] k = {3, 4}> { u = Identity(k) }>
            y = Mul(t, w) }""",
        """(float[N, 2] x) => (float[2] s, float[N, 2] y) <float[2] zero = {0, 0}> {
            s, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_directions = [1],
                body = b (float[2] a, float[2] r) => (float[2] t, float[2] o) { t = Add(a, r)  o = Neg(t) }> }""",
        """(float[1] x) => (float[M] y) <int64 n = {3}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[K] a) => (bool d, float[L] t) {
                d = Identity(c)  t = Concat<axis = 0>(a, x) }> }""",
    ],
)
def test_a_tempting_model_comes_back_by_var(graph):
    assert "make_tensor_input" not in assert_comes_back(parse(graph))


@pytest.mark.parametrize(
    "graph",
    [
        "(float[N] x) => (int64[1, count] y) { y = NonZero(x) }",
        "(float[?, ?] x) => (float[a, b] y) { y = Neg(x) }",
        "(float[N] x) => (float[N] y) { y = com.microsoft.Gelu(x) }",
        "(float[N] x, int64[K] s) => (float[a, 2] y) { y = Reshape(x, s) }",
    ],
)
def test_an_output_keeps_the_sizes_that_inference_cannot_name(graph):
    model = parse(graph)
    again = built(gb.to_code(model)).to_onnx()
    assert (again.graph.output, op_types(again)) == (model.graph.output, op_types(model))


def test_a_function_alone_is_refused():
    with pytest.raises(TypeError, match="not a function"):
        gb.to_code(onnx.parser.parse_function(f"{LOCAL} f (v) => (w) {{ w = Neg(v) }}"))


def test_an_unknown_rank_stays_unknown():
    model = parse("(float[] x, float[2, 2] w) => (float[] y) { y = MatMul(x, w) }")
    assert op_types(rebuilt(model)) == ["MatMul"]
    assert rebuilt(model).graph.input == model.graph.input


def test_a_subgraph_of_an_old_opset_is_written_by_name():
    graph = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] t) <float[2] k = {3, 4}> { t = Add(x, k) },
        else_branch = b () => (float[2] t) { t = Neg(x) }> }"""
    assert "helper.make_graph" in assert_comes_back(parse(graph, 11))


def test_only_the_functions_that_need_it_are_written_by_name():
    functions = f"""{LOCAL} plain (v) => (w) {{ w = local.scaled<k = 3.0>(v) }}
        {LOCAL} scaled <k> (v) => (w) {{ c = Constant<value_float: float = @k>()  n = local.neg(v)  w = Mul(n, c) }}
        {LOCAL} neg (v) => (w) {{ w = Neg(v) }}"""
    model = parse("(float[2] x) => (float[2] y) { t = local.plain(x)  y = local.neg(t) }", functions=functions)
    source = assert_comes_back(model)
    assert "@gb.function\n    def plain(v):" in source
    assert source.count("g.add_local_function") == 2


def test_nested_calls_that_multiply_are_not_traced():
    functions = f"{LOCAL} f0 (v) => (w) {{ w = Neg(v) }}"
    functions += "".join(f"{LOCAL} f{n + 1} (v) => (w) {{ t = local.f{n}(v)  w = local.f{n}(t) }}" for n in range(30))
    model = parse("(float[2] x) => (float[2] y) { y = local.f30(x) }", functions=functions)
    assert len(rebuilt(model).functions) == 31


def test_a_broken_node_comes_back_as_it_is():
    model = parse("(float[2] x, float[3] z) => (float[2] y) { t = Add(x, z)  u = Concat(t)  y = Nope(u) }")
    for node in model.graph.node:
        node.name = node.output[0]
    assert onnx.printer.to_text(rebuilt(model).graph) == onnx.printer.to_text(model.graph)


def test_a_sparse_weight_comes_back():
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    assert_comes_back(model)


def test_a_builder_is_translated_and_left_as_it_was():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 2))
    g.output(g.ml.Scaler(x[x[:, 0] > 0], offset=[1.0], scale=[2.0]), "y")
    before = snapshot(g)
    assert_equivalent(g.to_onnx(), rebuilt(g))
    assert snapshot(g) == before


def test_large_weights_go_to_a_file_that_is_found_from_anywhere_and_is_no_pickle(tmp_path, monkeypatch):
    g, rng = gb.GraphBuilder(), np.random.default_rng(0)
    x = g.input("x", np.float32, ("n", 100))
    half = g.constant(rng.normal(size=100).astype(ml_dtypes.bfloat16), "../half")
    g.output(x @ rng.normal(size=(100, 100)).astype(np.float32) + half.astype(np.float32), "y")
    name = "it's " + "long" * 30 + ".npz"
    source, weights = to_code(own_model(g), name)
    (tmp_path / "build.py").write_text(source)
    with open(tmp_path / name, "wb") as file:
        write_weights(file, weights)
    monkeypatch.chdir(tmp_path.parent)
    assert_equivalent(g.to_onnx(), runpy.run_path(str(tmp_path / "build.py"))["build"]().to_onnx())
    assert len(source) < 1000
    with zipfile.ZipFile(tmp_path / name) as archive:
        assert all(each.removesuffix(".npy").isidentifier() for each in archive.namelist())
    with np.load(tmp_path / name, allow_pickle=False) as arrays:
        assert sorted(array.size for array in arrays.values()) == [100, 10_000]


def test_weights_too_large_for_source_are_refused_at_once():
    g = gb.GraphBuilder()
    g.output(g.constant(np.broadcast_to(np.float32(0), (300_000_000,))), "y")
    with pytest.raises(gb.LimitError, match="graph-builder code"):
        gb.to_code(g)


def test_the_source_imports_what_it_uses_and_no_more():
    for path in VALID:
        tree = ast.parse(gb.to_code(read_case(path)))
        imported = {each.asname or each.name for each in ast.walk(tree) if isinstance(each, ast.alias)}
        assert imported <= {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
