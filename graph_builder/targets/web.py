"""onnxruntime-web: onnxruntime's CPU provider, compiled to WebAssembly."""

from graph_builder.targets import onnxruntime
from graph_builder.targets.target import Session, Target

_RELEASE = 30  # of onnxruntime, which the build that was measured is made from


def names() -> list[str]:
    return ["onnxruntime-web"]


def target(name: str) -> Target:
    native = onnxruntime.target(f"onnxruntime-1.{_RELEASE}")
    return Target(name, native.tables, native.faults, open=_open)


def _open(source: str | bytes) -> Session:
    from graph_builder.targets.web_session import WebSession

    return WebSession(source)
