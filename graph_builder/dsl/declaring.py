"""The checks around declaring inputs, outputs, constants and domains."""

from collections.abc import Sequence
from typing import Any

from graph_builder.dsl.tracing import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit import interface
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor, is_symbolic
from graph_builder.emit.lowering import usual_version
from graph_builder.errors import DTypeError, GraphError, OpsetError, ShapeError
from graph_builder.ir.value import Value
from graph_builder.types import TensorType, contradicts, type_from_proto


def _check_at_top(emitter: Emitter) -> None:
    if emitter.graph is not emitter.model.graph:
        raise GraphError("inputs and outputs cannot be declared inside a branch, loop body or function.")
    emitter.ensure_types()


def declare_input(emitter: Emitter, name: str, dtype: Any, shape: Any, example: Any, default: Any) -> Value:
    _check_at_top(emitter)
    holder = emitter.root.names.get(name) if isinstance(name, str) else None
    again = holder is not None and holder.is_graph_input()
    with emitter.atomic():
        info = interface.declaration(emitter, name if again else emitter.claim(name), dtype, shape)
        stand_in = Value(name, emitter.inference.read_type(info.type))
        if isinstance(stand_in.type, TensorType) and not stand_in.elem_type:
            raise DTypeError(f"the input {name!r} needs an element type, such as np.float32.")
        if (
            holder is not None
            and again
            and (holder.declared is None or type_from_proto(holder.declared.type) is not type_from_proto(info.type))
        ):
            raise GraphError(
                f"the name {name!r} is given twice: it is an input of type {holder.type}, not {stand_in.type}."
            )
        if example is not None:
            from graph_builder.run.fetching import check_symbols, checked_feed

            example = checked_feed(stand_in, example, "example")
            check_symbols(
                {
                    **{value: array for value, array in emitter.examples.items() if value is not holder and not again},
                    stand_in: example,
                }
            )
        tensor = None if default is None else as_tensor(default)
        if tensor and contradicts(stand_in.type, tensor.type):
            raise ShapeError(f"the default of {name!r} is {tensor.type}, and the input is {stand_in.type}.")
    value = holder if holder is not None and again else interface.add_input(emitter, info)
    if tensor:
        interface.add_named_initializer(emitter, tensor, name, exists=True)
    if example is not None:
        emitter.revision += value in emitter.examples
        emitter.examples[value] = example.copy()
    return value


def declare_named_input(emitter: Emitter, public: str, name: str, dtype: Any, shape: Any) -> None:
    _check_at_top(emitter)
    holder = emitter.root.names.get(public)
    with emitter.atomic():
        if holder is None or holder.is_graph_input() or not holder.is_initializer():
            emitter.claim(public)
        if name != public:
            emitter.claim(name)
        value = interface.add_input(emitter, interface.declaration(emitter, public, dtype, shape))
    if name != public:
        emitter.call("", "Identity", [value], {}, [name])


def declare_named_outputs(emitter: Emitter, names: Sequence[str], dtype: Any, shape: Any) -> None:
    _check_at_top(emitter)
    if not all(isinstance(name, str) and name for name in names):
        raise GraphError(f"an output is given by its name, not as {names!r:.60}.")
    infos = [interface.declaration(emitter, name, dtype, shape) for name in names]
    for info in infos:
        interface.check_output(emitter, info)
    for info in infos:
        interface.declare_output(emitter, info)


def declare_constant(emitter: Emitter, data: Any, name: str | None) -> Value:
    emitter.ensure_types()
    with emitter.atomic():
        name = None if name is None else emitter.claim(emitter.scope + name if isinstance(name, str) and name else name)
        if isinstance(data, Var) or is_symbolic(data):
            value = as_value(emitter, data)
            return value if name is None else emitter.call("", "Identity", [value], {}, [name])[0]
        return emitter.constant(as_tensor(data), name or "")


def declare_domain(emitter: Emitter, name: str, version: int | None) -> None:
    current = emitter.model.opsets.get(name)
    if not isinstance(name, str) or not (version is None or (isinstance(version, int) and version > 0)):
        raise OpsetError(f"a domain has a name and a positive version, not {name!r} and {version!r}.")
    if (
        current is not None
        and version not in (None, current)
        and (name not in emitter.open_domains or (version or 0) < current)
    ):
        raise OpsetError(f"the domain {name!r} is imported at version {current}, and a model has one version of each.")
    emitter.import_opset(name, version or current or usual_version(emitter, name))
    if version is not None:
        emitter.open_domains.discard(name)
