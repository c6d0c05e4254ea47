"""`gb.grad` and `gb.jacobian`."""

import math
from typing import Any

from graph_builder.dims import same
from graph_builder.dsl.tracing import as_value, flatten
from graph_builder.dsl.var import Var, emitter_of, readable
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, ShapeError, SignatureError, at_users_line
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import full_like, iota, spread
from graph_builder.transforms.backward import Sweep
from graph_builder.transforms.dependence import in_order
from graph_builder.transforms.mapping import vmap
from graph_builder.transforms.trees import as_results
from graph_builder.transforms.writing import Workbench
from graph_builder.types import contradicts, is_float


@at_users_line
def grad(y: Var, x: Any, seed: Any = None, stop: Any = ()) -> Any:
    """Adds the nodes that compute the gradient of the scalar `y` for `x`, and returns it.

    `x` is any Var of floats, or a list or dict of them, and the result has its structure. With a `seed` of the shape
    of `y`, it is the gradient of `(y * seed).sum()` for a fixed seed. No gradient flows through the Vars in `stop`.

    >>> import numpy as np, graph_builder as gb
    >>> g = gb.GraphBuilder()
    >>> x = g.input("x", np.float32, ("n",))
    >>> slope = g.output(gb.grad((x**3).sum(), x), "slope")
    >>> g.run({"x": np.float32([1, 2])})["slope"]
    array([ 3., 12.], dtype=float32)
    """
    emitter = _emitter_of(y, "gb.grad")
    with emitter.atomic() as mark:
        bench, (result,), sources = Workbench(emitter), _floats(emitter, y, "y"), _floats(emitter, x, "x")
        stopped = set(_values(emitter, list(stop) if isinstance(stop, (set, frozenset)) else stop, "stop"))
        sweep = Sweep(bench, sources, stopped)
        sweep.run(in_order(ancestry([result], stopped)[0]), [(result, _seed(bench, result, seed))])
        return as_results(bench, mark, x, [sweep.gradient(value) for value in sources])


@at_users_line
def jacobian(y: Var, x: Any) -> Any:
    """The derivative of each element of `y` for each of `x`, of the shape `y.shape + x.shape`.

    `x` is as for `gb.grad`. It takes one batched gradient, with a row for each element of `y`.

    >>> import numpy as np, graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 3))
    >>> gb.jacobian(np.tanh(x).sum(axis=1), x).shape
    (n, n, 3)
    """
    emitter = _emitter_of(y, "gb.jacobian")
    with emitter.atomic() as mark:
        bench, (result,), sources = Workbench(emitter), _floats(emitter, y, "y"), _floats(emitter, x, "x")
        for value in (result, *sources):
            if value.shape is None:
                raise ShapeError(f"gb.jacobian needs the rank of {value.name!r}. with_shape can state it.")
        op, shape = bench.op, bench.op.wrap(result).shape
        count = math.prod(shape)
        seeds = op.Equal(iota(op, count, 0, 2), iota(op, count)).cast(result.elem_type).reshape(count, *shape)
        rows = vmap(lambda seed: grad(y, flatten(x), seed))(Var(emitter, seeds.value)) if sources else []
        pairs = zip(rows, sources, strict=True)
        return as_results(bench, mark, x, [op.wrap(r.value).reshape(*shape, *op.wrap(s).shape) for r, s in pairs])


def _emitter_of(y: object, what: str) -> Emitter:
    if not isinstance(y, Var):
        hint = " Call the function, and pass its result." if callable(y) else ""
        hint = " g.var(name) gives one." if isinstance(y, str) else hint
        raise SignatureError(f"{what} takes a Var as y, not {y!r:.60}.{hint}")
    emitter = emitter_of(y)
    emitter.refresh()
    return emitter


def _values(emitter: Emitter, tree: Any, what: str) -> list[Value]:
    leaves = flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Var):
            hint = "g.var(name)" if isinstance(leaf, str) else "g.constant(array)"
            raise SignatureError(f"{what} holds {leaf!r:.60}, which is not a Var. {hint} gives one.")
    return [readable(emitter, leaf) for leaf in leaves]


def _floats(emitter: Emitter, tree: Any, what: str) -> list[Value]:
    values = _values(emitter, tree, what)
    for value in values:
        if not is_float(value.elem_type):
            raise DTypeError(
                f"only floats have gradients, and {what} has {value.name!r}, which is {value.type or '?'}."
            )
    return values


def _seed(bench: Workbench, y: Value, seed: Any) -> Operand:
    op = bench.op
    if seed is None:
        if any(not same(size, 1) for size in y.shape or ()):
            raise ShapeError(f"y must be a scalar, and {y.name!r} is {y.type}. Sum it, or give a seed of its shape.")
        return full_like(op.wrap(y), 1)
    given = op.wrap(as_value(bench.emitter, seed, y.elem_type)).cast(y.elem_type)
    if given.value.shape == ():
        return op.Expand(given, op.Shape(y)) if y.shape is None else spread(given, op.wrap(y).shape)
    if contradicts(given.value.type, y.type):
        raise ShapeError(f"the seed must have the shape of y, {y.type}, not {given.value.type}.")
    # Sizes that are not known to agree are compared by the runtime.
    return given if given.value.type is y.type else op.Reshape(given, op.Shape(y), allowzero=1)
