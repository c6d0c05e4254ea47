"""The types of NumPy's arguments, and `op` and `xp`: `gb.op` and NumPy, typed as giving the `Var`s that they give."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graph_builder.dims import Condition, Dim, Size
from graph_builder.dsl import namespaces
from graph_builder.dsl.var import Var

Operand: TypeAlias = Var | Dim | Condition | ArrayLike | Sequence["Operand"]  # whatever NumPy takes for an array
Number: TypeAlias = float | Dim | Var
Count: TypeAlias = Size | Var  # a size that may be computed
Counts: TypeAlias = Count | Sequence[Count]
Axes: TypeAlias = int | Sequence[int] | None
AnyDType: TypeAlias = DTypeLike | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
_Result = TypeVar("_Result", covariant=True)


class Gives(Protocol[_Result]):
    """A namespace whose functions all give one type."""

    def __getattr__(self, name: str) -> Callable[..., _Result]: ...


op = cast(Gives[Var], namespaces.op)
xp = cast(Gives[Var], np)
