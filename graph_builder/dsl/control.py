"""Control flow over closures, with JAX's signatures. A carry is a Var, or a tuple or dict of them."""

import dis
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from types import CellType, CodeType
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Condition, Dim, differ
from graph_builder.dims.conditions import check_truth
from graph_builder.dsl.empty_guards import guarded_scan
from graph_builder.dsl.namespaces import find_emitter
from graph_builder.dsl.tracing import as_value, check_alike, flatten, trace_body, trace_branches, unflatten
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, ShapeError, SignatureError, UnsupportedError, at_users_line
from graph_builder.interop import native
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.ops.standard.control_flow import COUNTER, FLAG, Types, scan_slices
from graph_builder.types import is_integer


@at_users_line
def known(condition: Any) -> bool:
    """Whether a comparison of sizes is proved for all sizes. False means that it fails, or may.

    It is for code that takes a short cut where it can. What `g.assume` promised before the shape was read counts.

    >>> import graph_builder as gb
    >>> n = gb.GraphBuilder().input("x", np.float32, ("n", 4)).shape[0]
    >>> gb.known(n + 1 > 0), gb.known(n == 1), gb.known(n != 1)
    (True, False, False)
    """
    condition = native(condition)
    if isinstance(condition, Var) and condition.elem_type == TensorProto.BOOL and condition.shape == ():
        return dims.same(condition.value.content, (True,))
    if not isinstance(condition, (Condition, Dim, int, np.bool_, np.integer)):
        raise UnsupportedError(f"gb.known takes a comparison of sizes, such as x.shape[0] == 1, not {condition!r:.60}.")
    if isinstance(condition, (Condition, Dim)):
        return dims.known(condition if isinstance(condition, Condition) else condition != 0)
    return int(condition) not in (0, -2)  # -2 is what Python makes of ~True


@at_users_line
def cond(pred: Any, then_fn: Callable[..., Any], else_fn: Callable[..., Any], *operands: Any) -> Any:
    """`then_fn(*operands) if pred else else_fn(*operands)`, decided when the model runs.

    `pred` is a Var of one element, or a condition on sizes such as `x.shape[0] == 0`.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n",))
    >>> gb.cond(x.sum() > 0, lambda: x * 2, lambda: -x).shape
    (n,)
    """
    pred = native(pred)
    check_truth(pred, "gb.cond")
    if isinstance(pred, (int, np.bool_, np.integer)):
        return (then_fn if pred else else_fn)(*operands)
    emitter = _emitter_of("gb.cond", [pred, operands], then_fn, else_fn)
    if isinstance(pred, Condition) and isinstance(holds := emitter.model.assumptions.decide(pred), bool):
        return (then_fn if holds else else_fn)(*operands)
    with emitter.atomic():
        flag = emitter.cast(as_value(emitter, pred), TensorProto.BOOL)
        then, otherwise, results = trace_branches(emitter, lambda: then_fn(*operands), lambda: else_fn(*operands))
        return _wrapped(
            emitter, results, emitter.call("", "If", [flag], {"then_branch": then, "else_branch": otherwise})
        )


@at_users_line
def fori_loop(lower: Any, upper: Any, body: Callable[[Var, Any], Any], init: Any) -> Any:
    """`for i in range(lower, upper): carry = body(i, carry)`, from `init`. Returns the last carry.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    >>> gb.fori_loop(1, x.shape[0], lambda i, total: total + x[i], x[0]).shape
    (4,)
    """
    emitter = _emitter_of("gb.fori_loop", [lower, upper, init], body)
    with emitter.atomic():
        start, stop = _bound(emitter, lower), _bound(emitter, upper)
        from_zero = dims.same(start.content, (0,))

        def step(count: Var, going: Var, *carry: Var) -> list[Any]:
            index = count if from_zero else count + Var(emitter, start)
            return [going, *_next_carry(init, body(index, unflatten(init, carry)))]

        trips = stop if from_zero else emitter.op("Sub", stop, start)
        graph, carried = _trace_loop(emitter, (COUNTER, FLAG), init, (), step)
        return _wrapped(emitter, init, emitter.call("", "Loop", [trips, True, *carried], {"body": graph}))


@at_users_line
def while_loop(cond_fn: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(carry): carry = body(carry)`, from `init`. Returns the last carry.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ())
    >>> gb.while_loop(lambda v: v > 1, lambda v: v / 2, x).shape
    ()
    """
    emitter = _emitter_of("gb.while_loop", [init], cond_fn, body)

    def test(carry: Sequence[Value]) -> Value:
        flag = cond_fn(_wrapped(emitter, init, carry))
        check_truth(flag, "gb.while_loop")
        if flag is None:
            raise SignatureError("the condition of gb.while_loop returns nothing.")
        return _scalar(emitter, as_value(emitter, flag), TensorProto.BOOL, "the condition of gb.while_loop")

    def step(count: Var, going: Var, *carry: Var) -> list[Any]:
        new = zip(_next_carry(init, body(unflatten(init, carry))), carry, strict=True)
        values = [as_value(emitter, leaf, old.elem_type) for leaf, old in new]
        return [test(values), *values]

    with emitter.atomic():
        graph, carried = _trace_loop(emitter, (COUNTER, FLAG), init, (), step)
        return _wrapped(emitter, init, emitter.call("", "Loop", [None, test(carried), *carried], {"body": graph}))


@at_users_line
def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: Any = None, *, reverse: bool = False
) -> tuple[Any, Any]:
    """`carry, y = body(carry, x)` for each `x` along the first axis of `xs`. Returns the last carry, and all `y`.

    Without `xs`, it makes `length` steps, each with None for `x`. `length` is an int, a `Dim` or a scalar Var.

    >>> import graph_builder as gb
    >>> xs = gb.GraphBuilder().input("xs", np.float32, ("n", 4))
    >>> total, running = gb.scan(lambda c, x: (c + x, c + x), np.zeros(4, np.float32), xs)
    >>> total.shape, running.shape
    ((4,), (n, 4))
    >>> gb.scan(lambda c, _: (c * 2, c), total, length=5)[1].shape
    (5, 4)
    """
    emitter = _emitter_of("gb.scan", [init, xs, length], body)
    with emitter.atomic():
        scanned = [as_value(emitter, leaf) for leaf in flatten(xs)]
        if not scanned and length is None:
            raise SignatureError("gb.scan needs something to go over, or a number of steps as length=.")
        if any(value.shape == () for value in scanned):
            raise ShapeError("gb.scan goes along the first axis, which a scalar does not have.")
        if length is not None:
            scanned = _of_length(emitter, scanned, length)
        stacked = None

        def step(*inputs: Var) -> list[Any]:
            nonlocal stacked
            result = body(unflatten(init, inputs), unflatten(xs, inputs[len(inputs) - len(flatten(xs)) :]))
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise SignatureError("the body of gb.scan must return a pair: the carry, and what to stack, or None.")
            stacked = result[1]
            return [*_next_carry(init, result[0]), *flatten(stacked)]

        def write() -> Sequence[Value]:
            graph, states = _trace_loop(emitter, (), init, scan_slices(scanned, None)[0], step)
            attrs: dict[str, Any] = {"body": graph, "num_scan_inputs": len(scanned)}
            if reverse:
                attrs["scan_input_directions"] = [1] * len(scanned)
                attrs["scan_output_directions"] = [1] * len(flatten(stacked)) or None
            return emitter.call("", "Scan", [*states, *scanned], attrs)

        results = guarded_scan(emitter, flatten(init), scanned, write)
        return _wrapped(emitter, (init, stacked), results)  # type: ignore[no-any-return]


def _emitter_of(what: str, args: list[Any], *functions: Any) -> Emitter:
    """The builder of a Var among the arguments, or else of one that the functions close over."""
    for function in functions:
        if not callable(function):
            raise SignatureError(f"{what} takes functions, not {function!r:.60}. Wrap it in a lambda.")
    if not any(isinstance(leaf, Var) for leaf in flatten(args)):
        args = _vars_reached_by(functions)
    try:
        emitter = find_emitter(args, what)
    except GraphError as error:
        raise GraphError(f"{error} Wrap one in g.constant(...).") from None
    emitter.ensure_types()
    return emitter


def _vars_reached_by(functions: Sequence[Any]) -> list[Var]:
    """The nearest Vars among what the functions hold: in closures, defaults, bound arguments and their containers."""
    level = list(functions)
    for _ in range(3):
        level = [held for each in {id(each): each for each in level}.values() for held in _held_by(each)]
        if found := [each for each in level if isinstance(each, Var)]:
            return found
    return []


def _held_by(holder: Any) -> list[Any]:
    if inspect.isfunction(holder):
        names, cells = _global_names(holder.__code__), holder.__closure__ or ()
        held = [holder.__globals__[name] for name in names if name in holder.__globals__]
        return [*map(_content, cells), *(holder.__defaults__ or ()), *held]
    if isinstance(holder, partial):
        return [holder.func, *holder.args, *holder.keywords.values()]
    if inspect.ismethod(holder):
        return [holder.__func__, *getattr(holder.__self__, "__dict__", {}).values()]
    items = holder.values() if isinstance(holder, dict) else holder if isinstance(holder, (list, tuple)) else ()
    return list(islice(items, 64))


def _global_names(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    return own + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _global_names(inner)]


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the name is not bound yet
        return None


def _scalar(emitter: Emitter, value: Value, elem_type: int, what: str) -> Value:
    if any(size is not None and differ(size, 1) for size in value.shape or ()):
        raise ShapeError(f"{what} must have one element, and {value.name!r} is {value.type}.")
    value = emitter.cast(value, elem_type)
    return value if value.shape == () else emitter.op("Reshape", value, [])


def _of_length(emitter: Emitter, scanned: list[Value], length: Any) -> list[Value]:
    """The values to go over. If there are none, a vector of the given length stands in."""
    if isinstance(length, bool) or not is_integer((steps := as_value(emitter, length)).elem_type):
        raise DTypeError(f"the length of gb.scan is an integer, not {length!r:.60}.")
    steps = _scalar(emitter, steps, TensorProto.INT64, "the length of gb.scan")
    (count,) = steps.content or (None,)
    if isinstance(count, int) and count < 0:
        raise ShapeError(f"the length of gb.scan is 0 or more, not {count}.")
    for value in scanned:
        first = value.shape[0] if value.shape else None
        if count is not None and first is not None and differ(first, count):
            raise ShapeError(f"the length of gb.scan is {count}, and {value.name!r} is {value.type}.")
    if scanned and count is not None and any(value.shape and dims.same(value.shape[0], count) for value in scanned):
        return scanned
    # Where the lengths are not known to agree, the runtime compares them.
    return [emitter.op("Expand", np.zeros(1, np.float32), [steps if count is None else count]), *scanned]


def _bound(emitter: Emitter, bound: Any) -> Value:
    value = as_value(emitter, bound)
    if value.elem_type and not is_integer(value.elem_type):
        raise DTypeError(f"the bounds of gb.fori_loop are integers, not {value.type}.")
    return _scalar(emitter, value, TensorProto.INT64, "a bound of gb.fori_loop")


def _trace_loop(
    emitter: Emitter, before: Types, init: Any, after: Types, step: Callable[..., Any]
) -> tuple[Graph, list[Value]]:
    """The body, and the values that the carry starts from."""
    leaves = flatten(init)
    if before and not leaves:
        raise SignatureError("the loop carries nothing, so it has no result.")
    carried = [as_value(emitter, leaf) for leaf in leaves]
    weak = [index for index, leaf in enumerate(leaves) if type(leaf) in (int, float)]
    graph = trace_body(emitter, before, [value.type for value in carried], after, step, weak)
    for index in weak:
        carried[index] = as_value(emitter, leaves[index], graph.inputs[len(before) + index].elem_type)
    return graph, carried


def _next_carry(init: Any, carry: Any) -> list[Any]:
    check_alike(init, carry, "the carry that the body gets and the one that it returns")
    return flatten(carry)


def _wrapped(emitter: Emitter, tree: Any, values: Any) -> Any:
    return unflatten(tree, [Var(emitter, value) for value in values])
