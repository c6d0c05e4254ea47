import ast

from hypothesis import given, settings
from hypothesis import strategies as st

from graph_builder.show.code.expressions import literal
from graph_builder.show.code.line_breaks import WIDTH, laid_out

TEXTS = st.text("ab,()[]{}'\"\\\n ", max_size=30)
VALUES = st.recursive(
    TEXTS | st.integers(-(10**12), 10**12) | st.binary(max_size=8) | st.none(),
    lambda inner: st.lists(inner, max_size=12) | st.lists(inner).map(tuple) | st.dictionaries(TEXTS, inner),
)


@settings(max_examples=40)
@given(VALUES, st.integers(0, WIDTH))
def test_breaking_a_line_keeps_its_meaning(value, indent):
    lines = laid_out(f"[{literal(value)}]", " " * indent)
    assert ast.literal_eval("\n".join(lines).lstrip()) == [value]


def test_numbers_fill_lines_and_arguments_get_one_each():
    lines = list(laid_out(f"y = f(x, {list(range(1000, 1030))}, k=1)", ""))
    assert [lines[:3], lines[-3:]] == [["y = f(", "    x,", "    ["], ["    ],", "    k=1,", ")"]]
    assert len(lines) == 8
    assert max(map(len, lines)) <= WIDTH
