"""Activations and gates: their result has the shape of their first input."""

import math

from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, batch_axes_of, body_of, declare, infers
from graph_builder.ops.trait_rules import all_but_last_axis
from graph_builder.schemas import MICROSOFT

batch_axes_of("BiasGelu", "FastGelu", domain=MICROSOFT)(all_but_last_axis)
declare(Trait.UNARY, "Gelu", "QuickGelu", domain=MICROSOFT)


@infers("Gelu", "QuickGelu", "ScaledSiLU", "SampleOp", "GatedAdd", "HyperConnectionPostMix", domain=MICROSOFT)
@infers("EngramGate", "LinearAttentionGate", domain=MICROSOFT)
@infers("MemcpyFromHost", "MemcpyToHost")
def same_shape(call: Call) -> list[Fact]:
    return call.results(call.shape())


@body_of("MemcpyFromHost", "MemcpyToHost")
def copy_body(call: Call) -> Operand:
    return call.op.Identity(call.input())


@infers("BiasGelu", "FastGelu", domain=MICROSOFT)
def biased(call: Call) -> Fact:
    if call.operand(1):
        same_size([call.ranked(0, 1, math.inf)[-1], *call.ranked(1, 1)], "the last size and the size of the bias")
    return call.result(call.shape())


@body_of("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu_body(call: Call) -> Operand:
    x = call.input() + call.input(1) if call.operand(1) else call.input()
    return call.op.Gelu(x, approximate="tanh" if call.schema.name == "FastGelu" else None)


@body_of("QuickGelu", domain=MICROSOFT)
def quick_gelu_body(call: Call) -> Operand:
    x, alpha = call.input(), call.attr("alpha")
    return x * call.op.Sigmoid(x if alpha == 1 else x * alpha)


@infers("HyperConnectionPreMix", domain=MICROSOFT)
def mixed_streams(call: Call) -> Fact:
    shape, branches = call.ranked(0, 1, math.inf), call.attr("num_branches")
    return call.result([*shape[:-1], shape[-1] // branches] if branches else [*shape[:-2], shape[-1]])
