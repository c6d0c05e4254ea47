"""Python's operators and conversions on traced values. Integer arithmetic on sizes stays symbolic."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Number as AnyNumber
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder import dims
from graph_builder.dims import Atom, Condition, Dim, Size, Truth
from graph_builder.dims.algebra import terms_of
from graph_builder.dsl.array_operators import BINARY, COMPARISONS, UNARY
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.symbolic_values import symbolic_values
from graph_builder.numpy.complex.complex_var import as_complex
from graph_builder.tracing import number_ranges, polyfills
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.arrays import Array, Flat, Scalar
from graph_builder.tracing.constant_values import constant_values
from graph_builder.tracing.handlers import handles, perform
from graph_builder.tracing.proxies import as_array, resolve, unwrapped, wrapped
from graph_builder.tracing.state import active
from graph_builder.tracing.stubs import followed
from graph_builder.tracing.tracers import Number, Proxy, Range, Repeated, Traced, TracedSequence, number
from graph_builder.tracing.unsupported import record, refuse

_UFUNCS = {name: getattr(np, op.ufunc) for name, op in (BINARY | COMPARISONS | UNARY).items()}
_OF_SIZES = frozenset(["add", "sub", "mul", "floordiv", "mod", "neg", "pos", "abs", *COMPARISONS])
_MOST_STEPS = 2**20
_BITWISE = ("and", "or", "xor")
_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def kind_of(item: object) -> type:
    """The type that NumPy code would see."""
    return item.python_type if isinstance(item, (Traced, Proxy)) else type(item)


@handles("python.operator")
def _operate(name: str, *operands: object) -> object:
    items = [resolve(item) for item in operands]
    if name in ("eq", "ne") and isinstance(items[0], Number) and isinstance(items[0].content, Dim):  # noqa: SIM102
        if isinstance(items[1], str):  # by name, as for a Dim
            return getattr(operator, name)(items[0].content, items[1])
    if np.ndarray not in map(kind_of, items) and any(isinstance(item, Range) for item in items):
        Range.refuse()
    if name == "divmod" and all(kind_of(item) in _DTYPES for item in items):
        return _operate("floordiv", *items), _operate("mod", *items)
    if all(kind_of(item) in _DTYPES for item in items):
        return _of_python_numbers(name, items)
    if any(isinstance(item, (list, tuple)) for item in items) and np.ndarray not in map(kind_of, items):
        if name == "mul" and any(issubclass(kind_of(item), (int, np.integer)) for item in items):
            sequence, count = items if isinstance(items[0], (list, tuple)) else items[::-1]
            if len(sequence) == 1 and isinstance(count := extreme("gt", [python_number(count, int), 0]), Number):  # type: ignore[arg-type]
                return Repeated(sequence, count)  # type: ignore[arg-type]
            refuse("a list cannot have a length that is known only when the model runs. Use np.full or np.tile.")
        if not any(isinstance(item, Scalar) for item in items):
            return NotImplemented
    if name in ("eq", "ne") and any(item is None for item in items) and np.ndarray in map(kind_of, items):
        return perform(np.full_like, (next(item for item in items if item is not None), name == "ne", bool))
    texts = (str, bytes) if any(isinstance(item, Array) and item.dtype.kind in "OSU" for item in items) else ()
    if not all(
        isinstance(item, (Traced, Flat, Var, AnyNumber, np.ndarray, np.generic, list, tuple, range, *texts))
        for item in items
    ):
        return NotImplemented
    is_square = name == "pow" and type(items[1]) is int and items[1] == 2
    if is_square and isinstance(items[0], Array) and items[0].dtype == bool:  # NumPy's shortcut makes these int8
        return perform(np.square, items[:1])
    return perform(_UFUNCS[name], items)


def _of_python_numbers(name: str, items: list[object]) -> object:
    contents, kinds = unwrapped(items), set(map(kind_of, items))
    if complex in kinds:
        return Number(
            call(_UFUNCS[name].__name__, [as_complex(active().any_var(), x, np.complex128) for x in contents])
        )
    if float not in kinds and not any(isinstance(each, Var) for each in contents):
        is_power = name == "pow" and isinstance(contents[1], int) and contents[1] >= 0
        if name in ("lshift", "rshift") and isinstance(contents[1], int):
            return _operate("mul" if name == "lshift" else "floordiv", items[0], 2 ** contents[1])
        if name in _BITWISE and kinds == {bool}:
            return _size(getattr(operator, f"__{name}__")(*contents))
        if name == "invert" and kinds == {bool}:  # as on a `Condition`, which is what gb.cond is given
            return _size(~contents[0])
        if name in _OF_SIZES or is_power:
            sizes = [each.indicator() if isinstance(each, Condition) else each for each in contents]
            result = getattr(operator, name)(*sizes)
            _unroll_if(lambda: isinstance(result, Dim) and _magnitude(result) >= 2**63)
            if not number_ranges.is_beyond_sizes(result):
                return _size(result)
    is_inverse = name == "pow" and isinstance(contents[1], (int, Dim)) and dims.at_least(-1, contents[1])
    kind = (
        float
        if float in kinds or name == "truediv" or is_inverse
        else bool
        if kinds == {bool} and name in _BITWISE
        else int
    )
    _unroll_if(lambda: kind is int and name in ("pow", "lshift"))
    if kind is int and any(isinstance(each, int) and not -(2**63) <= each < 2**63 for each in contents):
        refuse("this integer does not fit the model's 64 bits. Use a float, or np.uint64 to wrap around.")
    values = [as_var(active().any_var(), each, _DTYPES[kind]) for each in contents]
    if kind is int and (name in number_ranges.MODULAR or number_ranges.keeps_low_bits(name, contents)):
        return _of_integers(name, items, values)
    result = Number(computed := call(_UFUNCS[name].__name__, values))
    if name == "pow":
        return Number(number_ranges.unless_complex(contents, values, computed))
    return result if name not in COMPARISONS or (known := _known(result)) is None else _size(known)


def _of_integers(name: str, items: list[object], values: list[Var]) -> Number:
    """The run fails where the result has overflowed, unless only its low bits are used, as in a hash."""
    contents, compute = unwrapped(items), partial(call, _UFUNCS[name].__name__)
    low_bits = [item.low_bits if isinstance(item, Number) else None for item in items]
    if name in ("pow", "lshift", "mod"):
        low_bits[1] = None
    unchecked = compute([value if own is None else own for own, value in zip(low_bits, values, strict=True)])
    if number_ranges.keeps_low_bits(name, contents):
        return Number(unchecked)
    if number_ranges.may_overflow(name, contents):
        result = Number(number_ranges.unless_wrapped(name, values, unchecked))
    elif any(own is not None for own in low_bits):
        result = Number(compute(values))
    else:
        return Number(unchecked)
    result.low_bits = unchecked
    return result


def _magnitude(size: Size) -> float:
    """A bound of its absolute value, in a loop that can be unrolled."""

    def of(atom: Atom) -> float:
        args = atom.args[1:] if atom.kind == "%" else atom.args
        return max(map(_magnitude, args), default=_MOST_STEPS)

    return sum(abs(factor) * math.prod(map(of, atoms)) for atoms, factor in terms_of(size).items())


def _unroll_if(may_overflow: Callable[[], bool]) -> None:
    """Python's integers have no bound, and the index of a loop is one of them only if the loop is unrolled."""
    if any(region.is_optional for region in active().regions) and may_overflow():
        refuse("this integer may not fit 64 bits.")


def _size(content: int | Dim | Condition) -> int | Number:
    return number(_decided(content) if isinstance(content, Condition) else content)


def _decided(truth: Truth) -> Truth:
    if (first := active().first) is not None and isinstance(truth, Condition):
        return emitter_of(first).model.assumptions.decide(truth)
    return truth


def _known(item: object) -> int | Dim | Condition | None:
    """The int or the size that a traced integer is known to be, or None."""
    content = unwrapped(item)
    if isinstance(content, Var):
        (content,) = (symbolic_values(content) or (None,)) if content.shape == () else (None,)
    if isinstance(content, Dim) and (first := active().first) is not None:
        return emitter_of(first).model.assumptions.simplify(content)
    return content if isinstance(content, (int, Dim, Condition)) else None


def _constant(item: object) -> NDArray[Any] | None:
    return constant_values(content) if isinstance(content := unwrapped(item), Var) else None


@handles("python.values")
def _values(item: Traced) -> NDArray[Any]:
    if (values := _constant(item)) is not None:
        return values
    what = f"the size {item}" if isinstance(item, Number) and isinstance(item.content, Dim) else item
    if active().origin:
        refuse(f"{what} is known only when the model runs, so it cannot become a Python number or a NumPy array.")
    refuse(
        f"{what} has no values until the model runs, and is handed to code that gb.trace cannot follow, such as "
        "a compiled library. Write that step with NumPy's functions, or with gb.op."
    )


@handles("python.truth")
def _truth(item: object) -> bool:
    known = _known(item)
    if known is None and (values := _constant(item)) is not None:
        return bool(values)
    trace = active()
    where = f"{'Python' if trace.origin else 'code that gb.trace cannot follow'} cannot test it"
    if known is None:
        refuse(
            f"whether {item} is true is known only when the model runs, so {where}. "
            "Use np.where, gb.cond or gb.while_loop."
        )
    condition = _decided(known if isinstance(known, Condition) else known != 0)
    if isinstance(condition, bool):
        return condition
    if trace.first is None or condition.symbols <= emitter_of(trace.first).inference.symbols.declared:
        cause = "the sizes that the model is run with"
        advice = "Use np.where or gb.cond, promise it with g.assume, or ask gb.known whether it is proved."
    else:
        cause, advice = "the data", "Use np.where or gb.cond."
    raise record(ShapeError(f"whether {condition} depends on {cause}, so {where}. {advice}"))


def _is_index(item: object) -> bool:
    if isinstance(item, (Array, np.ndarray)):
        return not item.ndim and item.dtype.kind in "iu"
    return issubclass(kind_of(item), (int, np.integer))


@handles("python.index")
def _index(item: object) -> int:
    if not _is_index(item):
        raise DTypeError(f"{item} cannot be used as an integer.")
    if not isinstance(known := _known(item), int):
        if (values := _constant(item)) is not None:
            return int(values)
        refuse(
            f"{item} is known only when the model runs, so it is no Python int. To count up to it, use np.arange, "
            "gb.fori_loop or gb.scan. To index a list with it, make the list an array."
        )
    return known


@handles("python.range")
def _range(*given: object) -> range | Range:
    if not 1 <= len(given) <= 3 or not all(map(_is_index, given)):
        raise DTypeError(f"range takes one to three integers, not {', '.join(map(repr, given))}.")
    bounds = [python_number(each, int) for each in given]
    return Range(bounds) if any(isinstance(each, Traced) for each in bounds) else range(*bounds)


@handles("python.number")
def python_number(item: object, kind: type) -> Any:
    """As `bool(item)`, `int(item)` or `float(item)`."""
    if not isinstance(item, Traced):
        return kind(item)
    if isinstance(item, TracedSequence) and kind is bool:
        return item.symbolic_length() > 0
    if item.python_type is kind:
        return item
    if isinstance(item, Array) and item.dtype.kind == "c" and kind in (int, float):
        raise DTypeError(f"a complex number cannot become {kind.__name__}.")
    if kind in (bool, int) and (known := _known(item)) is not None:
        size = known.indicator() if isinstance(known, Condition) else known
        return _size(size if kind is int else known if isinstance(known, Condition) else size != 0)
    converted = call("asarray", (source := unwrapped(item), _DTYPES[kind])).reshape(())
    if kind in (bool, int) and (known := _known(converted)) is not None:
        return _size(known)
    return Number(number_ranges.unless_too_large(source, converted) if kind is int else converted)


@handles("python.whole")
def _whole(item: object, rounding: np.ufunc) -> object:
    is_float = kind_of(item) is float or (isinstance(item, Array) and item.dtype.kind == "f")
    return python_number(perform(rounding, (item,)) if is_float else item, int)


@handles("python.round")
def _round(item: object, digits: int | None) -> object:
    if digits is None:
        return _whole(item, np.rint)
    rounded = perform(np.round, (item, digits))
    return python_number(rounded, item.python_type) if isinstance(item, Number) else rounded


@handles("python.extreme")
def extreme(relation: str, items: Sequence[object], keys: Sequence[object] | None = None) -> object:
    """Python's `min` or `max`: the first item whose key no later one beats."""
    contents = unwrapped(list(items))
    if keys is None and all(isinstance(each, (int, Dim)) for each in contents):
        size, first = (dims.minimum if relation == "lt" else dims.maximum)(*contents), active().first
        return number(
            size if first is None or isinstance(size, int) else emitter_of(first).model.assumptions.simplify(size)
        )
    (best, best_key), *others = zip(items, items if keys is None else keys, strict=True)
    for item, key in others:
        wins = getattr(operator, relation)(key, best_key)
        best = _chosen(wins, item, best)
        best_key = best if keys is None else _chosen(wins, key, best_key)
    return best


def _chosen(wins: object, a: object, b: object) -> object:
    if not isinstance(wins, Traced) or not all(
        issubclass(kind_of(each), (AnyNumber, np.generic, np.ndarray)) for each in (a, b)
    ):
        return a if wins else b
    if isinstance(wins, Array) and wins.ndim:
        wins = wins.reshape(())
    result = perform(np.where, (wins, a, b))
    active().widened += result.dtype.kind == "f" and int in (kind_of(a), kind_of(b))
    if kind_of(a) in _DTYPES and kind_of(b) in _DTYPES:
        return Number(result.read())
    return wrapped(result.read())


@handles("ndarray.item")
def _item(a: Array, *index: object) -> object:
    place = index[0] if len(index) == 1 else index
    element = a.reshape(()) if not index else a[place] if isinstance(place, tuple) else a.flat[place]
    kind = {"b": bool, "i": int, "u": int, "f": float, "c": complex}.get(a.dtype.kind)
    return python_number(element, kind) if kind else wrapped(as_array(element).read())


@handles("ndarray.tolist")
def _tolist(a: Array) -> object:
    return followed(polyfills.listed)(a) if a.ndim else _item(a)
