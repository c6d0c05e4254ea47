"""`op` and `xp` are `gb.op` and NumPy themselves, typed as giving `Var`s, which is what they do when given one."""

from collections.abc import Callable
from typing import Protocol, cast

import numpy as np

from graph_builder.dsl import namespaces
from graph_builder.dsl.var import Var


class _GivesVars(Protocol):
    def __getattr__(self, name: str) -> Callable[..., Var]: ...


op = cast(_GivesVars, namespaces.op)
xp = cast(_GivesVars, np)
