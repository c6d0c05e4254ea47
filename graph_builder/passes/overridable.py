"""Initializers that are also inputs. From IR version 4 on a feed can override them, so they are not constants."""

from collections.abc import Collection, Iterable, Sequence

from graph_builder.errors import GraphError, suggestion
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.passes.report import Obstacle

_FREE_INITIALIZERS = 4  # the first IR version at which an initializer need not be an input


def _with_defaults(model: Model) -> list[Value]:
    return [value for value in model.graph.inputs if value.is_initializer()]


def _remove_inputs(model: Model, values: Iterable[Value]) -> None:
    if leaving := set(values):
        model.graph.inputs = [value for value in model.graph.inputs if value not in leaving]


def freeze(model: Model, names: Sequence[str]) -> None:
    """Makes constants of the named ones, or of all."""
    by_name = {value.name: value for value in _with_defaults(model)}
    for name in names:
        if not isinstance(name, str) or name not in by_name:
            held = model.graph.names.get(name) if isinstance(name, str) else None
            why = "has no default" if held and held.is_graph_input() else "is not an input"
            hint = suggestion(str(name), by_name)
            raise GraphError(f"{name!r} {why}, and only an initializer that is also an input can be frozen.{hint}")
    frozen = [by_name[name] for name in names or by_name]
    _remove_inputs(model, frozen)
    for value in frozen:
        value.declared, value.tensor = None, value.tensor  # its type is now the data's
    if frozen and model.ir_version is not None:
        model.ir_version = max(model.ir_version, _FREE_INITIALIZERS)


def fixed_inputs_in_use(model: Model) -> set[str]:
    """The weights that are listed as inputs only because an old IR version demands it, and that something reads."""
    return {value.name for value in _with_defaults(model) if value.uses and model.constant(value)}


def drop_unread(model: Model, names: Collection[str]) -> None:
    dead = [value for value in _with_defaults(model) if value.name in names and not value.is_needed()]
    _remove_inputs(model, dead)
    for value in dead:
        model.graph.initializers.remove(value)


def obstacles(model: Model) -> list[Obstacle]:
    reason = "a feed may override {!r}, which is also an input"
    return [
        Obstacle("weight", "treated as constant", reason.format(value.name), "`g.freeze()` (`--freeze`)")
        for value in _with_defaults(model)
        if value.uses and (model.ir_version or _FREE_INITIALIZERS) >= _FREE_INITIALIZERS
    ]
