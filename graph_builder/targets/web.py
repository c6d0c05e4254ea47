"""onnxruntime-web: onnxruntime's CPU provider, compiled to WebAssembly.

It has the kernels and the faults of the release that it is built from, and so shares that one's table. The tests hold
the two equal on one-node models.
"""

from dataclasses import replace

from onnx import TensorProto

from graph_builder.targets import onnxruntime
from graph_builder.targets.target import Session, Target
from graph_builder.types import NUMPY_TYPES

BUILT_FROM = "onnxruntime-1.30"
_OWN_FAULTS = {"shapes that are inferred wrongly"}  # other builds only warn of those
_COMPLEX = {TensorProto.COMPLEX64, TensorProto.COMPLEX128}
_IN_JAVASCRIPT = frozenset({*NUMPY_TYPES, TensorProto.STRING, TensorProto.INT4, TensorProto.UINT4} - _COMPLEX)


def names() -> list[str]:
    return ["onnxruntime-web"]


def target(name: str) -> Target:
    native = onnxruntime.target(BUILT_FROM)
    return replace(native, name=name, faults=native.faults | _OWN_FAULTS, open=_open, interface_types=_IN_JAVASCRIPT)


def _open(source: str | bytes) -> Session:
    from graph_builder.targets.web_session import WebSession

    return WebSession(source)
