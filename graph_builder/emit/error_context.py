"""Adds context to an error: the call, its scope, and its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.errors import GraphBuilderError
from graph_builder.ir.value import Value

_MOST_OPERANDS = 8


def located(error: GraphBuilderError, what: str, scope: str, operands: Sequence[tuple[str, Any]]) -> GraphBuilderError:
    """The error for a call of `what`, with a row for each (parameter name, operand) pair."""
    rows = [(f"{formal}:", *_describe(operand)) for formal, operand in operands[:_MOST_OPERANDS] if operand is not None]
    formals, names = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    table = "".join(f"\n  {formal:<{formals}} {name:<{names}}  {type_}" for formal, name, type_ in rows)
    where = f" in scope {scope[:-1]!r}" if scope else ""
    reason = reason_of(error)  # a lowering's inner call may have located it already
    result = type(error)(f"{what}{where}: {reason}{table}")
    vars(result)["reason"] = reason
    return result


def reason_of(error: GraphBuilderError) -> str:
    """An error's message without the context that `located` has added."""
    return getattr(error, "reason", str(error))


def is_located(error: GraphBuilderError) -> bool:
    return hasattr(error, "reason")


def _describe(operand: Any) -> tuple[str, str]:
    if isinstance(operand, Value):
        return operand.name, str(operand.type or "?")
    is_array = isinstance(operand, np.ndarray)
    return "(literal)", f"{operand.dtype}{list(operand.shape)}" if is_array else f"{operand!r:.60}"
