"""One call of an operator, from names or Vars to names or Vars."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.subgraphs import named_operand, trace_attributes
from graph_builder.dsl.var import Var, readable
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import parse_type
from graph_builder.emit.ir_builder import Outputs
from graph_builder.emit.namer import BY_NAME_PREFIX
from graph_builder.errors import GraphError, SignatureError
from graph_builder.interop import is_convertible, native
from graph_builder.ir import name_resolution
from graph_builder.ir.value import GENERATED, Value
from graph_builder.schemas import history

_NUMBERS = frozenset([int, float, bool])
_OPTIONS = frozenset(["outputs", "domain", "name", "doc_string", "output_types", "overload"])


def has_vars(args: Any) -> bool:
    """Whether a Var, a Dim or a condition is among the arguments, or in a list among them."""
    for arg in args:
        kind: type = type(arg)
        if kind is str or kind is np.ndarray or (kind is list and _NUMBERS.issuperset(map(type, arg))):
            continue
        if kind is Var or _asks_for_vars(kind):
            return True
        if isinstance(arg, (list, tuple)) and any(map(_asks_for_vars, set(map(type, arg)))):
            return True
    return False


@lru_cache(maxsize=256)
def _asks_for_vars(kind: type) -> bool:
    return issubclass(kind, (Var, Dim, Condition))


def call(
    emitter: Emitter,
    domain: str,
    op_type: str,
    args: Sequence[Any],
    keywords: dict[str, Any],
    by_var: bool,
    outputs: Any = None,
) -> Any:
    """Emits one call, and returns a name or a Var, or several. `keywords` is consumed, and may hold `outputs` too."""
    if emitter.needs_types:
        emitter.refresh()
    namer = emitter.namer
    mark = len(emitter.undo_log), namer.serial  # `IRBuilder.mark`, inlined for speed
    namer.stem = "" if by_var else BY_NAME_PREFIX  # `Namer.using`, inlined for speed
    try:
        defined = emitter.cursor.graph.names
        operands = []
        for arg in args:
            kind = type(arg)
            if kind is str:
                arg = defined.get(arg) or _operand(emitter, arg, by_var)
            elif kind is Var:
                arg = readable(emitter, arg)
            elif kind is not np.ndarray:
                arg = _operand(emitter, arg, by_var)
            operands.append(arg)
        if outputs is not None and (by_var or not _is_one_new_name(outputs, defined)):
            outputs = _output_names(emitter, outputs, by_var)
        if keywords and not _OPTIONS.isdisjoint(keywords):
            values = _call_with_options(emitter, domain, op_type, operands, keywords, by_var, outputs)
        else:
            if keywords:
                _resolve_keywords(emitter, domain, op_type, operands, keywords, by_var)
            values = emitter.call(domain, op_type, operands, keywords, outputs)
    except BaseException:
        emitter.rollback(mark)
        raise
    finally:
        namer.stem = ""
    if len(values) == 1:
        return Var(emitter, values[0]) if by_var else values[0]._name
    return tuple(Var(emitter, value) for value in values) if by_var else [value.name for value in values]


def _is_one_new_name(outputs: object, defined: Container[str]) -> bool:
    return type(outputs) is list and len(outputs) == 1 and type(outputs[0]) is str and outputs[0] not in defined


def _operand(emitter: Emitter, arg: Any, by_var: bool) -> Any:
    if isinstance(arg, str):
        if by_var and arg:
            return named_operand(emitter, arg)
        return (emitter.lookup(arg) or name_resolution.refer(emitter.graph, str(arg))) if arg else None
    if isinstance(arg := native(arg), Var):
        return readable(emitter, arg)
    if isinstance(arg, (list, tuple)) and any(isinstance(item, Var) for item in arg):
        return [readable(emitter, item) if isinstance(item, Var) else item for item in arg]
    if isinstance(arg, Value) and not emitter.can_read(arg):
        raise GraphError(f"{arg.name!r} is not a value that this graph can read.")
    return arg


def _call_with_options(
    emitter: Emitter,
    domain: str,
    op_type: str,
    operands: list[Any],
    keywords: dict[str, Any],
    by_var: bool,
    outputs: Outputs,
) -> Sequence[Value]:
    asked, domain = keywords.pop("outputs", None), keywords.pop("domain", domain) or ""
    if asked is not None:
        outputs = _output_names(emitter, asked, by_var)
    name, doc_string = keywords.pop("name", None), keywords.pop("doc_string", None)
    output_types, overload = keywords.pop("output_types", None), keywords.pop("overload", None)
    if not isinstance(name or "", str) or not isinstance(doc_string or "", str):
        raise SignatureError(f"{op_type}: a node's name and doc string are strings.")
    _resolve_keywords(emitter, domain, op_type, operands, keywords, by_var)
    types = [] if output_types is None else parse_output_types(emitter, output_types)
    outputs = outputs or len(types) or None
    if overload:
        values = emitter.checked_call(domain, op_type, operands, keywords, outputs, overload=overload)
    else:
        values = emitter.call(domain, op_type, operands, keywords, outputs)
    for value, type_ in zip(values, types, strict=False):
        emitter.with_type_stated(value, type_)
    if node := values[0].producer:
        node.name = (emitter.scope if by_var else "") + name if name else node.name
        node.doc_string = doc_string or node.doc_string
    return values


def _resolve_keywords(
    emitter: Emitter, domain: str, op_type: str, operands: list[Any], keywords: dict[str, Any], by_var: bool
) -> None:
    """Inputs that are given by keyword become values, and closures become graphs."""
    has_closures = False
    for key, value in keywords.items():
        if type(value) in _NUMBERS or (type(value) is list and _NUMBERS.issuperset(map(type, value))):
            continue
        if isinstance(value, str):
            if any(key in version.positions for version in history(domain, op_type)):
                keywords[key] = _operand(emitter, value, by_var)
        elif isinstance(value, (Var, list, tuple)) or is_convertible(type(value)):
            keywords[key] = _operand(emitter, value, by_var)
        else:
            has_closures = has_closures or (callable(value) and not isinstance(value, type))
    if has_closures:
        trace_attributes(emitter, op_type, operands, keywords)


def _output_names(emitter: Emitter, outputs: Any, by_var: bool) -> int | list[str]:
    if isinstance(outputs, int) and outputs > 0:
        return outputs
    names = [outputs] if isinstance(outputs, str) else list(outputs) if hasattr(outputs, "__len__") else []
    for name in names or [None]:
        if not isinstance(name, str):
            raise SignatureError(f"outputs= is a positive number, a name, or a list of names, not {outputs!r}.")
        holder = emitter.graph.names.get(name)
        if holder is not None and holder.flags & GENERATED and not by_var:
            emitter.claim(name)
    if not by_var:
        return names
    names = [name and emitter.claim(emitter.scope + name) for name in names]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise GraphError(f"the name {name!r} is given twice.")
    return names


def parse_output_types(emitter: Emitter, given: Any) -> list[Any]:
    """Each type is a TypeProto, a dtype, a `(dtype, shape)` pair, or a Var to take it from. One may stand alone."""

    def is_pair(item: Any) -> bool:
        if not isinstance(item, (tuple, list)) or len(item) != 2 or isinstance(item[0], (tuple, list, Var)):
            return False
        return item[1] is None or (
            isinstance(item[1], (tuple, list)) and not any(isinstance(s, (tuple, list)) for s in item[1])
        )

    items = given if isinstance(given, (list, tuple)) and not is_pair(given) else [given]
    return [
        item.type if isinstance(item, Var) else parse_type(emitter, *(item if is_pair(item) else (item, None)))
        for item in items
    ]
