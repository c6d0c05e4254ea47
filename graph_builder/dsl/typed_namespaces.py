"""`op` and `xp`: `gb.op` and NumPy, typed as giving the `Var`s that they give."""

from collections.abc import Callable
from typing import Protocol, TypeVar, cast

import numpy as np

from graph_builder.dsl import namespaces
from graph_builder.dsl.var import Var

_Result = TypeVar("_Result", covariant=True)


class Gives(Protocol[_Result]):
    """A namespace whose functions all give one type."""

    def __getattr__(self, name: str) -> Callable[..., _Result]: ...


op = cast(Gives[Var], namespaces.op)
xp = cast(Gives[Var], np)
