"""What all proxies share, and the one for a sparse matrix."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import numpy as np

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import dense
from graph_builder.frontends.sklearn.sparse import Block, Sparse
from graph_builder.tracing.proxies import unwrapped, wrapped
from graph_builder.tracing.regions import before_write, created, depth
from graph_builder.tracing.tracers import ArrayLike, Traced, number
from graph_builder.tracing.unsupported import Conflict, refuse
from graph_builder.tree import leaves


def _flattened(column: Column) -> tuple[Any, ...]:
    if column.source is None:
        return (column.name, column.pandas_dtype), None, False, None, False
    is_implied = isinstance(column.pandas_dtype, np.dtype) and column.pandas_dtype.kind != "O"
    dtype = None if is_implied else column.pandas_dtype
    return (column.name, dtype), column.values, column.is_filled, column.joined, column.hides_empty


def _held(x: object) -> object:
    """The trace takes a bare Var for one from before any branch or loop that is open."""
    return wrapped(x) if depth() and isinstance(x, Var) and x.value.graph is emitter_of(x).graph else x


class DataProxy(ArrayLike):
    """It holds its data as nested tuples, which the trace can merge where a branch or a loop ends."""

    __array_priority__ = __pandas_priority__ = 10_000
    is_series = False

    def __init__(self, data: Frame | Sparse) -> None:
        created(self)
        self.store(data)

    def store(self, data: Frame | Sparse) -> None:
        before_write(self)
        if isinstance(data, Sparse):
            parts = [(block.width, block.values, block.indices) for block in data.blocks]
        else:
            parts, vars(self)["rows"] = [*map(_flattened, data.columns)], _held(data.rows)
        vars(self)["parts"] = tuple((static, *map(_held, tensors)) for static, *tensors in parts)

    def _parts(self) -> list[Any]:
        parts = vars(self)["parts"]
        if type(parts) is not tuple or any(
            isinstance(x, (Conflict, Traced)) for part in parts for x in leaves(part[0])
        ):
            self.unsupported(" whose columns depend on a condition")
        return [(static, *(x if type(x) is Var else unwrapped(x) for x in tensors)) for static, *tensors in parts]

    @property
    def data(self) -> Any:
        columns = (
            Column(name, values, None, dtype, is_filled is True, joined, hides_empty is True)
            for (name, dtype), values, is_filled, joined, hides_empty in self._parts()
        )
        return Frame(tuple(columns), unwrapped(vars(self)["rows"]), self.python_type is np.ndarray, self.is_series)

    def as_array(self) -> Var:
        return dense(self.data)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return number(self.data.shape[0]), self.data.shape[1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.python_type, name):
            raise AttributeError(f"{self.python_type.__name__!r} object has no attribute {name!r}")
        return Unsupported(self, f".{name}")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        self.unsupported(" in compiled code")

    def __bool__(self) -> NoReturn:
        self.unsupported("'s truth")

    def unsupported(self, what: str) -> NoReturn:
        refuse(
            f"{self.python_type.__name__}{what} cannot be converted. Write the step with arithmetic on columns or with "
            "NumPy, or give it a converter with @gb.converts."
        )


class Unsupported:
    """An attribute that `hasattr` finds, and that is refused when it is used."""

    def __init__(self, owner: DataProxy, what: str) -> None:
        self._owner, self._what = owner, what

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        self._owner.unsupported(self._what)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self._refuse()

    __call__ = __getitem__ = __bool__ = __eq__ = _refuse


class SparseProxy(DataProxy):
    @property
    def python_type(self) -> type:  # type: ignore[override]
        return sys.modules["scipy.sparse"].csr_matrix  # type: ignore[no-any-return]

    @property
    def data(self) -> Sparse:
        return Sparse(tuple(Block(values, indices, width) for width, values, indices in self._parts()))

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    def toarray(self) -> Any:
        return wrapped(self.data.toarray())

    def copy(self) -> SparseProxy:
        return self

    def astype(self, dtype: Any) -> SparseProxy:
        return SparseProxy(self.data.astype(dtype))

    def dot(self, weights: Any) -> Any:
        return (
            wrapped(self.data @ weights) if isinstance(weights, np.ndarray) else self.unsupported(" with this operand")
        )

    todense, tocsr, tocsc, __matmul__ = toarray, copy, copy, dot
