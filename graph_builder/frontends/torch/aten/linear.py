"""Linear layers."""

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.registry import aten, converts


@converts(aten.linear)
def linear(x: Var, weight: Var, bias: Var | None = None) -> Var:
    if x.dtype.kind in "iuc":
        return x @ weight.T if bias is None else x @ weight.T + bias
    if x.ndim == weight.ndim == 2:
        return op.Gemm(x, weight, bias, transB=1)
    y = op.MatMul(x, op.Transpose(weight, perm=[1, 0]) if weight.ndim == 2 else weight)
    return y if bias is None else op.Add(y, bias)


@converts(aten.bilinear)
def bilinear(a: Var, b: Var, weight: Var, bias: Var | None) -> Var:
    y = (xp.tensordot(a, weight, (-1, 1)) @ b[..., None])[..., 0]
    return y if bias is None else y + bias
