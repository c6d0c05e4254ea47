"""Instruments a copy of a function: every load, call and operator goes through a hook, which may replace its
value. The copy shares the function's globals and closure, and nobody else ever runs it.

It works on bytecode, since code that was typed at a prompt has no source, and a file may have changed since its import.
"""

import dis
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from graph_builder.errors import UnsupportedError
from graph_builder.tracing.bytecode import Instruction, assembled, instructions

_VERSION, _NEWEST = sys.version_info[:2], (3, 14)
# How many values these leave on the stack.
_LOADS = {
    **dict.fromkeys("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW STORE_FAST_LOAD_FAST LOAD_DEREF LOAD_NAME".split(), 1),
    **dict.fromkeys("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW".split(), 2),
}
# The hook for the operand on top of the stack.
_ON_TOP = {
    "GET_ITER": "iterable",
    "STORE_ATTR": "owner",
    **dict.fromkeys(["SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL"], "manager"),
}
_CALLS = frozenset("CALL CALL_KW CALL_FUNCTION CALL_FUNCTION_KW CALL_FUNCTION_EX CALL_METHOD".split())
_BEFORE_CALLS = frozenset(["KW_NAMES", "PRECALL"])  # nothing may come between these and their call


_BINARY = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "@": "matmul",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "lshift",
    ">>": "rshift",
}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_ALL_AND_ANY = (3, 4)  # 3.14 writes their loops out if a name is one of these constants, so it is shown another
_TO_BOOL = 16  # from 3.13 on, a comparison with this flag also takes the truth of its result


def _instruction_for(statement: str) -> Instruction:
    """The instruction with which this version of Python first computes something in a statement."""
    listed = instructions(compile(statement, "", "exec")).values()
    return next(each for each in listed if each.name not in ("RESUME", "LOAD_NAME"))


# By instruction, the name of the operator and the number of its operands.
_OPERATORS = {
    _instruction_for(statement)[:2]: (name, count)
    for statement, name, count in [
        *((f"a {symbol} b", name, 2) for symbol, name in _BINARY.items()),
        *((f"a {symbol}= b", f"i{name}", 2) for symbol, name in _BINARY.items()),
        ("a[b]", "getitem", 2),
        ("a[b] = c", "setitem", 3),
        ("-a", "neg", 1),
        ("+a", "pos", 1),
        ("~a", "invert", 1),
    ]
}
_NAMES = [*(name for name, _ in _OPERATORS.values()), *_COMPARISONS.values()]


class Hooks(NamedTuple):
    """Each takes an object, and returns the one that the code goes on with."""

    value: Callable[[Any], Any]  # what was just loaded or computed
    callee: Callable[[Any], Any]  # what is about to be called
    owner: Callable[[Any], Any]  # whose attribute is about to be read or set
    iterable: Callable[[Any], Any]  # what a loop is about to go over
    manager: Callable[[Any], Any]  # what `with` is about to enter


class _Subscriptable:
    """A hook is applied as `hook[x]`, whose bytecode is the same in all versions, unlike a call's."""

    def __init__(self, hook: Callable[[object], object]) -> None:
        self._hook = hook

    def __getitem__(self, item: object) -> object:
        return self._hook(item)


class Instrumenter:
    def __init__(self) -> None:
        self._constants: tuple[_Subscriptable, ...] = ()
        # Equal code objects can differ in their file.
        self._copies: WeakKeyDictionary[CodeType, dict[str, CodeType]] = WeakKeyDictionary()

    def connect(self, hooks: Hooks, operate: Callable[[str, tuple[object, ...]], object]) -> None:
        """`operate` does the work of every operator. It gets a name, such as "iadd" or "getitem", and the operands."""
        functions: list[Callable[[Any], Any]] = [*hooks, *(partial(operate, name) for name in _NAMES)]
        self._constants = tuple(map(_Subscriptable, functions))

    def copy(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        if code.co_consts and code.co_consts[-1] is self._constants[-1]:  # it was defined within a copy
            return function
        by_file = self._copies.setdefault(code, {})
        if code.co_filename not in by_file:
            by_file[code.co_filename] = self._hooked(code)
        copy = FunctionType(
            by_file[code.co_filename], function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        return copy

    def _hooked(self, code: CodeType) -> CodeType:
        if _VERSION > _NEWEST or sys.implementation.name != "cpython":
            raise UnsupportedError("gb.trace reads the bytecode of CPython 3.10 to {}.{}.".format(*_NEWEST))
        inner = [self._hooked(each) if isinstance(each, CodeType) else each for each in code.co_consts]
        numbers = {name: index for index, name in enumerate([*Hooks._fields, *_NAMES], len(inner))}
        old = instructions(code)
        writer = _Writer(list(old.values()), numbers)
        groups = {offset: writer.group(index) for index, offset in enumerate(old)}
        return assembled(code, groups, co_consts=(*inner, *self._constants), co_stacksize=code.co_stacksize + 3)


class _Writer:
    """Gives each instruction of one code object with the hooks around it."""

    _SUBSCRIPT, _ATTRIBUTE, _TRUTH = _instruction_for("a[b]"), _instruction_for("a.b"), _instruction_for("not a")

    def __init__(self, old: Sequence[Instruction], hooks: dict[str, int]) -> None:
        self._old, self._hooks = old, hooks

    def group(self, index: int) -> Sequence[Instruction]:
        this = self._old[index]
        name, value = this.name, self._applied("value")
        if name in _LOADS:
            return [this, *(each for depth in range(_LOADS[name]) for each in self._applied("value", depth + 1))]
        if name == "LOAD_GLOBAL":  # with the flag, it is the start of a callee, which has its own hook
            return [this] if _VERSION >= (3, 11) and this.arg & 1 else [this, *value]
        if name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            return self._attribute(this)
        if name == "LOAD_COMMON_CONSTANT" and this.arg in _ALL_AND_ANY:
            return [Instruction("LOAD_CONST", self._hooks["value"])]
        if this[:2] in _OPERATORS:
            return self._operator(*_OPERATORS[this[:2]])
        if name in ("BINARY_SLICE", "STORE_SLICE"):
            operator = self._operator("getitem", 2) if name == "BINARY_SLICE" else self._operator("setitem", 3)
            return [Instruction("BUILD_SLICE", 2), *operator]
        if name == "COMPARE_OP":
            symbol = dis.cmp_op[this.arg >> (5 if _VERSION >= (3, 13) else 4 if _VERSION == (3, 12) else 0)]
            takes_truth = _VERSION >= (3, 13) and this.arg & _TO_BOOL
            return [*self._operator(_COMPARISONS[symbol], 2), *([self._TRUTH] if takes_truth else [])]
        if name in _CALLS or name in _BEFORE_CALLS:
            plain = this._replace(name="CALL_FUNCTION") if name == "CALL_METHOD" else this
            return [*self._callee(index), plain, *(value if name in _CALLS else ())]
        return [*self._applied(_ON_TOP[name]), this] if name in _ON_TOP else [this]

    def _operator(self, name: str, count: int) -> list[Instruction]:
        call = [Instruction("BUILD_TUPLE", count), *self._applied(name)]
        return [*call, Instruction("POP_TOP")] if name == "setitem" else call

    def _attribute(self, this: Instruction) -> list[Instruction]:
        """A method is loaded as any attribute is, so that there is one callable to replace."""
        is_method = this.name == "LOAD_METHOD" or (_VERSION >= (3, 12) and this.arg & 1)
        if is_method:
            this = self._ATTRIBUTE._replace(arg=this.arg) if _VERSION < (3, 12) else this._replace(arg=this.arg - 1)
        group = [*(self._applied("owner") if this.name == "LOAD_ATTR" else ()), this, *self._applied("value")]
        if is_method and _VERSION >= (3, 11):  # the place of `self` stays empty
            group += [Instruction("PUSH_NULL"), *(_raised(2) if _VERSION < (3, 13) else ())]
        return group

    def _callee(self, index: int) -> list[Instruction]:
        if self._old[index - 1].name in _BEFORE_CALLS:
            return []
        last = next(at for at in range(index, index + 3) if self._old[at].name in _CALLS)
        call = self._old[last]
        depth = 1 - sum(each.effect for each in self._old[index : last + 1])
        if _VERSION == (3, 10):
            return self._applied("callee", depth - (call.name == "CALL_METHOD"))
        if _VERSION >= (3, 13):
            return self._applied("callee", depth)
        # Here the callee lies above the empty place, where a decorator has the thing that it decorates, which
        # comes later in the source.
        is_decorating = (call.name, call.arg) == ("CALL", 0) and call.lines[1] < self._old[index - 1].lines[0]
        return [] if is_decorating else self._applied("callee", depth - 1)

    def _applied(self, hook: str, depth: int = 1) -> list[Instruction]:
        """Replaces the value at this depth of the stack with what the hook gives for it."""
        call = [Instruction("LOAD_CONST", self._hooks[hook]), *_raised(2), self._SUBSCRIPT]
        back = Instruction("SWAP" if "SWAP" in dis.opmap else "ROT_N", depth)
        return call if depth == 1 else [*_raised(depth), *call, back]


def _raised(depth: int) -> list[Instruction]:
    """Brings the value at this depth to the top."""
    return [Instruction("SWAP", depth)] if "SWAP" in dis.opmap else [Instruction("ROT_N", depth)] * (depth - 1)
