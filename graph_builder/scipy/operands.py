"""Operands that may be known or traced, real or complex, and checks on them."""

from typing import Any

import numpy as np

from graph_builder.dims import Condition
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.complex.complex_var import (
    AnyOperand,
    AnyVar,
    SameVar,
    as_complex,
    as_operand,
    by_parts,
    real_part,
)
from graph_builder.tree import leaves
from graph_builder.types import DType


def any_var(*items: object) -> Var:
    """For a function that a traced replacement calls, which gets no `like`."""
    return next(real_part(leaf) for leaf in leaves(items) if isinstance(leaf, AnyVar))


def known_or_traced(like: Var, item: AnyOperand) -> Any:
    """A NumPy array for plain numbers. A Var stays one even if it is a constant, since it may get a gradient."""
    if all(isinstance(leaf, (np.ndarray, np.generic, int, float, complex)) for leaf in leaves(item)):
        return np.asarray(item)
    return as_operand(like, item)


def cast(x: AnyVar, dtype: DType) -> AnyVar:
    return as_complex(real_part(x), x, dtype) if dtype.kind == "c" else x.astype(dtype)


def nan_where(condition: Var, x: SameVar) -> SameVar:
    """Both parts of a complex number become NaN."""
    return by_parts(lambda part: select(condition, np.nan, part), x)


def holds(like: AnyVar, condition: bool | Condition) -> bool | Var:
    """A comparison of sizes: a bool if it is decided, and else a Var."""
    if isinstance(condition, Condition):
        condition = emitter_of(real_part(like)).model.assumptions.decide(condition)
    return condition if isinstance(condition, bool) else as_var(real_part(like), condition)


def require(condition: Any, x: SameVar, reason: str) -> SameVar:
    """`x`, guarded by a check. One that is known to fail raises at once."""
    if isinstance(condition, Var):
        return by_parts(lambda part: failing_unless(condition, part, reason), x)
    if not condition:
        raise SignatureError(f"{reason}.")
    return x


def wide(x: Any) -> Any:
    """In double precision, and still real or complex."""
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
