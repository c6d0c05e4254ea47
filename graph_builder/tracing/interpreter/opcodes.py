"""The rule that lowers each of CPython's instructions. Only this module and `lowering` depend on Python's version."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import bytecode

from graph_builder.tracing import attributes, text
from graph_builder.tracing.interpreter import exceptions, ir, iteration, operations, optional, patterns
from graph_builder.tracing.interpreter.ir import HANDLED, SCOPE, UNBOUND, Program
from graph_builder.tracing.interpreter.lowering import JUMPS, VERSION, Lowering, Rule, Try, name_in
from graph_builder.tracing.interpreter.type_splits import is_identical
from graph_builder.tracing.operator_hooks import iterable
from graph_builder.tracing.stubs import Body

RULES: dict[str, Rule] = {}


def program_of(body: Body) -> Program:
    if body.program is None:
        body.program = Lowering(body.code, RULES).program
    return body.program  # type: ignore[no-any-return]


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _sequence(names: str, *steps: Rule) -> None:
    _rule(names)(lambda to, arg: [step(to, arg) for step in steps])


def _applies(names: str, function: Callable[..., object], pops: int, pushes: int = 1) -> None:
    _rule(names)(lambda to, _: to.apply(function, pops, pushes))


# The stack

_rule("NOP RESUME PRECALL NOT_TAKEN GEN_START COPY_FREE_VARS INTRINSIC_STOPITERATION_ERROR")(lambda to, _: None)
_rule("PUSH_NULL")(lambda to, _: to.push_null())
_rule("LOAD_CONST LOAD_SMALL_INT")(Lowering.constant)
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
def _drop(to: Lowering, _: None) -> None:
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
def _common_constant(to: Lowering, which: Any) -> None:
    if which.name in _COMMON_CONSTANTS:
        to.constant(_COMMON_CONSTANTS[which.name])
    else:
        to.lower(f"LOAD_COMMON_CONSTANT {which.name}")


# Variables


def _pair(names: str, first: str, second: str) -> None:
    _sequence(names, lambda to, both: to.lower(first, both[0]), lambda to, both: to.lower(second, both[1]))


_rule("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE")(
    lambda to, name: to.emit(ir.LOAD, None, [to.variable(name)], to.push())
)
_rule("STORE_FAST")(lambda to, name: to.store(to.variable(name)))
_pair("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW", "LOAD_FAST", "LOAD_FAST")
_pair("STORE_FAST_LOAD_FAST", "STORE_FAST", "LOAD_FAST")
_pair("STORE_FAST_STORE_FAST", "STORE_FAST", "STORE_FAST")


@_rule("LOAD_FAST_AND_CLEAR")
def _load_and_clear(to: Lowering, name: Any) -> None:
    to.emit(ir.MOVE, None, [to.variable(name)], to.push())
    to.emit(ir.CONSTANT, UNBOUND, (), [to.variable(name)])


@_rule("DELETE_FAST")
def _delete_variable(to: Lowering, name: Any) -> None:
    to.emit(ir.APPLY, partial(operations.require_bound, name), [to.variable(name)])
    to.emit(ir.CONSTANT, UNBOUND, (), [to.variable(name)])


@_rule("MAKE_CELL")
def _make_cell(to: Lowering, name: Any) -> None:
    to.emit(ir.APPLY, operations.make_cell, [to.variable(name)], [to.variable(name)])


def _on_cell(name: str, function: Callable[..., object], pops: int, pushes: int) -> None:
    @_rule(name)
    def rule(to: Lowering, cell: Any) -> None:
        to.apply(partial(function, name_in(cell)), pops, pushes, [to.variable(cell)])


_on_cell("LOAD_DEREF", operations.load_cell, 0, 1)
_on_cell("STORE_DEREF", operations.store_cell, 1, 0)
_on_cell("DELETE_DEREF", operations.delete_cell, 0, 0)
_rule("STORE_GLOBAL")(lambda to, name: to.apply(partial(operations.store_global, name), 1, 0, [SCOPE]))
_rule("DELETE_GLOBAL")(lambda to, name: to.apply(partial(operations.delete_global, name), 0, 0, [SCOPE]))
_rule("LOAD_BUILD_CLASS")(lambda to, _: to.lower("LOAD_GLOBAL", "__build_class__"))
_rule("IMPORT_NAME")(lambda to, arg: to.apply(partial(operations.import_module, name_in(arg)), 2, 1, [SCOPE]))
_rule("IMPORT_FROM")(lambda to, name: to.apply(partial(operations.import_from, name), 0, 1, [to.top()]))


@_rule("LOAD_GLOBAL")
def _load_global(to: Lowering, arg: Any) -> None:
    has_null = isinstance(arg, tuple) and arg[0]
    to.push_null(has_null and VERSION < (3, 13))
    to.apply(partial(operations.load_global, name_in(arg)), 0, 1, [SCOPE])
    to.push_null(has_null and VERSION >= (3, 13))


# Attributes. A method is loaded as any attribute is. A call skips the NULL, so it may stand on either side.

_rule("STORE_ATTR")(lambda to, name: to.apply(partial(attributes.store, name), 2, 0))
_rule("DELETE_ATTR")(lambda to, name: to.apply(partial(attributes.delete, name), 1, 0))


@_rule("LOAD_ATTR LOAD_METHOD")
def _load_attribute(to: Lowering, arg: Any) -> None:
    to.apply(partial(attributes.load, name_in(arg)), 1)
    to.push_null(to.effect())


@_rule("LOAD_SUPER_ATTR")
def _load_from_super(to: Lowering, arg: Any) -> None:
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
_sequence("BINARY_SLICE", lambda to, _: to.apply(slice, 2), RULES["BINARY_SUBSCR"])
_sequence("STORE_SLICE", lambda to, _: to.apply(slice, 2), RULES["STORE_SUBSCR"])
_applies("TO_BOOL", operations.to_bool, 1)
_applies("UNARY_NOT", operations.negation, 1)


@_rule("COMPARE_OP")
def _compare(to: Lowering, relation: Any) -> None:
    to.emit(ir.OPERATE, relation.name[:2].lower(), to.pop(2), to.push())
    if relation.name.endswith("_CAST"):
        to.lower("TO_BOOL")


def _negate_if(to: Lowering, is_inverted: bool) -> None:
    if is_inverted:
        to.lower("UNARY_NOT")


def _compare_with_none(to: Lowering, is_inverted: bool) -> None:
    for load in to.block.instructions[-1:]:
        load.operand = load.output == to.top() if load.kind is ir.LOAD else load.operand
    to.apply(optional.is_not_none if is_inverted else optional.is_none, 1)


@_rule("IS_OP")
def _identical(to: Lowering, is_inverted: bool) -> None:
    if any(x.kind is ir.CONSTANT and x.operand is None and x.output == to.top() for x in to.block.instructions[-1:]):
        del to.block.instructions[-1], to.stack[-1]
        return _compare_with_none(to, is_inverted)
    to.apply(is_identical, 2)
    return _negate_if(to, is_inverted)


_sequence("CONTAINS_OP", lambda to, _: to.apply(operations.contains, 2), _negate_if)


# Containers and strings


def _builds(name: str, function: Callable[..., object], each: int = 1, more: int = 0) -> None:
    _rule(name)(lambda to, count: to.apply(function, count * each + more))


def _adds(name: str, function: Callable[..., object], count: int = 1) -> None:
    _rule(name)(lambda to, depth: to.apply(function, count, 0, [to.top(depth + count)]))


_rule("BUILD_TUPLE")(lambda to, count: to.emit(ir.PACK, tuple, to.pop(count), to.push()))
_rule("BUILD_LIST")(lambda to, count: to.emit(ir.PACK, list, to.pop(count), to.push()))
_builds("BUILD_SET", operations.set_of)
_builds("BUILD_MAP", operations.dict_of_pairs, each=2)
_builds("BUILD_CONST_KEY_MAP", operations.dict_of_keys, more=1)
_builds("BUILD_SLICE", slice)
_builds("BUILD_STRING", lambda *parts: text.joined(parts))
_adds("LIST_APPEND", iteration.append)
_adds("SET_ADD", operations.add)
_adds("MAP_ADD", operations.set_item, 2)
_adds("LIST_EXTEND", iteration.extend)
_adds("SET_UPDATE", iteration.add_all)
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


def _unpack(to: Lowering, before: int, after: int | None = None) -> None:
    count = before if after is None else before + 1 + after
    to.emit(ir.UNPACK, partial(iteration.unpack, before, after), to.pop(), to.push(count)[::-1])


_rule("UNPACK_SEQUENCE")(_unpack)
_rule("UNPACK_EX")(lambda to, counts: _unpack(to, counts & 255, counts >> 8))


# Calls and functions


@_rule("KW_NAMES")
def _keyword_names(to: Lowering, names: Any) -> None:
    to.keywords = to.program.code.co_consts[names] if isinstance(names, int) else names


@_rule("CALL CALL_FUNCTION CALL_METHOD")
def _call(to: Lowering, count: int) -> None:
    keywords, to.keywords = to.keywords and partial(operations.take_keywords, to.keywords), ()
    has_self = to.source[to.at].name in ("CALL", "CALL_KW", "CALL_METHOD")
    to.emit(ir.CALL, keywords or None, to.pop(count + 1 + has_self), to.push())


@_rule("CALL_KW CALL_FUNCTION_KW")
def _call_with_keywords(to: Lowering, count: int) -> None:
    to.pop()
    to.keywords = to.source[to.at - 1].arg
    _call(to, count)


_rule("CALL_FUNCTION_EX")(lambda to, _: to.emit(ir.CALL, iteration.spread, to.pop(1 - to.effect()), to.push()))
_FUNCTION_PARTS = {1: "__defaults__", 2: "__kwdefaults__", 4: "__annotations__", 8: "__closure__", 16: "__annotate__"}


@_rule("MAKE_FUNCTION")
def _make_function(to: Lowering, flags: int) -> None:
    """From Python 3.13 on, instructions that follow give it its parts. They are lowered together with it."""
    if VERSION >= (3, 13):
        parts: list[str] = []
        while to.source[to.at + 1].name == "SET_FUNCTION_ATTRIBUTE":
            to.at += 1
            parts.insert(0, _FUNCTION_PARTS[to.source[to.at].arg])
    else:
        parts = [part for flag, part in _FUNCTION_PARTS.items() if flags & flag]
    parts += ["__code__", "__qualname__"] if VERSION == (3, 10) else ["__code__"]
    to.apply(partial(operations.make_function, parts), len(parts), 1, [SCOPE])


@_rule("RETURN_VALUE")
def _return(to: Lowering, _: None) -> None:
    to.store(ir.RESULT)
    to.end(ir.JUMP, targets=[to.program.returned])


_sequence("RETURN_CONST", Lowering.constant, _return)


# Jumps and loops

_rule(" ".join(JUMPS))(lambda to, label: to.end(ir.JUMP, targets=[to.block_at(label)]))


def _branches(names: str, jumps_if: bool, tests_none: bool = False, keeps: bool = False) -> None:
    @_rule(names)
    def branch(to: Lowering, label: bytecode.Label) -> None:
        if tests_none:
            _compare_with_none(to, False)
        target = to.block_at(label) if keeps else None
        condition = to.pop()
        targets = [target or to.block_at(label), to.following()]
        to.end(ir.BRANCH, None, condition, (), targets if jumps_if else targets[::-1])


for _prefix in ("POP_JUMP", "POP_JUMP_FORWARD", "POP_JUMP_BACKWARD"):
    _branches(f"{_prefix}_IF_TRUE", True)
    _branches(f"{_prefix}_IF_FALSE", False)
    _branches(f"{_prefix}_IF_NONE", True, True)
    _branches(f"{_prefix}_IF_NOT_NONE", False, True)
_branches("JUMP_IF_TRUE_OR_POP", True, keeps=True)
_branches("JUMP_IF_FALSE_OR_POP", False, keeps=True)


@_rule("GET_ITER")
def _get_iterator(to: Lowering, _: Any) -> None:
    is_delegated = any(each.name == "SEND" for each in to.source[to.at + 2 : to.at + 3])
    to.apply(iterable if is_delegated else iteration.iterator, 1)
    to.push_null(to.effect())  # Python 3.15 keeps an index there


@_rule("FOR_ITER")
def _next(to: Lowering, label: bytecode.Label) -> None:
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
def _send(to: Lowering, label: bytecode.Label) -> None:
    source = to.top(2 if to.stack[-2] else 3)
    to.pop(1 - to.effect(jump=True))
    to.end(ir.YIELD, True, [source], to.push(), [to.block_at(label)])


# Exceptions. Python 3.10 has three values on the stack for each, of which the middle one is the exception.

_PER_EXCEPTION = 3 if VERSION == (3, 10) else 1
_rule("RERAISE")(lambda to, _: to.end(ir.RERAISE, None, [to.pop(_PER_EXCEPTION)[_PER_EXCEPTION // 2]]))
_rule("CHECK_EXC_MATCH")(lambda to, _: to.apply(exceptions.matches, 1, 1, [to.top(2)]))
_rule("CHECK_EG_MATCH")(lambda to, _: to.emit(ir.UNPACK, exceptions.split_group, to.pop(2), [*to.push(2), HANDLED]))
_applies("PREP_RERAISE_STAR INTRINSIC_PREP_RERAISE_STAR", exceptions.regroup, 2)


@_rule("RAISE_VARARGS")
def _raise(to: Lowering, count: int) -> None:
    if count:
        to.end(ir.RAISE, exceptions.instance, to.pop(count))
    else:
        to.apply(exceptions.current, 0, 1, [HANDLED])
        to.end(ir.RERAISE, None, to.pop())


@_rule("PUSH_EXC_INFO")
def _start_handling(to: Lowering, _: None) -> None:
    (raised,) = to.pop()
    to.emit(ir.UNPACK, ir.moved, [HANDLED, raised, raised], [*to.push(2), HANDLED])


@_rule("POP_EXCEPT")
def _end_handling(to: Lowering, _: None) -> None:
    to.emit(ir.MOVE, None, to.pop(_PER_EXCEPTION)[:1], [HANDLED])
    to.tries = to.tries[:-1]


@_rule("JUMP_IF_NOT_EXC_MATCH")
def _jump_unless_matched(to: Lowering, label: bytecode.Label) -> None:
    to.apply(exceptions.matches, 2)
    to.lower("POP_JUMP_IF_FALSE", label)


@_rule("SETUP_FINALLY")
def _start_try(to: Lowering, label: bytecode.Label) -> None:
    to.tries = (*to.tries, Try(to.labels[label], len(to.stack), 6))


@_rule("POP_BLOCK")
def _end_try(to: Lowering, _: None) -> None:
    to.tries = to.tries[:-1]


# `with`


@_rule("LOAD_SPECIAL")
def _load_special(to: Lowering, method: Any) -> None:
    to.apply(exceptions.Exit if method.name == "EXIT" else exceptions.enter_method, 1)
    to.push_null()


@_rule("BEFORE_WITH SETUP_WITH")
def _enter(to: Lowering, label: Any) -> None:
    to.apply(exceptions.enter_method, 0, 1, [to.top()])
    to.emit(ir.APPLY, exceptions.Exit, [to.top(2)], [to.top(2)])
    to.emit(ir.CALL, None, to.pop(), to.push())
    if VERSION == (3, 10):
        to.tries = (*to.tries, Try(to.labels[label], len(to.stack) - 1, 6))


@_rule("WITH_EXCEPT_START")
def _exit_with_exception(to: Lowering, _: None) -> None:
    method = to.top(7 if VERSION == (3, 10) else 4 if to.stack[-4] else 5)
    to.emit(ir.CALL, exceptions.exit_arguments, [method, to.top(1 + _PER_EXCEPTION // 2)], to.push())


# `match`. Python 3.10 pushes a flag above what the others push.


def _matched(to: Lowering, _: object) -> None:
    if VERSION == (3, 10):
        to.apply(partial(operator.is_not, None), 0, 1, [to.top()])


_rule("GET_LEN")(lambda to, _: to.apply(patterns.length, 0, 1, [to.top()]))
_rule("MATCH_SEQUENCE")(lambda to, _: to.apply(patterns.is_sequence, 0, 1, [to.top()]))
_rule("MATCH_MAPPING")(lambda to, _: to.apply(patterns.is_mapping, 0, 1, [to.top()]))
_sequence("MATCH_CLASS", lambda to, count: to.apply(partial(patterns.match_class, count), 3), _matched)
_sequence("MATCH_KEYS", lambda to, _: to.apply(patterns.match_keys, 0, 1, [to.top(2), to.top()]), _matched)
_rule("COPY_DICT_WITHOUT_KEYS")(lambda to, _: to.apply(patterns.without_keys, 1, 1, [to.top(2)]))
