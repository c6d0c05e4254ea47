"""Control flow over closures, with JAX's signatures. Operands, carries and results may be nested values."""

import dis
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, CodeType
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto

from graph_builder import dims, tree
from graph_builder.dims import Condition, Dim, differ
from graph_builder.dims.conditions import check_truth
from graph_builder.dsl.empty_guards import guarded_scan
from graph_builder.dsl.namespaces import find_emitter
from graph_builder.dsl.nested import Nested, vars_in
from graph_builder.dsl.subgraphs import as_value, trace_body, trace_branches
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, ShapeError, SignatureError, UnsupportedError, at_users_line
from graph_builder.interop import native
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.ops.standard.control_flow import COUNTER, FLAG, Types, scan_slices
from graph_builder.types import is_integer

_T = TypeVar("_T")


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
        # Each branch gets containers of its own, which it may change.
        first, second = (partial(fn, *tree.unflatten(operands, tree.leaves(operands))) for fn in (then_fn, else_fn))
        then, otherwise, results = trace_branches(emitter, first, second)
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

    def write(carry: Nested) -> Any:
        start, stop = _bound(emitter, lower), _bound(emitter, upper)
        from_zero = dims.same(start.content, (0,))

        def step(count: Var, going: Var, *carried: Var) -> list[Any]:
            index = count if from_zero else count + Var(emitter, start)
            return [going, *_next_carry(carry, body(index, carry.rebuild(carried)))]

        trips = stop if from_zero else emitter.op("Sub", stop, start)
        graph, carried = _trace_loop(emitter, (COUNTER, FLAG), carry, (), step)
        return _wrapped(emitter, carry, emitter.call("", "Loop", [trips, True, *carried], {"body": graph}))

    return _with_carry(emitter, init, write)


@at_users_line
def while_loop(cond_fn: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(carry): carry = body(carry)`, from `init`. Returns the last carry.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ())
    >>> gb.while_loop(lambda v: v > 1, lambda v: v / 2, x).shape
    ()
    """
    emitter = _emitter_of("gb.while_loop", [init], cond_fn, body)

    def test(carry: Nested, values: Sequence[Value]) -> Value:
        flag = cond_fn(_wrapped(emitter, carry, values))
        check_truth(flag, "gb.while_loop")
        if flag is None:
            raise SignatureError("the condition of gb.while_loop returns nothing.")
        return _scalar(emitter, as_value(emitter, flag), TensorProto.BOOL, "the condition of gb.while_loop")

    def write(carry: Nested) -> Any:
        def step(count: Var, going: Var, *carried: Var) -> list[Any]:
            new = zip(_next_carry(carry, body(carry.rebuild(carried))), carried, strict=True)
            values = [as_value(emitter, leaf, old.elem_type) for leaf, old in new]
            return [test(carry, values), *values]

        graph, start = _trace_loop(emitter, (COUNTER, FLAG), carry, (), step)
        return _wrapped(emitter, carry, emitter.call("", "Loop", [None, test(carry, start), *start], {"body": graph}))

    return _with_carry(emitter, init, write)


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
    rows = Nested(xs)

    def write(carry: Nested) -> tuple[Any, Any]:
        scanned = [as_value(emitter, leaf) for leaf in rows.operands()]
        if not scanned and length is None:
            raise SignatureError("gb.scan needs something to go over, or a number of steps as length=.")
        if any(value.shape == () for value in scanned):
            raise ShapeError("gb.scan goes along the first axis, which a scalar does not have.")
        if length is not None:
            scanned = _of_length(emitter, scanned, length)
        stacked = Nested(None)

        def step(*inputs: Var) -> list[Any]:
            nonlocal stacked
            result = body(carry.rebuild(inputs), rows.rebuild(inputs[len(inputs) - rows.count :]))
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise SignatureError("the body of gb.scan must return a pair: the carry, and what to stack, or None.")
            stacked = Nested(result[1])
            return [*_next_carry(carry, result[0]), *stacked.operands()]

        def write_scan() -> Sequence[Value]:
            graph, states = _trace_loop(emitter, (), carry, scan_slices(scanned, None)[0], step)
            attrs: dict[str, Any] = {"body": graph, "num_scan_inputs": len(scanned)}
            if reverse:
                attrs["scan_input_directions"] = [1] * len(scanned)
                attrs["scan_output_directions"] = [1] * stacked.count or None
            return emitter.call("", "Scan", [*states, *scanned], attrs)

        results = guarded_scan(emitter, carry.operands(), scanned, write_scan)
        return _wrapped(emitter, carry, results), _wrapped(emitter, stacked, results[carry.count :])

    return _with_carry(emitter, init, write)


def _emitter_of(what: str, args: list[Any], *functions: Any) -> Emitter:
    """The builder of a Var among the arguments, or else of one that the functions close over."""
    for function in functions:
        if not callable(function):
            raise SignatureError(f"{what} takes functions, not {function!r:.60}. Wrap it in a lambda.")
    if not vars_in(args):
        args = _vars_reached_by(functions)
    try:
        emitter = find_emitter(args, what)
    except GraphError as error:
        raise GraphError(f"{error} Wrap one in g.constant(...).") from None
    emitter.ensure_types()
    return emitter


def _vars_reached_by(functions: Sequence[Any]) -> list[Var]:
    """The nearest Vars that the functions capture: in closures, globals, defaults, bound arguments and containers."""
    level = list(functions)
    for _ in range(8):
        level = [held for each in {id(each): each for each in level}.values() for held in _held_by(each)]
        if found := vars_in([each for each in level if tree.children(each) is None]):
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
    return list(islice((tree.children(holder) or {}).values(), 64))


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
    """The values to scan over. If there are none, a dummy vector of the given length is added."""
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


class _CarryWidenedError(Exception):
    """The body returned a carry that takes more operands than the one that it got."""


def _with_carry(emitter: Emitter, init: Any, write: Callable[[Nested], _T]) -> _T:
    """Emits a loop, and retries until the carry is stable.

    The body may change a static number or make a leaf complex.
    """
    carry = Nested(init)
    if not carry.count:
        carry.make_numbers_operands()
    while True:
        with suppress(_CarryWidenedError), emitter.atomic():
            return write(carry)


def _trace_loop(
    emitter: Emitter, before: Types, carry: Nested, after: Types, step: Callable[..., Any]
) -> tuple[Graph, list[Value]]:
    """Traces a loop. Returns its body and the initial values of the carry."""
    leaves = carry.operands()
    if before and not leaves:
        raise SignatureError("the loop carries nothing, so it has no result.")
    carried = [as_value(emitter, leaf) for leaf in leaves]
    weak = [index for index, leaf in enumerate(leaves) if type(leaf) in (int, float)]
    graph = trace_body(emitter, before, [value.type for value in carried], after, step, weak)
    for index in weak:
        carried[index] = as_value(emitter, leaves[index], graph.inputs[len(before) + index].elem_type)
    return graph, carried


def _next_carry(carry: Nested, returned: Any) -> list[Any]:
    count = carry.count
    leaves = carry.unify(returned, "the carry that the body gets and the one that it returns")
    if carry.count != count:
        raise _CarryWidenedError
    return carry.operands(leaves)


def _wrapped(emitter: Emitter, nested: Nested, values: Sequence[Value]) -> Any:
    return nested.rebuild(Var(emitter, value) for value in values)
