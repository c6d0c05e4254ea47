"""onnxruntime's CPU provider."""

from graph_builder.targets.kernels import load_table
from graph_builder.targets.target import Target

FAULTS = frozenset(["onnxruntime's rewrites"])


def names() -> list[str]:
    return ["onnxruntime"]


def target(name: str) -> Target:
    return Target(name, (load_table("onnxruntime"),), FAULTS)
