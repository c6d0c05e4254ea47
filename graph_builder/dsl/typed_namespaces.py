"""`op`, `ml` and `xp`: `gb.op`, `gb.ml` and NumPy, with type annotations that say that they return `Var`s."""

from collections.abc import Callable
from typing import Protocol, TypeVar, cast

import numpy as np

from graph_builder.dsl import namespaces
from graph_builder.dsl.var import Var

_Result = TypeVar("_Result", covariant=True)


class Gives(Protocol[_Result]):
    """A namespace whose functions all return one type."""

    def __getattr__(self, name: str) -> Callable[..., _Result]: ...


op = cast(Gives[Var], namespaces.op)
ml = cast(Gives[Var], namespaces.ml)
xp = cast(Gives[Var], np)
