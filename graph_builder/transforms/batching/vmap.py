"""`gb.vmap`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from graph_builder import tree
from graph_builder.dims import Size
from graph_builder.dsl.nested import Nested, vars_in
from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import OutOfRangeError, ShapeError, SignatureError, at_users_line, some_of, warn
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.ops.axes import same_size
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import replaced
from graph_builder.transforms.batching.batch_values import BatchValues
from graph_builder.transforms.batching.vectorizer import batch_graph
from graph_builder.transforms.results import as_results
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType


@at_users_line
def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Turns a function of one row into a function of all rows, which writes batched operators and no loop.

    `in_axes` is the axis of the rows in each positional argument: an int, None for an argument that all rows share,
    or those nested as the arguments are. Keyword arguments have their rows along axis 0.
    `out_axes` says the same about the results. Where an operator cannot be batched it loops, with a warning.

    >>> import numpy as np, graph_builder as gb
    >>> g = gb.GraphBuilder()
    >>> points, origin = g.input("points", np.float32, ("n", 3)), g.input("origin", np.float32, (3,))
    >>> gb.vmap(lambda p, o: np.outer(p - o, p), in_axes=(0, None))(points, origin).shape
    (n, 3, 3)
    """
    if not callable(fn):
        raise SignatureError(f"gb.vmap takes a function, not {fn!r:.60}.")

    @at_users_line
    @wraps(fn)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = Nested((args, kwargs))
        leaf_axes = [*_axes(in_axes, args, "the arguments and in_axes"), *_axes(0, kwargs, "")]
        given.keep_static(axis is None for axis in leaf_axes)
        leaves, axes = given.operands(), given.per_operand(leaf_axes)
        anchor = next(iter(vars_in((args, kwargs))), None)
        if anchor is None:
            raise SignatureError("gb.vmap needs a Var among the arguments. Wrap one in g.constant(...).")
        emitter = emitter_of(anchor)
        emitter.refresh()
        with emitter.atomic() as mark:
            builder = TransformBuilder(emitter)
            tensors = {i: _mapped(builder, leaves[i], axis) for i, axis in enumerate(axes)}
            batch, row = BatchValues(builder, _row_count(tensors)), emitter.new_subgraph("row")
            with emitter.inside(row):
                for index, (x, axis) in tensors.items():
                    value = emitter.add_input(
                        emitter.fresh_name("row"), TensorType(x.elem_type, replaced(x.shape, axis))
                    )
                    leaves[index] = Var(emitter, value)
                row_args, row_kwargs = given.rebuild(leaves)
                returned = Nested(fn(*row_args, **row_kwargs))
                outputs = [as_value(emitter, leaf) for leaf in returned.operands()]
            for value, (x, axis) in zip(row.inputs, tensors.values(), strict=True):
                batch.bind(value, x, axis)
            _move_weights_out(emitter, row)
            batch_graph(batch, row, outputs)
            result_axes = returned.per_operand(_axes(out_axes, returned.value, "the results and out_axes"))
            pairs = zip(outputs, result_axes, strict=True)
            results = [_result(batch, value, axis) for value, axis in pairs]
            row.discard()
            warn_of_loops(batch)
            return as_results(builder, mark, returned, results)

    return mapped


def warn_of_loops(batch: BatchValues) -> None:
    if batch.looped:
        warn(
            f"{some_of(batch.looped)} could not be batched, and runs in a loop over the rows. "
            "What is stacked after it must have one shape for all rows."
        )


def _is_axis(item: object) -> bool:
    return item is None or (isinstance(item, (int, np.integer)) and not isinstance(item, bool))


def _axes(axes: Any, value: Any, what: str) -> list[int | None]:
    """An axis for each leaf. One entry stands for all the leaves below it, and a static field needs none."""
    entries = tree.matching_leaves(value, axes, what, _is_axis)
    for entry, width in zip(entries, Nested(value).widths, strict=True):
        if width and not _is_axis(entry):
            raise SignatureError(f"{what} do not fit: an axis must be an int or None, not {entry!r:.60}.")
    return [int(entry) if entry is not None and _is_axis(entry) else None for entry in entries]


def _mapped(builder: TransformBuilder, leaf: Any, axis: int) -> tuple[Operand, int]:
    x = builder.op.wrap(as_value(builder.emitter, leaf))
    if x.value.shape is None:
        raise ShapeError(f"gb.vmap needs a tensor of known rank, and {x.value.name!r} is {x.value.type or '?'}.")
    if not -x.ndim <= axis < x.ndim:
        hint = "An argument that all rows share has None in in_axes."
        raise OutOfRangeError(f"in_axes has {axis}, and {x.value.name!r} is {x.value.type}. {hint}")
    return x, axis % x.ndim


def _row_count(tensors: dict[int, tuple[Operand, int]]) -> Size:
    if not tensors:
        raise SignatureError("gb.vmap needs at least one argument whose entry in in_axes is not None.")
    size = same_size((x.shape[axis] for x, axis in tensors.values()), "the numbers of rows of gb.vmap's arguments")
    for index, (x, axis) in tensors.items():
        # Sizes that are not known to agree are compared by the runtime.
        tensors[index] = x.reshape(*replaced(x.shape, axis, size)), axis
    return size


def _move_weights_out(emitter: Emitter, row: Graph) -> None:
    """What the function stored under a name stays the same Var, so that the user can still hold it."""
    for value in list(row.initializers.values()):
        row.initializers.remove(value)
        if emitter.lookup(value.name) is not None:
            value.name = emitter.fresh_name("cst")
        emitter.add_initializer(value)


def _result(batch: BatchValues, value: Value, axis: int | None) -> Operand:
    if axis is None:
        if batch.is_batched(value):
            raise ShapeError("out_axes has None for a result that differs between the rows.")
        return batch.shared(value)
    rows = batch.rows(value)
    if axis != 0 and (value.shape is None or not -len(value.shape) - 1 <= axis <= len(value.shape)):
        raise OutOfRangeError(f"out_axes has {axis}, and the result of one row is {value.type}.")
    return rows.tensor(rows.layout_with_axis(axis and axis % (len(rows.shape) + 1)))
