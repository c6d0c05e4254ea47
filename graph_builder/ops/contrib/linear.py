"""Matrix multiplications and convolutions with a fused transpose, scale or activation, and other linear algebra."""

import math
from collections.abc import Sequence

from graph_builder.dims import Size
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import Sizes, same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.contrib.delegation import as_standard, infer_as, shaped
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import batch_axes_of, body_of, costs, flops, infers, weights_of
from graph_builder.ops.trait_rules import first_axis
from graph_builder.schemas import MICROSOFT, history

batch_axes_of("FusedConv", domain=MICROSOFT)(first_axis("X", "Z"))


def _order(call: Call, side: str) -> list[int]:
    """The axes of A or B in the order that they are multiplied in."""
    perm = list(range(len(call.shape(side))))
    if call.attr(f"transBatch{side}"):
        if len(perm) < 3:
            raise ShapeError(f"transBatch{side} needs at least 3 axes, not {len(perm)}.")
        perm = [*perm[1:-1], 0, perm[-1]]
    return [*perm[:-2], *perm[-2:][::-1]] if call.attr(f"trans{side}") else perm


def _ordered(call: Call, side: str) -> Sizes:
    return tuple(call.shape(side)[axis] for axis in _order(call, side))


@infers("FusedMatMul", "TransposeMatMul", "SparseToDenseMatMul", domain=MICROSOFT)
def fused_matmul(call: Call) -> list[Fact]:
    return infer_as(call, "MatMul", [shaped(_ordered(call, side)) for side in "AB"])


@body_of("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul_body(call: Call) -> Operand:
    a, b = (
        call.input(side).transpose(*_order(call, side))
        if call.attr(f"trans{side}") or call.attr(f"transBatch{side}")
        else call.input(side)
        for side in "AB"
    )
    return a @ b if call.attr("alpha") == 1 else (a @ b) * call.attr("alpha")


@costs("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul_cost(call: Call) -> Size:
    return 2 * math.prod(call.output_shape()) * _ordered(call, "A")[-1]


def _activated(call: Call, x: Operand, parameters: Sequence[float | None]) -> Operand | None:
    """The activation is named by its op type, and takes its parameters in the order of their names."""
    name = call.attr("activation")
    if not name:
        return x
    if name == "Clip":
        return call.op.Clip(x, *parameters[:2])
    versions = history("", name)
    if not versions:
        return None
    return call.op.one(name, x, **dict(zip(sorted(versions[-1].attributes), parameters, strict=False)))


@infers("FusedGemm", domain=MICROSOFT)
def fused_gemm(call: Call) -> list[Fact]:
    call.ranked("A", 2)
    return infer_as(call, "Gemm", call.inputs)


@body_of("FusedGemm", domain=MICROSOFT)
def fused_gemm_body(call: Call) -> Operand | None:
    product = call.op.Gemm(*call.inputs, **as_standard(call, "Gemm", call.inputs).attrs)
    second = "gamma" if call.attr("activation") == "Selu" else "beta"
    return _activated(call, product, [call.attr("activation_alpha"), call.attr(f"activation_{second}")])


@infers("FusedConv", domain=MICROSOFT)
def fused_conv(call: Call) -> list[Fact]:
    return infer_as(call, "Conv", call.inputs[:3])


@body_of("FusedConv", domain=MICROSOFT)
def fused_conv_body(call: Call) -> Operand | None:
    y = call.op.Conv(*call.inputs[:3], **as_standard(call, "Conv", call.inputs).attrs)
    return _activated(call, y + call.input("Z") if call.operand("Z") else y, call.attr("activation_params", ()))


@costs("FusedGemm", "FusedConv", domain=MICROSOFT)
def fused_cost(call: Call) -> Size:
    count = flops(as_standard(call, call.schema.name.removeprefix("Fused"), call.inputs[:3]))
    if count is None:
        raise UnknownError
    return count + math.prod(call.output_shape())


@infers("ConvTransposeWithDynamicPads", domain=MICROSOFT)
def conv_transpose_with_pads(call: Call) -> list[Fact]:
    pads = call.sizes("Pads") or ()
    if not all(isinstance(pad, int) for pad in pads):
        x = call.ranked("X", 3, math.inf)
        return call.results([x[0], call.ranked("W", len(x))[1] * call.attr("group"), *[None] * (len(x) - 2)])
    return infer_as(call, "ConvTranspose", [*call.inputs[:2], call.operand("B")], pads=pads)


@infers("CDist", domain=MICROSOFT)
def distances(call: Call) -> Fact:
    a, b = call.ranked("A", 2), call.ranked("B", 2)
    same_size([a[1], b[1]], "the numbers of features")
    return call.result([a[0], b[0]])


@infers("Inverse", domain=MICROSOFT)
def inverse(call: Call) -> Fact:
    same_size(call.ranked(0, 2, math.inf)[-2:], "the last two sizes")
    return call.result(call.shape())


@infers("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(call: Call) -> Fact:
    return call.result(call.ranked(0, 2, 3))


@infers("MoEGroupRouter", domain=MICROSOFT)
def router(call: Call) -> list[Fact]:
    return call.results([math.prod(call.ranked(0, 1, math.inf)[:-1]), *call.ranked("expert_bias", 1)])


@weights_of("FusedMatMul", domain=MICROSOFT)
def fused_matmul_weights(call: Call) -> dict[int, int]:
    return {1: -2 if call.attr("transB") else -1}


@weights_of("FusedGemm", "FusedConv", domain=MICROSOFT)
def fused_weights(call: Call) -> dict[int, int]:
    return {1: 1 if call.schema.name == "FusedGemm" and not call.attr("transB") else 0}
