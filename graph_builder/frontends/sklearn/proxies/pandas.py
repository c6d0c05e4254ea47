"""The proxies for a DataFrame and a Series. They do what works row by row, and refuse the rest."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partialmethod
from typing import Any, NoReturn

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.array_operators import BINARY, COMPARISONS, ArrayOperators, PythonOperator
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.inputs import is_pandas
from graph_builder.frontends.sklearn.proxies import columns
from graph_builder.frontends.sklearn.proxies.base import DataProxy, SparseProxy, Unsupported
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.numpy.common.promotion import as_var
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.proxies import as_array, is_traced, unwrapped, wrapped
from graph_builder.tracing.stubs import followed

INDEX = type("Index", (), {"__repr__": lambda _: "the index of the rows"})()  # all frames have the same rows


def proxy_for(x: Any) -> Any:
    if isinstance(x, Sparse):
        return SparseProxy(x)
    if isinstance(x, Frame) and x.is_array:
        return wrapped(x.toarray()) if not x.is_mixed else ObjectArrayProxy(x)
    if isinstance(x, Frame):
        return (SeriesProxy if x.is_series else FrameProxy)(x)
    return wrapped(x)


def data_of(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return [data_of(each) for each in x]
    return x.data if isinstance(x, DataProxy) else unwrapped(x)


class ObjectArrayProxy(DataProxy):
    """An array with columns of strings and of numbers."""

    python_type = np.ndarray

    def astype(self, dtype: Any) -> Any:
        return wrapped(self.data.toarray(dtype))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple) or len(key) != 2 or not _is_all(key[0]):
            self.unsupported(" of objects, with an index of rows,")
        chosen = np.arange(self.data.shape[1])[key[1]]
        return proxy_for(self.data.take(chosen) if chosen.ndim else self.data.series(chosen))


def _is_unreadable(operand: object) -> bool:
    """What is computed from such a column is one too, and is an error only if a later step reads it."""
    return isinstance(operand, Column) and operand.source is None


def _each(function: Callable[[Any], Any], values: Any) -> Any:
    return np.array([function(value) for value in values])


def _is_all(rows: object) -> bool:
    return isinstance(rows, slice) and rows == slice(None)


class PandasProxy(DataProxy, ArrayOperators[Any]):
    """What a DataFrame and a Series share."""

    index = INDEX

    def _with(self, new: list[Column], inplace: bool = False) -> Any:
        data = replace(self.data, columns=tuple(new))
        if not inplace:
            return type(self)(data)
        if self.is_series:  # whether a Series writes to its frame depends on pandas' version
            self.unsupported(", changed in place here,")
        self.store(data)
        return None

    def _aligned(self, operand: Any, axis: Any = 1) -> list[Any]:
        """What meets each column: a Column, a Var or a scalar."""
        names = self.data.names
        if isinstance(operand, FrameProxy):
            if self.is_series or operand.data.names != names:
                self.unsupported(" with a frame of other columns")
            return list(operand.data.columns)
        is_by_column = not self.is_series and axis not in (0, "index", "rows")
        if isinstance(operand, SeriesProxy) and not is_by_column:
            return [operand.data.columns[0]] * len(names)
        if is_pandas(operand, "Series") and is_by_column and set(operand.index) == set(names):
            return [np.asarray(operand[name]) for name in names]
        if isinstance(operand, DataProxy) or is_pandas(operand, "NDFrame"):
            self.unsupported(" with an operand of other labels")
        if not is_traced(operand) and np.ndim(operand) == 0:
            return [operand.item() if isinstance(operand, np.generic) else operand] * len(names)
        array = as_array(operand).read() if is_traced(operand) else np.asarray(operand)
        if array.ndim == 0 or (array.ndim == 1 and not is_by_column):
            return [array] * len(names)
        return [array[..., 0 if same(array.shape[-1], 1) else position] for position in range(len(names))]

    def apply_to_columns(self, function: Callable[..., Column], *operands: Any, axis: Any = 1) -> list[Column]:
        """Calls the function for each column, with what meets that one in each operand."""
        rows = zip(
            self.data.names, *(self._aligned(each, 0 if each is self else axis) for each in operands), strict=True
        )
        return [replace(next(filter(_is_unreadable, row), None) or function(*row), name=name) for name, *row in rows]

    def elementwise(self, function: Callable[..., Any], *operands: Any, axis: Any = 1) -> Any:
        return self._with(self.apply_to_columns(lambda *row: columns.elementwise(function, *row), *operands, axis=axis))

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        if op.name == "matmul":
            return wrapped(xp.matmul(*(np.asarray(x) if is_pandas(x, "NDFrame") else unwrapped(x) for x in operands)))
        return self._arithmetic(op.ufunc, *operands)

    def _arithmetic(self, ufunc: str, *operands: Any, axis: Any = 1) -> Any:
        """pandas sorts a frame's columns if the other operand has its labels in another order."""
        result = self.elementwise(getattr(np, ufunc), *operands, axis=axis)
        labels = [each.index for each in operands if is_pandas(each, "Series")]
        is_reordered = labels and list(labels[0]) != self.data.names
        return result[result.columns.join(labels[0], how="outer")] if is_reordered else result

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        self.store(self.elementwise(getattr(np, op.ufunc), self, other).data)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            self.unsupported(f" in np.{ufunc.__name__} with these arguments")
        return self._operate(BINARY["matmul"], inputs) if ufunc is np.matmul else self.elementwise(ufunc, *inputs)

    def _named_operator(self, ufunc: str, other: Any, axis: Any = 1, **options: Any) -> Any:
        if options:
            self.unsupported(f"'s arithmetic with {min(options)}=")
        return self._arithmetic(ufunc, self, other, axis=axis)

    def __len__(self) -> int:
        return self.shape[0]  # type: ignore[no-any-return]

    @property
    def empty(self) -> Any:
        return self.shape[0] * len(self.data.columns) == 0

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = None) -> Any:
        if na_value is not None:
            return self.fillna(na_value).to_numpy(dtype)
        if dtype in (None, object):
            return proxy_for(replace(self.data, is_array=True))
        return wrapped(self.data.toarray(dtype))

    values = property(to_numpy)

    def copy(self, deep: object = True) -> Any:
        return type(self)(self.data)

    __copy__ = __deepcopy__ = infer_objects = copy

    def reset_index(self, *, drop: bool = False) -> Any:
        return self.copy() if drop else self.unsupported(".reset_index without drop=True")

    def _by_name(self, function: Callable[[Column, Any], Column], setting: Any, inplace: bool = False) -> Any:
        """For a setting that a frame may have for each column, by name."""
        if not self.is_series and (isinstance(setting, Mapping) or is_pandas(setting, "Series")):
            return self._with(
                [function(c, setting[c.name]) if c.name in setting else c for c in self.data.columns], inplace
            )
        return self._with(self.apply_to_columns(function, self, setting), inplace)

    def astype(self, dtype: Any, copy: object = None) -> Any:
        return self._by_name(columns.astype, dtype)

    def fillna(self, value: Any, *, inplace: bool = False) -> Any:
        return self._by_name(columns.fillna, value, inplace)

    def isna(self) -> Any:
        return self._with(
            [c if _is_unreadable(c) else replace(columns.isna(c), name=c.name) for c in self.data.columns]
        )

    def notna(self) -> Any:
        return ~self.isna()

    isnull, notnull = isna, notna

    def isin(self, values: Any) -> Any:
        if isinstance(values, (Mapping, DataProxy)) or (is_pandas(values, "NDFrame") and not self.is_series):
            self.unsupported(".isin with these values")
        return self._with([columns.isin(column, list(values)) for column in self.data.columns])

    def replace(self, to_replace: Any, value: Any = ..., *, inplace: bool = False) -> Any:
        if isinstance(to_replace, Mapping):
            nested = any(isinstance(each, Mapping) for each in to_replace.values())
            if nested and value is ...:
                return self._by_name(lambda c, new: columns.replaced(c, list(new.items())), to_replace, inplace)
            pairs = list(to_replace.items()) if value is ... else self.unsupported(".replace with these arguments")
        else:
            old = to_replace if isinstance(to_replace, (list, tuple)) else [to_replace]
            pairs = list(zip(old, value if isinstance(value, (list, tuple)) else [value] * len(old), strict=True))
        return self._with([columns.replaced(column, pairs) for column in self.data.columns], inplace)

    def clip(self, lower: Any = None, upper: Any = None, *, axis: Any = 1, inplace: bool = False) -> Any:
        return self._with(self.apply_to_columns(columns.clip, self, lower, upper, axis=axis), inplace)

    def where(self, cond: Any, other: Any = np.nan, *, axis: Any = 1) -> Any:
        masks = self._aligned(callee(cond)(self) if callable(cond) else cond, 0)
        triples = zip(masks, self.data.columns, self._aligned(other, axis), strict=True)
        return self._with([replace(columns.where(*triple), name=triple[1].name) for triple in triples])

    def mask(self, cond: Any, other: Any = np.nan, *, axis: Any = 1) -> Any:
        return self.where(~(callee(cond)(self) if callable(cond) else cond), other, axis=axis)

    def abs(self) -> Any:
        return abs(self)

    def round(self, decimals: int = 0) -> Any:
        return self._with([columns.rounded(column, decimals) for column in self.data.columns])

    def pipe(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return callee(func)(self, *args, **kwargs)

    def dot(self, other: Any) -> Any:
        return self @ other

    def _reduced(self, name: str, axis: Any = 0, **options: Any) -> Any:
        if options and options != {"skipna": True}:
            self.unsupported(f".{name} with {min(options)}=")
        if not self.is_series and axis not in (1, "columns"):
            self.unsupported(f".{name} over the rows of a batch")
        result = columns.reduced(name, self.data.toarray())
        return wrapped(result) if self.is_series else SeriesProxy(Frame.of(result, [None]).series(0))


for _name in "sum prod mean median min max std var any all".split():
    setattr(PandasProxy, _name, partialmethod(PandasProxy._reduced, _name))
_ALIASES = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
for _name in (*"add sub mul truediv floordiv mod pow".split(), *COMPARISONS, *_ALIASES):
    _ufunc = (BINARY | COMPARISONS)[_ALIASES.get(_name, _name)].ufunc
    setattr(PandasProxy, _name, partialmethod(PandasProxy._named_operator, _ufunc))


class SeriesProxy(PandasProxy):
    is_series = True

    @property
    def python_type(self) -> type:  # type: ignore[override]
        return sys.modules["pandas"].Series  # type: ignore[no-any-return]

    @property
    def column(self) -> Column:
        column: Column = self.data.columns[0]
        return column

    @property
    def shape(self) -> tuple[Any, ...]:
        return super().shape[:1]

    @property
    def name(self) -> Hashable:
        return self.column.name

    @property
    def dtype(self) -> Any:
        return columns.dtype_of(self.column)

    @property
    def str(self) -> _Strings:
        return _Strings(self)

    def rename(self, index: Hashable) -> Any:
        return self._with([replace(self.column, name=index)])

    def to_frame(self, name: Hashable = None) -> FrameProxy:
        label = next(each for each in (name, self.name, 0) if each is not None)
        return FrameProxy(Frame.of(self.data, [label]))

    def between(self, left: Any, right: Any) -> Any:
        return (self >= left) & (self <= right)

    def map(self, func: Any) -> Any:
        if callable(func) or hasattr(func, "__missing__"):
            return self.apply(func)
        return self._with([columns.mapped(self.column, list(func.items()))])

    def apply(self, func: Any) -> Any:
        if isinstance(func, np.ufunc):
            return self.elementwise(func, self)
        if not callable(func) or self.column.dtype.kind not in "biuf":
            self.unsupported(", with a function of each string,")
        columns.refuse_na("a function that is applied to", self.column)
        values = self.column.values  # the function gets Python's numbers
        values = values.astype({"f": np.float64, "b": bool}.get(values.dtype.kind, np.int64))
        each = followed(_each)(func, wrapped(values))
        return self._with([Column(self.name, unwrapped(each))])

    def __getitem__(self, key: object) -> NoReturn:
        self.unsupported(", with an index of rows,")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        self.unsupported(", changed in place here,")

    def __iter__(self) -> NoReturn:
        self.unsupported(", in a loop over its rows,")


class FrameProxy(PandasProxy):
    @property
    def python_type(self) -> type:  # type: ignore[override]
        return sys.modules["pandas"].DataFrame  # type: ignore[no-any-return]

    @property
    def columns(self) -> Any:
        return sys.modules["pandas"].Index(self.data.names)

    @property
    def dtypes(self) -> Any:
        return sys.modules["pandas"].Series([*map(columns.dtype_of, self.data.columns)], self.columns)

    @property
    def loc(self) -> _Indexer:
        return _Indexer(self, "loc")

    @property
    def iloc(self) -> _Indexer:
        return _Indexer(self, "iloc")

    def __getattr__(self, name: str) -> Any:
        is_column = name in self.data.names and not hasattr(self.python_type, name)
        return self[name] if is_column else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "columns":
            self._with(list(Frame.of(self.data, value).columns), inplace=True)
        elif name in self.data.names:
            self[name] = value
        elif value is not INDEX:
            self.unsupported(f", with an assignment to .{name},")

    def __iter__(self) -> Iterator[Hashable]:
        yield from self.data.names

    def __contains__(self, name: object) -> bool:
        return name in self.data.names

    def items(self) -> list[tuple[Hashable, SeriesProxy]]:
        return [(name, SeriesProxy(self.data.series(position))) for position, name in enumerate(self)]

    def rearranged(self, change: Callable[[Any], Any], inplace: bool = False) -> Any:
        """Has pandas select, order or rename the columns, in a frame whose one row holds their positions."""
        positions = change(sys.modules["pandas"].DataFrame([range(len(self.data.columns))], [INDEX], self.columns))
        if list(positions.index) != [INDEX] or positions.isna().to_numpy().any():
            self.unsupported(", with other rows or new columns,")
        if positions.ndim == 1:
            return SeriesProxy(self.data.series(positions.iloc[0]))
        pairs = zip(positions.columns, positions.to_numpy()[0], strict=True)
        return self._with([columns.renamed(self.data.columns[position], name) for name, position in pairs], inplace)

    def _structural(self, method: str, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        return self.rearranged(lambda frame: getattr(frame, method)(*args, **kwargs), inplace)

    def select_dtypes(self, include: Any = None, exclude: Any = None) -> Any:
        pandas = sys.modules["pandas"]
        empty = pandas.DataFrame({position: pandas.Series(dtype=dtype) for position, dtype in enumerate(self.dtypes)})
        return FrameProxy(self.data.take(empty.select_dtypes(include, exclude).columns))

    def __getitem__(self, key: Any) -> Any:
        if is_traced(key) or isinstance(key, slice):
            self.unsupported(", with an index of rows,")
        return self.rearranged(lambda frame: frame[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, FrameProxy):
            return self._with(self.mask(key, value).data.columns, inplace=True)  # type: ignore[no-any-return]
        if is_traced(key) or isinstance(key, slice):
            self.unsupported(", with an index of rows,")
        is_one = isinstance(key, Hashable)
        names = [key] if is_one else list(key)
        if isinstance(value, FrameProxy):
            parts = list(value.data.columns)
        else:
            target = Frame(tuple(Column(name, None) for name in names), self.data.rows)
            parts = (SeriesProxy if is_one else FrameProxy)(target)._aligned(value)
        by_name = {column.name: column for column in self.data.columns}
        for name, part in zip(names, parts, strict=True):
            by_name[name] = columns.renamed(part, name) if isinstance(part, Column) else self._filled(name, part)
        return self._with(list(by_name.values()), inplace=True)  # type: ignore[no-any-return]

    def _filled(self, name: Hashable, value: Any) -> Column:
        values = as_var(self.data.rows, value if isinstance(value, Var) else np.asarray(value))
        return Column(name, values if values.ndim else xp.broadcast_to(values, self.data.shape[:1]))

    def __delitem__(self, key: Hashable) -> None:
        self._structural("drop", columns=key, inplace=True)

    def pop(self, item: Hashable) -> Any:
        taken = self[item]
        del self[item]
        return taken

    def assign(self, **new: Any) -> FrameProxy:
        result = FrameProxy(self.data)
        for name, value in new.items():
            result[name] = callee(value)(result) if callable(value) else value
        return result

    def join(self, other: Any) -> FrameProxy:
        if not isinstance(other, PandasProxy):
            self.unsupported(".join with a frame of other rows")
        return FrameProxy(replace(self.data, columns=self.data.columns + other.data.columns))

    def apply(self, func: Any, axis: Any = 0) -> Any:
        if axis not in (0, "index") or not callable(func):
            self.unsupported(".apply over rows")
        return self.assigned({name: callee(func)(series) for name, series in self.items()})

    def assigned(self, by_name: Mapping[Hashable, Any]) -> FrameProxy:
        """A frame with the same rows, and these columns alone."""
        result = FrameProxy(self.data.take([]))
        for name, value in by_name.items():
            result[name] = value
        return result

    def squeeze(self, axis: Any = None) -> Any:
        return SeriesProxy(self.data.series(0)) if len(self.data.columns) == 1 else self


for _name in "drop rename filter reindex set_axis add_prefix add_suffix".split():
    setattr(FrameProxy, _name, partialmethod(FrameProxy._structural, _name))


class _Strings:
    """A Series' `str`."""

    def __init__(self, series: SeriesProxy) -> None:
        self._series = series

    def __getattr__(self, name: str) -> Any:
        return Unsupported(self._series, f".str.{name}")

    def lower(self) -> Any:
        return self._series._with([columns.lowered(self._series.column)])

    def len(self) -> Any:
        return self._series._with([columns.length(self._series.column)])

    def strip(self, to_strip: object = None) -> Any:
        if to_strip is not None:
            self._series.unsupported(".str.strip of given characters")
        return self._series._with([columns.strip(self._series.column)])

    def _search(self, method: str, pat: Any, na: object = None) -> Any:
        parts = [pat] if isinstance(pat, str) else pat
        return self._series._with([columns.search(self._series.column, method, parts, na)])

    startswith, endswith = partialmethod(_search, "startswith"), partialmethod(_search, "endswith")

    def contains(self, pat: Any, case: bool = True, flags: int = 0, na: object = None, regex: bool = True) -> Any:
        if not case or flags or not isinstance(pat, str) or (regex and set(pat) & set(r".^$*+?{}[]\()")):
            self._series.unsupported(".str.contains, but for plain words in their case,")
        return self._search("contains", pat.split("|") if regex else pat, na)

    def __getitem__(self, key: object) -> NoReturn:
        self._series.unsupported(".str, with an index,")


class _Indexer:
    """`loc` and `iloc`. They read all rows, and write to all or through a mask."""

    def __init__(self, frame: FrameProxy, name: str) -> None:
        self._frame, self._name = frame, name

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple) or not _is_all(key[0]) or is_traced(key[1]):
            self._frame.unsupported(f".{self._name}, with an index of rows,")
        return self._frame.rearranged(lambda frame: getattr(frame, self._name)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        rows, chosen = key if isinstance(key, tuple) else (key, slice(None))
        if not _is_all(rows) and not (is_traced(rows) and rows.dtype == bool):
            self._frame.unsupported(f".{self._name}, with an index of rows,")
        if self._name == "loc" and isinstance(chosen, str) and chosen not in self._frame:
            self._frame[chosen] = value if _is_all(rows) else np.nan
        old = self[:, chosen]
        self._frame[old.name if old.ndim == 1 else old.columns] = value if _is_all(rows) else old.mask(rows, value)
