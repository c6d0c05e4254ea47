"""onnxruntime's CPU provider. "onnxruntime-1.20" is that release and every newer one, and "onnxruntime" the newest.

A release goes by its minor version here. One table serves them all: each kernel has the targets that it holds for.
"""

from graph_builder.errors import RunError
from graph_builder.targets.kernels import KernelTable, read_table
from graph_builder.targets.target import Target

RELEASES = range(18, 33)
_NEWEST = RELEASES[-1]

# Each fault, with the last release that has it.
_FAULTS = {
    "normalization without a bias": 18,
    "quantization in blocks": 18,
    "results that nothing reads": 18,
    "empty inner axes": 19,
    "extremes that drop NaN": 19,
    "approximate square roots": 20,
    "BatchNormalization in a MatMul": 20,
    "extremes of no elements": 20,
    "logarithms of subnormal numbers": 20,
    "windows that start in the padding": 20,
    "factors that add axes to a MatMul": 22,
    "Erf that drops NaN": 26,
    "averages past the padding": 28,
    "reductions along no axis": 29,
    "Attention of opset 24 at opset 25": 31,
    "beta beside an empty inner axis": 31,
    "negative axes of empty tensors": 31,
    "negative axes of Resize": _NEWEST,
    "onnxruntime's rewrites": _NEWEST,
    "slow kernels for single elements": _NEWEST,
    "slow SkipLayerNormalization": _NEWEST,
}


def names() -> list[str]:
    return ["onnxruntime", *(f"onnxruntime-1.{release}" for release in RELEASES)]


def target(name: str) -> Target:
    release = _release(name)
    return Target(name, (_table(release),), faults_since(release))


def _release(name: str) -> int:
    return _NEWEST if name == "onnxruntime" else int(name.rpartition(".")[2])


def check_version(target: Target, version: str | None) -> None:
    """Raises unless the installed version, if there is one, is among those that the target stands for."""
    release = _release(target.name)
    if not version or [int(part) for part in version.split(".")[:2]] < [1, release]:
        found = f"{version} is installed" if version else "it is not installed"
        raise RunError(
            f"this target needs onnxruntime 1.{release}, and {found}: pip install 'onnxruntime>=1.{release}'."
        )


def faults_since(release: int) -> frozenset[str]:
    """The faults of a release and of those after it."""
    return frozenset(fault for fault, last in _FAULTS.items() if release <= last)


def _table(release: int) -> KernelTable:
    table = read_table("onnxruntime")
    kernels = {
        name: [(first, last, types) for oldest, newest, first, last, types in rows if oldest <= release <= newest]
        for name, rows in table["kernels"].items()
    }
    return KernelTable(kernels=kernels, **table["limits"][str(release)])
