"""Control flow over closures, with JAX's signatures. A carry is a Var, or a tuple or dict of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim
from graph_builder.dsl.namespaces import find_emitter
from graph_builder.dsl.tracing import as_value, flatten, trace_body, trace_branches, unflatten
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, SignatureError
from graph_builder.infer.control import COUNTER, FLAG, scan_slices
from graph_builder.ir.value import Value
from graph_builder.types import is_integer


def cond(pred: Any, then_fn: Callable[..., Any], else_fn: Callable[..., Any], *operands: Any) -> Any:
    """`then_fn(*operands) if pred else else_fn(*operands)`, decided when the model runs.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n",))
    >>> gb.cond(x.sum() > 0, lambda: x * 2, lambda: -x).shape
    (n,)
    """
    if isinstance(pred, (bool, np.bool_)):
        return (then_fn if pred else else_fn)(*operands)
    emitter = _emitter_of("gb.cond", pred)
    with emitter.atomic():
        flag = emitter.cast(as_value(emitter, pred), TensorProto.BOOL)
        then, otherwise, results = trace_branches(emitter, lambda: then_fn(*operands), lambda: else_fn(*operands))
        return _wrapped(
            emitter, results, emitter.call("", "If", [flag], {"then_branch": then, "else_branch": otherwise})
        )


def fori_loop(lower: Any, upper: Any, body: Callable[[Var, Any], Any], init: Any) -> Any:
    """`for i in range(lower, upper): carry = body(i, carry)`, from `init`. Returns the last carry.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    >>> gb.fori_loop(1, x.shape[0], lambda i, total: total + x[i], x[0]).shape
    (4,)
    """
    emitter = _emitter_of("gb.fori_loop", lower, upper, init)
    with emitter.atomic():
        start, stop = _bound(emitter, lower), _bound(emitter, upper)
        from_zero = start.content == (0,)

        def step(count: Var, going: Var, *carry: Var) -> list[Any]:
            index = count if from_zero else count + Var(emitter, start)
            return [going, *_same_structure(init, body(index, unflatten(init, carry)))]

        return _loop(emitter, stop if from_zero else emitter.op("Sub", stop, start), True, init, step)


def while_loop(cond_fn: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`while cond_fn(carry): carry = body(carry)`, from `init`. Returns the last carry.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ())
    >>> gb.while_loop(lambda v: v > 1, lambda v: v / 2, x).shape
    ()
    """
    emitter = _emitter_of("gb.while_loop", init)

    def lifted(leaves: list[Any], like: list[Any]) -> list[Var]:
        return [
            Var(emitter, as_value(emitter, leaf, getattr(peer, "elem_type", 0)))
            for leaf, peer in zip(leaves, like, strict=True)
        ]

    def test(carry: list[Var]) -> Value:
        flag = emitter.cast(as_value(emitter, cond_fn(unflatten(init, carry))), TensorProto.BOOL)
        return flag if flag.shape == () else emitter.op("Reshape", flag, [])

    def step(count: Var, going: Var, *carry: Var) -> list[Any]:
        new = lifted(_same_structure(init, body(unflatten(init, carry))), list(carry))
        return [test(new), *new]

    with emitter.atomic():
        first = lifted(flatten(init), flatten(init))
        return _loop(emitter, None, test(first), unflatten(init, first), step)


def scan(body: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """`carry, y = body(carry, x)` for each `x` along the first axis of `xs`. Returns the last carry, and the stacked `y`.

    >>> import graph_builder as gb
    >>> xs = gb.GraphBuilder().input("xs", np.float32, ("n", 4))
    >>> total, running = gb.scan(lambda c, x: (c + x, c + x), np.zeros(4, np.float32), xs)
    >>> total.shape, running.shape
    ((4,), (n, 4))
    """
    emitter = _emitter_of("gb.scan", init, xs)
    with emitter.atomic():
        states, scanned = ([as_value(emitter, leaf) for leaf in flatten(tree)] for tree in (init, xs))
        if not scanned:
            raise SignatureError("gb.scan needs something to go over. gb.fori_loop repeats a body without.")
        stacked = None

        def step(*inputs: Var) -> list[Any]:
            nonlocal stacked
            result = body(unflatten(init, inputs), unflatten(xs, inputs[len(states) :]))
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise SignatureError("the body of gb.scan must return a pair: the carry, and what to stack, or None.")
            stacked = result[1]
            return [*_same_structure(init, result[0]), *flatten(stacked)]

        graph = trace_body(emitter, (), [value.type for value in states], scan_slices(scanned, None)[0], step)
        attrs: dict[str, Any] = {"body": graph, "num_scan_inputs": len(scanned)}
        if reverse:
            attrs["scan_input_directions"] = [1] * len(scanned)
            attrs["scan_output_directions"] = [1] * len(flatten(stacked)) or None
        return _wrapped(emitter, (init, stacked), emitter.call("", "Scan", [*states, *scanned], attrs))  # type: ignore[no-any-return]


def _emitter_of(what: str, *args: Any) -> Emitter:
    try:
        emitter = find_emitter(args, what)
    except GraphError as error:
        raise GraphError(f"{error} Wrap one in g.constant(...).") from None
    emitter.ensure_types()
    return emitter


def _bound(emitter: Emitter, bound: Any) -> Value:
    value = as_value(emitter, bound)
    if not isinstance(bound, (int, Dim)) and value.elem_type and not is_integer(value.elem_type):
        raise DTypeError(f"the bounds of gb.fori_loop are integers, not {value.type}.")
    value = emitter.cast(value, TensorProto.INT64)
    return value if value.shape == () else emitter.op("Reshape", value, [])


def _loop(emitter: Emitter, trips: Value | None, going: Any, init: Any, step: Callable[..., Any]) -> Any:
    carried = [as_value(emitter, leaf) for leaf in flatten(init)]
    body = trace_body(emitter, (COUNTER, FLAG), [value.type for value in carried], (), step)
    return _wrapped(emitter, init, emitter.call("", "Loop", [trips, going, *carried], {"body": body}))


def _same_structure(init: Any, carry: Any) -> list[Any]:
    leaves = flatten(carry)
    if len(leaves) != len(flatten(init)):
        raise SignatureError(
            f"the body must return a carry of {len(flatten(init))} values, as it got, not of {len(leaves)}."
        )
    return leaves


def _wrapped(emitter: Emitter, tree: Any, values: Any) -> Any:
    return unflatten(tree, [Var(emitter, value) for value in values])
