import os
import subprocess
import sys

import numpy as np
import pytest
from oracle import (
    EXPORT_NAMES,
    EXPORTS,
    VALID,
    assert_equivalent,
    assert_optimizes_safely,
    op_types,
    parse,
    read_case,
    read_export,
    snapshot,
)
from rewriting import model_of

import graph_builder as gb
from graph_builder.passes import cse

X = "float[N, 4] x"
FULL = gb.OptimizationOptions.full()


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
@pytest.mark.parametrize("opset", [None, 21])
def test_no_trap_changes_a_result(path, opset):
    model = read_case(path)
    before = model.SerializeToString()
    result = assert_optimizes_safely(model, opset=opset)
    assert model.SerializeToString() == before
    assert opset or result.opset_import[0] == model.opset_import[0]


@pytest.mark.parametrize("name", EXPORT_NAMES)
@pytest.mark.parametrize(("opset", "most"), [(None, 0.75), (23, 0.35)])
def test_exports_shrink_and_their_attention_fuses(name, opset, most):
    model, trials = read_export(name)
    ops = op_types(assert_optimizes_safely(model, trials, opset=opset))
    before = [op_type for op_type in op_types(model) if op_type != "Constant"]
    folded_already = name == "resnet_script"  # TorchScript's exporter folds its normalizations
    assert len(ops) <= (1 if folded_already else 0.75 if "resnet" in name else most) * len(before)
    assert not opset or ops.count("Attention") == before.count("Softmax")


def test_the_bytes_do_not_depend_on_the_hash_seed():
    script = """import hashlib, sys, onnx.parser, graph_builder as gb
for path in sys.argv[1:]:
    print(hashlib.sha256(gb.optimize(path, opset=23).SerializeToString()).hexdigest())"""
    command = [sys.executable, "-c", script, *map(str, [*VALID[::4], *EXPORTS.glob("*_script.onnx")])]
    digests = [subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"]
    assert digests[0] == digests[1]


def test_the_report_accounts_for_every_node():
    model = model_of(X, "k = Add(one, one)  a = Identity(x)  p = MatMul(a, w4x2)  y = Add(p, k)  unused = Exp(x)")
    report = gb.GraphBuilder(model, optimization_options=FULL).optimize()
    counts = {entry.name: (entry.removed, entry.added) for entry in report if entry.removed}
    assert counts == {
        "remove_identity_nodes": (1, 0),
        "remove_unused": (1, 0),
        "constant_folding": (1, 0),
        "gemm": (2, 1),
    }
    assert (report.nodes_before, report.nodes_after) == (5, 1)
    assert all(entry.seconds >= 0 for entry in report)
    assert "5 nodes became 1" in str(report)


def test_a_rules_name_stays_text_in_the_html_report():
    rule = gb.Rule(lambda x: -x, lambda x: x * -1, name="<b>")
    assert "&lt;b&gt;" in gb.GraphBuilder(model_of(X, "y = Neg(x)")).optimize(rules=[rule])._repr_html_()


BUSY = "a = Mul(x, one)  s = Mul(a, a)  r = Sqrt(s)  e = Exp(r)  t = Tanh(e)  n = Neg(t)  y = Neg(n)"
RIGHT = gb.Rule(lambda x: np.tanh(x), lambda x: 2 * gb.op.Sigmoid(2 * x) - 1, name="right")
WRONG = gb.Rule(lambda x: np.sqrt(x * x), lambda x: x, name="wrong")


def test_verify_passes_a_right_rule():
    assert "Tanh" not in op_types(gb.optimize(model_of(X, BUSY), rules=[RIGHT], verify=True))


@pytest.mark.parametrize("rules", [[RIGHT, WRONG], [WRONG, RIGHT], [WRONG]])
def test_verify_names_the_rule_at_fault(rules):
    with pytest.raises(gb.VerificationError, match=r"^the rule 'wrong' changed the results"):
        gb.optimize(model_of(X, BUSY), rules=rules, verify=True)


def test_verify_names_the_pass_at_fault(monkeypatch):
    monkeypatch.setattr(cse, "_attribute_key", lambda value: 0)
    model = model_of(X, "a = Mul(x, one)  b = Elu <alpha = 2.0> (x)  c = Elu <alpha = 3.0> (x)  y = Sum(a, b, c)")
    with pytest.raises(gb.VerificationError, match=r"^the pass 'common_subexpressions' changed"):
        gb.optimize(model, verify=True)


def test_a_builder_that_fails_verification_is_as_it_was():
    g = gb.GraphBuilder(model_of(X, BUSY), optimization_options=FULL)
    before = snapshot(g)
    with pytest.raises(gb.VerificationError):
        g.optimize(rules=[WRONG], verify=True)
    assert snapshot(g) == before


def test_verify_takes_feeds():
    feeds = {"x": np.ones((1, 4), np.float32)}
    assert "Sqrt" not in op_types(gb.optimize(model_of(X, BUSY), rules=[WRONG], verify=True, feeds=feeds))


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Gelu", [], {}),
        ("Gelu", [], {"approximate": "tanh"}),
        ("HardSwish", [], {}),
        ("Mish", [], {}),
        ("LayerNormalization", [(4,), (4,)], {}),
        ("RMSNormalization", [(4,)], {}),
        ("RotaryEmbedding", [("B", "S", 2)] * 2, {}),
        ("Attention", [("B", 2, "S", 4)] * 2, {}),
    ],
)
def test_what_was_expanded_for_an_old_opset_is_fused_back(opset, op_type, operands, attributes):
    g = gb.GraphBuilder(opset)
    inputs = [g.input(f"x{i}", np.float32, shape) for i, shape in enumerate([("B", 2, "S", 4), *operands])]
    g.output(getattr(gb.op, op_type)(*inputs, **attributes), "y")
    g.assume((inputs[0].shape[0] >= 1) & (inputs[0].shape[2] >= 1))  # or Attention needs a guard
    assert_equivalent(g.to_onnx(), model := gb.optimize(g, opset=24))
    ops = op_types(model)
    assert ops == ["ReduceMean", "Sub"] * ((op_type, opset) == ("LayerNormalization", 13)) + [op_type]


def test_nothing_is_fused_before_a_quantization():
    body = "s = Softplus(x)  t = Tanh(s)  m = Mul(x, t)  y = QuantizeLinear(m, tiny)"
    assert op_types(assert_optimizes_safely(model_of(X, body))) == ["Softplus", "Tanh", "Mul", "QuantizeLinear"]


def test_a_rule_sees_the_calls_of_a_function_before_they_are_inlined():
    function = '<domain: "local", opset_import: ["": 18]> Smooth (a) => (b) { e = Exp(a)  b = Softsign(e) }'
    model = parse("(float[N] x) => (float[N] y) { y = local.Smooth(x) }", functions=function)
    rule = gb.Rule(lambda x: gb.op.make_node("Smooth", x, domain="local"), lambda x: gb.op.Sigmoid(x))
    result = assert_optimizes_safely(model, rules=[rule])
    assert (op_types(result), len(result.functions)) == (["Sigmoid"], 0)


def test_feeds_turn_verification_on():
    wrong = gb.Rule(lambda x: gb.op.Relu(x), lambda x: abs(x), name="wrong")
    with pytest.raises(gb.VerificationError, match="the rule 'wrong'"):
        gb.optimize(model_of("float[N] x", "y = Relu(x)"), rules=[wrong], feeds={"x": -np.ones(1, np.float32)})


def test_the_report_counts_one_node_in_the_singular():
    assert "1 node became 1" in str(gb.load(model_of("float[N] x", "y = Relu(x)")).optimize())
