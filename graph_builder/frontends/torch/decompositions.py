"""Converts a call that has no converter, through torch's decomposition into other calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from graph_builder.dims import Condition, Truth
from graph_builder.dsl.var import Var
from graph_builder.emit.error_context import reason_of
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.frontends.torch.aliases import Alias, flattened, values_of
from graph_builder.frontends.torch.arguments import parameters_of, run_on_examples, split
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.registry import COMPOSITE, Operator, is_composite
from graph_builder.frontends.torch.tracing.tracer import ConvertCall, Tracer


class _Decomposition(Tracer):
    is_meta = False  # whether the examples have no data

    def example(self, op: Operator, arguments: list[Any]) -> Any:
        if self.is_meta:
            pairs = zip(parameters_of(op), arguments, strict=True)
            arguments = [torch.device("meta") if each.name == "device" else item for each, item in pairs]
        return run_on_examples(op, arguments)

    def constant(self, tensor: Any) -> Alias:
        return Alias(self.conversion.constant(tensor), tensor.to("meta") if self.is_meta else tensor)

    def on_guard(self, condition: Condition) -> None:
        self.on_assertion(condition, "")

    def on_assertion(self, holds: Truth | Var, path: str) -> None:
        reason = holds if isinstance(holds, Condition) else "a condition on the data"
        self.conversion.checks.add(holds, f"{self.conversion.decomposing[0]} needs {reason}")


def _decompositions(op: Operator) -> Iterator[Callable[..., Any]]:
    """The kernel that torch itself runs comes first, if it is made of other calls. It may not take free sizes."""
    if is_composite(op):
        yield lambda *args, **kwargs: op._op_dk(COMPOSITE, *args, **kwargs)
    in_python = op.py_kernels.get(COMPOSITE), torch._decomp.decomposition_table.get(op), getattr(op, "impl_aten", None)
    yield from dict.fromkeys(filter(None, in_python))


def decomposed(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, convert_call: ConvertCall
) -> Any:
    """The values of the results, or NotImplemented if torch has no decomposition."""
    if op in conversion.decomposing:
        return NotImplemented
    examples = flattened([example, [each.example for each in flattened(arguments) if type(each) is Alias]])
    failure = None
    for decomposition in _decompositions(op):
        tracer, checks = _Decomposition(conversion, convert_call), dict(conversion.checks.pending)
        tracer.is_meta = any(isinstance(each, torch.Tensor) and each.is_meta for each in examples)
        args, kwargs = split(op, tracer.proxies(arguments))
        conversion.decomposing.append(op)
        try:
            if (results := tracer.run(decomposition, *args, **kwargs)) is not NotImplemented:
                return values_of(tracer.tracked(results))
        except Exception as error:  # torch's code raises all kinds for what it cannot do with proxies
            failure = tracer.guards.refusal or error
        finally:
            conversion.decomposing.pop()
        conversion.checks.pending = checks
    if failure is None:
        return NotImplemented
    reason = reason_of(failure) if isinstance(failure, GraphBuilderError) else str(failure).partition("\n")[0]
    raise UnsupportedError(f"torch's decomposition of it fails: {reason:.300}") from failure
