"""Scalars, lists and arrays become inputs of the type that the schema asks for."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto

from graph_builder.dims import Condition, Dim
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.sizes import condition_value, size_value, vector_value
from graph_builder.errors import DTypeError, SignatureError
from graph_builder.interop import native
from graph_builder.ir.value import Value
from graph_builder.ops import operator_of
from graph_builder.schemas import Formal, Schema
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import DTYPES, Array, elem_name, elem_type_of, is_float, is_integer

_DEFAULTS = (TensorProto.INT64, TensorProto.FLOAT, TensorProto.INT32, TensorProto.DOUBLE)


def constant(emitter: IRBuilder, array: Array, source: Array | None = None) -> Value:
    value = emitter.value_cache.constant(array, emitter.root, source)
    return value if value.flags else emitter.add_initializer(value)


def is_symbolic(literal: Any) -> bool:
    """Whether a literal is a Dim or a condition, or a list with one of those or a value in it."""
    literal = native(literal) if not hasattr(literal, "dtype") else literal
    return isinstance(literal, (Dim, Condition)) or (
        isinstance(literal, (list, tuple)) and any(isinstance(i, (Dim, Condition, Value)) for i in literal)
    )


def as_array(literal: Any) -> Array:
    if isinstance(literal, (TensorProto, Tensor)):
        return (literal if isinstance(literal, Tensor) else Tensor(literal)).numpy()
    literal = native(literal)
    try:
        array = np.asarray(literal)
    except (ValueError, TypeError) as error:
        raise SignatureError(f"{literal!r:.60} is not a tensor: {error}") from None
    if array.dtype.kind == "O" and not all(isinstance(item, (str, bytes)) for item in array.flat):
        raise DTypeError(f"{literal!r:.60} is not a tensor of any type that ONNX has.")
    return array


def as_tensor(literal: Any) -> Tensor:
    """A weight that a user gives. Python floats are float32 here, as everywhere that no other type is asked for."""
    if type(literal) is np.ndarray and literal.dtype.kind != "O":
        return Tensor(literal)
    if isinstance(literal, SparseTensorProto):
        return SparseTensor.from_proto(deepcopy(literal))
    if isinstance(literal, (Tensor, TensorProto)):  # a proto is copied, since a loop may fill it again
        return literal if isinstance(literal, Tensor) else Tensor(deepcopy(literal))
    array = as_array(literal)
    return Tensor(array.astype(np.float32) if array.dtype == np.float64 and not hasattr(literal, "dtype") else array)


def converted(array: Array, elem_type: int) -> Array:
    """The array in another type. Floats may round, and nothing else may change."""
    source = elem_type_of(array.dtype)
    if source == elem_type:
        return array
    if array.size and (
        TensorProto.STRING in (source, elem_type) or (array.dtype.kind == "c" and DTYPES[elem_type].kind != "c")
    ):
        raise DTypeError(f"a literal of {elem_name(source)} cannot become {elem_name(elem_type)}.")
    with np.errstate(all="ignore"):
        result = array.astype(DTYPES[elem_type])
    if (is_integer(elem_type) or elem_type == TensorProto.BOOL) and (lost := result != array).any():
        raise DTypeError(
            f"the literal {array[lost].flat[0]} does not fit {elem_name(elem_type)}. Cast the other input."
        )
    return result


def literal_value(emitter: IRBuilder, literal: Any, elem_type: int = 0) -> Value:
    """A value for a literal, of the given type or else of its own."""
    literal = native(literal)
    if is_symbolic(literal):
        if isinstance(literal, Condition):
            return emitter.cast(condition_value(emitter, literal), elem_type or TensorProto.BOOL)
        if isinstance(literal, Dim):
            return emitter.cast(size_value(emitter, literal, rank=0), elem_type or TensorProto.INT64)
        return vector_value(emitter, literal, elem_type or _own_type(literal))
    if isinstance(literal, (TensorProto, Tensor, SparseTensorProto)) and elem_type in (0, _own_type(literal)):
        return emitter.constant(as_tensor(literal))
    array = as_array(literal)
    return constant(emitter, converted(array, elem_type or _own_type(literal)), array)


def _own_type(literal: Any) -> int:
    if is_symbolic(literal):
        items = literal if isinstance(literal, (list, tuple)) else [literal]
        if all(isinstance(item, (Condition, bool)) for item in items):
            return TensorProto.BOOL
        typed = next((item.elem_type for item in items if isinstance(item, Value) and item.elem_type), 0)
        return typed or (TensorProto.FLOAT if any(isinstance(item, float) for item in items) else TensorProto.INT64)
    if isinstance(literal, Tensor):
        return literal.elem_type
    if isinstance(literal, (TensorProto, SparseTensorProto)):
        return (literal if isinstance(literal, TensorProto) else literal.values).data_type
    array = as_array(literal)
    if not hasattr(literal, "dtype") and array.dtype == np.float64:
        return TensorProto.FLOAT if array.size else TensorProto.INT64
    return elem_type_of(array.dtype)


def _is_weak(literal: Any) -> bool:
    return not hasattr(literal, "dtype") and not isinstance(literal, (TensorProto, Tensor))


def _chosen_type(formal: Formal, literals: Sequence[Any]) -> int:
    """The type for literals that no value constrains: an array's own, else the widest kind among them."""
    own = [_own_type(literal) for literal in sorted(literals, key=_is_weak)]
    wanted = own[0] if not _is_weak(min(literals, key=_is_weak)) else next(filter(is_float, own), own[0])
    if wanted in formal.elem_types or not formal.elem_types:
        return wanted
    candidates = [elem_type for elem_type in (*_DEFAULTS, *formal.elem_types) if elem_type in formal.elem_types]
    return next((elem_type for elem_type in candidates if is_float(elem_type) == is_float(wanted)), candidates[0])


def input_values(emitter: IRBuilder, schema: Schema | None, operands: Sequence[Any]) -> tuple[Value | None, ...]:
    inputs: list[Value | None] = []
    for index, operand in enumerate(operands):
        if operand is None or isinstance(operand, Value):
            inputs.append(operand)
        elif schema is None:
            inputs.append(literal_value(emitter, operand))
        else:
            inputs.append(_typed_literal(emitter, schema, operands, index))
    return tuple(inputs)


def _follows_the_data(schema: Schema, literal: Any) -> bool:
    rules = operator_of(schema).arguments
    if rules.doubles_follow_data and _own_type(literal) == TensorProto.DOUBLE:
        return True
    return rules.literals_follow_data and _is_weak(literal)


def _typed_literal(emitter: IRBuilder, schema: Schema, operands: Sequence[Any], index: int) -> Value:
    literal, formal = native(operands[index]), schema.input(index)
    peers = [
        operand
        for position, operand in enumerate(operands)
        if operand is not None
        and (position == index or (formal.variable and schema.input(position).variable == formal.variable))
    ]
    values = [peer for peer in peers if isinstance(peer, Value)]
    if _follows_the_data(schema, literal) and isinstance(operands[0], Value) and is_float(operands[0].elem_type):
        values = values or [operands[0]]
    if formal.name in ("axes", "K") and isinstance(literal, (int, Dim)):
        literal = [literal]
    elem_type = next((value.elem_type for value in values if value.elem_type), 0)
    if len(formal.elem_types) > 1 and values and not elem_type and _is_weak(literal) and emitter.opset >= 15:
        exact = TensorProto.DOUBLE if _own_type(literal) == TensorProto.FLOAT else 0
        return emitter.op("CastLike", literal_value(emitter, literal, exact), values[0])
    return literal_value(
        emitter, literal, elem_type or _chosen_type(formal, [p for p in peers if not isinstance(p, Value)])
    )
