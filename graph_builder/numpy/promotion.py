"""NumPy's rules for the type of a result, and the casts that let runtimes compute in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import ComplexOperandError, Var, dtype_of, readable
from graph_builder.emit.literals import as_array, is_symbolic
from graph_builder.errors import DTypeError
from graph_builder.types import DTYPES, DType, elem_type_of

# The integer types that onnxruntime has kernels for, besides int32 and int64.
_ALL_INTEGERS = "int8 uint8 int16 uint16 uint32 uint64"
_NATIVE = {
    **dict.fromkeys(
        ("Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), "uint64"
    ),
    **dict.fromkeys(("Abs", "Sign", "Mod"), _ALL_INTEGERS),
    **dict.fromkeys(("Max", "Min", "Clip"), "uint64"),
    "Where": "uint8",
    "Trilu": "bool",
}


def is_weak(item: Any) -> bool:
    """Whether an operand is a Python number, which adapts to the type of the others. A Dim counts as an int."""
    return type(item) in (int, float, complex, Dim)


def holds_unknowns(item: Any) -> bool:
    """Whether an item is a list with a Var or a Dim in it, at any depth."""
    return isinstance(item, (list, tuple)) and any(
        isinstance(each, (Var, Dim, Condition)) or holds_unknowns(each) for each in item
    )


def kind_of(item: Any) -> Any:
    """An operand's dtype, or for a weak one its Python type."""
    if isinstance(item, Var):
        return dtype_of(item)
    if isinstance(item, Condition):
        return np.dtype(bool)
    if is_weak(item):
        return int if isinstance(item, Dim) else type(item)
    if holds_unknowns(item):
        return common_dtype([np.zeros((), kind_of(each)) for each in item])  # in a list, no number is weak
    return as_array(item).dtype


def common_dtype(items: Sequence[Any]) -> DType:
    kinds = map(kind_of, items)
    try:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    except TypeError as error:
        raise DTypeError(str(error)) from None


def lift(like: Var, item: Any, dtype: Any = None) -> Var:
    """Anything that NumPy takes for an array, as a Var in the builder of `like`."""
    emitter = like._emitter
    if isinstance(item, Var):
        value = readable(emitter, item)
        if dtype is None or (elem_type := elem_type_of(dtype)) == value.elem_type:
            return Var(emitter, value)
        if DTYPES[elem_type].kind == "c":
            raise ComplexOperandError
        return Var(emitter, emitter.cast(value, elem_type))
    dtype = np.dtype(kind_of(item)) if dtype is None else np.dtype(dtype)
    if dtype.kind == "c" and like.dtype != dtype:
        raise ComplexOperandError
    if holds_unknowns(item) and not all(map(np.isscalar, (each for each in item if type(each) is not Dim))):
        return np.stack([lift(like, each, dtype) for each in item])  # type: ignore[return-value]
    if not is_symbolic(item):
        try:
            with np.errstate(over="ignore"):
                item = np.asarray(item, dtype)
        except OverflowError as error:
            raise DTypeError(f"{error}.") from None
    return Var(emitter, emitter.literal(item, elem_type_of(dtype)))


def promoted(like: Var, items: Sequence[Any]) -> list[Var]:
    dtype = common_dtype(items)
    return [lift(like, item, dtype) for item in items]


def widened(op_type: str, x: Var) -> Var:
    """`x` in a type that the op runs in at every opset. Narrow integers wrap around again when they are cast back."""
    dtype = dtype_of(x)
    if dtype.kind not in "biu" or dtype in (np.int32, np.int64) or dtype.name in _NATIVE.get(op_type, "").split():
        return x
    return x.astype(np.int32 if dtype.itemsize < 4 else np.int64)


def compute(op_type: str, x: Var, *others: Var, **attributes: Any) -> Var:
    """An op on operands of one type, whose result has that type too."""
    wide = [widened(op_type, each) for each in (x, *others)]
    result: Var = getattr(op, op_type)(*wide, **attributes)
    return result if wide[0] is x else result.astype(x.dtype)


def select(condition: Var, a: Any, b: Any) -> Var:
    a, b = promoted(condition, [a, b])
    return op.Where(condition, widened("Where", a), widened("Where", b)).astype(a.dtype)  # type: ignore[no-any-return]
