"""A pattern is a Python function that is called once with stand-ins, which record the operators applied to them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from graph_builder.errors import RewriteError, suggestion
from graph_builder.schemas import canonical_domain, find_schema, history, newest_opset
from graph_builder.types import elem_type_of

REVERSED = "reversed axes"  # the `perm` of `x.T`, at any rank
_REST = "**"
_SAME_NAMES = "add sqrt exp log tanh sinh cosh sin cos tan floor ceil sign reciprocal equal less greater"
_UFUNCS = {
    **{name: name.title() for name in _SAME_NAMES.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "rint": "Round",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "matmul": "MatMul",
    "negative": "Neg",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
}


def traced(op_type: str, *args: Any, **keywords: Any) -> Any:
    """A call with one result. Unlike `gb.op` it needs no schema, so the installed onnx may lack the op."""
    return Term._trace_call("", op_type, args, {**keywords, "outputs": 1})


def _operator(op_type: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: traced(op_type, *(args[::-1] if reflected else args))


def _reduction(op_type: str) -> Callable[..., Any]:
    def method(x: Term, axis: Any = None, *, keepdims: Any = False) -> Any:
        result = traced(op_type, x, axes=axis, keepdims=keepdims)
        result.call.may_guard_nan = op_type in ("ReduceMax", "ReduceMin")
        return result

    return method


class Term:
    """Stands for a value while a pattern is recorded."""

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __and__, __or__, __xor__, __invert__ = _operator("And"), _operator("Or"), _operator("Xor"), _operator("Not")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __eq__ = _operator("Equal")
    __hash__ = object.__hash__
    __neg__, __abs__ = _operator("Neg"), _operator("Abs")
    sum, mean, max, min, prod = map(_reduction, ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        if min is None or max is None:
            return traced("Min", self, max) if min is None else traced("Max", self, min)
        return traced("Clip", self, min, max)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def _refuse(self, *args: Any) -> NoReturn:
        raise RewriteError("indexing, // and % are each not one operator. Write the pattern with gb.op.")

    __getitem__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse

    def __iter__(self) -> Iterator[Term]:
        raise RewriteError("this call of the pattern has one result. Ask for more with outputs=.")

    def __bool__(self) -> bool:
        raise RewriteError("a pattern cannot branch on its parameters. Write conditions in when=.")

    @property
    def T(self) -> Any:  # noqa: N802
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        return self._trace_call("", "Transpose", [self], {"perm": axes[0] if len(axes) == 1 else axes or REVERSED})

    def astype(self, dtype: Any) -> Any:
        to = dtype if isinstance(dtype, Term) else elem_type_of(dtype)
        return self._trace_call("", "Cast", [self], {"to": to})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or kwargs:
            raise RewriteError(f"numpy.{ufunc.__name__} is not one operator. Write the pattern with gb.op.")
        return self._trace_call("", _UFUNCS[ufunc.__name__], inputs, {})

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        name = function.__name__
        if name == "where":
            return self._trace_call("", "Where", args, {})
        if name == "concatenate":
            return self._trace_call("", "Concat", args[0], {"axis": args[1] if args[1:] else kwargs.get("axis", 0)})
        if name not in vars(Term):
            raise RewriteError(f"numpy.{name} is not one operator. Write the pattern with gb.op.")
        return getattr(Term, name)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RewriteError(f"a pattern cannot use .{name}. Write operators with gb.op, and conditions in when=.")

    @staticmethod
    def _trace_call(domain: str, op_type: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        keywords = dict(keywords)
        domain = canonical_domain(keywords.pop("domain", domain))
        count = keywords.pop("outputs", keywords.get("num_outputs"))
        if not isinstance(count, int):
            newest = find_schema(domain, op_type, newest_opset())
            count = max(newest.min_outputs, 1) if newest else 1
        for name in sorted(keywords.keys() - {_REST}):
            known = {each for old in history(domain, op_type) for each in (*old.attributes, *old.positions)}
            if known and name not in known:
                raise RewriteError(f"{op_type} has no attribute {name!r}.{suggestion(name, known)}")
        if op_type == "Cast" and isinstance(keywords.get("to"), str):
            keywords["to"] = elem_type_of(keywords["to"])
        is_variadic = bool(args) and type(args[-1]) is Variable and args[-1].kind == inspect.Parameter.VAR_POSITIONAL
        call = Call(domain, op_type, tuple(args), keywords, keywords.pop(_REST, None), is_variadic)
        return Output(call, 0) if count == 1 else tuple(Output(call, index) for index in range(count))


@dataclass(eq=False)
class Variable(Term):
    name: str
    kind: Any  # of the Python parameter
    optional: bool  # it has a default, so it also matches an omitted input


@dataclass(eq=False)
class Call:
    domain: str
    op_type: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    rest: Variable | None  # takes the attributes that the pattern does not name
    is_variadic: bool  # the last of `args` takes the remaining inputs
    may_guard_nan: bool = False  # it was written `x.max()` or `x.min()`

    def guard_nan(self) -> None:
        """Turns the reduction into what a Var of floats writes for it, which gives NaN if there is one."""
        (x,), where = self.args, self.keywords
        has_nan = traced("ReduceMax", traced("IsNaN", x).astype(np.uint8), **where).astype(bool)
        self.op_type, self.args, self.keywords = "Where", (has_nan, np.nan, traced(self.op_type, x, **where)), {}

    def calls(self) -> list[Call]:
        return [arg.call for arg in (*self.args, *self.keywords.values()) if isinstance(arg, Output)]


@dataclass(eq=False)
class Output(Term):
    call: Call
    index: int


def record(function: Callable[..., Any]) -> list[Pattern]:
    """A pattern for each way in which models spell the function."""
    plain = Pattern(function)
    return [plain, Pattern(function, guard_nan=True)] if any(call.may_guard_nan for call in plain.calls) else [plain]


class Pattern:
    def __init__(self, function: Callable[..., Any], guard_nan: bool = False) -> None:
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
                _REST if each.kind == kinds.VAR_KEYWORD else each.name: each
                for each in self.variables
                if each.kind > kinds.VAR_POSITIONAL
            },
        )
        self.outputs: tuple[Output, ...] = tuple(results) if isinstance(results, (tuple, list)) else (results,)
        if not self.outputs or not all(isinstance(output, Output) for output in self.outputs):
            raise RewriteError("a pattern must return the result of an operator, or a tuple of such results.")
        self.calls = calls = list(dict.fromkeys(output.call for output in self.outputs))
        for call in calls:
            if guard_nan and call.may_guard_nan:
                call.guard_nan()
            calls += [inner for inner in dict.fromkeys(call.calls()) if inner not in calls]
        self.root = calls[0]
        self.feeding = frozenset(call.op_type for call in self.root.calls())  # what must compute the root's inputs
        used = {id(arg) for call in calls for arg in (*call.args, *call.keywords.values(), call.rest)}
        for variable in self.variables:
            if id(variable) not in used and not variable.optional:
                raise RewriteError(f"the pattern does not use its parameter {variable.name!r}.")
