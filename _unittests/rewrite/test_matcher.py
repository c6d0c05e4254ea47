import numpy as np
import pytest
from oracle import assert_equivalent, op_types
from rewriting import model_of

import graph_builder as gb
from graph_builder import op

X = "float[N, 3] x"


def matches(pattern, model):
    """The arguments of each match, with Vars by name."""
    found = []

    def note(*args, **keywords):
        found.append(tuple(each.name if isinstance(each, gb.Var) else each for each in (*args, *keywords.values())))

    gb.GraphBuilder(model).optimize(rules=[gb.Rule(pattern, note)])
    return list(dict.fromkeys(found))


def test_a_commutative_op_matches_in_either_order():
    model = model_of(X, "e = Exp(x)  y = Mul(e, two)  z = Mul(three, e)")
    assert matches(lambda a, b: op.Exp(a) * b, model) == [("x", "two"), ("x", "three")]


def test_another_op_matches_in_its_own_order():
    model = model_of(X, "e = Exp(x)  y = Sub(e, two)  z = Sub(three, e)")
    assert matches(lambda a, b: np.exp(a) - b, model) == [("x", "two")]


def test_the_matcher_backtracks_into_an_inner_op():
    model = model_of(X + ", float[3] u", "a = Add(x, u)  y = Div(a, u)")
    assert matches(lambda a, b: (a + b) / a, model) == [("u", "x")]


def test_a_repeated_variable_is_one_value():
    model = model_of(X + ", float[3] u", "y = Sub(x, x)  z = Sub(x, u)")
    assert matches(lambda a: a - a, model) == [("x",)]


def test_a_repeated_variable_matches_equal_constants():
    model = model_of(X, "a = Add(x, two)  y = Div(a, same)  z = Div(a, three)", "float same = {2}")
    assert len(matches(lambda a, k: (a + k) / k, model)) == 1


def test_a_repeated_attribute_is_one_number():
    model = model_of(X, "a = Softmax <axis = 0> (x)  y = Hardmax <axis = 0> (a)  z = Hardmax <axis = 1> (a)")
    assert matches(lambda a, axis: op.Hardmax(op.Softmax(a, axis=axis), axis=axis), model) == [("x", 0)]


def test_an_attribute_that_is_left_out_has_its_default():
    model = model_of(X, "y = Softmax(x)  z = Softmax <axis = 0> (x)")
    assert matches(lambda a, axis: op.Softmax(a, axis=axis), model) == [("x", -1), ("x", 0)]


@pytest.mark.parametrize(("attribute", "count"), [("", 1), ("<alpha = 0.01>", 1), ("<alpha = 0.5>", 0)])
def test_an_attribute_that_the_pattern_leaves_out_must_have_its_default(attribute, count):
    assert len(matches(lambda a: op.LeakyRelu(a), model_of(X, f"y = LeakyRelu {attribute} (x)"))) == count


@pytest.mark.parametrize(("opset", "call"), [(13, "<axes = [1]> (x)"), (18, "(x, at_1)")])
def test_one_pattern_serves_attributes_and_inputs(opset, call):
    model = model_of(X, f"y = ReduceMax {call}", opset=opset)
    assert matches(lambda a, axes: op.ReduceMax(a, axes=axes), model) == [("x", (1,))]
    assert matches(lambda a: op.ReduceMax(a, [1]), model) == [("x",)]
    assert matches(lambda a: a.max(axis=1, keepdims=True), model) == [("x",)]
    assert matches(lambda a: np.max(a, axis=1), model) == []


@pytest.mark.parametrize(
    ("constant", "count"),
    [("float k = {2}", 1), ("float[1] k = {2}", 1), ("float k = {2.0001}", 0), ("float[1, 1, 1] k = {2}", 0)],
)
def test_a_number_matches_a_constant_that_adds_no_axes(constant, count):
    assert len(matches(lambda a: a * 2, model_of(X, "y = Mul(x, k)", constant))) == count


def test_a_number_matches_a_constant_node_but_not_a_default():
    model = model_of(
        X + ", float k",
        "c = Constant <value_float = 2.0> ()  e = Exp(x)  y = Mul(e, c)  z = Mul(x, k)",
        "float k = {2}",
    )
    assert matches(lambda a: a * 2, model) == [("e",)]


def test_a_parameter_with_a_default_matches_an_omitted_input():
    model = model_of(X, "y = Clip(x, zero)")
    assert matches(lambda a, low, high=None: op.Clip(a, low, high), model) == [("x", "zero", None)]
    assert matches(lambda a, low, high: op.Clip(a, low, high), model) == []
    assert matches(lambda a: op.Clip(a), model) == []


def test_stars_match_the_rest():
    model = model_of(X, "e = Exp(x)  y = Concat <axis = 1> (x, e, x)")
    assert matches(lambda a, *rest, **attributes: op.Concat(a, *rest, **attributes), model) == [("x", "e", "x", 1)]


@pytest.mark.parametrize(
    ("pattern", "body"),
    [
        (lambda a: a.T, "y = Transpose(x)"),
        (lambda a: a.T, "y = Transpose <perm = [1, 0]> (x)"),
        (lambda a: a.transpose(1, 0), "y = Transpose <perm = [1, 0]> (x)"),
        (lambda a: a.astype(np.int32), "y = Cast <to = 6> (x)"),
        (lambda a: op.Cast(a, to=np.int32), "y = Cast <to = 6> (x)"),
        (lambda a: a != 1, "e = Equal(one, x)  y = Not(e)"),
        (lambda a: np.where(a > 0, a, 2), "t = Greater(x, zero)  y = Where(t, x, two)"),
        (lambda a: np.clip(a, 0, 6), "y = Clip(x, zero, six)"),
        (lambda a: np.concatenate([a, -a], axis=1), "n = Neg(x)  y = Concat <axis = 1> (x, n)"),
        (lambda a: np.float32(2) ** a, "y = Pow(two, x)"),
    ],
)
def test_patterns_are_spelled_like_models(pattern, body):
    assert matches(pattern, model_of(X, body)) == [("x",)]


def test_an_op_of_another_domain_is_another_op():
    model = model_of(X, "y = com.microsoft.Gelu(x)  e = Exp(x)  z = Gelu(e)", opset=20)
    assert matches(lambda a: op.Gelu(a), model) == [("e",)]
    assert matches(lambda a: op.make_node("Gelu", a, domain="com.microsoft"), model) == [("x",)]


def test_a_rule_brings_in_the_domain_of_its_replacement():
    model = model_of(X, "y = Gelu(x)", opset=20)
    rule = gb.Rule(lambda a: op.Gelu(a), lambda a: op.make_node("Gelu", a, domain="com.microsoft"))
    result = gb.optimize(model, rules=[rule])
    assert_equivalent(model, result)
    assert (op_types(result), result.graph.node[0].domain) == (["Gelu"], "com.microsoft")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda a: a, lambda a: a, "result of an operator"),
        (lambda a, b: -a, lambda a, b: a, "does not use its parameter 'b'"),
        (lambda a: op.Softmax(a, axes=1), lambda a: a, "Did you mean 'axis'"),
        (lambda a: -a if a > 0 else a, lambda a: a, "when="),
        (lambda a: a.shape, lambda a: a, "when="),
        (lambda a, b: a + b, lambda a: a, r"must take the pattern's parameters \(a, b\)"),
        (lambda a: -a, "a", "is a function"),
        ("Neg", lambda a: a, "is a function"),
        ([], lambda a: a, "is a function"),
    ],
)
def test_a_malformed_rule_is_refused_when_it_is_made(pattern, replacement, message):
    with pytest.raises(gb.RewriteError, match=message):
        gb.Rule(pattern, replacement)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.sum(),
        lambda a: a.sum((-1, 0)),
        lambda a: a.mean(axis=-1, keepdims=True),
        lambda a: np.exp(a - a.max(-1, keepdims=True)),
        lambda a: np.min(a, 0),
        lambda a: a.clip(min=0),
        lambda a: np.clip(a, None, 1),
        lambda a: np.arctan(np.sinh(a)),
        lambda a: op.Cast(a, to="float64"),
        lambda a: op.TopK(a, k=2)[1],
    ],
)
def test_a_function_matches_the_model_that_it_writes(function, opset):
    g = gb.GraphBuilder(opset)
    g.output(function(g.input("x", np.float32, ("N", 4))), "y")
    assert matches(function, g.to_onnx()) == [("x",)]


@pytest.mark.parametrize(
    ("pattern", "body", "fits"),
    [
        (lambda a: op.Softmax(a, axis=-1), "y = Softmax <axis = 1> (x)", True),
        (lambda a: op.Softmax(a, axis=-1), "y = Softmax <axis = 0> (x)", False),
        (lambda a: op.Flatten(a, axis=0), "y = Flatten <axis = 2> (x)", False),
        (lambda a: op.Unsqueeze(a, axes=[-1]), "y = Unsqueeze(x, at_1)", False),
        (lambda a: a.sum(keepdims=True), "y = ReduceSum(x, at_1)", False),
        (lambda a: a.max(-1, keepdims=True), "y = ReduceMax(x, at_1)", True),
    ],
)
def test_axes_match_by_what_they_mean(pattern, body, fits):
    assert matches(pattern, model_of(X, body)) == [("x",)] * fits


WORDS = [
    lambda a, b: a & b,
    lambda a, b: a + b,
    lambda a, b: ~a ^ b,
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: a / b,
    lambda a, b: a != b,
    lambda a, b: (a << 2) - b,
    lambda a, b: a**2 * b,
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.arctan(a) * b,
    lambda a, b: np.arctan2(a, b),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b: np.where(a > 1, a, b),
    lambda a, b: np.stack([a, b], axis=-1),
    lambda a, b: np.var(a, axis=0) + b.sum(1, keepdims=True),
    lambda a, b: a[0] + b[..., ::-1],
    lambda a, b: a.reshape(-1, 2, a.shape[1] // 2) + b.max(),
    lambda a, b: a.mT @ b.astype(a.dtype),
    lambda a, b: np.argsort(a * b),
    lambda a, b: np.add.reduce(a) * b.argmax(),
]


@pytest.mark.parametrize("function", WORDS, ids=range(len(WORDS)))
def test_whatever_a_var_can_write_the_same_words_match(function):
    written = 0
    for dtype, opset in zip(
        ["bool", "int8", "uint16", "int64", "float16", "float32", "float64"], [13, 21] * 4, strict=False
    ):
        g = gb.GraphBuilder(opset)
        try:
            g.output(function(g.input("p", dtype, ("N", 4)), g.input("q", dtype, ("N", 4))), "y")
        except (gb.GraphBuilderError, TypeError):
            continue
        written += 1
        found = []
        rule = gb.Rule(function, lambda a, b, *, matched, found=found: found.append((a.name, b.name, matched.name)))
        rule.explain(g, "y")
        assert ("p", "q", "y") in found or ("q", "p", "y") in found, dtype
    assert written


@pytest.mark.parametrize(
    ("pattern", "written"),
    [
        (lambda a, b: a // b, lambda a, b: a % b),
        (lambda a, b: a[..., 0] + b, lambda a, b: a[:, 0] + b),
        (lambda a, b: a[0] + b, lambda a, b: a[1] + b),
        (lambda a, b: np.var(a, ddof=1) + b, lambda a, b: np.var(a) + b),
        (lambda a, b: a.mT + b, lambda a, b: a.T + b),
    ],
)
def test_other_words_do_not_match(pattern, written):
    g = gb.GraphBuilder()
    g.output(written(g.input("p", "int64", (3, 3, 3)), g.input("q", "int64", (3,))), "y")
    assert matches(pattern, g.to_onnx()) == []


def test_words_of_several_nodes_are_replaced_as_a_whole():
    g = gb.GraphBuilder()
    p, q = g.input("p", "int32", ("N",)), g.input("q", "int32", ("N",))
    g.output((p // (abs(q) + 1)) * (abs(q) + 1) + p % (abs(q) + 1), "y")
    rule = gb.Rule(lambda a, b, c, d: (a // b) * c + a % d, lambda a, b, c, d: a)
    model = gb.optimize(g, rules=[rule], verify=True)
    assert op_types(model) == ["Identity"]
