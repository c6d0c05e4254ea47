"""`gb.cond`, `gb.fori_loop`, `gb.while_loop` and `gb.scan` inside a trace, where their bodies may have effects.

As outside a trace, operands and carries are passed by value, and numbers come back as arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder import tree
from graph_builder.dims.conditions import check_truth
from graph_builder.dsl import control
from graph_builder.errors import DTypeError, ShapeError, SignatureError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.control_flow.branches import branch
from graph_builder.tracing.control_flow.conditions import check, truth
from graph_builder.tracing.control_flow.lists import ListProxy
from graph_builder.tracing.control_flow.loops import Loop
from graph_builder.tracing.proxies import as_array, new_array, resolve, unwrapped, wrapped
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.regions import before_write, created
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number

_Function = Callable[..., Any]
_LITERAL_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float32, complex: np.complex64}


def _by_value(value: Any) -> Any:
    """New containers, with copies of the arrays."""

    def copied(item: object) -> object:
        item = resolve(item)
        return new_array(as_array(item).read()) if kind_of(item) is np.ndarray else item

    copy = tree.map_leaves(copied, value, always_copy=True)
    _mark_as_new(copy)
    return copy


def _mark_as_new(node: object) -> None:
    if (children := tree.children(node)) is not None:
        created(node)
        for child in children.values():
            _mark_as_new(child)


def _as_results(value: Any) -> Any:
    """A number in a field of a dataclass stays one, unless the run decides it."""

    def result(path: tree.Path, item: object) -> object:
        item = resolve(item)
        if kind_of(item) not in _LITERAL_DTYPES or (tree.is_in_field(path) and not isinstance(item, Number)):
            return item
        return as_array(item).astype(_LITERAL_DTYPES[kind_of(item)])[()]

    return tree.unflatten(value := resolve(value), [result(*pair) for pair in tree.leaves_with_paths(value)])


def _check_functions(what: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise SignatureError(f"{what} takes functions, not {function!r:.60}. Wrap it in a lambda.")


def _cond(follow: _Function, pred: object, then_fn: _Function, else_fn: _Function, *operands: object) -> object:
    _check_functions("gb.cond", then_fn, else_fn)
    check_truth(pred, "gb.cond")
    returned: list[object] = []

    def side(function: _Function) -> object:
        value = _by_value(follow(function)(*_by_value(operands)))
        returned.append(value)
        return _like(returned[0], value, "the results of the two branches")

    result = branch(pred, lambda: side(then_fn), lambda: side(else_fn), name="the result of gb.cond")
    return result if len(returned) == 1 else _as_results(result)


def _like(model: object, value: object, what: str) -> object:
    """The value in the containers of another, which must have the same structure."""
    if value is not model:
        value = tree.unflatten(model, tree.matching_leaves(model, value, what))
        _mark_as_new(value)
    return value


def _carried(what: str, count: object, init: object, step: _Function, test: _Function | None = None) -> object:
    """The last carry of a loop. `step` takes the number of the step and the carry."""
    init = _by_value(init)
    starts = True if test is None else test(_by_value(init))
    loop = Loop(
        count, starts, {0: init}, lambda _: (f"the carry of {what}", "", ""), is_optional=False, broadcasts=True
    )
    try:
        while True:
            index, values = loop.enter()
            carry = _by_value(step(index, _by_value(values[0])))
            carry = _like(init, carry, "the carry that the body gets and the one that it returns")
            if loop.leave(True if test is None else test(_by_value(carry)), {0: carry}):
                return _as_results(loop.results()[0])
    except BaseException:
        loop.abandon()
        raise


def _integer(item: object, what: str) -> Any:
    item = resolve(item)
    if not (kind_of(item) is int or getattr(item, "dtype", np.dtype(bool)).kind in "iu"):
        raise DTypeError(f"{what} must be an integer, not {item!r:.60}.")
    return python_number(item.reshape(()) if isinstance(item, (Array, np.ndarray)) else item, int)


def _fori_loop(follow: _Function, lower: object, upper: object, body: _Function, init: object) -> object:
    _check_functions("gb.fori_loop", body)
    start, stop = (_integer(bound, "a bound of gb.fori_loop") for bound in (lower, upper))

    def step(index: Number, carry: object) -> object:
        return follow(body)(wrapped(as_var(active().any_var(), unwrapped(start + index), np.int64), Scalar), carry)

    return _carried("gb.fori_loop", stop - start, init, step)


def _while_loop(follow: _Function, cond_fn: _Function, body: _Function, init: object) -> object:
    _check_functions("gb.while_loop", cond_fn, body)

    def test(carry: object) -> object:
        flag = follow(cond_fn)(carry)
        check_truth(flag, "gb.while_loop")
        if flag is None:
            raise SignatureError("the condition of gb.while_loop returns nothing.")
        return truth(flag)

    return _carried("gb.while_loop", None, init, lambda _, carry: follow(body)(carry), test)


def _scan(
    follow: _Function, body: _Function, init: object, xs: object = None, length: object = None, *, reverse: bool = False
) -> tuple[object, object]:
    _check_functions("gb.scan", body)
    arrays = [as_array(leaf).copy() for leaf in tree.leaves(xs)]
    if any(not x.ndim for x in arrays):
        raise ShapeError("gb.scan goes along the first axis, which a scalar does not have.")
    lengths = [*([] if length is None else [_integer(length, "the length of gb.scan")]), *(x.shape[0] for x in arrays)]
    if not lengths:
        raise SignatureError("gb.scan needs something to go over, or a number of steps as length=.")
    for holds in (lengths[0] >= 0, *(lengths[0] == other for other in lengths[1:])):
        check(holds, "the lengths of gb.scan must agree, and be 0 or more")
    columns: list[list[object]] = []
    stacked: list[object] = []

    def step(index: Number, carry: object) -> object:
        at = lengths[0] - 1 - index if reverse else index
        result = follow(body)(carry, _by_value(tree.unflatten(xs, [x[at] for x in arrays])))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise SignatureError("the body of gb.scan must return a pair: the carry, and what to stack, or None.")
        stacked[:] = [_as_results(_by_value(result[1]))]
        items = [leaf for leaf in tree.leaves(stacked[0]) if isinstance(leaf, (Array, np.generic))]
        columns.extend([] for _ in items[len(columns) :])
        for column, item in zip(columns, items, strict=False):
            before_write(column)
            column.append(item)
        return result[0]

    last = _carried("gb.scan", lengths[0], init, step)
    stacks = (ListProxy(column).as_array()[:: -1 if reverse else 1].copy() for column in columns)
    return last, tree.map_leaves(
        lambda leaf: next(stacks) if isinstance(leaf, (Array, np.generic)) else leaf, stacked[0]
    )


# Each takes, before the function's own arguments, what gives the traced version of a body.
COMBINATORS: dict[object, _Function] = {
    control.cond: _cond,
    control.fori_loop: _fori_loop,
    control.while_loop: _while_loop,
    control.scan: _scan,
}
