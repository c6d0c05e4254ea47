"""The functions that take a whole model: a proto, a path or a builder."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, ModelProto

from graph_builder.builder.facade import GraphBuilder
from graph_builder.builder.sources import Builder, own_model
from graph_builder.errors import at_users_line
from graph_builder.passes.legalization import chosen_target, legalized
from graph_builder.passes.options import OptimizationOptions
from graph_builder.serde.in_memory import to_proto
from graph_builder.targets import find_target

if TYPE_CHECKING:
    from graph_builder.analysis.comparing import Comparison
    from graph_builder.analysis.profiling import Profile
    from graph_builder.rewrite.rule import Rule

Source = ModelProto | GraphBuilder | str | os.PathLike[str]
Feeds = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


@at_users_line
def load(source: Source | FunctionProto) -> GraphBuilder:
    """A builder for a model file or a proto. External weights stay on the disk until something needs their values.

    The extension, in any letter case, chooses the format: `.onnx`, `.onnxtxt`, `.json` or `.textproto`.

    >>> g = GraphBuilder()
    >>> _ = g.output(g.input("x", "float32", ("N", 3)).sum(axis=1), "y")
    >>> load(g.to_onnx()).var("y").shape
    (N,)
    """
    return GraphBuilder(own_model(source))  # type: ignore[arg-type]


@at_users_line
def optimize(
    model: Source,
    *,
    opset: int | None = None,
    rules: Sequence[Rule] = (),
    verify: bool = False,
    feeds: Feeds = None,
    skip: Collection[str] = (),
    assume_finite: bool = False,
    target: str | None = None,
) -> ModelProto:
    """A new model with the same inputs, outputs and results, and fewer nodes.

    `opset` converts the model first, so that fusions can use newer operators. `rules` run before ours.
    `verify` compares the result with the original, as `gb.verify` does, and names the pass or rule at fault.
    Giving `feeds` turns it on too. `skip` names passes and rules to leave out, as the report of `g.optimize` has them.
    `assume_finite` promises that no float input holds a NaN, or an infinity outside a mask. The attention of a decoder
    with a cache is fused only then. `target` names the runtime that the model is for, and without `opset` picks the
    one that serves it best.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 18]> g (float[N] x) => (float[N] y)'
    >>> text += "{ t = Neg(x)  u = Neg(t)  y = Exp(u) }"
    >>> [node.op_type for node in optimize(onnx.parser.parse_model(text)).graph.node]
    ['Exp']
    """
    from graph_builder.passes import pipeline
    from graph_builder.passes.request import Request
    from graph_builder.passes.value_numbering import NumberingReader

    request = Request(OptimizationOptions.full(), opset, rules, skip=skip, assume_finite=assume_finite, reports=False)
    needs_the_original = rules or verify or feeds is not None or "common_subexpressions" in request.skip
    own = own_model(model) if needs_the_original else own_model(model, NumberingReader)
    request.target, request.picks_opset, request.exports = chosen_target(own, target), target is not None, True
    return to_proto(pipeline.optimize_and_legalize(own, request, verify, feeds))


@at_users_line
def verify(
    a: Source, b: Source, feeds: Feeds = None, *, tolerance: float | None = None, target: str | None = None
) -> dict[str, float]:
    """Runs two models, and returns the largest difference for each output. Raises `VerificationError` past rounding.

    `feeds` is a dict of arrays, or a list of such dicts. Without it, inputs are made up at several sizes. If the first
    model runs on none of them, that is an error too. A size that either model fixes has that value throughout. Empty
    inputs are tried too. The second model runs both in onnxruntime's default session and with its optimizations off.
    With a `target` it runs in that runtime: a builder as it is exported for it, and a file or a proto as it is.

    What counts as rounding follows the lowest precision inside either model. `tolerance` bounds `compare`'s `relative`
    instead. If the first model moves as far when its inputs move by one last digit, a warning says so, and the values
    before that point are compared.

    >>> g = GraphBuilder()
    >>> _ = g.output(g.input("x", "float32", ("N",)) * 1, "y")
    >>> verify(g, optimize(g))
    {'y': 0.0}
    """
    from graph_builder.analysis.verifier import Baseline

    first, second = own_model(a), own_model(b)
    chosen = chosen_target(second, target)
    second = legalized(second, chosen) if chosen and isinstance(b, Builder) else second
    return Baseline(first, feeds, narrowed_to=second).compare(second, tolerance, may_round=True, target=chosen)


@at_users_line
def compare(a: Source | Callable[..., Any], b: Source, feeds: Feeds = None) -> Comparison:
    """How far two models are apart at each output, and the first value of both that differs by more than rounding.

    Values are matched by name. `feeds` are as for `verify`. If `a` is a `torch.nn.Module`, they are matched by their
    numbers, and `first_difference` is the path of the first submodule whose result no value of `b` matches.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 18]> g (float[N] x) => (float[N] y) { t = Relu(x)  y = Neg(t) }'
    >>> report = compare(onnx.parser.parse_model(text), onnx.parser.parse_model(text.replace("Relu", "Abs")))
    >>> report.first_difference, report.outputs["y"].relative > 0.1
    ('t', True)
    """
    if (torch := sys.modules.get("torch")) and isinstance(a, torch.nn.Module):
        from graph_builder.frontends.torch.module_comparison import compare_module

        return compare_module(a, own_model(b), feeds)
    from graph_builder.analysis.comparing import compare

    return compare(own_model(a), own_model(b), feeds)


@at_users_line
def profile(model: Source, feeds: Feeds = None) -> Profile:
    """A model's operations, parameters and peak memory, as formulas in its sizes. A multiply-add counts as 2.

    With `feeds`, each node also gets the seconds that onnxruntime spends on it, with its optimizations on.

    >>> import numpy as np
    >>> g = GraphBuilder()
    >>> _ = g.output(g.input("x", "float32", ("N", 8)) @ np.ones((8, 4), np.float32), "y")
    >>> report = profile(g)
    >>> report.flops, report.parameters, report.peak_bytes
    (64*N, 32, 48*N)
    """
    from graph_builder.analysis.profiling import Profile

    return Profile(own_model(model), feeds)


@at_users_line
def quantize(
    model: Source,
    to: str,
    *,
    feeds: Feeds = None,
    tolerance: float | None = None,
    skip: Collection[str] = (),
    target: str | None = None,
) -> ModelProto:
    """A new model in "int8", "int4" or "float16". Its inputs and outputs keep their names and types.

    `feeds` are sample inputs, which guide the choices. `tolerance` needs them, and bounds `compare`'s `relative` for
    each float output: the layers that hurt most keep a higher precision. `skip` names nodes, scopes or op types to
    leave alone. A model with nothing to quantize, or one that is quantized already, comes back as it is with a warning.
    Without feeds the outputs are measured on made-up inputs, and an error past 50% is warned of. `target` names the
    runtime that the model is for, which decides the form of the quantized layers.

    >>> import numpy as np
    >>> rng, g = np.random.default_rng(0), GraphBuilder()
    >>> _ = g.output(g.input("x", "float32", ("N", 64)) @ rng.normal(size=(64, 64)).astype(np.float32), "y")
    >>> feeds = {"x": rng.normal(size=(100, 64)).astype(np.float32)}
    >>> compare(g, quantize(g, "int8", feeds=feeds), feeds).outputs["y"].relative < 0.02
    True
    """
    from graph_builder.quantization import pipeline
    from graph_builder.quantization.request import Request

    own = own_model(model)
    chosen = chosen_target(own, target)
    quantized, _ = pipeline.quantize(own, Request(to, feeds, tolerance, skip, chosen or find_target(None)))
    return to_proto(legalized(quantized, chosen))


@at_users_line
def to_code(model: Source) -> str:
    """Python source that defines `build()`, which returns a builder for an equivalent model. All weights are inline.

    >>> g = GraphBuilder()
    >>> _ = g.output(-g.input("x", "float32", ("N",)), "y")
    >>> "def build(" in to_code(g)
    True
    """
    from graph_builder.show.code import to_code

    return to_code(own_model(model))[0]
