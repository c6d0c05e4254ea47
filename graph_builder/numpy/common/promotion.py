"""NumPy's rules for the type of a result, and the casts to the types that operators take."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim, same
from graph_builder.dsl.var import ComplexOperandError, Var, dtype_of, emitter_of, readable
from graph_builder.emit.literals import as_array, constant, is_symbolic
from graph_builder.errors import DTypeError
from graph_builder.ir.value import Value
from graph_builder.numpy.common.static_types import AnyDType, Operand, op, xp
from graph_builder.schemas import find_schema
from graph_builder.types import DTYPES, ELEM_TYPES, NUMPY_TYPES, DType, elem_type_of


def is_weak(item: object) -> bool:
    """Whether an operand is weakly typed: a Python number, which takes the others' type. A Dim counts as an int."""
    return type(item) in (int, float, complex) or isinstance(item, Dim)


def contains_symbolic(item: object) -> bool:
    """Whether an item is a list with a Var or a Dim in it, at any depth."""
    return isinstance(item, (list, tuple)) and any(
        isinstance(each, (Var, Dim, Condition)) or contains_symbolic(each) for each in item
    )


def kind_of(item: object) -> Any:
    """An operand's dtype, or for a weak one its Python type."""
    if isinstance(item, Var):
        return dtype_of(item)
    if isinstance(item, Condition):
        return np.dtype(bool)
    if is_weak(item):
        return int if isinstance(item, Dim) else type(item)
    if isinstance(item, (list, tuple)) and contains_symbolic(item):
        return common_dtype([np.zeros((), kind_of(each)) for each in item])  # in a list, no number is weak
    return as_array(item).dtype


def common_dtype(items: Sequence[object]) -> DType:
    kinds = map(kind_of, items)
    try:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    except TypeError as error:
        raise DTypeError(str(error)) from None


def as_var(like: Var, item: Any, dtype: AnyDType = None) -> Var:
    """Anything that NumPy takes for an array, as a Var in the builder of `like`."""
    emitter = emitter_of(like)
    if isinstance(item, Var):
        value = readable(emitter, item)
        if dtype is None or (elem_type := elem_type_of(dtype)) == value.elem_type:
            return item
        if DTYPES[elem_type].kind == "c":
            raise ComplexOperandError
        return Var(emitter, emitter.cast(value, elem_type))
    if dtype is None and type(item) is np.ndarray and ELEM_TYPES.get(item.dtype) in NUMPY_TYPES:
        return Var(emitter, constant(emitter, item))
    dtype = np.dtype(kind_of(item)) if dtype is None else np.dtype(dtype)
    if dtype.kind == "c" and like.dtype != dtype:
        raise ComplexOperandError
    if contains_symbolic(item) and not (dtype.kind == "i" and all(isinstance(each, (int, Dim)) for each in item)):
        return xp.stack([as_var(like, each, dtype) for each in item])
    # `literal` converts an array to floats itself. Given the original, it can reuse the initializer that it made of it.
    if not is_symbolic(item) and not (type(item) is np.ndarray and dtype.kind == "f" and item.dtype.kind in "biuf"):
        try:
            with np.errstate(over="ignore"):
                item = np.asarray(item, dtype)
        except OverflowError as error:
            raise DTypeError(f"{error}.") from None
    return Var(emitter, emitter.literal(item, elem_type_of(dtype)))


def promoted(like: Var, items: Sequence[object]) -> list[Var]:
    dtype = common_dtype(items)
    return [as_var(like, item, dtype) for item in items]


def inexact(x: Var, dtype: AnyDType = None) -> Var:
    """`x` in the dtype of its mean: float64 for integers and booleans."""
    return x.astype(dtype or (np.float64 if dtype_of(x).kind in "biu" else x.dtype))


def accumulator(x: Var, dtype: AnyDType = None) -> Var:
    """`x` in the dtype that NumPy sums and multiplies it in: 64 bits for integers and booleans."""
    return x.astype(dtype or {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(x).kind, x.dtype))


def fits_int32(x: Var) -> bool:
    """Whether integers provably fit int32: casts from a narrow type, sizes, positions and small constants do."""
    return _fits_int32(x.value, depth=2)


def _fits_int32(value: Value, depth: int) -> bool:
    node, content = value.producer, value.content
    if content is not None:
        return all(isinstance(item, Dim) or (isinstance(item, int) and abs(item) < 2**31) for item in content)
    if node and (node.domain, node.op_type) == ("", "Range"):  # the positions along an axis
        return same([each and each.content for each in node.inputs[::2]], [(0,), (1,)])
    if node and (node.domain, node.op_type) == ("", "Where"):
        return depth > 0 and all(each is not None and _fits_int32(each, depth - 1) for each in node.inputs[1:])
    source = node.inputs[0] if node and (node.domain, node.op_type) == ("", "Cast") else value
    return source is not None and source.elem_type in DTYPES and np.can_cast(DTYPES[source.elem_type], np.int32)


def widened(op_type: str, x: Var) -> Var:
    """Upcasts integers that the op does not take at the builder's opset. Casting back restores the wraparound."""
    dtype = dtype_of(x)
    if dtype.kind not in "biu" or dtype == np.int64 or _takes(op_type, emitter_of(x).opset, x.elem_type):
        return x
    return x.astype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


@cache
def _takes(op_type: str, opset: int, elem_type: int) -> bool:
    schema = find_schema("", op_type, opset)
    formals = schema.inputs if schema else ()
    return elem_type in next((formal.elem_types for formal in formals if len(formal.elem_types) > 1), ())


def compute(op_type: str, x: Var, *others: Var, **attributes: object) -> Var:
    """Emits an op whose operands and result have one type, with casts around it if it does not take that type."""
    wide = [widened(op_type, each) for each in (x, *others)]
    result: Var = getattr(op, op_type)(*wide, **attributes)
    return result if wide[0] is x else result.astype(x.dtype)


def select(condition: Var, a: Operand, b: Operand) -> Var:
    a, b = promoted(condition, [a, b])
    return op.Where(condition, a, b)


def is_integral(x: Var) -> bool:
    return bool(x.dtype.kind in "biu")


def numeric_or_logical(op_type: str, for_bools: str) -> Callable[..., Var]:
    return lambda a, *rest: getattr(op, for_bools)(a, *rest) if a.dtype == bool else compute(op_type, a, *rest)


def float_test(op_type: str) -> Callable[[Var], Var]:
    return lambda x: getattr(op, op_type)(x if x.dtype in (np.float32, np.float64) else x.astype(np.float32))
