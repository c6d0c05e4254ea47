"""`gb.grad` and `gb.jacobian`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graph_builder import tree
from graph_builder.dims import same
from graph_builder.dsl.nested import Nested, from_parts, is_complex, vars_in
from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var, emitter_of, readable
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, ShapeError, SignatureError, UnsupportedError, at_users_line
from graph_builder.interop import native
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import full_like, iota, spread
from graph_builder.transforms.autodiff.reverse_mode import ReversePass
from graph_builder.transforms.batching.vmap import vmap
from graph_builder.transforms.dependence import in_order
from graph_builder.transforms.results import as_results
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import contradicts, is_float


@at_users_line
def grad(y: Any, x: Any, seed: Any = None, stop: Any = ()) -> Any:
    """Adds the nodes that compute the gradient of the scalar `y` for `x`, and returns it.

    `x` is any Var of floats, a complex array, or a nested value of them, and the result has its structure. With a
    `seed` of the structure and shape of `y`, it is the gradient of `(y * seed).sum()` for a fixed seed. No gradient
    flows through the Vars in `stop`. As in PyTorch, the gradient for `a + 1j * b` is `dy/da + 1j * dy/db`.

    >>> import numpy as np, graph_builder as gb
    >>> g = gb.GraphBuilder()
    >>> x = g.input("x", np.float32, ("n",))
    >>> slope = g.output(gb.grad((x**3).sum(), x), "slope")
    >>> g.run({"x": np.float32([1, 2])})["slope"]
    array([ 3., 12.], dtype=float32)
    """
    emitter = _emitter_of(y, "gb.grad")
    with emitter.atomic() as mark:
        builder, ys, xs = TransformBuilder(emitter), Nested(y), Nested(x)
        results, sources = _floats(emitter, ys, "y"), _floats(emitter, xs, "x")
        stopped = set(_values(emitter, Nested(list(stop) if isinstance(stop, (set, frozenset)) else stop), "stop"))
        _check_all_paths_pass(emitter, {*sources, *stopped})
        seeds = [(result, _seed(builder, result, each)) for result, each in zip(results, _seeds(ys, seed), strict=True)]

        def gradients(wanted: Sequence[Value], held: set[Value]) -> list[Operand]:
            reverse = ReversePass(builder, wanted, held)
            reverse.run(in_order(ancestry(results, held)[0]), seeds)
            return [reverse.gradient(value) for value in wanted]

        found = dict(zip(sources, gradients(sources, stopped), strict=True))
        for part, other in _dependent_parts(xs, sources):  # a partial derivative holds the other part fixed
            (found[part],) = gradients([part], {*stopped, other})
        return as_results(builder, mark, xs, [found[value] for value in sources])


@at_users_line
def jacobian(y: Any, x: Any) -> Any:
    """The derivative of each element of `y` for each of `x`, of the shape `y.shape + x.shape`.

    `x` is as for `gb.grad`. A nested `y` gives its structure, with that of `x` in each leaf.
    It takes one batched gradient, with a row for each element of `y`.

    >>> import numpy as np, graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 3))
    >>> gb.jacobian(np.tanh(x).sum(axis=1), x).shape
    (n, n, 3)
    """
    emitter = _emitter_of(y, "gb.jacobian")
    with emitter.atomic() as mark:
        builder, ys, xs = TransformBuilder(emitter), Nested(y), Nested(x)
        results, sources = _floats(emitter, ys, "y"), _floats(emitter, xs, "x")
        for value in (*results, *sources):
            if value.shape is None:
                raise ShapeError(f"gb.jacobian needs the rank of {value.name!r}. with_shape can state it.")
        if any(map(is_complex, ys.leaves)) and any(map(is_complex, xs.leaves)):
            raise DTypeError("a complex y has two Jacobians for a complex x. Ask for those of y.real and y.imag.")

        def derivatives(leaf: Any) -> Any:
            if is_complex(leaf):
                parts = zip(derivatives(leaf.real).operands(), derivatives(leaf.imag).operands(), strict=True)
                return Nested(xs.rebuild(from_parts(*pair) for pair in parts))
            return Nested(xs.rebuild(_jacobian_blocks(builder, leaf, xs, sources)))

        blocks = [derivatives(leaf).value if width else leaf for leaf, width in zip(ys.leaves, ys.widths, strict=True)]
        found = Nested(tree.unflatten(ys.value, blocks))
        return as_results(builder, mark, found, [builder.op.wrap(each.value) for each in found.operands()])


def _jacobian_blocks(builder: TransformBuilder, y: Var, xs: Nested, sources: Sequence[Value]) -> list[Var]:
    """The Jacobian of one real array for each source."""
    op, emitter, shape = builder.op, builder.emitter, builder.op.wrap(y.value).shape
    count = math.prod(shape)
    seeds = op.Equal(iota(op, count, 0, 2), iota(op, count)).cast(y.elem_type).reshape(count, *shape)
    rows = vmap(lambda seed: Nested(grad(y, xs.value, seed)).operands())(Var(emitter, seeds.value)) if sources else []
    pairs = zip(rows, sources, strict=True)
    return [Var(emitter, op.wrap(row.value).reshape(*shape, *op.wrap(source).shape).value) for row, source in pairs]


def _emitter_of(y: object, what: str) -> Emitter:
    if not (found := vars_in(y)):
        hint = " Call the function, and pass its result." if callable(y) else ""
        hint = " g.var(name) gives one." if isinstance(y, str) else hint
        raise SignatureError(f"{what} takes a Var as y, not {y!r:.60}.{hint}")
    emitter = emitter_of(found[0])
    emitter.refresh()
    return emitter


def _values(emitter: Emitter, nested: Nested, what: str) -> list[Value]:
    leaves = nested.operands()
    for leaf in leaves:
        if not isinstance(leaf, Var):
            hint = "g.var(name)" if isinstance(leaf, str) else "g.constant(array)"
            raise SignatureError(f"{what} holds {leaf!r:.60}, which is not a Var. {hint} gives one.")
    return [readable(emitter, leaf) for leaf in leaves]


def _floats(emitter: Emitter, nested: Nested, what: str) -> list[Value]:
    values = _values(emitter, nested, what)
    for value in values:
        if not is_float(value.elem_type):
            raise DTypeError(
                f"only floats have gradients, and {what} has {value.name!r}, which is {value.type or '?'}."
            )
    return values


def _check_all_paths_pass(emitter: Emitter, values: set[Value]) -> None:
    if names := sorted(repr(value.name) for value in values & emitter.bypassed):
        raise UnsupportedError(
            f"indexing has read parts of {', '.join(names)} from what they were copied from, so a gradient would miss "
            "those reads. Before such a Var is indexed, write `x = gb.op.Identity(x)`."
        )


def _dependent_parts(xs: Nested, sources: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
    """Each part of a complex array that its other part is computed from, with that other part."""
    parts = [value for value, flag in zip(sources, xs.per_operand(map(is_complex, xs.leaves)), strict=True) if flag]
    for pair in zip(parts[::2], parts[1::2], strict=True):
        for part, other in (pair, pair[::-1]):
            if any(part in node.inputs for node in ancestry([other])[0]):
                yield part, other


def _seeds(ys: Nested, seed: Any) -> list[Any]:
    """One for each operand of y."""
    if seed is None:
        if ys.count != 1:
            raise ShapeError("y must be one real scalar. Reduce it to one, or give a seed of its structure and shape.")
        return [None]
    is_single = tree.children(ys.value) is None  # then a list is a literal
    leaves = [np.asarray(seed) if is_single and ys.count == 2 and isinstance(seed, (list, tuple)) else seed]
    leaves = leaves if is_single else tree.matching_leaves(ys.value, seed, "y and the seed")
    if any(is_complex(each) and not is_complex(own) for each, own in zip(leaves, ys.leaves, strict=True)):
        raise DTypeError("the seed of a real y must be real.")
    return ys.operands(list(map(native, leaves)))


def _seed(builder: TransformBuilder, y: Value, seed: Any) -> Operand:
    op = builder.op
    if seed is None:
        if any(not same(size, 1) for size in y.shape or ()):
            raise ShapeError(f"y must be a scalar, and {y.name!r} is {y.type}. Sum it, or give a seed of its shape.")
        return full_like(op.wrap(y), 1)
    given = op.wrap(as_value(builder.emitter, seed, y.elem_type)).cast(y.elem_type)
    if given.value.shape == ():
        return op.Expand(given, op.Shape(y)) if y.shape is None else spread(given, op.wrap(y).shape)
    if contradicts(given.value.type, y.type):
        raise ShapeError(f"the seed must have the shape of y, {y.type}, not {given.value.type}.")
    # Sizes that are not known to agree are compared by the runtime.
    return given if given.value.type is y.type else op.Reshape(given, op.Shape(y), allowzero=1)
