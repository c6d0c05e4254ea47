"""`@gb.function`: calls of a Python function become calls of a local ONNX function."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from itertools import count
from typing import Any, TypeVar, overload

from onnx import FunctionProto

from graph_builder.dsl.body_sizes import BodySizes
from graph_builder.dsl.namespaces import find_emitter
from graph_builder.dsl.nested import Nested
from graph_builder.dsl.subgraphs import as_value, set_outputs
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import expand_composites
from graph_builder.errors import GraphError, SignatureError, at_users_line
from graph_builder.ir.graph import Function
from graph_builder.serde.writer import Writer
from graph_builder.types import is_float

_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def function(body: _F, /) -> _F: ...
@overload
def function(*, domain: str = "local", name: str | None = None) -> Callable[[_F], _F]: ...
def function(body: Any = None, /, *, domain: str = "local", name: str | None = None) -> Any:
    """Makes a local function. Positional arguments are its inputs, and keyword-only ones are Python values.

    Arguments and results may be nested. Equal bodies are stored once.
    Named weights that the body reads become further inputs.

    >>> import numpy as np, graph_builder as gb
    >>> @gb.function
    ... def scaled(x, *, by):
    ...     return x * by
    >>> g = gb.GraphBuilder()
    >>> y = g.output(scaled(scaled(g.input("x", np.float32, ("n",)), by=2), by=2), "y")
    >>> [f.name for f in g.to_onnx().functions]
    ['scaled']
    """
    if not domain:
        raise GraphError("a local function needs a domain of its own, such as 'local'.")
    if body is None:
        return partial(function, domain=domain, name=name)
    signature, label = inspect.signature(body), name or getattr(body, "__name__", "function").strip("<>")

    @wraps(body)
    @at_users_line
    def call(*args: Any, **kwargs: Any) -> object:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise SignatureError(f"{label}{signature}: {error}.") from None
        emitter = find_emitter(bound.args, label)
        emitter.ensure_types()
        with emitter.atomic():
            return _call(emitter, Function(label, domain, {"": emitter.opset}), body, bound)

    return call


def _call(emitter: Emitter, local: Function, body: Callable[..., Any], bound: inspect.BoundArguments) -> object:
    arguments = Nested(bound.args)
    leaves = arguments.operands()
    floats = next((leaf.elem_type for leaf in leaves if isinstance(leaf, Var) and is_float(leaf.elem_type)), 0)
    actuals = [as_value(emitter, leaf, floats if type(leaf) is float else 0) for leaf in leaves]
    names = [
        name for name in bound.arguments if bound.signature.parameters[name].kind <= inspect.Parameter.VAR_POSITIONAL
    ]
    local.doc_string = inspect.getdoc(body) or ""
    inside = BodySizes(value.type for value in actuals)
    with emitter.function_body(local):
        emitter.inference.symbols.declared |= inside.symbols
        labels = names if len(names) == len(leaves) else [f"input{index}" for index in range(len(leaves))]
        formals = [Var(emitter, emitter.add_input(*pair)) for pair in zip(labels, inside.types, strict=True)]
        results = Nested(body(*arguments.rebuild(formals), **bound.kwargs))
        if not results.count:
            raise SignatureError(f"the function {local.name!r} returns nothing.")
        set_outputs(emitter, local, results.operands())
        weights = list(emitter.captures)
    actuals += [as_value(emitter, Var(emitter, weight)) for weight in weights]
    expand_composites(emitter.model, local)  # a stored body serves calls of other shapes, and has no types
    stored = _stored(emitter, local)
    values = emitter.call(stored.domain, stored.name, actuals, {})
    # A stored body is shared by calls of other shapes, so its annotations, as from `with_shape`, go on each call.
    for value, traced in zip(values, local.outputs, strict=True):
        if traced.type and (type_ := traced.type.map_sizes(inside.outside)) is not value.type:
            emitter.with_type_stated(value, type_)
    return results.rebuild(Var(emitter, value) for value in values)


def _stored(emitter: Emitter, local: Function) -> Function:
    """The model's function with this body, which is added under a free name if there is none."""
    key = local.domain, Writer().function(FunctionProto(), local).SerializeToString()
    known = emitter.function_bodies.get(key)
    if known is not None and emitter.model.functions.get(known.key) is known:
        return known
    names = (local.name + (f"_{number}" if number > 1 else "") for number in count(1))
    local.name = next(name for name in names if (local.domain, name, "") not in emitter.model.functions)
    emitter.add_function(local)
    emitter.function_bodies[key] = local
    return local
