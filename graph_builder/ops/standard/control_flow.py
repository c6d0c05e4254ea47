"""If, Loop, Scan and SequenceMap, and optionals.

The declared types of a subgraph's inputs are ignored: they get the types that flow in.
"""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from onnx import TensorProto

from graph_builder.dims import Size, at_least, differ, same
from graph_builder.errors import DTypeError, OpsetError, ShapeError, SignatureError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.argument_rules import counts_outputs
from graph_builder.ops.axes import normalize_axis, same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.opset_changes import new_at
from graph_builder.ops.registry import Results, changed_at, infers
from graph_builder.types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    contradicts,
    either,
    refined,
    without_shape,
)

COUNTER, FLAG = TensorType(TensorProto.INT64, ()), TensorType(TensorProto.BOOL, ())
_PRECISE_ROUNDS = 8
Types = Sequence[Type | None]


def _graph(call: Call, name: str, inputs: int, outputs: int) -> Graph:
    graph = call.attrs.get(name)
    if not isinstance(graph, Graph):
        raise SignatureError(f"it needs the attribute {name!r}.")
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise SignatureError(
            f"{name} must have {inputs} inputs and {outputs} outputs, not {len(graph.inputs)} and {len(graph.outputs)}."
        )
    return graph


def _unwrapped(type_: Type | None) -> Type | None:
    return type_.element if isinstance(type_, OptionalType) else type_


def merged(a: Type | None, b: Type | None, what: str) -> Type | None:
    """The type of a value that may come from two places. Their shapes may differ, and nothing else."""
    if contradicts(without_shape(_unwrapped(a)), without_shape(_unwrapped(b))):
        raise DTypeError(f"{what}: {a} and {b}. Cast one.")
    if isinstance(a, OptionalType) != isinstance(b, OptionalType):
        return OptionalType(either(_unwrapped(a), _unwrapped(b)))
    return either(a, b)


@infers("If")
def branch(call: Call) -> list[Fact]:
    condition = call.operand(0)
    if condition and any(size is not None and differ(size, 1) for size in condition.shape or ()):
        raise ShapeError("the condition must have one element. Use Where to choose element by element.")
    then, otherwise = (
        call.inference.subgraph(_graph(call, name, 0, call.count), ()) for name in ("then_branch", "else_branch")
    )
    both = [merged(a, b, "the branches give different types") for a, b in zip(then, otherwise, strict=True)]
    taken = {(True,): then, (False,): otherwise}.get(call.content(), both)  # type: ignore[arg-type]
    return [
        Fact(refined(one, any_of) if isinstance(any_of, TensorType) else any_of)
        for one, any_of in zip(taken, both, strict=True)
    ]


@new_at(11, "If")
def branches_of_one_shape(call: Call) -> None:
    then, otherwise = (call.attr(name).outputs for name in ("then_branch", "else_branch"))
    if any(not same(a.shape, b.shape) for a, b in zip(then, otherwise, strict=False)):
        raise OpsetError("its branches may give different shapes, which needs opset 11.")


@counts_outputs("If", "Scan", "SequenceMap")
def as_many_as_the_subgraph(arguments: Mapping[str, Any]) -> int:
    graph = arguments.get("then_branch") or arguments.get("body")
    return len(graph.outputs) if isinstance(graph, Graph) else 1


def widened(carried: Types, returned: Types) -> list[Type | None]:
    return [merged(a, b, "a carried value changes its type") for a, b in zip(carried, returned, strict=False)]


def widened_faster(body: Graph, first: int, carried: Types, wider: Types, rounds: int) -> list[Type | None]:
    """`wider`, or after many rounds, without the sizes of all that a changed carry flows into.

    A change moves on by one carry in each round, and each round visits the whole body. `first` is the place of the
    first carry among the body's inputs.
    """
    if rounds < _PRECISE_ROUNDS:
        return list(wider)
    inputs, outputs = body.inputs[first:], body.outputs[first // 2 :]  # a Loop takes two others, and returns one
    next_round: dict[Value, list[Value]] = {}
    for output, value in zip(outputs[: len(carried)], inputs, strict=False):
        next_round.setdefault(output, []).append(value)
    pending = [value for value, old, new in zip(inputs, carried, wider, strict=False) if old is not new]
    reached: set[Value] = set()
    visited: set[Node | None] = {None}
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += next_round.get(value, ())
            readers = {node.holder_in(body) for node, _ in value.uses} - visited
            visited |= readers
            pending += [output for node in readers if node for output in node.outputs]

    def loosened(type_: Type | None) -> Type | None:
        return type_ and (type_.map_sizes(lambda _: None) if rounds < 2 * _PRECISE_ROUNDS else without_shape(type_))

    return [loosened(type_) if value in reached else type_ for value, type_ in zip(inputs, wider, strict=False)]


def _as_wide(type_: Type | None, earlier: Type | None) -> Type | None:
    """The type without the sizes that `earlier` left open."""
    if isinstance(type_, TensorType) and isinstance(earlier, TensorType) and type_.shape and earlier.shape:
        sizes = zip(type_.shape, earlier.shape, strict=False)
        earlier = TensorType(type_.elem_type, [None if old is None else new for new, old in sizes])
    return either(type_, earlier)


def _fixed_point(
    call: Call, body: Graph, before: Types, carried: Types, after: Types, first: int
) -> tuple[Types, Types]:
    """Widens the loop-carried types to a fixed point. Returns them, and the types of the body's other outputs.

    An inner loop is inferred again for each round of an outer one. It goes on from where it was, or else the rounds
    would multiply with each level.
    """
    settled = call.inference.carried
    is_outermost = not settled
    settled[body] = carried = [_as_wide(*pair) for pair in zip(carried, settled.get(body, carried), strict=True)]
    try:
        for rounds in count(1):
            found = call.inference.subgraph(body, [*before, *carried, *after])[first:]
            wider = widened(carried, found)
            if wider == carried:
                break
            settled[body] = carried = widened_faster(body, len(before), carried, wider, rounds)
        return carried, found[len(carried) :]
    finally:
        if is_outermost:
            settled.clear()


def _stacked(type_: Type | None, length: Size | None, axis: int = 0) -> Fact:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return Fact(type_)
    shape = list(type_.shape)
    shape.insert(normalize_axis(axis, len(shape) + 1), length)
    return Fact(TensorType(type_.elem_type, shape))


def types_of(values: Sequence[Value | None]) -> list[Type | None]:
    return [value.type if value else None for value in values]


@infers("Loop")
def loop(call: Call) -> list[Fact]:
    body = _graph(call, "body", max(len(call.inputs), 2), call.count + 1)
    # onnxruntime gives the counter and the flag the rank that the body declares.
    before = [
        TensorType(scalar.elem_type, [1]) if value.declared and value.declared.type.tensor_type.shape.dim else scalar
        for value, scalar in zip(body.inputs, (COUNTER, FLAG), strict=False)
    ]
    if len(call.inputs) - 2 > call.count:
        raise SignatureError(f"it carries {len(call.inputs) - 2} values, but has {call.count} outputs.")
    call.check_scalar("M")
    call.check_scalar("cond")
    carried, scanned = _fixed_point(call, body, before, types_of(call.inputs[2:]), (), first=1)
    (trips,), keeps_going = call.content(0) or (None,), body.outputs[0]
    while (node := keeps_going.producer) and node.graph is body and node.op_type == "Identity" and node.inputs:
        source = node.inputs[0]
        earlier = source and source.producer
        if source is None or (earlier and earlier.graph is body and not earlier.is_before(node)):  # a damaged cycle
            break
        keeps_going = source
    never_stops = (call.operand(1) is None or same(call.content(1), (True,))) and (
        keeps_going is body.inputs[1] or same(keeps_going.content, (True,))
    )
    if never_stops and trips is not None and at_least(trips, 1):
        return [*(Fact(_unwrapped(type_)) for type_ in carried), *(_stacked(type_, trips) for type_ in scanned)]
    # After no trip at all, a runtime can only guess the symbolic sizes of what would have been stacked.
    scanned = [type_ and type_.map_sizes(lambda size: size if isinstance(size, int) else None) for type_ in scanned]
    length = trips if never_stops and trips is not None and at_least(trips, 0) else None
    return [*(Fact(_unwrapped(type_)) for type_ in carried), *(_stacked(type_, length) for type_ in scanned)]


@counts_outputs("Loop")
def all_but_the_condition(arguments: Mapping[str, Any]) -> int:
    body = arguments.get("body")
    return len(body.outputs) - 1 if isinstance(body, Graph) else 1


@new_at(11, "Loop")
def something_is_carried(call: Call) -> None:
    if len(call.inputs) < 3:
        raise OpsetError("a Loop that carries no value needs opset 11.")


def scan_slices(values: Sequence[Value | None], axes: Sequence[int] | None) -> tuple[list[Type | None], Size | None]:
    """The types of one step of each scanned value, and the number of steps."""
    slices: list[Type | None] = []
    lengths: list[Any] = []
    for value, axis in zip(values, axes or [0] * len(values), strict=False):
        shape = None if value is None or value.shape is None else list(value.shape)
        if shape is not None:
            lengths.append(shape.pop(normalize_axis(axis, len(shape))))
        slices.append(TensorType(value.elem_type, shape) if value and value.type else None)
    return slices, same_size(lengths, "the lengths of the scanned inputs") if lengths else None


@infers("Scan", since=9)
def scan(call: Call) -> list[Fact]:
    body = _graph(call, "body", len(call.inputs), call.count)
    states = len(call.inputs) - call.attrs.get("num_scan_inputs", 0)
    if not 0 <= states <= min(call.count, len(call.inputs) - 1):
        raise SignatureError(f"num_scan_inputs does not fit {len(call.inputs)} inputs and {call.count} outputs.")
    slices, length = scan_slices(call.inputs[states:], call.attr("scan_input_axes"))
    carried, scanned = _fixed_point(call, body, (), types_of(call.inputs[:states]), slices, first=0)
    axes = call.attr("scan_output_axes") or [0] * len(scanned)
    return [*map(Fact, carried), *(_stacked(type_, length, axis) for type_, axis in zip(scanned, axes, strict=False))]


@changed_at(9, "Scan")
def batched_scan(call: Call) -> None:
    raise OpsetError("Scan has a batch axis at opset 8 only.")


@new_at(11, "Scan")
def scanned_axes_from_the_front(call: Call) -> None:
    for name, values in (("scan_input_axes", call.inputs), ("scan_output_axes", call.outputs)):
        axes = call.attr(name, ())
        if min(axes, default=0) < 0:
            shapes = [value.shape if value else None for value in values[-len(axes) :]]
            if None in shapes:
                raise UnknownError
            call.attrs[name] = tuple(axis % len(shape or ()) for axis, shape in zip(axes, shapes, strict=True))


def mapped_types(values: Sequence[Value | None]) -> list[Type | None]:
    return [type_.element if isinstance(type_, SequenceType) else type_ for type_ in types_of(values)]


@infers("SequenceMap")
def sequence_map(call: Call) -> list[Fact]:
    body = _graph(call, "body", len(call.inputs), call.count)
    return [Fact(SequenceType(type_)) for type_ in call.inference.subgraph(body, mapped_types(call.inputs))]


@new_at(18, "OptionalHasElement", "OptionalGetElement")
def only_optionals(call: Call) -> Results:
    """From opset 18 on they take a plain value too, and OptionalHasElement takes none."""
    value = call.operand(0)
    if value is not None and (value.type is None or isinstance(value.type, OptionalType)):
        return None
    return call.input() if call.schema.name == "OptionalGetElement" else call.op.literal(value is not None)
