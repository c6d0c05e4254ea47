import pytest

from graph_builder.dims import Dim, parse_size


def test_an_expression_over_declared_symbols_is_parsed():
    assert parse_size("seq+past", {"past", "seq"}) == Dim("past") + Dim("seq")


@pytest.mark.parametrize(
    "text", ["batch size", "n + other", "n//0", "n**n", "__import__('os')", "n.real", "3", "n - n", "(" * 99, "n\0"]
)
def test_any_other_text_is_one_symbol_that_keeps_its_spelling(text):
    size = parse_size(text, {"n"})
    assert (size.symbols, str(size)) == ({text}, text)


def test_a_product_of_sums_is_not_multiplied_out_without_bound():
    letters = "abcdefghijklmnopqrstuvwxyz"
    text = "*".join(f"({letter}+1)" for letter in letters)
    assert parse_size(text, set(letters)).symbols == {text}
