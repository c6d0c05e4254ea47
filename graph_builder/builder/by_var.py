"""The `Var` side of `GraphBuilder`: inputs, constants and outputs."""

from collections.abc import Sequence
from typing import Any

from graph_builder.builder.surgery import own_value, replace_weight, values_of
from graph_builder.dsl.declare import declare_constant, declare_input
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import add_output
from graph_builder.errors import SignatureError
from graph_builder.interop.einops_backend import register_with_einops
from graph_builder.ir.value import GENERATED, Value


class Vars:
    def __init__(self, emitter: Emitter) -> None:
        register_with_einops()
        self._emitter = emitter
        self._inputs: dict[Value, Var] = {}  # so that a notebook's cell gets the same Var when it is run again

    def input(self, name: str, dtype: Any, shape: Any, example: Any) -> Var:
        value = declare_input(self._emitter, name, dtype, shape, example)
        return self._inputs.setdefault(value, Var(self._emitter, value))

    def constant(self, data: Any, name: str | None, replace: bool) -> Var:
        emitter = self._emitter
        holder = emitter.root.names.get(emitter.scope + name) if replace and isinstance(name, str) else None
        if holder is None or holder.flags & GENERATED:
            return Var(emitter, declare_constant(emitter, data, name))
        return Var(emitter, replace_weight(emitter, holder, data))

    def named(self, name: str) -> Var:
        self._emitter.ensure_types()
        (value,) = values_of(self._emitter, [name])
        return self._inputs.get(value, Var(self._emitter, value))

    def output(self, var: Any, name: str | None, replace: bool) -> Var:
        emitter = self._emitter
        if isinstance(var, (list, tuple)) and any(isinstance(each, Var) for each in var):
            raise SignatureError("g.output takes one value. Call it for each, or join them with np.stack.")
        emitter.ensure_types()
        with emitter.atomic():
            return Var(emitter, add_output(emitter, own_value(emitter, var), name, replace))

    def results(self, values: Sequence[Value]) -> Var | tuple[Var, ...]:
        """One Var alone, or a tuple of several."""
        results = tuple(Var(self._emitter, value) for value in values)
        return results[0] if len(results) == 1 else results
