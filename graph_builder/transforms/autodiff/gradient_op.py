"""Replaces the standard's `Gradient` nodes, which no runtime has, with the nodes that compute their results."""

from collections.abc import Sequence

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import inline_functions_that_hold, replace_node
from graph_builder.errors import DTypeError, GraphError, SignatureError, UnsupportedError
from graph_builder.ir import name_resolution
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.traversal import RecursiveGraphIterator, ancestry, reads
from graph_builder.ir.value import Value
from graph_builder.ops.tensor_ops import full_like
from graph_builder.serde.annotations import is_gradient, named_by, unpin
from graph_builder.transforms.autodiff.reverse_mode import ReversePass
from graph_builder.transforms.dependence import find_within, in_order
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder, attribute_errors_to
from graph_builder.types import is_float


def expand_gradients(model: Model) -> None:
    """Raises for a node that cannot be expanded, and leaves the model half done."""
    inline_functions_that_hold(model, is_gradient)
    emitter, named = Emitter(model, conservative=True), list[Value]()
    while pending := list(filter(is_gradient, RecursiveGraphIterator(model.graph))):
        node = next((each for each in pending if not _is_of_higher_order(model, each)), None)
        if node is None:
            raise GraphError(f"{pending[0].label} cannot be expanded: its y depends on its own result.")
        named += named_by(node)
        emitter.inference.run()
        with attribute_errors_to(node, "expanded"):
            replace_node(emitter, node, _gradients)
    if left := next(filter(is_gradient, model.nodes()), None):
        raise UnsupportedError(f"{left.label} cannot be expanded: its function cannot be inlined.")
    unpin(model, named)
    remove_if_unused(named)


def _named(node: Node, attribute: str) -> list[Value]:
    names = node.attrs.get(attribute, ())
    found = []
    for name in [names] if isinstance(names, str) else names:
        if (value := name_resolution.find(node.graph, name)) is None:
            raise GraphError(f"{attribute} of {node.label} names {name!r}, which the graph does not have.")
        found.append(value)
    return found


def _is_of_higher_order(model: Model, node: Node) -> bool:
    """Whether it differentiates another Gradient, which must be expanded first."""
    forward, _ = ancestry(_named(node, "y"), {*_named(node, "xs"), *_named(node, "zs")})
    return any(find_within(model, each, is_gradient) for each in forward)


def _gradients(emitter: Emitter, node: Node) -> Sequence[Value]:
    """For a y that is no scalar, they are those of its sum."""
    xs, ys = _named(node, "xs"), _named(node, "y")
    variables = [*xs, *_named(node, "zs")]
    if not ys or len(set(variables)) < len(variables):
        raise SignatureError("it needs a y, and xs and zs that name no value twice.")
    if len(reads(node)) != len(variables) or len(node.outputs) > len(xs):
        raise SignatureError(f"it takes {len(variables)} inputs, for xs and zs, and has at most {len(xs)} outputs.")
    builder = TransformBuilder(emitter)
    replay, forward = _forward_pass(builder, node, dict(zip(variables, reads(node), strict=True)), ys[0])
    y, wanted = replay[ys[0]], [replay[x] for x, output in zip(xs, node.outputs, strict=False) if output.is_needed()]
    for value, named in zip((y, *map(replay.__getitem__, xs)), (*ys, *xs), strict=True):
        if (value is y or value in wanted) and not is_float(value.elem_type):
            raise DTypeError(f"only floats have gradients, and {named.name!r} is {value.type or '?'}.")
    reverse = ReversePass(builder, wanted, {replay[value] for value in variables})
    reverse.run(forward, [(y, full_like(builder.op.wrap(y), 1))])
    return [reverse.gradient(replay[x]).value if replay[x] in wanted else replay[x] for x in xs]


def _forward_pass(
    builder: TransformBuilder, node: Node, fed: dict[Value, Value], y: Value
) -> tuple[Replay, list[Node]]:
    """The nodes that compute y from the values that are fed. Those that already do so before `node` are reused."""
    op = builder.op
    # Each variable is independent, even if one value is fed for two.
    changed = {named: op.Identity(value).value for named, value in fed.items() if value is not named}
    keeps_types = all(named.type is value.type for named, value in fed.items())
    replay, forward = Replay(builder, changed, None if keeps_types else {}), []
    for each in in_order(ancestry([y], fed)[0]):
        is_reusable = each.is_before(node) and not any(value in replay.values for value in reads(each))
        forward.append(each if is_reusable else replay.node(each))
        for value in fed.keys() & (() if is_reusable else each.outputs):  # the node has other outputs that y needs
            replay.values[value] = changed.get(value, value)
    return replay, forward
