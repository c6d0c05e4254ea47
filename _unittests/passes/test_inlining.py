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
