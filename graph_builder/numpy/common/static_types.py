"""Type aliases for NumPy's arguments, and `op` and `xp`: `gb.op` and NumPy, typed as returning `Var`s."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from graph_builder.dims import Condition, Dim, Size
from graph_builder.dsl.typed_namespaces import Gives as Gives
from graph_builder.dsl.typed_namespaces import op as op
from graph_builder.dsl.typed_namespaces import xp as xp
from graph_builder.dsl.var import Var

Operand: TypeAlias = Var | Dim | Condition | ArrayLike | Sequence["Operand"]  # whatever NumPy takes for an array
Number: TypeAlias = float | Dim | Var
Count: TypeAlias = Size | Var  # a size that may be computed
Counts: TypeAlias = Count | Sequence[Count]
Axes: TypeAlias = int | Sequence[int] | None
AnyDType: TypeAlias = DTypeLike | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
