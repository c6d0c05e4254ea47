"""`Target`: what one runtime loads, has kernels for, gets wrong and runs fast, and how to run a model in it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, Protocol

from onnx import FunctionProto, TensorProto

from graph_builder.schemas import Schema, find_schema
from graph_builder.targets.kernels import KernelTable

OLDEST_OPSET = 7  # the oldest that onnxruntime loads


class Session(Protocol):
    """A model that a runtime has loaded."""

    def run(self, names: None, feeds: Mapping[str, Any]) -> Sequence[Any]:
        """The model's outputs, in order. Whatever it raises is taken for the runtime's message."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # as `target=` takes it, and as messages call the runtime
    tables: tuple[KernelTable, ...]  # a node must have a kernel in each
    faults: frozenset[str]  # what it gets wrong, by the names that the workarounds in `emit/workarounds` have
    # Loads a model's file or bytes, or raises a `RunError` that says what to install. None means the installed
    # onnxruntime, which `run.Runtime` opens.
    open: Callable[[str | bytes], Session] | None = None
    expands_functions: bool = True  # whether it runs an operator that it has no kernel for as onnx's function body
    local_functions: bool = True  # whether it runs calls of the functions that a model defines
    float64_as_float32: bool = False  # whether it takes float64, and computes it in float32
    interface_types: frozenset[int] | None = None  # if it takes and gives tensors alone, their element types
    preferred_opset: int = 23  # the one to optimize at, unless it is too new for the runtime
    int8: Literal["dynamic", "qdq"] = "dynamic"  # the form in which it runs matrix multiplications of int8 fast

    @cached_property
    def ir_version(self) -> int:
        return min(table.ir_version for table in self.tables)

    @cached_property
    def opsets(self) -> dict[str, int]:
        """The highest version of each domain that it loads."""
        shared = [domain for domain in self.tables[0].opsets if all(domain in each.opsets for each in self.tables)]
        return {domain: min(table.opsets[domain] for table in self.tables) for domain in shared}

    @cached_property
    def unknown_types(self) -> frozenset[int]:
        """The element types that no value may have."""
        return frozenset(each for table in self.tables for each in table.unknown_types)

    def has_kernel(self, schema: Schema, types: Mapping[str, int]) -> bool:
        """Whether there is a kernel for a version of an operator, with these element types for its type variables."""
        # Runtimes compute in float32 what they cannot in float16.
        widened = {name: TensorProto.FLOAT if each == TensorProto.FLOAT16 else each for name, each in types.items()}
        return all(table.has_kernel(schema, types) or table.has_kernel(schema, widened) for table in self.tables)

    def refused_attributes(self, schema: Schema, attrs: Mapping[str, Any]) -> dict[str, Any] | None:
        return next(filter(None, (table.refused_attributes(schema, attrs) for table in self.tables)), None)

    def takes_arguments(self, schema: Schema, inputs: int, attrs: Collection[str]) -> bool:
        """Whether it knows an operator with this many inputs, and with these attributes."""
        return all(table.takes_arguments(schema, inputs, attrs) for table in self.tables)

    def refuses_some_attributes(self, schema: Schema) -> bool:
        name = f"{schema.domain}:{schema.name}"
        return any(name in table.refused or name in table.signatures for table in self.tables)

    def runs_as_function(self, schema: Schema, opset: int) -> bool:
        return self.expands_functions and _has_current_body(schema, opset)


def type_variables(schema: Schema, inputs: Sequence[int], outputs: Sequence[int] = ()) -> dict[str, int]:
    """The element type of each type variable in a call. 0 stands for a type that is not known."""
    types = {schema.input(index).variable: each for index, each in enumerate(inputs) if each}
    return types | {schema.output(index).variable: each for index, each in enumerate(outputs) if each}


@cache
def _has_current_body(schema: Schema, opset: int) -> bool:
    """Whether onnx has a function body for an operator, in which no operator has changed up to this opset."""
    source: Any = schema.source
    version = max((each for each in source.function_opset_versions if each <= opset), default=0)
    if not version:
        return bool(source.has_context_dependent_function)
    body = FunctionProto.FromString(source.get_function_with_opset_version(version))
    return all(find_schema("", node.op_type, version) is find_schema("", node.op_type, opset) for node in body.node)
