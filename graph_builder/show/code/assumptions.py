"""The calls of `g.assume` that restore a rebuilt model's assumptions."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from graph_builder.dims import Condition
from graph_builder.dims.parser import condition_source
from graph_builder.ir.value import Value
from graph_builder.show.code.expressions import call, literal
from graph_builder.show.code.source import Source


def write(
    source: Source, promises: Sequence[Condition], axes: Mapping[str, tuple[Value, int]], var: Callable[[Value], str]
) -> None:
    """`axes` locates the symbols that no input declares, and `var` returns the expression for a value."""

    def symbol(name: str) -> str:
        return f"{var(axes[name][0])}.shape[{axes[name][1]}]" if name in axes else call("gb.Dim", literal(name))

    for promise in promises:
        source.line(call("g.assume", condition_source(promise, symbol, _function)))


def _function(name: str, arguments: list[str]) -> str:
    if name == "broadcast":
        return f"({_function('max', arguments)}*{_function('min', [*arguments, '1'])})"
    return reduce(lambda a, b: call(f"np.{name}imum", a, b), arguments)
