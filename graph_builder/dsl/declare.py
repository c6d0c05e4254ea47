"""The checks around declaring inputs, outputs, constants and domains."""

from collections.abc import Sequence
from typing import Any

from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit import interface
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor, is_symbolic
from graph_builder.emit.opsets.versions import usual_version
from graph_builder.errors import DTypeError, GraphError, OpsetError
from graph_builder.interop import native
from graph_builder.ir.value import GENERATED, INPUT, Value
from graph_builder.types import TensorType, type_from_proto


def _check_at_top(emitter: Emitter) -> None:
    if emitter.graph is not emitter.model.graph:
        raise GraphError("inputs and outputs cannot be declared inside a branch, loop body or function.")
    emitter.ensure_types()


def declare_input(emitter: Emitter, name: str, dtype: Any, shape: Any, example: Any) -> Value:
    """A new input, or the one that was declared in the same way before."""
    _check_at_top(emitter)
    known = emitter.root.names.get(name) if isinstance(name, str) else None
    known = known if known and known.is_graph_input() else None
    with emitter.atomic():
        info = interface.declaration(emitter, name if known else emitter.claim(name), dtype, shape)
        stand_in = Value(name, emitter.inference.read_type(info.type))
        if isinstance(stand_in.type, TensorType) and not stand_in.elem_type:
            raise DTypeError(f"the input {name!r} needs an element type, such as np.float32.")
        if known and (known.declared is None or type_from_proto(known.declared.type) is not type_from_proto(info.type)):
            raise GraphError(f"the name {name!r} is given twice: it is an input of {known.type}, not {stand_in.type}.")
        if example is not None:
            from graph_builder.run.fetch import checked_feed
            from graph_builder.run.size_checks import check_symbols

            example = checked_feed(stand_in, example, "example")
            # When a notebook cell is rerun with other sizes, the examples of its later inputs are still the old ones.
            check_symbols({**({} if known else emitter.examples), stand_in: example})
    value = known or interface.add_input(emitter, info)
    if example is not None:
        emitter.revision += value in emitter.examples
        emitter.examples[value] = example.copy()
    return value


def declare_named_input(emitter: Emitter, public: str, name: str, dtype: Any, shape: Any) -> None:
    _check_at_top(emitter)
    with emitter.atomic():
        for each in dict.fromkeys((public, name)):
            # An initializer becomes the input's default. A clash with a node's output is left to `check_order`.
            holder = emitter.root.names.get(each) if isinstance(each, str) else None
            if holder is None or holder.flags & (INPUT | GENERATED):
                emitter.claim(each)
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
        if isinstance(native(data), Var) or is_symbolic(data):
            value = as_value(emitter, data)
            return value if name is None else emitter.call("", "Identity", [value], {}, [name])[0]
        return emitter.constant(as_tensor(data), name or "")


def declare_domain(emitter: Emitter, name: str, version: int | None) -> None:
    current = emitter.model.opsets.get(name)
    if not isinstance(name, str) or not (version is None or (type(version) is int and version > 0)):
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
