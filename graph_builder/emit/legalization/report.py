"""What keeps a model, as it is, from running right in a target."""

from collections.abc import Iterator
from typing import NamedTuple

from graph_builder.emit.legalization.calls import Legalizer
from graph_builder.emit.legalization.nodes import inlined
from graph_builder.emit.legalization.selection import doubtful_nodes
from graph_builder.emit.legalization.support import has_kernel, why_no_kernel
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.workarounds.detection import find_edits
from graph_builder.emit.workarounds.misread_graphs import copy_empty_outputs
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ops.call import Call
from graph_builder.schemas import canonical_domain
from graph_builder.targets import default_target
from graph_builder.targets.target import OLDEST_OPSET, Target
from graph_builder.types import elem_name


class Obstacle(NamedTuple):
    message: str
    is_certain: bool = True  # else it depends on the feeds, or on how the runtime optimizes the model


def obstacles(model: Model, target: Target) -> Iterator[Obstacle]:
    yield from map(Obstacle, unloadable(model, target))
    flat = (model.functions and inlined(model)) or model.clone()
    copy_empty_outputs(flat, target.faults)
    emitter = Legalizer(flat, target)
    emitter.inference.run()
    for node in list(doubtful_nodes(flat, target, every_node=True)):
        if obstacle := _obstacle(emitter, node):
            yield obstacle._replace(message=f"{node.label}: {obstacle.message}")
    for node, _, workaround in find_edits(flat, target.faults):
        verb = "does" if workaround.is_certain else "may"
        yield Obstacle(
            f"{node.label}: {target.name} {verb} not run it right ({workaround.fault}).", workaround.is_certain
        )


def unloadable(model: Model, target: Target) -> Iterator[str]:
    """What a runtime refuses before it looks at any node."""
    for domain, version in model.opsets.items():
        highest = target.opsets.get(canonical_domain(domain), version)
        if version > highest:
            of = f" of {domain!r}" if canonical_domain(domain) else ""
            yield f"the model has opset {version}{of}, and {target.name} loads them up to {highest}."
        elif not canonical_domain(domain) and version < OLDEST_OPSET and target.open is None:
            yield f"the model has opset {version}, and {target.name} loads them from {OLDEST_OPSET} on."
    if (model.ir_version or 0) > target.ir_version:
        yield f"the model has IR version {model.ir_version}, and {target.name} loads them up to {target.ir_version}."
    if not target.local_functions:
        for node in filter(model.callee, RecursiveGraphIterator(model.graph)):
            yield f"{node.label} calls a local function, which {target.name} runs only if it is inlined."
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        if value.elem_type in target.unknown_types:
            yield f"{value.name!r} is {elem_name(value.elem_type)}, a type that {target.name} does not have."
    for value in (*model.graph.inputs, *model.graph.outputs) if target.interface_types else ():
        if (
            value.type is not None
            and value.elem_type not in (target.interface_types or ())
            and not model.is_fixed(value)
        ):
            yield f"{value.name!r} is {value.type}, which {target.name} cannot take or give."


def _obstacle(emitter: Legalizer, node: Node) -> Obstacle | None:
    target, call = emitter.target, Call.of(node, emitter.inference, writer_for(emitter))
    if call is None:
        return Obstacle(f"{target.name} has no such operator.")
    if has_kernel(target, call):
        return Obstacle(f"the kernel in {target.name} may not take these shapes or attributes.", is_certain=False)
    with emitter.inserting_before(node):
        if emitter.runs_as_function(call):
            return None
    return Obstacle(why_no_kernel(target, call, emitter.inference.opset(node.domain)))


def is_legal(model: Model) -> bool:
    """Whether export would leave each standard node as it is, had it been written with Vars. The model is typed."""
    target = default_target(model.opsets.get("", 0))
    if not any(not node.domain for node in doubtful_nodes(model, target, every_node=True)):
        return True
    emitter = Legalizer(copy := model.clone(), target)
    emitter.inference.run()
    nodes = [node for node in doubtful_nodes(copy, target, every_node=True) if not node.domain]
    return not any(_obstacle(emitter, node) for node in nodes)
