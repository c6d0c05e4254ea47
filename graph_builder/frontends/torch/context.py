"""What a converter may ask about the call that it is converting."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dims import Truth
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aliases import Alias, examples_of
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.types import DType


@dataclass
class Call:
    conversion: Conversion
    arguments: Sequence[Any]  # one for each of the schema's, as `Alias` and `Number`
    dtypes: Sequence[DType | None]  # of the results
    reads: Container[int] | None  # the results that are read, if that is known


_current: ContextVar[Call] = ContextVar("call")


@contextmanager
def converting(call: Call) -> Iterator[None]:
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


def builder() -> GraphBuilder:
    return _current.get().conversion.g


def like() -> Var:
    """A Var for NumPy's `like=`."""
    return _current.get().conversion.like


def result_dtype(index: int = 0) -> Any:
    return _current.get().dtypes[index]


def result_count() -> int:
    return len(_current.get().dtypes)


def is_read(index: int) -> bool:
    """False if the result with this index is surely not needed."""
    reads = _current.get().reads
    return reads is None or index in reads


def example_arguments() -> list[Any]:
    """The schema's arguments, with tensors that have the example's dtypes and strides, and maybe no data."""
    return list(examples_of(_current.get().arguments))


def aliased_argument(position: int) -> Alias:
    """A tensor among the arguments, with the tensor that it is a view of."""
    found: Alias = _current.get().arguments[position]
    return found


def check(holds: Truth | Var, message: str) -> None:
    """Raises if a condition on sizes never holds. If it may not, or is a boolean Var, the model checks it."""
    _current.get().conversion.checks.add(holds, message)


def overwrite(position: int, value: AnyVar) -> None:
    """Writes to an argument of which the schema does not say so, such as batch normalization's running mean."""
    target: Alias = _current.get().arguments[position]
    target.write(value.astype(target.read().dtype))
