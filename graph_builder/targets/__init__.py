"""The runtimes that a model can be exported for. Each has a module here, and a table in `tables/`.

A runtime's module has `names()`, the values of `target=` that it answers to, and `target(name)`.
"""

import re
from dataclasses import replace
from functools import cache

from graph_builder.errors import SignatureError, some_of, suggestion
from graph_builder.targets import onnxruntime, openvino, web
from graph_builder.targets.target import Target

_RUNTIMES = (onnxruntime, web, openvino)
NEWEST = "onnxruntime"
_OLDEST_ALLOWED = 23  # the release of onnxruntime, by pyproject.toml
_ALSO_BY_DEFAULT = ("onnxruntime-web",)


def target_names() -> list[str]:
    return [name for runtime in _RUNTIMES for name in runtime.names()]


def find_target(name: object) -> Target:
    """The target that `target=` names. None gives the one that models are exported for by default."""
    if name is None:
        return default_target(0)
    if isinstance(name, str) and (release := re.sub(r"(?<=\d)(\.\d+)\.\d+$", r"\1", name)) in target_names():
        return _named(release)  # a patch release, as `onnxruntime.__version__` gives it, has its release's kernels
    unnumbered = [each for each in target_names() if not each[-1].isdigit()]
    hint = "" if str(name)[-1:].isdigit() and "-" in str(name) else suggestion(str(name), unnumbered)
    oldest, newest = (f"onnxruntime-1.{onnxruntime.RELEASES[end]}" for end in (0, -1))
    known = f"There are {some_of(unnumbered)}, and {oldest!r} to {newest!r}."
    raise SignatureError(f"there is no target {name!r:.60}.{hint} {known}")


def target_of_release(version: str) -> Target:
    """The target that is closest to a version of onnxruntime, such as "1.23.2"."""
    first, *_, last = onnxruntime.RELEASES
    major, minor = map(int, version.split(".")[:2])
    return _named(f"onnxruntime-1.{max(first, min(minor, last)) if major == 1 else last}")


@cache
def _named(name: str) -> Target:
    found: Target = next(runtime.target(name) for runtime in _RUNTIMES if name in runtime.names())
    return found


@cache
def default_target(opset: int) -> Target:
    """What the runtimes that a model is exported for by default have in common. Those that lack its opset drop out."""
    releases = (_named(f"onnxruntime-1.{release}") for release in onnxruntime.RELEASES if release >= _OLDEST_ALLOWED)
    oldest = next((each for each in releases if opset <= each.opsets[""]), None) or _named(NEWEST)
    targets = [oldest, *(each for each in map(_named, _ALSO_BY_DEFAULT) if opset <= each.opsets[""])]
    tables = tuple(table for target in targets for table in target.tables)
    faults = frozenset(fault for target in targets for fault in target.faults) | {openvino.WEIGHT_CACHE}
    return replace(oldest, name="onnxruntime", tables=tables, faults=faults)
