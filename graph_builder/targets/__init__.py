"""The runtimes that a model can be exported for. Each has a module here, and a table in `tables/`.

A runtime's module has `names()`, the values of `target=` that it answers to, and `target(name)`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from onnx import TensorProto  # noqa: F401

from graph_builder.errors import SignatureError, some_of, suggestion
from graph_builder.schemas import Schema, find_schema
from graph_builder.targets import onnxruntime, openvino, web
from graph_builder.targets.target import Target

_RUNTIMES = (onnxruntime, web, openvino)
_BY_DEFAULT = ("onnxruntime",)  # the oldest release that pyproject.toml allows, and the web's


def target_names() -> list[str]:
    return [name for runtime in _RUNTIMES for name in runtime.names()]


def find_target(name: object) -> Target:
    """The target that `target=` names. None gives the one that models are exported for by default."""
    if name is None:
        return _default()
    if isinstance(name, str) and name in target_names():
        return _named(name)
    hint = suggestion(str(name), target_names()) or f" There are {some_of(target_names())}."
    raise SignatureError(f"there is no target {name!r:.60}.{hint}")


@cache
def _named(name: str) -> Target:
    return next(runtime.target(name) for runtime in _RUNTIMES if name in runtime.names())


@cache
def _default() -> Target:
    """What several runtimes have in common."""
    targets = list(map(_named, _BY_DEFAULT))
    tables = tuple(table for target in targets for table in target.tables)
    faults = frozenset(fault for target in targets for fault in target.faults)
    return replace(targets[0], name="onnxruntime", tables=tables, faults=faults)


def newest_opset() -> int:
    return find_target("onnxruntime").opsets[""]


def runs(schema: Schema, types: Mapping[str, int]) -> bool:
    return find_target("onnxruntime").has_kernel(schema, types)


def refuses_float16(op_type: str, attrs: Mapping[str, Any], outputs: int) -> bool:
    """Whether a standard operator's float16 kernel fails for these attributes, or for this many outputs."""
    if op_type in ("ScatterND", "ScatterElements"):
        return bool(attrs.get("reduction", "none") != "none")
    if op_type == "Attention":  # in onnxruntime 1.23
        return bool(attrs.get("softcap")) or outputs > 3
    return op_type == "BatchNormalization" and outputs > 1  # its running statistics come out wrong


def runs_as_function(schema: Schema, opset: int) -> bool:
    return find_target("onnxruntime").runs_as_function(schema, opset)


def runs_call(schema: Schema, opset: int, inputs: Sequence[int], outputs: Sequence[int] = ()) -> bool:
    """Whether onnxruntime runs a node with these element types, in any way. 0 stands for one that is not known."""
    return has_kernel_for(schema, inputs, outputs) or runs_as_function(schema, opset)


def has_kernel_for(schema: Schema, inputs: Sequence[int], outputs: Sequence[int] = ()) -> bool:
    """Whether onnxruntime runs such a node with a kernel, rather than through its function body."""
    return _has_kernel_for(schema, tuple(inputs), tuple(outputs))


@lru_cache(maxsize=4096)
def _has_kernel_for(schema: Schema, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> bool:
    if schema.name == "Constant":  # it is made an initializer when the model is loaded
        return True
    types = {schema.input(index).variable: each for index, each in enumerate(inputs) if each}
    types |= {schema.output(index).variable: each for index, each in enumerate(outputs) if each}
    return runs(schema, types)


@cache
def has_stale_function(schema: Schema, opset: int) -> bool:
    """Whether an operator ran as its function body, and no longer does at this opset."""
    return runs_as_function(schema, schema.since) and not runs_as_function(schema, opset) and not runs(schema, {})


@cache
def has_kernel(op_type: str, opset: int, elem_type: int, domain: str = "") -> bool:
    """Whether there is a kernel for one data type: that of the first input, or else output, that allows several.

    >>> has_kernel("Erf", 21, TensorProto.FLOAT), has_kernel("Erf", 21, TensorProto.DOUBLE)
    (True, False)
    """
    schema = find_schema(domain, op_type, opset)
    if schema is None:
        return False
    formals = (*schema.inputs, *schema.outputs)
    data = next((formal for formal in formals if len(formal.elem_types) > 1), formals[0])
    return elem_type in data.elem_types and runs(schema, {data.variable: elem_type})
