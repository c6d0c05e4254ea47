import numpy as np
import pytest
from oracle import assert_optimizes_safely, op_types
from rewriting import model_of

import graph_builder as gb
from graph_builder import op

X = "float[N, 4] x"


def test_one_rewrite_enables_the_next():
    rules = [
        gb.Rule(lambda x: np.sqrt(x * x), lambda x: abs(x)),
        gb.Rule(lambda x: op.Relu(abs(x)), lambda x: abs(x), shared=True),
    ]
    model = model_of(X, "s = Mul(x, x)  r = Sqrt(s)  y = Relu(r)")
    assert op_types(assert_optimizes_safely(model, rules=rules)) == ["Abs"]


def test_rules_that_undo_each_other_are_named():
    rules = [
        gb.Rule(lambda x: np.exp(x), lambda x: None, name="bystander"),
        gb.Rule(lambda x: x + x, lambda x: x * 2, name="double"),
        gb.Rule(lambda x: x * 2, lambda x: x + x, name="undouble"),
    ]
    with pytest.raises(gb.RewriteError, match=r"the rules '(un)?double', '(un)?double' undo each other"):
        gb.optimize(model_of(X, "e = Exp(x)  y = Add(e, e)"), rules=rules)


@pytest.mark.parametrize("replacement", [lambda x, y: y * x, lambda x, y: (x * y) * (y * x), lambda x, y: -(-x * y)])
def test_a_rule_that_matches_its_own_result_is_named(replacement):
    with pytest.raises(gb.RewriteError, match="'again' matches its own result"):
        gb.optimize(model_of(X, "y = Mul(x, w4)"), rules=[gb.Rule(lambda x, y: x * y, replacement, name="again")])


def test_a_users_rule_sees_its_pattern_before_ours_take_it_apart():
    rule = gb.Rule(lambda x, w, b: op.Relu(x @ w.T + b), lambda x, w, b: op.Clip(op.Gemm(x, w, b, transB=1), 0.0))
    model = model_of(X, "t = Transpose(w2x4)  p = MatMul(x, t)  a = Add(p, w2)  y = Relu(a)")
    assert op_types(assert_optimizes_safely(model, rules=[rule])) == ["Gemm", "Clip"]


def test_a_users_rule_sees_what_ours_leave():
    rule = gb.Rule(lambda x: np.sqrt(x * x), lambda x: abs(x))
    model = model_of(X, "same = Mul(x, one)  s = Mul(x, same)  y = Sqrt(s)")
    assert op_types(assert_optimizes_safely(model, rules=[rule])) == ["Abs"]


def test_our_rule_gives_way_to_one_that_undoes_it():
    rule = gb.Rule(lambda a, b, c: op.Gemm(a, b, c), lambda a, b, c: a @ b + c)
    model = model_of(X, "y = Gemm(x, w4x2, w2)")
    assert op_types(assert_optimizes_safely(model, rules=[rule])) == ["MatMul", "Add"]


def chain(length):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("N", "N"))
    for _ in range(length):
        x = op.Transpose(x)
    g.output(np.exp(x), "y")
    return g


def test_a_long_chain_of_rewrites_is_no_loop():
    assert op_types(gb.optimize(chain(1001))) == ["Transpose", "Exp"]


def test_the_work_follows_the_number_of_nodes():
    asked = []
    rule = gb.Rule(lambda x: x.T.T, lambda x: x, when=lambda x: not asked.append(x))
    watcher = gb.Rule(lambda x: x.T, lambda x: asked.append(x))
    chain(1000).optimize(rules=[rule, watcher])
    assert 500 <= len(asked) <= 2000


@pytest.mark.parametrize("rules", [gb.Rule(lambda x: -x, lambda x: x), [lambda x: x], None])
def test_rules_are_a_list_of_rules(rules):
    with pytest.raises(gb.RewriteError, match="list of"):
        gb.optimize(chain(1), rules=rules)
