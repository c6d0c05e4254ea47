import copy
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graph_builder as gb
from graph_builder.dims import Dim, at_least, broadcast, differ, maximum, minimum, parse_size, plainest, substitute

a, b, c = Dim("a"), Dim("b"), Dim("c")
ON_INTS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ON_SIZES = ON_INTS | {"min": minimum, "max": maximum}
ON_INTS |= {"min": min, "max": max}
TREES = st.recursive(
    st.sampled_from("abc") | st.integers(-4, 6),
    lambda parts: st.tuples(st.sampled_from(sorted(ON_INTS)), parts, parts),
    max_leaves=7,
)
POINTS = [{"a": x, "b": y, "c": z} for x in (0, 1, 2, 7) for y in (0, 1, 3) for z in (0, 1, 12)]


def evaluate(tree, symbols, operations):
    if isinstance(tree, tuple):
        return operations[tree[0]](*(evaluate(part, symbols, operations) for part in tree[1:]))
    return symbols.get(tree, tree)


def size_and_values(tree):
    """The size, and what Python's ints give at each point where they divide by no zero."""
    values = []
    for point in POINTS:
        try:
            values.append((point, evaluate(tree, point, ON_INTS)))
        except ZeroDivisionError:
            continue
    return evaluate(tree, {"a": a, "b": b, "c": c}, ON_SIZES) if values else 0, values


@settings(max_examples=200)
@given(TREES)
def test_arithmetic_and_its_text_equal_python_ints(tree):
    size, values = size_and_values(tree)
    plain = plainest(size)
    for point, value in values:
        assert substitute(size, point) == substitute(plain, point) == value
        assert eval(str(size), dict(point)) == value


@settings(max_examples=200)
@given(TREES, TREES)
def test_what_is_proved_holds_at_every_point(left, right):
    gap, values = size_and_values(("-", left, right))
    assert not at_least(gap, 0) or all(value >= 0 for _, value in values)
    assert not at_least(0, gap) or all(value <= 0 for _, value in values)
    assert not differ(gap, 0) or all(value != 0 for _, value in values)


@given(TREES)
def test_the_text_parses_to_the_same_size(tree):
    size, _ = size_and_values(tree)
    assert isinstance(size, int) or parse_size(str(size), "abc") == size


@given(st.lists(TREES, min_size=2, max_size=3))
def test_broadcast_equals_numpy(trees):
    sizes, values = zip(*map(size_and_values, trees), strict=True)
    for point in POINTS:
        column = [value for each in values for at, value in each if at == point]
        if len(column) == len(trees) and min(column) >= 0 and len(set(column) - {1}) < 2:
            assert (substitute(broadcast(*sizes), point),) == np.broadcast_shapes(*column)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (b + a, "a + b"),
        (b * a, "a*b"),
        (a.min(512), "min(a, 512)"),
        ((4 * a + 2) // 2, "2*a + 1"),
        (a // 2 // 2, "a//4"),
        (6 * a * b // (4 * a), "(3*b)//2"),
        (np.int64(2) * a - 1, "2*a - 1"),
        (abs(-a), "a"),
        (divmod(2 * a + 3, 2)[0], "a + 1"),
        (Dim("batch size"), "batch size"),
    ],
)
def test_a_dim_equals_its_canonical_text(size, text):
    assert str(size) == text
    assert size == text
    assert hash(size) == hash(text)


def test_what_cancels_is_a_plain_int():
    assert type((a + 3) - a) is int


def test_comparisons_answer_only_where_they_are_provable():
    assert (a + 1 > a, a >= 0, a.min(b) <= b, a < 0, bool(a + 1)) == (True, True, True, False, True)
    assert not any(map(gb.known, (a == b, a != b, a == 0)))
    for question in (lambda: bool(a < b), lambda: not a > 0, lambda: bool(a), lambda: min(a, 3)):
        with pytest.raises(gb.ShapeError, match="depends on the sizes"):
            question()


@pytest.mark.parametrize("use", [int, float, range, lambda d: d * 0.5, lambda d: d / 2, lambda d: 2**d])
def test_a_dim_is_no_python_number(use):
    with pytest.raises(gb.UnsupportedError, match="only when the model runs"):
        use(a)


def test_a_dim_survives_pickling_and_copying():
    size = broadcast(a // 2, b % 3).max(c)
    for other in (pickle.loads(pickle.dumps(size)), copy.copy(size), copy.deepcopy(size)):
        assert other == size
        assert substitute(other, {"a": 10, "b": 1, "c": 2}) == 5


def test_numpys_integer_functions_take_dims():
    assert (np.minimum(a, 3), np.maximum(np.int64(1), a - 2)) == ("min(a, 3)", "max(a - 2, 1)")
    assert (np.int64(2) * a, np.prod([a, b]), list(np.array([1, 2]) * a)) == ("2*a", "a*b", [a, 2 * a])
    assert str(np.int64(2) != a) == "a != 2"


def test_a_slice_of_a_table_does_not_stretch_the_size_that_it_was_cut_to():
    assert broadcast(a + 1, minimum(a + 1, 40)) == a + 1
    assert substitute(broadcast(a, minimum(a, b)), {"a": 1, "b": 0}) == 0
