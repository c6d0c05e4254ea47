"""Stubs: real functions, with the signature and the closure of the user's, whose body calls the interpreter.

Whoever calls one, compiled code too, gets traced code. Python itself binds the arguments.
"""

from functools import lru_cache
from inspect import CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType
from typing import Any
from weakref import finalize


class Body:
    """The code that a stub stands for."""

    interpreter: Any  # `entry` sets it: the interpreter needs the hooks, which need stubs
    program: Any = None  # the code as the interpreter runs it, from the first call on

    def __init__(self, code: CodeType) -> None:
        self.code = code.replace()  # a copy, so that the cache does not keep its own key alive


STAND_IN = object()  # the last constant of code that stands for a line of a traced frame
_STUBS: dict[int, CodeType] = {}  # by the id of the user's code


def is_stub(code: CodeType) -> bool:
    return bool(constants := code.co_consts) and type(constants[-1]) is Body


def is_generated(code: CodeType) -> bool:
    """Whether it only stands at a line of the user's."""
    return is_stub(code) or code.co_consts[-1:] == (STAND_IN,)


def followed(function: Any) -> FunctionType:
    """A copy of the function that the interpreter runs. It shares the globals and the closure."""
    if is_stub(function.__code__):
        return function  # type: ignore[no-any-return]
    code = stub_for(function.__code__)
    copy = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def body_of(function: FunctionType) -> Body:
    body: Body = followed(function).__code__.co_consts[-1]
    return body


def stub_for(code: CodeType) -> CodeType:
    if id(code) not in _STUBS:
        flags = code.co_flags & (CO_VARARGS | CO_VARKEYWORDS | CO_GENERATOR)
        stub = _template(code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, flags, code.co_freevars)
        body = Body(code)
        _STUBS[id(code)] = relocated(stub, code, code.co_firstlineno).replace(
            co_consts=(*(body if each == "body" else each for each in stub.co_consts), body),
            co_varnames=code.co_varnames[: len(stub.co_varnames)],
            co_freevars=code.co_freevars,
        )
        finalize(code, _STUBS.pop, id(code)).atexit = False
    return _STUBS[id(code)]


def relocated(code: CodeType, like: CodeType, line: int) -> CodeType:
    """Code of one line, as if it stood at this line of another function."""
    return code.replace(co_filename=like.co_filename, co_name=like.co_name, co_firstlineno=line)


@lru_cache(maxsize=1024)
def _template(only_positional: int, positional: int, only_named: int, flags: int, free: tuple[str, ...]) -> CodeType:
    names = [f"a{index}" for index in range(positional + only_named)]
    more = [name for name, flag in (("args", CO_VARARGS), ("kwargs", CO_VARKEYWORDS)) if flags & flag]
    parameters = [
        *names[:only_positional],
        *["/"] * bool(only_positional),
        *names[only_positional:positional],
        *(["*args"] if "args" in more else ["*"] * bool(only_named)),
        *names[positional:],
        *["**kwargs"] * ("kwargs" in more),
    ]
    cells = ", ".join(f"c{index:05}" for index in range(len(free)))  # a closure is in the order of its names
    run = "'body'.interpreter"
    start = f"{run}.start('body', lambda: [{cells}], [{', '.join(names + more)}])"
    if flags & CO_GENERATOR:  # without a handler, Python 3.13.0 loses the exceptions of `close`
        body = f"\n  try: return (yield from {run}.generate({start}))\n  finally: pass"
    else:  # the stub itself calls `execute`, so that a traced call takes only two frames of Python's stack
        body = f"return {run}.finish({run}.execute({start}))"
    made: dict[str, Any] = {}
    exec(f"def outer({cells}):\n def stub({', '.join(parameters)}): {body}\n return stub", made)
    stub: FunctionType = made["outer"](*free)
    return stub.__code__
