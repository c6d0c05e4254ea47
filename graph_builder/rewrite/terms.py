"""The symbolic arguments that a pattern is called with. They record the calls that are made on them."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dsl.array_operators import ArrayOperators, PythonOperator
from graph_builder.dsl.var import Var
from graph_builder.errors import RewriteError, suggestion
from graph_builder.ops import Trait, registry
from graph_builder.schemas import canonical_domain, find_schema, history, newest_opset
from graph_builder.tree import leaves
from graph_builder.types import Type, elem_type_of

REST = "**"  # the keyword that a pattern's `**attributes` is passed under
_KNOWN_WHILE_WRITING = ("shape", "ndim", "size", "dtype")


class NumpyCall(NamedTuple):
    """A recorded call of a NumPy function or a Python operator, to be replayed with Vars in place of the terms."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    takes_operands: bool = False  # all its arguments are arrays, as those of an operator or a ufunc are

    def terms(self) -> list[Term]:
        """The terms among the arguments that stand for values, without duplicates."""
        return list({id(term): term for term in _terms_in([self.args, list(self.keywords.values())])}.values())


def _terms_in(item: object) -> Iterator[Term]:
    for leaf in leaves(item):
        if isinstance(leaf, Static):
            yield from leaf.call.terms()
        elif isinstance(leaf, Term):
            yield leaf


def _record(call: NumpyCall) -> Term:
    if call.takes_operands and all(isinstance(arg, Static) or not isinstance(arg, Term) for arg in call.args):
        return Static(call)
    return Output(Step("", "", tuple(call.terms()), {}, call=call), 0)


class Term(ArrayOperators["Term"]):
    """Stands for a value while a pattern is recorded. It has the operators and methods of a `Var`."""

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Term:
        return _record(NumpyCall(op.name, op.function, operands, {}, takes_operands=True))

    def __getitem__(self, key: object) -> Term:
        return _record(NumpyCall("getitem", operator.getitem, (self, key), {}, takes_operands=isinstance(self, Static)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Term:
        is_plain = method == "__call__" and not keywords
        return _record(NumpyCall(ufunc.__name__, getattr(ufunc, method), inputs, keywords, is_plain))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Sequence[Any], keywords: Any) -> Term:
        return _record(NumpyCall(function.__name__, function, tuple(args), keywords))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _KNOWN_WHILE_WRITING:
            return Static(NumpyCall(name, operator.attrgetter(name), (self,), {}))
        if name in ("mT", "real", "imag"):
            return _record(NumpyCall(name, operator.attrgetter(name), (self,), {}))
        if not inspect.isfunction(getattr(Var, name, None)):
            raise RewriteError(f"a pattern cannot use .{name}. Write operators with gb.op, and conditions in when=.")
        return lambda *args, **keywords: _record(NumpyCall(name, getattr(Var, name), (self, *args), keywords))

    @property
    def T(self) -> Term:  # noqa: N802
        return self.transpose()

    def transpose(self, *axes: Any) -> Term:
        return _record(NumpyCall("transpose", np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {}))

    def __iter__(self) -> Iterator[Term]:
        raise RewriteError("this call of the pattern has one result. Ask gb.op for more with outputs=.")

    def __bool__(self) -> bool:
        raise RewriteError("a pattern cannot branch on its parameters. Write conditions in when=.")

    @staticmethod
    def _trace_call(domain: str, op_type: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Records a call of `gb.op` that has a term among its arguments."""
        keywords = dict(keywords)
        domain = canonical_domain(keywords.pop("domain", domain))
        count = keywords.pop("outputs", keywords.get("num_outputs"))
        if not isinstance(count, int):
            newest = find_schema(domain, op_type, newest_opset())
            count = max(newest.min_outputs, 1) if newest else 1
        for name in sorted(keywords.keys() - {REST}):
            known = {each for old in history(domain, op_type) for each in (*old.attributes, *old.positions)}
            if known and name not in known:
                raise RewriteError(f"{op_type} has no attribute {name!r}.{suggestion(name, known)}")
        if any(isinstance(arg, Static) for arg in (*args, *keywords.values())):
            raise RewriteError(f"{op_type} cannot take a shape or a dtype in a pattern. Write conditions in when=.")
        if op_type == "Cast" and isinstance(keywords.get("to"), str):
            keywords["to"] = elem_type_of(keywords["to"])
        step = Step(domain, op_type, tuple(args), keywords, keywords.pop(REST, None))
        return Output(step, 0) if count == 1 else tuple(Output(step, index) for index in range(count))


@dataclass(eq=False)
class Variable(Term):
    name: str
    kind: Any  # the kind of the Python parameter
    optional: bool  # it has a default, so it also matches an omitted input


@dataclass(eq=False)
class Static(Term):
    """A property of a Var that is known at build time, such as `x.shape[0] // 2`."""

    call: NumpyCall


@dataclass(eq=False)
class Step:
    """One node of a pattern. With a `call`, it also matches the subgraph that this NumPy call emits."""

    domain: str
    op_type: str  # "" if only its NumPy call identifies it
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    rest: Variable | None = None  # takes the attributes that the pattern does not name
    call: NumpyCall | None = None
    is_variadic: bool = field(init=False)  # the last of `args` takes the remaining inputs

    def __post_init__(self) -> None:
        last = self.args[-1] if self.args else None
        self.is_variadic = type(last) is Variable and last.kind == inspect.Parameter.VAR_POSITIONAL

    @cached_property
    def commutes(self) -> bool:
        return bool(registry.operator(self.domain, self.op_type).traits & Trait.COMMUTATIVE.value)

    def steps(self) -> list[Step]:
        """The steps that compute its arguments."""
        return [arg.step for arg in (*self.args, *self.keywords.values()) if isinstance(arg, Output)]


@dataclass(eq=False)
class Output(Term):
    step: Step
    index: int


class Typed(NamedTuple):
    """A term that matches only a value of one type: the one that the surrounding pattern was expanded for."""

    term: Term
    type: Type
