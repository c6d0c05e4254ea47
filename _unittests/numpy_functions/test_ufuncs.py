import operator

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from like_numpy import DTYPES, OPSETS, assert_expression, assert_like_numpy, in_numpy, sample

from graph_builder.dsl.numpy_dispatch import function_names

KNOWN = function_names()
UFUNCS = [f for name, f in sorted(vars(np).items()) if isinstance(f, np.ufunc) and name == f.__name__ in KNOWN]
# Where NumPy's own result depends on the processor, or onnxruntime's Pow is not exact.
SPECIAL = {"reciprocal": lambda x: x != 0, "power": lambda x: (x >= 0) & (x < 9)}


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "float" in dtype:
        return np.array([0, -0.0, 1, -1, 0.5, -0.3, 2.5, -7, 1e-5, 100.3, np.nan, np.inf, -np.inf], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 64, 100, limits.max, *([-1, -2, -7, limits.min + 1] if limits.min else [])], dtype)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("ufunc", [f for f in UFUNCS if not f.signature], ids=lambda f: f.__name__)
def test_each_ufunc_equals_numpy_on_edge_values_of_each_dtype(ufunc, opset):
    groups = []
    for dtype in DTYPES if opset == 13 else ("uint8", "int64", "float32"):
        values = edge_values(dtype)
        values = values[SPECIAL[ufunc.__name__](values)] if ufunc.__name__ in SPECIAL else values
        operands = [values] if ufunc.nin == 1 else [values[:, None], values]
        try:
            in_numpy(ufunc, *operands)
        except TypeError:
            continue
        groups += operands
    assert groups

    def each(*arrays):
        results = [ufunc(*arrays[at : at + ufunc.nin]) for at in range(0, len(arrays), ufunc.nin)]
        return [part for result in results for part in (result if ufunc.nout > 1 else [result])]

    assert_like_numpy(each, *groups, opset=opset)


@pytest.mark.parametrize(
    "source",
    [
        "x * 2, x * 0.5, 1 - x, x / 2, x // 2, x % 3, 2 ** abs(x), x * True, x + np.float32(1), x + np.int8(1)",
        "x * x.shape[0], x.shape[1] - x, x / x.shape[1], x > x.shape[0], x.shape[0] == x",
        "x + [1, 2, 3, 4], np.ones(4, np.float32) * x, x + i[..., None]",
        "x > -1, x == 300, x < 2**70, x != 0.5",
        "x**0.5, x**-1.0, x**3, x**0, x**1",
        "x & y, x | 3, x ^ y, ~x",
        "np.where(x > 0, x, y), np.where(i[..., None], x, 0), np.where(x > y, 1.0, -np.inf)",
        "np.clip(x, -1, 1), x.clip(0), x.clip(None, 1), np.clip(x, y, 2), np.clip(x, 3, 1), np.clip(x, 0.5, 1.5)",
        "np.round(x), np.round(x, 1), np.nan_to_num(x), np.isclose(x, y), np.add.outer(y, y)",
        "x.astype(bool), x.astype(np.int32), x.astype('float16'), x.astype(float)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "uint8", "int32", "float16", "float64"), OPSETS)


def test_integer_powers_are_exact():
    assert_like_numpy(lambda x: (x**2, x**39, x**77), np.array([3, -3, 94906267]))


BINARY = [
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod lt ge eq ne and_ or_".split()),
    *(np.maximum, np.minimum, np.logical_xor, lambda a, b: np.where(a > b, a + b, b)),
]
UNARY = [
    *(operator.neg, abs, np.floor, np.sign, np.square, np.transpose, np.ravel),
    *(lambda x: x.sum(-1), lambda x: x.any(0, keepdims=True), lambda x: x[..., ::-1], lambda x: np.cumsum(x, 0)),
    *(lambda x: x[None], lambda x: np.stack([x, x]), lambda x: x.clip(1, 4), lambda x: x * x.shape[0]),
]
NUMBERS = st.sampled_from([2, 3, -1, 0.5, -2.0, True, np.float32(4), np.int16(3)])
EXPRESSIONS = st.recursive(
    st.integers(0, 2).map(lambda index: ("input", index)),
    lambda parts: (
        st.tuples(st.sampled_from(UNARY), parts)
        | st.tuples(st.sampled_from(BINARY), parts, parts | NUMBERS)
        | st.tuples(st.sampled_from(BINARY), NUMBERS, parts)
    ),
    max_leaves=4,
)


def compute(tree, inputs):
    if not isinstance(tree, tuple):
        return tree
    return inputs[tree[1]] if tree[0] == "input" else tree[0](*(compute(part, inputs) for part in tree[1:]))


@settings(max_examples=200)
@given(
    EXPRESSIONS,
    st.lists(st.sampled_from([dtype for dtype in DTYPES if dtype != "float16"]), min_size=3, max_size=3),
    st.tuples(st.integers(0, 3), st.integers(0, 3)),
    st.sampled_from(OPSETS),
)
def test_random_expressions_equal_numpy(tree, dtypes, sizes, opset):
    shapes = sizes, sizes[1:], (sizes[0], 1)
    arrays = [sample(shape, "int64", seed).astype(dtypes[seed]) for seed, shape in enumerate(shapes)]
    arrays = [array % 10 if array.dtype.kind == "u" else array for array in arrays]

    def function(*inputs):
        return compute(tree, inputs)

    try:
        (expected,) = in_numpy(function, *arrays)
    except (TypeError, ValueError, OverflowError, IndexError):
        assume(False)
    assume(expected.dtype.kind != "u" or (expected < 2**53).all())
    assert_like_numpy(function, *arrays, opset=opset, shapes=[("a", "b"), ("b",), ("a", 1)])


@pytest.mark.parametrize(
    ("name", "narrow", "wide"),
    [
        *(
            (name, "float16", "float64")
            for name in ("iadd", "isub", "imul", "itruediv", "ifloordiv", "ipow", "imatmul")
        ),
        *((name, "int8", "int64") for name in ("imod", "iand", "ior", "ixor", "ilshift", "irshift")),
    ],
)
def test_an_augmented_assignment_keeps_the_dtype_of_an_array(name, narrow, wide):
    def function(x, y):
        return getattr(operator, name)(x.copy(), y)

    assert_like_numpy(function, np.array([[1, 7], [3, 4]], narrow), np.array([[2, 1], [3, 2]], wide))


def test_an_augmented_assignment_promotes_a_scalar():
    assert_like_numpy(lambda x, y: operator.iadd(x.sum(), y), sample((2,)), sample((2,), "float64"))
