"""The bits of numbers. No operator gives them before opset 26, so they are computed, and held in int64."""

from collections.abc import Sequence

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, part_dtype
from graph_builder.types import DType

_FIELDS = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)}  # exponent and fraction


def _fields(dtype: DType) -> tuple[int, int]:
    if dtype.name not in _FIELDS:
        raise UnsupportedError(f"the bits of {dtype} are not converted.")
    return _FIELDS[dtype.name]


def _to_bits(x: Var) -> Var:
    """The low bits are those of `x`, and the others repeat its sign or are 0."""
    if x.dtype.kind in "biu":
        return x.astype(np.int64)
    width, fraction = _fields(x.dtype)
    wide, bias = x.astype(np.float64), 2 ** (width - 1) - 1
    check(~xp.isnan(wide).any(), "the bits of a NaN cannot be read")
    is_finite = xp.isfinite(wide)
    size = xp.where(is_finite, abs(wide), 0)
    exponent = list(np.frexp(xp.maximum(size, 2.0 ** (1 - bias))))[1].astype(np.int64) - 1
    # The leading 1 of a normal number carries into the exponent's field.
    bits = (exponent + bias - 1) * 2**fraction + xp.ldexp(size, fraction - exponent).astype(np.int64)
    bits = xp.where(is_finite, bits, (2**width - 1) * 2**fraction)
    return bits + xp.signbit(wide) * np.int64(-(2 ** (width + fraction)))


def _from_bits(bits: Var, dtype: DType) -> Var:
    if dtype.kind in "biu":
        return (bits & 255 if dtype.kind == "b" else bits).astype(dtype)
    width, fraction = _fields(dtype)
    field, rest, top = (bits >> fraction) & (2**width - 1), bits & (2**fraction - 1), 2**width - 1
    steps = np.ldexp(1.0, np.maximum(np.arange(top + 1), 1) - top // 2 - fraction)
    size = (rest + (field > 0) * 2**fraction) * lookup(as_var(bits, steps), field)
    size = xp.where(field < top, size, xp.where(rest == 0, np.inf, np.nan))
    return (size * (1 - 2 * ((bits >> (width + fraction)) & 1))).astype(dtype)


@converts(aten.view.dtype)
def view_as_dtype(x: AnyVar, dtype: DType) -> AnyVar:
    """The last axis grows or shrinks with the size of an element. The lowest byte comes first."""
    if x.dtype == dtype:
        return x
    if dtype.kind == "c":
        parts = view_as_dtype(_interleaved(x), part_dtype(dtype))
        return ComplexVar(parts[..., ::2].real, parts[..., 1::2].real)
    if isinstance(x, ComplexVar):
        return view_as_dtype(_interleaved(x), dtype)
    bits, old, new = _to_bits(x), 8 * x.dtype.itemsize, 8 * dtype.itemsize
    if new < old:
        bits = (bits[..., None] >> np.arange(0, old, new)).reshape(*x.shape[:-1], x.shape[-1] * (old // new))
    elif new > old:
        groups = (bits & (2**old - 1)).reshape(*x.shape[:-1], x.shape[-1] // (new // old), new // old)
        bits = (groups << np.arange(0, new, old)).sum(-1)
    return _from_bits(bits, dtype)


def _interleaved(x: AnyVar) -> Var:
    return x if isinstance(x, Var) else xp.stack([x.real, x.imag], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])


@converts(aten.hash_tensor)
def hash_tensor(x: Var, dims: Sequence[int], *, keepdim: bool) -> Var:
    """The exclusive or of the elements, as int64 or float64. Each of its bits is the parity of a sum."""
    bits = _to_bits(x if x.dtype.kind in "biu" else x.astype(np.float64))
    axes, places = [dim % x.ndim for dim in dims or range(x.ndim) if x.ndim], np.arange(64)
    return ((((bits[..., None] >> places) & 1).sum(tuple(axes), keepdims=keepdim) & 1) << places).sum(-1)
