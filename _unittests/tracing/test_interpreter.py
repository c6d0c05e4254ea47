"""Plain Python does in a trace what it does outside, and code that the trace cannot follow sees no old values."""

import collections
import heapq
import math
import sys
import textwrap
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from traced_like_numpy import assert_traces, build, compiled

import graph_builder as gb
from graph_builder.tracing.interpreter import opcodes
from graph_builder.tracing.stubs import Body

# Each is the body of a function. What it returns or raises is compared, and what it has logged.
PROGRAMS = """
a, (b, *c), d = 1, "xyz", [2]; a, b = b, a; return a, b, c, d, [*c, *d], {*c} == {"y", "z"}, {**{1: 2}, a: b}

a, b = range(3)

a, b, *c = [1]

x = [1, 2, 3, 4]; x[1:3] = [0]; del x[0]; x += [x[-1] ** 2 // 3 % 7 << 2 | 1]; return x[::-1], -x[0], +x[1], ~x[1]

v = 2.5; return f"{v!r:>6}|{v:.{2}f}|{'é'!a}|{v=}", "%s" % (v,), 1 < v <= 3 != 4, v is not None, 3 not in [v]

def f(a, b=2, /, c=3, *d, e, f=6, **g) -> int:
    "Its docstring."
    return a, b, c, d, e, f, g
return f(1, e=5), f(*range(5), **{"e": 0, "a": 1}), f.__doc__, f.__name__, f.__annotations__, f.__kwdefaults__

def f(a): pass
f(a=1, **{"a": 2})

def counter():
    n = 0
    def step():
        nonlocal n
        n += 1
        return n
    return step
step = counter(); return step(), step(), [f() for f in [lambda: k for k in range(3)]]

k = "outer"
def f(): return [k for k in range(2)], k
return f(), [y for x in [[1], [2, 3]] for y in x if (last := y) > 1], last, {k: k for k in "ab"}, k

x = 1; del x; return x

def f(): return late
f(); late = 1

return missing

import os.path as p, json.decoder; from math import pi as a; return p.sep, json.decoder.__name__, a

from math import nothing

for k in range(20):
    if k % 2: continue
    if k > 12: break
    log(k)
else: log("never")
while k: k -= 7 if k > 7 else k; log(k)
else: log("ended")

try:
    try: 1 / 0
    except (KeyError, ZeroDivisionError) as error:
        log(sys.exc_info()[0], error.args)
        raise ValueError("second")
    finally: log(sys.exc_info()[0])
except ValueError as error: log(type(error.__context__), error.__cause__)
else: log("never")
log(sys.exc_info()[0])
try: raise KeyError from None
except KeyError: raise

def f():
    for k in range(3):
        try:
            if k: return k
            continue
        finally: log("finally", k)
return f()

assert 1 > 2, "a message"

class Manager:
    def __enter__(self): log("enter"); return 1
    def __exit__(self, kind, error, where): log("exit", kind); return kind is KeyError
with Manager() as a, Manager(): raise KeyError
with Manager(): log(a)
with Manager(): raise ValueError

def inner():
    try: log((yield 1))
    except KeyError: yield "caught"
    return "result"
def outer():
    try: log((yield from inner())); yield from [7, 8]
    finally: log("closed")
a, b = outer(), outer()
log(next(a), a.send("sent"), next(b), b.throw(KeyError()), next(b)); b.close()
return list(a), sum(k for k in range(4)), any(k > 1 for k in range(4)), tuple(k for k in "ab")

def inner():
    yield 1
    return "result"
def outer():
    log((yield from inner()))
    started = inner(); next(started)
    log((yield from started), (yield from [2]))
return list(outer())

def g(): yield next(iter(()))
list(g())

class Point:
    __match_args__ = ("a", "b")
    def __init__(self, a, b): self.a, self.b = a, b
for subject in (Point(0, 1), Point(2, 3), [1, 2, 3], {"k": 1, "m": 2}, "text", 5, None, 2.5):
    match subject:
        case Point(0, b=b): log(b)
        case [first, *rest]: log(first, rest)
        case {"k": v, **rest}: log(v, rest)
        case str(s) | int(s) if s != 5: log(s)
        case None | 5: log("literal")
        case _: log("other")

class Base:
    def name(self): return "base"
    @property
    def size(self): return 1
class Derived(Base):
    def name(self): return super().name(), super(Derived, self).size, __class__.__name__
    def __getattr__(self, name): return name * 2
    def __setattr__(self, name, value): super().__setattr__(name, value + 1)
d = Derived(); d.v = 1; log(d.name(), d.v); del d.v; return d.v

class A:
    def __add__(self, other): log("add"); return NotImplemented
    def __radd__(self, other): log("radd"); return NotImplemented
class B(A):
    def __radd__(self, other): log("derived radd"); return NotImplemented
A() + B()

a, b = 1, 2; return sorted(locals()), eval("a + b"), "log" in globals(), dir()

def down(n): return n and down(n - 1) + 1
return down(300)

pairs = zip(range(30), reversed(range(20))); log(next(pairs)); return list(enumerate(pairs, 5)), list(pairs)
"""
NEWER = {
    (3, 11): """
try:
    try: raise ExceptionGroup("all", [KeyError(1), ValueError(2), OSError(3)])
    except* KeyError as group: log(group.exceptions[0].args)
    except* ValueError: raise TypeError
    except* OSError: raise
except ExceptionGroup as group: return repr(group)""",
    (3, 12): "def first[T](items: list[T]) -> T: return items[0]\nreturn first([1]), first.__type_params__[0].__name__",
    (3, 14): "v = 1; made = t'a{v!s:>3}b{v}'; return made.strings, repr(made.interpolations)",
    (3, 15): "return [*part for part in ([1], [2, 3])], {**part for part in ({1: 2}, {3: 4})}",
}


def outcome(body, wrap):
    logged = []
    names = {"log": lambda *items: logged.append(items), "sys": sys}
    exec(f"def function():\n{textwrap.indent(body, '    ')}", names)
    try:
        return wrap(names["function"])(), logged
    except Exception as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == "<string>"]
        return type(error), lines[-1], logged


@pytest.mark.parametrize(
    "body",
    [*PROGRAMS.strip().split("\n\n"), *(body for since, body in NEWER.items() if sys.version_info >= since)],
    ids=lambda body: " ".join(body.split())[:50],
)
def test_plain_python_keeps_its_meaning(body):
    assert outcome(body, gb.trace) == outcome(body, lambda function: function)


def functions_in(code):
    for each in code.co_consts:
        if hasattr(each, "co_code"):
            yield from [each] if each.co_flags & 0x381 == 1 else []  # no class body, and not asynchronous
            yield from functions_in(each)


@pytest.mark.parametrize("module", ["argparse", "ast", "contextlib", "dataclasses", "tempfile"])
def test_each_instruction_in_the_standard_library_has_a_rule(module):
    source = Path(__import__(module).__file__).read_text(encoding="utf-8")
    for code in functions_in(compile(source, module, "exec")):
        ends = [block.instructions[-1].operand for block in opcodes.program_of(Body(code)).blocks[2:]]
        assert code.co_name == "__annotate__" or not [each for each in ends if "unknown_instruction" in repr(each)]


def test_an_unknown_instruction_is_refused(monkeypatch):
    monkeypatch.delitem(opcodes.RULES, "UNARY_NEGATIVE")
    with pytest.raises(gb.GraphBuilderError, match=r"(?s)UNARY_NEGATIVE.*<string>:3"):
        build(compiled("x += 1\nreturn -x"))


def test_tracebacks_and_warnings_name_the_users_lines():
    def helper(a):
        warnings.warn("careful", stacklevel=2)
        return {}[len(a.shape)]

    def function(x, i):
        return helper(x)

    with pytest.warns(UserWarning, match="careful") as seen, pytest.raises(KeyError) as caught:
        build(function)
    assert (seen[0].filename, seen[0].lineno) == (__file__, function.__code__.co_firstlineno + 1)
    entries = traceback.extract_tb(caught.value.__traceback__)
    assert [each.line for each in entries if each.filename == __file__][1:] == [
        "return helper(x)",
        "return {}[len(a.shape)]",
    ]
    assert not [each for each in entries if "interpreter" in Path(each.filename).parent.name]


class Total:
    def __get__(self, owner, kind):
        return owner.buffer.sum()

    def __set__(self, owner, value):
        owner.buffer += value


class Reader:
    """Each way to read it goes through code that Python calls by itself."""

    described = Total()

    def __init__(self, values):
        self.buffer, self.steps = np.zeros(4, np.float32), 0
        self.buffer[:] = values

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self.buffer.sum()

    def __contains__(self, value):
        return self.buffer[0] > value

    def __getitem__(self, index):
        return self.buffer[range(4)[index]]

    def __lt__(self, other):
        return self.buffer[0] < other.buffer[0]

    def __array__(self, dtype=None, copy=None):
        return self.buffer + 1

    def __hash__(self):
        return int(self.buffer[0])

    def rank(self, key):
        return self.buffer[key]


class Stepper(Reader):
    def __iter__(self):
        return self

    def __next__(self):
        self.steps += 1
        return self.buffer[self.steps] if self.steps < 3 else next(iter(()))


class Intercepted(Reader):
    def __getattribute__(self, name):
        return object.__getattribute__(self, "buffer").max() if name == "top" else object.__getattribute__(self, name)


class Table(dict):
    def __missing__(self, key):
        return self["reader"].buffer[key]


def with_reader(body):
    function = compiled(f"r = Reader(x[0]); {body}")
    function.__globals__.update(globals(), heapq=heapq, collections=collections, math=math)
    return function


@pytest.mark.parametrize(
    "body",
    [
        "return r.total, getattr(r, 'total'), r.described",
        "r.described = x[1]; return r.buffer",
        "return Intercepted(x[0]).top",
        "return 0 in r",
        "return [v for v in r] + [v for v in Stepper(x[0])]",
        "return Table(reader=r)[2]",
        "return collections.defaultdict(lambda: r.buffer.sum())[0]",
    ],
)
def test_what_python_calls_by_itself_is_followed(body):
    assert_traces(with_reader(body))


@pytest.mark.parametrize(
    "body",
    [
        "return heapq.nsmallest(1, range(4), key=r.rank)",
        "keys = [0, 1, 2]; keys.sort(key=r.rank); return keys",
        "both = [r, Reader(x[1])]; both.sort(); return both[0].buffer",
        "return np.asarray(r)",
        "return [r] < [Reader(x[1])]",
        "return hash(r)",
        "return len({r: 1, Reader(x[1]): 2})",
        "return list(Stepper(x[0]))",
        "return sum(r)",
        "import operator; return operator.attrgetter('total')(r)",
        "return eval('r.buffer.sum()')",
        "import asyncio\nasync def read(): return r.buffer.sum()\nreturn asyncio.run(read())",
    ],
)
def test_code_that_is_not_followed_sees_no_old_values(body):
    try:
        build(with_reader(body))
    except gb.GraphBuilderError:
        return
    assert_traces(with_reader(body))


def test_a_node_knows_the_line_that_made_it():
    g = build(compiled("y = x + 1\ny = np.tanh(y)\nreturn y[i]"))
    lines = {node.op_type: node.origin.place for node in g.graph}
    assert [f"<string>:{line}," in lines[name] for line, name in enumerate(["Add", "Tanh", "Gather"], 2)] == [True] * 3
