"""Calls from a traced frame. What reads its caller's frame, or the exception being handled, sees the traced one's."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from graph_builder.tracing import data_errors, polyfills
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.call_hooks import callee, is_constructor
from graph_builder.tracing.control_flow import before_write, check, depth
from graph_builder.tracing.control_flow.dict_order import check_call
from graph_builder.tracing.cursors import Cursor
from graph_builder.tracing.data_errors import DataError
from graph_builder.tracing.fast_path import call_directly, is_direct
from graph_builder.tracing.interpreter.exceptions import instance
from graph_builder.tracing.interpreter.frames import Frame, call_in_scope, call_site
from graph_builder.tracing.interpreter.generators import (
    first_of,
    is_over_symbolic,
    may_have_effects,
    prepare_iterables,
    short_circuited,
)
from graph_builder.tracing.interpreter.handlers import is_recovered_from
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE, HANDLED
from graph_builder.tracing.interpreter.type_splits import call_by_type, has_mixed, is_given_mixed, operate_by_type
from graph_builder.tracing.operator_hooks import SIMPLE, operate
from graph_builder.tracing.proxies import is_traced, resolve
from graph_builder.tracing.regions import part_of
from graph_builder.tracing.state import ACTIVE
from graph_builder.tracing.stubs import followed, is_stub
from graph_builder.tracing.unfollowed import may_run_users_code, watched
from graph_builder.tracing.unsupported import refuse

_EVALUATORS = id(eval), id(exec)


def target_of(frame: Frame, function: Any) -> Any:
    """What to call in place of a function."""
    reader = _READS_FRAME.get(id(function))
    return partial(reader, frame, function) if reader else callee(function)


def prepare_direct_call(frame: Frame, target: Any) -> bool:
    """Whether the interpreter runs the function. If so, it is told that nothing stands between it and this frame."""
    function = target.__func__ if type(target) is MethodType else target
    if type(function) is not FunctionType or not is_stub(function.__code__):
        return False
    frame.callee = function.__code__.co_consts[-1]
    return True


def call(frame: Frame, function: object, target: Any, args: list[Any], kwargs: dict[str, object]) -> object:
    """Calls the target that stands for a function which the interpreter does not run."""
    if (function is any or function is all) and len(args) == 1 and may_have_effects(args[0]):
        return short_circuited(function, args[0])
    if function is next and args and is_over_symbolic(args[0]):
        return first_of(*args)
    if (trace := ACTIVE.get()) is not None and trace.unordered:
        check_call(function, args)
    if args and type(args[0]) not in SIMPLE:
        prepare_iterables(function, args)
    site = call_site(frame)
    may_fail = frame.is_in_try or frame.block.handler or id(function) in data_errors.CHECKED_CALLS
    if not may_fail and trace is not None and not (trace.mixed or trace.regions or trace.concrete.any_replaced):
        return resolve(site(target, args, kwargs))
    operation = partial(site, target, args, kwargs)
    if trace is not None and trace.mixed and is_given_mixed(function, args):
        operation = partial(call_by_type, function, lambda given: site(target, given, kwargs), args, kwargs)
    if trace is not None and (trace.concrete.any_replaced or depth()):
        owner = getattr(function, "__self__", None)
        arguments = (None if type(owner) is ModuleType else owner, *args, *kwargs.values())
        for each in arguments if depth() else ():
            if not isinstance(each, type) and not (type(each) is Cursor and each.is_symbolic):
                before_write(each)
        if may_run_users_code(arguments) or id(function) in _EVALUATORS:
            operation = partial(watched, operation)
    is_in_try = frame.is_in_try or frame.block.handler
    if is_in_try and (type(function) is partial or is_constructor(target)):  # so that an exception can be handed on
        inner = followed(polyfills.applied if type(function) is partial else polyfills.constructed)
        prepare_direct_call(frame, inner)
        return resolve(inner(function, *args, **kwargs))
    if is_in_try or (id(function) in data_errors.CHECKED_CALLS and is_traced(args)):
        # A test that needs the result gets one of its own. Were that used, a failed one would put NaN into a gradient.
        trial = cache(lambda: resolve(operation()))
        return _with_errors(frame, data_errors.of_call(function, args, kwargs, trial), lambda: resolve(operation()))
    return resolve(operation())


def ufunc_from(frame: Frame, ufunc: np.ufunc, args: list[Any]) -> object:
    """The result of a call without keywords, or None if it needs the hooks."""
    if not is_direct(ufunc, args) or frame.registers[HANDLED] is not None:
        return None
    if (frame.is_in_try or frame.block.handler) and _are_errors(RuntimeWarning):
        return None
    return call_site(frame)(call_directly, (ufunc.__name__, args), {})


def call_while_handling(frame: Frame, function: object, target: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
    if prepare_direct_call(frame, target):
        return resolve(while_handling(frame.registers[HANDLED], partial(target, *args, **kwargs)))
    return while_handling(frame.registers[HANDLED], call, frame, function, target, args, kwargs)


def operate_from(frame: Frame, name: str, operands: Sequence[object]) -> object:
    """A node records the line that it was made from."""
    if name == "getitem" and type(operands[0]) in (list, tuple, dict) and type(operands[1]) in SIMPLE:
        return resolve(resolve(operands[0])[operands[1]])  # type: ignore[index]
    site = call_site(frame)
    may_fail, is_mixed = frame.is_in_try or frame.block.handler or name in data_errors.DIVISIONS, has_mixed(operands)
    if not may_fail and not is_mixed:
        return site(operate, (name, operands), {})
    operation = partial(site, operate, (name, operands), {})
    if is_mixed:
        operation = partial(operate_by_type, name, lambda given: site(operate, (name, given), {}), operands)
    if may_fail and is_traced(operands):
        return _with_errors(frame, data_errors.of_operator(name, operands), operation)
    return operation()


def _with_errors(frame: Frame, errors: list[DataError], operation: Callable[[], object]) -> object:
    """Runs an operation behind a test for each of its errors that has a handler, or that the model must check for."""
    has_handler = partial(is_recovered_from, frame=frame)
    handled = [each for each in errors if has_handler(each.error)]
    if unhandled := [each for each in errors if each.is_checked and not any(each is other for other in handled)]:
        operation = partial(data_errors.checked, unhandled, operation)
    if handled:
        tested = followed(data_errors.tested)
        prepare_direct_call(frame, tested)
        return resolve(tested(handled, operation))
    result = resolve(operation())
    if isinstance(result, Array) and result.dtype.kind in "fc" and frame.instruction.operand != "getitem":
        is_raised = "raise" in np.geterr().values() and has_handler(FloatingPointError())
        is_warned = _are_errors(RuntimeWarning) and has_handler(RuntimeWarning()) and not has_handler(Exception())
        if (is_raised or is_warned) and np.geterr()["under"] != "ignore":
            refuse(
                "a model does not notice underflow, so the handler for it would never run. Leave that ignored, or "
                "test the values, as with np.isfinite."
            )
        if is_raised or is_warned:
            check(np.isfinite(result).all(), "a result is not finite, and a model cannot run the handler for that")
    return result


def _are_errors(category: type[Warning]) -> bool:
    return next((action for action, _, kind, *_ in warnings.filters if issubclass(category, kind)), "") == "error"


def while_handling(error: BaseException, function: Callable[..., Any], *args: object) -> Any:
    """Calls a function as from within `except`."""
    traceback = error.__traceback__
    try:
        reraise(error)
    except BaseException:
        error.__traceback__ = traceback
        return function(*args)


def throw(error: BaseException) -> NoReturn:
    raise error


def reraise(error: BaseException) -> NoReturn:
    """Raises an exception that is already under way, which keeps its context."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error, context  # its traceback holds this frame


def _super(frame: Frame, _: object, *args: Any) -> object:
    if args:
        return super(*args)
    if not frame.program.code.co_argcount or not isinstance(kind := frame.variables().get("__class__"), type):
        raise RuntimeError("super(): no arguments")
    first = frame.registers[FIRST_VARIABLE]
    return super(kind, first.cell_contents if type(first) is CellType else first)


def _vars(frame: Frame, function: Any, *args: object) -> object:
    found = call_in_scope(frame, function, *args)
    if args and not isinstance(args[0], ModuleType):
        part_of(args[0], found)
    return found


def _warn(
    frame: Frame, _: object, message: Any, category: Any = None, stacklevel: int = 1, source: Any = None, **more: Any
) -> None:
    """`stacklevel` counts the traced frames."""
    if depth():  # whether there is cause for it is not known
        warning = message if isinstance(message, Warning) else (category or UserWarning)(message)
        if _are_errors(type(warning)) and is_recovered_from(warning, frame):
            raise instance(warning)
        return
    while stacklevel > 1 and frame.caller is not None:
        frame, stacklevel = frame.caller, stacklevel - 1
    call_in_scope(frame, warnings.warn, message, category, 1, source)


_READS_FRAME: dict[int, Callable[..., object]] = {
    **{id(each): call_in_scope for each in (locals, dir, eval, exec, breakpoint, sys._getframe)},
    id(super): _super,
    id(vars): _vars,
    id(warnings.warn): _warn,
}
