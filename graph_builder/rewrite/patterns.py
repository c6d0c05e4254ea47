"""A pattern is a Python function that is traced once, with symbolic arguments that record the calls on them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graph_builder.errors import RewriteError
from graph_builder.ir.value import Value
from graph_builder.rewrite.numpy_patterns import plain_step
from graph_builder.rewrite.terms import REST, Output, Step, Term, Variable
from graph_builder.schemas import operator_names


def traced(op_type: str, *args: Any, **keywords: Any) -> Any:
    """A call with one result. Unlike `gb.op` it needs no schema, so the installed onnx may lack the op."""
    return Term._trace_call("", op_type, args, {**keywords, "outputs": 1})


class Pattern:
    """A traced pattern. A NumPy call in it matches whatever it emits on Vars, or if `plain` only a single operator."""

    def __init__(self, function: Callable[..., Any], plain: bool = False) -> None:
        if not callable(function):
            raise RewriteError(f"a pattern is a function, such as `lambda x: -(-x)`, not {function!r:.60}.")
        self.variables = [
            Variable(parameter.name, parameter.kind, parameter.default is not parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
        ]
        kinds = inspect.Parameter
        results = function(
            *(each for each in self.variables if each.kind <= kinds.VAR_POSITIONAL),
            **{
                REST if each.kind == kinds.VAR_KEYWORD else each.name: each
                for each in self.variables
                if each.kind > kinds.VAR_POSITIONAL
            },
        )
        self.outputs: tuple[Output, ...] = tuple(results) if isinstance(results, (tuple, list)) else (results,)
        if not self.outputs or not all(isinstance(output, Output) for output in self.outputs):
            raise RewriteError(
                "a pattern must return the result of an operator, or a tuple of such results. Conditions go in when=."
            )
        self.steps = steps = list(dict.fromkeys(output.step for output in self.outputs))
        for step in steps:
            _as_single_operator(step, only=plain)
            steps += [inner for inner in dict.fromkeys(step.steps()) if inner not in steps]
        self.root = root = steps[0]
        self.title = root.op_type or (root.call.name if root.call else "")
        self.endings = operator_names("") if root.call else (root.op_type,)  # the ops that its root may have
        # The ops that must produce the root's inputs.
        self.feeding = frozenset(step.op_type for step in root.steps() if not step.call and not root.call)
        used = {id(arg) for step in steps for arg in (*step.args, *step.keywords.values(), step.rest)}
        for variable in self.variables:
            if id(variable) not in used and not variable.optional:
                raise RewriteError(f"the pattern does not use its parameter {variable.name!r}.")

    def results(self, bindings: Mapping[Any, Any]) -> list[Value]:
        """The values that a match binds to the pattern's outputs."""
        return [bindings.get(output) or bindings[output.step].outputs[output.index] for output in self.outputs]


def _as_single_operator(step: Step, only: bool) -> None:
    plain = plain_step(step.call) if step.call else None
    if plain is not None:
        vars(step).update(vars(plain), call=None if only else step.call)
    assert step.op_type or not only, f"{step.call} is not one operator"
