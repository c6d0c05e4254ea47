"""`gb.trace`."""

import contextlib
import functools
import gc
import linecache
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import GeneratorType, TracebackType
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import GraphBuilderError, SignatureError, at_users_line
from graph_builder.numpy.complex.complex_var import ComplexVar, as_operand
from graph_builder.tracing import asarray, stride_tricks  # noqa: F401  # they register their rules
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.call_hooks import ORIGINALS, callee
from graph_builder.tracing.checks import after_checks, order_after_checks
from graph_builder.tracing.control_flow.branches import branch
from graph_builder.tracing.control_flow.choices import Choice
from graph_builder.tracing.control_flow.dead_results import prune
from graph_builder.tracing.interpreter import functions
from graph_builder.tracing.interpreter.frames import without_interpreter
from graph_builder.tracing.proxies import as_array, resolve, unwrapped, with_proxies, wrapped
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.state import ACTIVE, Trace, active, writing_to
from graph_builder.tracing.stubs import Body
from graph_builder.tracing.tracers import Traced
from graph_builder.tree import Attribute, children, leaves, leaves_with_paths, map_leaves
from graph_builder.tree import Path as TreePath

_FOLDERS = Path(np.__file__).parent, Path(__file__).parents[1]
_LIBRARIES = (*(f"{folder}{os.sep}" for folder in _FOLDERS), contextlib.__file__, functools.__file__)
_NUMBERS = (int, float, complex)

Body.interpreter = functions


@at_users_line
def trace(fn: Callable[..., Any], *, checks: bool = True) -> Callable[..., Any]:
    """Makes a function of Vars out of one that is written for NumPy's arrays. It works as a decorator too.

    Inside, arrays can be changed in place, views write through, and `np.zeros`, `np.asarray`, `len`, `math.sqrt` and
    the like take symbolic sizes. The result has the structure that `fn` returns, with Vars for arrays and numbers.
    `if`, `for` and `while` may depend on the inputs. An `assert`, or an `if` that only raises, makes the run fail,
    unless `checks` is false. The guards of what the trace itself has assumed stay in either case.

    >>> import graph_builder as gb
    >>> @gb.trace
    ... def on_circle(angles):
    ...     points = np.zeros((len(angles), 2), np.float32)
    ...     points[:, 0], points[:, 1] = np.cos(angles), np.sin(angles)
    ...     return points
    >>> on_circle(gb.GraphBuilder().input("angles", np.float32, ("n",))).shape
    (n, 2)
    """
    if not callable(fn):
        raise SignatureError(f"gb.trace takes a function, not {fn!r:.60}. Write gb.trace(fn)(x).")

    def inline(*args: object, **kwargs: object) -> object:
        """Within another trace."""
        state = active()
        outside, state.checks = state.checks, state.checks and checks
        try:
            return callee(fn)(*args, **kwargs)
        finally:
            state.checks = outside

    @functools.wraps(fn, updated=())
    def traced(*args: object, **kwargs: object) -> object:
        if any(isinstance(leaf, Traced) and leaf.origin is None for leaf in leaves((args, kwargs))):
            return inline(*args, **kwargs)
        state = Trace(ACTIVE.get(), checks=checks)
        try:
            with state.activated():
                results = _run(state, fn, args, kwargs)
        except BaseException as error:
            error.__traceback__ = without_interpreter(error.__traceback__)
            if isinstance(error, GraphBuilderError):
                _point_at_the_users_line(error)
            raise
        if state.outer is None:
            _prune(state, results)
        return results

    ORIGINALS[traced] = fn if checks else inline
    return traced


def _run(state: Trace, fn: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    arrays: dict[int, Any] = {}  # a Var that is passed twice is one array

    def argument(item: object) -> object:
        if isinstance(item, Traced):  # a mutable array from outside, which sees what is written to it
            with writing_to(item.origin):
                return item
        if not isinstance(item, (Var, ComplexVar)):
            return item
        for part in _parts(item):  # the caller may want a gradient for it
            emitter_of(part).opaque.add(part.value)
        return arrays[id(item)] if id(item) in arrays else arrays.setdefault(id(item), wrapped(item, Array))

    def result(item: object) -> object:
        if isinstance(item, GeneratorType):
            return map_leaves(result, list(item))
        if state.first is None:
            return unwrapped(item) if isinstance(item, Traced) else item
        item = unwrapped(_as_one_array(item) if type(item) is Choice else item)
        is_constant = isinstance(item, (np.ndarray, np.generic, int, float, complex, Dim, Condition))
        return as_operand(state.first, item) if is_constant else item

    has_numbers = any(isinstance(leaf, _NUMBERS) for leaf in leaves((args, kwargs)))
    given = {_number_in_field(*pair) for pair in leaves_with_paths((args, kwargs))} - {None} if has_numbers else ()
    args, kwargs = map_leaves(argument, (args, kwargs))
    returned = with_proxies(resolve(callee(fn)(*args, **kwargs)))
    is_unchanged = iter([_number_in_field(*pair) in given for pair in leaves_with_paths(returned)])
    results = after_checks(map_leaves(lambda item: item if next(is_unchanged) else result(item), returned))
    for attributes in _attributes_of_tuples(results):
        attributes.update({name: after_checks(result(x)) for name, x in attributes.items() if isinstance(x, Traced)})
        state.escaped += [each.value for each in attributes.values() if isinstance(each, Var)]
    return results


def _as_one_array(choice: Choice) -> object:
    """A short cut for an empty input often returns `[]` where other paths return an array. It becomes an empty one."""
    cases = choice.possible()
    arrays: list[Any] = [case for case in cases if type(case.value) is not list or case.value]
    if len(cases) != 2 or len(arrays) != 1 or kind_of(array := resolve(arrays[0].value)) is not np.ndarray:
        return choice
    whole = as_array(array)
    shape = [0, *(size if isinstance(size, int) else 0 for size in whole.shape[1:])]
    return branch(arrays[0].guard, lambda: whole, lambda: np.zeros(shape, whole.dtype)) if whole.ndim else choice


def _attributes_of_tuples(node: object) -> Iterator[dict[str, object]]:
    """What subclasses of tuple hold beside their items, such as the `df` of SciPy's t-tests."""
    if isinstance(node, tuple) and hasattr(node, "__dict__"):
        yield vars(node)
    for child in (children(node) or {}).values():
        yield from _attributes_of_tuples(child)


def _number_in_field(path: TreePath, leaf: object) -> tuple[TreePath, str] | None:
    """The field of a dataclass that holds a Python number, and that number. One that is passed on stays a number."""
    fields = [index for index, key in enumerate(path) if isinstance(key, Attribute)]
    return (path[fields[-1] :], repr(leaf)) if fields and isinstance(leaf, _NUMBERS) else None


def _parts(x: Any) -> tuple[Any, ...]:
    return (x.real, x.imag) if isinstance(x, ComplexVar) else (x,)


def _prune(state: Trace, results: object) -> None:
    """Removes the nodes that nothing reads, such as the states that an array went through while it was filled."""
    if state.first is None or state.start is None:
        return
    state.forget_arrays()
    for generation in (1, 2):
        if state.has_regions and state.live_buffers():  # its paths' exceptions may have left dead arrays in cycles
            gc.collect(generation)
    contents = [*leaves(results), *(buffer.saved.state for buffer in state.live_buffers())]
    parts = [part for x in contents for part in _parts(x)]
    kept = [*state.escaped, *(part.value for part in parts if isinstance(part, Var))]
    emitter, mark = emitter_of(state.first), state.start[0]
    prune(emitter, mark, [value for value in kept if emitter.can_read(value)])
    if state.tokens:
        order_after_checks(emitter, emitter.made_since(mark), state.tokens)


def _point_at_the_users_line(error: GraphBuilderError) -> None:
    """Ends the traceback at the last line outside this package and NumPy, and quotes that line in the message."""
    last: TracebackType | None = None
    entry = error.__traceback__
    while entry is not None:
        path = entry.tb_frame.f_code.co_filename
        last = last if path.startswith(_LIBRARIES) else entry
        entry = entry.tb_next
    if last is not None and not vars(error).get("is_pointed") and len(error.args) == 1:
        code, last.tb_next = last.tb_frame.f_code, None
        source = linecache.getline(code.co_filename, last.tb_lineno, last.tb_frame.f_globals).strip()
        error.args = (f"{error}\n  at {code.co_filename}:{last.tb_lineno}, in {code.co_name}{source and ': '}{source}",)
        vars(error)["is_pointed"] = True
