"""torch's higher-order operators. Each subgraph arrives as a function from `Alias` and `Number` to the same."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from graph_builder.dsl import control
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aliases import Alias, Number, examples_of, flattened, values_of
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.scalars import as_number

Subgraph = Callable[..., Any]


def _tracked(values: Sequence[Any], examples: Sequence[Any]) -> list[Any]:
    return [
        Alias(value, each) if isinstance(each, torch.Tensor) else as_number(value, each)
        for value, each in zip(values, examples, strict=True)
    ]


def _body(conversion: Conversion, subgraph: Subgraph, examples: Sequence[Any], captured: Sequence[Any]) -> Subgraph:
    """A function of Vars, whose checks stay inside. What it captures is read now, outside."""
    outer = [Alias(each.read(), each.example) if type(each) is Alias else each for each in captured]

    def body(*values: Any) -> list[Any]:
        with conversion.checks.of_subgraph():
            results = flattened(values_of(subgraph(*_tracked(values, examples), *outer)))
            return conversion.checks.guarded([_as_operand(conversion, each) for each in results])

    return body


def _as_operand(conversion: Conversion, value: Any) -> Any:
    return value if hasattr(value, "dtype") else conversion.g.constant(value)


def _cond(conversion: Conversion, example: Any, holds: Any, then: Subgraph, otherwise: Subgraph, operands: Any) -> Any:
    branches = (_body(conversion, each, (), operands) for each in (then, otherwise))
    truth = values_of(holds)
    truth = conversion.g.constant(truth) if type(holds) is Number and not isinstance(truth, Var) else truth
    return _tracked(control.cond(truth, *branches), flattened(example))


def _while_loop(conversion: Conversion, example: Any, test: Subgraph, step: Subgraph, init: Any, captured: Any) -> Any:
    goes_on, body = (_body(conversion, each, examples_of(init), captured) for each in (test, step))
    start = [_as_operand(conversion, each) for each in values_of(init)]
    return _tracked(control.while_loop(lambda carry: goes_on(*carry)[0], lambda carry: body(*carry), start), example)


def _scan(conversion: Conversion, example: Any, step: Subgraph, init: Any, xs: Any, captured: Any) -> Any:
    rows = [each.new_empty(each.shape[1:]) for each in examples_of(xs)]
    body = _body(conversion, step, [*examples_of(init), *rows], captured)

    def carried_and_stacked(carry: list[Var], row: list[Var]) -> tuple[list[Var], list[Var]]:
        results = body(*carry, *row)
        return results[: len(init)], results[len(init) :]

    last, stacked = control.scan(carried_and_stacked, list(values_of(init)), list(values_of(xs)))
    return _tracked([*last, *stacked], example)


def _map(conversion: Conversion, example: Any, step: Subgraph, xs: Any, captured: Any) -> Any:
    return _scan(conversion, example, step, [], xs, captured)


def _inlined(conversion: Conversion, example: Any, *args: Any, **_hints: Any) -> Any:
    """A region in another mode of autograd or autocast. The calls inside have their dtypes already."""
    at = next(index for index, each in enumerate(args) if callable(each))
    return args[at](*args[at + 1 :])


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    **dict.fromkeys(
        ["wrap", "wrap_with_autocast", "wrap_with_set_grad_enabled", "tag_activation_checkpoint"], _inlined
    ),
}
