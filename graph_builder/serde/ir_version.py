"""The lowest IR version that a model fits into. Runtimes refuse versions newer than they know."""

from collections.abc import Mapping
from functools import lru_cache

from onnx import TensorProto, helper

from graph_builder.schemas import ML_DOMAIN
from graph_builder.types import ContainerType, MapType, OptionalType, SparseTensorType, TensorType, Type

FREE_INITIALIZERS = 4
ANNOTATIONS = 5
SPARSE_TENSORS = 6
FUNCTIONS = OPTIONALS = 8
ATTRIBUTE_DEFAULTS = 9
METADATA = OVERLOADS = 10
DEVICES = 11
_FIRST_WITH = {"BFLOAT16": 4, "FLOAT8E8M0": 12, "FLOAT8": 9, "INT4": 10, "FLOAT4": 11, "INT2": 13, "FLOAT6E": 14}
_ELEM_VERSIONS = {
    code: next((version for part, version in _FIRST_WITH.items() if part in name), 3)
    for name, code in TensorProto.DataType.items()
}
_COLUMNS = {"": 2, "ai.onnx": 2, ML_DOMAIN: 3}


def for_opsets(opsets: Mapping[str, int]) -> int:
    return max((_for_opset(_COLUMNS[domain], opsets[domain]) for domain in opsets if domain in _COLUMNS), default=3)


@lru_cache
def _for_opset(column: int, version: int) -> int:
    rows = helper.VERSION_TABLE
    return min((row[1] for row in rows if int(row[column]) >= version), default=rows[-1][1])


def for_elem_type(elem_type: int) -> int:
    return _ELEM_VERSIONS.get(elem_type, 3)


def for_type(type_: Type | None) -> int:
    own = OPTIONALS if isinstance(type_, (OptionalType, SparseTensorType)) else 3
    if isinstance(type_, (ContainerType, MapType)):
        return max(own, for_type(type_.element))
    return max(own, for_elem_type(type_.elem_type)) if isinstance(type_, TensorType) else own
