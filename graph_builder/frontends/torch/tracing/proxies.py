"""Proxies: tensors without data, and symbolic numbers, on which torch's Python and C++ code can run."""

from __future__ import annotations

import linecache
import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import torch

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch import scalars
from graph_builder.frontends.torch.aliases import Alias, Number, examples_of, flattened
from graph_builder.frontends.torch.conversion import NOT_USERS
from graph_builder.ir.origin import Author, Origin

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def has_symbols(item: Any) -> bool:
    return any(isinstance(each, SYMBOLIC) for each in flattened(item))


class TraceError(UnsupportedError):
    """Why a trace stops, and the globals of the user's file in which it does."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.origin, self.namespace = users_origin(), users_frame().f_globals


class SymbolicNumberError(TraceError):
    """Python needs the value of a number that is known only when the model runs."""


def users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(NOT_USERS):
        frame = frame.f_back
    return frame


def users_origin() -> Origin:
    frame = users_frame()
    return Origin(Author.VARS, frame.f_code, frame.f_lasti)


def _is_assertion(frame: FrameType) -> bool:
    """Whether it is at an `assert`, or at an `if` that only raises."""
    line, following = (linecache.getline(frame.f_code.co_filename, frame.f_lineno + n).strip() for n in (0, 1))
    return line.startswith("assert ") or (line.startswith("if ") and following.startswith("raise "))


class Guards:
    """Receives what code asks about symbolic numbers, and what it asserts."""

    def __init__(self, like: Var, on_guard: Callable[[Condition], None], on_assertion: Callable[[Any], None]) -> None:
        self.like, self.on_guard, self.on_assertion = like, on_guard, on_assertion
        self.refusal: TraceError | None = None

    def refuse(self, reason: str, kind: type[TraceError] = TraceError) -> NoReturn:
        """The error is kept, since the code that it passes through may catch it."""
        self.refusal = self.refusal or kind(reason)
        raise self.refusal

    def on_branch_by_data(self, taken: Condition | Var) -> None:
        """Only an assertion can be followed, which the model then makes too."""
        if not _is_assertion(users_frame()):
            self.refuse("a branch of Python depends on the data. Use torch.cond or torch.where.")
        self.on_assertion((taken, ""))


class Proxy(torch.Tensor):  # type: ignore[misc]
    """Each call on it reaches the tracer, and so does a question about its strides."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    alias: Alias
    guards: Guards

    @staticmethod
    def __new__(cls: type, alias: Alias, guards: Guards) -> Proxy:
        example = alias.example
        sizes = [
            size if type(size) is int else torch.SymInt(SymbolicNode(Number(size, hint), guards))
            for size, hint in zip(alias.read().shape, example.shape, strict=True)
        ]
        self: Proxy = torch.Tensor._make_wrapper_subclass(
            cls,
            sizes,
            [0] * len(sizes),
            dtype=example.dtype,
            device="cpu" if example.is_meta else example.device,
            dispatch_sizes_strides_policy="strides",
            storage_size=0,
        )
        self.alias, self.guards = alias, guards
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """After its trace, one that a cache has kept stands for its example."""
        args, kwargs = torch.utils._pytree.tree_map_only(Proxy, lambda each: each.alias.example, (args, kwargs or {}))
        return op(*args, **kwargs)

    def become(self, alias: Alias) -> None:
        """For a call that changes a tensor's shape in place."""
        self.alias = alias
        torch.Tensor.data.__set__(self, Proxy(alias, self.guards))

    def __repr__(self) -> str:
        return f"a traced {self.dtype}{list(self.shape)}"


def _method(function: Any) -> Callable[..., SymbolicNode]:
    def method(self: SymbolicNode, *others: Any) -> SymbolicNode:
        args = [self.number, *(each.number if isinstance(each, SymbolicNode) else each for each in others)]
        args = [each for each in args if each is not None]
        example = function(*examples_of(args))
        is_constant = not any(type(each) is Number for each in args)
        result = self.wrap(example if is_constant else scalars.apply(function, args, self.guards.like, example))
        result.is_of_sizes = all(getattr(each, "is_of_sizes", True) for each in (self, *others))
        return result

    return method


class SymbolicNode:
    """What stands behind a SymInt, a SymFloat or a SymBool. torch's own holds a sympy expression, and ours a size."""

    shape_env = expr = _hint = None  # torch then takes nothing to be known, but what `is_constant` tells

    def __init__(self, number: Any, guards: Guards) -> None:
        self.number, self.guards = number, guards
        self.hint = examples_of(number)
        # Whether the inputs' sizes decide it, though it may be computed in floats.
        self.is_of_sizes = self.is_constant() or (not isinstance(number.read(), Var) and self.has_hint())

    def wrap(self, number: Any) -> SymbolicNode:
        return SymbolicNode(number, self.guards)

    wrap_int = wrap_float = wrap_bool = wrap

    def is_int(self) -> bool:
        return type(self.hint) is int

    def is_float(self) -> bool:
        return type(self.hint) is float

    def is_bool(self) -> bool:
        return type(self.hint) is bool

    def is_constant(self) -> bool:
        return type(self.number) is not Number

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        """False for a size that the data decides. `x[mask] = y` then does not ask whether it is 1."""
        symbols: set[str] = getattr(self.is_constant() or self.number.read(), "symbols", set())
        return symbols <= emitter_of(self.guards.like).inference.symbols.declared

    def maybe_as_int(self) -> int | None:
        return self.hint if self.is_constant() else None

    def clone(self) -> SymbolicNode:
        return self

    def guard_bool(self, *_place: object) -> bool:
        """The example's answer. The model must then check that its inputs give the same."""
        if not self.is_constant():
            condition = self.number.read()
            taken = condition if self.hint else ~condition
            if self.is_of_sizes and (isinstance(taken, Var) or not self.has_hint()):
                self.guards.on_assertion((taken, ""))
            else:
                (self.guards.on_guard if isinstance(taken, Condition) else self.guards.on_branch_by_data)(taken)
        return bool(self.hint)

    def guard_int(self, *_place: object) -> Any:
        if not self.is_constant():
            reason = f"it needs a Python number, and {self} is known only when the model runs."
            self.guards.refuse(reason, SymbolicNumberError)
        return self.hint

    bool_ = guard_size_oblivious = guard_bool
    int_ = guard_float = guard_int

    def expect_true(self, path: str = "", _line: int = 0) -> bool:
        if self.hint and not self.is_constant():
            self.guards.on_assertion((self.number.read(), path))
        return bool(self.hint)

    def guard_or_false(self, *_place: object) -> bool:
        return self.is_constant() and bool(self.hint)

    def guard_or_true(self, *_place: object) -> bool:
        return not self.is_constant() or bool(self.hint)

    statically_known_true = guard_or_false

    add, sub, mul, mod, neg, pos, abs = map(
        _method, [operator.add, operator.sub, operator.mul, operator.mod, operator.neg, operator.pos, operator.abs]
    )
    eq, ne, lt, le, gt, ge = map(
        _method, [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
    )
    floordiv = int_floordiv = _method(operator.floordiv)
    truediv = int_truediv = float_truediv = _method(operator.truediv)
    pow = pow_by_natural = float_pow = _method(operator.pow)
    sym_and = and_ = bitwise_and = _method(operator.and_)
    sym_or = or_ = bitwise_or = _method(operator.or_)
    lshift, rshift = map(_method, [operator.lshift, operator.rshift])
    sym_not, sym_max, sym_min = map(_method, [operator.not_, max, min])
    floor, ceil, trunc, round = map(_method, [math.floor, math.ceil, math.trunc, round])
    sym_float, sym_int, sym_sqrt = map(_method, [torch.sym_float, torch.sym_int, torch._sym_sqrt])

    def __str__(self) -> str:
        value = self.number if self.is_constant() else self.number.read()
        return str(value) if isinstance(value, (int, float, Dim, Condition)) else "a number from the data"

    __repr__ = _graph_repr = str = __str__
