"""Casts and copies. A model has no devices and no memory formats, so most copies are the tensor itself."""

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.views import expand
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import Operand, cast
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, by_parts, is_complex
from graph_builder.types import is_float


@converts(aten.alias, aten.clone, aten.contiguous, aten.detach, aten.lift_fresh, aten.lift_fresh_copy, aten.lift)
def identity(x: AnyVar) -> AnyVar:
    return x


@converts(aten.to, aten._to_copy, aten.type_as)
def to(x: Operand, *_options: object, **_named_options: object) -> AnyVar:
    dtype = result_dtype()
    if isinstance(x, ComplexVar) and dtype.kind not in "bc":
        x = x.real
    if dtype == np.uint8 and isinstance(x, Var) and is_float(x.elem_type):
        x = x.astype(np.int64)  # as in torch, where a negative float wraps around
    result: AnyVar = cast(x, dtype)
    return result if is_complex(result) or dtype.kind != "c" else result.astype(dtype)


@converts(aten.copy.default)
def copy(x: AnyVar, source: Operand, _non_blocking: bool) -> AnyVar:
    return by_parts(lambda part: expand(part, x.shape), to(source))
