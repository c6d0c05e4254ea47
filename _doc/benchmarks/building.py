"""A block of ten operators with four weights is repeated, and exported as a `ModelProto`. The figures are microseconds
per node, and in brackets the ratio to onnx.helper with `infer_shapes`. Each tool has a process of its own.

A real model is built once. So in the first table each build is the first of its process, with the packages imported
and whatever they load on first use on the clock. Each block has one of 32 widths, so that caches help little.

The second table has the best of several builds in one process. "Reading g.nodes" builds by name, and asks for
`g.nodes[-1]` and `len(g.nodes)` after each call. onnx.helper and onnx-ir check and infer nothing.
"""

import itertools

from builders import BASELINE, BUILDERS, by_var, make_blocks
from harness import cpu_seconds, in_new_process, in_turns, peak_megabytes
from reports import Headline, Report, table

FIRST_BUILDS = (1_000, 10_000, 100_000)
WORKLOADS = {"10,000 of one shape": (10_000, False), "10,000, varied": (10_000, True)}
_PROCESSES = 5
_OURS = "graph_builder, by name"
Costs = dict[str, dict[str, float]]  # microseconds per node, by tool and workload


def microseconds_per_node(tool: str, nodes: int, varied: bool, is_first: bool = False) -> float:
    build, blocks = BUILDERS[tool], make_blocks(nodes, varied)
    assert is_first or len(build(blocks[:2]).graph.node) >= 20  # which also keeps imports off the clock
    return cpu_seconds(lambda: build(blocks)) / nodes * 1e6


def measure_first_builds() -> Costs:
    """The best of several processes, in which the tools take turns."""
    tools = [tool for tool in BUILDERS if tool.startswith("graph_builder") and "reading" not in tool] + [BASELINE]
    costs: Costs = {tool: {} for tool in tools}
    for nodes, tool in itertools.product(FIRST_BUILDS, tools * _PROCESSES):
        cost, label = in_new_process(microseconds_per_node, tool, nodes, True, True), f"{nodes:,}"
        costs[tool][label] = min(cost, costs[tool].get(label, cost))
    return costs


def measure() -> Costs:
    costs: Costs = {tool: {} for tool in BUILDERS}
    for label, (nodes, varied) in WORKLOADS.items():
        for tool, figures in in_turns(microseconds_per_node, BUILDERS, nodes, varied).items():
            costs[tool][label] = min(figures)
    return costs


def a_million_nodes() -> tuple[float, float]:
    blocks = make_blocks(1_000_000)
    return cpu_seconds(lambda: by_var(blocks)), peak_megabytes()


def ratios(costs: Costs, heading: str) -> str:
    def cell(tool: str, label: str) -> str:
        return f"{costs[tool][label]:,.1f} ({costs[tool][label] / costs[BASELINE][label]:.2f})"

    labels = list(costs[BASELINE])
    return table([heading, *labels], [[tool, *(cell(tool, label) for label in labels)] for tool in costs])


def report() -> Report:
    first, again, (seconds, megabytes) = measure_first_builds(), measure(), in_new_process(a_million_nodes)
    return Report(
        [
            ratios(first, "nodes, built once"),
            ratios(again, "nodes, built again"),
            f"A million nodes by `Var` take {seconds:.0f} s, and the process peaks at {megabytes:,.0f} MB.",
        ],
        [
            Headline(work, peer, [cost / costs[peer][label] for label, cost in costs[_OURS].items()])
            for work, peer, costs in (
                ("building 1,000 to 100,000 nodes, once", BASELINE, first),
                ("building 10,000 nodes again", "onnx-array-api", again),
            )
        ],
    )
