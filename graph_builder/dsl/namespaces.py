"""`g.op`, `g.ml`, `g.domain(...)`, `gb.op` and `gb.ml`: objects whose attributes are the operators of a domain."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from graph_builder.dsl.calls import call, has_vars
from graph_builder.dsl.nested import vars_in
from graph_builder.dsl.operator_help import documentation, signature
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import add_named_initializer
from graph_builder.emit.opsets.versions import check_operator
from graph_builder.errors import (
    GraphBuilderError,
    GraphError,
    SignatureError,
    at_users_line,
    drop_our_frames,
    methods_at_users_line,
)
from graph_builder.schemas import ML_DOMAIN, history, operator_names


def find_emitter(args: Iterable[Any], what: str) -> Emitter:
    """The emitter of the first Var among the arguments, at any depth."""
    for arg in args:
        if found := vars_in(arg):
            return found[0]._emitter
    raise GraphError(f"{what} has no Var among its arguments, so it cannot tell which builder is meant.")


@methods_at_users_line()
class Operators:
    """The operators of one domain. Given a Var or a Dim, a call returns Vars; given names and literals, names.

    `gb.op` and `gb.ml` always return Vars. `dir()` lists the operators, and `help(g.op.Softmax)` describes one.

    >>> import numpy as np, graph_builder as gb
    >>> g = gb.GraphBuilder()
    >>> x = g.input("x", np.float32, ("batch", 4))
    >>> gb.op.ReduceMax(x, axes=[1]).shape
    (batch, 1)
    >>> g.op.Softmax("x", axis=1, outputs=["y"])
    'y'
    """

    def __init__(self, emitter: Emitter | None, domain: str = "", by_var: bool = False, builder: Any = None) -> None:
        self._emitter, self._domain, self._by_var = emitter, domain, by_var
        self.builder = builder

    @property
    def opset(self) -> int | None:
        return self._emitter.inference.opset(self._domain) if self._emitter else None

    def __call__(self, builder: Any) -> Operators:
        """These operators for one builder, for calls that have nothing but literals."""
        if not isinstance(getattr(builder, "_emitter", None), Emitter):
            raise SignatureError(f"this takes a builder, as in gb.op(g).Range(0, 3, 1), not {builder!r:.60}.")
        return Operators(builder._emitter, self._domain, by_var=True)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if not (self._emitter and (self._domain, op_type, "") in self._emitter.model.functions):
            check_operator(self._domain, op_type)
        function = self._bound(op_type) if self._emitter else self._unbound(op_type)
        function.__name__ = function.__qualname__ = op_type
        if history(self._domain, op_type):
            function.__doc__ = documentation(self._domain, op_type)
            function.__signature__ = signature(self._domain, op_type)  # type: ignore[attr-defined]
        setattr(self, op_type, function)
        return function

    def _bound(self, op_type: str) -> Callable[..., Any]:
        emitter, domain, always = self._emitter, self._domain, self._by_var
        assert emitter is not None
        gives_indices = op_type == "MaxPool"  # calls by name get the indices too, as in onnx-array-api

        def operator(*args: Any, **keywords: Any) -> Any:
            by_var = always or has_vars(args) or (has_vars(keywords.values()) if keywords else False)
            if gives_indices and not by_var and emitter.opset >= 8 and keywords.get("outputs") is None:
                keywords["outputs"] = 2
            try:
                return call(emitter, domain, op_type, args, keywords, by_var)
            except GraphBuilderError as error:
                drop_our_frames(error)
                raise

        return operator

    def _unbound(self, op_type: str) -> Callable[..., Any]:
        domain = self._domain

        @at_users_line
        def operator(*args: Any, **keywords: Any) -> Any:
            if args and type(args[0]) is Var:
                return call(args[0]._emitter, domain, op_type, args, keywords, True)
            for arg in (*args, *keywords.values()):
                if trace := getattr(type(arg), "_trace_call", None):  # a rule's pattern is being traced
                    return trace(domain, op_type, args, keywords)
            try:
                emitter = find_emitter([args, keywords], op_type)
            except GraphError as error:
                raise GraphError(f"{error} Call it as gb.op(g).{op_type}(...).") from None
            return call(emitter, domain, op_type, args, keywords, True)

        return operator

    def make_node(self, op_type: str, *inputs: Any, **keywords: Any) -> Any:
        """Calls the operator of this name."""
        known = Operators(self._emitter, keywords.pop("domain", self._domain), self._by_var)
        return (known._bound if self._emitter else known._unbound)(op_type)(*inputs, **keywords)

    def Initializer(self, init: Any, name: str | None = None) -> Any:  # noqa: N802
        """Stores an array or a `TensorProto`, and returns its name."""
        if self._emitter is None:
            raise GraphError("an initializer needs a builder. Use g.constant(...).")
        value = add_named_initializer(self._emitter, init, name or getattr(init, "name", ""), exists=True)
        return Var(self._emitter, value) if self._by_var else value.name

    def __dir__(self) -> list[str]:
        functions = self._emitter.model.functions if self._emitter else {}
        local = [name for domain, name, _ in functions if domain == self._domain]
        return sorted({*super().__dir__(), *operator_names(self._domain), *local})

    def __repr__(self) -> str:
        return f"<the operators of {self._domain or 'ai.onnx'}>"


op: Any = Operators(None, by_var=True)
ml: Any = Operators(None, ML_DOMAIN, by_var=True)
