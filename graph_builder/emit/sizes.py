"""Nodes that compute a symbolic size when the model runs. Each size is computed once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Atom, Condition, Dim, Size, at_least, differ, same, substitute, symbols_of
from graph_builder.dims.algebra import from_terms
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.errors import DTypeError, GraphError, SignatureError
from graph_builder.ir.graph import Function
from graph_builder.ir.value import Value
from graph_builder.types import Shape, is_float


def size_value(emitter: IRBuilder, size: Size, rank: int) -> Value:
    """An int64 value that holds the size: a scalar, or a vector of one element."""
    size = substitute(size, emitter.fixed_sizes)
    if emitter.inference.assumptions:
        size = emitter.inference.assumptions.simplify(size)
    if isinstance(size, int):
        return emitter.literal(np.full((1,) * rank, size, np.int64))
    value = emitter.value_cache.computed((size, rank), emitter.cursor)
    if value is None or not same(value.content, (size,)):
        source = emitter.inference.symbols.source(size, emitter.graph)
        if source and not (size.atom and size.atom.name) and not emitter.cursor.follows(source[0]):
            source = None  # nodes are being inserted ahead of it
        value = axis_size(emitter, *source, rank) if source else _computed(emitter, size, rank)
        value.content = (size,)
        emitter.value_cache.keep((size, rank), value)
    return value


def is_computable(emitter: IRBuilder, size: object) -> bool:
    """Whether a node that is written now could compute this size."""
    if not isinstance(size, Dim):
        return size is not None
    source, graph = emitter.inference.symbols.source, emitter.graph
    return bool(source(size, graph)) or all(source(Dim(name), graph) for name in symbols_of([size]))


def axis_size(emitter: IRBuilder, value: Value, axis: int, rank: int) -> Value:
    if rank == 1 and emitter.opset >= 15:
        return emitter.op("Shape", value, start=axis, end=axis + 1 or None)
    shape = emitter.value_cache.computed(("shape", value), emitter.cursor)
    if shape is None or shape.producer is None or shape.producer.inputs != (value,):
        shape = emitter.value_cache.keep(("shape", value), emitter.op("Shape", value))
    return emitter.op("Gather", shape, [axis] if rank else axis)


def _computed(emitter: IRBuilder, size: Dim, rank: int) -> Value:
    if size.atom:
        return _atom_value(emitter, size.atom, rank)
    *others, (atoms, factor) = terms = list(size.terms.items())
    if len(terms) > 16:  # split in halves, which avoids deep recursion and a cache entry for each partial sum
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return emitter.op("Add", *(size_value(emitter, from_terms(dict(half)), rank) for half in halves))
    if others:
        rest, last = from_terms(dict(others)), from_terms({atoms: abs(factor)})
        return emitter.op(
            "Add" if factor > 0 else "Sub", size_value(emitter, rest, rank), size_value(emitter, last, rank)
        )
    parts = (
        (from_terms({atoms: 1}), factor) if factor != 1 else (from_terms({atoms[:-1]: 1}), from_terms({atoms[-1:]: 1}))
    )
    return emitter.op("Mul", *(size_value(emitter, part, rank) for part in parts))


def _atom_value(emitter: IRBuilder, atom: Atom, rank: int) -> Value:
    if atom.name:
        hint = " Pass the size as a positional argument." if isinstance(emitter.root, Function) else ""
        raise GraphError(
            f"the size {atom.name!r} is not known here: "
            f"no value that this graph can read has an axis of that size.{hint}"
        )
    args = [size_value(emitter, arg, rank) for arg in atom.args]
    if atom.kind == "broadcast":
        return emitter.op(
            "Mul", _extreme(emitter, "Max", args), _extreme(emitter, "Min", [*args, size_value(emitter, 1, rank)])
        )
    if atom.kind in ("min", "max"):
        return _extreme(emitter, atom.kind.title(), args)
    if atom.kind in ("%", "*"):
        return emitter.op("Mod" if atom.kind == "%" else "Mul", *args)
    if not all(at_least(arg, 0) for arg in atom.args):  # Div truncates, and // floors
        args[0] = emitter.op("Sub", args[0], emitter.op("Mod", *args))
    return emitter.op("Div", *args)


def _extreme(emitter: IRBuilder, op_type: str, values: list[Value]) -> Value:
    if emitter.opset >= 12:
        return emitter.op(op_type, *values)
    test = "Less" if op_type == "Min" else "Greater"
    return reduce(lambda a, b: emitter.op("Where", emitter.op(test, a, b), a, b), values)


def condition_value(emitter: IRBuilder, condition: Condition) -> Value:
    """A boolean scalar that holds the condition."""
    truth = emitter.model.assumptions.decide(condition.map_sizes(lambda size: substitute(size, emitter.fixed_sizes)))
    if not isinstance(truth, Condition):
        return emitter.literal(np.array(truth))
    if truth.is_compound:
        sides = [condition_value(emitter, side) for side in (truth.left, truth.right)]
        return emitter.op("And" if truth.relation == "&" else "Or", *sides)
    if truth.relation in ("!=", "<=", ">="):  # the operators for the last two came only with opset 12
        return emitter.op("Not", condition_value(emitter, ~truth))
    sides = [size_value(emitter, side, rank=0) for side in (truth.left, truth.right)]
    if truth.relation != "==" and emitter.opset < 9:  # before opset 9, Less and Greater take only floats
        sides = [emitter.cast(emitter.op("Sub", *sides), TensorProto.FLOAT), emitter.literal(0.0)]
    return emitter.op({"==": "Equal", "<": "Less", ">": "Greater"}[truth.relation], *sides)


def vector_value(emitter: IRBuilder, items: Sequence[Any], elem_type: int = TensorProto.INT64) -> Value:
    """A vector of numbers, Dims, conditions and scalar values."""
    items = [condition_value(emitter, item) if isinstance(item, Condition) else item for item in items]
    key = (elem_type, *items) if all(isinstance(item, (int, Dim)) for item in items) else None
    known = emitter.value_cache.computed(key, emitter.cursor)
    if known is not None and same(known.content, tuple(items)):
        return known
    pieces = []
    for plain, run in groupby(items, key=lambda item: not isinstance(item, (Dim, Value))):
        if plain:
            pieces.append(emitter.literal(list(run), elem_type))
            continue
        for item in run:
            piece = size_value(emitter, item, 1) if isinstance(item, Dim) else item
            if any(size is not None and differ(size, 1) for size in piece.shape or ()):
                raise SignatureError(
                    f"a list is one input, made of scalars, and {piece.name!r} is {piece.type}. "
                    "To give several inputs, unpack it with *."
                )
            if is_float(piece.elem_type) and not is_float(elem_type):
                raise DTypeError(f"{piece.name!r} is {piece.type}, in a list of integers. Cast it.")
            pieces.append(
                emitter.cast(piece if same(piece.shape, (1,)) else emitter.op("Reshape", piece, [1]), elem_type)
            )
    vector = emitter.op("Concat", *pieces, axis=0) if len(pieces) > 1 else pieces[0]
    if key:
        emitter.value_cache.keep(key, vector)
    return vector


def shortest_target(old: Shape | None, new: Sequence[Size]) -> list[int] | None:
    """A constant that makes Reshape give `new` at every size, if there is one: 0 copies an axis, -1 is the rest."""
    target = []
    for axis, size in enumerate(new):
        is_fixed = isinstance(size, int) and size > 0
        target.append(
            size if isinstance(size, int) and is_fixed else 0 if same((old or ())[axis : axis + 1], (size,)) else -1
        )
    if -1 not in target:
        return target
    others = [size for size, entry in zip(new, target, strict=True) if entry != -1]
    # If another size is 0, the -1 is ambiguous.
    return target if len(others) == len(new) - 1 and all(at_least(size, 1) for size in others) else None
