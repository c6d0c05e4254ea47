"""The assumptions of `g.assume`, as one entry of a model's metadata. It is parsed as Python, and never evaluated.

    n >= 8; kept_dim0 >= 2; shape['kept'] = [kept_dim0, None]

Each comparison is an assumption. Each assignment says which axis a symbol stands for, where no input declares it.
"""

import ast
from collections.abc import Mapping

from graph_builder.dims import Assumptions, Condition, Dim, symbols_of
from graph_builder.dims.parser import condition_source, read_condition, read_size, symbol_source
from graph_builder.errors import warn
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.types import TensorType

KEY = "graph_builder.assumptions"


def stated_axes(model: Model) -> dict[str, tuple[Value, int]]:
    """For each assumed symbol that no input declares, a value of the main graph and the axis that has this size."""
    wanted = model.assumptions.symbols - _declared_symbols(model)
    found: dict[str, tuple[Value, int]] = {}
    for value in model.graph.names.values() if wanted else ():
        for axis, size in enumerate((value.stated.shape or ()) if isinstance(value.stated, TensorType) else ()):
            if isinstance(size, Dim) and size.atom and size.atom.name in wanted:
                found.setdefault(size.atom.name, (value, axis))
    return found


def applicable_promises(model: Model) -> list[Condition]:
    """The assumptions about sizes that the model still has. An edit may have removed the values of the others."""
    known = _declared_symbols(model) | stated_axes(model).keys() if model.assumptions else set()
    return [part for part in model.assumptions.conjuncts if part.symbols <= known]


def _declared_symbols(model: Model) -> set[str]:
    types = (value.declared_type or value.type for value in model.graph.inputs)
    return symbols_of(size for type_ in types if type_ for size in type_.sizes())


def metadata_with_assumptions(model: Model) -> Mapping[str, str]:
    statements = list(map(condition_source, applicable_promises(model)))
    if not statements:
        return model.metadata
    shapes: dict[Value, list[str]] = {}
    for symbol, (value, axis) in stated_axes(model).items():
        assert value.stated is not None
        shapes.setdefault(value, ["None" for _ in value.stated.sizes()])[axis] = symbol_source(symbol)
    statements += [f"shape[{value.name!r}] = [{', '.join(sizes)}]" for value, sizes in shapes.items()]
    return model.metadata | {KEY: "; ".join(statements)}


def restore_assumptions(model: Model) -> None:
    """Takes the entry out of the metadata of a model that was just read. One that is damaged stays there."""
    if KEY not in model.metadata:
        return
    try:
        promises, stated = _parsed(model.metadata[KEY])
        values = {model.graph.names[name]: type_ for name, type_ in stated.items() if name in model.graph.names}
        derived = symbols_of(size for value, type_ in values.items() if value.producer for size in type_.sizes())
        model.assumptions = Assumptions(promises, derived)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        warn(f"the metadata {KEY!r} cannot be read, so nothing is assumed about the sizes, and nothing is checked.")
        return
    del model.metadata[KEY]
    for value, type_ in values.items():
        value.stated = type_


def _parsed(text: str) -> tuple[list[Condition], dict[str, TensorType]]:
    promises, stated = [], {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Expr(value=tree):
                promises.append(read_condition(tree))
            case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str(name)))], value=ast.List(elts=axes)):
                sizes = [None if getattr(axis, "value", 0) is None else read_size(axis) for axis in axes]
                stated[name] = TensorType(0, sizes)
            case _:
                raise ValueError("not a promise")
    if any(promise is False for promise in promises):
        raise ValueError("a promise never holds")
    return [promise for promise in promises if isinstance(promise, Condition)], stated
