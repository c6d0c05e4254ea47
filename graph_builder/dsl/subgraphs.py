"""Traces Python closures into subgraphs: each is called with Vars while nodes are inserted into a new graph."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onnx import TensorProto

from graph_builder.dsl.nested import Nested
from graph_builder.dsl.var import Var, readable
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import named_value
from graph_builder.errors import GraphError, ShapeError, SignatureError
from graph_builder.interop import native
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.value import Value
from graph_builder.ops.standard.control_flow import COUNTER, FLAG, Types, mapped_types, scan_slices, types_of, widened
from graph_builder.tree import leaves
from graph_builder.types import TensorType, contradicts, elem_type_of


def as_value(emitter: Emitter, item: Any, elem_type: int = 0) -> Value:
    """A Var's or a name's value, or a literal of the given type."""
    if isinstance(item := native(item), Var):
        return readable(emitter, item)
    if isinstance(item, (str, Value)):
        return named_value(emitter, item) if isinstance(item, str) else item
    return emitter.literal(item, elem_type)


def named_operand(emitter: Emitter, name: str) -> Value:
    """The value that a str names in a call with Vars. The error explains how to write a string literal instead."""
    try:
        return named_value(emitter, name)
    except GraphError as error:
        if name in emitter.namer.former:
            raise
        raise GraphError(
            f"{error} A str is a value's name. For a string literal, write np.array({name!r:.40})."
        ) from None


def set_outputs(emitter: Emitter, graph: Graph, results: Sequence[Any], elem_types: Sequence[int] = ()) -> None:
    """Ends a subgraph or a function. Runtimes want each output to be computed inside, and to be listed once."""
    with emitter.inside(graph):
        for index, result in enumerate(results):
            result = named_operand(emitter, result) if isinstance(result, str) else result
            value = as_value(emitter, result, elem_types[index] if index < len(elem_types) else 0)
            if value.producer is None or value.graph is not graph or value.is_graph_output():
                value = emitter.op("Identity", value)
            graph.outputs.add(value)


def trace(emitter: Emitter, name: str, input_types: Types, function: Callable[..., Any]) -> tuple[Graph, Any]:
    """A subgraph that still lacks its outputs, and what the closure returned."""
    graph = emitter.new_subgraph(name)
    with emitter.inside(graph):
        inputs = [Var(emitter, emitter.add_input(emitter.fresh_name("arg"), type_)) for type_ in input_types]
        return graph, function(*inputs)


def trace_branches(
    emitter: Emitter, then_fn: Callable[[], Any], else_fn: Callable[[], Any]
) -> tuple[Graph, Graph, Nested]:
    """Both branches of an If, and what they return. A literal takes the type that the other branch has."""
    then, results = trace(emitter, "then", (), lambda: Nested(then_fn()))
    otherwise, second = trace(emitter, "else", (), else_fn)
    others = results.unify(second, "the results of the two branches")
    if not results.count:
        results.make_numbers_operands()
    if not results.count:
        raise SignatureError("the branches return nothing.")
    with emitter.inside(then):  # a real result gets its imaginary zeros in its own branch
        a = results.operands()
    with emitter.inside(otherwise):
        b = results.operands(others)
    types = [_type_beside(item, other) for item, other in zip(a, b, strict=True)]
    set_outputs(emitter, then, a, types)
    set_outputs(emitter, otherwise, b, [value.elem_type for value in then.outputs])
    return then, otherwise, results


def _type_beside(item: Any, other: Any) -> int:
    """The element type for a literal that must match `other`, or 0 for its own."""
    if isinstance(other, Var):
        return other.elem_type
    if type(item) in (int, float) and hasattr(other, "dtype"):
        return elem_type_of(other.dtype)
    return TensorProto.FLOAT if type(item) is int and type(other) is float else 0


def trace_body(
    emitter: Emitter,
    before: Types,
    carried: Types,
    after: Types,
    function: Callable[..., Any],
    weak: Iterable[int] = (),
) -> Graph:
    """The body of a Loop or a Scan. If a carried value changes its shape, it is traced again with a wider type.

    The carried values at the positions in `weak` start as Python numbers, and take the type that the body gives them.
    """
    first = 1 if before else 0  # a Loop's body returns its condition first
    adapting = set(weak)
    while True:
        mark = emitter.mark()
        graph, results = trace(emitter, "body", [*before, *carried, *after], function)
        results = leaves(results)
        if len(results) < first + len(carried):
            raise SignatureError(f"the body must return {first + len(carried)} values or more, not {len(results)}.")
        set_outputs(emitter, graph, results, [getattr(type_, "elem_type", 0) for type_ in (*before[1:], *carried)])
        returned = graph.outputs[first : first + len(carried)]
        retyped = {i for i in adapting if returned[i].elem_type not in (0, graph.inputs[len(before) + i].elem_type)}
        adapting -= retyped
        wider = [TensorType(returned[i].elem_type, ()) if i in retyped else type_ for i, type_ in enumerate(carried)]
        if not retyped:
            wider = widened(carried, [emitter.inference.symbols.outside(graph, value.type) for value in returned])
            for type_, value in zip(carried, returned, strict=True) if not before else ():
                if contradicts(type_, value.type):
                    raise ShapeError(f"the carry of a scan must keep its shape, not go from {type_} to {value.type}.")
        if wider == list(carried):
            # Runtimes need these types even in a function, which is otherwise untyped.
            for value in graph.inputs[: len(before)]:
                value.declare(value.type)
            for value in graph.outputs if isinstance(emitter.root, Function) and not before else ():
                # They also need the ranks of a Scan's outputs.
                value.declare(value.type and value.type.map_sizes(lambda _: None))
            return graph
        emitter.rollback(mark)
        carried = wider


def trace_attributes(emitter: Emitter, op_type: str, operands: list[Any], keywords: dict[str, Any]) -> None:
    """Replaces the closures among a raw op's attributes with subgraphs."""
    first = 2 if op_type == "Loop" else 1 if op_type == "If" else 0
    operands[first:] = values = [
        operand if operand is None else as_value(emitter, operand) for operand in operands[first:]
    ]
    types = types_of(values)
    if callable(keywords.get("then_branch")) and callable(keywords.get("else_branch")):
        keywords["then_branch"], keywords["else_branch"], _ = trace_branches(
            emitter, keywords["then_branch"], keywords["else_branch"]
        )
    for name, function in keywords.items():
        if not callable(function) or isinstance(function, type):
            continue
        if op_type == "Loop":
            keywords[name] = trace_body(emitter, (COUNTER, FLAG), types, (), function)
        elif op_type == "Scan":
            states = len(values) - keywords.get("num_scan_inputs", 0)
            slices, _ = scan_slices(values[states:], keywords.get("scan_input_axes"))
            keywords[name] = trace_body(emitter, (), types[:states], slices, function)
        else:
            keywords[name], results = trace(
                emitter, name, mapped_types(values) if op_type == "SequenceMap" else (), function
            )
            set_outputs(emitter, keywords[name], leaves(results))
