"""The dispatch table of the functions that a `Var` has, by NumPy's name: "sum", "add.reduce", "linalg.solve".

Higher layers implement them, and are loaded on first use: the package's `__init__` gives `register_lazily` a loader for
each name. An implementation takes `like`, which is any Var of the builder to write into, and then NumPy's arguments.

Another library's function is named as an entry point is, "scipy.signal._sigtools:_linear_filter". Only traces call it.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, KeysView, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graph_builder.errors import UnsupportedError

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # of the modules that are loaded
_LOADERS: dict[str, Callable[[], object]] = {}

_CHANGES = "It changes an array in place. Run the code under gb.trace, or use {}."
_NO_VALUES = "A Var has no values until the model runs. Use it on x.example, or on what g.run gives."

_ADVICE = {
    "put put_along_axis fill_diagonal": _CHANGES.format("x.at[index].set(values)"),
    "copyto place putmask": _CHANGES.format("np.where"),
    "at": _CHANGES.format("x.at[index].add(values), .multiply, .min or .max"),
    "save savez savez_compressed savetxt array2string array_repr array_str min_scalar_type": _NO_VALUES,
    "frombuffer fromfile fromstring loadtxt genfromtxt": "Read the data with NumPy, and store it with g.constant.",
    "shares_memory may_share_memory": "A Var has no memory, and never changes. Compare Vars with `is`.",
    "busday_count busday_offset is_busday datetime_as_string isnat": "ONNX has no dates. Count days in int64.",
    "einsum_path": "np.einsum multiplies its operands from left to right. Put them in the order that you want.",
    "ma ma.core ma.extras": "ONNX has no masked arrays. Use np.where, where= in a reduction, or np.nanmean.",
    "asmatrix matrix bmat": "Use plain arrays, with @ for products and np.block to join them.",
    "sort_complex": "Use np.sort, or for a complex z, z[np.lexsort((z.imag, z.real))].",
    "lib.scimath": "Whether its result is complex depends on the data. Use the function of np, on x + 0j if need be.",
    "lib.recfunctions": "ONNX has no structured arrays. Keep a Var for each field.",
    "polynomial.polynomial": "Use np.polyval, which takes the highest power first.",
    "strings": "ONNX has few operators on strings: see np.strings.replace, np.strings.partition and gb.op.StringSplit.",
}
# For a function that a Var lacks, a sentence that says what to use. Without an entry, the nearest name is offered.
INSTEAD = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def implements(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


class Replacement(NamedTuple):
    """Our implementation of another library's function, and how a trace calls it."""

    function: Callable[..., Any]
    writes: tuple[str, ...]
    is_traced: bool

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.function(*args, **kwargs)


def replaces(*names: str, writes: str = "", traced: bool = False) -> Callable[[_F], _F]:
    """Registers what a trace calls in place of "module:function" or "module:Class.method", if an argument is traced.

    The implementation takes `like` and then the function's arguments, with Vars and `Dim`s for those that are traced.
    It may return `NotImplemented`, and the call goes on as if there were none.

    `writes` names the parameters, separated by spaces, of the arrays that the function overwrites. The implementation
    returns their new values, as a tuple if there are several, and the call returns None.

    With `traced`, the implementation is NumPy code that is itself traced. It takes no `like`, and gets the arguments as
    they are, so it can change them and call the library. The functions of this package that it calls get Vars.
    """

    def register(function: _F) -> _F:
        replacement: Any = Replacement(function, tuple(writes.split()), traced)
        FUNCTIONS.update(dict.fromkeys(names, replacement))
        return function

    return register


def register_lazily(names: Iterable[str], load: Callable[[], object]) -> None:
    """Declares functions without importing them. `load` must register all of them with `implements`."""
    _LOADERS.update(dict.fromkeys(names, load))


def function_names() -> KeysView[str]:
    """The names of all functions, loaded or not."""
    return _LOADERS.keys()


def find(name: str) -> Callable[..., Any] | None:
    """The function of this name, which is loaded if need be."""
    if name not in FUNCTIONS and name in _LOADERS:
        _LOADERS[name]()
    return FUNCTIONS.get(name)


def public_name(name: str) -> str:
    """The name under `np`. The ufuncs of `np.strings` have bare names, such as "isalpha"."""
    return f"strings.{name}" if not hasattr(np, name) and hasattr(np.strings, name) else name


def missing_function(name: str) -> UnsupportedError:
    """The error for a function that no module has. It offers the nearest that works."""
    name = public_name(name)
    family, _, last = name.rpartition(".")
    advice = INSTEAD.get(name) or INSTEAD.get(family) or INSTEAD.get(last)
    if advice is None:
        offered = [each for each in function_names() if each[0] != "_" and ":" not in each]
        close = difflib.get_close_matches(name, offered, n=1)
        advice = (
            "".join(f"The nearest that works is np.{each}. " for each in close) + "gb.op has all of ONNX's operators."
        )
    return UnsupportedError(f"numpy.{name} is not supported on a Var. {advice}")


def accepts(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether NumPy's arguments fit the signature of an implementation."""
    try:
        inspect.signature(function).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def keywords_from_out(name: str, args: Sequence[object]) -> dict[str, object]:
    """The positional arguments from NumPy's `out` on, as keywords: implementations have no `out` parameter."""
    try:
        names = list(inspect.signature(getattr(np, name)).parameters)
        start = names.index("out")
    except (AttributeError, TypeError, ValueError):
        return {}
    return dict(zip(names[start:], args[start:], strict=False)) if len(args) <= len(names) else {}


def refused_arguments(name: str, function: Callable[..., Any], keywords: Iterable[str]) -> UnsupportedError:
    """The error for a call whose arguments do not fit the function's signature."""
    parameters = inspect.signature(function).parameters
    unknown = [keyword for keyword in keywords if keyword not in parameters]
    what = f"the argument {unknown[0]!r}" if unknown else "these arguments"
    advice = " A Var never changes: use the result, or run the code under gb.trace." if "out" in unknown else ""
    return UnsupportedError(f"numpy.{name} is not supported on a Var with {what}.{advice}")
