"""What the converters that only move elements share. Each is written for real tensors, and serves complex ones too."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar

from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import like, result_dtype
from graph_builder.frontends.torch.promotion import cast
from graph_builder.frontends.torch.registry import converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, as_complex

_F = TypeVar("_F", bound=Callable[..., Any])


def moves(*operators: Hashable, source: int = 0) -> Callable[[_F], _F]:
    """Like `converts`, for a call that rearranges its first argument, and writes the one at position `source` into it.

    Both arrive as real Vars of one dtype: a complex call is converted once for each part. The first may be a list.
    """

    def register(converter: _F) -> _F:
        @wraps(converter)
        def convert(*args: Any, **kwargs: object) -> Any:
            def called_with(prepare: Callable[[Any], Var]) -> Any:
                given = list(args)
                for i in {0, source}:
                    given[i] = list(map(prepare, args[i])) if isinstance(args[i], (list, tuple)) else prepare(args[i])
                return converter(*given, **kwargs)

            dtype = getattr(args[0], "dtype", None) or result_dtype()
            if dtype.kind != "c":
                return called_with(lambda x: cast(x, dtype))
            real = called_with(lambda z: as_complex(like(), z, dtype).real)
            imag = called_with(lambda z: as_complex(like(), z, dtype).imag)
            return ComplexVar(real, imag) if isinstance(real, Var) else list(map(ComplexVar, real, imag))

        converts(*operators)(convert)
        return converter

    return register


def wrap_dim(x: AnyVar, dim: int) -> int:
    """An axis, counted from the front. torch gives a tensor without axes the axis 0."""
    return dim % max(int(x.ndim), 1)
