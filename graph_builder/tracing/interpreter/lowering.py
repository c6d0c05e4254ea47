"""Lowers CPython's bytecode to the register machine. All that depends on Python's version is here.

The depth of the stack is known at each instruction, so each slot becomes a register. An instruction that has no rule
here is refused when it is reached.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

import bytecode

from graph_builder.tracing import attributes, containers, text
from graph_builder.tracing.interpreter import exceptions, ir, operations, patterns
from graph_builder.tracing.interpreter.ir import HANDLED, RAISED, SCOPE, UNBOUND, Block, Instruction, Program
from graph_builder.tracing.operator_hooks import identical, iterable

_VERSION = sys.version_info[:2]
_FREE = "free "  # in front of the names of the closure, which a comprehension's variables may have too


class _Try(NamedTuple):
    """A range of instructions that has a handler."""

    target: int | None  # None in a handler of Python 3.10, whose exceptions first restore the one handled before
    depth: int
    pushes: int  # how many values the handler starts with


class _State(NamedTuple):
    """What is known where a block starts."""

    stack: tuple[bool, ...]  # whether each slot holds a value, and not the NULL beside a callee
    tries: tuple[_Try, ...]  # Python 3.10's stack of blocks


def lower(code: CodeType) -> Program:
    return _Lowering(code).program


class _Lowering:
    def __init__(self, code: CodeType) -> None:
        free = tuple(_FREE + name for name in code.co_freevars)
        names = [*dict.fromkeys([*code.co_varnames, *code.co_cellvars]), *free]
        self._variables = {name: register for register, name in enumerate(names, ir.FIRST_VARIABLE)}
        self._base = ir.FIRST_VARIABLE + len(names)
        self.program = Program(code, [name.removeprefix(_FREE) for name in names], self._base, [Block(0), Block(1)])
        self.source: list[Any] = []
        self.labels: dict[bytecode.Label, int] = {}
        self._table: list[Any] = []  # the entry of the exception table for each instruction
        self._decode(code.replace(co_freevars=free))
        self._starts = set(self.labels.values())
        self._blocks: dict[int, Block] = {}
        self._handlers: dict[tuple[_Try, ...], Block] = {}
        self._pending: list[tuple[Block, _State]] = []

        self.at, self.line, self.keywords = 0, code.co_firstlineno, ()
        self.stack: list[bool] = []
        self.tries: tuple[_Try, ...] = ()
        self.block = self.new_block()
        for name in code.co_cellvars if _VERSION == (3, 10) else ():
            _make_cell(self, name)
        self.end(ir.JUMP, targets=[self.block_at(0)])
        while self._pending:
            self._fill(*self._pending.pop())

    def _decode(self, code: CodeType) -> None:
        entry = None
        for item in bytecode.Bytecode.from_code(code, conserve_exception_block_stackdepth=True):
            if isinstance(item, bytecode.Instr):
                self.source.append(item)
                self._table.append(entry)
            elif isinstance(item, bytecode.Label):
                self.labels[item] = len(self.source)
            else:
                entry = item if isinstance(item, bytecode.TryBegin) else None

    def _fill(self, block: Block, state: _State) -> None:
        self.stack, self.tries, self.at = list(state.stack), state.tries, block.position
        tries = self._tries_here()
        block.handler = self._handler(tries)
        self.block = block
        while True:
            this = self.source[self.at]
            self.line = this.lineno or self.line
            self.lower(this.name, this.arg)
            if block.instructions and block.instructions[-1].kind in _ENDS:
                return
            self.at += 1
            if self.at in self._starts or self._tries_here() != tries:
                return self.end(ir.JUMP, targets=[self.block_at(self.at)])

    def lower(self, name: str, arg: Any = None) -> None:
        if name in _RULES:
            _RULES[name](self, arg)
        else:
            self.end(ir.RAISE, partial(operations.unknown_instruction, name))

    def _tries_here(self) -> tuple[_Try, ...]:
        if (entry := self._table[self.at]) is None:
            return self.tries
        return (_Try(self.labels[entry.target], entry.stack_depth, 1 + entry.push_lasti),)

    def _handler(self, tries: tuple[_Try, ...]) -> Block | None:
        """The block that puts an exception on the stack, as the handler's own code expects it."""
        if not tries or tries in self._handlers:
            return self._handlers.get(tries)
        (target, depth, pushes), outer = tries[-1], self._handler(tries[:-1])
        saved = self.stack, self.tries
        self.block = self._handlers[tries] = self.new_block(len(self.source) if target is None else target)
        self.block.handler, self.stack = outer, self.stack[:depth]
        if target is None:
            self.emit(ir.MOVE, None, [self._base + depth], [HANDLED])
            self.end(ir.RERAISE, inputs=[RAISED])
        else:
            if _VERSION == (3, 10):
                self.tries = (*tries[:-1], _Try(None, depth, 0))
                self.emit(ir.UNPACK, exceptions.as_triples, [RAISED, HANDLED], [HANDLED, *self.push(pushes)])
            else:
                self.emit(ir.MOVE, None, [RAISED], self.push(pushes)[-1:])
            self.emit(ir.CONSTANT, None, (), [RAISED])
            self.end(ir.JUMP, targets=[self.block_at(target)])
        self.stack, self.tries = saved
        return self._handlers[tries]

    def new_block(self, position: int = 0) -> Block:
        self.program.blocks.append(Block(len(self.program.blocks), position))
        return self.program.blocks[-1]

    def block_at(self, place: int | bytecode.Label) -> Block:
        """The block that starts there, with the stack as it is now. A jump to a jump goes straight on."""
        at = place if isinstance(place, int) else self.labels[place]
        for _ in range(8):  # an empty `while True` jumps to itself
            if (name := self.source[at].name) not in _JUMPS and name != "NOT_TAKEN":
                break
            at = self.labels[self.source[at].arg] if name in _JUMPS else at + 1
        if at not in self._blocks:
            self._starts.add(at)
            self._blocks[at] = self.new_block(at)
            self._pending.append((self._blocks[at], _State(tuple(self.stack), self.tries)))
        return self._blocks[at]

    def following(self) -> Block:
        return self.block_at(self.at + 1)

    def variable(self, name: Any) -> int:
        return self._variables[_name(name)]

    def top(self, depth: int = 1) -> int:
        return self._base + len(self.stack) - depth

    def pop(self, count: int = 1) -> list[int]:
        """The registers of the values that are taken off the stack, from the lowest."""
        first = len(self.stack) - count
        registers = [self._base + slot for slot in range(first, len(self.stack)) if self.stack[slot]]
        del self.stack[first:]
        return registers

    def push(self, count: int = 1) -> range:
        first = self._base + len(self.stack)
        self.stack += [True] * count
        self.program.size = max(self.program.size, first + count)
        return range(first, first + count)

    def push_null(self, count: int = 1) -> None:
        self.stack += [False] * count

    def emit(self, kind: str, operand: Any, inputs: Sequence[int] = (), outputs: Sequence[int] = ()) -> None:
        self.block.instructions.append(Instruction(kind, operand, inputs, outputs, self.line))

    def end(
        self,
        kind: str,
        operand: Any = None,
        inputs: Sequence[int] = (),
        outputs: Sequence[int] = (),
        targets: Sequence[Block] = (),
    ) -> None:
        self.emit(kind, operand, inputs, outputs)
        self.block.targets = targets

    def apply(self, function: Callable[..., object], pops: int, pushes: int = 1, reads: Sequence[int] = ()) -> None:
        """Calls a function with the registers in `reads` and the popped values, and pushes its result, if any."""
        self.emit(ir.APPLY, function, [*reads, *self.pop(pops)], self.push(pushes))

    def constant(self, value: object) -> None:
        self.emit(ir.CONSTANT, value, (), self.push())

    def permute(self, order: Sequence[int]) -> None:
        """Replaces the top of the stack with the values that are now at these depths, from the lowest."""
        count = max(order)
        sources = [self.top(depth) for depth in order if self.stack[-depth]]
        slots = [self.stack[-depth] for depth in order]
        self.pop(count)
        outputs = [register for register, holds in zip(self.push(len(order)), slots, strict=True) if holds]
        self.stack[-len(order) :] = slots
        self.emit(ir.UNPACK, operations.as_tuple, sources, outputs)

    def effect(self, jump: bool = False) -> int:
        return int(self.source[self.at].stack_effect(jump))


_Rule = Callable[[_Lowering, Any], object]
_RULES: dict[str, _Rule] = {}
_ENDS = frozenset([ir.JUMP, ir.BRANCH, ir.NEXT, ir.YIELD, ir.RAISE, ir.RERAISE])
_JUMPS = "JUMP_FORWARD JUMP_BACKWARD JUMP_ABSOLUTE JUMP_BACKWARD_NO_INTERRUPT".split()


def _rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _applies(names: str, function: Callable[..., object], pops: int, pushes: int = 1) -> None:
    _rule(names)(lambda to, _: to.apply(function, pops, pushes))


def _name(arg: Any) -> str:
    """A name may come together with flags, or as that of a cell."""
    return str(arg[-1] if isinstance(arg, tuple) else getattr(arg, "name", arg))


# The stack

_rule("NOP RESUME PRECALL NOT_TAKEN GEN_START COPY_FREE_VARS INTRINSIC_STOPITERATION_ERROR")(lambda to, _: None)
_rule("PUSH_NULL")(lambda to, _: to.push_null())
_rule("LOAD_CONST LOAD_SMALL_INT")(_Lowering.constant)
_rule("RETURN_GENERATOR")(lambda to, _: to.constant(None))
_rule("LOAD_ASSERTION_ERROR")(lambda to, _: to.constant(AssertionError))
_rule("DUP_TOP")(lambda to, _: to.lower("COPY", 1))
_rule("DUP_TOP_TWO")(lambda to, _: to.permute([2, 1, 2, 1]))
_rule("COPY")(lambda to, depth: to.emit(ir.MOVE, None, [to.top(depth)], to.push()))
_rule("SWAP")(lambda to, depth: to.permute([1, *range(depth - 1, 1, -1), depth]))
_rule("ROT_N")(lambda to, depth: to.permute([1, *range(depth, 1, -1)]))
_rule("ROT_TWO")(lambda to, _: to.lower("ROT_N", 2))
_rule("ROT_THREE")(lambda to, _: to.lower("ROT_N", 3))
_rule("ROT_FOUR")(lambda to, _: to.lower("ROT_N", 4))
_rule("CALL_INTRINSIC_1 CALL_INTRINSIC_2")(lambda to, intrinsic: to.lower(intrinsic.name))


@_rule("POP_TOP POP_ITER END_FOR")
def _drop(to: _Lowering, _: None) -> None:
    for register in to.pop(-to.effect()):  # a generator is closed when its last reference goes
        to.emit(ir.CONSTANT, None, (), [register])


_COMMON_CONSTANTS = {
    "ASSERTION_ERROR": AssertionError,
    "NOT_IMPLEMENTED_ERROR": NotImplementedError,
    "CONSTANT_NONE": None,
    "CONSTANT_EMPTY_STR": "",
    "CONSTANT_TRUE": True,
    "CONSTANT_FALSE": False,
    "CONSTANT_MINUS_ONE": -1,
    # The compiler writes out the loop of a call whose callee is one of these. No callee is shown to be one.
    **dict.fromkeys(["BUILTIN_TUPLE", "BUILTIN_LIST", "BUILTIN_SET", "BUILTIN_ALL", "BUILTIN_ANY"], object()),
}


@_rule("LOAD_COMMON_CONSTANT")
def _common_constant(to: _Lowering, which: Any) -> None:
    if which.name in _COMMON_CONSTANTS:
        to.constant(_COMMON_CONSTANTS[which.name])
    else:
        to.lower(f"LOAD_COMMON_CONSTANT {which.name}")


# Variables


def _pair(names: str, first: str, second: str) -> None:
    _rule(names)(lambda to, both: (to.lower(first, both[0]), to.lower(second, both[1])))


_rule("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE")(
    lambda to, name: to.emit(ir.LOAD, None, [to.variable(name)], to.push())
)
_rule("STORE_FAST")(lambda to, name: to.emit(ir.MOVE, None, to.pop(), [to.variable(name)]))
_pair("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW", "LOAD_FAST", "LOAD_FAST")
_pair("STORE_FAST_LOAD_FAST", "STORE_FAST", "LOAD_FAST")
_pair("STORE_FAST_STORE_FAST", "STORE_FAST", "STORE_FAST")


@_rule("LOAD_FAST_AND_CLEAR")
def _load_and_clear(to: _Lowering, name: Any) -> None:
    to.emit(ir.MOVE, None, [to.variable(name)], to.push())
    to.emit(ir.CONSTANT, UNBOUND, (), [to.variable(name)])


@_rule("DELETE_FAST")
def _delete_variable(to: _Lowering, name: Any) -> None:
    to.emit(ir.APPLY, partial(operations.require_bound, name), [to.variable(name)])
    to.emit(ir.CONSTANT, UNBOUND, (), [to.variable(name)])


@_rule("MAKE_CELL")
def _make_cell(to: _Lowering, name: Any) -> None:
    to.emit(ir.APPLY, operations.make_cell, [to.variable(name)], [to.variable(name)])


def _on_cell(name: str, function: Callable[..., object], pops: int, pushes: int) -> None:
    _rule(name)(
        lambda to, cell: to.apply(partial(function, _name(cell).removeprefix(_FREE)), pops, pushes, [to.variable(cell)])
    )


_on_cell("LOAD_DEREF", operations.load_cell, 0, 1)
_on_cell("STORE_DEREF", operations.store_cell, 1, 0)
_on_cell("DELETE_DEREF", operations.delete_cell, 0, 0)
_rule("STORE_GLOBAL")(lambda to, name: to.apply(partial(operations.store_global, name), 1, 0, [SCOPE]))
_rule("DELETE_GLOBAL")(lambda to, name: to.apply(partial(operations.delete_global, name), 0, 0, [SCOPE]))
_rule("LOAD_BUILD_CLASS")(lambda to, _: to.lower("LOAD_GLOBAL", "__build_class__"))
_rule("IMPORT_NAME")(lambda to, arg: to.apply(partial(operations.import_module, _name(arg)), 2, 1, [SCOPE]))
_rule("IMPORT_FROM")(lambda to, name: to.apply(partial(operations.import_from, name), 0, 1, [to.top()]))


@_rule("LOAD_GLOBAL")
def _load_global(to: _Lowering, arg: Any) -> None:
    has_null = isinstance(arg, tuple) and arg[0]
    to.push_null(has_null and _VERSION < (3, 13))
    to.apply(partial(operations.load_global, _name(arg)), 0, 1, [SCOPE])
    to.push_null(has_null and _VERSION >= (3, 13))


# Attributes. A method is loaded as any attribute is. A call skips the NULL, so it may stand on either side.

_rule("STORE_ATTR")(lambda to, name: to.apply(partial(attributes.store, name), 2, 0))
_rule("DELETE_ATTR")(lambda to, name: to.apply(partial(attributes.delete, name), 1, 0))


@_rule("LOAD_ATTR LOAD_METHOD")
def _load_attribute(to: _Lowering, arg: Any) -> None:
    to.apply(partial(attributes.load, _name(arg)), 1)
    to.push_null(to.effect())


@_rule("LOAD_SUPER_ATTR")
def _load_from_super(to: _Lowering, arg: Any) -> None:
    is_method, has_arguments, name = arg
    if not has_arguments:
        to.pop(2)
    to.emit(ir.CALL, None, to.pop(3 if has_arguments else 1), to.push())
    to.apply(partial(attributes.load, name), 1)
    to.push_null(is_method)


# Operators

_BINARY = {
    **{name: name.lower() for name in "ADD AND OR XOR LSHIFT RSHIFT".split()},
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "MODULO": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
}


def _operator(names: str, name: str, count: int) -> None:
    _rule(names)(lambda to, _: to.emit(ir.OPERATE, name, to.pop(count), to.push()))


for _opname, _stem in _BINARY.items():
    _operator(f"BINARY_{_opname}", _stem, 2)
    _operator(f"INPLACE_{_opname}", f"i{_stem}", 2)
_operator("BINARY_SUBSCR", "getitem", 2)
_operator("UNARY_NEGATIVE", "neg", 1)
_operator("UNARY_POSITIVE INTRINSIC_UNARY_POSITIVE", "pos", 1)
_operator("UNARY_INVERT", "invert", 1)
_rule("BINARY_OP")(lambda to, op: to.lower(op.name if op.name.startswith("INPLACE") else f"BINARY_{op.name}"))
_rule("DELETE_SUBSCR")(lambda to, _: to.emit(ir.OPERATE, "delitem", to.pop(2)))
_rule("STORE_SUBSCR")(lambda to, _: to.emit(ir.OPERATE, "setitem", [*to.pop(2), *to.pop()]))
_rule("BINARY_SLICE")(lambda to, _: (to.apply(slice, 2), to.lower("BINARY_SUBSCR")))
_rule("STORE_SLICE")(lambda to, _: (to.apply(slice, 2), to.lower("STORE_SUBSCR")))
_applies("TO_BOOL", operations.to_bool, 1)
_applies("UNARY_NOT", operations.negation, 1)


@_rule("COMPARE_OP")
def _compare(to: _Lowering, relation: Any) -> None:
    to.emit(ir.OPERATE, relation.name[:2].lower(), to.pop(2), to.push())
    if relation.name.endswith("_CAST"):
        to.lower("TO_BOOL")


def _test(name: str, function: Callable[[Any, Any], object]) -> None:
    _rule(name)(lambda to, is_inverted: (to.apply(function, 2), is_inverted and to.lower("UNARY_NOT")))


_test("IS_OP", identical)
_test("CONTAINS_OP", operations.contains)


# Containers and strings


def _builds(name: str, function: Callable[..., object], each: int = 1, more: int = 0) -> None:
    _rule(name)(lambda to, count: to.apply(function, count * each + more))


def _adds(name: str, function: Callable[..., object], count: int = 1) -> None:
    _rule(name)(lambda to, depth: to.apply(function, count, 0, [to.top(depth + count)]))


_builds("BUILD_TUPLE", operations.as_tuple)
_builds("BUILD_LIST", operations.list_of)
_builds("BUILD_SET", operations.set_of)
_builds("BUILD_MAP", operations.dict_of_pairs, each=2)
_builds("BUILD_CONST_KEY_MAP", operations.dict_of_keys, more=1)
_builds("BUILD_SLICE", slice)
_builds("BUILD_STRING", lambda *parts: text.joined(parts))
_adds("LIST_APPEND", operations.append)
_adds("SET_ADD", containers.add)
_adds("MAP_ADD", operations.set_item, 2)
_adds("LIST_EXTEND", operations.extend)
_adds("SET_UPDATE", operations.add_all)
_adds("DICT_UPDATE", operations.update_dict)
_adds("DICT_MERGE", operations.merge_keywords)
_applies("LIST_TO_TUPLE INTRINSIC_LIST_TO_TUPLE", tuple, 1)
_applies("FORMAT_SIMPLE", operations.formatted, 1)
_applies("FORMAT_WITH_SPEC", operations.formatted, 2)
_applies("BUILD_TEMPLATE", operations.template, 2)
_CONVERSIONS = (None, str, repr, ascii)
_rule("CONVERT_VALUE")(lambda to, which: to.apply(partial(operations.formatted, conversion=_CONVERSIONS[which]), 1))
_rule("FORMAT_VALUE")(
    lambda to, flags: to.apply(partial(operations.formatted, conversion=_CONVERSIONS[flags & 3]), 1 - to.effect())
)
_rule("BUILD_INTERPOLATION")(
    lambda to, arg: to.apply(partial(operations.interpolation, (None, *"sra")[arg[1] // 2]), 1 - to.effect())
)


def _unpack(to: _Lowering, before: int, after: int | None = None) -> None:
    count = before if after is None else before + 1 + after
    to.emit(ir.UNPACK, partial(operations.unpack, before, after), to.pop(), to.push(count)[::-1])


_rule("UNPACK_SEQUENCE")(_unpack)
_rule("UNPACK_EX")(lambda to, counts: _unpack(to, counts & 255, counts >> 8))


# Calls and functions


@_rule("KW_NAMES")
def _keyword_names(to: _Lowering, names: Any) -> None:
    to.keywords = to.program.code.co_consts[names] if isinstance(names, int) else names


@_rule("CALL CALL_FUNCTION CALL_METHOD")
def _call(to: _Lowering, count: int) -> None:
    keywords, to.keywords = to.keywords and partial(operations.take_keywords, to.keywords), ()
    has_self = to.source[to.at].name in ("CALL", "CALL_KW", "CALL_METHOD")
    to.emit(ir.CALL, keywords or None, to.pop(count + 1 + has_self), to.push())


@_rule("CALL_KW CALL_FUNCTION_KW")
def _call_with_keywords(to: _Lowering, count: int) -> None:
    to.pop()
    to.keywords = to.source[to.at - 1].arg
    _call(to, count)


_rule("CALL_FUNCTION_EX")(lambda to, _: to.emit(ir.CALL, operations.spread, to.pop(1 - to.effect()), to.push()))
_FUNCTION_PARTS = {1: "__defaults__", 2: "__kwdefaults__", 4: "__annotations__", 8: "__closure__", 16: "__annotate__"}


@_rule("MAKE_FUNCTION")
def _make_function(to: _Lowering, flags: int) -> None:
    """From Python 3.13 on, instructions that follow give it its parts. They are lowered together with it."""
    if _VERSION >= (3, 13):
        parts = []
        while to.source[to.at + 1].name == "SET_FUNCTION_ATTRIBUTE":
            to.at += 1
            parts.insert(0, _FUNCTION_PARTS[to.source[to.at].arg])
    else:
        parts = [part for flag, part in _FUNCTION_PARTS.items() if flags & flag]
    parts += ["__code__", "__qualname__"] if _VERSION == (3, 10) else ["__code__"]
    to.apply(partial(operations.make_function, parts), len(parts), 1, [SCOPE])


@_rule("RETURN_VALUE")
def _return(to: _Lowering, _: None) -> None:
    to.emit(ir.MOVE, None, to.pop(), [ir.RESULT])
    to.end(ir.JUMP, targets=[to.program.returned])


_rule("RETURN_CONST")(lambda to, value: (to.constant(value), to.lower("RETURN_VALUE")))


# Jumps and loops

_rule(" ".join(_JUMPS))(lambda to, label: to.end(ir.JUMP, targets=[to.block_at(label)]))


def _branches(names: str, jumps_if: bool, test: Callable[[Any], object] | None = None, keeps: bool = False) -> None:
    @_rule(names)
    def branch(to: _Lowering, label: bytecode.Label) -> None:
        if test:
            to.apply(test, 1)
        target = to.block_at(label) if keeps else None
        condition = to.pop()
        targets = [target or to.block_at(label), to.following()]
        to.end(ir.BRANCH, None, condition, (), targets if jumps_if else targets[::-1])


for _prefix in ("POP_JUMP", "POP_JUMP_FORWARD", "POP_JUMP_BACKWARD"):
    _branches(f"{_prefix}_IF_TRUE", True)
    _branches(f"{_prefix}_IF_FALSE", False)
    _branches(f"{_prefix}_IF_NONE", True, partial(operator.is_, None))
    _branches(f"{_prefix}_IF_NOT_NONE", False, partial(operator.is_, None))
_branches("JUMP_IF_TRUE_OR_POP", True, keeps=True)
_branches("JUMP_IF_FALSE_OR_POP", False, keeps=True)


@_rule("GET_ITER")
def _get_iterator(to: _Lowering, _: Any) -> None:
    is_delegated = any(each.name == "SEND" for each in to.source[to.at + 2 : to.at + 3])
    to.apply(iterable if is_delegated else operations.iterator, 1)
    to.push_null(to.effect())  # Python 3.15 keeps an index there


@_rule("FOR_ITER")
def _next(to: _Lowering, label: bytecode.Label) -> None:
    iterator, stack = to.top(1 if to.stack[-1] else 2), to.stack
    to.stack = [*stack, False] if to.effect(jump=True) > 0 else stack[:-1]
    end = to.block_at(label)
    to.stack = stack
    to.end(ir.NEXT, None, [iterator], to.push(), [to.following(), end])


# Generators. The loop that the bytecode has for `yield from` is one instruction here.

_applies("GET_YIELD_FROM_ITER", iterable, 1)
_rule("YIELD_VALUE")(lambda to, _: to.end(ir.YIELD, False, to.pop(), to.push(), [to.following()]))
_rule("YIELD_FROM")(lambda to, _: to.end(ir.YIELD, True, to.pop(2)[:1], to.push(), [to.following()]))
_rule("END_SEND")(lambda to, _: to.emit(ir.MOVE, None, to.pop(1 - to.effect())[-1:], to.push()))


@_rule("SEND")
def _send(to: _Lowering, label: bytecode.Label) -> None:
    source = to.top(2 if to.stack[-2] else 3)
    to.pop(1 - to.effect(jump=True))
    to.end(ir.YIELD, True, [source], to.push(), [to.block_at(label)])


# Exceptions. Python 3.10 has three values on the stack for each, of which the middle one is the exception.

_PER_EXCEPTION = 3 if _VERSION == (3, 10) else 1
_rule("RERAISE")(lambda to, _: to.end(ir.RERAISE, None, [to.pop(_PER_EXCEPTION)[_PER_EXCEPTION // 2]]))
_rule("CHECK_EXC_MATCH")(lambda to, _: to.apply(exceptions.matches, 1, 1, [to.top(2)]))
_rule("CHECK_EG_MATCH")(lambda to, _: to.emit(ir.UNPACK, exceptions.split_group, to.pop(2), [*to.push(2), HANDLED]))
_applies("PREP_RERAISE_STAR INTRINSIC_PREP_RERAISE_STAR", exceptions.regroup, 2)


@_rule("RAISE_VARARGS")
def _raise(to: _Lowering, count: int) -> None:
    if count:
        to.end(ir.RAISE, exceptions.instance, to.pop(count))
    else:
        to.apply(exceptions.current, 0, 1, [HANDLED])
        to.end(ir.RERAISE, None, to.pop())


@_rule("PUSH_EXC_INFO")
def _start_handling(to: _Lowering, _: None) -> None:
    (raised,) = to.pop()
    to.emit(ir.UNPACK, operations.as_tuple, [HANDLED, raised, raised], [*to.push(2), HANDLED])


@_rule("POP_EXCEPT")
def _end_handling(to: _Lowering, _: None) -> None:
    to.emit(ir.MOVE, None, to.pop(_PER_EXCEPTION)[:1], [HANDLED])
    to.tries = to.tries[:-1]


@_rule("JUMP_IF_NOT_EXC_MATCH")
def _jump_unless_matched(to: _Lowering, label: bytecode.Label) -> None:
    to.apply(exceptions.matches, 2)
    to.lower("POP_JUMP_IF_FALSE", label)


@_rule("SETUP_FINALLY")
def _start_try(to: _Lowering, label: bytecode.Label) -> None:
    to.tries = (*to.tries, _Try(to.labels[label], len(to.stack), 6))


@_rule("POP_BLOCK")
def _end_try(to: _Lowering, _: None) -> None:
    to.tries = to.tries[:-1]


# `with`


@_rule("LOAD_SPECIAL")
def _load_special(to: _Lowering, method: Any) -> None:
    to.apply(exceptions.Exit if method.name == "EXIT" else exceptions.enter_method, 1)
    to.push_null()


@_rule("BEFORE_WITH SETUP_WITH")
def _enter(to: _Lowering, label: Any) -> None:
    to.apply(exceptions.enter_method, 0, 1, [to.top()])
    to.emit(ir.APPLY, exceptions.Exit, [to.top(2)], [to.top(2)])
    to.emit(ir.CALL, None, to.pop(), to.push())
    if _VERSION == (3, 10):
        to.tries = (*to.tries, _Try(to.labels[label], len(to.stack) - 1, 6))


@_rule("WITH_EXCEPT_START")
def _exit_with_exception(to: _Lowering, _: None) -> None:
    method = to.top(7 if _VERSION == (3, 10) else 4 if to.stack[-4] else 5)
    to.emit(ir.CALL, exceptions.exit_arguments, [method, to.top(1 + _PER_EXCEPTION // 2)], to.push())


# `match`. Python 3.10 pushes a flag above what the others push.


def _matched(to: _Lowering) -> None:
    if _VERSION == (3, 10):
        to.apply(partial(operator.is_not, None), 0, 1, [to.top()])


_rule("GET_LEN")(lambda to, _: to.apply(patterns.length, 0, 1, [to.top()]))
_rule("MATCH_SEQUENCE")(lambda to, _: to.apply(patterns.is_sequence, 0, 1, [to.top()]))
_rule("MATCH_MAPPING")(lambda to, _: to.apply(patterns.is_mapping, 0, 1, [to.top()]))
_rule("MATCH_CLASS")(lambda to, count: (to.apply(partial(patterns.match_class, count), 3), _matched(to)))
_rule("MATCH_KEYS")(lambda to, _: (to.apply(patterns.match_keys, 0, 1, [to.top(2), to.top()]), _matched(to)))
_rule("COPY_DICT_WITHOUT_KEYS")(lambda to, _: to.apply(patterns.without_keys, 1, 1, [to.top(2)]))
