import onnx
import pytest
from oracle import assert_optimizes_safely, op_types, parse

import graph_builder as gb

HEADER = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def doubling(depth):
    """Each function calls the one before it twice."""
    functions = f"{HEADER} f0 (a) => (b) {{ b = Sin(a) }}" + "".join(
        f"{HEADER} f{i + 1} (a) => (b) {{ t = local.f{i}(a)  b = local.f{i}(t) }}" for i in range(depth)
    )
    return parse(f"(float[N] x) => (float[N] y) {{ y = local.f{depth}(x) }}", functions=functions)


def test_nested_calls_are_inlined_and_their_functions_go():
    result = assert_optimizes_safely(doubling(2))
    assert (op_types(result), list(result.functions)) == (["Sin"] * 4, [])


def test_each_call_has_its_own_attributes_and_omitted_inputs():
    function = f"{HEADER} f <k: float = 2.0> (a, low) => (b) {{ e = Elu <alpha: float = @k> (a)  b = Clip(e, low) }}"
    body = "y = local.f(x)  z = local.f <k = 3.0> (x, low)"
    model = parse(f"(float[N] x, float low) => (float[N] y, float[N] z) {{ {body} }}", functions=function)
    assert op_types(assert_optimizes_safely(model)) == ["Elu", "Clip", "Elu", "Clip"]


def test_functions_stay_where_inlining_would_bloat_the_file():
    assert len(gb.optimize(doubling(16)).functions) == 17


def test_inlining_past_the_limit_is_refused():
    with pytest.raises(gb.LimitError, match="1,000,000"):
        gb.optimize(doubling(40))


def test_calls_stay_where_inlining_would_nest_too_deep():
    def nested(call, depth):
        if not depth:
            return f"r0 = {call}"
        then = f"t () => (float[2] r{depth - 1}) {{ {nested(call, depth - 1)} }}"
        other = f"e () => (float[2] n{depth}) {{ n{depth} = Abs(x) }}"
        return f"r{depth} = If(c) <then_branch = {then}, else_branch = {other}>"

    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = ["Neg(x)", *(f"local.f{index}(x, c)" for index in range(59))]
    functions = "".join(f"{header} f{i} (x, c) => (r10) {{ {nested(call, 10)} }}" for i, call in enumerate(calls))
    model = parse("(float[2] x, bool c) => (float[2] y) { y = local.f59(x, c) }", functions=functions)
    result = onnx.load_from_string(gb.optimize(model).SerializeToString())
    assert result.functions
    onnx.checker.check_model(result)
