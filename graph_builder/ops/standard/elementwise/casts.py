"""Cast, CastLike and BitCast."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim
from graph_builder.errors import DTypeError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.call import EXACT_TYPES, Call, Fact, UnknownError
from graph_builder.ops.elementwise import are_equal, fitted
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import new_at
from graph_builder.ops.registry import (
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    computes,
    declare,
    gradient_of,
    infers,
    legalizes,
)
from graph_builder.ops.trait_rules import all_axes, on_first_input
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import DTYPES, Array, TensorType, elem_name

declare(Trait.CASTS | Trait.KEEPS_ROUNDING, "Cast", "CastLike")
choices("round_mode", "up down nearest", "Cast", "CastLike")


def _cast_item(item: Any, to: int) -> Any:
    if item is None or (isinstance(item, float) and not np.isfinite(item)):
        return None
    if to == TensorProto.BOOL:
        equal = item == 0 if isinstance(item, float) else are_equal(item, 0)
        return None if equal is None else not equal
    return fitted(item if isinstance(item, Dim) else int(item), to)


@infers("Cast", "CastLike", since=6)
def cast(call: Call) -> Fact:
    source, content = call.operand(0), call.content()
    to = call.attr("to") if call.schema.name == "Cast" else call.elem_types[0]
    if call.schema.name == "Cast" and to not in call.schema.output(0).elem_types:
        raise DTypeError(f"it cannot cast to {elem_name(to) if to in DTYPES else to} at this opset.")
    if source is None:
        raise UnknownError
    if content is not None and to in EXACT_TYPES:
        return call.result(source.shape, tuple(_cast_item(item, to) for item in content), elem_type=to)
    return Fact(TensorType(to, source.shape), content if to == source.elem_type else None)


@computes("Cast", "CastLike")
def cast_kernel(call: Call, x: Array, like: Array | None = None) -> Array | None:
    if x.dtype.kind == "f" and call.dtype.kind in "iu" and x.size:
        limits = np.iinfo(call.dtype)
        if not np.isfinite(x).all() or not limits.min <= int(x.min()) <= int(x.max()) <= limits.max:
            return None
    return x.astype(np.float32) if call.dtype == np.float16 else x


@body_of("CastLike")
def cast_like(call: Call) -> Results:
    to = call.input_type(1)
    return call.op.Cast(call.input(), to=to, **call.attrs) if to else None


def _target_name(call: Call) -> str:
    return elem_name(call.attr("to") or call.input_type(1))


@new_at(19, "Cast", "CastLike")
def only_float8_saturates(call: Call) -> None:
    if "saturate" in call.attrs and not _target_name(call).startswith(("float8", "?")):
        del call.attrs["saturate"]


@legalizes("Cast")
def without_idle_saturation(call: Call, has_kernel: bool) -> bool:
    only_float8_saturates(call)
    return True


@new_at(24, "Cast", "CastLike")
def only_e8m0_has_modes(call: Call) -> None:
    if "round_mode" in call.attrs and not _target_name(call).startswith(("float8_e8m0", "?")):
        del call.attrs["round_mode"]


batching_of("Cast", "BitCast")(on_first_input)
batch_axes_of("Cast", "CastLike", "BitCast")(all_axes)


@gradient_of("Cast", "CastLike")
def cast_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy.cast(call.input_type(0)), None]
