"""Bit-wise operations, and packing booleans into bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.var import Var, dtype_of, emitter_of
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.arguments import flat_or_along, one_of
from graph_builder.numpy.common.promotion import as_var, numeric_or_logical
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.mathematics.arithmetic import shift
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


def _bitwise(op_type: str, for_bools: str, from_and: Callable[[Var, Var, Var], Var]) -> Callable[[Var, Var], Var]:
    """Before opset 18, `a & b` is emulated bit by bit, and `from_and` derives the result from `a`, `b` and that."""

    def kernel(a: Var, b: Var) -> Var:
        if a.dtype == bool or emitter_of(a).opset >= 18:
            return numeric_or_logical(op_type, for_bools)(a, b)
        weights = np.uint64(1) << np.arange(8 * a.dtype.itemsize, dtype=np.uint64)
        left, right = (op.Mod(op.Div(each.astype(np.uint64)[..., None], weights), 2) for each in (a, b))
        return from_and(a, b, (left * right).dot(weights).astype(a.dtype))

    return kernel


def _bit_count(x: Var) -> Var:
    in_byte = as_var(x, np.bitwise_count(np.arange(256)))
    rest = abs(x) if x.dtype == np.uint64 else abs(x.astype(np.int64)).astype(np.uint64)
    counts = [in_byte[((rest // 256**byte) % 256).astype(np.int64)] for byte in range(x.dtype.itemsize)]
    return sum(counts[1:], counts[0])


def _padded(x: Var, count: dims.Size) -> Var:
    return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


@on_arrays("packbits")
def packbits(a: Var, axis: int | None = None, bitorder: str = "big") -> Var:
    one_of("the bitorder", bitorder, "big", "little")
    if dtype_of(a).kind not in "biu":
        raise DTypeError(f"it packs booleans or integers, not {a.dtype}.")
    x, axis = flat_or_along(a, axis)
    bits = xp.moveaxis(x, axis, -1).astype(bool).astype(np.int32)
    count = (bits.shape[-1] + 7) // 8
    groups = _padded(bits, 8 * count - bits.shape[-1]).reshape(*bits.shape[:-1], count, 8)
    weights = 2 ** np.arange(8, dtype=np.int32)[:: -1 if bitorder == "big" else 1]
    return xp.moveaxis((groups * weights).sum(-1, np.int32).astype(np.uint8), -1, axis)


@on_arrays("unpackbits")
def unpackbits(a: Var, axis: int | None = None, count: Any = None, bitorder: Any = "big") -> Var:
    one_of("the bitorder", bitorder, "big", "little")
    if dtype_of(a) != np.uint8:
        raise DTypeError(f"it unpacks uint8, not {a.dtype}.")
    x, axis = flat_or_along(a, axis)
    x = xp.moveaxis(x, axis, -1)
    table = as_var(x, np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder=bitorder))
    bits = table[x].reshape(*x.shape[:-1], 8 * x.shape[-1])
    if count is not None:
        bits = _padded(bits, dims.maximum(count - bits.shape[-1], 0))[..., :count]
    return xp.moveaxis(bits, -1, axis)


register_ufuncs(
    {
        "bitwise_and": _bitwise("BitwiseAnd", "And", lambda a, b, both: both),
        "bitwise_or": _bitwise("BitwiseOr", "Or", lambda a, b, both: a + b - both),
        "bitwise_xor": _bitwise("BitwiseXor", "Xor", lambda a, b, both: a + b - both - both),
        "bitwise_count": _bit_count,
        "invert": lambda x: op.Not(x) if x.dtype == bool else -x - 1,
        "left_shift": partial(shift, left=True),
        "right_shift": partial(shift, left=False),
    }
)
