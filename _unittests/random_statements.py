"""Random functions that are all jumps: nested branches, loops, handlers and `with`, left in every way that Python has.

Their state is two ints and an array of counts, so that each path through them leaves its own trail.
"""

import textwrap

_PROLOGUE = """
import contextlib
a, b, trail = int(i[0]), 1, np.zeros(4, np.int64)
def picky(v):
    if v % 3 == 0: raise KeyError
    return v + 1
@contextlib.contextmanager
def inside():
    trail[3] += 1
    try: yield
    finally: trail[3] += 10
"""


def random_function(rng):
    """The body of a function of `x` and `i`."""
    names = iter(range(1000))

    def condition(depth=0):
        if depth < 2 and rng.random() < 0.3:
            form = rng.choice(["({} and {})", "({} or {})", "not ({} and {})"])
            return form.format(condition(depth + 1), condition(depth + 1))
        return rng.choice(
            ["x[0, {0}] > 0", "(a + {0}) % 3 == 0", "b % 2", "-2 < x[-1, {0}] <= 2", "len(x) > 1"]
        ).format(rng.randrange(4))

    def simple():
        forms = [
            "a = (a * 3 + {0}) % 17",
            "b = (b + a) % 11",
            "trail[{0}] += b",
            "a, b = b, a",
            "b = {0} if {1} else a",
        ]
        return rng.choice(forms).format(rng.randrange(3), condition())

    def block(depth, in_loop, in_try):
        lines = [statement(depth, in_loop, in_try) for _ in range(rng.randint(1, 2))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(depth, in_loop, in_try):
        def inner(is_loop=in_loop, is_try=in_try):
            return block(depth - 1, is_loop, is_try)

        def otherwise():
            return f"\nelse:\n{inner()}" if rng.random() < 0.4 else ""

        kinds = ["simple", "jump", "jump", *["if", "for", "while", "try", "with"] * (depth > 0)]
        kind, k = rng.choice(kinds), f"k{next(names)}"
        if kind == "jump":
            jumps = ["return a, b, trail", *["break", "continue"] * 2 * in_loop]
            jumps += ["raise KeyError", "a = picky(a)"] * 2 * in_try
            return f"if {condition()}:\n    {simple()}\n    {rng.choice(jumps)}"
        if kind == "if":
            return f"if {condition()}:\n{inner()}{otherwise()}"
        if kind == "for":
            items = rng.choice(["range(len(x))", "(1, 2)", "range(a % 3)", "range(2)"])
            return f"for {k} in {items}:\n    b = (b + {k}) % 7\n{inner(True)}{otherwise()}"
        if kind == "while":
            if rng.random() < 0.3:
                return f"{k} = 0\nwhile True:\n    {k} += 1\n    if {k} > len(x): break\n{inner(True)}"
            return (
                f"{k} = 0\nwhile {k} < {rng.choice(['len(x)', '2', 'i[0]'])}:\n    {k} += 1\n{inner(True)}{otherwise()}"
            )
        if kind == "try":
            if rng.random() < 0.3:
                return f"try:\n{inner()}\nfinally:\n    {simple()}"
            return f"try:\n{inner(is_try=True)}\nexcept KeyError:\n{inner()}{otherwise()}"
        return f"with inside():\n{inner()}" if kind == "with" else simple()

    return "\n".join([_PROLOGUE, *(statement(depth, False, False) for depth in (3, 2)), "return a, b, trail"])
