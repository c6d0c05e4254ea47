"""The power spectrum `abs(z) ** 2`, which needs neither the root nor its guards against overflow."""

from collections.abc import Callable
from itertools import product, starmap
from typing import Any

from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.passes.queries import fill_of
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op
from graph_builder.rewrite.rule import Function

_Form = Callable[[Any], Any]
_SQUARES: tuple[_Form, ...] = (lambda x: op.Pow(x, 2), lambda x: op.Mul(x, x))
# Export gives the tiny term an axis more, and squeezes it out of the sum.
_ROOTS: tuple[_Form, ...] = (lambda total: op.Sqrt(total), lambda total: op.Sqrt(op.Squeeze(total, axes=[0])))


def _sum_of_squares(x: Any, y: Any, tiny: Any) -> Any:
    return op.Add(op.Add(op.Mul(x, x), op.Mul(y, y)), tiny)


def _widened(square: _Form, root: _Form) -> Function:
    def pattern(real: Any, imag: Any, tiny: Any) -> Any:
        x, y = (op.Cast(part, to=TensorProto.DOUBLE) for part in (real, imag))
        return square(op.Cast(root(_sum_of_squares(x, y, tiny)), to=TensorProto.FLOAT))

    return pattern


def _scaled(square: _Form, root: _Form) -> Function:
    def pattern(real: Any, imag: Any, tiny: Any, is_small: Any, is_large: Any) -> Any:
        scale = op.Where(is_small, 2.0**600, op.Where(is_large, 2.0**-600, 1.0))
        return square(op.Div(root(_sum_of_squares(op.Mul(real, scale), op.Mul(imag, scale), tiny)), scale))

    return pattern


def _power(real: Var, imag: Var, tiny: Var, matched: Var) -> Var | None:
    if not real.dtype == imag.dtype == matched.dtype or not 0 < float(fill_of(tiny) or 0) <= 1e-300:
        return None
    is_whole = matched.shape is not None and same((real.shape, imag.shape), (matched.shape,) * 2)
    return real * real + imag * imag if is_whole else None


@rule(*starmap(_widened, product(_SQUARES, _ROOTS)), after=("Cast",), rounding=Rounding.FUSED)
def power_of_complex64(real: Var, imag: Var, tiny: Var, *, matched: Var) -> Var | None:
    return _power(real, imag, tiny, matched)


def _gives_float64(node: Node) -> bool:
    return node.outputs[0].elem_type == TensorProto.DOUBLE


@rule(*starmap(_scaled, product(_SQUARES, _ROOTS)), after=("Div",), screen=_gives_float64, rounding=Rounding.FUSED)
def power_of_complex128(real: Var, imag: Var, tiny: Var, is_small: Var, is_large: Var, *, matched: Var) -> Var | None:
    return _power(real, imag, tiny, matched)
