"""Expressions for texts, numbers, arrays and types, each exact. A model's text enters the source only through them."""

import keyword
import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, TensorProto

from graph_builder.types import (
    DTYPES,
    Array,
    ContainerType,
    MapType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)


def is_plain(name: str) -> bool:
    """Whether a name can stand in source as it is."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def literal(value: object, dtype: DTypeLike = np.float32) -> str:
    """The literal for a plain Python value. A float gets the shortest text that round-trips in `dtype`."""
    if isinstance(value, str):
        spelled = repr(value)
        return spelled if '"' in value else f'"{spelled[1:-1]}"'
    if isinstance(value, float):
        if math.isfinite(value):
            return repr(_shortest(value, np.dtype(dtype)))
        return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    if isinstance(value, dict):
        return dictionary({key: literal(item, dtype) for key, item in value.items()})
    if isinstance(value, tuple):
        return f"({', '.join(literal(item, dtype) for item in value)}{',' * (len(value) == 1)})"
    return listed(literal(item, dtype) for item in value) if isinstance(value, list) else repr(value)


def _shortest(value: float, dtype: DTypeLike) -> float:
    with np.errstate(all="ignore"):
        held = np.asarray(value).astype(dtype)
        short = float(str(held))
        return short if math.isfinite(short) and np.asarray(short).astype(dtype) == held else value


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def dictionary(items: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{literal(key)}: {item}" for key, item in items.items()) + "}"


def call(function: str, *arguments: str, keywords: Mapping[str, str] | None = None) -> str:
    plain = [f"{name}={value}" for name, value in (keywords or {}).items() if is_plain(name)]
    odd = {name: value for name, value in (keywords or {}).items() if not is_plain(name)}
    return f"{function}({', '.join([*arguments, *plain, *([f'**{dictionary(odd)}'] if odd else [])])})"


def array_literal(array: Array, elem_type: int) -> str:
    dtype = dtype_name(elem_type)
    if not array.size:
        return call("np.zeros", literal(array.shape), dtype)
    if elem_type == TensorProto.STRING or _round_trips_as_text(array):
        return call("np.array", literal(array.tolist(), array.dtype), dtype)
    return f"np.frombuffer(bytes.fromhex({literal(array.tobytes().hex())}), {dtype}).reshape({array.shape})"


def _round_trips_as_text(array: Array) -> bool:
    """False for a NaN with a sign or a payload, which `np.nan` does not give back, and for complex numbers."""
    with np.errstate(all="ignore"):
        items = [np.nan if item != item else item for item in array.ravel().tolist()]
        return array.dtype.kind != "c" and np.array(items, array.dtype).tobytes() == array.tobytes()


def dtype_name(elem_type: int) -> str:
    if elem_type not in DTYPES:
        return "None"
    name = DTYPES[elem_type].name
    return (
        f"ml_dtypes.{name}" if elem_type >= TensorProto.BFLOAT16 else f"np.{name}{'_' * (name in ('bool', 'object'))}"
    )


def kind_name(kind: int) -> str:
    return f"onnx.AttributeProto.{AttributeProto.AttributeType.Name(kind)}"


def shape_literal(type_: TensorType) -> str:
    return literal(type_.shape and tuple(s if s is None or isinstance(s, int) else str(s) for s in type_.shape))


def type_proto(type_: Type | None) -> str:
    if isinstance(type_, TensorType):
        kind = "sparse_tensor" if isinstance(type_, SparseTensorType) else "tensor"
        return call(f"helper.make_{kind}_type_proto", _elem_code(type_.elem_type), shape_literal(type_))
    if isinstance(type_, ContainerType):
        kind = "sequence" if isinstance(type_, SequenceType) else "optional"
        return call(f"helper.make_{kind}_type_proto", type_proto(type_.element))
    if isinstance(type_, MapType):
        return call("helper.make_map_type_proto", _elem_code(type_.key_type), type_proto(type_.element))
    return "onnx.TypeProto()"


def _elem_code(elem_type: int) -> str:
    return f"onnx.TensorProto.{TensorProto.DataType.Name(elem_type)}" if elem_type in DTYPES else str(elem_type)


def type_arguments(type_: Type | None) -> list[str]:
    """A dtype and a shape, or a TypeProto, as `g.input` takes them."""
    if type(type_) is TensorType:
        return [dtype_name(type_.elem_type), shape_literal(type_)]
    return [type_proto(type_) if type_ else "None"]
