"""The time that onnxruntime spends on each node of a model.

The runtime fuses, removes and inserts nodes, and times the resulting *kernels*. It derives their names from those of
the original nodes and values. So each node is numbered in its names, which maps a kernel back to it.
"""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graph_builder.analysis.sample_inputs import Feed
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.run.runtime import Runtime
from graph_builder.serde.file_formats import read_proto
from graph_builder.serde.reader import Reader

_ROUNDS = 5  # runs for each feed, of which the fastest counts
_NUMBER = re.compile(r"~(\d+)~")


class Timing(NamedTuple):
    seconds: float = 0.0
    kernel: str | None = None  # the op type of the kernel that does the node's work


def time_nodes(model: Model, feeds: Sequence[Feed], weights: Mapping[Node, float]) -> dict[Node, Timing]:
    """Each node's mean time over the feeds. Fused nodes share their kernel's time in proportion to their `weights`."""
    nodes = list(RecursiveGraphIterator(model.graph))
    kernels, seconds = _profiled(_numbered(model), feeds)
    ends = {kernel: nodes[number] for kernel in kernels if (number := _last_number(kernel)) is not None}
    # What the runtime adds, such as a change of layout, is charged to the kernel that it serves.
    served = {kernel: ends.get(kernel) or _nearest(kernel, ends) for kernel in kernels}
    spent: dict[Node | None, Counter[str]] = defaultdict(Counter)
    for kernel, end in served.items():
        spent[end][kernel.op_type] += seconds[kernel.name]
    timings = dict.fromkeys(nodes, Timing())
    claimed, constants = set(ends.values()), _computed_from_constants(nodes)
    for end in (node for node in nodes if node in spent):
        fused = list(_fused_into(end, claimed, constants))
        shares = [weights[node] for node in fused] if any(weights[node] for node in fused) else [1.0] * len(fused)
        for node, share in zip(fused, shares, strict=True):
            timings[node] = Timing(sum(spent[end].values()) * share / sum(shares), spent[end].most_common(1)[0][0])
    return timings


def _numbered(model: Model) -> Model:
    copy = model.clone()
    for number, node in enumerate(RecursiveGraphIterator(copy.graph)):
        node.name = f"~{number}~"
        for index, value in enumerate(node.outputs):
            if value.name:
                value.name = f"~{number}~{index}"
    return copy


def _profiled(model: Model, feeds: Sequence[Feed]) -> tuple[list[Node], Counter[str]]:
    """The nodes of the runtime's optimized graph, and the seconds of each by name."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "optimized.onnx")
        settings = {
            "intra_op_num_threads": 1,
            "enable_profiling": True,
            "profile_file_prefix": str(Path(folder, "events")),
            "optimized_model_filepath": str(path),
            "session.optimized_model_external_initializers_file_name": "weights",
        }
        runtime = Runtime(model, settings, optimized=True)
        for feed in feeds:
            for _ in range(_ROUNDS):
                runtime.run(feed)
        runs = list(_runs(json.loads(runtime.end_profiling().read_text(errors="replace"))))
        kernels = list(RecursiveGraphIterator(Reader().model(read_proto(path)).graph))
    seconds: Counter[str] = Counter()
    for start in range(0, len(runs), _ROUNDS):
        rounds = runs[start : start + _ROUNDS]
        seconds.update({name: min(each[name] for each in rounds) * 1e-6 / len(feeds) for name in rounds[0]})
    return [kernel for kernel in kernels if kernel.name in seconds], seconds  # leaves out branches not taken


def _runs(events: list[dict[str, Any]]) -> Iterator[Counter[str]]:
    """For each run, the microseconds of each kernel. An event is recorded as it ends, so after those inside it."""
    spent: Counter[str] = Counter()
    finished: list[dict[str, Any]] = []
    for event in events:
        if event["name"] == "model_run":
            yield spent
            spent, finished = Counter(), []
        elif event["name"].endswith("_kernel_time"):
            own = event["dur"]
            while finished and finished[-1]["ts"] > event["ts"]:  # a loop's time includes that of its body
                own -= finished.pop()["dur"]
            finished.append(event)
            spent[event["name"].removesuffix("_kernel_time")] += max(own, 0)


def _last_number(kernel: Node) -> int | None:
    """The number of the last original node that was fused into a kernel."""
    numbers = _NUMBER.findall(" ".join([kernel.name, *(value.name for value in kernel.outputs)]))
    return max(map(int, numbers), default=None)


def _nearest(kernel: Node, ends: Mapping[Node, Node]) -> Node | None:
    """The original node of the nearest kernel that has one, searching consumers first and then producers."""

    def readers(node: Node) -> Iterable[Node]:
        return (reader for value in node.outputs for reader, _ in value.uses)

    def producers(node: Node) -> Iterable[Node]:
        return (value.producer for value in reads(node) if value.producer)

    for neighbours in (readers, producers):
        pending, seen = [kernel], {kernel}
        for node in pending:
            if node in ends:
                return ends[node]
            pending += (new := [each for each in neighbours(node) if each not in seen])
            seen.update(new)
    return None


def _computed_from_constants(nodes: Iterable[Node]) -> set[Node]:
    """The nodes that the runtime constant-folds when it loads the model."""
    found: set[Node] = set()

    def is_constant(value: Value) -> bool:
        return value.producer in found or (value.is_initializer() and not value.is_graph_input())

    for node in nodes:
        if all(map(is_constant, reads(node))):
            found.add(node)
    return found


def _fused_into(end: Node, claimed: set[Node], constants: set[Node]) -> Iterator[Node]:
    """A kernel's last node, and its predecessors that have no kernel of their own. They are added to `claimed`."""
    pending = [end]
    for node in pending:
        yield node
        for producer in (value.producer for value in node.inputs if value):
            if producer and producer not in claimed and producer not in constants:
                claimed.add(producer)
                pending.append(producer)
