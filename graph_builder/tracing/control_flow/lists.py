"""Lists whose length only the run decides.

Such a list stays a real one, so that it keeps its identity and `append` works. One of its items is a `Run`, which
stands for any number of them. The traced code gets a `ListProxy` in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from graph_builder.dsl.array_operators import PythonOperator
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.containers import contains, equal
from graph_builder.tracing.control_flow.conditions import check, truth
from graph_builder.tracing.control_flow.phis import NUMBER_DTYPES
from graph_builder.tracing.control_flow.runs import Arrays, Records, Run, as_kind, has_runs, unsupported
from graph_builder.tracing.handlers import HANDLERS, OTHERS, perform
from graph_builder.tracing.memory import MayAlias
from graph_builder.tracing.proxies import as_array, is_traced, new_array, resolve, with_proxies
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.regions import before_write, created
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, TracedSequence
from graph_builder.tree import map_leaves

_numpy: Any = np  # its stubs know nothing of traced arrays


def watch(items: list[Any]) -> list[Any]:
    """From here on the traced code gets a proxy for the list, whenever that has a run in it."""
    proxy = ListProxy(items)

    def load() -> object:
        for item in items:
            if isinstance(item, Records):
                item.check_unchanged()
        return proxy if has_runs(items) else items

    active().watch(items, load)
    return items


def real_list(item: object) -> object:
    return item.items if isinstance(item, ListProxy) else item


def extend(container: list[Any], items: ListProxy) -> None:
    """`container.extend(items)`, for a list that may have had no run so far."""
    ListProxy(watch(real_list(container))).extend(items)  # type: ignore[arg-type]


def _new_list(items: list[Any]) -> object:
    created(items)
    return resolve(watch(items))


def _matches(run: object, item: Any) -> Any:
    """For each item of a run, whether it equals a number or a tuple of numbers. None for anything else."""
    if isinstance(run, Arrays) and run.rank == 0 and issubclass(kind_of(item), (*NUMBER_DTYPES, np.generic)):
        return run.data == item
    if isinstance(run, Records) and type(item) is type(run.template) is tuple and len(item) == len(run.columns):
        columns = list(map(_matches, run.columns, item))
        return None if any(each is None for each in columns) else reduce(np.logical_and, columns)
    return None


class ListProxy(TracedSequence):
    origin = None

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    @property
    def python_type(self) -> type:
        return list

    def __repr__(self) -> str:
        return repr(self.items)

    def symbolic_length(self) -> int | Number:
        return sum(item.count if isinstance(item, Run) else 1 for item in self.items)

    def as_array(self) -> Array:
        rows = [item.rows() if isinstance(item, Run) else as_array(item)[None] for item in self.items]
        whole: Array = perform(np.concatenate, (rows,))
        return whole

    @property
    def kind(self) -> type | None:
        """The type of Python number that all items have, if there is one."""
        kinds = {item.kind if isinstance(item, Run) else kind_of(item) for item in self.items}
        return kinds.pop() if len(kinds) == 1 and kinds <= NUMBER_DTYPES.keys() else None

    @property
    def has_containers(self) -> bool:
        return any(isinstance(item, (Records, list, tuple)) for item in self.items)

    def has(self, item: object) -> object:
        if isinstance(self.symbolic_length(), int):
            return contains(self._expanded(), item)
        found: Any = False
        for each in self.items:
            matches: Any = _matches(each, item) if isinstance(each, Run) else equal(each, item)
            if matches is None:
                return super().has(item)
            found = found | python_number(matches.any() if isinstance(each, Run) else matches, bool)
        return found

    def append(self, item: object) -> None:
        self.extend([item])

    def extend(self, items: Any) -> None:
        before_write(self.items)
        self.items.extend(real_list(resolve(items)))  # type: ignore[arg-type]

    def copy(self) -> object:
        return _new_list(list(self.items))

    def clear(self) -> None:
        before_write(self.items)
        self.items.clear()

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        lists = [real_list(resolve(each)) for each in operands]
        if any(issubclass(kind_of(each), (np.ndarray, np.generic)) for each in operands):
            return perform("python.operator", (op.name, *(self.as_array() if x is self else x for x in operands)))
        if op.name == "add" and all(isinstance(each, list) for each in lists):
            return _new_list(reduce(list.__add__, lists))  # type: ignore[arg-type]
        return getattr(self._expanded(), f"__{'' if operands[0] is self else 'r'}{op.name}__")(
            *(each for each in lists if each is not self.items)
        )

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        if op.name != "add":
            return NotImplemented
        self.extend(other)
        return self

    def _is_plain(self, index: object) -> bool:
        """Whether an index lies before all runs, or counts from the end and lies after them."""
        places = [at for at, item in enumerate(self.items) if isinstance(item, Run)]
        if not places or type(index) is not int:
            return not places
        return 0 <= index < places[0] or places[-1] - len(self.items) < index < 0

    def _as_one_run(self) -> Run:
        """Unless it is one already, that is a copy. A write to it or to an item makes the other unreadable."""
        first, *others = self.items
        if not others and isinstance(first, Run):
            return first
        if any(isinstance(item, Run) and item.kind is None for item in self.items):
            unsupported()
        arrays = [item.data if isinstance(item, Arrays) else as_array(item) for item in self.items]
        links = [link for x in arrays if type(x) is Array for link in MayAlias(x.place, None).closure()]
        return Arrays(new_array(self.as_array().read(), links=links), self.kind or np.generic)

    def __getitem__(self, key: Any) -> object:
        if self._is_plain(key):
            return self.items[key]
        if isinstance(key, slice):
            is_fixed = isinstance(self.symbolic_length(), int) and not is_traced(key)
            return self._expanded()[key] if is_fixed else _new_list([self._as_one_run().part(key)])
        if type(key) is int and key == -1 and truth(self.items[-1].count > 0) is True:
            return self.items[-1].item(key)
        is_fixed = isinstance(self.symbolic_length(), int) and len(self.items) > 1 and not is_traced(key)
        return self._expanded()[key] if is_fixed else self._as_one_run().item(key)

    def _splice(self, index: Any, new: list[object]) -> object:
        """Puts other items in the place of one, which it returns."""
        before_write(self.items)
        if isinstance(self.symbolic_length(), int) and not is_traced(index):
            self._expanded()
        if self._is_plain(index):
            old = self.items[index]
            self.items[index : index + 1 or None] = new
            return old
        run = self._as_one_run()
        check((index < run.count) & (index >= -run.count), IndexError("list index out of range"))
        at = index % run.count if is_traced(index) else index
        after = [] if type(at) is int and at == -1 else [run.part(slice(at + 1, None))]
        self.items[:] = [run.part(slice(at)), *new, *after]
        return run.item(at)

    def pop(self, index: Any = -1) -> object:
        return self._splice(index, [])

    def insert(self, index: Any, item: object) -> None:
        before_write(self.items)
        if self._is_plain(index) or (type(index) is int and index == 0):
            self.items.insert(index, item)
        elif isinstance(self.symbolic_length(), int) and not is_traced(index):
            self._expanded().insert(index, item)
        else:
            run = self._as_one_run()
            self.items[:] = [run.part(slice(index)), item, run.part(slice(index, None))]

    def reverse(self) -> None:
        before_write(self.items)
        self.items[:] = [x.part(slice(None, None, -1)) if isinstance(x, Run) else x for x in self.items[::-1]]

    def _expanded(self) -> list[Any]:
        """The real list, with its runs replaced by their items, which needs their lengths to be fixed."""
        if not isinstance(self.symbolic_length(), int):
            unsupported()
        before_write(self.items)
        runs = ([item.item(at) for at in range(item.count)] if isinstance(item, Run) else [item] for item in self.items)
        self.items[:] = [item for run in runs for item in run]
        return self.items

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(self._expanded(), name)

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            self._expanded()[key] = item
        else:
            self._splice(key, [item])

    def __delitem__(self, key: Any) -> None:
        if isinstance(key, slice):
            del self._expanded()[key]
        else:
            self._splice(key, [])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._expanded())

    def __bool__(self) -> bool:
        return bool(self.symbolic_length())

    def __len__(self) -> int:
        length = self.symbolic_length()
        return length if isinstance(length, int) else unsupported()

    __hash__ = None  # type: ignore[assignment]


def call_builtin(function: Callable[..., Any], override: Callable[..., Any], items: ListProxy, *args: object) -> object:
    """One of `LIST_BUILTINS`, of a list with a run in it. `override` is what traced code calls for it."""
    if function is len:
        return items.symbolic_length()
    if function is list or (function is tuple and not isinstance(items.symbolic_length(), int)):
        return items.copy()
    if function is tuple or (isinstance(items.symbolic_length(), int) and items.has_containers):
        return override(list(items), *args)
    if items.has_containers:  # Python compares and adds those in another way than NumPy
        unsupported()
    result = override(items.as_array(), *args)
    if function is sorted:
        return result if isinstance(result, list) else _new_list([Arrays(result, items.kind or np.generic)])
    return (
        result
        if function in (any, all)
        else as_kind(result, int if function is sum and items.kind is bool else items.kind)
    )


LIST_BUILTINS = frozenset([len, list, tuple, sum, min, max, any, all, sorted])


# NumPy's functions that take a list of arrays


def _with_rank(item: Any, rank: int, axis: int) -> Any:
    """An item or a run, with new axes at `axis` up to this rank."""
    if not isinstance(item, Run):
        array = as_array(item)
        return array.reshape(*array.shape[:axis], *[1] * (rank - array.ndim), *array.shape[axis:])
    if item.rank >= rank:
        return item
    rows = item.rows()
    return Arrays(_with_rank(rows, rank + 1, axis + 1), np.ndarray)


def _concatenated(items: list[Any], axis: int | None = 0, *args: object, **kwargs: object) -> object:
    def part(item: Any) -> object:
        if not isinstance(item, Run):
            return item
        return item.joined(axis) if axis is not None else item.joined(0) if item.rank else item.rows()

    return perform(np.concatenate, (list(map(part, items)), axis), kwargs | dict(zip(["out"], args, strict=False)))


def _rank_of(items: list[Any]) -> int:
    first = items[0]
    return first.rank if isinstance(first, Run) else as_array(first).ndim


def _stack(items: list[Any], axis: int = 0, out: object = None, **kwargs: object) -> object:
    rows = _numpy.moveaxis(ListProxy(items).as_array(), 0, axis)
    return perform(np.concatenate, ([rows],), kwargs | {"out": out})


_JOINS: dict[str, Callable[..., object]] = {
    "concatenate": _concatenated,
    "stack": _stack,
    "vstack": lambda items, **kwargs: _concatenated([_with_rank(x, 2, 0) for x in items], 0, **kwargs),
    "hstack": lambda items, **kwargs: _concatenated(
        [_with_rank(x, 1, 0) for x in items], int(_rank_of(items) > 1), **kwargs
    ),
    "column_stack": lambda items: _concatenated([_with_rank(_with_rank(x, 1, 0), 2, 1) for x in items], 1),
    "dstack": lambda items: _concatenated([_with_rank(_with_rank(x, 2, 0), 3, 2) for x in items], 2),
}


def _join(name: str, /, *args: object, **kwargs: object) -> object:
    if not args or not isinstance(proxy := resolve(args[0]), ListProxy):
        return HANDLERS[OTHERS](getattr(np, name), args, kwargs)
    check(proxy.symbolic_length() > 0, f"need at least one array to {'stack' if name == 'stack' else 'concatenate'}")
    return _JOINS[name](proxy.items, *args[1:], **kwargs)


HANDLERS.update({name: partial(_join, name) for name in _JOINS})


def _with_real_lists(name: str, /, *args: object, **kwargs: object) -> object:
    """These functions take a list of arrays for something else than the array that it would become."""

    def expanded(item: object) -> object:
        return map_leaves(expanded, list(item)) if isinstance(item, ListProxy) else item

    args, kwargs = map_leaves(expanded, with_proxies((args, kwargs)))
    return HANDLERS[OTHERS](getattr(np, name), args, kwargs)


HANDLERS.update({name: partial(_with_real_lists, name) for name in ("block", "histogramdd", "histogram2d")})
