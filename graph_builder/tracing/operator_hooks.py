"""The hooks for the traced code's operators and loops."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims.dim_in_context import SymbolicShape
from graph_builder.dsl.array_operators import BINARY
from graph_builder.tracing import polyfills
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.attributes import special_method
from graph_builder.tracing.builtin_overrides import percent_format
from graph_builder.tracing.containers import equal, item_at, keyed
from graph_builder.tracing.control_flow.dict_order import check_order, inherit_order
from graph_builder.tracing.fast_path import operate_directly
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, resolve, unwrapped, wrapped
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.regions import before_write, computed
from graph_builder.tracing.skip_list import HEAP_TYPE, own_method
from graph_builder.tracing.state import ACTIVE
from graph_builder.tracing.stubs import followed
from graph_builder.tracing.tracers import Traced
from graph_builder.tracing.unfollowed import call_watched
from graph_builder.tree import map_leaves

MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_GRIDS = {id(np.r_): "r_", id(np.c_): "c_", id(np.mgrid): "mgrid", id(np.ogrid): "ogrid"}
SIMPLE = frozenset([int, float, bool, str])
_CONCRETE = frozenset([int, float, bool, np.ndarray, np.float32, np.float64, np.int64, np.bool_])
_SUBSCRIPTS = ("getitem", "setitem", "delitem")
NATIVE = {name.strip("_"): function for name, function in vars(operator).items() if name.startswith("__")}

_Attempt = tuple[object, str, Sequence[object]]  # an operand, its method, and the arguments for that


def operate(name: str, operands: Sequence[object]) -> object:
    """Does the work of an operator, which has a name such as "iadd" or "getitem"."""
    first = operands[0]
    if (type(first) in SIMPLE and type(operands[-1]) in SIMPLE) or (trace := ACTIVE.get()) is None:
        return NATIVE[name](*operands)
    if _CONCRETE.issuperset(map(type, operands)):
        if not (trace.regions or trace.watched or trace.concrete.any_replaced):
            return resolve(NATIVE[name](*operands))
    elif (result := operate_directly(name, operands)) is not None:
        return result
    if name in _SUBSCRIPTS:
        return resolve(_subscript(name, resolve(first), *operands[1:]))
    if name in ("mod", "imod") and isinstance(first, str):
        return percent_format(first, operands[1])
    operands = tuple(map(resolve, operands))
    stem = name[1:] if name[0] == "i" and name[1:] in BINARY else name
    if len(operands) == 2 and any(isinstance(each, (np.ndarray, np.generic)) for each in operands):
        operands = tuple(perform(np.asarray, [x]) if type(x) in (list, tuple) and is_traced(x) else x for x in operands)
        first = operands[0]
    if name != stem:
        before_write(operands[0])
    if isinstance(operands[-1], Traced) and isinstance(first, (np.ndarray, np.generic)) and len(operands) == 2:
        # NumPy would first try whether the other operand is a plain number.
        if name != stem and isinstance(first, np.ndarray):
            return perform(getattr(np, BINARY[stem].ufunc), operands, {"out": operands[:1]})
        return getattr(operands[1], _reflected(stem))(operands[0])
    if stem == "or" and type(first) is type(operands[1]) is dict:
        return inherit_order(NATIVE[name](*operands), operands)
    if name in MIRRORED and _are_traced_sequences(*operands):
        if name not in ("eq", "ne"):
            return followed(polyfills.compared)(NATIVE[name], *operands)
        if SymbolicShape not in map(type, operands):  # that has its own
            return equal(*operands) ^ (name == "ne")
    if _has_own_methods(operands[0]) or _has_own_methods(operands[-1]):
        attempts = _attempts(name, stem, operands)
        if any(own_method(item, method) for item, method, _ in attempts):
            return resolve(_dispatch(name, operands, attempts))
    return resolve(computed(call_watched(NATIVE[name], *operands)))


def _are_traced_sequences(a: object, b: object) -> bool:
    """Their own comparisons would ask for the truth of each pair's."""
    kinds = {tuple if type(each) is SymbolicShape else type(each) for each in (a, b)}
    return kinds in ({tuple}, {list}) and is_traced((a, b))


def _has_own_methods(item: object) -> bool:
    return bool(type(item).__flags__ & HEAP_TYPE) and not isinstance(item, Traced)


def _reflected(stem: str) -> str:
    return f"__{MIRRORED.get(stem) or 'r' + stem}__"


def _attempts(name: str, stem: str, operands: Sequence[object]) -> list[_Attempt]:
    """The special methods that Python tries, in its order."""
    attempts: list[_Attempt] = [(operands[0], f"__{each}__", operands[1:]) for each in dict.fromkeys([name, stem])]
    left, right, method = type(operands[0]), type(operands[-1]), _reflected(stem)
    if left is right and name not in MIRRORED:
        return attempts
    mirror = operands[1], method, operands[:1]
    is_overridden = name in MIRRORED or getattr(left, method, None) is not getattr(right, method, None)
    if left in right.__mro__[1:] and is_overridden:
        return [*attempts[:-1], mirror, attempts[-1]]
    # A sequence is repeated or joined only if the other operand declines.
    return [mirror, *attempts] if left in (list, tuple, str) and stem in ("add", "mul") else [*attempts, mirror]


def _dispatch(name: str, operands: Sequence[object], attempts: list[_Attempt]) -> object:
    for item, method, others in attempts:
        bound = own_method(item, method) or special_method(item, method)
        if bound is not None and (result := bound(*others)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (operands[0] is operands[1]) is (name == "eq")
    raise TypeError(f"unsupported operand types for {name}: {' and '.join(repr(type(x).__name__) for x in operands)}")


def _subscript(name: str, owner: Any, *rest: object) -> object:
    if type(owner) is Array and name == "getitem":
        return call_watched(operator.getitem, owner, *rest)
    if isinstance(owner, (np.ndarray, np.flatiter)) and is_traced(rest):
        array = as_array(owner.base).flat if isinstance(owner, np.flatiter) else as_array(owner)
        return getattr(array, f"__{name}__")(*rest)
    if isinstance(owner, dict) and is_traced(rest[0]):
        owner = keyed(owner, name == "setitem")
    is_index = isinstance(rest[0], Traced) and issubclass(kind_of(rest[0]), (int, np.integer))
    if type(owner) in (list, tuple, SymbolicShape) and name == "getitem" and is_index:
        return item_at(owner, rest[0])
    if id(owner) in _GRIDS and is_traced(rest):
        return map_leaves(wrapped, call(_GRIDS[id(owner)], unwrapped(rest)))
    method = own_method(owner, f"__{name}__")
    if name == "getitem" and not method and (missing := own_method(owner, "__missing__")) and rest[0] not in owner:
        method = missing
    if name != "getitem" and not method:
        before_write(owner)
    return method(*rest) if method else computed(call_watched(NATIVE[name], owner, *rest))


def iterable(item: object) -> Any:
    """A plain array may be written to while a loop goes over it."""
    check_order(item)
    if type(item) is np.ndarray and item.ndim == 1 and ACTIVE.get() is not None:
        return _elements(item)
    method = own_method(item, "__iter__") if not hasattr(type(item), "__next__") else None
    return method() if method else item


def _elements(array: NDArray[np.generic]) -> Iterator[object]:
    return (_subscript("getitem", resolve(array), index) for index in range(len(array)))
