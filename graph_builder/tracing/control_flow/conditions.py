"""The truth of a traced value, as far as the path to it decides that, and checks that it holds."""

from typing import Any, cast

import numpy as np

from graph_builder.dims import Condition, differ, same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.checks import add_check
from graph_builder.tracing.constant_values import constant_values
from graph_builder.tracing.handlers import handles, perform
from graph_builder.tracing.path_conditions import Flag, decided
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, Traced


def truth(item: object) -> bool | Number:
    """A bool if it is known here, and else a traced one."""
    flag = flag_of(item)
    return flag if isinstance(flag, bool) else Number(flag)


def flag_of(item: object) -> Flag:
    item = resolve(item)
    if not isinstance(item, Traced):
        return bool(item)
    if isinstance(item, Array) and any(differ(size, 1) for size in item.place.layout.shape):
        raise ShapeError(f"the truth of {item} is ambiguous, since it does not have one element. Use .any() or .all().")
    trace, found = active(), perform("python.number", (item, bool))
    flag: Any = found.content if isinstance(found, Number) else found
    if isinstance(flag, Condition):
        return decided(emitter_of(trace.any_var()).model.assumptions, flag)
    if isinstance(flag, Var):
        if (known := trace.path.decide(flag)) is not None:
            return known
        if any(same(flag.value.content, (each,)) for each in (False, True)):
            return same(flag.value.content, (True,))
        if (values := constant_values(flag)) is not None:
            return bool(values)
    return cast(Flag, flag)


def flag_var(flag: Flag) -> Var:
    """The flag as a boolean scalar, from whose value the condition on sizes follows."""
    trace = active()
    var = as_var(trace.any_var(), flag, np.bool_)
    for outcome in (True, False) if isinstance(flag, Condition) and var.constant is None else ():
        trace.path.note(var, outcome, flag, outcome)
    return var


@handles("python.raise_unless")
def raise_unless(holds: object, error: BaseException) -> None:
    """The check for an exception that the code asks for and does not catch. `checks=False` leaves it out."""
    check(holds, error, active().checks)


@handles("python.check")
def check(holds: object, error: BaseException | str, is_written: bool = True) -> None:
    """The run fails unless `holds`, with the error's text in the runtime's message. What follows may rely on it."""
    trace, flag = active(), flag_of(holds)
    if flag is True:
        return
    if flag is False and not trace.regions:
        raise ShapeError(error) if isinstance(error, str) else error
    if is_written:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
        add_check(_never() if flag is False else flag_var(flag), str.__str__(text))
    trace.path.assume(emitter_of(trace.any_var()), flag)


def _never() -> Var:
    """False, and no constant, which a runtime would evaluate when it loads the model."""
    trace = active()
    witness = next((region.witness for region in reversed(trace.regions) if region.witness), None)
    return flag_var(False) if witness is None else ~witness()
