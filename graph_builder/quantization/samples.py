"""The inputs that a model is measured on: the user's feeds, if they are informative, or else random ones."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from graph_builder.analysis.sample_inputs import Feed, trials
from graph_builder.errors import RunError, VerificationError, some_of
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, ancestry, reads
from graph_builder.ops import Trait, has
from graph_builder.quantization.layers import Layer, is_op
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.show.tables import byte_size

_LARGEST_MEASURED = 2**30  # in bytes of weights; a larger model is not run without feeds, so need not fit into memory
_MOST_TURNS = 2**16


def is_blank(data: Any) -> bool:
    """Whether an array or a sequence is empty, or has only zeros, NaN and infinities."""
    if isinstance(data, list):
        return all(map(is_blank, data))
    if not isinstance(data, np.ndarray) or data.dtype.kind in "OUS":
        return data is None or not np.size(data)
    return not (np.isfinite(data) & (data != 0)).any()


def informative(model: Model, layers: Sequence[Layer], feeds: Sequence[Feed]) -> list[Feed]:
    """The feeds that are not blank for the first layers. Raises if there is none."""
    names = _data_inputs(model, layers)
    found = [feed for feed in feeds if not names or not all(is_blank(feed.get(name)) for name in names)]
    if not found:
        raise RunError(
            f"the feeds for {some_of(names)} are empty, or all zero or NaN, so they can show no error. "
            "Give real samples, or no feeds."
        )
    return found


def _data_inputs(model: Model, layers: Sequence[Layer]) -> list[str]:
    """The inputs that the first layers read. A mask or a length often joins in only later."""
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    nodes, behind = {layer.node for layer in layers}, set[Node | None]()
    for node in RecursiveGraphIterator(model.graph):
        if any(value.producer in behind or value.producer in nodes for value in reads(node)):
            behind.add(node)
    sizes = {node.outputs[0] for node in model.nodes() if has(node, Trait.SHAPE_ONLY)}
    _, sources = ancestry((layer.source for layer in layers if layer.node not in behind), sizes)
    first = [value for value in inputs if value in sources]
    is_traced = first and all(value.graph is model.graph for value in sources if value.is_graph_input())
    return [value.name for value in (first if is_traced else inputs)]


def made_up(model: Model) -> tuple[list[Feed], str]:
    """Random feeds that the model runs on, or else the reason why there are none."""
    if not find_spec("onnxruntime"):
        return [], "that needs onnxruntime"
    if weight_bytes(model) > _LARGEST_MEASURED:
        return [], f"without feeds, a model past {byte_size(_LARGEST_MEASURED)} is not run"
    if any(map(_may_not_end, model.nodes())):
        return [], "a loop might not end on made-up inputs"
    try:
        return [trial.feed for trial in trials(model, None) if not trial.is_special], ""
    except VerificationError:
        return [], "the model gives no repeatable result on made-up inputs"


def _may_not_end(node: Node) -> bool:
    if not is_op(node, "Loop"):
        return False
    count = node.inputs[0]
    return count is None or any(isinstance(turns, int) and turns > _MOST_TURNS for turns in count.content or ())
