import re

import pytest
from oracle import EXPORT_NAMES, INVALID, VALID, parse, read_case, read_export

from graph_builder.infer.diagnosis import problems
from graph_builder.serde.reader import Reader


def found(model):
    return list(problems(Reader().model(model)))


def test_valid_cases_have_no_problem_and_invalid_ones_have_one():
    assert {path.name: listed for path in VALID if (listed := found(read_case(path)))} == {}
    assert all(found(read_case(path)) for path in INVALID)


@pytest.mark.parametrize("name", EXPORT_NAMES[:4])
def test_an_export_has_no_problem(name):
    assert found(read_export(name)[0]) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = MatMul(x, x)", r"MatMul.*x: float32\[2, 3\]"),
        ("i = Shape(x)  y = Add(x, i)", "one type"),
        ("y = Transpose(x)", r"declared as float32\[2, 3\], but is float32\[3, 2\]"),
        ("y = Relu(x, x)", "2 inputs"),
        ("y = Add(x, )", "input"),
        ('y = Add("", x)', "'A' is missing"),
        ("y, z = Relu(x)", "2 outputs"),
        ("y = Reluu(x)", "Did you mean 'Relu'"),
        ("y = Gelu(x)", "needs opset 20"),
        ("y = Upsample(x, x)", "deprecated"),
        ("y = Softmax <axes = 1> (x)", "Did you mean 'axis'"),
        ("y = Softmax <axis = 1.5> (x)", "wrong type"),
        ("y = Concat(x)", "'axis' is missing"),
        ("y = other.Op(x)", "'other' is not imported"),
        ("y = Constant <value = float[2, 3] {1}> ()", "does not fit"),
    ],
)
def test_each_kind_of_problem_gets_one_sentence(body, words):
    (problem,) = found(parse(f"(float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))
    assert re.search(words, problem)


def test_every_problem_is_listed_but_none_that_only_follows_from_another():
    listed = found(
        parse("""(float[2, 3] x, float[2] d = {1, 2}) => (float[2, 3] y) <float[9] w = {1}> {
            a = Neg(late)  late = Neg(x)  b = MatMul(a, x)  c = Relu(b)  y = Add(c, ghost) }""")
    )
    assert len(listed) == 4
    assert all(word in problem for word, problem in zip(["late", "ghost", "'w'", "MatMul"], listed, strict=True))


def test_an_interface_needs_types():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.output[0].ClearField("type")
    assert found(model) == ["the output 'y' has no type."]


@pytest.mark.parametrize(("condition", "count"), [(0, 0), (1, 1)])
def test_a_branch_that_is_never_taken_need_not_fit(condition, count):
    model = parse(f"""(float[2, 3] x) => (float[2, 3] y) <bool c = {{{condition}}}> {{
        y = If(c) <then_branch = t () => (float[2, 3] p) {{ p = MatMul(x, x) }},
                   else_branch = e () => (float[2, 3] q) {{ q = Neg(x) }}> }}""")
    assert len(found(model)) == count


def test_a_call_is_checked_with_its_own_arguments():
    function = '<domain: "local", opset_import: ["": 18]> square (p) => (q) { q = MatMul(p, p) }'
    (problem,) = found(parse("(float[2, 3] x) => (float[2, 3] y) { y = local.square(x) }", functions=function))
    assert re.search("square.*MatMul", problem)
