"""Build, edit, optimize and export ONNX models, with every shape known and every mistake raised on its line."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from graph_builder import function_index, ir, tree
from graph_builder.api import compare, load, optimize, profile, quantize, to_code, verify
from graph_builder.builder.compat.node_patterns import NodePattern
from graph_builder.builder.facade import GraphBuilder
from graph_builder.dims import Dim
from graph_builder.dsl import numpy_dispatch
from graph_builder.dsl.control import cond, fori_loop, known, scan, while_loop
from graph_builder.dsl.functions import function
from graph_builder.dsl.var import Var
from graph_builder.errors import (
    DTypeError,
    GraphBuilderError,
    GraphError,
    LimitError,
    ModelFileError,
    OpsetError,
    OrderError,
    OutOfRangeError,
    RewriteError,
    RunError,
    ShapeError,
    SignatureError,
    UnknownOperatorError,
    UnsupportedError,
    VerificationError,
)
from graph_builder.passes.options import OptimizationOptions

if TYPE_CHECKING:
    from graph_builder.dsl.custom import operator
    from graph_builder.dsl.operators import MlVarOperators, StandardVarOperators
    from graph_builder.frontends.registry import converts
    from graph_builder.frontends.sklearn.entry import from_sklearn
    from graph_builder.frontends.torch.entry import from_torch
    from graph_builder.frontends.transformers.entry import from_transformers
    from graph_builder.rewrite.rule import Rule
    from graph_builder.tracing.entry import trace
    from graph_builder.transforms.autodiff.grad import grad, jacobian
    from graph_builder.transforms.batching.vmap import vmap

    op: StandardVarOperators
    ml: MlVarOperators
else:
    from graph_builder.dsl.namespaces import ml, op

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'graph_builder' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"graph_builder.{_LOADED_ON_USE[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LOADED_ON_USE})


# A public name, and its module. Editors and mypy get it from the imports above.
_LOADED_ON_USE: dict[str, str] = {
    "Rule": "rewrite.rule",
    "converts": "frontends.registry",
    "from_sklearn": "frontends.sklearn.entry",
    "from_torch": "frontends.torch.entry",
    "from_transformers": "frontends.transformers.entry",
    "grad": "transforms.autodiff.grad",
    "jacobian": "transforms.autodiff.grad",
    "operator": "dsl.custom",
    "trace": "tracing.entry",
    "vmap": "transforms.batching.vmap",
}

# `Var` is in a lower layer than the functions that it dispatches to, so they are connected here.
for _module, _names in function_index.MODULES.items():
    numpy_dispatch.register_lazily(_names.split(), partial(import_module, f"graph_builder.{_module}"))

__version__ = "0.1.0"
__all__ = [
    "DTypeError",
    "Dim",
    "GraphBuilder",
    "GraphBuilderError",
    "GraphError",
    "LimitError",
    "ModelFileError",
    "NodePattern",
    "OpsetError",
    "OptimizationOptions",
    "OrderError",
    "OutOfRangeError",
    "RewriteError",
    "Rule",
    "RunError",
    "ShapeError",
    "SignatureError",
    "UnknownOperatorError",
    "UnsupportedError",
    "Var",
    "VerificationError",
    "compare",
    "cond",
    "converts",
    "fori_loop",
    "from_sklearn",
    "from_torch",
    "from_transformers",
    "function",
    "grad",
    "ir",
    "jacobian",
    "known",
    "load",
    "ml",
    "op",
    "operator",
    "optimize",
    "profile",
    "quantize",
    "scan",
    "to_code",
    "trace",
    "tree",
    "verify",
    "vmap",
    "while_loop",
]
