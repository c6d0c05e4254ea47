"""A block of ten ops with four weights is repeated, and exported as a `ModelProto`. With varied shapes, each block has
one of 32 widths, so that caches help little. The figures are microseconds per node, and in brackets the ratio to
onnx.helper with `infer_shapes`.

A real model is built once. So in the first table the shapes vary, and each build is the first of its process: the
packages are imported, and whatever they load on first use is on the clock.

The second table has the best of several builds in one process. "Reading g.nodes" builds by name, and asks for
`g.nodes[-1]` and `len(g.nodes)` after each call. onnx.helper and onnx-ir check and infer nothing. A dash marks a tool
that would take over 25 seconds.
"""

import itertools
from pathlib import Path

from builders import BASELINE, BUILDERS, by_var, make_blocks
from harness import cpu_seconds, in_new_process, in_turns, peak_megabytes, table

FIRST_BUILDS = (1_000, 10_000, 50_000)
WORKLOADS = {
    "1,000": (1_000, False),
    "10,000": (10_000, False),
    "100,000": (100_000, False),
    "10,000, varied": (10_000, True),
}
_LONGEST_SECONDS, _PROCESSES = 25, 5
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
        tools = [tool for tool, row in costs.items() if row.get("10,000", 0) * nodes < _LONGEST_SECONDS * 1e6]
        for tool, figures in in_turns(microseconds_per_node, tools, nodes, varied).items():
            costs[tool][label] = min(figures)
    return costs


def a_million_nodes() -> tuple[float, float]:
    blocks = make_blocks(1_000_000)
    return cpu_seconds(lambda: by_var(blocks)), peak_megabytes()


def plot(costs: Costs, path: Path) -> None:
    import matplotlib.pyplot as plt

    bars = {tool: row["10,000"] for tool, row in costs.items()}
    tools = sorted(bars, key=bars.__getitem__, reverse=True)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "building"}):
        figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
        colours = ["#2563eb" if tool.startswith("graph_builder") else "#9ca3af" for tool in tools]
        axes.bar_label(axes.barh(tools, [bars[tool] for tool in tools], color=colours), fmt="%.0f", padding=3)
        axes.set_xlabel("microseconds per node, to build and export 10,000 nodes")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})


def ratios(costs: Costs, heading: str) -> str:
    def cell(tool: str, label: str) -> str:
        cost = costs[tool].get(label)
        return "–" if cost is None else f"{cost:,.1f} ({cost / costs[BASELINE][label]:.2f})"

    labels = list(costs[BASELINE])
    return table([heading, *labels], [[tool, *(cell(tool, label) for label in labels)] for tool in costs])


def report(pictures: Path | None = None) -> str:
    parts = [ratios(measure_first_builds(), "nodes, built once"), ratios(costs := measure(), "nodes, built again")]
    if pictures:
        plot(costs, picture := pictures / "building.svg")
        parts.append(f"![Time per node, for each tool]({picture.parent.name}/{picture.name})")
    seconds, megabytes = in_new_process(a_million_nodes)
    parts.append(f"A million nodes by `Var` take {seconds:.0f} s, and the process peaks at {megabytes:,.0f} MB.")
    return "\n\n".join(parts)
