"""Fuses the activations that exporters decompose into the standard op.

Not `Swish`: onnxruntime fuses `x * Sigmoid(x)` by itself, into something faster than what it runs for that op.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op

_ACTIVATION = "activation"
_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)
Pattern = Callable[[Var], Var]


def _runs_in(x: Var, *dtypes: type) -> bool:
    """Whether x has a type in which onnxruntime's CPU provider runs the fused op."""
    return x.dtype is not None and x.dtype in dtypes


def _half_of_x_times(*gates: Pattern) -> Iterator[Pattern]:
    """`0.5 * x * (1 + gate(x))`, in each order of multiplying."""
    products: tuple[Callable[[Var, Var], Var], ...] = (
        lambda x, gate: x * (gate + 1) * 0.5,
        lambda x, gate: x * 0.5 * (gate + 1),
        lambda x, gate: x * ((gate + 1) * 0.5),
        lambda x, gate: x * (gate + 1) / 2,
        lambda x, gate: x / 2 * (gate + 1),
        lambda x, gate: x * ((gate + 1) / 2),
        lambda x, gate: x * (gate * 0.5 + 0.5),
    )

    def pattern(product: Callable[[Var, Var], Var], gate: Pattern) -> Pattern:
        return lambda x: product(x, gate(x))

    return (pattern(product, gate) for product in products for gate in gates)


@rule(
    *_half_of_x_times(lambda x: op.Erf(x / math.sqrt(2)), lambda x: op.Erf(x * math.sqrt(0.5))),
    since=20,
    fuses=_ACTIVATION,
)
def gelu(x: Var) -> Var | None:
    return op.Gelu(x) if _runs_in(x, np.float32, np.float16) else None


@rule(
    *_half_of_x_times(
        lambda x: op.Tanh(_TANH_SCALE * (x + _CUBIC * x**3)),
        lambda x: op.Tanh(_TANH_SCALE * (x + _CUBIC * (x * x * x))),
        lambda x: op.Tanh(_TANH_SCALE * (x + _CUBIC * x * x * x)),
        lambda x: op.Tanh(_TANH_SCALE * x * (1 + _CUBIC * x * x)),
        lambda x: op.Tanh(_TANH_SCALE * x * (1 + _CUBIC * (x * x))),
    ),
    since=20,
    fuses=_ACTIVATION,
)
def gelu_by_tanh(x: Var) -> Var | None:
    # In float16 onnxruntime has no kernel for it, and writes it out again in a slower way.
    return op.Gelu(x, approximate="tanh") if _runs_in(x, np.float32) else None


@rule(
    lambda x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    lambda x: x * op.Clip(x + 3, 0, 6) / 6,
    lambda x: x * op.Clip(x + 3, 0, 6) * (1 / 6),
    since=14,
    fuses=_ACTIVATION,
)
def hard_swish(x: Var) -> Var | None:
    return op.HardSwish(x) if _runs_in(x, np.float32, np.float16) else None


@rule(lambda x: op.Clip(x + 3, 0, 6) / 6, lambda x: op.Clip(x + 3, 0, 6) * (1 / 6), fuses=_ACTIVATION)
def hard_sigmoid(x: Var) -> Var | None:
    return op.HardSigmoid(x, alpha=1 / 6, beta=0.5) if _runs_in(x, np.float32, np.float16) else None


@rule(lambda x: x * op.Tanh(op.Softplus(x)), since=18, fuses=_ACTIVATION)
def mish(x: Var) -> Var | None:
    return op.Mish(x) if _runs_in(x, np.float32) else None
