"""Making complex tensors, and taking them apart."""

import math

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.promotion import elementwise
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar


@converts(aten.complex)
@elementwise
def complex_(real: Var, imag: Var) -> ComplexVar:
    return ComplexVar(*xp.broadcast_arrays(real, imag))


@converts(aten.polar)
@elementwise
def polar(length: Var, angle: Var) -> ComplexVar:
    return ComplexVar(length * op.Cos(angle), length * op.Sin(angle))


@converts(aten.view_as_complex)
def view_as_complex(x: Var) -> ComplexVar:
    real, imag = op.Split(x.astype(np.promote_types(x.dtype, np.float32)), split=[1, 1], axis=-1)
    return ComplexVar(real.squeeze(-1), imag.squeeze(-1))


@converts(aten.view_as_real)
def view_as_real(z: ComplexVar) -> Var:
    return xp.stack([z.real, z.imag], -1)


@converts(aten.conj, aten._conj, aten.conj_physical, aten._conj_physical)
def conj(x: AnyVar) -> AnyVar:
    return x.conj() if isinstance(x, ComplexVar) else x


@converts(aten.angle)
@elementwise
def angle(x: AnyVar) -> Var:
    if isinstance(x, ComplexVar):
        return xp.angle(x)
    return xp.where(xp.isnan(x), x, (x < 0).astype(x.dtype) * math.pi)


converts(aten.real)(lambda x: x.real)
converts(aten.imag)(lambda z: z.imag)
converts(aten._neg_view)(lambda x: -x)
converts(aten.resolve_conj, aten.resolve_neg)(lambda x: x)
