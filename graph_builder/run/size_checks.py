"""Checks the shapes of a run's arrays: each symbol has one value, and the model's assumptions hold."""

from collections.abc import Mapping
from typing import Any

from graph_builder import dims
from graph_builder.errors import RunError, some_of
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.types import Type


def check_symbols(arrays: Mapping[Value, Any]) -> None:
    """Raises unless each symbol has one size in all the arrays."""
    pairs = [
        (value, size, actual)
        for value, array in arrays.items()
        for size, actual in zip(value.shape or (), getattr(array, "shape", ()), strict=False)
        if isinstance(size, dims.Dim)
    ]
    found = {size.atom.name: (actual, value) for value, size, actual in reversed(pairs) if size.atom and size.atom.name}
    known = {name: actual for name, (actual, _) in found.items()}
    for value, size, actual in pairs:
        if dims.differ(expected := dims.substitute(size, known), actual):
            others = some_of(dict.fromkeys(found[name][1].name for name in sorted(size.symbols) if name in found))
            raise RunError(f"{size} is {actual} in {value.name!r}, and {expected} by the shape of {others}.")


def check_assumptions(model: Model, arrays: Mapping[Value, Any]) -> None:
    """Raises if the shapes of the arrays, or of the defaults of other inputs, violate a `g.assume`."""
    if not model.assumptions:
        return
    sizes: dict[str, int] = {}
    defaults = {value: value.tensor for value in model.graph.inputs if value.tensor and value not in arrays}
    for value, array in (defaults | dict(arrays)).items():
        # Inference has simplified `value.type` with the assumptions, so stated and declared names of sizes come first.
        named = zip(*(_sizes(type_, array) for type_ in (value.stated, value.declared_type, value.type)), strict=True)
        for actual, spellings in zip(getattr(array, "shape", ()), named, strict=True):
            size = next(filter(lambda size: size is not None, spellings), None)
            if isinstance(size, dims.Dim) and size.atom and size.atom.name:
                sizes[size.atom.name] = actual
    if (broken := model.assumptions.broken_by(sizes)) is not None:
        given = ", ".join(f"{name} is {sizes[name]}" for name in sorted(broken.symbols) if name in sizes)
        raise RunError(f"the model assumes {broken}, and {given}.")


def _sizes(type_: Type | None, array: Any) -> list[dims.Size | None]:
    sizes, rank = list(type_.sizes()) if type_ else [], len(getattr(array, "shape", ()))
    return sizes if len(sizes) == rank else [None] * rank


def promised_about(model: Model) -> list[Value]:
    """The computed values that have a data-dependent size which an assumption refers to."""
    derived = model.assumptions.derived
    return [
        value
        for value in (model.graph.names.values() if derived else ())
        if value.stated is not None and value.producer and derived & dims.symbols_of(value.stated.sizes())
    ]
