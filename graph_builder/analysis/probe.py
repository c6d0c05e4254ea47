"""Runs a model with its intermediate values exposed as outputs."""

from collections.abc import Iterable, Mapping
from typing import Any

from graph_builder.ir.model import Model
from graph_builder.ir.value import LOADED
from graph_builder.run.extended_dtypes import extended_type
from graph_builder.run.runtime import Runtime
from graph_builder.types import without_shape


class Probe:
    """Runs a typed model, and returns by name its outputs and the named values of its main graph."""

    def __init__(self, typed: Model, names: Iterable[str]) -> None:
        model = typed.clone()
        graph = model.graph
        for value in map(graph.value, dict.fromkeys(names)):
            if not value.is_graph_output():
                # A stale declaration of an intermediate value must not reach the runtime.
                value.declared, value.type, value.flags = None, without_shape(value.type), value.flags | LOADED
                graph.outputs.append(value)
        graph.touch()
        self._names = [value.name for value in graph.outputs]
        # The runtime's memory arena would hold on to every value of the largest run.
        self._runtime = Runtime(model, {"enable_cpu_mem_arena": False, "enable_mem_pattern": False})

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._names, self._runtime.run(feed), strict=True))


def shared_values(a: Model, b: Model) -> list[str]:
    """The names of the tensors that the main graphs of both typed models compute, in the order of the first."""

    def computed(model: Model) -> list[str]:
        values = (value for node in model.graph if node.op_type != "Constant" for value in node.outputs)
        return [
            value.name
            for value in values
            if value.name and (value.is_graph_output() or (value.elem_type and not extended_type(value)))
        ]

    theirs = set(computed(b))
    return [name for name in computed(a) if name in theirs]
